"""Copies of a user's table with other values in some cells, in the same container and dtypes."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from sklearn_wuq._tables._frames import as_table, column_at, is_pandas, series_at
from sklearn_wuq._tables._hashing import hash_cells
from sklearn_wuq._tables._stacking import stack_rows
from sklearn_wuq._tables._values import is_missing, is_time, to_numbers

Changes = Mapping[int, tuple[np.ndarray, np.ndarray]]


def with_cells(X: Any, changes: Changes) -> Any:
    """Return a copy of `X` in which some cells are replaced.

    `changes` maps a column's position to a mask of rows and one value for each of those rows, as
    `column_at` gives values. A dtype is widened only if it cannot hold them.
    """
    changes = {position: change for position, change in changes.items() if change[0].any()}
    if isinstance(X, list | tuple):
        rows = [list(row) for row in X]
        for position, (mask, values) in changes.items():
            for row, value in zip(np.flatnonzero(mask), _as_objects(values), strict=True):
                rows[row][position] = value
        return rows
    table = as_table(X)
    if sparse.issparse(table):
        return _with_sparse_cells(table, changes).asformat(X.format)
    if isinstance(table, np.ndarray):
        result = table.astype(_holding_dtype(table, changes))
        for position, (mask, values) in changes.items():
            result[mask, position] = _as_objects(values) if result.dtype == object else values
        return result
    columns = {p: _with_series_cells(table, p, *change) for p, change in changes.items()}
    if not is_pandas(X):
        return table.with_columns(*columns.values()).to_native()
    result = X.copy()
    for position, column in columns.items():
        result.isetitem(position, column.to_native().set_axis(X.index))
    return result


def with_numbers(X: Any, columns: Mapping[int, np.ndarray]) -> Any:
    """Return a copy of `X` with other numbers in whole columns. Times are given in seconds."""
    table = as_table(X)
    everywhere = np.ones(table.shape[0], dtype=bool)
    return with_cells(
        X, {p: (everywhere, _store_like(column_at(table, p), v)) for p, v in columns.items()}
    )


def with_empty_columns(frame: Any, names: list[Any]) -> Any:
    """Return a copy of a frame with further columns, which hold NaN."""
    if is_pandas(frame):
        return frame.reindex(columns=[*frame.columns, *names])
    return as_table(frame).with_columns(**{name: nw.lit(np.nan) for name in names}).to_native()


def insert_empty_columns(X: Any, positions: np.ndarray) -> Any:
    """Return the cells of a table, with columns of zeros that come to lie at rising positions."""
    table, before = as_table(X), positions - np.arange(len(positions))
    if not sparse.issparse(table):
        return np.insert(np.asarray(table), before, 0, axis=1)
    kept = np.delete(np.arange(n_columns := table.shape[1] + len(positions)), positions)
    return type(table)((table.data, kept[table.indices], table.indptr), (table.shape[0], n_columns))


def _are_same(cells: np.ndarray, values: np.ndarray) -> bool:
    """Compare whatever the dtypes, and to single precision."""
    return bool((hash_cells(cells) == hash_cells(values)).all())


def _as_objects(values: np.ndarray) -> np.ndarray:
    """Keep NumPy's times, of which `astype` would make integers."""
    return np.fromiter(values, object) if values.dtype.kind in "mM" else values.astype(object)


def _holding_dtype(cells: np.ndarray, changes: Changes) -> Any:
    """Return the dtype of `cells` if it can hold the new values, or else floats, or objects."""
    for dtype in (cells.dtype, np.float64) if cells.dtype.kind in "biuf" else (cells.dtype,):
        with suppress(TypeError, ValueError, OverflowError), np.errstate(all="ignore"):
            parts = [values for _, values in changes.values()]
            parts += [cells.ravel()] if dtype != cells.dtype else []
            if all(_are_same(part.astype(dtype), part) for part in parts):
                return dtype
    return object


def _with_sparse_cells(table: Any, changes: Changes) -> Any:
    old, dtype = table.tocoo(), _holding_dtype(table.data, changes)
    is_kept, entries = np.ones(old.nnz, dtype=bool), []
    for position, (mask, values) in changes.items():
        in_column = np.flatnonzero(old.col == position)
        is_kept[in_column] = ~mask[old.row[in_column]]
        rows = np.flatnonzero(mask)[values != 0].astype(old.row.dtype)
        entries.append((values[values != 0], rows, np.full_like(rows, position)))
    entries.append((old.data[is_kept], old.row[is_kept], old.col[is_kept]))
    data, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return type(table)((data.astype(dtype), (rows, columns)), shape=table.shape)


def _with_series_cells(frame: Any, position: int, mask: np.ndarray, values: np.ndarray) -> Any:
    """Append the values to the column, which settles the dtype, and then take them into place."""
    old = series_at(frame, position)
    parts = [
        part.alias("cells").to_frame().to_native() for part in (old, _series_like(old, values))
    ]
    index = np.arange(len(mask))
    index[mask] = len(mask) + np.arange(len(values))
    return as_table(stack_rows(parts))["cells"][index].alias(old.name)


def _series_like(old: Any, values: np.ndarray) -> Any:
    """Return the values as a series, of the dtype of `old` if that can hold them."""
    cells: Any = values
    has_nulls = not (old.implementation.is_pandas_like() or old.dtype.is_float())
    if has_nulls and values.dtype.kind in "fO":
        cells = [None if is_missing(value) else value for value in values]
    new = nw.new_series("cells", cells, backend=old.implementation)
    if values.dtype.kind == "M" and getattr(old.dtype, "time_zone", None):
        new = new.dt.replace_time_zone("UTC").dt.convert_time_zone(old.dtype.time_zone)
    with suppress(Exception):  # Each library has its own class of error.
        cast = nw.from_native(_cast(new.to_native(), old), series_only=True)
        is_period = "period" in str(getattr(old.to_native(), "dtype", ""))  # It holds any time.
        if is_period or _are_same(column_at(cast.to_frame(), 0), values):
            return cast
    return new


def _cast(cells: Any, like: Any) -> Any:
    """Cast with the library's own dtypes, of which narwhals knows only some."""
    native = like.to_native()
    if like.implementation.is_pandas_like():  # Stacking adds the categories that are new.
        return cells.astype(getattr(native.dtype, "categories", native).dtype)
    if not like.implementation.is_pyarrow():
        return cells.cast(native.dtype)
    if like.dtype == nw.Categorical:
        cells = cells.cast(native.type.value_type).dictionary_encode()
    return cells.cast(native.type)


def _store_like(column: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return numbers as times, if that is what the column holds."""
    values = np.asarray(values, dtype=np.float64)
    if column.dtype.kind in "mM":
        # A float holds the nanoseconds of a duration, but not those of a date.
        unit, ticks = ("ns", 1e9) if column.dtype == "m8[ns]" else ("us", 1e6)
        return (values * ticks).round().astype(f"{column.dtype.kind}8[{unit}]").astype(column.dtype)
    if column.dtype != object or not any(map(is_time, column)):
        return values
    # Such times cannot be made from a number, so the nearest cells stand in.
    distinct, rows = np.unique(to_numbers(column), return_index=True)
    known = distinct[~np.isnan(distinct)]
    nearest = np.searchsorted((known[1:] + known[:-1]) / 2, values)
    return np.asarray(column[rows[np.where(np.isnan(values), -1, nearest)]])
