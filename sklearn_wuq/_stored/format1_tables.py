"""How format 1 reads the cells of a table, encodes it for the default model and hashes its rows."""

import datetime
import zlib
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Labels, Table


def as_table(X: Table) -> Any:
    """Return a CSR matrix or an array, of objects if the columns are mixed."""
    if sparse.issparse(X):
        return X.tocsr()
    if hasattr(X, "iter_rows") and not all(dtype.is_numeric() for dtype in X.dtypes):
        return np.array(X.rows(), dtype=object)  # polars finds no common dtype for dates.
    if isinstance(X, list | tuple) and X and isinstance(X[0], str):
        return np.array(X, dtype=object)  # NumPy would pad every text to the longest.
    table = np.asarray(X)
    # NumPy would turn the numbers and NaN of a mixed list into text.
    return table if table.dtype.kind in "biufcO" else np.asarray(X, dtype=object)


def is_missing(value: Any) -> bool:
    """Tell None, NaN, NaT and pandas' NA from real values."""
    same = value == value
    return value is None or not (same is True or same is np.True_)


def numbers(table: Table, columns: np.ndarray) -> np.ndarray:
    """Return a dense float copy of some columns, with NaN for missing cells."""
    if sparse.issparse(table):
        return table[:, columns].toarray().astype(np.float64, copy=False)
    if table.dtype != object:
        return table.take(columns, axis=1).astype(np.float64, copy=False)
    result = np.empty((len(table), len(columns)))
    for place, index in enumerate(columns):
        column = _read_numbers(table[:, index])
        if column is None:
            raise ValueError(
                f"The column at position {index} held numbers during fit, but now holds text. "
                "Convert it to numbers, with NaN for missing values."
            )
        result[:, place] = column
    return result


def texts(table: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return some columns as text, with None for missing cells."""
    as_text = np.frompyfunc(lambda value: None if is_missing(value) else str(value), 1, 1)
    with np.errstate(invalid="ignore"):  # Comparing NaN sets the processor's flag.
        return np.asarray(as_text(table[:, columns]))


def fingerprints(X: Table) -> np.ndarray:
    """Return a number in [0, 1) that looks random but depends only on each row's values."""
    table = as_table(X)
    if not sparse.issparse(table):
        table = table.reshape(len(table), -1)
    odd = np.random.RandomState(0).randint(2**63, size=table.shape[1], dtype=np.uint64) * 2 + 1
    if sparse.issparse(table):
        # Zeros add nothing, so a sparse row matches its dense form.
        running = np.r_[np.uint64(0), (_bits(table.data) * odd[table.indices]).cumsum()]
        mixed = np.diff(running[table.indptr])
    else:
        if table.dtype == object:
            with np.errstate(invalid="ignore"):
                table = np.frompyfunc(_number_or_checksum, 1, 1)(table)
        mixed = _bits(table) @ odd
    mixed ^= mixed >> np.uint64(32)
    return (mixed * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(11)) / 2.0**53


def _bits(values: np.ndarray) -> np.ndarray:
    """Return the float32 bit patterns, with one pattern for all zeros and one for all NaN."""
    with np.errstate(over="ignore"):
        floats = values.astype(np.float32) + np.float32(0)
    floats[np.isnan(floats)] = np.nan
    return floats.view(np.uint32).astype(np.uint64)


def _number(value: Any) -> float:
    if is_missing(value):
        return np.nan
    if isinstance(value, datetime.date):
        return value.toordinal() + getattr(value, "hour", 0) / 24
    return float(value)


def _number_or_checksum(value: Any) -> float:
    try:
        return _number(value)
    except (TypeError, ValueError):
        return zlib.crc32(str(value).encode(errors="replace")) >> 8


def _read_numbers(column: np.ndarray) -> np.ndarray | None:
    try:
        try:
            return column.astype(np.float64)
        except TypeError:  # Dates, or pandas' missing values: slower, cell by cell.
            return np.array([_number(value) for value in column])
    except (TypeError, ValueError):
        return None


@stored
class Format1TableEncoder(TransformerMixin, BaseEstimator):
    """Keep numbers, with NaN for missing ones, and one-hot encode all other columns."""

    is_numeric_: np.ndarray
    categories_: Any

    def fit(self, X: Table, y: Labels = None) -> None:
        raise TypeError("This step can only transform. Fit the UncertaintyClassifier around it.")

    def transform(self, X: Table) -> Any:
        check_is_fitted(self)
        table = self._read(X)
        if sparse.issparse(table):
            return table
        if table.dtype != object and self.categories_ is None:
            return table
        values = numbers(table, np.flatnonzero(self.is_numeric_))
        if self.categories_ is None:
            return values
        return np.hstack([values, self.categories_.transform(self._texts(table))])

    def _texts(self, table: np.ndarray) -> np.ndarray:
        return texts(table, np.flatnonzero(~self.is_numeric_))

    def _read(self, X: Table) -> Any:
        table = as_table(X)
        table = check_array(
            table,
            accept_sparse="csr",
            accept_large_sparse=False,
            dtype=None,
            ensure_all_finite=False,
        )
        validate_data(
            self, X if hasattr(X, "columns") else table, reset=False, skip_check_array=True
        )
        if sparse.issparse(table) and np.isnan(table.data).any():
            return table.toarray()  # Trees take NaN in dense arrays only.
        return table
