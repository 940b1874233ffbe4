"""Rows as points, between which a distance means something."""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from sklearn_wuq._tables._rows import some_rows
from sklearn_wuq.audit._columns import Reading
from sklearn_wuq.audit._reliance import Reliance

# Wider rows are projected onto this many principal components, fitted on this many rows.
N_DIMENSIONS, PROJECTED_ROWS = 64, 2000
# A column that the model fully relies on is followed this many deviations past its range.
SLACK = 3.0
# A dimension in which fewer rows than this differ from the rest is a rare flag.
RARE_FLAG = 0.03
# A category gets a dimension for each of its commonest levels.
N_LEVELS = 16
# Mostly-zero columns are summarised by a few components of those that are most often filled.
N_TOPICS, N_WORDS = 32, 2048


class Points:
    """Standardises the columns, and weights them by how well they tell the classes apart.

    The points have a total variance of 1. Values are held near the range that was seen, so a
    minor column cannot carry a row far away. A missing one counts as average, and so does one that
    is out of range in a column where nothing was found.
    """

    def __init__(self, reading: Reading, reliance: Reliance, rng: np.random.RandomState) -> None:
        n_numbers, n_codes = reading.numbers.shape[1], reading.codes.shape[1]
        # A gentle root favours telling columns, and leaves room for those that act jointly.
        weights = (reliance.association / reliance.association.max(initial=1e-300)) ** 0.25
        n_levels = np.minimum(reading.codes.max(axis=0) + 2, N_LEVELS).sum()
        if n_numbers + n_levels + N_TOPICS * (reading.counts is not None) > N_DIMENSIONS:
            weights *= reliance.is_used  # A projection would mix the others into every dimension.
        self.numeric = np.flatnonzero(weights[:n_numbers])
        self.categorical = np.flatnonzero(weights[n_numbers : n_numbers + n_codes])
        numbers = reading.numbers[:, self.numeric]
        self.low, self.high = np.nan_to_num(ends(numbers))
        self.centre, spread = centre_and_spread(numbers)
        # Standardising a rare flag would put its few rows far from all others.
        is_flag = ~((numbers > self.low) & (numbers < self.high)).any(axis=0)
        spread = np.where(is_flag, (self.high - self.low) / 2, spread)
        slack = SLACK * reliance.weight[self.numeric] * spread
        self.low, self.high = self.low - slack, self.high + slack
        self.factor = 0.5 / np.where(spread > 0, spread, np.inf)

        self.places, widths = [], [len(self.numeric)]
        for codes in reading.codes.T[self.categorical]:
            counts = np.bincount(codes + 2)
            common = np.argsort(-counts, kind="stable")[: min(N_LEVELS, np.count_nonzero(counts))]
            self.places.append(np.full(len(counts) + 1, -1))
            self.places[-1][common] = sum(widths) + np.arange(len(common))
            widths.append(len(common))
        self.weights = np.r_[
            weights[self.numeric], weights[n_numbers + self.categorical].repeat(widths[1:])
        ]

        is_used = reliance.is_used[np.r_[self.numeric, n_numbers + self.categorical]]
        self.is_unused = ~is_used[: widths[0]]
        self.used = np.flatnonzero(is_used.repeat([1] * widths[0] + widths[1:]))

        rows = some_rows(len(reading.numbers), PROJECTED_ROWS, rng)
        self.words, self.topics = np.arange(0), np.empty((0, 0))
        if reading.counts is not None and reading.counts.nnz:
            words, filled = np.unique(reading.counts.indices, return_counts=True)
            self.words = np.sort(words[np.argsort(-filled, kind="stable")[:N_WORDS]])
            self.topics = _components(self._bags(reading)[rows], N_TOPICS, rng)
        self.offset, self.scale, self.components = 0.0, 1.0, None
        points = self(reading)
        if points.shape[1] <= N_DIMENSIONS:
            # A sample of rows may lack a rare flag, and would then call every flagged row far.
            is_set = points[:, self.used] != np.median(points[:, self.used], axis=0)
            self.used = self.used[is_set.mean(axis=0) > RARE_FLAG]
        self.offset, self.scale = points.mean(axis=0), 1 / (np.sqrt(points.var(axis=0).sum()) or 1)
        if points.shape[1] > N_DIMENSIONS:
            self.components = _components(points[rows] - self.offset, N_DIMENSIONS, rng)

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


def ends(numbers: np.ndarray) -> np.ndarray:
    """Return each column's least and greatest finite value: NaN if it has none."""
    finite = np.where(np.isfinite(numbers), numbers, np.nan)
    return np.array([extreme.reduce(finite, initial=np.nan) for extreme in (np.fmin, np.fmax)])


def centre_and_spread(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and standard deviation over its finite cells, at any magnitude."""
    is_finite = np.isfinite(numbers)
    values, counts = np.where(is_finite, numbers, 0), np.maximum(is_finite.sum(axis=0), 1)
    unit = np.abs(values).max(axis=0, initial=1e-300)
    values /= unit
    centre = values.sum(axis=0) / counts
    values -= centre
    values *= is_finite
    return centre * unit, np.sqrt(np.einsum("rd,rd->d", values, values) / counts) * unit


def _components(rows: np.ndarray, n: int, rng: np.random.RandomState) -> np.ndarray:
    _, values, vectors = randomized_svd(rows, min(n, *rows.shape), n_iter=2, random_state=rng)
    return np.ascontiguousarray(vectors[values > 1e-6 * values[0]].T)
