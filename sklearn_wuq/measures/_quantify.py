"""Measures by name, and users' own.

The label to give each row, and the uncertainty that goes with that label.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from sklearn_wuq._utils.labels import shortfall_of
from sklearn_wuq.distributions import Distribution, Empirical
from sklearn_wuq.measures._alternatives import Entropy, PairwiseEntropy, Variance, ZeroOne
from sklearn_wuq.measures._base import KINDS, BoundMeasure, Measure, Uncertainty
from sklearn_wuq.measures._wasserstein import Wasserstein

MeasureLike = str | Callable[[Distribution], Uncertainty]

MEASURES: dict[str, type[Measure]] = {
    "wasserstein": Wasserstein,
    "entropy": Entropy,
    "pairwise_entropy": PairwiseEntropy,
    "variance": Variance,
    "zero_one": ZeroOne,
}


def quantify(distribution: Distribution, measure: MeasureLike = "wasserstein") -> Uncertainty:
    """Return the total, aleatoric and epistemic uncertainty of each row.

    Parameters
    ----------
    distribution : Empirical or Dirichlet
        A second-order distribution for each row.
    measure : str or callable, default="wasserstein"
        One of "wasserstein", "entropy", "pairwise_entropy", "variance" and "zero_one", an
        object from :mod:`sklearn_wuq.measures`, or a function from a distribution to an
        :class:`Uncertainty`.

    Returns
    -------
    Uncertainty
        Three arrays of shape (n_samples,).

    See Also
    --------
    predict_uncertainty : The uncertainty of a fitted model's predictions.
    sklearn_wuq.measures.Wasserstein : The default measure, and its options.

    References
    ----------
    Y. Sale, V. Bengs, M. Caprio and E. Hüllermeier, "Second-Order Uncertainty Quantification:
    A Distance-Based Approach", 2024.

    Examples
    --------
    Both rows are a toss-up: the first because the members agree that it is, the second
    because they contradict each other.

    >>> from sklearn_wuq import Empirical, quantify
    >>> quantify(Empirical([[[0.5, 0.5], [0.5, 0.5]], [[1, 0], [0, 1]]])).to_frame()
       total  aleatoric  epistemic
    0    0.5        0.5        0.0
    1    0.5        0.0        0.5
    """
    resolved = resolve_measure(measure)
    if isinstance(resolved, Measure):
        return resolved(distribution)
    return _call_own(resolved, distribution)


def resolve_measure(measure: Any) -> Callable[[Distribution], Uncertainty]:
    """Return the callable that a `measure` argument stands for."""
    if isinstance(measure, str) and measure in MEASURES:
        return MEASURES[measure]()
    if isinstance(measure, type) or not callable(measure):
        raise ValueError(
            f"measure must be one of {list(MEASURES)}, an instance such as Wasserstein(), or "
            f"a function from a distribution to an Uncertainty; got {measure!r}."
        )
    return measure


def bind_measure(
    measure: MeasureLike, classes: np.ndarray, kinds: Collection[str] = KINDS
) -> BoundMeasure:
    """Check a measure against the labels, and return it as a function of one block.

    The parts that are not among `kinds` may come back as NaN. The total is always there.
    """
    resolved = resolve_measure(measure)
    if isinstance(resolved, Measure):
        return resolved._bind(classes, kinds)
    return lambda block: _call_own(resolved, block)


def _call_own(measure: Callable[[Distribution], Any], distribution: Distribution) -> Uncertainty:
    result = measure(distribution)
    parts = [np.asarray(part, float) for part in result] if isinstance(result, Sequence) else []
    if [part.shape for part in parts] != [(len(distribution),)] * 3 or np.isnan(parts).any():
        raise ValueError(
            f"The measure {measure!r} must return Uncertainty(total, aleatoric, epistemic), "
            "each with one number per row and no NaN."
        )
    return Uncertainty(*parts)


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
