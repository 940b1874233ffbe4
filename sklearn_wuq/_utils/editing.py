"""Copies of a user's table with other values in some cells, in the same container and dtypes.

Tables made of the rows or cells of others, in the same container and dtypes.

Frames are built with pandas' own calls where narwhals would align on the index or lose a dtype.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from sklearn_wuq._utils.containers import (
    as_frame,
    as_table,
    column_at,
    column_names,
    count_columns,
    is_pandas,
    select_columns,
    series_at,
)
from sklearn_wuq._utils.hashing import hash_cells
from sklearn_wuq._utils.typing import Table
from sklearn_wuq._utils.values import is_missing, is_time, to_numbers

Changes = Mapping[int, tuple[np.ndarray, np.ndarray]]


def with_cells(X: Table, changes: Changes) -> Any:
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


def with_numbers(X: Table, columns: Mapping[int, np.ndarray]) -> Any:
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


def insert_empty_columns(X: Table, positions: np.ndarray) -> Any:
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


def _with_sparse_cells(table: Table, changes: Changes) -> Any:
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


def stack_rows(parts: Sequence[Any]) -> Any:
    """Return the rows of all parts, in the first one's container. Frames are matched by name."""
    first = parts[0]
    if sparse.issparse(first):
        return sparse.vstack([type(first.tocsr())(part) for part in parts], format="csr")
    if as_frame(first) is not None:
        parts = [_match_columns(part, first) for part in parts]
        return _stack_pandas(parts) if is_pandas(first) else _stack_frames(parts)
    if isinstance(first, list | tuple):
        return [row for part in parts for row in _to_rows(part)]
    if nw.dependencies.is_into_series(first):
        frames = [nw.from_native(first, series_only=True).alias("rows").to_frame()]
        backend = frames[0].implementation
        frames += [nw.from_dict({"rows": list(part)}, backend=backend) for part in parts[1:]]
        stacked = nw.from_native(stack_rows([frame.to_native() for frame in frames]))
        return stacked["rows"].alias(first.name).to_native()
    arrays = [_to_array(part) for part in parts]
    is_mixed = len({array.dtype.kind in "biuf" for array in arrays}) > 1
    return np.concatenate(arrays, dtype=object if is_mixed else None)


def gather_cells(X: Table, index: np.ndarray) -> Any:
    """Return a table like `X` whose cell (i, j) is `X[index[i, j], j]`."""
    if sparse.issparse(X):
        return _gather_sparse(X.tocsr(), index)
    if is_pandas(X):
        pairs = zip(X.items(), index.T, strict=True)
        return _build_pandas(X, [column.array.take(rows) for (_, column), rows in pairs])
    table = as_table(X)
    if isinstance(table, np.ndarray):
        cells = np.take_along_axis(table, index, axis=0)
        return cells.tolist() if isinstance(X, list | tuple) else cells
    pairs = zip(table.iter_columns(), index.T, strict=True)
    columns = {column.name: column[rows.copy()].to_native() for column, rows in pairs}
    return nw.from_dict(columns, backend=table.implementation).to_native()


def _to_array(X: Table) -> np.ndarray:
    table = as_table(X)
    return np.asarray(table.toarray() if sparse.issparse(table) else table)


def _to_rows(X: Table) -> Any:
    return X if isinstance(X, list | tuple) else _to_array(X).tolist()


def _build_pandas(like: Any, columns: list[Any]) -> Any:
    """Return a frame of these pandas arrays, with the names of `like` and a fresh index."""
    pandas = nw.get_native_namespace(as_frame(like))
    # pandas would guess a new dtype for a bare array of objects.
    kept = [
        pandas.Series(column, dtype=object) if column.dtype.name == "object" else column
        for column in columns
    ]
    frame = pandas.DataFrame(dict(enumerate(kept)))
    frame.columns = like.columns
    return frame


def _match_columns(part: Any, first: Any) -> Any:
    """Return `part` as a frame of the same library and columns as `first`."""
    names, own_names, table = column_names(first) or [], column_names(part), as_table(part)
    if own_names == names and type(part) is type(first):
        return part
    if absent := [name for name in names if own_names is not None and name not in own_names]:
        raise ValueError(f"The tables must have the same columns, but one lacks {absent}.")
    if type(part) is type(first):
        return select_columns(part, names)
    if own_names is None and count_columns(part) != len(names):
        raise ValueError(f"One table has {len(names)} columns and another {count_columns(part)}.")
    positions = range(len(names)) if own_names is None else map(own_names.index, names)
    columns = [column_at(table, position) for position in positions]
    cells = [
        [None if is_missing(cell) else cell for cell in column]
        if column.dtype == object
        else column
        for column in columns
    ]
    backend = as_frame(first).implementation
    return nw.from_dict(dict(zip(names, cells, strict=True)), backend=backend).to_native()


def _stack_pandas(parts: list[Any]) -> Any:
    pandas = nw.get_native_namespace(as_frame(parts[0]))
    parts = [part for part in parts if len(part)] or parts[:1]
    columns = []
    for items in zip(*(part.items() for part in parts), strict=True):
        pieces = [piece for _, piece in items]
        dtype = pieces[0].dtype
        if dtype.name == "category" and any(piece.dtype != dtype for piece in pieces):
            cells = pandas.concat([piece.astype(object) for piece in pieces])
            levels = list(dict.fromkeys([*dtype.categories, *cells.dropna().unique()]))
            columns.append(cells.astype(pandas.CategoricalDtype(levels, dtype.ordered)).array)
        else:
            columns.append(pandas.concat(pieces).array)
    return _build_pandas(parts[0], columns)


def _stack_frames(parts: list[Any]) -> Any:
    frames = [as_frame(part) for part in parts]
    if frames[0].implementation.is_pyarrow() and len({part.schema for part in parts}) == 1:
        return nw.concat(frames).to_native()  # Dictionaries may hold other things than text.
    common: dict[str, Any] = {}
    final: dict[str, Any] = {}
    for name in frames[0].columns:
        pieces = [frame[name] for frame in frames]
        dtypes = [piece.dtype for piece in pieces if piece.null_count() < len(piece)]
        dtype = (dtypes or [pieces[0].dtype])[0]
        is_shared = all(other == dtype for other in dtypes)
        if dtype == nw.Categorical or (dtype == nw.Enum and not is_shared):
            common[name], final[name] = nw.String(), nw.Categorical()
        elif is_shared or dtype.is_temporal():
            if any(piece.dtype != dtype for piece in pieces):
                common[name] = dtype
        elif all(other.is_numeric() or other == nw.Boolean for other in dtypes):
            common[name] = nw.Int64() if all(d.is_integer() for d in dtypes) else nw.Float64()
        else:
            common[name] = nw.String()
    return _cast_like(nw.concat([_cast_like(frame, common) for frame in frames]), final).to_native()


def _cast_like(frame: Any, dtypes: dict[str, Any]) -> Any:
    return frame.with_columns(**{name: frame[name].cast(dtype) for name, dtype in dtypes.items()})


def _gather_sparse(X: Table, index: np.ndarray) -> Any:
    if not len(index):
        return X[:0]
    blocks = []
    for rows in np.array_split(index, min(len(index), 1 + index.size // 2**20)):
        cells = X[rows.ravel(), np.tile(np.arange(X.shape[1]), len(rows))]
        blocks.append(type(X)(np.asarray(cells).reshape(rows.shape)))
    return sparse.vstack(blocks, format="csr")
