"""Members mixed with the vertices of the simplex, without ever writing the vertices out.

A vertex is the belief that one class is certain. For each class, the vertices add one step at 0 and
one at 1 to the members' quantile function, and so shift its other steps by the same amount.
"""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sklearn_wuq._lazy import lazy
from sklearn_wuq.distributions._members import Members

# Below so many (row, class) pairs, time goes into NumPy's calls and not into the arithmetic.
FEW_PAIRS = 100


class WithVertices(Members):
    """Members that keep a share of the belief, followed by one vertex for each class."""

    def __init__(self, inner: Members, kept: np.ndarray, mean: np.ndarray) -> None:
        self.inner, self.kept, self.mixed_mean = inner, kept, mean

    def mean(self) -> np.ndarray:
        return self.mixed_mean

    @lazy
    def vertex_weights(self) -> np.ndarray:
        return np.maximum(self.mixed_mean - self.kept * self.inner.mean(), 0)

    @lazy
    def values(self) -> np.ndarray:
        n_rows, n_classes = self.mixed_mean.shape
        vertices = np.broadcast_to(np.eye(n_classes)[:, None], (n_classes, n_rows, n_classes))
        return np.concatenate([self.inner.values, vertices], axis=2)

    @lazy
    def weights(self) -> np.ndarray:
        n_members, given = self.inner.n_members, self.inner.weights
        inner = np.full(n_members, 1 / n_members) if given is None else given
        return np.hstack([self.kept * inner, self.vertex_weights])

    def expected_max(self) -> np.ndarray:
        if (rows := self._open_rows) is None:
            largest = self.inner.expected_max()
        else:
            largest = self.inner.mean().max(axis=1)
            largest[rows] = self._open_members.expected_max()
        return np.asarray(1 - self.kept[:, 0] * (1 - largest))

    def expected_impurity(self, impurity: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return np.asarray(self.kept[:, 0] * self.inner.expected_impurity(impurity))

    def variance(self) -> np.ndarray:
        mean = self.mixed_mean
        of_members = self.inner.variance() + np.square(self.inner.mean() - mean).sum(axis=1)
        to_vertices = 1 - 2 * mean + np.square(mean).sum(axis=1, keepdims=True)
        of_vertices = (self.vertex_weights * to_vertices).sum(axis=1)
        return np.asarray(self.kept[:, 0] * of_members + of_vertices)

    def deviation(self) -> np.ndarray:
        if self.inner.weights is not None:
            return super().deviation()
        vertices, kept = np.ascontiguousarray(self.vertex_weights.T), self.kept[:, 0]
        if len(vertices) == 2:
            return _deviation_of_two(self.inner.sorted_values(slice(-1, None))[0], vertices, kept)
        if vertices.size < FEW_PAIRS:
            return _deviation_of_few(self.inner, vertices, kept)
        if self._open_rows is None:
            return _deviation(self.inner, vertices, kept)
        found, is_open = 1 - self.mixed_mean.max(axis=1), self._has_inner_median
        if len(rows := np.flatnonzero(is_open)):
            members = Members(self._open_members.values[:, is_open[self._open_rows]], None)
            found[rows] = _deviation(members, vertices[:, rows], kept[rows])
        return np.asarray(found)

    @lazy
    def _has_inner_median(self) -> np.ndarray:
        """Tell for each row whether its median may be anything but the heaviest vertex.

        It is that vertex, and EU equals TU, if it outweighs any other one and the members together.
        """
        vertices = self.vertex_weights
        rivals = vertices + self.kept >= vertices.max(axis=1, keepdims=True)
        return np.asarray(rivals.sum(axis=1) > 1)

    @lazy
    def _open_rows(self) -> np.ndarray | None:
        """Return the rows whose measures depend on their members, or None to take all rows.

        In the others the median is a vertex, and one class is so likely that each of the equally
        weighted members must favour it. Their members are never made.
        """
        inner = self.inner
        n_rows, n_classes = self.mixed_mean.shape
        if inner.weights is not None or n_classes == 2 or n_rows * n_classes < FEW_PAIRS:
            return None
        is_open = inner.mean().max(axis=1) <= 1 - 0.5 / inner.n_members
        rows = np.flatnonzero(is_open | self._has_inner_median)
        return rows if len(rows) < 0.9 * n_rows else None  # Else the copies cost more.

    @lazy
    def _open_members(self) -> Members:
        assert self._open_rows is not None
        return self.inner.take(self._open_rows)


def _deviation_of_two(ordered: np.ndarray, vertices: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return EU from the second class's sorted (row, member) values.

    It is the integral of their quantile function over the upper half of the levels, less that over
    the lower half.
    """
    n_members = ordered.shape[1]
    edges = np.abs(np.arange(n_members + 1)[:, None] * (kept / n_members) + (vertices[0] - 0.5))
    return np.asarray(np.einsum("rm,mr->r", ordered, edges[1:] - edges[:-1]) + 0.5 - edges[-1])


def _deviation_of_few(members: Members, vertices: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return what `_deviation` does, in fewer calls but with one long sort for each row.

    EU is 1 less the most that a point can overlap with p on average. A stretch between two of a
    class's values overlaps with the weight that lies above it, so the point takes the heaviest.
    """
    n_classes, n_rows, n_members = members.values.shape
    shape = n_rows, n_classes * (n_members + 1)
    ends = np.zeros((n_classes, n_rows, n_members + 2))
    ends[..., 1:-1], ends[..., -1] = members.values, 1
    ends.sort()
    lengths = (ends[..., 1:] - ends[..., :-1]).swapaxes(0, 1).reshape(shape)
    above = kept[:, None, None] * (np.arange(n_members, -1, -1) / n_members) + vertices.T[..., None]
    above = above.reshape(shape)
    order = np.arange(n_rows)[:, None], (-above).argsort()
    lengths = lengths[order]
    taken = np.minimum(lengths, np.maximum(1 + lengths - lengths.cumsum(axis=1), 0))
    return np.asarray(1 - (taken * above[order]).sum(axis=1))


def _deviation(members: Members, vertices: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return EU from equally weighted members, and (class, row) weights of the vertices.

    With S(u) the sum of the classes' u-quantiles, EU is the integral of 1 - S up to the level at
    which S reaches 1 (see `Members.deviation`). Levels are counted here in members' weights, from
    where the first class leaves 0. Each class then takes one step in every unit of level.
    """
    n_classes, n_rows, n_members = members.values.shape
    unit, heaviest, rows = kept / n_members, vertices.max(axis=0), np.arange(n_rows)
    delays = np.minimum((heaviest - vertices) / unit, n_members)
    whole = np.ceil(delays)
    # A class's quantiles at the whole levels are a window on zeros, its members, and a 1.
    padded = np.zeros((n_classes, n_rows, 2 * n_members + 1))
    padded[..., n_members:-1], padded[..., -1] = members.values, 1
    padded[..., n_members:-1].sort()
    windows = sliding_window_view(padded.ravel(), n_members + 1)
    starts = np.arange(n_members, padded.size, padded.shape[2]).reshape(n_classes, n_rows)
    starts -= whole.astype(np.intp)
    gaps = 1 - windows[starts].sum(axis=0)
    gaps[:, -1] = 0
    np.maximum(gaps, 0, out=gaps)
    # Up to the last whole level at which S is below 1, the steps between the levels add up.
    level = gaps[:, 1:].argmin(axis=1)
    starts += level
    low, early, gap = padded.take(starts), whole - delays, gaps[rows, level]
    passed = np.einsum("rm->r", gaps) - gap - np.einsum("kr,kr->r", low, early)
    # Within the next unit, the classes step in the order of their delays' fractional parts. The
    # integral is concave in where it ends, so it is the largest of those that end at a step.
    order = (-early).argsort(axis=0) * n_rows + rows
    when, rises = 1 - early.take(order), (padded.take(starts + 1) - low).take(order)
    within = when * (gap - rises.cumsum(axis=0)) + (when * rises).cumsum(axis=0)
    return np.asarray(1 - kept - heaviest + unit * (passed + within.max(axis=0)))
