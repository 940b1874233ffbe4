"""Tables made of the rows or cells of others, in the same container and dtypes.

Frames are built with pandas' own calls where narwhals would align on the index or lose a dtype.
"""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from sklearn_wuq._tables._frames import (
    as_frame,
    as_table,
    column_at,
    column_names,
    count_columns,
    is_pandas,
    select_columns,
)
from sklearn_wuq._tables._values import is_missing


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
