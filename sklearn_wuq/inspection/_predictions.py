"""What the reports ask of a model, whatever its own measure is."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_wuq._fitting._blocks import BATCH_VALUES, map_blocks
from sklearn_wuq._fitting._nesting import (
    classes_of,
    last_step,
    reach,
    wrappers,
)
from sklearn_wuq._fitting._outputs import check_fitted_step, has_several_outputs, probabilities
from sklearn_wuq._labels._comparing import chance_of_error, positions_in
from sklearn_wuq.estimators._functions import assess, novelty_score, predict_distribution
from sklearn_wuq.measures._quantify import quantify
from sklearn_wuq.measures._uncertainty import Uncertainty


def measured_by(measures: tuple[str, ...], model: Any, X: Any) -> tuple[Any, ...]:
    """Return the probabilities of the rows, and their uncertainty under each of these measures."""
    last, features = reach(model, X)

    def batch(rows: Any) -> list[np.ndarray]:
        belief = predict_distribution(last, rows)
        return [belief.mean(), *(np.column_stack(quantify(belief, name)) for name in measures)]

    width = 100 * len(last.classes_)  # A hundred members, as in a forest.
    proba, *results = map_blocks(batch, features, values_per_row=width, block_values=BATCH_VALUES)
    return proba, *(Uncertainty(*parts.T) for parts in results)


def plain_probabilities(model: Any, X: Any) -> np.ndarray:
    """Return any classifier's probabilities, or the softmax of its scores."""
    if not hasattr(model, "classes_"):
        check_is_fitted(model)
        if hasattr(model, "predict_proba"):
            return np.asarray(model.predict_proba(X), dtype=float)
    if has_several_outputs(last := last_step(model)):
        raise ValueError("The model has several outputs. Pass the model of one of them.")
    check_fitted_step(last)
    has_scores = hasattr(model, "predict_proba") or hasattr(model, "decision_function")
    return probabilities(model, X) if has_scores else assess(model, X, ()).proba


class Predictions(NamedTuple):
    """The class probabilities of some rows, and the positions of the labels that they got."""

    proba: np.ndarray
    said: np.ndarray

    def error(self) -> float:
        """Return the expected share of wrong labels."""
        return float(chance_of_error(self.proba, self.said).mean())

    def predicted_shares(self) -> np.ndarray:
        """Return the share of rows that got each label."""
        return np.bincount(self.said, minlength=self.proba.shape[1]) / len(self.said)

    def confusion(self) -> np.ndarray:
        """Return the expected shares of the rows, true classes by labels."""
        sums = [np.bincount(self.said, column, self.proba.shape[1]) for column in self.proba.T]
        return np.array(sums) / len(self.said)


def predictions_of(model: Any, X: Any) -> Predictions:
    """Return what a model with uncertainty says of these rows, before any rejection."""
    labels, proba, *_ = assess(model, X, ("total",))
    return Predictions(proba, positions_in(classes_of(model), labels))


def novelty_of(model: Any, X: Any) -> tuple[np.ndarray, bool]:
    """Return the novelty score and True or, from a model that has none, its EU and False."""
    try:
        return novelty_score(model, X), True
    except (TypeError, ValueError):
        return assess(model, X, ("epistemic",)).uncertainty.epistemic, False


def count_labelled(model: Any) -> int | None:
    """Return the number of labelled rows that the model was audited on, if it says."""
    counts = (getattr(getattr(each, "audit_", None), "n_rows", None) for each in wrappers(model))
    return next(filter(None, counts), None)


def tally_promises(
    rejector: Any, X: Any, found: Any, wrong: np.ndarray, chance_of: Callable[[Any], np.ndarray]
) -> np.ndarray:
    """Return, for each line of the certificate, the numbers of rows that fail and that pass.

    `found` is the rejector's assessment of `X`, `wrong` each row's chance of a wrong label, and
    `chance_of(label)` its chance of being of that class.
    """
    given = rejector.read_segments(X), found.labels, rejector.accept(X, found), wrong, chance_of
    pairs = ((counted * 1.0, fails) for counted, fails in rejector.certificate_.observe(*given))
    return np.array([[counted @ fails, counted @ (1 - fails)] for counted, fails in pairs])
