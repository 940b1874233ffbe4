"""What a fitted model's own steps declare about the user's columns."""

from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from sklearn_wuq._fitting._boosters import native_categories, native_levels
from sklearn_wuq._fitting._nesting import StepPath, score_columns, unwrap, walk
from sklearn_wuq._tables._frames import (
    as_table,
    column_at,
    column_names,
    count_columns,
    is_table,
    listed_levels,
)
from sklearn_wuq._tables._values import factorize, to_text


def columns_read(path: StepPath, X: Any) -> np.ndarray:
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


def vectorizers(model: Any, X: Any) -> dict[int | None, tuple[StepPath, Any]]:
    """Return a vectorizer and its path for each column of text; under None, if that is unclear."""
    found: dict[int | None, tuple[StepPath, Any]] = {}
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
        levels |= dict(zip(levels, native_levels(last), strict=False))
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
