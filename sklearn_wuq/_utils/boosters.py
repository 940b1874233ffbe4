"""Special cases for the gradient boosting libraries LightGBM, XGBoost and CatBoost.

Their estimators depart from scikit-learn's conventions in how they are refitted, which labels they
take, and how they report their columns. They are recognised by their attributes, so none of the
libraries is ever imported.
"""

import json
from collections.abc import Sequence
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

# The names of the three packages.
BOOSTER_LIBRARIES = ("catboost", "lightgbm", "xgboost")
# LightGBM's other names for `n_estimators`, any of which overrides it.
LIGHTGBM_ROUND_ALIASES = (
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
    """Tell whether a model is a CatBoost estimator, fitted or not."""
    return hasattr(model, "get_cat_feature_indices")


def is_lightgbm(model: Estimator) -> bool:
    """Tell whether a model is a fitted LightGBM estimator."""
    return hasattr(model, "booster_")


def is_xgboost(model: Estimator) -> bool:
    """Tell whether a model is an XGBoost estimator, fitted or not."""
    return hasattr(model, "get_booster")


# Refitting


def refit_options(model: Estimator) -> dict[str, Any] | None:
    """Return the parameters under which a copy repeats a fitted booster's fit; None for others.

    A booster that stopped early would need its validation rows, which are gone, so the copy gets a
    fixed number of rounds. A booster may also have been told only in `fit` which columns are
    categories, so the copy gets those as a parameter.

    For CatBoost the result holds all parameters. For the other two it holds those to change.
    """
    if is_lightgbm(model):
        return _lightgbm_options(model)
    if is_xgboost(model) and model.__sklearn_is_fitted__():
        return _xgboost_options(model)
    if is_catboost(model) and model.is_fitted():
        replaced = ("n_estimators", "num_boost_round", "num_trees", "use_best_model")
        return {k: v for k, v in model.get_params().items() if k not in replaced} | {
            "iterations": model.tree_count_,
            "cat_features": model.get_cat_feature_indices() or None,
            "text_features": model.get_text_feature_indices() or None,
        }
    return None


def _lightgbm_options(model: Estimator) -> dict[str, Any]:
    """Return the parameters that turn off LightGBM's early stopping and keep its categories."""
    given = model.get_params()
    stopping_names = [
        name for name in given if name.startswith(("early_stopping", "n_iter_no_change"))
    ]
    options: dict[str, Any] = dict.fromkeys(stopping_names, 0)
    if model.best_iteration_:
        round_names = ["n_estimators", *(name for name in LIGHTGBM_ROUND_ALIASES if name in given)]
        options |= dict.fromkeys(round_names, model.best_iteration_)
    if categories := native_categories(model):
        options["categorical_column"] = categories
    return options


def _xgboost_options(model: Estimator) -> dict[str, Any]:
    """Return the parameters that turn off XGBoost's early stopping.

    A model that was loaded from a file into a blank estimator is refused. The file holds the trees,
    but not the depth, the learning rate or the other options that grew them.
    """
    # Loading fills in these two options. A metric is chosen only by training.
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


# Labels


def needs_integer_labels(model: Estimator) -> bool:
    """Tell whether a model has to be fitted on the labels 0 to K - 1, with none of them absent.

    That is so for XGBoost, unless it is frozen and will not be fitted at all.
    """
    return is_xgboost(last_step(model)) and not is_frozen(model)


def encode_eval_set(classes: np.ndarray, X: Table, y: Labels) -> tuple[Table, np.ndarray]:
    """Return a validation set with each label replaced by its position in `classes`.

    Rows whose label is not among the classes are left out.
    """
    positions = positions_in(classes, y)
    if positions.min() >= 0:
        return X, positions
    is_known = positions >= 0
    return take_rows(X, np.flatnonzero(is_known)), positions[is_known]


# Columns


def native_levels(model: Estimator) -> list[np.ndarray]:
    """Return the levels that LightGBM met in each categorical column of its training frame.

    The list is empty for any other model.
    """
    levels = model.booster_.pandas_categorical if is_lightgbm(model) else None
    return [np.array(each) for each in levels or ()]


def native_categories(model: Estimator) -> Sequence[int] | np.ndarray:
    """Return the positions of the columns that a booster or a forest splits as categories."""
    if is_catboost(model):
        return model.get_cat_feature_indices()
    if is_lightgbm(model):
        return model.booster_.params.get("categorical_column") or ()
    is_categorical = getattr(model, "is_categorical_", None)
    return () if is_categorical is None else np.flatnonzero(is_categorical)


def missing_marker(model: Estimator) -> float:
    """Return the number that the model reads as missing, such as XGBoost's `missing`, or NaN.

    Behind preprocessing it is NaN, since the marker then says nothing about the user's own cells.
    """
    preprocessing, last = unwrap(model)
    marker = None if preprocessing else getattr(last, "missing", None)
    return float(marker) if isinstance(marker, Real) else np.nan


def known_columns(model: Estimator) -> tuple[list[Any], int]:
    """Return the names and the number of the columns on which a model was fitted.

    The list is empty if the model does not tell the names or has made them up, and the number is 0
    if it does not tell that.
    """
    # Look inside our own wrappers, as long as they pass the columns on unchanged.
    while not hasattr(model, "n_features_in_"):
        preprocessing, last = unwrap(model)
        if preprocessing or not is_wrapper(last):
            break
        model = last.estimator_
    model = model_behind(model)
    # These are the attributes of scikit-learn, CatBoost, XGBoost and LightGBM, in that order.
    names = _first_attribute(
        model, "feature_names_in_", "feature_names_", "feature_names", "feature_name"
    )
    if names is None:
        return [], _first_attribute(model, "n_features_in_", "num_features") or 0
    # CatBoost and LightGBM number the columns of an array.
    is_made_up = all(name in (str(j), f"Column_{j}") for j, name in enumerate(names))
    return [] if is_made_up else list(names), len(names)


def model_behind(model: Estimator) -> Estimator:
    """Return the object whose method a `FunctionClassifier` calls, if any, or else `model`."""
    return getattr(getattr(model, "func", None), "__self__", model)


def _first_attribute(model: Estimator, *attributes: str) -> Any:
    """Return the first of these attributes that a model has, called if it is a method; or None."""
    value = next((getattr(model, name) for name in attributes if hasattr(model, name)), None)
    return value() if callable(value) else value


def check_column_order(model: Estimator, X: Table) -> None:
    """Refuse a frame that has the columns of a fitted LightGBM model in another order.

    LightGBM would silently read them by position. The other libraries match columns by name, or
    refuse such a frame by themselves.
    """
    for path, step in innermost_steps(model):
        if type(model_behind(step)).__module__.startswith("lightgbm.") or is_lightgbm(step):
            trained = as_lightgbm_names(known_columns(step)[0])
            names = column_names(transform(path, take_rows(X, slice(1)))) or []
            given = as_lightgbm_names(names)
            if given != trained and sorted(given) == sorted(trained):
                raise ValueError(
                    "X has the model's columns in another order than it was trained on, and "
                    "LightGBM reads them by position. Put them in the order "
                    f"{[names[given.index(name)] for name in trained]}."
                )


def as_lightgbm_names(names: list[Any]) -> list[str]:
    """Return column names as LightGBM stores them: as text, with underscores for spaces."""
    return [str(name).replace(" ", "_") for name in names]
