"""Converting cells to numbers or to text, so that the type in which they are held does not matter.

A *cell* is one value in a table. The same value may arrive as 3, 3.0 or "3", and the same time as a
`datetime`, a `datetime64` or ISO 8601 text, depending on the library and the file that it came
through. The functions here give one canonical float or string for it. A missing cell becomes NaN as
a number and "" as text.
"""

import datetime
from collections import defaultdict
from collections.abc import Callable, Mapping
from decimal import Decimal
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

# The types of cell that hold several values.
COLLECTIONS = (Mapping, set, frozenset, list, tuple, np.ndarray)
# The types of object that NumPy itself converts to floats correctly. None becomes NaN.
_PLAIN_TYPES = frozenset([float, int, bool, np.float64, type(None)])
# Dates, times of day and durations. pandas' timestamps and durations are subclasses of these.
_TIME_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
# The origin and the unit in which times are counted.
_EPOCH = datetime.datetime(1970, 1, 1)
_SECOND = np.timedelta64(1, "s")


def is_missing(value: Any) -> bool:
    """Tell whether a value is None, NaN, NaT or pandas' NA."""
    same = value == value
    if isinstance(same, bool | np.bool_):
        return value is None or not same
    return same is value  # NA compared with anything is NA.


def is_time(value: Any) -> bool:
    """Tell whether a value is a date, a time of day, a duration or a pandas period."""
    return isinstance(value, _TIME_TYPES) or hasattr(value, "start_time")


def is_plain(column: np.ndarray) -> bool:
    """Tell whether NumPy can convert a whole column to numbers, with no loop over its cells."""
    return column.dtype.kind in "biufmM" or _PLAIN_TYPES.issuperset(map(type, column))


def to_numbers(column: np.ndarray) -> np.ndarray:
    """Return a column as float64, with NaN for cells that are missing or are not numbers.

    Times become seconds: since 1970 in UTC for dates, since midnight for times of day, and elapsed
    for durations. Present-day timestamps stay distinct down to a quarter of a microsecond.
    """
    if column.dtype.kind in "mM":
        return _to_seconds(column)
    if is_plain(column):
        return column.astype(np.float64, copy=False)
    return map_cells(to_number, column, np.float64)


def to_number(value: Any) -> float:
    """Return one cell as a float, as `to_numbers` does. Text may hold a number or an ISO time."""
    if isinstance(value, str):
        # Most words leave here, which is much quicker than failing both conversions below.
        if value[:1].isalpha() and value[:3].lower() != "inf":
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


def number_minus(origin: int, value: Any) -> float:
    """Return `to_number(value) - origin`, without losing the last digits of a large value.

    The subtraction is done before a long integer or a timestamp is rounded to a float.
    """
    value = getattr(value, "asm8", value)  # pandas' times as NumPy's, with their nanoseconds.
    if isinstance(value, np.datetime64):
        whole = value.astype("M8[s]")
        return float(_to_seconds(whole) - origin + (value - whole) / _SECOND)
    if (text := to_text(value)).removeprefix("-").isdecimal():
        return float(int(text) - origin)
    return round(to_number(value) - origin, 6)  # Python's own times hold whole microseconds.


def to_text(value: Any) -> str:
    """Return one cell as text: "" if it is missing, "3" for 3 and for 3.0, and times as seconds."""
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
    """Return a string that is shared by values that mean the same, as 1, 1.0, "1" and True do."""
    text = to_text(name)
    return {"True": "1", "False": "0"}.get(text, text)


def map_cells(function: Callable[[Any], Any], column: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Return `function` of each cell as an array of `dtype`, calling it once per distinct value."""
    distinct, position = factorize(column)
    return np.fromiter(map(function, distinct), dtype, len(distinct))[position]


def factorize(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values of a column, and the position of each cell's value among them.

    Numbers and times come sorted, and objects and text in order of first occurrence. If some cell
    cannot be hashed, every cell counts as distinct.
    """
    if column.dtype.kind in "biufmM":
        return np.unique(column, return_inverse=True)
    cells = column.tolist()
    position_of = defaultdict[Any, int](count().__next__)  # A new value gets the next number.
    try:
        position = np.fromiter(map(position_of.__getitem__, cells), np.intp, len(cells))
    except TypeError:  # A cell holds a list or a dict, which cannot be a key.
        return column, np.arange(len(column))
    return np.fromiter(position_of, object, len(position_of)), position


def _to_seconds(times: Any) -> Any:
    """Convert a NumPy date or duration, or an array of them, to seconds. NaT becomes NaN."""
    # Whole seconds and the rest are converted apart, so that every unit rounds the same way.
    whole = times.astype(f"{times.dtype.kind}8[s]")
    seconds = (whole - np.zeros((), whole.dtype)) / _SECOND
    if np.datetime_data(times.dtype)[0] in ("Y", "M"):
        return seconds
    return seconds + (times - whole) / _SECOND


def _time_to_seconds(value: Any) -> float:
    """Convert one time of any type to seconds. One without a time zone is taken to be in UTC."""
    value = getattr(value, "start_time", value)  # A pandas period counts as its start.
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
