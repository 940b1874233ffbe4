"""What the reports ask of a model, whatever its own measure is."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.utils.validation import check_is_fitted

from sklearn_wuq._fitting._blocks import BATCH_VALUES, map_blocks
from sklearn_wuq._fitting._nesting import (
    OUTPUTS,
    has_several_outputs,
    is_wrapper,
    last_step,
    transform,
    unwrap,
)
from sklearn_wuq._tables._rates import chance_of_error
from sklearn_wuq._tables._rows import count_rows, positions_in
from sklearn_wuq.estimators._functions import assess, novelty_score, predict_distribution
from sklearn_wuq.measures._quantify import quantify
from sklearn_wuq.measures._uncertainty import Uncertainty


def measured_by(measures: tuple[str, ...], model: Any, X: Any) -> tuple[Any, ...]:
    """Return the probabilities of the rows, and their uncertainty under each of these measures."""
    preprocessing, last = unwrap(model)

    def batch(rows: Any) -> list[np.ndarray]:
        belief = predict_distribution(last, rows)
        return [belief.mean(), *(np.column_stack(quantify(belief, name)) for name in measures)]

    width = 100 * len(last.classes_)  # A hundred members, as in a forest.
    proba, *results = map_blocks(
        batch, transform(preprocessing, X), values_per_row=width, block_values=BATCH_VALUES
    )
    return proba, *(Uncertainty(*parts.T) for parts in results)


def plain_probabilities(model: Any, X: Any) -> np.ndarray:
    """Return any classifier's probabilities, or the softmax of its scores."""
    last = last_step(model)
    if not any(hasattr(last, method) for method in OUTPUTS):
        raise TypeError(
            "model must be a fitted classifier that gives probabilities or scores. With no model "
            "yet, label some rows at random, and fit one on those."
        )
    if not hasattr(model, "classes_"):
        check_is_fitted(model)
    if has_several_outputs(last):
        raise ValueError("The model has several outputs. Pass the model of one of them.")
    if hasattr(model, "predict_proba"):
        return np.asarray(model.predict_proba(X), dtype=float)
    if not hasattr(model, "decision_function"):
        return assess(model, X, ("total",)).proba
    scores = np.reshape(model.decision_function(X), (count_rows(X), -1))
    if scores.shape[1] > 1 and getattr(last, "decision_function_shape", None) == "ovo":
        raise ValueError("The model scores pairs of classes. Set decision_function_shape='ovr'.")
    return np.asarray(softmax(scores * [0, 1] if scores.shape[1] == 1 else scores, axis=1))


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
    return Predictions(proba, positions_in(np.asarray(last_step(model).classes_), labels))


def accepts(model: Any, X: Any) -> np.ndarray:
    """Return where a rejector answers. Any other model answers every row."""
    preprocessing, last = unwrap(model)
    if not hasattr(last, "decide"):
        return np.ones(count_rows(X), dtype=bool)
    return np.asarray(last.accept(transform(preprocessing, X)))


def novelty_of(model: Any, X: Any) -> tuple[np.ndarray, bool]:
    """Return the novelty score and True or, from a model that has none, its EU and False."""
    try:
        return novelty_score(model, X), True
    except (TypeError, ValueError):
        return assess(model, X, ("epistemic",)).uncertainty.epistemic, False


def count_labelled(model: Any) -> int | None:
    """Return the number of labelled rows that the model was audited on, if it says."""
    while is_wrapper(last := last_step(model)):
        if n_rows := getattr(getattr(last, "audit_", None), "n_rows", None):
            return int(n_rows)
        model = last.estimator_
    return None
