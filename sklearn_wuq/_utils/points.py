"""Embedding the rows of a table in a Euclidean space, and summarising the points by centroids.

Distances and kernels need rows as *points*: vectors whose dimensions are on comparable scales.

- `fit_points` learns the embedding. Numbers are clipped, standardised and damped in their tails,
  and categories are one-hot encoded. Each dimension may be weighted by its correlation ratio with
  the classes.
- `principal_axes` reduces the dimension by randomised principal component analysis.
- `find_centroids` replaces the points by the means of small clusters, which it finds by recursive
  bisection along the principal direction. This is microaggregation: a stored model can keep the
  centroids, where it must not keep any single row of the user's.
- `squared_distances` gives the distances between centroids and points in one matrix product.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from sklearn_wuq._utils.containers import subsample_rows
from sklearn_wuq._utils.profile import ColumnProfile, Range, unreached_tails
from sklearn_wuq._utils.schema import UNSEEN, Cells
from sklearn_wuq._utils.storage import stored

# A categorical column gets a dimension for each of this many of its commonest levels. The limit
# keeps a column of many levels from making the points wide. Rarer levels are all zeros.
MOST_ENCODED_LEVELS = 16
# The weights of the dimensions and the principal axes need only be rough, so they are estimated on
# about this many rows. Wide points get fewer rows, to stay near this many cells.
ENOUGH_ROWS = 2000
ENOUGH_CELLS = 1_000_000

# A centroid is the mean of at least this many distinct rows. With three, someone who knows one of
# the rows still cannot work out the others.
FEWEST_CENTROID_ROWS = 3
# Sort keys are rounded to this many steps between 0 and the largest in their run. Discrete rows
# tie, and steps far coarser than float64's rounding errors keep those from breaking the ties.
N_KEY_STEPS = 2**26


# Rows as points


@stored
@dataclass
class PointEncoder:
    """The fitted map from the cells of rows to points.

    Each numeric column gives one dimension, z / sqrt(1 + |z|), where z is the clipped and
    standardised value. These are followed by an indicator for each common level of each categorical
    column. All dimensions are then multiplied by their weights.
    """

    #: For each numeric column, the limits to which its values are clipped.
    low: np.ndarray
    high: np.ndarray
    #: For each numeric column, the standardisation: z = (value - centre) * factor.
    centre: np.ndarray
    factor: np.ndarray
    #: For each indicator, its column in `Cells.codes` and the code of its level.
    columns: np.ndarray
    codes: np.ndarray
    #: The weight of each dimension, scaled so that the points have a total variance of 1.
    weights: np.ndarray
    #: The average point. It is not 0, since the indicators are not centred.
    mean: np.ndarray | float = 0.0

    def __call__(self, cells: Cells) -> np.ndarray:
        """Return the (row, dimension) points. A missing number counts as average."""
        values = np.maximum(cells.numbers, self.low, order="C")
        np.minimum(values, self.high, out=values)
        values -= self.centre
        values *= self.factor
        np.copyto(values, 0, where=np.isnan(values))
        # This changes small values little, and pulls large ones in to their square root.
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
    """Learn the embedding of rows as points from the `cells` of a table with this `profile`.

    `targets` are (row, class) probabilities, possibly for the first rows only. If they are given,
    dimensions that explain more of their variance get more weight. `ranges` are those of the
    numeric columns in the whole table, of which the cells may be a sample.
    """
    # Give each of the commonest levels of each categorical column an indicator.
    columns: list[int] = []
    codes: list[int] = []
    for column, levels in enumerate(cells.codes.T):
        distinct, counts = np.unique(levels[levels != UNSEEN], return_counts=True)
        codes += distinct[np.argsort(-counts, kind="stable")[:MOST_ENCODED_LEVELS]].tolist()
        columns += [column] * (len(codes) - len(columns))
    indicators = np.array([columns, codes], dtype=np.intp)

    # Scale the numbers so that two standard deviations count about as much as a change of level.
    # A constant column gets the factor 0.
    centre, spread = _centre_and_spread(cells.numbers)
    factor = 0.5 / np.where(spread > 0, spread, np.inf)
    n_rows = len(cells.codes if targets is None else targets)
    limits = _clipping_limits(profile, cells.numbers, n_rows, ranges)
    low, high = (np.where(spread > 0, limit, centre) for limit in limits)
    weights = np.ones(len(centre) + len(codes))
    encoder = PointEncoder(low, high, centre, factor, indicators[0], indicators[1], weights)

    # Weight the dimensions, on evenly spaced rows.
    rows = slice(0, n_rows, 1 + n_rows // _enough_rows(len(weights)))
    unweighted = encoder(cells.take(rows))
    if targets is not None:
        shares = np.array([_correlation_ratio(each, targets[rows]) for each in unweighted.T])
        # The floor and the fourth root leave some weight to columns that matter only jointly.
        encoder.weights = (shares + 0.02 * shares.max(initial=0) + 1e-12) ** 0.25
    encoder.weights /= np.sqrt(unweighted.var(axis=0) @ encoder.weights**2) or 1
    encoder.mean = unweighted.mean(axis=0) * encoder.weights
    return encoder


def _centre_and_spread(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation of the finite values in each column of `numbers`.

    A column with only two values gets half their difference as its spread. The values are divided
    by the largest first, so that their squares cannot overflow.
    """
    moments = np.zeros((2, numbers.shape[1]))
    for place, column in enumerate(numbers.T):
        if len(values := column[np.isfinite(column)]):
            low, high = values.min(), values.max()
            unit = max(-low, high) or 1
            # Standardising a rare flag would put its few rows far from all others.
            is_flag = not ((values > low) & (values < high)).any()
            spread = high / 2 - low / 2 if is_flag else (values / unit).std() * unit
            moments[:, place] = (values / unit).mean() * unit, spread
    return moments[0], moments[1]


def _clipping_limits(
    profile: ColumnProfile, numbers: np.ndarray, n_ranked: int, ranges: list[Range] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper limits beyond which a numeric column adds no more distance.

    As a rule they are the column's fences, with two exceptions. A column that keeps growing, such
    as a time, is clipped at the greatest value in `numbers`, so that later rows count as the
    latest. And distances are ranked among the first `n_ranked` rows, which cannot speak for rare
    rows that `ranges` show to lie far beyond them. On such a side, the limit is the extreme of
    those first rows.
    """
    latest = np.fmax.reduce(numbers, axis=0, initial=-np.inf)
    is_open = np.isinf(profile.high)
    if not ranges:
        return profile.low, np.where(is_open, latest, profile.high)
    low, high = unreached_tails(ranges, numbers[:n_ranked])
    is_open |= [each.is_growing for each in ranges]
    return np.maximum(profile.low, low), np.minimum(np.where(is_open, latest, profile.high), high)


def _enough_rows(width: int) -> int:
    """Return how many rows to use for estimates on points that have `width` dimensions."""
    return int(np.clip(ENOUGH_CELLS // max(width, 1), ENOUGH_ROWS // 8, ENOUGH_ROWS))


def _correlation_ratio(values: np.ndarray, targets: np.ndarray) -> float:
    """Return the share of the variance of (row, class) `targets` that one dimension explains.

    This is the squared correlation ratio of a one-way analysis of variance, with the rows binned at
    the octiles of `values`. The share expected by chance, (bins - 1) / rows, is subtracted, down to
    0.
    """
    edges = np.unique(np.sort(values)[np.arange(8) * len(values) // 8])
    is_in = edges.searchsorted(values) == np.arange(len(edges) + 1)[:, None]
    sizes, mean = is_in.sum(axis=1), targets.mean(axis=0)
    sums = is_in @ targets - sizes[:, None] * mean
    between = (sums**2).sum(axis=1) @ (1 / np.maximum(sizes, 1))
    total = np.vdot(targets, targets) - len(values) * mean @ mean
    by_chance = (np.count_nonzero(sizes) - 1) / len(values)
    return max(float(between / max(total, 1e-9)) - by_chance, 0.0)


def principal_axes(points: np.ndarray, most: int, rng: np.random.RandomState) -> np.ndarray | None:
    """Return the (dimension, axis) projection onto the first `most` principal components.

    They are estimated by a randomised SVD of a sample of the (row, dimension) points. Return None
    if the points have no more dimensions than that, and so need no projection.
    """
    if points.shape[1] <= most:
        return None
    rows = points[subsample_rows(len(points), _enough_rows(points.shape[1]), rng)]
    rows -= rows.mean(axis=0)
    axes = randomized_svd(rows, min(most, len(rows)), n_iter=1, random_state=rng)[2]
    return np.ascontiguousarray(axes.T)


# Centroids


def find_centroids(
    points: np.ndarray, labels: np.ndarray, most_each: int
) -> tuple[np.ndarray, np.ndarray]:
    """Cluster each label's points, and return the (centroid, dimension) means and their labels.

    `labels` are numbers from 0 up, and the centroids come in their order. A label gets at most
    `most_each` centroids, each the mean of at least `FEWEST_CENTROID_ROWS` points. Equal points
    count once, and a label with too few gets no centroid.

    Each label's points are cut in two across their principal direction, and so are the parts, until
    there are enough. Unlike k-means, this gives clusters of nearly equal size, and never leaves a
    point alone in one.
    """
    # Find equal points by a fixed projection, drop rare labels, and sort the rest by label.
    keys = points @ np.cos(np.arange(points.shape[1])) + np.pi * labels
    rows = np.unique(keys.round(10), return_index=True)[1]
    rows = rows[np.bincount(labels[rows])[labels[rows]] >= FEWEST_CENTROID_ROWS]
    rows = rows[labels[rows].argsort(kind="stable")]
    if not len(rows):
        return points[:0], labels[:0]

    # Each part is a run of consecutive entries in `rows`, and all parts are cut at once. `sizes`
    # holds their numbers of points, and `quotas` the number of centroids that each is to become.
    sizes = np.unique(labels[rows], return_counts=True)[1]
    quotas = np.minimum(sizes // FEWEST_CENTROID_ROWS, most_each)
    while True:
        starts = sizes.cumsum() - sizes
        centred = points.take(rows, axis=0)
        centroids = _weighted_run_sums(centred, np.ones(len(rows)), starts) / sizes[:, None]
        if quotas.max() == 1:
            return centroids, labels[rows[starts]]
        centred -= centroids.repeat(sizes, axis=0)

        # Estimate each part's principal direction by one step of the power method, starting from
        # its farthest point, and sort its points along that direction.
        farthest = centred[_order_within(starts, -np.einsum("rd,rd->r", centred, centred))[starts]]
        along = np.einsum("rd,rd->r", centred, farthest.repeat(sizes, axis=0))
        direction = _weighted_run_sums(centred, along, starts).repeat(sizes, axis=0)
        rows = rows[_order_within(starts, np.einsum("rd,rd->r", centred, direction))]

        # Halve each quota, and share out the points in proportion. A quota of 1 stays whole.
        first_sizes = sizes * (quotas // 2) // quotas
        sizes = np.c_[first_sizes, sizes - first_sizes]
        quotas = np.c_[quotas // 2, quotas - quotas // 2]
        sizes, quotas = sizes[quotas > 0], quotas[quotas > 0]


def _weighted_run_sums(points: np.ndarray, weights: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the (run, dimension) weighted sums over the runs of points that begin at `starts`."""
    runs = weights, np.arange(len(points)), np.append(starts, len(points))
    return np.asarray(sparse.csr_array(runs, (len(starts), len(points))) @ points)


def _order_within(starts: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the indices that stably sort `keys` within each of the runs that begin at `starts`.

    Keys that differ only by rounding errors count as equal. The run, the rounded key and the index
    are packed into one integer, which sorts several times faster than `lexsort` does.
    """
    run = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(keys)))
    largest = np.maximum.reduceat(np.abs(keys), starts) + 1e-300
    rounded = np.rint(N_KEY_STEPS * (keys / largest[run]))
    steps = (rounded + 3.0 * N_KEY_STEPS * run).astype(np.int64)  # No two runs overlap.
    return np.sort(steps * len(keys) + np.arange(len(keys))) % len(keys)


def distance_terms(centroids: np.ndarray) -> np.ndarray:
    """Return the (centroid, dimension + 2) matrix that `squared_distances` takes.

    The row for a centroid c is (-2c, 1, |c|^2). Its product with (x, |x|^2, 1) is |x - c|^2.
    """
    return np.c_[-2 * centroids, np.ones(len(centroids)), (centroids**2).sum(axis=1)]


def squared_distances(terms: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the (centroid, point) squared distances, given the centroids' `distance_terms`.

    Multiplying a row of `terms` by a factor multiplies that centroid's results by it.
    """
    extended = np.empty((len(points), terms.shape[1]))
    extended[:, :-2], extended[:, -1] = points, 1
    extended[:, -2] = np.einsum("rd,rd->r", points, points)
    return np.asarray(terms @ extended.T)
