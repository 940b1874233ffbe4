"""The audit: a small Bayesian model of the true probabilities, around a model's own.

    logits(x) = a curve through the model's probabilities + intercepts + a smooth function of x

It is fitted on rows that the model did not see. Its posterior gives the mean, and the part of the
spread that labels can reveal.
"""

import numpy as np

from sklearn_wuq._fitting._blocks import map_blocks
from sklearn_wuq._held_out._predictions import HeldOut
from sklearn_wuq.audit._evidence import Evidence
from sklearn_wuq.audit._members import SpreadMembers, draw_noise
from sklearn_wuq.audit._posterior import Regression
from sklearn_wuq.audit._smoother import as_exponents, fit_smoother, kernel
from sklearn_wuq.audit._spread import Spread
from sklearn_wuq.audit._view import Description
from sklearn_wuq.distributions._deferred import Deferred
from sklearn_wuq.sources._base import Moments, Options

# Time grows with members times classes, so beyond MANY_CLASSES there are fewer members.
DEFAULT_MEMBERS, FEWER_MEMBERS, MANY_CLASSES = 32, 20, 16
# The curve is a sum of log(p + floor) for these floors, and of -log(1 - log p), which still orders
# probabilities of 1e-100.
FLOORS = (1e-6, 1e-3, 0.03, 1.0)
# The prior mean and deviation of each term's slope. Before any label, the logits shrink to 0.7.
CURVE_PRIOR = ((0.2, 0.3), (0.5, 0.5), (0.0, 0.7), (0.0, 1.0), (0.0, 0.3))
WARNING_PRIOR, SMOOTHER_PRIOR = (-0.1, 0.5), (0.0, 2.0)
# Landmarks per class, their least and greatest number, and the directions that get a posterior.
LANDMARKS_EACH, FEWEST_LANDMARKS, MOST_LANDMARKS, N_DIRECTIONS = 40, 80, 192, 40
# A class's error rate leans on the overall one as on this many rows. It counts four times over,
# which puts it on the scale of the other sign.
STEADYING_ROWS, DIFFICULTY_SCALE = 20, 4.0
# The posterior takes the kernel and the columns as given. With this many rows, choosing them is
# itself so uncertain that it adds 1 to the logits' variance.
FEW_ROWS = 25


class Audit:
    """Has the two stages of a source: `encode` gives each row's mean and spread."""

    def __init__(
        self,
        held_out: HeldOut,
        description: Description,
        evidence: Evidence,
        classes: np.ndarray,
        options: Options,
    ) -> None:
        """`description` and `evidence` are of the same rows, among which are those held out."""
        self.classes, self.floors = classes, np.array(FLOORS)[:, None, None]
        places, proba = evidence.rows.searchsorted(held_out.rows), held_out.moments.proba
        evidence = evidence.take(places)
        evidence = evidence._replace(weights=evidence.effective_weights(proba))
        self._fit(
            held_out.moments,
            description.points[places],
            description.unknown[places],
            evidence,
            options.rng,
        )
        usual = DEFAULT_MEMBERS if len(classes) <= MANY_CLASSES else FEWER_MEMBERS
        self.noise = draw_noise(len(classes), options.n_members or usual, options.rng)

    def _fit(
        self,
        held_out: Moments,
        points: np.ndarray,
        unknown: np.ndarray,
        evidence: Evidence,
        rng: np.random.RandomState,
    ) -> None:
        proba = held_out.proba
        (n_rows, n_classes), (_, labels, weights, clusters) = proba.shape, evidence
        # Landmarks go up to five times as often where the model is unsure or wrong.
        need = 2.5 - proba[np.arange(n_rows), labels] - (proba**2).sum(axis=1)
        count = min(np.clip(LANDMARKS_EACH * n_classes, FEWEST_LANDMARKS, MOST_LANDMARKS), n_rows)
        landmarks = points[rng.choice(n_rows, count, replace=False, p=need / need.sum())]
        targets = np.eye(n_classes)[labels]
        targets -= weights @ targets / weights.sum()
        smoother = fit_smoother(points, landmarks, targets, weights, clusters, rng)
        features = np.c_[np.ones(n_rows), smoother.features[:, -N_DIRECTIONS:]]
        basis = smoother.basis[:, -N_DIRECTIONS:]

        # The curve pivots on the model's average output, so a flat one keeps the base rates.
        average = (weights @ proba + 0.1) / (weights.sum() + 0.1 * n_classes)
        self.pivot = self._curves(average[:, None])
        self.difficulty, own_part = _difficulty(proba, labels, weights)
        signs = self._warning_signs(proba, unknown)
        signs[: len(self.difficulty)] -= own_part  # A row must not vouch for its own class.
        scores = np.concatenate([self._scores(proba, signs), smoother.held_out.T[None]])
        prior = np.array([*CURVE_PRIOR, *[WARNING_PRIOR] * len(signs), SMOOTHER_PRIOR]).T
        fit = Regression(np.log(average), scores, features, labels, weights, prior).fit()

        # One product with the kernel gives the smooth logits, and the posterior's principal axes.
        self.exponents, self.slopes = as_exponents(landmarks, smoother.gamma), fit.slopes[:-1]
        self.variances, axes = np.linalg.eigh(2 * fit.covariance)
        smooth = basis @ fit.coef[:, 1:].T + fit.slopes[-1] * smoother.basis @ smoother.coef
        self.coef = np.c_[smooth, basis @ axes[1:]]
        self.intercepts = np.r_[np.log(average) + fit.coef[:, 0], axes[0]]

        self.unaudited = np.setdiff1d(np.arange(n_classes), labels)
        self.base_logits = np.log(np.bincount(labels, weights, n_classes) + 1)[:, None]
        self.least_variance = (FEW_ROWS / weights.sum()) ** 2
        self.spread = Spread(held_out, fit.logits, weights, smoother.freedom)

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

    def expand(self, codes: np.ndarray) -> Deferred:
        return Deferred(SpreadMembers(codes[:, :-1], codes[:, -1], self.noise), self.classes)


def _difficulty(
    proba: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return how much more often the model errs on each class, and each row's part in its own.

    Two classes can only be mistaken for each other, so they get an empty array.
    """
    is_wrong = proba.argmax(axis=1) != labels
    excess = weights * (is_wrong - np.average(is_wrong, weights=weights))
    shares = proba / (weights @ proba + STEADYING_ROWS) * DIFFICULTY_SCALE
    by_class = (excess @ shares)[None] if proba.shape[1] > 2 else np.empty((0, 2))
    return by_class, excess * (shares * proba).sum(axis=1)
