"""Finding small clusters of rows that are far closer to each other than to any other row."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from sklearn_wuq._tables._frames import as_frame, dtype_kinds
from sklearn_wuq._tables._hashing import hash_rows
from sklearn_wuq._tables._rows import take_rows
from sklearn_wuq._tables._schema import Schema

# Near copies are ten times closer than a row's 30th neighbour. In three dimensions, chance puts a
# neighbour that close to 3% of rows, and in more dimensions to fewer.
NEIGHBOR, CLOSENESS = 30, 0.1
LARGEST_CLUSTER = 2 * NEIGHBOR
FEWEST_ROWS, FEWEST_COLUMNS = 100, 3
# Along a line, chance does so for most rows. There the 60th neighbour is twice as far as the 30th;
# on a plane it is 1.41 times as far.
LINE = 1.6
# Rows that are near in all columns are near in some, so the cost need not grow with the width.
MOST_COLUMNS = 24
N_PROBES = 15
# A k-d tree is quick in this many dimensions. A few links for each row connect its cluster.
N_PROJECTIONS, N_LINKS = 8, 5
_BLOCK = 2**12


def near_clusters(table: Any, rows: np.ndarray, rng: Any) -> np.ndarray | None:
    """Return a cluster number for each of these rows, if most of them have a near copy."""
    if len(rows) < FEWEST_ROWS or (points := _standard_points(table, rows, rng)) is None:
        return None
    if not (radius := _probe_radius(points, rng)):
        return None
    # Equal points say nothing about nearness, and would make the search quadratic.
    first, position = first_occurrences(hash_rows(points, 0, exact=True))
    if len(first) < len(points):
        points = points[first]
        if len(points) < FEWEST_ROWS or not (radius := _probe_radius(points, rng)):
            return None
    clusters = _connect(points, radius)
    has_neighbor = np.bincount(clusters)[clusters] > 1
    clusters = clusters[position]
    # A large cluster is a dense region of the data, not a set of copies.
    is_small = np.bincount(clusters)[clusters] <= LARGEST_CLUSTER
    if np.mean(has_neighbor & is_small[first]) < 0.5:
        return None
    return np.where(is_small, clusters, len(rows) + np.arange(len(rows)))


def first_occurrences(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where each distinct key first occurs, and which of them every key is."""
    ordered = np.sort(keys)
    if (ordered[1:] != ordered[:-1]).all():  # The usual case, and several times quicker.
        return np.arange(len(keys)), np.arange(len(keys))
    _, first, position = np.unique(keys, return_index=True, return_inverse=True)
    return first, position


def _standard_points(table: Any, rows: np.ndarray, rng: Any) -> np.ndarray | None:
    """Return the best filled numeric columns, standardised, with missing values at the mean."""
    sample = take_rows(table, np.sort(rng.choice(rows, FEWEST_ROWS, replace=False)))
    if sparse.issparse(table):
        numeric = np.unique(sample.indices)
        values = sample[:, numeric].toarray().astype(np.float64)
    else:
        if (frame := as_frame(table)) is not None and dtype_kinds(frame) == {"number"}:
            schema = Schema(np.empty((0, table.shape[1])))
        else:
            schema = Schema(sample)
        numeric, values = schema.numeric, schema.read(sample).numbers
    values = np.where(np.isfinite(values), values, 0)
    varied = np.flatnonzero((values != values[0]).any(axis=0))
    if len(varied) < FEWEST_COLUMNS:
        return None
    filled = np.count_nonzero(values[:, varied], axis=0) + rng.random(len(varied))
    columns = np.sort(numeric[varied[np.argsort(-filled)[:MOST_COLUMNS]]])
    if sparse.issparse(table):
        points = table[:, columns].toarray().astype(np.float64, copy=False)
    else:
        points = schema.select(columns).read(table).numbers
    points = points.take(rows, axis=0) if len(rows) < len(points) else points
    with np.errstate(over="ignore", invalid="ignore"):
        centre = np.einsum("ij->j", points) / len(rows)
        if np.isfinite(centre).all():
            points = points - centre
        else:
            is_known = np.isfinite(points)
            points = np.where(is_known, points - points.mean(axis=0, where=is_known), 0)
        spread = np.sqrt(np.einsum("ij,ij->j", points, points) / len(rows))
    if not (np.isfinite(spread) & (spread > 0)).all():
        return None
    points /= spread
    return points


def _probe_radius(points: np.ndarray, rng: Any) -> float:
    """Return the distance within which rows are near copies, or 0 if most of a sample has none."""
    lengths = np.einsum("ij,ij->i", points, points)
    probes = rng.choice(len(points), N_PROBES, replace=False)
    closest = np.empty((N_PROBES, 0))
    for start in range(0, len(points), _BLOCK):
        block = slice(start, start + _BLOCK)
        squares = (-2 * points[probes]) @ points[block].T + lengths[block]
        if start:  # Few points come closer to a probe than those found so far.
            squares = squares[:, (squares < closest[:, -1:]).any(axis=0)]
        closest = np.partition(np.c_[closest, squares], 2 * NEIGHBOR)[:, : 2 * NEIGHBOR + 1]
    distances = np.sqrt(np.maximum(np.sort(closest) + lengths[probes, None], 0))
    nearest, usual, far = distances[:, [1, NEIGHBOR, 2 * NEIGHBOR]].T
    has_copy = (nearest < CLOSENESS * usual) & (far < LINE * usual)
    # The bar is below one half, because the sample is small and the full search checks again.
    return CLOSENESS * float(np.median(usual[has_copy])) if has_copy.mean() >= 0.4 else 0.0


def _connect(points: np.ndarray, radius: float) -> np.ndarray:
    """Return the connected components of the graph that links points within the radius."""
    # Projecting never lengthens a distance, so it keeps near points near.
    projected = points @ np.linalg.eigh(points.T @ points)[1][:, -N_PROJECTIONS:]
    tree, links = KDTree(projected), []
    for rows in np.array_split(tree.indices, 1 + len(points) // _BLOCK):
        _, found = tree.query(projected[rows], N_LINKS + 1, distance_upper_bound=radius)
        pairs = np.c_[rows.repeat(N_LINKS + 1), found.ravel()][found.ravel() < len(points)]
        distances = np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1)
        links.append(pairs[distances < radius])
    start, end = np.concatenate(links).T
    graph = sparse.coo_matrix((np.ones(len(start), bool), (start, end)), shape=(len(points),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1])
