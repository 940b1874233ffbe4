"""How format 2 turns rows into points, and finds the unfamiliar ones.

Only the predicting halves are kept. Their arithmetic must never change.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import normalize

from sklearn_wuq._utils.blocks import map_blocks
from sklearn_wuq._utils.containers import column_names, count_rows, take_rows
from sklearn_wuq._utils.editing import with_numbers
from sklearn_wuq._utils.schema import MISSING, UNSEEN
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table


class Unpickled:
    """An object whose attributes all come from a pickle."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Reading(NamedTuple):
    """The cells of some rows. Columns are counted in this order: numbers, codes, texts."""

    numbers: np.ndarray
    codes: np.ndarray
    texts: list[list[str]]
    #: The mostly-zero columns of a wide table.
    counts: sparse.csr_array | None


@stored
class Format2Columns(Unpickled):
    """Reads dense and sparse forms of the same rows alike, and never makes wide ones dense."""

    def read(self, X: Table, features: Table) -> Reading:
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

    def _cells(self, X: Table, features: Table) -> Reading:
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

    def _table(self, X: Table, features: Table) -> Any:
        if self.is_raw:
            return X
        is_image = isinstance(features, np.ndarray) and features.ndim > 2
        return features.reshape(len(features), -1) if is_image else features


def _is_floats(table: Table, n_columns: int) -> bool:
    return type(table) is np.ndarray and table.dtype == np.float64 and table.shape[1] == n_columns


@stored
class Format2Points(Unpickled):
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


class Description(NamedTuple):
    """Some rows as the last step sees them, as cells and as points."""

    features: Table
    reading: Reading
    points: np.ndarray
    #: For each text of a row, the share of its words that are unknown; and last, if the row has
    #: categories, how far the model relies on those that are new.
    unknown: np.ndarray

    def unknown_words(self) -> np.ndarray:
        """Return the largest share among each row's texts. An empty text counts as known."""
        return np.fmax.reduce(self.unknown[:, : len(self.reading.texts)], axis=1, initial=0)


@stored
class Format2View(Unpickled):
    """Reads the columns that the model does not drop, and knows how far it relies on each."""

    def describe(self, X: Table, features: Table) -> Description:
        reading = self.columns.read(X, features)
        pairs = zip(self.vocabularies, reading.texts, strict=True)
        unknown = [vocabulary.unknown_shares(texts) for vocabulary, texts in pairs]
        return self._describe(features, reading, unknown, reading.codes == UNSEEN)

    def _describe(
        self, features: Table, reading: Reading, unknown: list[np.ndarray], is_new: np.ndarray
    ) -> Description:
        if n_codes := reading.codes.shape[1]:
            reliance = self.reliance[reading.numbers.shape[1] :][:n_codes]
            unknown.append(np.minimum(is_new @ reliance, 1))
        by_row = np.array(unknown).reshape(len(unknown), len(reading.numbers)).T
        return Description(features, reading, self.points(reading), by_row)

    def clipped(self, X: Table, reading: Reading) -> tuple[np.ndarray, Any]:
        """Return the rows with a far value in a column that says nothing, and those rows clipped.

        A linear model gives such a column a small weight, which a far value makes decisive.
        """
        if not len(self.unused):
            return self.unused, None
        values, slack = reading.numbers.take(self.unused, axis=1), (self.high - self.low) / 2
        is_outside = (values < self.low - slack) | (values > self.high + slack)
        if not is_outside.any():
            return np.arange(0), None
        rows, columns = (
            np.flatnonzero(is_outside.any(axis=1)),
            np.flatnonzero(is_outside.any(axis=0)),
        )
        held = np.where(is_outside, values.clip(self.low, self.high), values)[rows]
        schema, given = self.columns.schema, column_names(X) or []
        own = schema.names or [None] * schema.n_columns
        clipped = {
            given.index(own[j]) if own[j] in given else int(j): held[:, column]
            for column, j in zip(columns, schema.numeric[self.unused[columns]], strict=True)
        }
        return rows, with_numbers(take_rows(X, rows), clipped)


@stored
class Format2Vocabulary(Unpickled):
    """That of the model's vectorizer which fits some texts best, or else the texts' own."""

    def unknown_shares(self, texts: list[str]) -> np.ndarray:
        """Return each text's share of unknown words: NaN if it has no words."""
        return _unknown_shares(_tokens(self.vectorizer, texts), self._known())

    def _known(self) -> Any:
        return self.vectorizer.vocabulary_ if self.own is None else self.own


def _tokens(vectorizer: Estimator, texts: list[str]) -> list[list[str]]:
    prepare, split = vectorizer.build_preprocessor(), vectorizer.build_tokenizer()
    documents = [split(prepare(text)) for text in texts]
    if ignored := vectorizer.get_stop_words():
        return [[word for word in words if word not in ignored] for words in documents]
    return documents


def _unknown_shares(documents: list[list[str]], known: Any) -> np.ndarray:
    return np.array(
        [
            1 - sum(map(known.__contains__, each)) / len(each) if each else np.nan
            for each in documents
        ]
    )


@stored
class Format2Novelty(Unpickled):
    """Gives each row the two shares that `with_ignorance` applies: the largest of any sign."""

    def shares(self, description: Description, distances: np.ndarray | None) -> np.ndarray:
        """Return the shares, as (row, 2)."""
        reading = description.reading
        found = [self.cells.shares(reading)]
        for words, unknown, weight in zip(
            self.words, description.unknown.T, self.word_reliance, strict=False
        ):
            found.append(words.shares(unknown) * [[max(weight, self.cells.unused_share)], [weight]])
        if self.columns is not None:
            found.append(self.columns.shares(reading.counts))
        if self.detector is not None:
            points = self.view.points.without_unused(description.points)
            found.append(self.detector.shares(description.features, points))
        if self.distance_ramp is not None and distances is not None:
            found.append(self.distance_ramp(distances))
        return np.maximum.reduce(found).T * self.largest_share


@stored
class Format2Ramp(NamedTuple):
    """A row turns unfamiliar between the first two scores, and strange between the last two."""

    familiar: float
    ordinary: float
    strange: float

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Return the two shares, as (2, row)."""
        first = (scores - self.familiar) / (self.ordinary - self.familiar)
        second = (scores - self.ordinary) / (self.strange - self.ordinary)
        return np.minimum(np.maximum([first, second], 0), 1)


@stored
class Format2OddCells(Unpickled):
    """Each odd cell makes a row unfamiliar, and strange as far as the model relies on it."""

    def shares(self, reading: Reading) -> np.ndarray:
        numbers, codes = reading.numbers, reading.codes
        n_rows, n_numbers = numbers.shape
        shares = np.zeros((2, n_rows))
        # Most rows have only ordinary cells, so one comparison is all that they pay for.
        is_within = (numbers >= self.ranges[0]) & (numbers <= self.ranges[1])
        is_unknown = np.zeros(numbers.shape, dtype=bool)
        for column, known in self.coded.items():
            is_unknown[:, column] = ~np.isin(numbers[:, column], known)
        rows = np.flatnonzero((is_unknown | ~is_within).any(axis=1) | (codes < 0).any(axis=1))
        if not len(rows):
            return shares
        numbers, codes = numbers[rows], codes[rows]
        overshoot = self._overshoot(numbers, self.ranges)
        is_missing = np.hstack([np.isnan(numbers), codes == MISSING])
        is_new = np.hstack([is_unknown[rows], codes == UNSEEN])
        is_strange = np.where(is_missing, self.rarely_missing, is_new & self.rarely_new)
        surprise = np.where(is_missing, self.rarely_missing, is_new * self.surprise)
        found = np.maximum(
            self.ramps[0](np.sqrt(overshoot @ self.squares[:n_numbers])),
            self.gap_ramp(is_missing @ self.gap_weights),
        )
        by_cells = [surprise @ self.reliance / self.clear, is_strange @ self.reliance]
        found = np.maximum(found, np.minimum(by_cells, 1))
        is_odd = is_strange.any(axis=1)
        anywhere = np.maximum(self.ramps[1](np.sqrt(overshoot.sum(axis=1)))[0], is_odd)
        found[0] = np.maximum(found[0], self.unused_share * anywhere)
        shares[:, rows] = found
        return shares

    def _overshoot(self, numbers: np.ndarray, ranges: np.ndarray) -> np.ndarray:
        """Return how far each cell is beyond its column's range, squared."""
        low, high, low_tail, high_tail = ranges
        with np.errstate(over="ignore", invalid="ignore"):
            beyond = np.fmax((low - numbers) / low_tail, (numbers - high) / high_tail)
        return np.fmin(np.fmax(beyond, 0), self.most) ** 2


@stored
class Format2UnknownWords(Unpickled):
    """Judges a share of unknown words, which is NaN for an empty row, against ordinary ones."""

    def shares(self, unknown: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(unknown), self.if_empty, self.ramp(unknown))


@stored
class Format2UnknownColumns(Unpickled):
    """In sparse rows, the unknown words are the columns that were always zero."""

    def shares(self, counts: sparse.csr_array) -> np.ndarray:
        bits = self.is_unknown[counts.indices >> 3] >> (7 - (counts.indices & 7)) & 1
        return self.words.shares(_by_row(counts, bits))


def _by_row(counts: sparse.csr_array, is_unknown: np.ndarray) -> np.ndarray:
    sizes = np.diff(counts.indptr)
    totals = np.diff(np.r_[0, is_unknown.cumsum(dtype=np.intp)][counts.indptr])
    return np.asarray(totals / np.where(sizes > 0, sizes, np.nan))


@stored
class Format2Detector(Unpickled):
    """Gives the detector the last step's features if those are plain numbers, and else our points.

    In sparse rows every direction is nearly empty, so no detector finds anything there. A pipeline
    can prepare its own input, and always gets the features.
    """

    def shares(self, features: Table, points: np.ndarray) -> np.ndarray:
        return self.ramp(self._scores(self._input(features, points)))

    def _scores(self, given: Any) -> np.ndarray:
        return -self.detector.decision_function(given)

    def _input(self, features: Table, points: np.ndarray) -> Any:
        if self.fill is None:
            return features if isinstance(self.detector, Pipeline) else points
        numbers = np.asarray(features.toarray() if sparse.issparse(features) else features, float)
        return np.where(np.isfinite(numbers), numbers, self.fill)


@stored
class Format2Distance(Unpickled):
    """Finds gaps between clusters, new classes and strange combinations of ordinary values.

    A distance is the logarithm of a ratio, and 0 for a typical row of its class.
    """

    def __call__(self, points: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        return self.known.log_distance(points, guesses) - self.usual[guesses]


@stored
class Format2KnownRows(Unpickled):
    """Some rows of each class, whitened by the covariance within it."""

    def log_distance(self, points: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        squares = np.empty(len(points))
        for label in np.flatnonzero(np.bincount(guesses)):
            rows = np.flatnonzero(guesses == label)
            squares[rows] = _squared_gaps(points[rows] @ self.metrics[label], self.rows[label])
        return np.log(np.maximum(squares, 0) + self.near) / 2


def _squared_gaps(points: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return each point's squared distance to the nearest known row.

    Each row of `known` is stored as -2 times its coordinates, followed by its squared length.
    """
    with_ones = np.ones((len(points), known.shape[1]))
    with_ones[:, :-1] = points
    [nearest] = map_blocks(
        lambda part: [(known @ part.T).min(axis=0)], with_ones, values_per_row=len(known)
    )
    return nearest + np.einsum("rd,rd->r", points, points)
