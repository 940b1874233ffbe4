"""Hiding from a fitted model the columns that it was trained without.

A table may hold columns that only a rejector or a report reads, such as those that `by` names. A
model that was trained without them would refuse the table. So a `ColumnHider` is put in front of
the model, as the first step of a pipeline.
"""

import copy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline, make_pipeline

from sklearn_wuq._utils.boosters import as_lightgbm_names, known_columns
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
    """A transformer that drops the columns at some `positions`.

    If it was fitted on a frame, it finds the columns of later frames by name, and keeps their
    library and dtypes. Any other input is read by position, and comes out as an array or a sparse
    matrix.
    """

    def __init__(self, positions: list[int]) -> None:
        self.positions = positions

    def fit(self, X: Table, y: Labels = None) -> Self:
        """Record the number and names of the columns, so that later frames may reorder them."""
        self.n_features_in_ = count_columns(X)
        if (names := column_names(X)) is not None:
            self.feature_names_in_ = np.fromiter(names, object)
        return self

    def hidden_in(self, X: Table) -> list[Any]:
        """Return the names, or else the positions, of the columns to hide that `X` has."""
        names = column_names(X)
        if names is None or not hasattr(self, "feature_names_in_"):
            return [position for position in self.positions if position < count_columns(X)]
        return [name for name in self.feature_names_in_[self.positions].tolist() if name in names]

    def transform(self, X: Table) -> Table:
        """Return `X` without the hidden columns."""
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


def with_columns_hidden(model: Estimator, X: Table, keys: list[Any]) -> Estimator:
    """Return a fitted model that accepts `X`, though it may not know the columns `keys`.

    Columns that the model already hides stay hidden if `X` has them. The model is not changed.
    """
    preprocessing, last = unwrap(model)
    if hasattr(last, "decide") and not preprocessing:
        # A rejector may read those columns itself, so they are hidden from its inner model only.
        rejector = copy.copy(last)
        rejector.estimator_ = with_columns_hidden(last.estimator_, X, keys)
        return rejector
    if isinstance(model, Pipeline) and isinstance(model[0], ColumnHider) and is_table(X):
        if is_pairwise(model[-1]):  # This hider picks the training rows' columns of a kernel.
            return model
        # The old hider gives way to one that is fitted on this table.
        keys = keys + model[0].hidden_in(X)
        model = model[-1]
    return with_hider(hide_unknown_columns(model, X, keys), model)


def hide_unknown_columns(model: Estimator, X: Table, keys: list[Any]) -> ColumnHider | None:
    """Return a fitted hider for those of the columns `keys` that a fitted model does not know.

    Return None if there are none, or if the model does not tell enough about its columns.
    """
    if model is None or not keys or not is_table(X):
        return None
    known, n_known = known_columns(model)
    n_columns = count_columns(X)
    candidates = sorted({column_position(X, key) for key in keys})
    given_names = as_lightgbm_names(column_names(X) or [])
    known_names = set(as_lightgbm_names(known))
    if known_names & set(given_names):
        # Names decide. But if the model also names columns that X lacks, those were derived from
        # the columns of X, and any of these may be needed.
        if not known_names <= set(given_names):
            return None
        hidden = [position for position in candidates if given_names[position] not in known_names]
    elif not 0 < n_known < n_columns:
        return None
    elif len(candidates) == n_columns - n_known:  # They account for all the surplus columns.
        hidden = candidates
    else:  # The model's own columns are taken to come first.
        hidden = [position for position in candidates if position >= n_known]
    return ColumnHider(hidden).fit(X) if hidden else None


def hider_keeping(kept: np.ndarray, n_columns: int) -> ColumnHider:
    """Return a fitted hider that keeps only the positions `kept`, out of `n_columns` columns."""
    return ColumnHider(np.setdiff1d(range(n_columns), kept).tolist()).fit(np.empty((0, n_columns)))


def with_hider(hider: ColumnHider | None, model: Estimator) -> Estimator:
    """Return a pipeline of the hider and the model, or the model itself if the hider is None."""
    return model if hider is None else make_pipeline(hider, model)
