"""How format 2 reads the cells of rows, and turns them into points."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from sklearn_wuq._stored._format2_stages import State
from sklearn_wuq._tables._rows import count_rows


class Reading(NamedTuple):
    """The cells of some rows. Columns are counted in this order: numbers, codes, texts."""

    numbers: np.ndarray
    codes: np.ndarray
    texts: list[list[str]]
    #: The mostly-zero columns of a wide table.
    counts: sparse.csr_array | None


class Columns(State):
    """Reads dense and sparse forms of the same rows alike, and never makes wide ones dense."""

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


class Points(State):
    """Standardises the columns, and weights them by how well they tell the classes apart.

    The points have a total variance of 1. Values are held near the range that was seen, so a
    minor column cannot carry a row far away. A missing one counts as average, and so does one that
    is out of range in a column where nothing was found.
    """

    def __call__(self, reading: Reading) -> np.ndarray:
        """Return the (row, dimension) points. A projected row gains the length that it lost."""
        n_rows, n_numbers = len(reading.numbers), len(self.numeric)
        given = reading.numbers
        if n_numbers < given.shape[1]:
            given = given.take(self.numeric, axis=1)
        values = np.maximum(given, self.low)
        is_average = np.minimum(values, self.high, out=values) != given
        is_average &= self.is_unused
        is_average |= np.isnan(given)
        values -= self.centre
        values *= self.factor
        values[is_average] = 0
        points = np.arcsinh(values, out=values)  # Pulls in heavy tails.
        if self.places:
            points = np.zeros((n_rows, len(self.weights) + 1))  # Rare levels go to the last one.
            points[:, :n_numbers] = values
            for place, column in zip(self.places, self.categorical, strict=True):
                points[np.arange(n_rows), place.take(reading.codes[:, column] + 2, mode="clip")] = 1
            points = points[:, :-1]
        points *= self.weights
        if len(self.words):
            points = np.hstack([points, 2 * (self._bags(reading) @ self.topics)])
        points -= self.offset
        points *= self.scale
        if self.components is None:
            return points
        kept = points @ self.components
        lost = np.einsum("rd,rd->r", points, points) - np.einsum("rd,rd->r", kept, kept)
        return np.c_[kept, np.sqrt(np.maximum(lost, 0) + 1e-6)]

    def without_unused(self, points: np.ndarray) -> np.ndarray:
        """Drop the dimensions of the columns in which nothing was found, and of rare flags."""
        if len(self.used) == len(self.weights):
            return points
        topics = np.arange(len(self.weights), points.shape[1])
        return points.take(np.concatenate([self.used, topics]), axis=1)

    def _bags(self, reading: Reading) -> sparse.csr_array:
        return normalize(reading.counts)[:, self.words]
