"""Reading the option `by` of a report. Unlike a rejector's, it may be the values themselves."""

from typing import Any

import numpy as np

from sklearn_wuq._tables._frames import are_column_keys
from sklearn_wuq._tables._rows import count_rows
from sklearn_wuq._tables._segments import as_columns, as_list, find_segments, segment_columns


def named_columns(by: Any, n_rows: int) -> list[Any]:
    """Return the columns of X that `by` names, if it names any."""
    keys = as_list(by)
    return keys if are_column_keys(keys) and (len(keys) < n_rows or len(keys) == 1) else []


def segments_of(X: Any, by: Any) -> tuple[list[Any], np.ndarray]:
    """Return the distinct segments, and the position of each row's among them."""
    n_rows = count_rows(X)
    is_from_X = named_columns(by, n_rows) or callable(by)
    return find_segments(segment_columns(X, by) if is_from_X else as_columns(by), n_rows)
