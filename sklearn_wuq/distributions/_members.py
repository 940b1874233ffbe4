"""Formulas for a finite set of members, on one cache-sized block of rows."""

from collections.abc import Callable

import numpy as np

# Cumulative weights this close are the same level: 0.1 + 0.2 must reach 0.3.
SAME_LEVEL = 1e-12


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
