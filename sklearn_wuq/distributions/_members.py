"""Formulas for a finite set of members, on one cache-sized block of rows.

Members mixed with the vertices of the simplex, without ever writing the vertices out.

A vertex is the belief that one class is certain. For each class, the vertices add one step at 0 and
one at 1 to the members' quantile function, and so shift its other steps by the same amount.
"""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sklearn_wuq._utils.lazy import lazy

# Cumulative weights this close are the same level: 0.1 + 0.2 must reach 0.3.
SAME_LEVEL = 1e-12

# Below so many (row, class) pairs, time goes into NumPy's calls and not into the arithmetic.
FEW_PAIRS = 100


class Members:
    """Probabilities laid out (class, row, member), so that sorts run on the last axis.

    `weights` is None, (member,) or (row, member), and sums to 1 over members.
    """

    def __init__(self, values: np.ndarray, weights: np.ndarray | None) -> None:
        self.values, self.weights = values, weights

    @property
    def n_members(self) -> int:
        return int(self.values.shape[2])

    def take(self, rows: np.ndarray) -> "Members":
        """Return some rows of equally weighted members."""
        return Members(self.values[:, rows], None)

    def average(self, values: np.ndarray) -> np.ndarray:
        """Average over the last axis, the members."""
        if self.weights is None:
            return np.einsum("...m->...", values) / values.shape[-1]
        return np.einsum("...m,...m->...", values, self.weights)

    def mean(self) -> np.ndarray:
        return self.average(self.values).T

    def mean_root(self) -> np.ndarray:
        """Return the expected square root of each (row, class) probability."""
        return self.average(np.sqrt(self.values)).T

    def expected_max(self) -> np.ndarray:
        return self.average(self.values.max(axis=0))

    def expected_impurity(self, impurity: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Average a function of the values that is 0 for a member who is certain of any class."""
        return self.average(impurity(self.values))

    def variance(self) -> np.ndarray:
        """Return the sum of the classes' variances."""
        centred = self.values - self.mean().T[..., None]
        return self.average(np.einsum("krm,krm->rm", centred, centred))

    def sorted_values(self, classes: slice) -> np.ndarray:
        """Return the values of some classes, with each row's members in rising order."""
        values = np.array(self.values[classes], order="C")
        values.sort(axis=-1)
        return values

    def deviation(self) -> np.ndarray:
        """Return min over q of E|p - q| / 2, as half the integral of |S(u) - 1|.

        S(u) is the sum over classes of their u-quantiles. The derivative in q_k is F_k(q_k) - 1/2,
        and at the optimum these all equal one Lagrange multiplier, so q is at one level in every
        class. At any u all classes then lie on one side of q, and their absolute values merge.
        """
        if len(self.values) == 2:
            return self.pinball(0.5) * 2
        if self.weights is None:
            excess = self.sorted_values(slice(None)).sum(axis=0) - 1
            return self.average(np.abs(excess, out=excess)) / 2
        return deviation_of_steps(*self._steps(self.values)[:2])

    def pinball(self, level: float | np.ndarray) -> np.ndarray:
        """Return the least pinball loss of a constant for the last class's probability."""
        last = self.values[-1]
        if self.weights is None:
            ordered = self.sorted_values(slice(-1, None))[0]
            edges = np.arange(last.shape[-1] + 1) / last.shape[-1]
            starts, ends = edges[:-1], edges[1:]
        else:
            ordered, starts, ends = self._steps(last)
        # The loss is the integral of the quantile function against `level` above the
        # level and `level - 1` below it.
        slopes = level * (ends - starts) - (np.minimum(ends, level) - np.minimum(starts, level))
        return np.einsum("...m,...m->...", ordered, slopes)

    def median(self) -> np.ndarray:
        steps = self._steps(self.values)
        starts, sums = _quantile_sums(*steps[:2])
        # S reaches 1 at this level, so q lies between the quantiles on its two sides.
        level = np.where(sums >= 1 - SAME_LEVEL, starts, 1.0).min(axis=-1, keepdims=True)
        low = _quantile(*steps, level - SAME_LEVEL)
        rise = _quantile(*steps, level + SAME_LEVEL) - low
        total = rise.sum(axis=0)
        share = np.divide(1 - low.sum(axis=0), total, out=np.zeros_like(total), where=total > 0)
        return (low + share.clip(0, 1) * rise).T

    def deviation_by_class(self) -> np.ndarray:
        return self.average(np.abs(self.values - self.median().T[..., None])).T / 2

    def interval(self, tail: float) -> tuple[np.ndarray, np.ndarray]:
        steps = self._steps(self.values)
        return _quantile(*steps, tail - SAME_LEVEL).T, _quantile(*steps, 1 - tail + SAME_LEVEL).T

    def split(self, order: np.ndarray) -> "Members":
        """Return one two-class row per cut of the ordered classes and row, cut by cut."""
        n_classes, n_rows, n_members = self.values.shape
        sides = np.empty((2, n_classes - 1, n_rows, n_members))
        sides[0, 0] = self.values[order[0]]
        for cut in range(1, n_classes - 1):
            np.add(sides[0, cut - 1], self.values[order[cut]], out=sides[0, cut])
        np.subtract(1, sides[0], out=sides[1])
        weights = self.weights
        if weights is not None and weights.ndim == 2:
            weights = np.tile(weights, (n_classes - 1, 1))
        return Members(sides.reshape(2, -1, n_members), weights)

    def _steps(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return quantile functions: sorted values, and the levels where each starts and ends."""
        n_members = values.shape[-1]
        weights = np.full(n_members, 1 / n_members) if self.weights is None else self.weights
        order = _argsort(values)
        widths = _take_along(weights, order)
        ends = _running_sum(widths, 1)
        return _take_along(values, order), ends - widths, ends


def _quantile(
    ordered: np.ndarray, starts: np.ndarray, ends: np.ndarray, level: float | np.ndarray
) -> np.ndarray:
    # Clipping keeps members of weight zero from being the smallest or largest value.
    index = (ends < np.clip(level, SAME_LEVEL, 1 - SAME_LEVEL)).sum(axis=-1, keepdims=True)
    return _take_along(ordered, np.minimum(index, ordered.shape[-1] - 1))[..., 0]


def deviation_of_steps(ordered: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return EU from each class's sorted values and the levels at which they start."""
    starts, sums = _quantile_sums(ordered, starts)
    sums -= 1
    np.abs(sums, out=sums)
    inner = np.einsum("rs,rs->r", starts[:, 1:] - starts[:, :-1], sums[:, :-1])
    return (inner + (1 - starts[:, -1]) * sums[:, -1]) / 2


def _quantile_sums(ordered: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the levels at which S(u) steps, and its value from each of them on."""
    n_classes, n_rows, n_members = ordered.shape
    shape = (n_rows, n_classes * n_members)
    rises = ordered.transpose(1, 0, 2).copy()
    rises[..., 1:] -= ordered[..., :-1].transpose(1, 0, 2)
    levels = starts.transpose(1, 0, 2).reshape(shape)
    order = _argsort(levels)
    return _take_along(levels, order), _running_sum(
        _take_along(rises.reshape(shape), order), n_classes
    )


def _running_sum(values: np.ndarray, bound: int) -> np.ndarray:
    """Return cumulative sums up to `bound`. NumPy's are four times as fast on integers."""
    scale = 2.0 ** (62 - bound.bit_length())
    fixed = (values * scale).astype(np.int64)
    return fixed.cumsum(axis=-1, out=fixed) * (1 / scale)


def _argsort(values: np.ndarray) -> np.ndarray:
    """Order numbers in [0, 1] along the last axis, faster than `np.argsort`.

    The position rides in the lowest bits of each number through a plain sort. Numbers that
    agree in all other bits (to 1e-11 of their size, for 65,000 of them) count as tied.
    """
    mask = (1 << values.shape[-1].bit_length()) - 1
    # Adding 1 keeps zeros from becoming subnormal numbers, which are slow.
    keys = (values + 1).view(np.int64)
    keys &= ~mask
    keys |= np.arange(values.shape[-1])
    keys.view(np.float64).sort(axis=-1)
    keys &= mask
    return keys


def _take_along(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Do `np.take_along_axis` on the last axis as one flat lookup, which is faster."""
    if values.ndim > 1:
        index = index + np.arange(0, values.size, values.shape[-1]).reshape(*values.shape[:-1], 1)
    return values.take(index)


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
