"""Reading cells as numbers or as text, so that the way they are stored does not matter."""

import datetime
from collections import defaultdict
from collections.abc import Callable, Mapping
from decimal import Decimal
from itertools import count
from typing import Any

import numpy as np

COLLECTIONS = (Mapping, set, frozenset, list, tuple, np.ndarray)
_PLAIN = frozenset([float, int, bool, np.float64, type(None)])
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_EPOCH = datetime.datetime(1970, 1, 1)
_SECOND = np.timedelta64(1, "s")


def is_missing(value: Any) -> bool:
    """Tell None, NaN, NaT and pandas' NA from real values."""
    same = value == value
    if isinstance(same, bool | np.bool_):
        return value is None or not same
    return same is value  # NA compared with anything is NA.


def is_time(value: Any) -> bool:
    """Tell whether a value is a date, a time of day, a duration or a pandas period."""
    return isinstance(value, _TIMES) or hasattr(value, "start_time")


def to_numbers(column: np.ndarray) -> np.ndarray:
    """Return a column as float64, with NaN for cells that are missing or are not numbers.

    Times become seconds: since 1970 in UTC, since midnight, or elapsed. Present-day timestamps
    stay apart down to a quarter of a microsecond.
    """
    if column.dtype.kind in "mM":
        return _to_seconds(column)
    if is_plain(column):
        return column.astype(np.float64, copy=False)
    return map_cells(to_number, column, np.float64)


def to_number(value: Any) -> float:
    """Return one cell as `to_numbers` does. Text may hold a number or an ISO 8601 time."""
    if isinstance(value, str):
        if value[:1].isalpha() and value[:3].lower() != "inf":  # Spares most words two errors.
            return np.nan
    elif is_missing(value) or isinstance(value, (complex, *COLLECTIONS)):
        return np.nan
    elif is_time(value):
        return _time_to_seconds(value)
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    try:
        kind = datetime.time if value[2:3] == ":" else datetime.datetime
        return _time_to_seconds(kind.fromisoformat(value))
    except (TypeError, ValueError, LookupError):
        return np.nan


def count_from(origin: int, value: Any) -> float:
    """Return `to_number(value) - origin`, keeping the last digits of integers and timestamps."""
    value = getattr(value, "asm8", value)
    if isinstance(value, np.datetime64):
        whole = value.astype("M8[s]")
        return float(_to_seconds(whole) - origin + (value - whole) / _SECOND)
    if (text := to_text(value)).removeprefix("-").isdecimal():
        return float(int(text) - origin)
    return round(to_number(value) - origin, 6)  # Python's own times hold whole microseconds.


def to_text(value: Any) -> str:
    """Return one cell as text: "" if it is missing, and "3" for both 3 and 3.0."""
    if isinstance(value, str):
        return str(value)
    if is_missing(value):
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if is_time(value) or isinstance(value, float | np.floating | Decimal):
        number = to_number(value)
        return str(int(number)) if number.is_integer() else repr(number)
    return str(value)


def to_key(name: Any) -> str:
    """Return the text that names share if they read alike, as 1, 1.0, "1" and True do."""
    text = to_text(name)
    return {"True": "1", "False": "0"}.get(text, text)


def map_cells(function: Callable[[Any], Any], column: np.ndarray, dtype: Any) -> np.ndarray:
    """Apply a function to a column, calling it once for each distinct value."""
    distinct, position = factorize(column)
    return np.fromiter(map(function, distinct), dtype, len(distinct))[position]


def factorize(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values of a column, and which of them each cell holds."""
    if column.dtype.kind in "biufmM":
        return np.unique(column, return_inverse=True)
    cells, places = column.tolist(), defaultdict[Any, int](count().__next__)
    try:
        position = np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
    except TypeError:  # A cell holds a list or a dict, which cannot be a key.
        return column, np.arange(len(column))
    return np.fromiter(places, object, len(places)), position


def is_plain(column: np.ndarray) -> bool:
    """Tell whether a column can be converted without reading its cells one by one."""
    return column.dtype.kind in "biufmM" or _PLAIN.issuperset(map(type, column))


def _to_seconds(times: Any) -> Any:
    # Whole seconds and the rest are converted apart, so that every unit rounds the same way.
    whole = times.astype(f"{times.dtype.kind}8[s]")
    seconds = (whole - np.zeros((), whole.dtype)) / _SECOND
    if np.datetime_data(times.dtype)[0] in ("Y", "M"):
        return seconds
    return seconds + (times - whole) / _SECOND


def _time_to_seconds(value: Any) -> float:
    value = getattr(value, "start_time", value)
    value = getattr(value, "asm8", value)  # pandas' own times hold nanoseconds.
    if isinstance(value, np.datetime64 | np.timedelta64):
        return float(_to_seconds(value))
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(_EPOCH, value)
    if isinstance(value, datetime.datetime):
        value = value - (
            _EPOCH if value.utcoffset() is None else _EPOCH.replace(tzinfo=datetime.UTC)
        )
    elif isinstance(value, datetime.date):
        value = value - _EPOCH.date()
    return float(value.days * 86_400 + value.seconds + value.microseconds / 1e6)
