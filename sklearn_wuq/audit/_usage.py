"""What a fitted model's own steps declare about the user's columns."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from sklearn_wuq._fitting._nesting import parts, unwrap
from sklearn_wuq._tables._frames import column_names, count_columns


def dropped_columns(model: Any, X: Any) -> np.ndarray:
    """Return a mask of the columns that no ColumnTransformer passes on."""
    assignments = list(_assignments(model, X))
    is_dropped = np.full(count_columns(X), bool(assignments))
    for _, positions in assignments:
        is_dropped[positions] = False
    return is_dropped


def text_columns(model: Any, X: Any) -> list[int]:
    """Return the positions of the columns that go to a vectorizer."""
    return [
        int(positions[0])
        for step, positions in _assignments(model, X)
        if len(positions) == 1
        and any(isinstance(part, CountVectorizer | HashingVectorizer) for part in parts(step))
    ]


def _assignments(model: Any, X: Any) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield each step of a ColumnTransformer that is given X itself, with its columns."""
    positions, names = np.arange(count_columns(X)), column_names(X) or []
    for part in parts(model, fitted=True):
        if not (
            isinstance(part, ColumnTransformer)
            and getattr(part, "n_features_in_", None) == len(positions)
            and list(getattr(part, "feature_names_in_", names)) == names
        ):
            continue
        for _, step, columns in part.transformers_:
            if isinstance(columns, slice):  # Its ends may be names; all columns are a safe guess.
                yield step, positions
            elif not (isinstance(step, str) and step == "drop"):
                keys = np.atleast_1d(columns).tolist()
                yield step, positions[[names.index(k) if isinstance(k, str) else k for k in keys]]


def coded_columns(
    model: Any, numbers: np.ndarray, positions: np.ndarray, names: list[Any]
) -> dict[int, np.ndarray]:
    """Return the known values of each column of `numbers` that the model takes for a category.

    `positions` and `names` say which of the user's columns those are.
    """
    encoded = [
        (name, known.astype(np.float64))
        for step in parts(model, fitted=True)
        if isinstance(step, OneHotEncoder | OrdinalEncoder | TargetEncoder)
        for known, name in zip(
            getattr(step, "categories_", ()),
            getattr(step, "feature_names_in_", repeat(None)),
            strict=False,
        )
        if known.dtype.kind in "iuf"
    ]
    preprocessing, last = unwrap(model)
    native, coded = () if preprocessing else native_categories(last), {}
    for column, values in enumerate(numbers.T if encoded or len(native) else ()):
        values = np.unique(values[np.isfinite(values)])
        if positions[column] in native:
            coded[column] = values
        for name, known in encoded:
            # Without names, a column is recognised by its values.
            is_it = len(values) >= 0.8 * len(known) if name is None else name == names[column]
            if is_it and np.isin(values, known).all():
                coded[column] = known
    return coded


def native_categories(model: Any) -> Any:
    """Return the positions of the columns that a booster or a forest splits as categories."""
    if hasattr(model, "get_cat_feature_indices"):  # CatBoost
        return model.get_cat_feature_indices()
    if hasattr(model, "booster_"):  # LightGBM
        return model.booster_.params.get("categorical_column") or ()
    is_categorical = getattr(model, "is_categorical_", None)
    return () if is_categorical is None else np.flatnonzero(is_categorical)
