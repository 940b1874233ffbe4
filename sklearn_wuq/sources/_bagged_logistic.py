"""Bagged logistic regressions, all asked in one matrix product."""

from typing import Any

import numpy as np
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression

from sklearn_wuq.sources._base import from_logits


def is_bagged_logistic(model: Any) -> bool:
    """Tell whether each member's probabilities are the softmax of its linear scores."""
    return isinstance(model, BaggingClassifier) and all(
        _is_softmax(member, len(model.classes_)) for member in model.estimators_
    )


def logistic_members(bagging: Any, X: Any) -> np.ndarray | None:
    """Return the members' (row, member, class) probabilities for validated features.

    Return None where the members must answer themselves, which includes refusing the rows.
    """
    members, classes = bagging.estimators_, bagging.classes_
    if not isinstance(X, np.ndarray) or X.dtype.kind not in "biuf":
        return None
    coef = np.zeros((len(members[0].coef_), len(members), X.shape[1]))
    for index, columns in enumerate(bagging.estimators_features_):
        # A column may have been drawn more than once.
        np.add.at(coef[:, index].T, columns, members[index].coef_.T)
    if not (np.isfinite(X).all() and np.isfinite(coef).all()):
        return None
    logits = X @ coef.transpose(0, 2, 1)
    # With `fit_intercept=False`, a member's intercepts may be a single 0.
    logits += np.array([np.zeros(len(coef)) + each.intercept_ for each in members]).T[:, None]
    return from_logits(logits, classes).probabilities


def _is_softmax(member: Any, n_classes: int) -> bool:
    """Rule out one-versus-rest fits, sparse or float32 coefficients, and a missing class."""
    return (
        type(member) is LogisticRegression
        and (n_classes == 2 or member.solver != "liblinear")
        and getattr(member, "multi_class", "auto") in ("auto", "deprecated")
        and len(member.classes_) == n_classes
        and isinstance(member.coef_, np.ndarray)
        and member.coef_.dtype == np.float64
    )
