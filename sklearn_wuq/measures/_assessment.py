"""The label to give each row, and the uncertainty that goes with that label."""

from typing import NamedTuple

import numpy as np

from sklearn_wuq._labels._comparing import shortfall_of
from sklearn_wuq.distributions import Empirical
from sklearn_wuq.measures._base import Measure
from sklearn_wuq.measures._quantify import MeasureLike, quantify, resolve_measure
from sklearn_wuq.measures._uncertainty import Uncertainty


class Assessment(NamedTuple):
    """Everything that one pass through a model gives."""

    #: What `predict` returns, before any rejection.
    labels: np.ndarray
    #: What `predict_proba` returns.
    proba: np.ndarray
    #: What `predict_uncertainty` returns.
    uncertainty: Uncertainty
    #: Total uncertainty, raised to the top where the label is disputed and the measure ignores it.
    doubt: np.ndarray

    def ranking(self, kind: str) -> np.ndarray:
        """Return the score by which to reject rows for this kind of uncertainty."""
        return self.doubt if kind == "total" else getattr(self.uncertainty, kind)


def label_costs(measure: MeasureLike, classes: np.ndarray) -> np.ndarray | None:
    """Return the cost of each (truth, label), if the measure has a cost or an order."""
    resolved = resolve_measure(measure)
    return resolved.costs(classes) if isinstance(resolved, Measure) else None


def cheapest(proba: np.ndarray, costs: np.ndarray | None) -> np.ndarray:
    """Return the position of each row's label of least expected cost: by default the likeliest."""
    if costs is None:
        return proba.argmax(axis=1)
    return np.einsum("rk,ky->ry", proba, costs).argmin(axis=1)


def assessment(
    measure: MeasureLike,
    classes: np.ndarray,
    proba: np.ndarray,
    uncertainty: Uncertainty,
    chosen: np.ndarray | None,
) -> Assessment:
    """Label the rows. `chosen` holds the positions of a model's own labels, if those are kept.

    A kept label is disputed where another class is likelier, and is then wrong more often than
    the measure of the distribution alone would say.
    """
    if chosen is None:
        labels = classes[cheapest(proba, label_costs(measure, classes))]
        return Assessment(labels, proba, uncertainty, uncertainty.total)
    shortfall = shortfall_of(proba, chosen)
    resolved, doubt = resolve_measure(measure), uncertainty.total
    error_cost = resolved._error_cost(classes) if isinstance(resolved, Measure) else None
    if error_cost is not None:
        doubt = uncertainty.total + error_cost * shortfall
        uncertainty = uncertainty._replace(total=doubt)
    elif (disputed := shortfall > 0).any():
        even = Empirical(np.full((1, 1, len(classes)), 1 / len(classes)), classes=classes)
        doubt = np.where(disputed, np.maximum(doubt, quantify(even, measure)[0]) + shortfall, doubt)
    return Assessment(classes[chosen], proba, uncertainty, doubt)
