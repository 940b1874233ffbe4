"""Models that have no members: boosters, linear models, SVMs, networks and all the rest."""

from typing import Any

import numpy as np
from scipy.special import expit, softmax

from sklearn_wuq.distributions import Empirical
from sklearn_wuq.sources._base import Source


class PlainSource(Source):
    """The model as its own only member. It takes an audit or refits to give that any spread."""

    n_members = 1

    @property
    def code_size(self) -> int:
        """A Gaussian process holds a kernel value for each of its training rows."""
        inner = getattr(self.model, "base_estimator_", None)
        first = getattr(inner, "estimators_", [inner])[0]
        return max(self.block_width, len(getattr(first, "X_train_", ())))

    def encode(self, X: Any) -> np.ndarray:
        return probabilities(self.model, X)

    def expand(self, codes: np.ndarray) -> Empirical:
        return Empirical._trusted(codes[:, None], None, self.classes)

    def proba(self, X: Any, codes: np.ndarray) -> np.ndarray:
        return codes


def probabilities(model: Any, X: Any) -> np.ndarray:
    """Return `predict_proba` with rows that sum to 1, or the softmax of `decision_function`."""
    classes = np.asarray(model.classes_)
    if hasattr(model, "predict_proba"):
        proba = np.asarray(model.predict_proba(X), dtype=np.float64)
    else:
        scores = np.asarray(model.decision_function(X), dtype=np.float64)
        if scores.size == len(scores):
            proba = expit(scores.reshape(-1, 1) * [-1, 1])
        else:
            proba = softmax(scores, axis=1)
    if proba.shape[1:] != classes.shape or not (proba.min(initial=0) >= 0):
        raise ValueError(
            f"{type(model).__name__} must give each row one probability or score per class, with "
            f"no NaN, but gave shape {proba.shape} for {len(classes)} classes, and a least value "
            f"of {proba.min():g}. Wrap a model with unusual output in CalibratedClassifierCV."
        )
    proba = proba + 1e-300  # One-versus-rest models may rule out every class.
    return np.asarray(proba / np.einsum("rk->r", proba)[:, None])
