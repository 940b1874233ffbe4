"""The Wasserstein uncertainty of a finite set of members, by sorting, for a block of rows.

EU is the least expected total-variation distance from the members p to one probability vector q. It
needs no optimiser: the best q lies at the same quantile level in every class, and so

    EU = min_q E|p - q| / 2 = (1/2) * integral from 0 to 1 of |S(u) - 1| du,

where S(u) is the sum over the classes of their u-quantiles. `Members.deviation` has the proof.

`MembersWithVertices` mixes members with the vertices of the simplex, without writing the vertices
out. A vertex is a member that is certain of one class. For each class, the vertices add one step at
0 and one at 1 to the members' quantile function, and so shift its other steps by the same amount.

In the subscripts of `einsum`, k is the class, r the row, m the member and s a step of S.
"""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sklearn_wuq._utils.lazy import lazy

# Cumulative weights this close count as the same level, since in spite of rounding 0.1 + 0.2 must
# be the level 0.3.
SAME_LEVEL = 1e-12

# A block with fewer (row, class) pairs uses the formula with the fewest NumPy calls. At that size
# the time goes into the calls, and not into the arithmetic.
FEW_PAIRS = 100


class Members:
    """A block of discrete distributions, with the formulas that the measures need.

    `values` holds the probabilities as (class, row, member), so that sorts run on the last axis.
    `weights` is (member,) or (row, member) and sums to 1 over the members, or is None for equal
    weights. Subclasses may compute either on first use.
    """

    def __init__(self, values: np.ndarray, weights: np.ndarray | None) -> None:
        self.values, self.weights = values, weights

    @property
    def n_members(self) -> int:
        """The number of members of each row."""
        return int(self.values.shape[2])

    def take(self, rows: np.ndarray) -> "Members":
        """Return some rows. It is only for equally weighted members."""
        return Members(self.values[:, rows], None)

    def average(self, values: np.ndarray) -> np.ndarray:
        """Return the weighted mean of any `values` over their last axis, the members."""
        if self.weights is None:
            return np.einsum("...m->...", values) / values.shape[-1]
        return np.einsum("...m,...m->...", values, self.weights)

    def mean(self) -> np.ndarray:
        """Return E p, as (row, class)."""
        return self.average(self.values).T

    def mean_root(self) -> np.ndarray:
        """Return E sqrt(p), as (row, class)."""
        return self.average(np.sqrt(self.values)).T

    def expected_max(self) -> np.ndarray:
        """Return E max_k p_k for each row, which is 1 - AU."""
        return self.average(self.values.max(axis=0))

    def expected_impurity(self, impurity: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return for each row the members' mean impurity, such as their entropy.

        `impurity` takes (class, row, member) to (row, member), and must be 0 at every vertex.
        """
        return self.average(impurity(self.values))

    def variance(self) -> np.ndarray:
        """Return for each row the sum over the classes of Var p_k."""
        centred = self.values - self.mean().T[..., None]
        return self.average(np.einsum("krm,krm->rm", centred, centred))

    def sorted_values(self, classes: slice) -> np.ndarray:
        """Return the values of some classes, with each row's members in rising order."""
        values = np.array(self.values[classes], order="C")
        values.sort(axis=-1)
        return values

    def deviation(self) -> np.ndarray:
        """Return EU for each row: the minimum over q of E|p - q| / 2.

        It is half the integral of |S(u) - 1|, where S(u) is the sum over classes of their
        u-quantiles. The derivative in q_k is F_k(q_k) - 1/2, and at the optimum these all equal one
        Lagrange multiplier, so q is at one level in every class. At any u all classes then lie on
        one side of q, and their absolute values merge.

        For two classes, that is the mean absolute deviation about the median.
        """
        if len(self.values) == 2:
            return self.pinball(0.5) * 2
        if self.weights is None:
            excess = self.sorted_values(slice(None)).sum(axis=0) - 1
            return self.average(np.abs(excess, out=excess)) / 2
        return deviation_of_steps(*self._steps(self.values)[:2])

    def pinball(self, level: float | np.ndarray) -> np.ndarray:
        """Return each row's least pinball loss of a constant, for the last class's probability.

        The pinball loss is that of quantile regression. `level` is a number, or an array (row, 1).
        """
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
        """Return a q that attains `deviation`, as (row, class)."""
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
        """Return E|p_k - q_k| / 2 about the median q, as (row, class)."""
        return self.average(np.abs(self.values - self.median().T[..., None])).T / 2

    def interval(self, tail: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the quantiles at the levels `tail` and 1 - `tail`, each as (row, class)."""
        steps = self._steps(self.values)
        return _quantile(*steps, tail - SAME_LEVEL).T, _quantile(*steps, 1 - tail + SAME_LEVEL).T

    def split(self, order: np.ndarray) -> "Members":
        """Return the two-class distributions of "below or above" each cut of the ordered classes.

        The result has (n_classes - 1) * n_rows rows: all rows for the first cut, then for the
        second, and so on.
        """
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
        """Return the quantile functions of `values` over the members, as step functions.

        The three arrays have the shape of `values`. They hold the sorted values, the level at which
        each starts, and the level at which it ends.
        """
        n_members = values.shape[-1]
        weights = np.full(n_members, 1 / n_members) if self.weights is None else self.weights
        order = _argsort(values)
        widths = _take_along(weights, order)
        ends = _running_sum(widths, 1)
        return _take_along(values, order), ends - widths, ends


class MembersWithVertices(Members):
    """A mixture of members and the vertices of the simplex, which follow them as further members.

    `inner` holds the members, and `kept` their total weight as (row, 1). `mean` is the mean of the
    mixture as (row, class), and sets the weight of each vertex. The common measures have shortcuts
    here. Any other formula of `Members` reads `values` and `weights`, which write the vertices out.
    """

    def __init__(self, inner: Members, kept: np.ndarray, mean: np.ndarray) -> None:
        self.inner, self.kept, self.mixed_mean = inner, kept, mean

    def mean(self) -> np.ndarray:
        return self.mixed_mean

    @lazy
    def vertex_weights(self) -> np.ndarray:
        """The weight of each vertex, as (row, class)."""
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
        """Return E max_k p_k for each row. At a vertex, the maximum is 1."""
        rows = self._rows_needing_members
        if rows is None:
            largest = self.inner.expected_max()
        else:
            largest = self.inner.mean().max(axis=1)
            largest[rows] = self._needed_members.expected_max()
        return np.asarray(1 - self.kept[:, 0] * (1 - largest))

    def expected_impurity(self, impurity: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return np.asarray(self.kept[:, 0] * self.inner.expected_impurity(impurity))

    def variance(self) -> np.ndarray:
        """Return the summed variance: the members' and vertices' squared distance from the mean."""
        mean = self.mixed_mean
        of_members = self.inner.variance() + np.square(self.inner.mean() - mean).sum(axis=1)
        to_vertices = 1 - 2 * mean + np.square(mean).sum(axis=1, keepdims=True)
        of_vertices = (self.vertex_weights * to_vertices).sum(axis=1)
        return np.asarray(self.kept[:, 0] * of_members + of_vertices)

    def deviation(self) -> np.ndarray:
        """Return EU for each row, by the fastest of several formulas that give the same result."""
        if self.inner.weights is not None:
            return super().deviation()
        vertices, kept = np.ascontiguousarray(self.vertex_weights.T), self.kept[:, 0]
        if len(vertices) == 2:
            return _deviation_of_two(self.inner.sorted_values(slice(-1, None))[0], vertices, kept)
        if vertices.size < FEW_PAIRS:
            return _deviation_of_few(self.inner, vertices, kept)
        if self._rows_needing_members is None:
            return _deviation_of_many(self.inner, vertices, kept)
        # Where the median is a vertex, EU equals TU. Only the other rows need their members.
        epistemic = 1 - self.mixed_mean.max(axis=1)
        is_inner = self._has_inner_median
        rows = np.flatnonzero(is_inner)
        if len(rows):
            members = Members(
                self._needed_members.values[:, is_inner[self._rows_needing_members]], None
            )
            epistemic[rows] = _deviation_of_many(members, vertices[:, rows], kept[rows])
        return np.asarray(epistemic)

    @lazy
    def _has_inner_median(self) -> np.ndarray:
        """A mask of the rows whose median may be anything but the heaviest vertex.

        The median is that vertex if it outweighs any other vertex and the members together.
        """
        vertices = self.vertex_weights
        rivals = vertices + self.kept >= vertices.max(axis=1, keepdims=True)
        return np.asarray(rivals.sum(axis=1) > 1)

    @lazy
    def _rows_needing_members(self) -> np.ndarray | None:
        """The positions of the rows whose AU or EU depends on their members; None to take all rows.

        In the other rows the median is a vertex, and one class is so likely that each of the
        equally weighted members must favour it. Their members are never made.
        """
        inner = self.inner
        n_rows, n_classes = self.mixed_mean.shape
        if inner.weights is not None or n_classes == 2 or n_rows * n_classes < FEW_PAIRS:
            return None
        may_disagree = inner.mean().max(axis=1) <= 1 - 0.5 / inner.n_members
        rows = np.flatnonzero(may_disagree | self._has_inner_median)
        return rows if len(rows) < 0.9 * n_rows else None  # Else copying costs more.

    @lazy
    def _needed_members(self) -> Members:
        """The members of `_rows_needing_members`."""
        assert self._rows_needing_members is not None
        return self.inner.take(self._rows_needing_members)


def deviation_of_steps(ordered: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return half the integral of |S(u) - 1| for each row, which is EU.

    `ordered` holds each class's sorted values and `starts` the levels at which they start, both as
    (class, row, member).
    """
    starts, sums = _quantile_sums(ordered, starts)
    sums -= 1
    np.abs(sums, out=sums)
    inner = np.einsum("rs,rs->r", starts[:, 1:] - starts[:, :-1], sums[:, :-1])
    return (inner + (1 - starts[:, -1]) * sums[:, -1]) / 2


def _quantile_sums(ordered: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the levels at which S(u) steps, and its value from each of them on, as (row, step).

    The steps of all classes are merged by their level, and their rises are summed.
    """
    n_classes, n_rows, n_members = ordered.shape
    shape = (n_rows, n_classes * n_members)
    rises = ordered.transpose(1, 0, 2).copy()
    rises[..., 1:] -= ordered[..., :-1].transpose(1, 0, 2)
    levels = starts.transpose(1, 0, 2).reshape(shape)
    order = _argsort(levels)
    return _take_along(levels, order), _running_sum(
        _take_along(rises.reshape(shape), order), n_classes
    )


def _quantile(
    ordered: np.ndarray, starts: np.ndarray, ends: np.ndarray, level: float | np.ndarray
) -> np.ndarray:
    """Return the value at `level` of the quantile functions that `Members._steps` gives."""
    # Clipping keeps members of weight zero from being the smallest or largest value.
    index = (ends < np.clip(level, SAME_LEVEL, 1 - SAME_LEVEL)).sum(axis=-1, keepdims=True)
    return _take_along(ordered, np.minimum(index, ordered.shape[-1] - 1))[..., 0]


def _deviation_of_two(ordered: np.ndarray, vertices: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return the EU of `MembersWithVertices` for two classes.

    `ordered` holds the second class's sorted values as (row, member), `vertices` the vertices'
    weights as (class, row), and `kept` the members' weight in each row. EU is the integral of the
    quantile function over the upper half of the levels, less that over the lower half.
    """
    n_members = ordered.shape[1]
    edges = np.abs(np.arange(n_members + 1)[:, None] * (kept / n_members) + (vertices[0] - 0.5))
    return np.asarray(np.einsum("rm,mr->r", ordered, edges[1:] - edges[:-1]) + 0.5 - edges[-1])


def _deviation_of_few(members: Members, vertices: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return what `_deviation_of_many` does, in fewer calls but with one long sort for each row.

    EU is 1 less the greatest expected overlap, E sum_k min(p_k, q_k), of a point q with p. A
    stretch between two of a class's values adds its length times the weight that lies above it. So
    q is filled greedily with the heaviest stretches, up to a total length of 1.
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


def _deviation_of_many(members: Members, vertices: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return the EU of equally weighted members mixed with vertices, without merging their steps.

    `vertices` holds the vertices' weights as (class, row), and `kept` the members' weight in each
    row. With S(u) the sum of the classes' u-quantiles, EU is the integral of 1 - S up to the level
    at which S reaches 1 (see `Members.deviation`). Levels are counted here in units of one member's
    weight, from where the first class leaves 0. Each class then takes one step in every unit.
    """
    n_classes, n_rows, n_members = members.values.shape
    rows = np.arange(n_rows)
    unit = kept / n_members
    heaviest = vertices.max(axis=0)
    # The class of the heaviest vertex leaves 0 first, and each other class this many units later.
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
    low, gap = padded.take(starts), gaps[rows, level]  # The quantiles and 1 - S at that level.
    early = whole - delays  # How long before each whole level a class takes its step.
    passed = np.einsum("rm->r", gaps) - gap - np.einsum("kr,kr->r", low, early)
    # Within the next unit, the classes step in the order of their delays' fractional parts. The
    # integral is concave in where it ends, so it is the largest of those that end at a step.
    order = (-early).argsort(axis=0) * n_rows + rows
    when = 1 - early.take(order)
    rises = (padded.take(starts + 1) - low).take(order)
    within = when * (gap - rises.cumsum(axis=0)) + (when * rises).cumsum(axis=0)
    return np.asarray(1 - kept - heaviest + unit * (passed + within.max(axis=0)))


def _running_sum(values: np.ndarray, bound: int) -> np.ndarray:
    """Return cumulative sums along the last axis, none of which may exceed `bound`.

    They are taken in fixed point, since NumPy's are four times as fast on integers.
    """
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
