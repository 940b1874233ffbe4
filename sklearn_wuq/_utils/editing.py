"""Building tables from a user's tables, in the same container and with the same dtypes.

A model may accept only the kind of table that it was trained on. So rows that we make up for it,
such as a row with one cell replaced, must look just like the user's own. There are four ways to
make them: replacing cells (`with_cells`, `with_numbers`), adding columns (`with_empty_columns`,
`insert_empty_columns`), stacking rows (`stack_rows`), and mixing the cells of several rows
(`gather_cells`). The input is never changed.

Frames are built with pandas' own calls where narwhals would align on the index or lose a dtype.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import DTypeLike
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

#: For the position of each column to change: a mask of rows, and a new value for each masked row.
CellChanges = Mapping[int, tuple[np.ndarray, np.ndarray]]


# Replacing cells


def with_cells(X: Table, changes: CellChanges) -> Table:
    """Return a copy of `X` in which some cells are replaced.

    `changes` maps a column's position to a mask of rows and one value for each of those rows. The
    values are in the form that `column_at` gives. A dtype is widened only if it cannot hold them.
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
        result = table.astype(_dtype_that_holds(table, changes))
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


def with_numbers(X: Table, columns: Mapping[int, np.ndarray]) -> Table:
    """Return a copy of `X` in which whole columns, by position, are replaced by these numbers.

    For a column of times the numbers are seconds, as `to_numbers` gives them.
    """
    table = as_table(X)
    everywhere = np.ones(table.shape[0], dtype=bool)
    return with_cells(
        X, {p: (everywhere, _numbers_as_cells(column_at(table, p), v)) for p, v in columns.items()}
    )


def _as_objects(values: np.ndarray) -> np.ndarray:
    """Return values as objects. NumPy's times stay times, where `astype` could make integers."""
    return np.fromiter(values, object) if values.dtype.kind in "mM" else values.astype(object)


def _with_sparse_cells(table: Table, changes: CellChanges) -> Table:
    """Replace cells of a CSR matrix: drop their stored entries, and add the non-zero new ones."""
    old = table.tocoo()
    dtype = _dtype_that_holds(table.data, changes)
    is_kept = np.ones(old.nnz, dtype=bool)
    entries = []  # Triples of values, rows and columns.
    for position, (mask, values) in changes.items():
        in_column = np.flatnonzero(old.col == position)
        is_kept[in_column] = ~mask[old.row[in_column]]
        rows = np.flatnonzero(mask)[values != 0].astype(old.row.dtype)
        entries.append((values[values != 0], rows, np.full_like(rows, position)))
    entries.append((old.data[is_kept], old.row[is_kept], old.col[is_kept]))
    data, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return type(table)((data.astype(dtype), (rows, columns)), shape=table.shape)


def _dtype_that_holds(cells: np.ndarray, changes: CellChanges) -> DTypeLike:
    """Return the first dtype that holds both old and new values: the present, float64 or object."""
    for dtype in (cells.dtype, np.float64) if cells.dtype.kind in "biuf" else (cells.dtype,):
        with suppress(TypeError, ValueError, OverflowError), np.errstate(all="ignore"):
            parts = [values for _, values in changes.values()]
            parts += [cells.ravel()] if dtype != cells.dtype else []
            if all(_have_same_values(part.astype(dtype), part) for part in parts):
                return dtype
    return object


def _have_same_values(cells: np.ndarray, values: np.ndarray) -> bool:
    """Tell whether two arrays hold the same values, in any dtypes and to single precision."""
    return bool((hash_cells(cells) == hash_cells(values)).all())


def _with_series_cells(frame: Any, position: int, mask: np.ndarray, values: np.ndarray) -> Any:
    """Return one column of a narwhals frame, as a series, with the masked cells replaced.

    The new values are appended to the column, which lets `stack_rows` settle the dtype. Indexing
    then moves them into place.
    """
    old = series_at(frame, position)
    parts = [
        part.alias("cells").to_frame().to_native() for part in (old, _series_like(old, values))
    ]
    index = np.arange(len(mask))
    index[mask] = len(mask) + np.arange(len(values))
    return as_table(stack_rows(parts))["cells"][index].alias(old.name)


def _series_like(old: Any, values: np.ndarray) -> Any:
    """Return values as a narwhals series of the library of `old`, and of its dtype if they fit."""
    cells: Any = values
    has_nulls = not (old.implementation.is_pandas_like() or old.dtype.is_float())
    if has_nulls and values.dtype.kind in "fO":
        cells = [None if is_missing(value) else value for value in values]
    new = nw.new_series("cells", cells, backend=old.implementation)
    if values.dtype.kind == "M" and getattr(old.dtype, "time_zone", None):
        new = new.dt.replace_time_zone("UTC").dt.convert_time_zone(old.dtype.time_zone)
    # Try the old dtype, and keep it if the cast loses nothing.
    with suppress(Exception):  # Each library has its own class of error.
        cast = nw.from_native(_cast_natively(new.to_native(), old), series_only=True)
        is_period = "period" in str(getattr(old.to_native(), "dtype", ""))  # It holds any time.
        if is_period or _have_same_values(column_at(cast.to_frame(), 0), values):
            return cast
    return new


def _cast_natively(cells: Any, like: Any) -> Any:
    """Cast a native series to the dtype of the narwhals series `like`.

    This uses the library's own dtypes, since narwhals knows only some of them.
    """
    native = like.to_native()
    if like.implementation.is_pandas_like():  # Stacking adds the categories that are new.
        return cells.astype(getattr(native.dtype, "categories", native).dtype)
    if not like.implementation.is_pyarrow():
        return cells.cast(native.dtype)
    if like.dtype == nw.Categorical:
        cells = cells.cast(native.type.value_type).dictionary_encode()
    return cells.cast(native.type)


def _numbers_as_cells(column: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return numbers as cells for a column: as times if it holds times, and otherwise as floats."""
    values = np.asarray(values, dtype=np.float64)
    if column.dtype.kind in "mM":
        # A float holds the nanoseconds of a duration, but not those of a date.
        unit, ticks = ("ns", 1e9) if column.dtype == "m8[ns]" else ("us", 1e6)
        return (values * ticks).round().astype(f"{column.dtype.kind}8[{unit}]").astype(column.dtype)
    if column.dtype != object or not any(map(is_time, column)):
        return values
    # Times held as objects are of many types, so the column's nearest cell stands in for a number.
    distinct, rows = np.unique(to_numbers(column), return_index=True)
    known = distinct[~np.isnan(distinct)]
    nearest = np.searchsorted((known[1:] + known[:-1]) / 2, values)
    return np.asarray(column[rows[np.where(np.isnan(values), -1, nearest)]])


# Adding columns


def with_empty_columns(frame: Table, names: list[Any]) -> Table:
    """Return a copy of a user's frame with further columns of these names, which hold NaN."""
    if is_pandas(frame):
        return frame.reindex(columns=[*frame.columns, *names])
    return as_table(frame).with_columns(**{name: nw.lit(np.nan) for name in names}).to_native()


def insert_empty_columns(X: Table, positions: np.ndarray) -> Table:
    """Return a table as an array or a CSR matrix, with columns of zeros inserted.

    `positions` are those of the new columns in the result, in rising order.
    """
    table = as_table(X)
    if not sparse.issparse(table):
        return np.insert(np.asarray(table), positions - np.arange(len(positions)), 0, axis=1)
    n_columns = table.shape[1] + len(positions)
    moved_to = np.delete(np.arange(n_columns), positions)
    shape = table.shape[0], n_columns
    return type(table)((table.data, moved_to[table.indices], table.indptr), shape)


# Stacking rows


def stack_rows(parts: Sequence[Table]) -> Table:
    """Concatenate the rows of several tables, in the container of the first.

    The columns of frames are matched by name. Those of other containers are matched by position.
    """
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


def _match_columns(part: Table, first: Table) -> Table:
    """Return `part` as a frame of the same library as the frame `first`, and with its columns."""
    names, own_names, table = column_names(first) or [], column_names(part), as_table(part)
    if own_names == names and type(part) is type(first):
        return part
    if absent := [name for name in names if own_names is not None and name not in own_names]:
        raise ValueError(f"The tables must have the same columns, but one lacks {absent}.")
    if type(part) is type(first):
        return select_columns(part, names)
    if own_names is None and count_columns(part) != len(names):
        raise ValueError(f"One table has {len(names)} columns and another {count_columns(part)}.")
    # The part is of another library, or no frame at all, so it is rebuilt column by column.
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


def _stack_pandas(parts: list[Table]) -> Table:
    """Concatenate pandas frames that have the same columns.

    A categorical column of the first frame stays categorical and gains the others' new levels,
    where `pandas.concat` would make objects of it.
    """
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


def _build_pandas(like: Table, columns: list[Any]) -> Table:
    """Return a frame of these pandas arrays, with the column names of `like` and a fresh index."""
    pandas = nw.get_native_namespace(as_frame(like))
    # pandas would guess a new dtype for a bare array of objects.
    kept = [
        pandas.Series(column, dtype=object) if column.dtype.name == "object" else column
        for column in columns
    ]
    frame = pandas.DataFrame(dict(enumerate(kept)))
    frame.columns = like.columns
    return frame


def _stack_frames(parts: list[Table]) -> Table:
    """Concatenate frames of polars, PyArrow or the like that have the same columns.

    These libraries need equal dtypes, so each column is first cast to one that holds all its parts.
    Categories are stacked as text and then made categorical again. A part that is all null has no
    say.
    """
    frames = [as_frame(part) for part in parts]
    if frames[0].implementation.is_pyarrow() and len({part.schema for part in parts}) == 1:
        return nw.concat(frames).to_native()  # Dictionaries may hold other things than text.
    before_stacking: dict[str, Any] = {}
    after_stacking: dict[str, Any] = {}
    for name in frames[0].columns:
        pieces = [frame[name] for frame in frames]
        dtypes = [piece.dtype for piece in pieces if piece.null_count() < len(piece)]
        dtype = (dtypes or [pieces[0].dtype])[0]
        is_shared = all(other == dtype for other in dtypes)
        if dtype == nw.Categorical or (dtype == nw.Enum and not is_shared):
            before_stacking[name], after_stacking[name] = nw.String(), nw.Categorical()
        elif is_shared or dtype.is_temporal():
            if any(piece.dtype != dtype for piece in pieces):
                before_stacking[name] = dtype
        elif all(other.is_numeric() or other == nw.Boolean for other in dtypes):
            are_integers = all(other.is_integer() for other in dtypes)
            before_stacking[name] = nw.Int64() if are_integers else nw.Float64()
        else:
            before_stacking[name] = nw.String()
    stacked = nw.concat([_cast_columns(frame, before_stacking) for frame in frames])
    return _cast_columns(stacked, after_stacking).to_native()


def _cast_columns(frame: Any, dtypes: dict[str, Any]) -> Any:
    """Return a narwhals frame with the named columns cast to these dtypes."""
    return frame.with_columns(**{name: frame[name].cast(dtype) for name, dtype in dtypes.items()})


def _to_rows(X: Table) -> Any:
    """Return any table as a sequence of rows."""
    return X if isinstance(X, list | tuple) else _to_array(X).tolist()


def _to_array(X: Table) -> np.ndarray:
    """Return any table as a dense array."""
    table = as_table(X)
    return np.asarray(table.toarray() if sparse.issparse(table) else table)


# Mixing the cells of several rows


def gather_cells(X: Table, index: np.ndarray) -> Table:
    """Return a table like `X` whose cell (i, j) is `X[index[i, j], j]`.

    `index` has the shape (new row, column), and says from which row of `X` each cell is taken.
    """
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


def _gather_sparse(X: Table, index: np.ndarray) -> Table:
    """Gather the cells of a CSR matrix, about a million at a time, since they come out dense."""
    if not len(index):
        return X[:0]
    blocks = []
    for rows in np.array_split(index, min(len(index), 1 + index.size // 2**20)):
        cells = X[rows.ravel(), np.tile(np.arange(X.shape[1]), len(rows))]
        blocks.append(type(X)(np.asarray(cells).reshape(rows.shape)))
    return sparse.vstack(blocks, format="csr")
