"""Keeping from a model the columns that it was trained without, such as those of `by`."""

import copy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline, make_pipeline

from sklearn_wuq._utils.boosters import as_stored, known_columns
from sklearn_wuq._utils.containers import (
    column_names,
    column_position,
    count_columns,
    is_table,
    select_columns,
)
from sklearn_wuq._utils.nesting import unwrap
from sklearn_wuq._utils.schema import checked_table
from sklearn_wuq._utils.splitting import is_pairwise
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Labels, Table


@stored
class ColumnHider(TransformerMixin, BaseEstimator):
    """Leaves out the columns at some positions, and keeps the container and its dtypes."""

    def __init__(self, positions: list[int]) -> None:
        self.positions = positions

    def fit(self, X: Table, y: Labels = None) -> Self:
        """Note the columns, so that a frame may later have them in another order."""
        self.n_features_in_ = count_columns(X)
        if (names := column_names(X)) is not None:
            self.feature_names_in_ = np.fromiter(names, object)
        return self

    def hidden_in(self, X: Table) -> list[Any]:
        """Return the names, or else the positions, of the hidden columns that a table has."""
        names = column_names(X)
        if names is None or not hasattr(self, "feature_names_in_"):
            return [position for position in self.positions if position < count_columns(X)]
        return [name for name in self.feature_names_in_[self.positions].tolist() if name in names]

    def transform(self, X: Table) -> Any:
        """Return the other columns."""
        names = column_names(X)
        if names is not None and hasattr(self, "feature_names_in_"):
            hidden = self.hidden_in(X)
            return select_columns(X, [name for name in names if name not in hidden])
        table = checked_table(X)
        if table.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {table.shape[1]} features, but RejectionClassifier is expecting "
                f"{self.n_features_in_} features as input: all that it was calibrated with."
            )
        kept = np.delete(np.arange(self.n_features_in_), self.positions)
        return (table if names is None else np.asarray(table))[:, kept]


def with_hider(hider: ColumnHider | None, model: Estimator) -> Any:
    """Return the model with the hider, if there is one, in front of it."""
    return model if hider is None else make_pipeline(hider, model)


def keep_only(kept: np.ndarray, n_columns: int) -> ColumnHider:
    """Return a step that leaves out all other columns."""
    return ColumnHider(np.setdiff1d(range(n_columns), kept).tolist()).fit(np.empty((0, n_columns)))


def with_columns_hidden(model: Estimator, X: Table, keys: list[Any]) -> Any:
    """Return a fitted model that takes `X`, where it may lack these columns and those it hid."""
    preprocessing, last = unwrap(model)
    if hasattr(last, "decide") and not preprocessing:  # A rejector reads them itself.
        rejector = copy.copy(last)
        rejector.estimator_ = with_columns_hidden(last.estimator_, X, keys)
        return rejector
    if isinstance(model, Pipeline) and isinstance(model[0], ColumnHider) and is_table(X):
        if is_pairwise(model[-1]):
            return model
        keys, model = keys + model[0].hidden_in(X), model[-1]
    return with_hider(hide_unknown_columns(model, X, keys), model)


def hide_unknown_columns(model: Estimator, X: Table, keys: list[Any]) -> ColumnHider | None:
    """Return a step that leaves out those of these columns that a fitted model does not know."""
    if model is None or not keys or not is_table(X):
        return None
    (known, n_known), n_columns = known_columns(model), count_columns(X)
    names = column_names(X) or []
    named = sorted({column_position(X, key) for key in keys})
    given, own = as_stored(names), set(as_stored(known))
    if own & set(given):
        # A model that names other columns too has made them of these, and may need any.
        hidden = [j for j in named if given[j] not in own] if own <= set(given) else []
    elif not 0 < n_known < n_columns:
        return None
    elif len(named) == n_columns - n_known:
        hidden = named
    else:
        hidden = [position for position in named if position >= n_known]
    return ColumnHider(hidden).fit(X) if hidden else None
