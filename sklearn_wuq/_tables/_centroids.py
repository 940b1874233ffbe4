"""Means of a few neighbouring points, which stand in for rows that must not be stored."""

import numpy as np
from scipy import sparse

# From the mean of three rows, one who knows a row still cannot tell the others.
FEWEST_ROWS = 3
# Discrete rows tie, and rounding errors must not decide between them. So values are told apart
# only in this many steps, up to the largest in their run.
N_STEPS = 2**26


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
