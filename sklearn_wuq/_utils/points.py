"""Rows as points, between which a distance means something.

Means of a few neighbouring points, which stand in for rows that must not be stored.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from sklearn_wuq._utils.containers import subsample_rows
from sklearn_wuq._utils.profile import ColumnProfile, Range, far_sides
from sklearn_wuq._utils.schema import UNSEEN, Cells
from sklearn_wuq._utils.storage import stored

# A category gets a dimension for each of this many of its commonest levels.
N_LEVELS = 16
# So many rows, or cells, are enough to weigh the columns and to find their principal axes.
ENOUGH_ROWS, ENOUGH_CELLS = 2000, 1_000_000

# From the mean of three rows, one who knows a row still cannot tell the others.
FEWEST_ROWS = 3
# Discrete rows tie, and rounding errors must not decide between them. So values are told apart
# only in this many steps, up to the largest in their run.
N_STEPS = 2**26


@stored
@dataclass
class PointEncoder:
    """Gives each number a dimension, and each common level of a category."""

    #: For each numeric column: values are held between the first two, and then standardised.
    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    factor: np.ndarray
    #: For each dimension of a level, its categorical column and its code there.
    columns: np.ndarray
    codes: np.ndarray
    #: For each dimension. The points have a total variance of 1.
    weights: np.ndarray
    #: The average point. Unlike numbers, levels are not centred on 0.
    mean: np.ndarray | float = 0.0

    def __call__(self, cells: Cells) -> np.ndarray:
        """Return the (row, dimension) points. A missing number counts as average."""
        values = np.maximum(cells.numbers, self.low, order="C")
        np.minimum(values, self.high, out=values)
        values -= self.centre
        values *= self.factor
        np.copyto(values, 0, where=np.isnan(values))
        # This leaves the bulk as it is, and pulls a heavy tail in to its root.
        damping = np.abs(values)
        damping += 1
        values /= np.sqrt(damping, out=damping)
        if len(self.codes):
            values = np.hstack([values, cells.codes[:, self.columns] == self.codes])
        values *= self.weights
        return values


def fit_points(
    profile: ColumnProfile,
    cells: Cells,
    targets: np.ndarray | None = None,
    ranges: list[Range] | None = None,
) -> PointEncoder:
    """Standardise the columns. With (row, class) `targets`, favour those that tell of them.

    The targets may be those of the first rows only. `ranges` are those of all rows, of which the
    cells may be a sample.
    """
    centre, spread = _centre_and_spread(cells.numbers)
    columns: list[int] = []
    codes: list[int] = []
    for column, levels in enumerate(cells.codes.T):
        distinct, counts = np.unique(levels[levels != UNSEEN], return_counts=True)
        codes += distinct[np.argsort(-counts, kind="stable")[:N_LEVELS]].tolist()
        columns += [column] * (len(codes) - len(columns))
    # Two deviations then count about as much as another level does.
    factor = 0.5 / np.where(spread > 0, spread, np.inf)
    n_rows = len(cells.codes if targets is None else targets)
    fences = _limits(profile, cells.numbers, n_rows, ranges)
    low, high = (np.where(spread > 0, fence, centre) for fence in fences)
    places = np.array([columns, codes], dtype=np.intp)
    weights = np.ones(len(centre) + len(codes))
    points = PointEncoder(low, high, centre, factor, places[0], places[1], weights)

    rows = slice(0, n_rows, 1 + n_rows // _enough_rows(len(weights)))
    plain = points(cells.take(rows))
    if targets is not None:
        shares = np.array([_explained(each, targets[rows]) for each in plain.T])
        # The floor and the root leave room for columns that act only jointly.
        points.weights = (shares + 0.02 * shares.max(initial=0) + 1e-12) ** 0.25
    points.weights /= np.sqrt(plain.var(axis=0) @ points.weights**2) or 1
    points.mean = plain.mean(axis=0) * points.weights
    return points


def principal_axes(points: np.ndarray, most: int, rng: np.random.RandomState) -> np.ndarray | None:
    """Return the (dimension, axis) projection onto the `most` widest axes; None if none is lost."""
    if points.shape[1] <= most:
        return None
    rows = points[subsample_rows(len(points), _enough_rows(points.shape[1]), rng)]
    rows -= rows.mean(axis=0)
    axes = randomized_svd(rows, min(most, len(rows)), n_iter=1, random_state=rng)[2]
    return np.ascontiguousarray(axes.T)


def _limits(
    profile: ColumnProfile, numbers: np.ndarray, n_ranked: int, ranges: list[Range] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values beyond which a column adds no more distance: as a rule, its fences.

    A column that keeps growing counts as at its latest. And distances are ranked among the first
    rows, which cannot speak for rarer ones that are known to lie far beyond them.
    """
    latest = np.fmax.reduce(numbers, axis=0, initial=-np.inf)
    is_open = np.isinf(profile.high)
    if not ranges:
        return profile.low, np.where(is_open, latest, profile.high)
    low, high = far_sides(ranges, numbers[:n_ranked])
    is_open |= [each.is_growing for each in ranges]
    return np.maximum(profile.low, low), np.minimum(np.where(is_open, latest, profile.high), high)


def _enough_rows(width: int) -> int:
    return int(np.clip(ENOUGH_CELLS // max(width, 1), ENOUGH_ROWS // 8, ENOUGH_ROWS))


def _centre_and_spread(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and standard deviation over its finite cells, at any magnitude."""
    found = np.zeros((2, numbers.shape[1]))
    for place, column in enumerate(numbers.T):
        if len(values := column[np.isfinite(column)]):
            low, high = values.min(), values.max()
            unit = max(-low, high) or 1
            # Standardising a rare flag would put its few rows far from all others.
            is_flag = not ((values > low) & (values < high)).any()
            spread = high / 2 - low / 2 if is_flag else (values / unit).std() * unit
            found[:, place] = (values / unit).mean() * unit, spread
    return found[0], found[1]


def _explained(values: np.ndarray, targets: np.ndarray) -> float:
    """Return the share of the targets' variance that lies between a dimension's octiles."""
    edges = np.unique(np.sort(values)[np.arange(8) * len(values) // 8])
    is_in = edges.searchsorted(values) == np.arange(len(edges) + 1)[:, None]
    sizes, mean = is_in.sum(axis=1), targets.mean(axis=0)
    sums = is_in @ targets - sizes[:, None] * mean
    between = (sums**2).sum(axis=1) @ (1 / np.maximum(sizes, 1))
    total = np.vdot(targets, targets) - len(values) * mean @ mean
    by_chance = (np.count_nonzero(sizes) - 1) / len(values)
    return max(float(between / max(total, 1e-9)) - by_chance, 0.0)


def find_centroids(
    points: np.ndarray, labels: np.ndarray, most_each: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `most_each` centroids for each label, in order of label, and their labels.

    Each label's points are halved across their widest direction, again and again. Unlike k-means,
    that leaves no point alone. Equal points count once, and a label with too few gets none.
    """
    keys = points @ np.cos(np.arange(points.shape[1])) + np.pi * labels
    rows = np.unique(keys.round(10), return_index=True)[1]
    rows = rows[np.bincount(labels[rows])[labels[rows]] >= FEWEST_ROWS]
    rows = rows[labels[rows].argsort(kind="stable")]
    if not len(rows):
        return points[:0], labels[:0]
    sizes = np.unique(labels[rows], return_counts=True)[1]
    # The number of centroids that each part is still to become.
    counts = np.minimum(sizes // FEWEST_ROWS, most_each)
    while True:
        starts, centred = sizes.cumsum() - sizes, points.take(rows, axis=0)
        centroids = _sums(centred, np.ones(len(rows)), starts) / sizes[:, None]
        if counts.max() == 1:
            return centroids, labels[rows[starts]]
        centred -= centroids.repeat(sizes, axis=0)
        # One step of the power method, from the farthest point.
        farthest = centred[_order_within(starts, -np.einsum("rd,rd->r", centred, centred))[starts]]
        along = np.einsum("rd,rd->r", centred, farthest.repeat(sizes, axis=0))
        widest = _sums(centred, along, starts).repeat(sizes, axis=0)
        rows = rows[_order_within(starts, np.einsum("rd,rd->r", centred, widest))]
        first = sizes * (counts // 2) // counts
        sizes, counts = np.c_[first, sizes - first], np.c_[counts // 2, counts - counts // 2]
        sizes, counts = sizes[counts > 0], counts[counts > 0]


def _sums(points: np.ndarray, weights: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the weighted sum of each run of points."""
    runs = weights, np.arange(len(points)), np.append(starts, len(points))
    return np.asarray(sparse.csr_array(runs, (len(starts), len(points))) @ points)


def _order_within(starts: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the stable order of the keys within each run.

    Run, key and place are packed into one integer, which sorts several times faster than lexsort.
    """
    run = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(keys)))
    largest = np.maximum.reduceat(np.abs(keys), starts) + 1e-300
    steps = (np.rint(N_STEPS * (keys / largest[run])) + 3.0 * N_STEPS * run).astype(np.int64)
    return np.sort(steps * len(keys) + np.arange(len(keys))) % len(keys)


def distance_terms(centroids: np.ndarray) -> np.ndarray:
    """Return the (centroid, term) matrix by which `squared_distances` needs only one product."""
    return np.c_[-2 * centroids, np.ones(len(centroids)), (centroids**2).sum(axis=1)]


def squared_distances(terms: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the (centroid, point) squared distances, given the centroids' `distance_terms`."""
    extended = np.empty((len(points), terms.shape[1]))
    extended[:, :-2], extended[:, -1] = points, 1
    extended[:, -2] = np.einsum("rd,rd->r", points, points)
    return np.asarray(terms @ extended.T)
