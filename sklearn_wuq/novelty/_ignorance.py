"""What novelty does to a distribution: it moves belief onto the vertices of the simplex.

A vertex says that some class is certain. Belief that is split between vertices is pure ignorance:
it has no aleatoric uncertainty, and as much epistemic uncertainty as its mean allows.
"""

from typing import NamedTuple

import numpy as np

from sklearn_wuq.distributions import Dirichlet, Distribution, Empirical
from sklearn_wuq.distributions._deferred import Deferred
from sklearn_wuq.distributions._vertices import WithVertices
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
        if 2 * len(rows) >= len(self.kept):  # A second pass would cost more than it saves.
            return [Part(np.arange(len(self.kept)), expand, part.width, part.rows)]
        places = rows if part.rows is None else part.rows[rows]
        return [part, Part(rows, expand, part.width, places)] if len(rows) else [part]
