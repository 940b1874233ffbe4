"""Grouping rows into segments by the values of some columns, as the option `by` asks.

A *segment* is the set of rows that share a value, or a combination of values, such as one country.
`by` is a column's name or position, a list of those, or a function that makes the columns from `X`.
A segment's *name* is its value, or its tuple of values. Values are compared by what they mean, so a
segment is found again when later rows have another dtype.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_wuq._utils.containers import (
    are_column_keys,
    as_frame,
    as_table,
    column_at,
    count_columns,
    count_rows,
    get_column,
    stable_key,
)
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Table
from sklearn_wuq._utils.values import factorize, to_key, to_text


@stored
@dataclass
class Segments:
    """The segments that were seen during `fit`, and the way to assign new rows to them."""

    #: The keys of the columns that define the segments, or the function that makes those columns.
    by: Any
    #: Each segment's value, or its tuple of values if there are several columns.
    names: list[Any]

    def locate(self, X: Table) -> np.ndarray:
        """Return the position of each row's segment in `names`, or -1 if the segment is new."""
        names, position = find_segments(segment_columns(X, self.by), count_rows(X))
        position_of = {segment_key(name): index for index, name in enumerate(self.names)}
        return np.array([position_of.get(segment_key(name), -1) for name in names], dtype=int)[
            position
        ]


def read_segments(X: Table, by: Any) -> tuple[Segments | None, np.ndarray]:
    """Return the segments that `by` defines in `X`, and the position of each row's among them.

    If `by` is None there are no segments, and every row has the position 0.
    """
    if by is None:
        return None, np.zeros(count_rows(X), dtype=int)
    keys = segment_keys(by)
    names, position = find_segments(segment_columns(X, by), count_rows(X))
    return Segments([stable_key(X, key) for key in keys] or by, names), position


def segment_keys(by: Any) -> list[Any]:
    """Validate `by`, and return the keys of the columns that it names: none, for a function."""
    if by is None or callable(by):
        return []
    keys = as_list(by)
    if not are_column_keys(keys) or len(set(keys)) < len(keys):
        raise ValueError(
            "by must be a column's name or position, a list of them, or a function of X. It cannot "
            "be the values themselves, because new rows need theirs too: make them a column of X."
        )
    return keys


def as_list(by: Any) -> list[Any]:
    """Return the items of a list or a tuple as a list, and anything else as a list of one item."""
    return list(by) if isinstance(by, list | tuple) else [by]


def segment_columns(X: Table, by: Any) -> list[np.ndarray]:
    """Return the columns that define the segments: those that `by` names, or makes from `X`."""
    if callable(by):
        return as_columns(by(X))
    return [get_column(X, key) for key in as_list(by)]


def as_columns(values: Any) -> list[np.ndarray]:
    """Return the columns of a frame or a two-dimensional array. Anything else is one column."""
    table = as_table(values)
    if as_frame(values) is None and table.ndim != 2:
        return [table]
    return [column_at(table, position) for position in range(count_columns(table))]


def find_segments(columns: list[np.ndarray], n_rows: int) -> tuple[list[Any], np.ndarray]:
    """Return the sorted names of the segments in some columns, and the position of each row's.

    Values that mean the same, such as 1, 1.0, "1" and True, are one value. All missing values are
    None. Numbers are sorted first, then text, and None last.
    """
    if not columns or any(column.shape != (n_rows,) for column in columns):
        raise ValueError(
            f"by must give one value for each of the {n_rows} rows, in one or more columns; got "
            f"shapes {[column.shape for column in columns]}."
        )
    # Start from one segment of all rows, and let each column split the segments further.
    position, names = np.zeros(n_rows, dtype=np.int64), [()]
    for column in columns:
        # Rank the column's values. Of several spellings of a value, the first one names it.
        cells, codes = factorize(column)
        first = {segment_key(value): value for value in map(_canonical_value, cells[::-1])}
        values = sorted(first.values(), key=lambda v: (v is None, isinstance(v, str), v or 0))
        rank = {segment_key(value): index for index, value in enumerate(values)}
        ranks = [rank[segment_key(_canonical_value(cell))] for cell in cells]
        codes = np.array(ranks, dtype=np.int64)[codes]
        # Number the pairs of a segment so far and a value that occur.
        pairs, position = np.unique(position * len(values) + codes, return_inverse=True)
        names = [(*names[pair // len(values)], values[pair % len(values)]) for pair in pairs]
    return (names if len(columns) > 1 else [name[0] for name in names]), position  # type: ignore[misc]


def _canonical_value(cell: Any) -> Any:
    """Return a cell as None, a Python number or text, the same whatever dtype it came in."""
    if not (text := to_text(cell)):
        return None
    value = (
        cell.item() if isinstance(cell, np.number | np.bool_) and cell.dtype.kind != "m" else cell
    )
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(f"{value:.7g}")  # As in float32.
    return value if isinstance(value, int) else text


def segment_key(name: Any) -> Any:
    """Return a hashable key that is the same for all spellings of a segment's name."""
    return tuple(map(to_key, name)) if isinstance(name, tuple) else to_key(name)
