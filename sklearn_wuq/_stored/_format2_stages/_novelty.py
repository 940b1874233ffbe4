"""Format 2's signs of novelty, each of which gives a row two shares."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline

from sklearn_wuq._fitting._blocks import map_blocks
from sklearn_wuq._stored._format2_stages import State
from sklearn_wuq._stored._format2_stages._columns import Reading
from sklearn_wuq._stored._format2_stages._view import Description
from sklearn_wuq._tables._schema import MISSING, UNSEEN


class Novelty(State):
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


class Ramp(NamedTuple):
    """A row turns unfamiliar between the first two scores, and strange between the last two."""

    familiar: float
    ordinary: float
    strange: float

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Return the two shares, as (2, row)."""
        first = (scores - self.familiar) / (self.ordinary - self.familiar)
        second = (scores - self.ordinary) / (self.strange - self.ordinary)
        return np.minimum(np.maximum([first, second], 0), 1)


class OddCells(State):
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


class UnknownWords(State):
    """Judges a share of unknown words, which is NaN for an empty row, against ordinary ones."""

    def shares(self, unknown: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(unknown), self.if_empty, self.ramp(unknown))


class UnknownColumns(State):
    """In sparse rows, the unknown words are the columns that were always zero."""

    def shares(self, counts: sparse.csr_array) -> np.ndarray:
        bits = self.is_unknown[counts.indices >> 3] >> (7 - (counts.indices & 7)) & 1
        return self.words.shares(_by_row(counts, bits))


def _by_row(counts: sparse.csr_array, is_unknown: np.ndarray) -> np.ndarray:
    sizes = np.diff(counts.indptr)
    totals = np.diff(np.r_[0, is_unknown.cumsum(dtype=np.intp)][counts.indptr])
    return np.asarray(totals / np.where(sizes > 0, sizes, np.nan))


class Detector(State):
    """Gives the detector the last step's features if those are plain numbers, and else our points.

    In sparse rows every direction is nearly empty, so no detector finds anything there. A pipeline
    can prepare its own input, and always gets the features.
    """

    def shares(self, features: Any, points: np.ndarray) -> np.ndarray:
        return self.ramp(self._scores(self._input(features, points)))

    def _scores(self, given: Any) -> np.ndarray:
        return -self.detector.decision_function(given)

    def _input(self, features: Any, points: np.ndarray) -> Any:
        if self.fill is None:
            return features if isinstance(self.detector, Pipeline) else points
        numbers = np.asarray(features.toarray() if sparse.issparse(features) else features, float)
        return np.where(np.isfinite(numbers), numbers, self.fill)


class Distance(State):
    """Finds gaps between clusters, new classes and strange combinations of ordinary values.

    A distance is the logarithm of a ratio, and 0 for a typical row of its class.
    """

    def __call__(self, points: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        return self.known.log_distance(points, guesses) - self.usual[guesses]


class KnownRows(State):
    """Some rows of each class, whitened by the covariance within it."""

    def log_distance(self, points: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        squares = np.empty(len(points))
        for label in np.flatnonzero(np.bincount(guesses)):
            rows = np.flatnonzero(guesses == label)
            squares[rows] = _squared_gaps(points[rows] @ self.metrics[label], self.rows[label])
        return np.log(np.maximum(squares, 0) + self.near) / 2


def _squared_gaps(points: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return each point's squared distance to the nearest of the `_extended` rows."""
    with_ones = np.ones((len(points), known.shape[1]))
    with_ones[:, :-1] = points
    [nearest] = map_blocks(
        lambda part: [(known @ part.T).min(axis=0)], with_ones, values_per_row=len(known)
    )
    return nearest + np.einsum("rd,rd->r", points, points)
