"""How format 2 predicts: its audit, and the way from rows to their distribution.

Only the predicting halves are kept. Their arithmetic must never change.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sklearn_wuq._estimators.predictor import Batch, Predictor
from sklearn_wuq._members.base import LazyDistribution
from sklearn_wuq._members.generic import PlainSource
from sklearn_wuq._novelty.score import with_ignorance
from sklearn_wuq._stored.format2_novelty import Description, Unpickled
from sklearn_wuq._utils.blocks import map_blocks
from sklearn_wuq._utils.lazy import lazy
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Table
from sklearn_wuq.distributions import Distribution
from sklearn_wuq.distributions._empirical import DeferredEmpirical
from sklearn_wuq.distributions._members import Members
from sklearn_wuq.measures import Variance

REFIT = "This model was stored by an earlier sklearn_wuq, and has no {}. Fit it again."


class Moments(NamedTuple):
    """The model's probabilities, and the share of their impurity that is between its members."""

    proba: np.ndarray
    disagreement: np.ndarray


def moments_of(source: Any, features: Table, codes: Any) -> Moments:
    proba = source.proba(features, codes)
    if isinstance(source, PlainSource):
        return Moments(proba, np.ones(len(proba)))

    def block(part: Any) -> list[np.ndarray]:
        impurity, _, variance = Variance()._formula(source.classes)(source.expand(part)._summary())
        return [(variance + 1e-6) / (impurity + 1e-6)]

    return Moments(proba, map_blocks(block, codes, values_per_row=source.block_width)[0])


@stored
class Format2Audit(Unpickled):
    """Has the two passes of a source: `encode` gives each row's mean and spread."""

    def _curves(self, proba: np.ndarray) -> np.ndarray:
        curves = np.empty((len(self.floors) + 1, *proba.shape))
        np.add(proba, self.floors, out=curves[:-1])
        curves[-1] = 1 - np.log(np.maximum(proba, 1e-300))
        np.log(curves, out=curves)
        curves[-1] *= -1
        return curves

    def _warning_signs(self, proba: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        """Return (sign, row) reasons to trust the model less: a hard class, and unknown cells."""
        signs = np.concatenate([self.difficulty @ proba.T, unknown.T])
        return np.where(np.isnan(signs), 0, signs)

    def _scores(self, proba: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """Return the (term, class, row) curves, and one more by which each sign flattens them."""
        curves = self._curves(proba.T)
        curves -= self.pivot
        return np.concatenate([curves, signs[:, None] * curves[1]]) if len(signs) else curves

    def encode(self, moments: Moments, points: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        """Return each row's probabilities, followed by the spread of its logits."""

        def block(rows: range) -> list[np.ndarray]:
            part = slice(rows.start, rows.stop)
            return [self._encode(*(each[part] for each in (*moments, points, unknown)))]

        width = (len(self.coef) + 8 * len(self.classes)) // 2
        return map_blocks(block, range(len(points)), values_per_row=width)[0]

    def _encode(
        self, proba: np.ndarray, disagreement: np.ndarray, points: np.ndarray, unknown: np.ndarray
    ) -> np.ndarray:
        n_classes = len(self.classes)
        outputs = self.coef.T @ kernel(points, self.exponents).T
        outputs += self.intercepts[:, None]
        logits, axes = outputs[:n_classes], np.square(outputs[n_classes:], out=outputs[n_classes:])
        logits += np.einsum(
            "j,jkr->kr", self.slopes, self._scores(proba, self._warning_signs(proba, unknown))
        )
        variance = self.variances @ axes + self.least_variance

        # Averaging over the posterior tempers the logits, by pi / 8 in the probit approximation.
        # The true posterior leans away from the base rates, which undoes about half of that.
        tempered = (logits - self.base_logits) / np.sqrt(1 + np.pi / 16 * variance)
        tempered += self.base_logits
        tempered -= tempered.max(axis=0)
        odds = np.exp(np.maximum(tempered, -40, out=tempered), out=tempered)
        codes = np.empty((n_classes + 1, len(points)))
        np.divide(odds, odds.sum(axis=0), out=codes[:-1])
        if len(self.unaudited):  # Of a class with no held-out row, only the model knows anything.
            own = proba.T[self.unaudited]
            codes[:-1] *= np.maximum(1 - own.sum(axis=0), 1e-9)
            codes[self.unaudited] += own
            codes[:-1] /= codes[:-1].sum(axis=0)
        unexplained = np.maximum(2 - axes.sum(axis=0), 0)
        codes[-1] = self.spread(
            Moments(proba, disagreement), logits, codes[:-1], variance, unexplained
        )
        return codes.T

    @property
    def block_width(self) -> int:
        return self.noise.size

    def expand(self, codes: np.ndarray) -> DeferredEmpirical:
        return DeferredEmpirical(
            SpreadMembers(codes[:, :-1], codes[:, -1], self.noise), self.classes
        )


def kernel(points: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """Return the Gaussian kernel between points and the stored landmarks.

    `exponents` has a column for each landmark. Its product with a point, extended by its squared
    length and a 1, is minus gamma times the squared distance to that landmark.
    """
    extended = np.ones((len(points), len(exponents)))
    extended[:, :-2], extended[:, -2] = points, np.einsum("rd,rd->r", points, points)
    values = extended @ exponents
    return np.exp(values, out=values)


@stored
class Format2Spread(Unpickled):
    """The standard deviation of the difference between two classes' logits, for each row."""

    def __call__(
        self,
        moments: Moments,
        logits: np.ndarray,
        audited: np.ndarray,
        posterior: np.ndarray,
        unexplained: np.ndarray,
    ) -> np.ndarray:
        """Take the audit's (class, row) logits and probabilities, and its two variances."""
        squares, _ = _margins(logits, self.usual_logits)
        sharpness = np.minimum(np.exp(self.log_class_margins @ audited), self.typical_margin)
        sharpness *= sharpness * sharpness
        rough = self.rough[0] + self.rough[1:] @ [squares, unexplained, sharpness * sharpness]
        # The audit sets the size of the spread; the model's members say which rows get more.
        usual = np.interp(_purity(moments.proba), *self.usual_disagreement)
        rough *= 0.5 + 0.5 * np.minimum(moments.disagreement / usual, 4)
        variance = self.per_posterior * posterior + self.per_slope * squares + rough
        return np.minimum(np.sqrt(variance), self.largest)


def _purity(proba: np.ndarray) -> np.ndarray:
    return np.einsum("rk,rk->r", proba, proba)


def _margins(logits: np.ndarray, usual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how far the likeliest class leads its rivals, squared, and the chance of a rival.

    The lead is counted from the `usual` logits, so that a rare class makes no margin by itself.
    """
    top = logits.argmax(axis=0), np.arange(logits.shape[1])
    rivals = np.exp(np.maximum(logits - logits[top], -100))
    rivals[top] = 0
    leads = logits - usual[:, None]
    leads -= leads[top]
    odds = rivals.sum(axis=0)
    return np.einsum("kr,kr,kr->r", leads, leads, rivals) / odds, odds / (1 + odds)


@stored
class Format2Temperature(Unpickled):
    """Divides a row's logits by exp(slope * remoteness), which keeps the order of its classes."""

    def __call__(self, proba: np.ndarray, remoteness: np.ndarray) -> np.ndarray:
        odds = np.log(proba.T, order="C")
        odds *= np.exp(self.slope * (self.centre - self._scaled(remoteness)))
        np.exp(np.maximum(odds, -50, out=odds), out=odds)
        # A class with no labelled row keeps its probability, and the others share the rest.
        odds *= proba @ self.is_labelled / (self.is_labelled @ odds)
        odds[~self.is_labelled] = proba.T[~self.is_labelled]
        return odds.T

    def _scaled(self, remoteness: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(remoteness - self.near, 0) / self.range, 1)


class SpreadMembers(Members):
    """Logit-normal members whose mean is exactly `proba`, so the mean never has to make them."""

    weights = None

    def __init__(self, proba: np.ndarray, spread: np.ndarray, noise: np.ndarray) -> None:
        self.proba, self.spread, self.noise = proba, spread, noise

    def mean(self) -> np.ndarray:
        return self.proba

    @lazy
    def values(self) -> np.ndarray:
        """Noise drags the mean towards even odds; rescaling the classes brings it back."""
        proba, n_members = np.ascontiguousarray(self.proba.T), self.noise.shape[1]
        values = np.einsum("r,km->krm", self.spread, self.noise)
        np.exp(values, out=values)
        # The probit approximation starts close, and a step of Sinkhorn's scaling comes closer.
        factors = proba ** np.sqrt(1 + np.pi / 8 * self.spread**2)
        inverse = np.reciprocal(np.einsum("kr,krm->rm", factors, values))
        factors = proba / np.einsum("krm,rm->kr", values, inverse)
        values *= np.reciprocal(np.einsum("kr,krm->rm", factors, values))
        # What is left is made up by a shift, after shrinking enough to keep all values positive.
        found = factors * np.einsum("krm->kr", values) / n_members
        kept = (proba / found).min(axis=0)
        values *= (factors * kept)[..., None]
        values += np.maximum(proba - kept * found, 0)[..., None]
        return values


@stored
class Format2Chain(Unpickled, Predictor):
    """Stands in for a `StagedPredictor`."""

    @property
    def batch_width(self) -> int:
        return int(max(self.source.batch_width, 100 + 2 * len(self.source.classes)))

    def novelty_score(self, rows: Any) -> np.ndarray:
        raise ValueError(REFIT.format("novelty score"))

    def batch(self, rows: Any, *, with_labels: bool = False, same_members: bool = False) -> Batch:
        rows, features = self.read(rows)
        stage, codes, shares = self.source, self.source.encode(features), None
        own = None
        if self.view is not None:
            moments = moments_of(self.source, features, codes)
            description = self.view.describe(rows, features)
            own = proba = moments.proba
            if self.audit is not None:
                moments = self._without_outliers(rows, description, moments)
                codes = self.audit.encode(moments, description.points, description.unknown)
                stage, proba = self.audit, codes[:, :-1]
            distances = None
            if self.distance is not None:
                points = self.view.points.without_unused(description.points)
                distances = self.distance(points, proba.argmax(axis=1))
            if self.temperature is not None:
                remoteness = description.unknown_words() if distances is None else distances
                codes[:, :-1] = self.temperature(proba, remoteness)
            if self.novelty is not None:
                shares = self.novelty.shares(description, distances)
        chosen = self.labels(rows, features, own) if with_labels else None
        return Batch(two_shares(LazyDistribution.of(stage, codes), shares, same_members), chosen)

    def _without_outliers(self, rows: Any, description: Description, moments: Moments) -> Moments:
        outside, clipped = self.view.clipped(rows, description.reading)
        if len(outside):
            moments = Moments(*(values.copy() for values in moments))
            _, features = self.read(clipped)
            again = moments_of(self.source, features, self.source.encode(features))
            moments.proba[outside], moments.disagreement[outside] = again
        return moments


def two_shares(
    part: LazyDistribution, shares: np.ndarray | None, same_members: bool
) -> list[LazyDistribution]:
    """Move a first share of each row's belief to the vertices, and a second to even odds."""
    if shares is None:
        return [part]
    rows = np.flatnonzero(shares.any(axis=1) | same_members)
    mixed = LazyDistribution(
        rows, partial(_mix, part.expand, part.codes, shares), 2 * part.width, rows
    )
    return [mixed] if len(rows) == len(shares) else [part, mixed] if len(rows) else [part]


def _mix(
    expand: Callable[[Any], Distribution], codes: Any, shares: np.ndarray, rows: np.ndarray
) -> Distribution:
    unfamiliar, strange = shares[rows].T[..., None]
    return with_ignorance(expand(codes[rows]), strange, (1 - unfamiliar) * (1 - strange))


@stored
class Format2NoReport:
    """Stands in for `audit_`."""

    def __repr__(self) -> str:
        return REFIT.format("report of its audit")
