"""What is particular to LightGBM, XGBoost and CatBoost, none of which is imported."""

import json
from numbers import Real
from typing import Any

import numpy as np

from sklearn_wuq._utils.containers import column_names, take_rows
from sklearn_wuq._utils.labels import positions_in
from sklearn_wuq._utils.nesting import (
    innermost_steps,
    is_frozen,
    is_wrapper,
    last_step,
    transform,
    unwrap,
)
from sklearn_wuq._utils.typing import Estimator, Labels, Table

LIBRARIES = ("catboost", "lightgbm", "xgboost")
# LightGBM's other names for `n_estimators`, any of which overrides it.
LIGHTGBM_ROUNDS = (
    "max_iter",
    "n_iter",
    "nrounds",
    "num_boost_round",
    "num_iteration",
    "num_iterations",
    "num_round",
    "num_rounds",
    "num_tree",
    "num_trees",
)


def is_catboost(model: Estimator) -> bool:
    return hasattr(model, "get_cat_feature_indices")


def is_lightgbm(model: Estimator) -> bool:
    """Tell a fitted LightGBM estimator."""
    return hasattr(model, "booster_")


def is_xgboost(model: Estimator) -> bool:
    return hasattr(model, "get_booster")


def refit_options(model: Estimator) -> dict[str, Any] | None:
    """Return the options that repeat a booster's fit; None for any other model.

    One that stopped early would need its validation rows, which are gone. It may also have been
    told in `fit` alone which columns are categories.
    """
    if is_lightgbm(model):
        return _lightgbm_options(model)
    if is_xgboost(model) and model.__sklearn_is_fitted__():
        return _xgboost_options(model)
    if is_catboost(model) and model.is_fitted():
        names = ("n_estimators", "num_boost_round", "num_trees", "use_best_model")
        return {k: v for k, v in model.get_params().items() if k not in names} | {
            "iterations": model.tree_count_,
            "cat_features": model.get_cat_feature_indices() or None,
            "text_features": model.get_text_feature_indices() or None,
        }
    return None


def _lightgbm_options(model: Estimator) -> dict[str, Any]:
    given = model.get_params()
    stops = [name for name in given if name.startswith(("early_stopping", "n_iter_no_change"))]
    options: dict[str, Any] = dict.fromkeys(stops, 0)
    if model.best_iteration_:
        rounds = ["n_estimators", *(name for name in LIGHTGBM_ROUNDS if name in given)]
        options |= dict.fromkeys(rounds, model.best_iteration_)
    if categories := native_categories(model):
        options["categorical_column"] = categories
    return options


def _xgboost_options(model: Estimator) -> dict[str, Any]:
    """A model file holds the trees, but not the depth, rate or other options that grew them."""
    # Loading fills in these two options, and training chooses a metric.
    is_filled_in = model.booster is not None and model.base_score is not None
    is_loaded = not json.loads(model.get_booster().save_config())["learner"].get("metrics")
    if is_filled_in and is_loaded and model.n_estimators is None:
        raise ValueError(
            "These include rows that the model was trained on, so copies of it have to be fitted. "
            "But it was loaded from a file, in which XGBoost does not keep its options. Give "
            "held-out rows, or load it into an XGBClassifier that has n_estimators and all the "
            "other options of its training. If this is a false alarm, set seen=False."
        )
    if not hasattr(model, "best_iteration"):
        return {}
    n_rounds = model.best_iteration + 1
    return {"n_estimators": n_rounds, "early_stopping_rounds": None, "callbacks": None}


def native_levels(model: Estimator) -> list[np.ndarray]:
    """Return the levels that LightGBM met in each of a frame's categorical columns."""
    levels = model.booster_.pandas_categorical if is_lightgbm(model) else None
    return [np.array(each) for each in levels or ()]


def native_categories(model: Estimator) -> Any:
    """Return the positions of the columns that a booster or a forest splits as categories."""
    if is_catboost(model):
        return model.get_cat_feature_indices()
    if is_lightgbm(model):
        return model.booster_.params.get("categorical_column") or ()
    is_categorical = getattr(model, "is_categorical_", None)
    return () if is_categorical is None else np.flatnonzero(is_categorical)


def missing_marker(model: Estimator) -> float:
    """Return the number that the model reads as missing, as XGBoost may, or else NaN."""
    preprocessing, last = unwrap(model)
    marker = None if preprocessing else getattr(last, "missing", None)
    return float(marker) if isinstance(marker, Real) else np.nan


def needs_codes(model: Estimator) -> bool:
    """XGBoost learns only the labels 0 to K - 1, none of which may be absent."""
    return is_xgboost(last_step(model)) and not is_frozen(model)


def as_codes(classes: np.ndarray, X: Table, y: Labels) -> tuple[Any, np.ndarray]:
    """Return the rows of a validation set whose labels are known, and those labels' positions."""
    codes = positions_in(classes, y)
    return (
        (X, codes)
        if codes.min() >= 0
        else (take_rows(X, np.flatnonzero(codes >= 0)), codes[codes >= 0])
    )


def known_columns(model: Estimator) -> tuple[list[Any], int]:
    """Return the names and the number of a model's columns, as far as it tells them."""
    while not hasattr(model, "n_features_in_"):
        preprocessing, last = unwrap(model)
        if preprocessing or not is_wrapper(last):
            break
        model = last.estimator_
    model = model_behind(model)
    # These are the words of scikit-learn, CatBoost, XGBoost and LightGBM.
    names = _first(model, "feature_names_in_", "feature_names_", "feature_names", "feature_name")
    if names is None:
        return [], _first(model, "n_features_in_", "num_features") or 0
    # CatBoost and LightGBM number the columns of an array.
    is_made_up = all(name in (str(j), f"Column_{j}") for j, name in enumerate(names))
    return [] if is_made_up else list(names), len(names)


def model_behind(model: Estimator) -> Any:
    """Return the model whose method a FunctionClassifier calls, if any, or else `model`."""
    return getattr(getattr(model, "func", None), "__self__", model)


def as_stored(names: list[Any]) -> list[str]:
    """Return column names as LightGBM stores them: as text, with underscores for spaces."""
    return [str(name).replace(" ", "_") for name in names]


def check_column_order(model: Estimator, X: Table) -> None:
    """Refuse a frame that has a trained LightGBM's columns in another order.

    It would read them by position. The other libraries go by name, or refuse by themselves.
    """
    for path, step in innermost_steps(model):
        if type(model_behind(step)).__module__.startswith("lightgbm.") or is_lightgbm(step):
            own = as_stored(known_columns(step)[0])
            names = column_names(transform(path, take_rows(X, slice(1)))) or []
            if (given := as_stored(names)) != own and sorted(given) == sorted(own):
                raise ValueError(
                    "X has the model's columns in another order than it was trained on, and "
                    "LightGBM reads them by position. Put them in the order "
                    f"{[names[given.index(name)] for name in own]}."
                )


def _first(model: Estimator, *attributes: str) -> Any:
    value = next((getattr(model, name) for name in attributes if hasattr(model, name)), None)
    return value() if callable(value) else value
