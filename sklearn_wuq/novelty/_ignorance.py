"""What novelty does to a distribution: it moves belief onto the vertices of the simplex.

A vertex says that some class is certain. Belief that is split between vertices is pure ignorance:
it has no aleatoric uncertainty, and as much epistemic uncertainty as its mean allows.
"""

from typing import NamedTuple

import numpy as np

from sklearn_wuq._lazy import lazy
from sklearn_wuq.distributions import Dirichlet, Distribution, Empirical
from sklearn_wuq.distributions._deferred import Deferred
from sklearn_wuq.distributions._members import Members, deviation_of_steps
from sklearn_wuq.sources._base import Part


def with_ignorance(distribution: Distribution, share: np.ndarray, kept: np.ndarray) -> Distribution:
    """Move each row's mean by a `share` towards even odds, which keeps the likeliest class.

    The members keep the share `kept` of the belief, which must be positive and at most the rest.
    The vertices make up the mean. Both shares are columns.
    """
    rows = distribution._summary()
    mean = (1 - share) * rows.mean() + share / len(distribution.classes)
    if isinstance(distribution, Empirical):
        return Deferred(WithVertices(rows, kept, mean), distribution.classes)
    # A Dirichlet stays one: the mixture's mean, at a concentration that falls to 0 likewise.
    total = rows.alpha.sum(axis=1, keepdims=True)
    return Dirichlet(mean * total * kept / (1 + (1 - kept) * total), classes=distribution.classes)


class Ignorance(NamedTuple):
    """What the vertices get of each row's belief."""

    #: The share that goes to them in equal parts, and the share that the members keep.
    shares: np.ndarray
    kept: np.ndarray

    def parts(self, part: Part, same_members: bool) -> list[Part]:
        """Return the rows of a part with their ignorance. Only those that have any pay for it."""

        def expand(rows: np.ndarray) -> Distribution:
            distribution = part.expand(part.codes[rows])
            return with_ignorance(distribution, self.shares[rows, None], self.kept[rows, None])

        rows = np.flatnonzero((self.kept < 1) | same_members)
        if len(rows) == len(self.kept):
            return [Part(rows, expand, 2 * part.width, part.rows)]
        places = rows if part.rows is None else part.rows[rows]
        return [part, Part(rows, expand, 2 * part.width, places)] if len(rows) else [part]


class WithVertices(Members):
    """Members that keep a share of the belief, followed by one vertex for each class.

    The vertices would add classes-squared values to each row, so the main formulas skip them.
    """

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
        n_members, given = self.inner.values.shape[2], self.inner.weights
        inner = np.full(n_members, 1 / n_members) if given is None else given
        return np.hstack([self.kept * inner, self.vertex_weights])

    def expected_max(self) -> np.ndarray:
        return 1 - self.kept[:, 0] * (1 - self.inner.expected_max())

    def deviation(self) -> np.ndarray:
        """For each class, the vertices add one step at 0 and one at 1 to its quantiles."""
        if self.inner.weights is not None:
            return super().deviation()
        n_classes, n_rows, n_members = self.inner.values.shape
        ordered, starts = np.zeros((2, n_classes, n_rows, n_members + 2))
        ordered[..., 1:-1], ordered[..., -1] = self.inner.sorted_values(slice(None)), 1
        at_zero = np.maximum(1 - self.kept - self.vertex_weights, 0).T[..., None]
        starts[..., 1:] = at_zero + self.kept * (np.arange(n_members + 1) / n_members)
        return deviation_of_steps(ordered, np.minimum(starts, 1 - 1e-15, out=starts))
