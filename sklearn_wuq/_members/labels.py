"""The labels that a wrapped model itself predicts, and whether the user has tilted them.

A model's label need not be the class that is likeliest in truth. The user may have *tilted* it on
purpose, with class weights, priors, resampling, a decision threshold or monotonic constraints. A
wrapper must then keep the model's own labels. This module detects a tilt from the model's
parameters, and reads the labels with as few calls to the model as it can.
"""

import numpy as np
from sklearn.ensemble import StackingClassifier

from sklearn_wuq._members.base import Source
from sklearn_wuq._members.generic import OwnSource
from sklearn_wuq._utils.containers import take_rows
from sklearn_wuq._utils.labels import positions_in
from sklearn_wuq._utils.nesting import defined_in, nested_estimators
from sklearn_wuq._utils.typing import Estimator, Table

# The parameters, across scikit-learn, imbalanced-learn, CatBoost, LightGBM and XGBoost, by which
# users tilt a model. Any value but None and False counts.
TILT_PARAMETERS = (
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
# Prefixes of the modules in which `predict` is known to be the argmax of `predict_proba`.
ARGMAX_MODULES = (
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
# Classes whose probabilities are this close count as tied. They may swap places by rounding, which
# is about 1e-7 in single precision, or by a model's own way of breaking ties.
NEAR_TIE = 1e-5


def has_class_bias(model: Estimator) -> bool:
    """Tell whether the user has tilted any part of a model towards some labels."""
    return any(map(_is_tilted, nested_estimators(model, fitted=True)))


def _is_tilted(part: Estimator) -> bool:
    """Tell whether one estimator, apart from those inside it, may favour some labels.

    It may if it has a tilting parameter or a uniform prior, if it resamples the rows, if it has a
    tuned or fixed decision threshold, or if its `predict` comes from a library that we do not know.
    """
    options = part.get_params(deep=False) if hasattr(part, "get_params") else {}
    tilts = (options.get(name) for name in TILT_PARAMETERS)
    library = defined_in(part, "predict").split(".")[0]
    return (
        any(value is not None and value is not False for value in tilts)
        or options.get("fit_prior") is False
        or hasattr(part, "fit_resample")
        or hasattr(part, "best_threshold_")
        or ("threshold" in options and "pos_label" in options)
        or library not in ("", "sklearn", "sklearn_wuq", "catboost", "lightgbm", "xgboost")
    )


def is_monotone(model: Estimator) -> bool:
    """Tell whether any part of a model has monotonic constraints on its features."""
    estimators = (
        part for part in nested_estimators(model, fitted=True) if hasattr(part, "get_params")
    )
    options = (item for part in estimators for item in part.get_params(deep=False).items())
    names = ("monotone_constraints", "monotonic_cst")
    return any(name in names and value is not None for name, value in options)


def predicts_likeliest(source: Source) -> bool:
    """Tell whether a model's label is known to be the likeliest class in its source's `proba`.

    The labels can then be read off the probabilities, which saves a call to `predict`.
    """
    model = source.model
    return (
        not isinstance(source, OwnSource)
        and not isinstance(model, StackingClassifier)  # Its final estimator decides.
        and getattr(model, "outlier_label", None) is None
        and defined_in(model, "predict").startswith(ARGMAX_MODULES)
        and defined_in(model, "predict_proba").startswith(ARGMAX_MODULES)
    )


def own_labels(model: Estimator, X: Table, proba: np.ndarray | None = None) -> np.ndarray:
    """Return the position in `classes_` of a last step's label for each row; -1 for other labels.

    Pass its (row, class) probabilities as `proba` only if `predicts_likeliest` holds. The model is
    then asked only about the rows in which the likeliest classes are nearly tied.
    """
    if proba is None:
        return positions_in(np.asarray(model.classes_), model.predict(X))
    chosen = proba.argmax(axis=1)
    is_near = proba >= proba[np.arange(len(proba)), chosen, None] - NEAR_TIE
    if np.count_nonzero(is_near) > len(proba):
        tied = np.flatnonzero(is_near.sum(axis=1) > 1)
        chosen[tied] = own_labels(model, take_rows(X, tied))
    return chosen
