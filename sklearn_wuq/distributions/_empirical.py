"""Discrete second-order distributions: a weighted set of probability vectors, called members.

`Empirical` is the public class, and its formulas are in `_members.py`. Two private subclasses serve
the estimators. `DeferredEmpirical` makes its members only if a formula asks for them. `Discretised`
holds a continuous distribution as a few members at its quantiles, and reads intervals off a normal
quantile plot of their logits.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit, ndtri, stdtrit

from sklearn_wuq._utils.blocks import map_blocks
from sklearn_wuq._utils.lazy import lazy
from sklearn_wuq._utils.storage import stored
from sklearn_wuq.distributions._base import (
    EXACT_SUM,
    Distribution,
    as_numbers,
    check_classes,
    check_probabilities,
    normalize_weights,
    per_class,
)
from sklearn_wuq.distributions._members import Members

# Probabilities and levels are clipped this far from 0 and 1. Closer ones have no exact logit in
# floating point.
EDGE = 1e-15
# Of the Student's t distribution that gives the intervals of `Discretised` their heavier tails.
# Four suit a variance that is known to about a factor of two.
DEGREES_OF_FREEDOM = 4


class Empirical(Distribution):
    """Discrete distribution over the class probabilities of each row, given by weighted members.

    A member is one probability vector for each row. Members may be the models of an ensemble,
    posterior draws or dropout samples.

    Parameters
    ----------
    probabilities : array-like of shape (n_samples, n_members, n_classes)
        Each member's probabilities. They must sum to 1 over the classes, to the precision of
        their dtype. An array is neither copied nor changed.
    weights : array-like of shape (n_members,) or (n_samples, n_members), default=None
        Non-negative weights of the members, on any scale. Equal by default.
    classes : array-like of shape (n_classes,), default=None
        The label of each column: 0, 1, ... by default.

    Attributes
    ----------
    probabilities : ndarray of shape (n_samples, n_members, n_classes)
        Each member's probabilities.
    weights : ndarray of shape (n_members,) or (n_samples, n_members), or None
        The weights, scaled to a sum of 1 over the members. None means equal weights.
    classes : ndarray of shape (n_classes,)
        The label of each column.

    See Also
    --------
    Dirichlet : A distribution given by counts or evidence.
    quantify : Split each row's uncertainty into its kinds.

    Examples
    --------
    Two members disagree about one row. Evidence three times as likely under "ill" then
    moves the mean by Bayes' rule.

    >>> from sklearn_wuq import Empirical
    >>> belief = Empirical([[[0.8, 0.2], [0.4, 0.6]]], classes=["well", "ill"])
    >>> belief.mean()
    array([[0.6, 0.4]])
    >>> belief.update([1, 3]).mean().round(3)
    array([[0.333, 0.667]])
    """

    def __init__(
        self,
        probabilities: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> None:
        self.probabilities = as_numbers(probabilities, "probabilities")
        shape = self.probabilities.shape
        if len(shape) != 3 or shape[1] == 0:
            raise ValueError(
                f"probabilities must have shape (n_samples, n_members, n_classes), got {shape}. "
                "Stack the members' predict_proba outputs with np.stack(outputs, axis=1). For "
                "draws as (chain, draw, row, class), use draws.reshape(-1, *draws.shape[2:])"
                ".swapaxes(0, 1). For one class's p as (row, draw), use np.stack([1 - p, p], -1)."
            )
        self.classes = check_classes(classes, shape[2])
        # Whether rounding has left sums that must be renormalised before any formula.
        self._rough = check_probabilities(self.probabilities)
        self.weights = None if weights is None else normalize_weights(weights, *shape[:2])

    @classmethod
    def _trusted(
        cls, probabilities: np.ndarray, weights: np.ndarray | None, classes: np.ndarray
    ) -> "Empirical":
        """Build one from float64 arrays that are valid by construction, without checks."""
        self = cls.__new__(cls)
        self.probabilities, self.weights, self.classes = probabilities, weights, classes
        self._rough = False
        return self

    def __len__(self) -> int:
        return len(self.probabilities)

    def __repr__(self) -> str:
        n_rows, n_members, n_classes = self.probabilities.shape
        weighted = "" if self.weights is None else ", weighted"
        return (
            f"Empirical(n_samples={n_rows}, n_members={n_members}, n_classes={n_classes}{weighted})"
        )

    @property
    def _values_per_row(self) -> int:
        # Weights need several times as many temporary arrays.
        _, n_members, n_classes = self.probabilities.shape
        return n_members * n_classes * (1 if self.weights is None else 2)

    def _take(self, index: slice | np.ndarray) -> "Empirical":
        weights = self.weights
        if weights is not None and weights.ndim == 2:
            weights = weights[index]
        rows = self._trusted(self.probabilities[index], weights, self.classes)
        rows._rough = self._rough
        return rows

    def _summary(self) -> Members:
        values = np.ascontiguousarray(self.probabilities.transpose(2, 0, 1), dtype=np.float64)
        if self._rough:
            sums = values.sum(axis=0)
            values = values / np.where(np.abs(sums - 1) > EXACT_SUM, sums, 1)
        return Members(values, self.weights)

    def _row_weights(self) -> np.ndarray:
        """Return the weights as (row, member), also when they are equal."""
        shape = self.probabilities.shape[:2]
        return np.broadcast_to(1 / shape[1] if self.weights is None else self.weights, shape)

    def _sample(self, size: int, rng: np.random.Generator) -> np.ndarray:
        def draw(block: Empirical) -> list[np.ndarray]:
            # Choose members by inverting the cumulative weights.
            ends = block._row_weights().cumsum(axis=1)[:, None]
            chosen = (ends <= rng.random((len(block), size, 1)) * ends[..., -1:]).sum(axis=2)
            members = block._summary().values.transpose(1, 2, 0)
            return [np.take_along_axis(members, chosen[..., None], axis=1)]

        return map_blocks(draw, self, values_per_row=self._values_per_row * size)[0]

    def update(self, likelihood: ArrayLike) -> "Empirical":
        """Apply Bayes' rule for new evidence about the outcome.

        Each member's probabilities are multiplied by the likelihood and normalised. Its weight is
        multiplied by the probability that it gave to the evidence, so the mean follows Bayes' rule
        too.

        Parameters
        ----------
        likelihood : array-like of shape (n_classes,) or (n_samples, n_classes)
            How probable the evidence is under each class. Only ratios matter. A mapping
            or pandas object with the same labels is matched by label.

        Returns
        -------
        Empirical
            The updated members and weights.
        """
        factors = per_class(likelihood, "likelihood", len(self), self.classes)
        largest = factors.max(axis=1, keepdims=True)
        before = self._summary().values  # (class, row, member)
        after = before * (factors / np.where(largest > 0, largest, 1)).T[..., None]
        evidence = after.sum(axis=0)
        weights = self._row_weights() * evidence
        impossible = ~weights.any(axis=1)
        if impossible.any():
            raise ValueError(
                f"The evidence is impossible in row {impossible.argmax()}: likelihood is zero for "
                "every class that has any probability. Give such a class a positive likelihood."
            )
        # A member that ruled the evidence out keeps its place, with no weight.
        after = np.divide(after, evidence, out=before.copy(), where=evidence > 0)
        weights /= weights.sum(axis=1, keepdims=True)
        return self._trusted(after.transpose(1, 2, 0), weights, self.classes)


class DeferredEmpirical(Empirical):
    """An `Empirical` for a block of rows, whose members are made only if they are read.

    It wraps a subclass of `Members` that has shortcuts, such as a mean that is known beforehand.
    Many predictions need only those.
    """

    def __init__(self, rows: Members, classes: np.ndarray) -> None:
        self._rows, self.classes, self._rough = rows, classes, False

    @classmethod
    def _trusted(
        cls, probabilities: np.ndarray, weights: np.ndarray | None, classes: np.ndarray
    ) -> Empirical:
        return Empirical._trusted(probabilities, weights, classes)

    def __len__(self) -> int:
        return len(self._rows.mean())

    @lazy
    def probabilities(self) -> np.ndarray:
        return self._rows.values.transpose(1, 2, 0)

    @lazy
    def weights(self) -> np.ndarray | None:
        return self._rows.weights

    def _summary(self) -> Members:
        return self._rows


@stored
class Discretised(Empirical):
    """An `Empirical` whose members stand for a continuous distribution, as the audit's do.

    The members lie at quantiles of that distribution, and are followed by one vertex for each
    class: a member that is certain of that class. It differs from `Empirical` only in its
    intervals.
    """

    def _summary(self) -> Members:
        rows = super()._summary()
        return _QuantileMembers(rows.values, self._row_weights())


class _QuantileMembers(Members):
    """The formulas of `Discretised`, whose intervals reach beyond the outermost members.

    Sixteen members give the mean and the measures well, but they end at the levels 1/32 and 31/32.
    An interval at any level comes from a normal quantile plot of their logits: it is interpolated
    between the members, and extended along the plot's slope beyond them. The members' spread is
    itself only an estimate, so the levels are those of Student's t distribution with the same
    quartiles.
    """

    def interval(self, tail: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the quantiles at the levels `tail` and 1 - `tail`, each as (row, class)."""
        assert self.weights is not None
        n_classes, n_rows, _ = self.values.shape
        n_members = self._count_members()
        weights = self.weights[:, :n_members]
        kept = weights.sum(axis=1)
        # For each (class, row), its own vertex is a point mass at 1, and the others are one at 0.
        at_one = self.weights[:, n_members:].reshape(n_rows, -1, n_classes).sum(axis=1).T
        at_zero = at_one.sum(axis=0) - at_one

        # The quantile plot of the members between those: sorted logits against normal scores.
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
        """Return the number of members before the vertices. Each nested wrapper adds a set."""
        n_classes = len(self.values)
        n_members = self.n_members - n_classes
        vertices = np.eye(n_classes)[:, None]
        while (
            n_members > n_classes
            and (self.values[..., n_members - n_classes : n_members] == vertices).all()
        ):
            n_members -= n_classes
        return n_members


def _normal_scores(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the normal scores of sorted members, which span the levels from `starts` to `ends`.

    Each is the standard normal quantile in the middle of its span. They are scaled to variance 1.
    """
    scores = ndtri(((starts + ends) / 2).clip(EDGE, 1 - EDGE))
    deviation = np.sqrt(((ends - starts) * scores**2).sum(axis=-1, keepdims=True))
    return np.asarray(scores / np.maximum(deviation, EDGE))


def _interpolate(at: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return y at x = `at`, by linear interpolation along the last axis of `x` and `y`.

    Beyond the ends of `x`, extrapolate with the slope from the first point to the last.
    """
    inside = at[..., None].clip(x[..., :1], x[..., -1:])
    right = (x < inside).sum(axis=-1, keepdims=True).clip(1, x.shape[-1] - 1)
    x0, x1, y0, y1 = (np.take_along_axis(v, i, axis=-1) for v in (x, y) for i in (right - 1, right))
    between = y0 + (inside - x0) * (y1 - y0) / np.maximum(x1 - x0, EDGE)
    slope = (y[..., -1] - y[..., 0]) / np.maximum(x[..., -1] - x[..., 0], EDGE)
    return np.asarray(between[..., 0] + slope * (at - inside[..., 0]))
