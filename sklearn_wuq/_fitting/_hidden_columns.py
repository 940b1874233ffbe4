"""Keeping from a model the columns that it was trained without, such as those of `by`."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import make_pipeline

from sklearn_wuq._fitting._boosters import known_columns
from sklearn_wuq._tables._frames import (
    as_table,
    column_names,
    column_position,
    count_columns,
    is_table,
    select_columns,
)


class ColumnHider(TransformerMixin, BaseEstimator):
    """Leaves out the columns at some positions, and keeps the container and its dtypes."""

    def __init__(self, positions: list[int]) -> None:
        self.positions = positions

    def fit(self, X: Any, y: Any = None) -> Self:
        """Note the columns, so that a frame may later have them in another order."""
        self.n_features_in_ = count_columns(X)
        if (names := column_names(X)) is not None:
            self.feature_names_in_ = np.fromiter(names, object)
        return self

    def transform(self, X: Any) -> Any:
        """Return the other columns."""
        names = column_names(X)
        if names is not None and hasattr(self, "feature_names_in_"):
            hidden = self.feature_names_in_[self.positions].tolist()
            return select_columns(X, [name for name in names if name not in hidden])
        if count_columns(X) != self.n_features_in_:
            raise ValueError(
                f"X has {count_columns(X)} features, but RejectionClassifier is expecting "
                f"{self.n_features_in_} features as input: all that were given to its fit."
            )
        table, kept = as_table(X), np.delete(np.arange(self.n_features_in_), self.positions)
        return (table if names is None else np.asarray(table))[:, kept]


def behind(hider: ColumnHider | None, model: Any) -> Any:
    """Return the model with the hider, if there is one, in front of it."""
    return model if hider is None else make_pipeline(hider, model)


def keep_only(kept: np.ndarray, n_columns: int) -> ColumnHider:
    """Return a step that leaves out all other columns."""
    return ColumnHider(np.setdiff1d(range(n_columns), kept).tolist()).fit(np.empty((0, n_columns)))


def hide_unknown_columns(model: Any, X: Any, keys: list[Any]) -> ColumnHider | None:
    """Return a step that leaves out those of these columns that a fitted model does not know."""
    if model is None or not keys or not is_table(X):
        return None
    (known, n_known), n_columns = known_columns(model), count_columns(X)
    names = column_names(X) or []
    named = sorted({column_position(X, key) for key in keys})
    # LightGBM stores names with underscores for spaces, and makes some up for an array.
    given = [str(name).replace(" ", "_") for name in names]
    if shared := {str(name).replace(" ", "_") for name in known} & set(given):
        hidden = [position for position in named if given[position] not in shared]
    elif not 0 < n_known < n_columns:
        return None
    elif len(named) == n_columns - n_known:
        hidden = named
    else:
        hidden = [position for position in named if position >= n_known]
    return ColumnHider(hidden).fit(X) if hidden else None
