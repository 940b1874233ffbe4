"""Members mixed with the vertices of the simplex, without ever writing the vertices out.

A vertex is the belief that one class is certain. For each class, the vertices add one step at 0 and
one at 1 to the members' quantile function, and so shift its other steps by the same amount.
"""

import numpy as np

from sklearn_wuq._lazy import lazy
from sklearn_wuq.distributions._members import Members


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
        if self.inner.weights is not None:
            return 1 - self.kept[:, 0] * (1 - self.inner.expected_max())
        (rows, members), largest = self._open_rows, self.inner.mean().max(axis=1)
        largest[rows] = members.expected_max()
        return np.asarray(1 - self.kept[:, 0] * (1 - largest))

    def deviation(self) -> np.ndarray:
        if self.inner.weights is not None:
            return super().deviation()
        (rows, members), found = self._open_rows, 1 - self.mixed_mean.max(axis=1)
        ordered = members.sorted_values(slice(None))
        found[rows] = _deviation(ordered, self.vertex_weights[rows].T, self.kept[rows, 0])
        return np.asarray(found)

    @lazy
    def _open_rows(self) -> tuple[np.ndarray | slice, Members]:
        """Return the rows whose measures depend on their equally weighted members, and those.

        In the others, one class is so likely that every member must favour it, and its vertex has
        more than half of the weight, which makes it the median. Their members are never made.
        """
        is_favoured = self.inner.mean() > 1 - 0.5 / self.inner.n_members
        rows = np.flatnonzero(~(is_favoured & (self.vertex_weights > 0.5)).any(axis=1))
        is_all = len(rows) == len(self.kept)
        return (slice(None), self.inner) if is_all else (rows, self.inner.take(rows))


def _deviation(ordered: np.ndarray, vertices: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return EU from sorted (class, row, member) values and (class, row) weights of the vertices.

    With S(u) the sum of the classes' u-quantiles, EU is the integral of 1 - S up to the level at
    which S reaches 1 (see `Members.deviation`). Levels are counted here in members' weights, from
    where the first class leaves 0. Each class then takes one step in every unit of level.
    """
    n_classes, n_rows, n_members = ordered.shape
    unit, heaviest = kept / n_members, vertices.max(axis=0)
    delays = np.minimum((heaviest - vertices) / unit, n_members)
    whole = np.ceil(delays).astype(np.intp)
    starts = n_members * np.arange(n_classes * n_rows).reshape(n_classes, n_rows)

    def quantiles(level: np.ndarray) -> np.ndarray:
        """Return each class's quantile at a whole level. The last member stands for any beyond."""
        member = np.minimum(level - whole, n_members - 1)
        return ordered.take(starts + member, mode="wrap") * (member >= 0)

    # Bisection finds the last whole level at which S is below 1, or else the first level.
    level = np.zeros(n_rows, dtype=np.intp)
    for step in 2 ** np.arange((n_members - 1).bit_length())[::-1]:
        trial = np.minimum(level + step, n_members - 1)
        level = np.where(quantiles(trial).sum(axis=0) < 1, trial, level)
    low = quantiles(level)
    # Up to that level, a class has passed some members in full, and a part of the present one.
    is_passed = np.arange(n_members) < (level - whole)[..., None]
    passed = np.einsum("krm,krm->r", ordered, is_passed)
    passed += np.einsum("kr,kr->r", low, whole - delays)
    # Within the next unit, the classes step in the order of their delays' fractional parts.
    when = (1 - (whole - delays)).T
    order = when.argsort(axis=1) + n_classes * np.arange(n_rows)[:, None]
    when, rises = when.take(order), (quantiles(level + 1) - low).T.take(order)
    gaps = np.maximum(1 - low.sum(axis=0)[:, None] - (rises.cumsum(axis=1) - rises), 0)
    within = np.einsum("rk,rk->r", gaps, np.diff(when, prepend=0))
    return np.asarray(1 - kept - heaviest + unit * (level - passed + within))
