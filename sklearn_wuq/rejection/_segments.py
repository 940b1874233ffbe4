"""Which segment each row belongs to."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_wuq._tables._frames import are_column_keys, stable_key
from sklearn_wuq._tables._rows import count_rows
from sklearn_wuq._tables._segments import (
    find_segments,
    segment_columns,
)


@dataclass
class Segments:
    """The segments that were seen during `fit`."""

    by: Any
    #: Each segment's value, or a tuple of values if there are several columns.
    names: list[Any]


def read_segments(X: Any, by: Any) -> tuple[Segments | None, np.ndarray]:
    """Return the segments of X, if there are any, and the position of each row's among them."""
    if by is None:
        return None, np.zeros(count_rows(X), dtype=int)
    keys = segment_keys(by)
    names, position = find_segments(segment_columns(X, by), count_rows(X))
    return Segments([stable_key(X, key) for key in keys] or by, names), position


def segment_keys(by: Any) -> list[Any]:
    """Return the columns that the option `by` names."""
    if by is None or callable(by):
        return []
    keys = list(by) if isinstance(by, list | tuple) else [by]
    if not are_column_keys(keys) or len(set(keys)) < len(keys):
        raise ValueError(
            "by must be a column's name or position, a list of them, or a function of X. It cannot "
            "be the values themselves, because new rows need theirs too: make them a column of X."
        )
    return keys
