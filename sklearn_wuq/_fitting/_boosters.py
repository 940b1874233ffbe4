"""What is particular to LightGBM, XGBoost and CatBoost, none of which is imported."""

from numbers import Real
from typing import Any

import numpy as np

from sklearn_wuq._fitting._nesting import is_frozen, is_wrapper, last_step, unwrap
from sklearn_wuq._labels._comparing import positions_in
from sklearn_wuq._tables._rows import take_rows


def is_catboost(model: Any) -> bool:
    return hasattr(model, "get_cat_feature_indices")


def refit_options(model: Any) -> dict[str, Any] | None:
    """Return the options that repeat a booster's fit; None for any other model.

    One that stopped early would need its validation rows, which are gone. It may also have been
    told in `fit` alone which columns are categories.
    """
    if hasattr(model, "booster_"):  # LightGBM
        stops = [name for name in model.get_params() if name.startswith("early_stopping")]
        options: dict[str, Any] = dict.fromkeys(stops, 0)
        if model.best_iteration_:
            options["n_estimators"] = model.best_iteration_
        if categories := native_categories(model):
            options["categorical_column"] = categories
        return options
    if hasattr(model, "get_booster") and hasattr(model, "best_iteration"):  # XGBoost
        n_rounds = model.best_iteration + 1
        return {"n_estimators": n_rounds, "early_stopping_rounds": None, "callbacks": None}
    if is_catboost(model) and model.is_fitted():
        names = ("n_estimators", "num_boost_round", "num_trees", "use_best_model")
        return {k: v for k, v in model.get_params().items() if k not in names} | {
            "iterations": model.tree_count_,
            "cat_features": model.get_cat_feature_indices() or None,
            "text_features": model.get_text_feature_indices() or None,
        }
    return None


def native_categories(model: Any) -> Any:
    """Return the positions of the columns that a booster or a forest splits as categories."""
    if is_catboost(model):
        return model.get_cat_feature_indices()
    if hasattr(model, "booster_"):  # LightGBM
        return model.booster_.params.get("categorical_column") or ()
    is_categorical = getattr(model, "is_categorical_", None)
    return () if is_categorical is None else np.flatnonzero(is_categorical)


def missing_marker(model: Any) -> float:
    """Return the number that the model reads as missing, as XGBoost may, or else NaN."""
    preprocessing, last = unwrap(model)
    marker = None if preprocessing else getattr(last, "missing", None)
    return float(marker) if isinstance(marker, Real) else np.nan


def needs_codes(model: Any) -> bool:
    """XGBoost learns only the labels 0 to K - 1, none of which may be absent."""
    return hasattr(last_step(model), "get_booster") and not is_frozen(model)


def as_codes(classes: np.ndarray, X: Any, y: Any) -> tuple[Any, np.ndarray]:
    """Return the rows of a validation set whose labels are known, and those labels' positions."""
    codes = positions_in(classes, y)
    return (
        (X, codes)
        if codes.min() >= 0
        else (take_rows(X, np.flatnonzero(codes >= 0)), codes[codes >= 0])
    )


def known_columns(model: Any) -> tuple[list[Any], int]:
    """Return the names and the number of a model's columns, as far as it tells them."""
    while not hasattr(model, "n_features_in_"):
        preprocessing, last = unwrap(model)
        if preprocessing or not is_wrapper(last):
            break
        model = last.estimator_
    # A FunctionClassifier tells nothing, but the model whose method it calls may.
    model = getattr(getattr(model, "func", None), "__self__", model)
    # These are the words of scikit-learn, CatBoost, XGBoost and LightGBM.
    names = _first(model, "feature_names_in_", "feature_names_", "feature_names", "feature_name")
    if names is not None:
        return list(names), len(names)
    return [], _first(model, "n_features_in_", "num_features") or 0


def _first(model: Any, *attributes: str) -> Any:
    value = next((getattr(model, name) for name in attributes if hasattr(model, name)), None)
    return value() if callable(value) else value
