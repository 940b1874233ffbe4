"""Reading the rows and columns of a user's data, in whatever container they come.

The containers are NumPy arrays, lists, SciPy's sparse matrices, and data frames. Frames of pandas,
polars, PyArrow and the like are read through narwhals, so none of those libraries is imported.

An argument called `X` or `rows` is the user's own container. One called `table` is what `as_table`
makes of it, and one called `frame` is a narwhals frame. A column's *key* is its name or position.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

# Despite its underscore, this is in scikit-learn's public API reference.
from sklearn.utils import _safe_indexing

from sklearn_wuq._utils.typing import Table
from sklearn_wuq._utils.values import is_missing

# A frame with up to this many rows is converted to objects as a whole. At that size, the fixed cost
# of converting each column by itself outweighs the cost of the cells.
SMALL_FRAME_ROWS = 100


# The kind of container


def as_table(X: Table) -> Table:
    """Return `X` in one of three forms: a narwhals frame, a CSR matrix or a NumPy array.

    A list whose cells are not all numbers becomes an array of objects.
    """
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


def as_frame(X: Table) -> Any:
    """Return the narwhals view of a data frame, and None for any other container."""
    if isinstance(X, np.ndarray | list | tuple):
        return None
    if is_pandas(X) and not X.columns.is_unique:  # narwhals refuses repeated names.
        X = X.set_axis(range(X.shape[1]), axis=1)
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def is_pandas(X: Table) -> bool:
    """Tell whether `X` is a frame of pandas, or of a library with its interface."""
    return nw.dependencies.is_pandas_like_dataframe(X)


def is_table(X: Table) -> bool:
    """Tell whether `X` has two dimensions, rows and columns, unlike texts, dicts and images."""
    if isinstance(X, list | tuple):
        if not X or not isinstance(X[0], list | tuple | np.ndarray):
            return False
        has_equal_lengths = len({len(row) if hasattr(row, "__len__") else -1 for row in X}) == 1
        return has_equal_lengths and np.array(X[0], dtype=object).ndim == 1
    return len((X if hasattr(X, "shape") else np.asarray(X)).shape) == 2


def is_texts(X: Table) -> bool:
    """Tell whether `X` is a list, a one-dimensional array or a Series of strings.

    Only the first cell that is not missing is looked at.
    """
    if not isinstance(X, list | tuple) and len(getattr(X, "shape", ())) != 1:
        return False
    return isinstance(next((cell for cell in X if not is_missing(cell)), None), str)


# Columns


def column_names(X: Table) -> list[Any] | None:
    """Return the names of a frame's columns, and None for other containers."""
    if is_pandas(X):
        return list(X.columns.tolist())
    frame = as_frame(X)
    return None if frame is None else list(frame.columns)


def count_columns(X: Table) -> int:
    """Return the number of columns in a table."""
    if isinstance(X, list | tuple):
        return len(X[0])
    return int((X if hasattr(X, "shape") else np.asarray(X)).shape[1])


def are_column_keys(keys: Iterable[Any]) -> bool:
    """Tell whether each of these could be a column's name or position."""
    return all(isinstance(key, str | int | np.integer) for key in keys)


def stable_key(X: Table, key: Any) -> Any:
    """Return the name of the column with this key if `X` is a frame, and otherwise the key.

    A name still finds the column in a later frame that has its columns in another order.
    """
    names = column_names(X)
    return key if names is None or key in names else names[key]


def get_column(X: Table, key: Any) -> np.ndarray:
    """Return, as an array, the column with this name or, failing that, at this position."""
    position = column_position(X, key)
    return column_at(as_table(X), position)


def column_position(X: Table, key: Any) -> int:
    """Return the position, from 0 up, of the column with this key. Refuse an unknown key.

    A key is tried as a name first, and then as a position, which may be negative.
    """
    if not is_table(X):
        raise ValueError(f"Cannot take column {key!r}: X is not a table of rows and columns.")
    names, n_columns = column_names(X), count_columns(X)
    if names is not None and key in names:
        return names.index(key)
    if isinstance(key, int | np.integer) and -n_columns <= key < n_columns:
        return int(key) % n_columns
    choices = "" if names is None else f"one of the names {names} or "
    raise ValueError(f"X has no column {key!r}. Give {choices}a position below {n_columns}.")


def column_at(table: Table, position: int) -> np.ndarray:
    """Return one column of what `as_table` gave, as a one-dimensional array.

    Times with a zone come in UTC, and pandas' periods as their start times. Integers that a float
    would round come as objects if the column has missing values.
    """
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


def series_at(frame: Any, position: int) -> Any:
    """Return the column at a position in a narwhals frame, as a narwhals series."""
    native = frame.to_native()
    return frame.get_column((native if is_pandas(native) else frame).columns[int(position)])


def select_columns(X: Table, names: Sequence[Any]) -> Table:
    """Return a frame of the same library with only the columns of these names, in this order."""
    return X[list(names)] if is_pandas(X) else as_frame(X).select(list(names)).to_native()


def is_categorical(table: Table, position: int) -> bool:
    """Tell whether a column of what `as_table` gave has a categorical dtype."""
    is_frame = isinstance(table, nw.DataFrame)
    return is_frame and series_at(table, position).dtype in (nw.Categorical, nw.Enum)


def listed_levels(table: Table) -> dict[int, np.ndarray]:
    """Return the levels that each categorical dtype lists, by the position of its column.

    A dtype may list levels that no row has.
    """
    positions = (j for j in range(table.shape[1]) if is_categorical(table, j))
    return {j: series_at(table, j).cat.get_categories().to_numpy() for j in positions}


def dtype_kinds(frame: Any) -> set[str]:
    """Return the kinds of dtype in a narwhals frame, out of "number", "time" and "other"."""
    if frame.implementation.is_pandas_like():  # narwhals would inspect the cells.
        kinds = {dtype.kind for dtype in set(frame.to_native().dtypes)}
        return {"number" if k in "biuf" else "time" if k in "mM" else "other" for k in kinds}
    return {
        "number" if d.is_numeric() or d == nw.Boolean else "time" if d.is_temporal() else "other"
        for d in frame.schema.dtypes()
    }


def to_objects(frame: Any) -> np.ndarray:
    """Return a narwhals frame as an array of objects: the quickest way to read a few rows."""
    if frame.implementation.is_pandas_like():
        return np.asarray(frame.to_native().to_numpy(dtype=object))
    cells = (cell for row in frame.rows() for cell in row)
    return np.fromiter(cells, object).reshape(frame.shape)


# Rows


def count_rows(rows: Table) -> int:
    """Return the number of rows in an array, frame, sparse matrix or list."""
    if getattr(rows, "shape", None):
        return int(rows.shape[0])
    if isinstance(rows, str) or not (hasattr(rows, "__len__") or hasattr(rows, "__array__")):
        raise TypeError(
            f"Expected an array, a frame or a list of rows, got {type(rows).__name__}. "
            "Put a single row or text in a list."
        )
    return len(rows if hasattr(rows, "__len__") else np.asarray(rows))


def take_rows(rows: Table, index: slice | np.ndarray) -> Table:
    """Return the rows at some positions, in the same kind of container. Sparse rows come as CSR."""
    if sparse.issparse(rows):
        return rows.tocsr()[index]
    if isinstance(rows, np.ndarray) or (isinstance(index, slice) and _slices_by_position(rows)):
        return rows[index]
    return _safe_indexing(rows if hasattr(rows, "__getitem__") else np.asarray(rows), index)


def _slices_by_position(rows: Table) -> bool:
    """Tell whether `rows[a:b]` is sure to go by position. In pandas, it may go by the index."""
    return hasattr(rows, "__getitem__") and not hasattr(rows, "iloc")


def take_params(params: dict[str, Any], n_rows: int, index: np.ndarray) -> dict[str, Any]:
    """Return the fit parameters for the rows at `index`, out of those for all `n_rows` rows.

    A parameter with one entry for each row is cut to those rows. The others are passed on whole.
    """

    def is_per_row(value: Any) -> bool:
        sized = isinstance(value, list | tuple) or bool(getattr(value, "shape", None))
        return sized and count_rows(value) == n_rows

    return {
        name: take_rows(value, index) if is_per_row(value) else value
        for name, value in params.items()
    }


def subsample_rows(n_rows: int, at_most: int, rng: np.random.RandomState) -> np.ndarray:
    """Return the sorted positions of up to `at_most` rows, drawn without replacement."""
    return np.sort(rng.permutation(n_rows)[:at_most]) if n_rows > at_most else np.arange(n_rows)


def distinct_rows(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the distinct rows of a two-dimensional array, by comparing their bytes.

    Return the position of each distinct row's first occurrence, and for every row the number of the
    distinct row that it equals. So `array[first][position]` is the array again.
    """
    rows = np.ascontiguousarray(array).view((np.void, array.shape[1] * array.itemsize)).ravel()
    _, first, position = np.unique(rows, return_index=True, return_inverse=True)
    return first, position


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray:
    """Validate `sample_weight` and return a float for each row: ones, if it is None."""
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}; give one weight per row, ({n_rows},)."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(
            "sample_weight holds negative, NaN or infinite values. Use 0 to leave a row out."
        )
    if not weights.any():
        raise ValueError("sample_weight is zero for every row; at least one must be positive.")
    return weights
