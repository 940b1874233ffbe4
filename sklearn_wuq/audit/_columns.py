"""What the audit and novelty read of a row: the user's own columns, wherever there are any.

Preprocessing hides missing values and unknown categories, and can write a training row's label
into its features. So the last step's features are read only for rows that are no table.
"""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sklearn_wuq._fitting._nesting import unwrap
from sklearn_wuq._fitting._splitting import is_pairwise
from sklearn_wuq._tables._frames import count_columns, is_table, is_texts
from sklearn_wuq._tables._rows import count_rows
from sklearn_wuq._tables._schema import Schema
from sklearn_wuq.audit._usage import text_columns

# A table of more columns with a smaller share of its cells filled is read like a bag of words,
# but for the columns that are mostly filled.
WIDE, MOSTLY_ZERO, MOSTLY_FILLED = 256, 0.1, 0.5


class Reading(NamedTuple):
    """The cells of some rows. Columns are counted in this order: numbers, codes, texts."""

    numbers: np.ndarray
    codes: np.ndarray
    texts: list[list[str]]
    #: The mostly-zero columns of a wide table.
    counts: sparse.csr_array | None


class Columns:
    """Reads dense and sparse forms of the same rows alike, and never makes wide ones dense."""

    def __init__(self, model: Any, X: Any, features: Any) -> None:
        (preprocessing, last_step), is_pairs = unwrap(model), is_pairwise(model)
        # Lists of tokens can look like a table, but their vectorizer counts no columns.
        is_tokens = isinstance(X, list) and preprocessing and not hasattr(model, "n_features_in_")
        self.is_raw, self.is_text = is_table(X) and not (is_pairs or is_tokens), is_texts(X)
        table = self._table(X, features)
        self.is_readable = is_table(table) and not is_pairs
        self.schema: Schema | None = None
        if self.is_readable and not sparse.issparse(table):
            self.schema = Schema(table, text=text_columns(model, X) if self.is_raw else ())
        elif self.is_readable and count_columns(table) <= WIDE:
            self.schema = Schema(np.zeros((1, count_columns(table))))
        # XGBoost reads this value as missing.
        marker = getattr(last_step, "missing", None) if features is X else None
        self.marker = float(marker) if isinstance(marker, Real) and marker == marker else None
        self.dense: np.ndarray | None = None
        self._split(X, features)

    def keep(self, positions: np.ndarray, X: Any) -> None:
        """Read only these of the user's columns from now on."""
        if self.schema is not None:
            self.schema = self.schema.select(positions)
            self._split(X, X)

    def _split(self, X: Any, features: Any) -> None:
        self.dense = None
        if self.schema is not None and len(self.schema.numeric) <= WIDE:
            return
        numbers = self._cells(X, features).numbers
        if numbers.shape[1] > WIDE:
            filled = np.ravel((numbers != 0).sum(axis=0)) / numbers.shape[0]
            if filled.mean() < MOSTLY_ZERO or (self.is_text and sparse.issparse(numbers)):
                self.dense = np.flatnonzero((filled > MOSTLY_FILLED) & (not self.is_text))

    def read(self, X: Any, features: Any) -> Reading:
        """Return the cells of the rows `X`, of which the last step sees `features`."""
        reading = self._cells(X, features)
        numbers, counts = reading.numbers, None
        if self.dense is not None:
            counts = sparse.csr_array(numbers, dtype=np.float64, copy=True)
            counts.sum_duplicates()
            numbers = np.empty((counts.shape[0], 0))
            if len(self.dense):
                numbers = counts[:, self.dense].toarray()
                counts.data[np.isin(counts.indices, self.dense)] = 0
            counts.data[~np.isfinite(counts.data)] = 0
            counts.eliminate_zeros()
        elif sparse.issparse(numbers):
            numbers = sparse.csr_array(numbers, dtype=np.float64).toarray()
        if self.marker is not None:
            numbers = np.where(numbers == self.marker, np.nan, numbers)
        return reading._replace(numbers=numbers, counts=counts)

    def _cells(self, X: Any, features: Any) -> Reading:
        texts = [[text if isinstance(text, str) else "" for text in X]] if self.is_text else []
        table, nothing = self._table(X, features), np.empty((count_rows(X), 0), dtype=np.intp)
        if not self.is_readable:
            return Reading(nothing * 1.0, nothing, texts, None)
        if self.schema is None:
            return Reading(sparse.csr_array(table), nothing, texts, None)
        is_all_numbers = len(self.schema.numeric) == self.schema.n_columns
        is_sparse = sparse.issparse(table) and self.dense is not None
        if is_all_numbers and (is_sparse or _is_floats(table, self.schema.n_columns)):
            return Reading(table, nothing, texts, None)
        numbers, codes, own_texts = self.schema.read(table)
        return Reading(numbers, codes, own_texts + texts, None)

    def _table(self, X: Any, features: Any) -> Any:
        if self.is_raw:
            return X
        is_image = isinstance(features, np.ndarray) and features.ndim > 2
        return features.reshape(len(features), -1) if is_image else features


def _is_floats(table: Any, n_columns: int) -> bool:
    return type(table) is np.ndarray and table.dtype == np.float64 and table.shape[1] == n_columns
