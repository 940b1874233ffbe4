"""Users' tables as containers: frames, arrays, lists of rows and sparse matrices.

Frames are read through narwhals. They are built with pandas' own calls where narwhals would align
rows on the index or lose a dtype.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from sklearn_wuq._tables._values import is_missing

# Up to this many rows, one conversion of a whole frame is quicker than one for each column.
FEW_ROWS = 100


def as_frame(X: Any) -> Any:
    """Return the narwhals view of a data frame, and None for anything else."""
    if isinstance(X, np.ndarray | list | tuple):
        return None
    if is_pandas(X) and not X.columns.is_unique:  # narwhals refuses repeated names.
        X = X.set_axis(range(X.shape[1]), axis=1)
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def as_table(X: Any) -> Any:
    """Return a narwhals frame, a CSR matrix or an array, of objects if the cells are mixed."""
    if isinstance(X, np.ndarray):
        return np.asarray(X)
    if sparse.issparse(X):
        return X.tocsr()
    if (frame := as_frame(X)) is not None:
        return frame
    if not isinstance(X, list | tuple):
        return np.asarray(X)
    if all(isinstance(row, np.ndarray) and row.shape == X[0].shape for row in X):
        return np.asarray(X)
    # Left to itself, NumPy would turn a mixed list into text, padded to the longest cell.
    cells = np.array(X, dtype=object)
    is_plain = all(issubclass(kind, float | int | np.number) for kind in set(map(type, cells.flat)))
    return np.asarray(X) if is_plain else cells


def is_table(X: Any) -> bool:
    """Tell whether `X` has rows and columns, unlike texts, dicts and images."""
    if isinstance(X, list | tuple):
        if not X or not isinstance(X[0], list | tuple | np.ndarray):
            return False
        is_even = len({len(row) if hasattr(row, "__len__") else -1 for row in X}) == 1
        return is_even and np.array(X[0], dtype=object).ndim == 1
    return len((X if hasattr(X, "shape") else np.asarray(X)).shape) == 2


def is_texts(X: Any) -> bool:
    """Tell whether `X` is a list, a one-dimensional array or a Series of strings."""
    if not isinstance(X, list | tuple) and len(getattr(X, "shape", ())) != 1:
        return False
    return isinstance(next((cell for cell in X if not is_missing(cell)), None), str)


def column_names(X: Any) -> list[Any] | None:
    """Return the names of a frame's columns, and None for other containers."""
    if is_pandas(X):
        return list(X.columns.tolist())
    frame = as_frame(X)
    return None if frame is None else list(frame.columns)


def count_columns(X: Any) -> int:
    """Return the number of columns in a table."""
    if isinstance(X, list | tuple):
        return len(X[0])
    return int((X if hasattr(X, "shape") else np.asarray(X)).shape[1])


def are_column_keys(keys: Iterable[Any]) -> bool:
    """Tell whether each of these could be a column's name or position."""
    return all(isinstance(key, str | int | np.integer) for key in keys)


def stable_key(X: Any, key: Any) -> Any:
    """Return a frame's name for a column, since new frames may order their columns otherwise."""
    names = column_names(X)
    return key if names is None or key in names else names[key]


def get_column(X: Any, key: Any) -> np.ndarray:
    """Return the column with this name or, failing that, at this position."""
    position = column_position(X, key)
    return column_at(as_table(X), position)


def column_position(X: Any, key: Any) -> int:
    """Return where the column with this name is or, failing that, check this position."""
    if not is_table(X):
        raise ValueError(f"Cannot take column {key!r}: X is not a table of rows and columns.")
    names, n_columns = column_names(X), count_columns(X)
    if names is not None and key in names:
        return names.index(key)
    if isinstance(key, int | np.integer) and -n_columns <= key < n_columns:
        return int(key) % n_columns
    choices = "" if names is None else f"one of the names {names} or "
    raise ValueError(f"X has no column {key!r}. Give {choices}a position below {n_columns}.")


def column_at(table: Any, position: int) -> np.ndarray:
    """Return one column of what `as_table` gave. Times with a zone come in UTC."""
    if isinstance(table, np.ndarray):
        return table[:, position]
    if sparse.issparse(table):
        return np.asarray(table[:, [position]].toarray().ravel())
    series = series_at(table, position)
    native = series.to_native()
    if table.implementation.is_pandas_like():
        if isinstance(native.dtype, np.dtype):
            return np.asarray(native)
        if native.dtype.name.startswith("period"):  # narwhals has no such dtype.
            return np.asarray(native.dt.start_time)
    elif series.dtype.is_nested():  # NumPy would spread these over several columns.
        return np.fromiter(series.to_list(), object, len(series))
    elif table.implementation.is_pyarrow() and series.dtype == nw.Categorical:
        # Arrow's own conversion of a dictionary column puts a level in the place of each null.
        series = nw.from_native(native.cast(native.type.value_type), series_only=True)
    if series.dtype in (nw.Int128, nw.UInt128):  # NumPy has no such dtype.
        series = series.cast(nw.Float64)
    column = np.asarray(series.to_numpy())
    if column.dtype.kind == "f" and series.dtype.is_integer() and (abs(column) >= 2**53).any():
        # Floats would round these identifiers.
        exact = np.array(series.fill_null(0).to_list(), dtype=object)
        return np.where(np.isnan(column), column, exact)
    return column


def is_categorical(table: Any, position: int) -> bool:
    """Tell whether the user gave this column of what `as_table` gave a categorical dtype."""
    is_frame = isinstance(table, nw.DataFrame)
    return is_frame and series_at(table, position).dtype in (nw.Categorical, nw.Enum)


def listed_levels(table: Any) -> dict[int, np.ndarray]:
    """Return, by position, the levels that the categorical dtypes of a frame list."""
    positions = (j for j in range(table.shape[1]) if is_categorical(table, j))
    return {j: series_at(table, j).cat.get_categories().to_numpy() for j in positions}


def to_objects(frame: Any) -> np.ndarray:
    """Return the cells of a narwhals frame as objects: the quickest way to read a few rows."""
    if frame.implementation.is_pandas_like():
        return np.asarray(frame.to_native().to_numpy(dtype=object))
    cells = (cell for row in frame.rows() for cell in row)
    return np.fromiter(cells, object).reshape(frame.shape)


def dtype_kinds(frame: Any) -> set[str]:
    """Return which of "number", "time" and "other" the dtypes of a narwhals frame stand for."""
    if frame.implementation.is_pandas_like():  # narwhals would inspect the cells.
        kinds = {dtype.kind for dtype in set(frame.to_native().dtypes)}
        return {"number" if k in "biuf" else "time" if k in "mM" else "other" for k in kinds}
    return {
        "number" if d.is_numeric() or d == nw.Boolean else "time" if d.is_temporal() else "other"
        for d in frame.schema.dtypes()
    }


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


def gather_cells(X: Any, index: np.ndarray) -> Any:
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


def select_columns(X: Any, names: Sequence[Any]) -> Any:
    """Return the columns of a frame that have these names, in their order."""
    return X[list(names)] if is_pandas(X) else as_frame(X).select(list(names)).to_native()


def is_pandas(X: Any) -> bool:
    """Tell whether `X` is a frame of pandas, or of a library with its interface."""
    return nw.dependencies.is_pandas_like_dataframe(X)


def series_at(frame: Any, position: int) -> Any:
    """Return one column of a narwhals frame."""
    native = frame.to_native()
    return frame.get_column((native if is_pandas(native) else frame).columns[int(position)])


def _to_array(X: Any) -> np.ndarray:
    table = as_table(X)
    return np.asarray(table.toarray() if sparse.issparse(table) else table)


def _to_rows(X: Any) -> Any:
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
    return _cast(nw.concat([_cast(frame, common) for frame in frames]), final).to_native()


def _cast(frame: Any, dtypes: dict[str, Any]) -> Any:
    return frame.with_columns(**{name: frame[name].cast(dtype) for name, dtype in dtypes.items()})


def _gather_sparse(X: Any, index: np.ndarray) -> Any:
    if not len(index):
        return X[:0]
    blocks = []
    for rows in np.array_split(index, min(len(index), 1 + index.size // 2**20)):
        cells = X[rows.ravel(), np.tile(np.arange(X.shape[1]), len(rows))]
        blocks.append(type(X)(np.asarray(cells).reshape(rows.shape)))
    return sparse.vstack(blocks, format="csr")
