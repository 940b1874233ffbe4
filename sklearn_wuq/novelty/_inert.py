"""Columns that cannot change the model's answer, and so cannot take it away.

They still count in the novelty score and in the audit.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_wuq._encoding._encoder import Encoded, RowEncoder
from sklearn_wuq._tables._editing import with_cells
from sklearn_wuq._tables._rows import take_rows
from sklearn_wuq.novelty._swaps import N_SWAPS, Swaps

# The model is asked about at most so many made-up rows: several for each column.
MOST_PROBES, MOST_FOR_EACH = 1024, 4 * N_SWAPS
# Beside stored scores, so many strange cells in a row may be stakes, dates or identifiers. More
# than that are taken for the features that the scores were made from.
N_BYSTANDERS = 4


@dataclass
class InertColumns:
    """Says which columns to leave out where a row is judged to be beyond the model."""

    #: Masks over the encoder's positions, and over the dimensions of its points.
    columns: np.ndarray
    dimensions: np.ndarray
    #: The average point, whose values stand in for theirs.
    mean: np.ndarray | float
    #: So many of a row's strangest other cells are left out too.
    n_spared: int = 0

    def are_mostly_odd(self, is_odd: np.ndarray) -> np.ndarray:
        """Tell for which rows of a (row, column) mask most of the other columns are odd."""
        n_odd = is_odd[:, ~self.columns].sum(axis=1)
        return np.asarray(n_odd > max(np.count_nonzero(~self.columns) / 2, self.n_spared))

    def neutralised(self, encoded: Encoded) -> Encoded:
        """Return the rows with average values in these columns, and without their words."""
        offsets = np.where(self.dimensions, 0, encoded.points - self.mean)
        strangest = np.argsort(-np.abs(offsets), axis=1)[:, : self.n_spared]
        np.put_along_axis(offsets, strangest, 0, axis=1)
        points = offsets + self.mean
        of_words = self.columns[len(self.columns) - len(encoded.known) :, None]
        return encoded._replace(points=points, known=np.where(of_words, np.nan, encoded.known))

    @property
    def leaves_nothing(self) -> bool:
        return bool(np.count_nonzero(~self.columns) <= self.n_spared)


def beside_scores(encoder: RowEncoder) -> InertColumns:
    """No column changes stored scores, but some may be what the model behind them has read."""
    return _inert(encoder, encoder.profile.schema.text.tolist(), N_BYSTANDERS)


def probe_columns(
    predict: Callable[[Any], np.ndarray],
    X: Any,
    proba: np.ndarray,
    encoder: RowEncoder,
    swaps: Swaps,
) -> InertColumns | None:
    """Put other cells into each column in turn, and see whether any answer changes.

    `proba` is of the first rows of `X`. Those in most doubt are taken, since they change soonest.
    """
    n_each = min(MOST_PROBES // max(len(swaps), 1), MOST_FOR_EACH)
    if len(swaps) < 2 or n_each < N_SWAPS:
        return None
    rows = np.resize(np.argsort(proba.max(axis=1), kind="stable"), n_each)
    turn = np.arange(len(swaps) + 1).repeat(n_each)  # In the last turn, no cell changes.
    changes = {j: (turn == k, np.resize(swaps[j], n_each)) for k, j in enumerate(swaps)}
    try:
        with warnings.catch_warnings(action="ignore"):
            answers = predict(with_cells(take_rows(X, np.tile(rows, len(swaps) + 1)), changes))
    except Exception:  # The model refuses some made-up row.
        return None
    answers = answers.reshape(len(swaps) + 1, -1)
    is_same = np.isclose(answers[:-1], answers[-1], rtol=1e-9, atol=0).all(axis=1)
    inert = np.array(list(swaps))[is_same].tolist()
    # If nothing moves it, the model is too sure of these rows to tell.
    return _inert(encoder, inert, 0) if 0 < len(inert) < len(swaps) else None


def _inert(encoder: RowEncoder, positions: list[int], n_spared: int) -> InertColumns:
    schema = encoder.profile.schema
    owners = np.r_[schema.numeric, schema.categorical[encoder.points.columns]]
    columns = np.array([position in positions for position in encoder.positions()], dtype=bool)
    return InertColumns(columns, np.isin(owners, positions), encoder.points.mean, n_spared)
