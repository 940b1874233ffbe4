"""A wrapped model's own labels, and whether a rule of the user's is behind them."""

from typing import Any

import numpy as np
from sklearn.ensemble import StackingClassifier

from sklearn_wuq._members.base import Source
from sklearn_wuq._members.generic import OwnSource
from sklearn_wuq._utils.containers import take_rows
from sklearn_wuq._utils.labels import positions_in
from sklearn_wuq._utils.nesting import defined_in, nested_estimators
from sklearn_wuq._utils.typing import Estimator, Table

# The parameters, across scikit-learn, CatBoost, LightGBM and XGBoost, by which users tilt a model.
RULES = (
    "auto_class_weights",
    "class_prior",
    "class_weight",
    "class_weights",
    "is_unbalance",
    "monotone_constraints",
    "monotonic_cst",
    "priors",
    "sampling_strategy",
    "scale_pos_weight",
)
# In these packages, `predict` gives the class that `predict_proba` finds likeliest.
LIKELIEST = (
    "lightgbm.",
    "xgboost.",
    "sklearn.calibration",
    "sklearn.discriminant_analysis",
    "sklearn.ensemble.",
    "sklearn.linear_model.",
    "sklearn.naive_bayes",
    "sklearn.neighbors.",
    "sklearn.neural_network.",
    "sklearn.tree.",
    "sklearn_wuq._estimators.trained_elsewhere",
)
# Classes this close may swap places by rounding, or by a model's own way to break ties.
NEAR_TIE = 1e-5


def has_class_bias(model: Estimator) -> bool:
    """Tell whether the user has tilted any part of a model towards some labels."""
    return any(map(_is_rule, nested_estimators(model, fitted=True)))


def is_monotone(model: Estimator) -> bool:
    """Tell whether any part of a model is constrained to rise or fall with some column."""
    estimators = (
        part for part in nested_estimators(model, fitted=True) if hasattr(part, "get_params")
    )
    options = (item for part in estimators for item in part.get_params(deep=False).items())
    names = ("monotone_constraints", "monotonic_cst")
    return any(name in names and value is not None for name, value in options)


def _is_rule(part: Any) -> bool:
    options = part.get_params(deep=False) if hasattr(part, "get_params") else {}
    library = defined_in(part, "predict").split(".")[0]
    return (
        any(options.get(name) is not None and options[name] is not False for name in RULES)
        or options.get("fit_prior") is False
        or hasattr(part, "fit_resample")
        or hasattr(part, "best_threshold_")
        or ("threshold" in options and "pos_label" in options)
        or library not in ("", "sklearn", "sklearn_wuq", "catboost", "lightgbm", "xgboost")
    )


def predicts_likeliest(source: Source) -> bool:
    """Tell whether a model's labels can be read off its source's mean, which saves a call."""
    model = source.model
    return (
        not isinstance(source, OwnSource)
        and not isinstance(model, StackingClassifier)  # Its final estimator decides.
        and getattr(model, "outlier_label", None) is None
        and all(defined_in(model, m).startswith(LIKELIEST) for m in ("predict", "predict_proba"))
    )


def own_labels(model: Estimator, X: Table, proba: np.ndarray | None = None) -> np.ndarray:
    """Return the position of the last step's label for each row, or -1 if it is no class.

    If the model predicts the likeliest class, give `proba`: it is then asked about ties only.
    """
    if proba is None:
        return positions_in(np.asarray(model.classes_), model.predict(X))
    chosen = proba.argmax(axis=1)
    is_near = proba >= proba[np.arange(len(proba)), chosen, None] - NEAR_TIE
    if np.count_nonzero(is_near) > len(proba):
        tied = np.flatnonzero(is_near.sum(axis=1) > 1)
        chosen[tied] = own_labels(model, take_rows(X, tied))
    return chosen
