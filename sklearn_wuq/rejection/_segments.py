"""Which segment each row belongs to."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_wuq._tables._frames import column_names, get_column
from sklearn_wuq._tables._rows import count_rows
from sklearn_wuq._tables._segments import as_columns, find_segments, segment_key


@dataclass
class Segments:
    """The segments that were seen during `fit`."""

    by: Any
    #: Each segment's value, or a tuple of values if there are several columns.
    names: list[Any]

    def locate(self, X: Any) -> np.ndarray:
        """Return the position of each row's segment, or -1 if it is new."""
        names, position = find_segments(_values(X, self.by), count_rows(X))
        known = {segment_key(name): index for index, name in enumerate(self.names)}
        return np.array([known.get(segment_key(name), -1) for name in names], dtype=int)[position]


def read_segments(X: Any, by: Any) -> tuple[Segments | None, np.ndarray]:
    """Return the segments of X, if there are any, and the position of each row's among them."""
    if by is None:
        return None, np.zeros(count_rows(X), dtype=int)
    names, position = find_segments(_values(X, by), count_rows(X))
    if not callable(by) and (columns := column_names(X)) is not None:
        # New frames may order their columns otherwise, so positions become names.
        by = [key if key in columns else columns[key] for key in segment_keys(by)]
    return Segments(by, names), position


def segment_keys(by: Any) -> list[Any]:
    """Return the columns that the option `by` names."""
    if by is None or callable(by):
        return []
    keys = list(by) if isinstance(by, list | tuple) else [by]
    are_keys = all(isinstance(key, str | int | np.integer) for key in keys)
    if not are_keys or len(set(keys)) < len(keys):
        raise ValueError(
            "by must be a column's name or position, a list of them, or a function of X. It cannot "
            "be the values themselves, because new rows need theirs too: make them a column of X."
        )
    return keys


def _values(X: Any, by: Any) -> list[np.ndarray]:
    return as_columns(by(X)) if callable(by) else [get_column(X, key) for key in segment_keys(by)]
