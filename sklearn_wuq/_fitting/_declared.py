"""What a fitted model's own steps declare about the user's columns."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.utils import _safe_indexing

from sklearn_wuq._fitting._nesting import score_columns, unwrap
from sklearn_wuq._tables._frames import (
    as_table,
    column_at,
    column_names,
    count_columns,
    is_table,
    listed_levels,
)
from sklearn_wuq._tables._values import factorize, to_text

#: How the user's rows reach a step: fitted transformers, and keys that select columns.
Path = tuple[Any, ...]


def walk(step: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each innermost step of a fitted model, with the path that leads to it."""
    preprocessing, last = unwrap(step)
    for place, each in enumerate(preprocessing):
        yield from walk(each, (*path, *preprocessing[:place]))
    path, state = (*path, *preprocessing), getattr(last, "__dict__", {})
    if isinstance(last, ColumnTransformer):
        inner = [(part, (*path, key)) for _, part, key in last.transformers_ if np.size(key)]
    elif isinstance(last, FeatureUnion):
        inner = [(part, path) for _, part in last.transformer_list]
    else:
        models = [fold.estimator for fold in state.get("calibrated_classifiers_", [])[:1]]
        models += state.get("named_estimators_", {}).values()
        if "estimator_" in state and "estimators_" not in state:  # Else it is an unfitted template.
            models.append(last.estimator_)
        inner = [(model, path) for model in models]
    if not inner:
        yield path, last
    for part, onward in inner:
        if not (isinstance(part, str) and part == "drop"):
            yield from walk(part, onward)


def follow(path: Path, X: Any) -> Any:
    """Return the rows as the step at the end of a path gets them."""
    for step in path:
        X = step.transform(X) if hasattr(step, "transform") else _safe_indexing(X, step, axis=1)
    return X


def columns_read(path: Path, X: Any) -> np.ndarray:
    """Return the positions of the columns of a table that a path starts from."""
    positions = np.arange(count_columns(X))
    if not path or hasattr(path[0], "transform") or isinstance(path[0], slice):
        return positions  # A slice's ends may be names; all columns are a safe guess.
    names, keys = column_names(X) or [], np.atleast_1d(path[0]).tolist()
    return positions[[names.index(key) if isinstance(key, str) else key for key in keys]]


def unread_columns(model: Any, X: Any) -> np.ndarray:
    """Return the positions of the columns that no ColumnTransformer passes on, and of scores."""
    direct = (path for path, _ in walk(model) if not any(hasattr(s, "transform") for s in path))
    read = np.concatenate([columns_read(path, X) for path in direct])
    preprocessing, last = unwrap(model)
    scores = np.arange(0) if preprocessing else score_columns(last, X)
    return np.union1d(np.setdiff1d(range(count_columns(X)), read), scores)


def vectorizers(model: Any, X: Any) -> dict[int | None, tuple[Path, Any]]:
    """Return a vectorizer and its path for each column of text; under None, if that is unclear."""
    found: dict[int | None, tuple[Path, Any]] = {}
    for path, step in walk(model):
        if isinstance(step, CountVectorizer | HashingVectorizer) and step.input == "content":
            columns = columns_read(path, X).tolist() if is_table(X) else []
            column = columns[0] if len(columns) == 1 and hasattr(X, "shape") else None
            # Gibberish is made of known letters, so one that reads words tells more.
            if column not in found or found[column][1].analyzer != "word":
                found[column] = path, step
    return found


def declared_levels(model: Any, X: Any, is_complete: bool) -> dict[int, np.ndarray]:
    """Return, by position, the levels of the columns that the model takes for categories.

    Unless `X` holds all the rows that it was trained on, it may know any level that a dtype lists.
    """
    table, (preprocessing, last) = as_table(X), unwrap(model)
    levels = {} if is_complete else listed_levels(table)
    if not preprocessing:
        own = getattr(getattr(last, "booster_", None), "pandas_categorical", None)  # LightGBM
        levels |= dict(zip(levels, map(np.array, own or ()), strict=False))
        levels = {int(column): np.empty(0) for column in native_categories(last)} | levels
    for path, step in walk(model):
        if not isinstance(step, OneHotEncoder | OrdinalEncoder | TargetEncoder):
            continue
        columns = columns_read(path, X).tolist()
        for column, known in zip(columns, step.categories_, strict=False):
            # Steps in front may have made other columns, or other values, of the user's.
            given = set(map(to_text, factorize(column_at(table, column))[0]))
            if 2 * len(given.intersection(map(to_text, known))) > len(given):
                levels[column] = known
    return levels


def native_categories(model: Any) -> Any:
    """Return the positions of the columns that a booster or a forest splits as categories."""
    if hasattr(model, "get_cat_feature_indices"):  # CatBoost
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
