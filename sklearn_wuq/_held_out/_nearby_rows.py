"""Made-up rows close to real ones, which a model has certainly not been trained on.

Each is made from a real row and a donor, a near neighbour with the same label. Every cell is one
that its column already holds, so dtypes, categories and missing values stay as the model knows
them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.metrics.pairwise import euclidean_distances

from sklearn_wuq._tables._column_kinds import fit_schema
from sklearn_wuq._tables._schema import Schema
from sklearn_wuq._tables._stacking import gather_cells

# A step is this share of the way to the donor. New rows suffer from a step with the square of its
# length, and training rows in proportion to it, so short steps tell them apart best.
STEP = 0.07
# Donors are this many nearest neighbours, in turn. Further ones lead off the data.
MOST_DONORS = 4
# Crossing takes this share of the cells from the nearest donor. More, or a further donor, leads
# off the data too.
CROSSED_SHARE = 0.25
# A sparse matrix with more columns than this holds words or categories, and is never made dense.
MOST_DENSE_COLUMNS = 1000


@dataclass
class NearbyRows:
    """Makes rows near those of a table. A row that is alone in its class stays as it is."""

    X: Any
    schema: Schema
    #: The numeric columns, and their ranks, which make steps independent of units and outliers.
    numbers: np.ndarray
    ranks: np.ndarray
    #: Shape (donor, row): each row's donors, and the share of the way that it steps to them.
    donors: np.ndarray
    steps: np.ndarray
    #: The rows whose nearest donor is at most twice as far as the lower quartile. That of any
    #: other row may lie in another cluster, with no data between the two.
    is_close: np.ndarray

    @property
    def is_whole(self) -> np.ndarray:
        """Which numeric columns hold only whole numbers."""
        return np.asarray(~(np.floor(self.numbers) < self.numbers).any(axis=0))

    def without_whole_steps(self) -> "NearbyRows":
        """Return the same, but that steps leave the columns of whole numbers as they are."""
        return replace(self, ranks=np.where(self.is_whole, np.nan, self.ranks))

    def stepped(self, rng: np.random.RandomState) -> Iterator[Any]:
        """Yield, for each donor, the table with its numbers moved a little to it and from it.

        The two opposite steps cancel the slope of the model's answer, and leave its peaks.
        """
        return (gather_cells(self.X, index) for index in self._step_sources(rng))

    def steps_and_leaps(self, y: np.ndarray, rng: np.random.RandomState) -> list[Any]:
        """Return made-up rows, then with steps in their whole numbers, then with leaps in those.

        Each cell comes from a random row of the class, so that no model has a peak there.
        """
        start = np.empty((len(y), self.schema.n_columns), dtype=np.intp)
        start[y.argsort(kind="stable")] = np.argsort(y[:, None] + rng.rand(*start.shape), axis=0)
        whole = replace(self, ranks=np.where(self.is_whole, self.ranks, np.nan))
        stepped = np.take_along_axis(next(whole._step_sources(rng)), start, axis=0)
        columns = self.schema.numeric
        before, after = (
            np.take_along_axis(self.numbers, i[:, columns], 0) for i in (start, stepped)
        )
        leapt = start.copy()
        has_moved = np.abs(after - before) > 0
        leapt[:, columns] = np.where(
            has_moved, rng.randint(len(y), size=after.shape), start[:, columns]
        )
        return [gather_cells(self.X, index) for index in (start, stepped, leapt)]

    def _step_sources(self, rng: np.random.RandomState) -> Iterator[np.ndarray]:
        """Yield, for each step, the row from which each cell takes its value."""
        rows = np.arange(len(self.numbers))[:, None]
        order = np.argsort(self.numbers, axis=0, kind="stable")
        last = (np.isfinite(self.ranks).sum(axis=0) - 1).clip(0)
        for donors, shares in zip(self.donors, self.steps, strict=True):
            step = np.nan_to_num(shares[:, None] * (self.ranks[donors] - self.ranks))
            step = np.floor(step + rng.rand(*step.shape))
            ranks = np.nan_to_num([self.ranks + step, self.ranks - step]).round().clip(0, last)
            moved = np.take_along_axis(order[None], ranks.astype(int), axis=1)
            # One rank can be a leap, as from a word's weight to zero. Such cells stay.
            lengths = np.abs(np.take_along_axis(self.numbers[None], moved, axis=1) - self.numbers)
            is_short = lengths.max(axis=0) <= np.abs(self.numbers[donors] - self.numbers) / 4
            for cells in moved:
                index = np.repeat(rows, self.schema.n_columns, axis=1)
                index[:, self.schema.numeric] = np.where(is_short & (step != 0), cells, rows)
                yield index

    def crossed(self, rng: np.random.RandomState) -> Iterator[Any]:
        """Yield tables in which each row has some random cells of its nearest donor."""
        rows = np.arange(len(self.numbers))[:, None]
        for _ in self.donors:
            if _is_wide(self.X):  # All rows take the same columns.
                is_own = rng.rand(self.schema.n_columns) > CROSSED_SHARE
                yield (self.X.multiply(is_own) + self.X[self.donors[0]].multiply(~is_own)).tocsr()
            else:
                is_own = rng.rand(len(rows), self.schema.n_columns) > CROSSED_SHARE
                yield gather_cells(self.X, np.where(is_own, rows, self.donors[0, :, None]))


def find_nearby(X: Any, y: np.ndarray, n_donors: int) -> NearbyRows:
    """Give each row so many donors."""
    schema, rows = fit_schema(X), np.arange(len(y))
    if _is_wide(X):  # No cell is stepped.
        numbers = ranks = np.empty((len(y), 0))
        distances = euclidean_distances(X.astype(float), squared=True)
    else:
        numbers, codes, texts = schema.read(X)
        ranks = rankdata(numbers, axis=0, nan_policy="omit") - 1
        distances = _distances(ranks, [*codes.T, *map(np.array, texts)])
    np.fill_diagonal(distances, np.inf)
    spacing = np.sort(distances, axis=1)[:, :3].max(axis=1)
    distances[y[:, None] != y] = np.inf
    n_usable = np.isfinite(distances).sum(axis=1).clip(1, MOST_DONORS)
    donors = np.argsort(distances, axis=1)[rows, np.arange(n_donors)[:, None] % n_usable]
    far = distances[rows, donors]
    # Where a class has few rows, a donor is far off, and the step to it is shortened.
    steps = STEP * np.divide(spacing, far, out=np.ones(far.shape), where=far > spacing)
    is_close = far[0] <= 2**2 * np.sort(far[0])[len(y) // 4]
    return NearbyRows(
        X, schema, numbers, ranks, np.where(far < np.inf, donors, rows), steps, is_close
    )


def _is_wide(X: Any) -> bool:
    return sparse.issparse(X) and X.shape[1] > MOST_DENSE_COLUMNS


def _distances(ranks: np.ndarray, categories: list[np.ndarray]) -> np.ndarray:
    """Return squared distances, in which another category counts as much as an unrelated number."""
    is_known = ~np.isnan(ranks)
    centred = np.where(is_known, ranks - (is_known.sum(axis=0) - 1) / 2, 0)
    scaled = centred / centred.std(axis=0).clip(1e-9)
    squares = (scaled**2).sum(axis=1)
    distances = squares[:, None] + squares - 2 * scaled @ scaled.T
    for column in categories:
        codes = np.unique(column, return_inverse=True)[1]
        distances += 2 * (codes[:, None] != codes)
    return np.asarray(distances)
