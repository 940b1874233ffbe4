"""Finding the rows of one table in another, also if one of the two was rounded since.

The test of `RowRecord` allows for rows that recur by chance. So it stays valid when both tables
are made coarser in the same way, which can only cost it power.
"""

from typing import Any

import numpy as np
from scipy import sparse

from sklearn_wuq._held_out._record import record_rows
from sklearn_wuq._tables._frames import as_table, column_at, count_columns, is_table
from sklearn_wuq._tables._hashing import hash_cells
from sklearn_wuq._tables._values import is_plain, to_numbers

# Hashes compare numbers in single precision, which holds no more digits than this.
MOST_DIGITS = 6
# So many cells show to how many digits a column was rounded.
ENOUGH_CELLS = 200
# An odd number, by which a row's hash is multiplied before the next cell's is added.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def share_rows(known: Any, X: Any, ignored: np.ndarray) -> bool | None:
    """Tell, as `RowRecord.holds` does, whether rows of `X` are among the `known` ones.

    Both have the same columns. Those at the positions `ignored` are no part of a row's identity,
    unless there are no others.
    """
    if not (is_table(known) and is_table(X)):
        return record_rows(known, most=None).holds(X)
    tables = as_table(known), as_table(X)
    columns = np.arange(count_columns(X))
    columns = np.setdiff1d(columns, ignored) if len(ignored) < len(columns) else columns
    if any(map(sparse.issparse, tables)):
        first, second = (sparse.csr_array(table, dtype=float)[:, columns] for table in tables)
        first.data, second.data = _equally_rounded(first.data, second.data)
        return record_rows(first, most=None).holds(second)
    keys = [np.zeros(table.shape[0], dtype=np.uint64) for table in tables]
    for position in columns.tolist():
        pair = _equally_rounded(*(column_at(table, position) for table in tables))
        keys = [key * _MULTIPLIER + hash_cells(each) for key, each in zip(keys, pair, strict=True)]
    return record_rows(keys[0], most=None).holds(keys[1])


def _equally_rounded(*columns: np.ndarray) -> list[np.ndarray]:
    """Round two columns of numbers as the coarser one is: to decimals or to significant digits."""
    if not all(column.dtype.kind not in "mM" and is_plain(column) for column in columns):
        return list(columns)
    numbers = [to_numbers(column) for column in columns]
    # Both ways describe a rounded column. The one that was used merges the most values.
    found = [_round_both(numbers, rounded) for rounded in (np.round, _to_significant)]
    pairs = [pair for pair in found if pair is not None]
    return min(pairs, key=lambda pair: len(np.unique(np.concatenate(pair))), default=list(columns))


def _round_both(numbers: list[np.ndarray], rounded: Any) -> list[np.ndarray] | None:
    """Round to the fewest digits that leave just one of two columns as it is, if there are any."""
    samples = [each[np.isfinite(each) & (each != 0)] for each in numbers]
    samples = [each[:: 1 + len(each) // ENOUGH_CELLS] for each in samples]
    for digits in range(MOST_DIGITS + 1):
        first, second = (
            (np.abs(rounded(each, digits) - each) <= 1e-7 * np.abs(each)).all() for each in samples
        )
        if first or second:
            return None if first and second else [rounded(each, digits) for each in numbers]
    return None


def _to_significant(numbers: np.ndarray, digits: int) -> np.ndarray:
    """Keep the leading digit of each number, and so many more."""
    sizes = np.where(np.isfinite(numbers) & (numbers != 0), np.abs(numbers), 1)
    units = 10 ** np.floor(np.log10(sizes)).clip(-300)
    return np.asarray(np.round(numbers / units, digits) * units)
