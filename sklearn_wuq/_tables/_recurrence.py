"""Telling rows that may well occur twice by chance from rows that would not."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher

from sklearn_wuq._tables._frames import as_frame, as_table, column_at, is_texts
from sklearn_wuq._tables._hashing import hash_cells, hash_rows
from sklearn_wuq._tables._schema import Schema
from sklearn_wuq._tables._values import COLLECTIONS, map_cells, to_numbers, to_text

# A row is unlikely to recur if chance would put fewer than this many more of it in the table.
FEW_EXPECTED = 0.05
# Values that fill more of a column than this, such as the zeros of counts or of one-hot columns,
# tend to come together. Their frequencies are not multiplied.
COMMON = 0.75
# Fewer distinct values than this cannot show that a column is continuous.
FEWEST_VALUES = 20

_ZERO, _MISSING = hash_cells(np.array([0, np.nan]), exact=True)


def unlikely_to_recur(
    X: Any, rows: np.ndarray | None = None, n_repeats: np.ndarray | None = None
) -> np.ndarray:
    """Return a mask of the rows that a fresh sample of this size would hardly hold again.

    The chance of a row is taken as the product of its values' frequencies. Sentences and values of
    a continuous column never recur, and empty rows always may. `rows` limits the answer to some
    positions; `n_repeats` is how often each of them occurs, if that is known already.
    """
    if is_texts(X):
        texts = as_table(X)[slice(None) if rows is None else rows]
        return map_cells(lambda text: len(to_text(text).split()) > 1, texts, bool)
    table = as_table(X := as_columns(X))
    n_rows = table.shape[0]
    rows = np.arange(n_rows) if rows is None else rows
    log_expected = np.full(len(rows), np.log(max(n_rows, 1)))
    is_empty = np.ones(len(rows), dtype=bool)
    columns: Any = range(table.shape[1])
    if sparse.issparse(table):
        table = sparse.csc_array(table, copy=True)
        table.sum_duplicates()
        table.eliminate_zeros()
        is_filled = np.diff(table.indptr) >= (1 - COMMON) * n_rows
        columns = np.flatnonzero(is_filled)
        log_chances, has_values = _judge_entries(table[:, np.flatnonzero(~is_filled)].tocoo())
        log_expected, is_empty = log_expected + log_chances[rows], ~has_values[rows]
    if n_repeats is None:
        n_repeats = _count(hashes := hash_rows(X, 0, exact=True), hashes[rows])
    for position in columns:
        undecided = np.flatnonzero(is_empty | (log_expected >= np.log(FEW_EXPECTED)))
        if not len(undecided):
            break
        column = column_at(table, position)
        cells = hash_cells(column, exact=True)
        own = cells[rows[undecided]]
        counts = _count(cells, own)
        log_expected[undecided] += np.log(np.where(counts > COMMON * n_rows, 1, counts / n_rows))
        has_value = (own != _ZERO) & (own != _MISSING)
        is_empty[undecided[has_value]] = False
        is_unshared = has_value & (counts == n_repeats[undecided])
        if is_unshared.any() and np.mean(cells == _ZERO) <= COMMON and _never_recurs(column):
            log_expected[undecided[is_unshared]] = -np.inf
    return ~is_empty & (log_expected < np.log(FEW_EXPECTED))


def as_columns(X: Any) -> Any:
    """Return any rows as a table: images are flattened, and dicts and lists count their items."""
    table = as_table(X)
    if as_frame(X) is not None:
        return X
    if table.ndim == 2:
        return table
    if table.ndim == 1 and len(table) and all(isinstance(row, COLLECTIONS) for row in table):
        return FeatureHasher(2**18, input_type="string").transform(map(_items, table))
    return table.reshape(len(table), np.prod(table.shape[1:], dtype=np.intp))


def _items(row: Any) -> list[str]:
    if isinstance(row, Mapping):
        return [f"{key}={to_text(value)}" for key, value in row.items()]
    return [to_text(item) for item in row]


def _count(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return how often each wanted value occurs among the values."""
    distinct, counts = np.unique(values, return_counts=True)
    return np.asarray(counts[np.searchsorted(distinct, wanted)])


def _judge_entries(entries: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's log chance in columns that are mostly zero, and whether it has a value."""
    n_rows = entries.shape[0]
    pairs = hash_rows(np.c_[entries.col, entries.data], 0, exact=True)
    _, position, counts = np.unique(pairs, return_inverse=True, return_counts=True)
    log_chances = np.bincount(entries.row, np.log(counts / n_rows)[position], n_rows)
    return log_chances, np.bincount(entries.row, entries.data == entries.data, n_rows) > 0


def _never_recurs(column: np.ndarray) -> bool:
    """Tell whether a column holds sentences, or numbers that lie on no grid."""
    schema = Schema(column[:, None])
    if not schema.numeric.size:
        return bool(schema.text.size)
    numbers = to_numbers(column)
    values = np.unique(numbers[np.isfinite(numbers)])
    if len(values) < FEWEST_VALUES:
        return False
    if not schema.temporal.size and (values == values.round()).all():
        return False  # Whole numbers may be codes, however they are spaced.
    # On a grid the small gaps equal the usual one. Off it, they are about a seventh of it.
    small, usual = np.quantile(np.diff(values), [0.1, 0.5])
    return bool(small < usual / 2)
