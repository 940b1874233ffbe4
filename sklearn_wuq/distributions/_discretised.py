"""A continuous distribution, held as a few members at its quantiles.

Sixteen members give its mean and its measures well, but they end at the levels 1/32 and 31/32. An
interval at any level comes from a normal quantile plot of their logits: it is interpolated between
the members, and extended along the plot's slope beyond them. The members' spread is itself only an
estimate, so the levels are those of Student's t distribution with the same quartiles.
"""

import numpy as np
from scipy.special import expit, logit, ndtri, stdtrit

from sklearn_wuq.distributions._empirical import Empirical
from sklearn_wuq.distributions._members import Members

# Probabilities closer to 0 or 1 than this have no exact logit in floating point.
EDGE = 1e-15
# As for a variance that is known to about a factor of two.
DEGREES_OF_FREEDOM = 4


class Discretised(Empirical):
    """Members that stand for a continuous distribution, followed by one vertex for each class."""

    def _summary(self) -> Members:
        rows = super()._summary()
        return _Quantiles(rows.values, self._row_weights())


class _Quantiles(Members):
    def interval(self, tail: float) -> tuple[np.ndarray, np.ndarray]:
        assert self.weights is not None
        (n_classes, n_rows, _), n_members = self.values.shape, self._count_members()
        weights = self.weights[:, :n_members]
        at_one = self.weights[:, n_members:].reshape(n_rows, -1, n_classes).sum(axis=1).T
        kept, at_zero = weights.sum(axis=1), at_one.sum(axis=0) - at_one
        members = Members(self.values[..., :n_members], weights / kept[:, None])
        ordered, starts, ends = members._steps(members.values)
        logits = logit(ordered.clip(EDGE, 1 - EDGE))
        scores = _normal_scores(starts, ends)

        def quantile(level: float) -> np.ndarray:
            among_members = (level - at_zero) / kept
            score = stdtrit(DEGREES_OF_FREEDOM, among_members.clip(EDGE, 1 - EDGE))
            score *= ndtri(0.75) / stdtrit(DEGREES_OF_FREEDOM, 0.75)
            inside = expit(_interpolate(score, scores, logits))
            return np.where(among_members <= 0, 0, np.where(among_members >= 1, 1, inside)).T

        # A very skewed distribution has its mean outside its central part.
        return np.minimum(quantile(tail), self.mean()), np.maximum(quantile(1 - tail), self.mean())

    def _count_members(self) -> int:
        """Return how many come before the vertices, of which nested wrappers add a set each."""
        n_classes, n_members = len(self.values), self.n_members - len(self.values)
        vertices = np.eye(n_classes)[:, None]
        while (
            n_members > n_classes
            and (self.values[..., n_members - n_classes : n_members] == vertices).all()
        ):
            n_members -= n_classes
        return n_members


def _normal_scores(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the standard normal quantile in the middle of each member's levels, at variance 1."""
    scores = ndtri(((starts + ends) / 2).clip(EDGE, 1 - EDGE))
    deviation = np.sqrt(((ends - starts) * scores**2).sum(axis=-1, keepdims=True))
    return np.asarray(scores / np.maximum(deviation, EDGE))


def _interpolate(at: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Interpolate along the last axis. Beyond the ends, go on at the slope from end to end."""
    inside = at[..., None].clip(x[..., :1], x[..., -1:])
    right = (x < inside).sum(axis=-1, keepdims=True).clip(1, x.shape[-1] - 1)
    x0, x1, y0, y1 = (np.take_along_axis(v, i, axis=-1) for v in (x, y) for i in (right - 1, right))
    between = y0 + (inside - x0) * (y1 - y0) / np.maximum(x1 - x0, EDGE)
    slope = (y[..., -1] - y[..., 0]) / np.maximum(x[..., -1] - x[..., 0], EDGE)
    return np.asarray(between[..., 0] + slope * (at - inside[..., 0]))
