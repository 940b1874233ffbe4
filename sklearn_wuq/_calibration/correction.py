"""Rows that no labelled row speaks for, where the correction may add doubt but no certainty.

The correction is a regression, and only extrapolates there. Such a row is either more remote than
nearly all labelled rows, or lies in a wide empty stretch in the middle of one column. A distance
over all columns would miss the second kind, since the other columns drown it.

From a model's probabilities to better ones, as far as held-out labels support that.

    logits = a rising curve through the model's probabilities + offsets + a smooth function of x
    result = (1 - weight) * the model's probabilities + weight * softmax(logits)

The regression's prior is centred on the model, and its weight is earned in cross-validation.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from sklearn_wuq._calibration.labels import RowLabels
from sklearn_wuq._calibration.regression import RegressionData, posterior_mode, predict, softmax
from sklearn_wuq._calibration.smoother import KernelExpansion, Smoother, fit_smoother
from sklearn_wuq._utils.splitting import random_folds
from sklearn_wuq._utils.storage import stored

# The labels speak fully for a row if this many labelled rows are at least as remote.
SUPPORTING_ROWS = 8
# A stretch counts if it is this many standard deviations wide, and has this share of the column's
# distinct values, and `SUPPORTING_ROWS`, on either side. Tails and codes have wide steps anyway.
LEAST_WIDTH, LEAST_SHARE = 0.5, 0.05
# So many rows are plenty to find such stretches.
MOST_ROWS = 2000

# The prior deviation of the slope of a term on the scale of logits is 1. This is that of a term on
# the scale of probabilities: near even odds, logits change four times as fast.
PER_PROBABILITY = 4.0
# The prior deviations of the offsets, among which the evidence chooses.
OFFSET_SCALES = (0.1, 0.4, 2.0)
# The log likelihood that the full weight must earn. A few hundred rows reach half of it by luck.
PRICE = 4.0
# A model that rules the true class out pays as if it had given it this probability.
LEAST_PROBABILITY = 1e-12
# A regression cannot tell probabilities below about this one apart.
RESOLUTION = 0.02
# The rising functions of (class, row) probabilities that a curve is a sum of. The first alone gives
# the model back. Others act on confident and on even odds, on probabilities as small as 1e-100, and
# on familiar rows more than on remote ones. The last is halved for about the remotest twentieth.
CURVES: tuple[Callable[[np.ndarray, np.ndarray], np.ndarray], ...] = (
    lambda proba, _: np.log(proba + 1e-6),
    lambda proba, _: np.log(proba + 1e-2),
    lambda proba, _: PER_PROBABILITY * proba,
    lambda proba, _: -np.log(1 - np.log(proba + 1e-300)),
    lambda proba, surprise: np.log(proba + 1e-2) / (1 + surprise * (surprise / 8)),
)


@stored
@dataclass
class LabelSupport:
    """Where the labelled rows end."""

    n_rows: int
    #: For each empty stretch: its dimension of the points, its middle and half of its width.
    dimensions: np.ndarray
    middles: np.ndarray
    half_widths: np.ndarray

    def hold_back(
        self, corrected: np.ndarray, own: np.ndarray, points: np.ndarray, surprise: np.ndarray
    ) -> None:
        """Move unsupported rows, in place, to the least sure mix of two (class, row) opinions."""
        lacking = np.maximum(1 - self.n_rows / SUPPORTING_ROWS * np.exp(-surprise), 0) ** 2
        if len(self.dimensions):
            depths = 1 - np.abs(points[:, self.dimensions] - self.middles) / self.half_widths
            # The support ends a quarter of the way to the middle.
            lacking = np.maximum(lacking, np.minimum(4 * depths.max(axis=1), 1))
        if len(rows := np.flatnonzero(lacking)):
            start, step = corrected[:, rows], own[:, rows] - corrected[:, rows]
            least_sure = -(start * step).sum(axis=0) / ((step * step).sum(axis=0) + 1e-300)
            corrected[:, rows] += lacking[rows] * least_sure.clip(0, 1) * step


def find_gaps(points: np.ndarray) -> LabelSupport:
    """Take the labelled rows as points."""
    ordered = np.sort(points[:: 1 + len(points) // MOST_ROWS].T, axis=1)
    steps = np.diff(ordered, axis=1)
    below = np.cumsum(steps > 0, axis=1)
    n_distinct = below[:, -1:] + 1
    is_inner = np.minimum(below, n_distinct - below) >= SUPPORTING_ROWS + LEAST_SHARE * n_distinct
    where = np.nonzero(is_inner & (steps > LEAST_WIDTH * ordered.std(axis=1, keepdims=True)))
    return LabelSupport(len(points), where[0], ordered[where] + steps[where] / 2, steps[where] / 2)


@stored
@dataclass
class Correction:
    """Corrects the probabilities of the classes that had labels, and keeps those of the others."""

    #: The positions of those classes.
    labelled: np.ndarray
    #: A slope for each of `CURVES`, and an offset for each class.
    slopes: np.ndarray
    offsets: np.ndarray
    #: It gives a score for each class, and then the smoother's probabilities less `base`.
    kernel: KernelExpansion | None
    weight: float
    base: np.ndarray
    #: The slope of the logarithm of those probabilities.
    log_slope: float
    #: None for a curve alone, which speaks for every row.
    gaps: LabelSupport | None = None

    def __call__(self, proba: np.ndarray, points: np.ndarray, surprise: np.ndarray) -> np.ndarray:
        """Take and return (class, row) probabilities."""
        if not self.weight:
            return proba
        own, total = _among(proba, self.labelled)
        logits = np.empty(own.shape)
        logits[:] = self.offsets[:, None]
        for slope, curve in zip(self.slopes.tolist(), CURVES, strict=True):
            if slope:  # They cannot be negative, so most are often zero.
                logits += slope * curve(own, surprise)
        if self.kernel is not None:
            scores, smooth = self.kernel(points).reshape(2, *own.shape)
            logits += scores + self.log_slope * _log_smooth(smooth + self.base)
        corrected = _mix(proba, self.labelled, softmax(logits) * total, self.weight)
        if self.gaps is not None:
            self.gaps.hold_back(corrected, proba, points, surprise)
        return corrected


class CorrectionFit(NamedTuple):
    """A correction, and what was found on the way to it."""

    correction: Correction
    #: The (class, row) corrected probabilities of the rows, each from fits that left it out.
    held_out: np.ndarray
    #: The number of parameters that the columns were worth, for each class.
    freedom: np.ndarray
    smoother: Smoother | None


def curves(proba: np.ndarray, surprise: np.ndarray) -> np.ndarray:
    """Return the (term, class, row) values of `CURVES`."""
    return np.array([curve(proba, surprise) for curve in CURVES])


def smoother_terms(proba: np.ndarray) -> np.ndarray:
    """Return the (term, class, row) terms for a smoother's probabilities."""
    return np.array([PER_PROBABILITY * proba, _log_smooth(proba)])


def fit_correction(
    proba: np.ndarray,
    points: np.ndarray,
    surprise: np.ndarray,
    labels: RowLabels,
    weights: np.ndarray,
    reads_columns: bool,
    rng: np.random.RandomState,
) -> CorrectionFit:
    """Learn from a model's held-out (class, row) probabilities, and each row's effective weight.

    Unless it `reads_columns`, it is a curve alone, which keeps a monotone model so.
    """
    labelled = np.flatnonzero(labels.shares.any(axis=0))
    (own, total), shares = _among(proba, labelled), labels.shares[:, labelled]
    folds = random_folds(labels.clusters, rng)
    # The smoother looks at the labels afresh, and at the model's mistakes. It is needed most where
    # the model is in doubt, but a little everywhere.
    targets, need = np.array([shares, shares - own.T]), 1.2 - (own * own).sum(axis=0)
    by_folds = folds if np.bincount(labels.clusters).max() > 1 else None
    smoother = fit_smoother(points, targets, weights, need, by_folds, rng)
    freedom = np.full(len(proba), np.nan)
    freedom[labelled] = np.nan if smoother is None else smoother.freedom
    smoother = smoother if reads_columns else None

    # The curve pivots on the model's average, so that a flat one keeps the base rates.
    average = (own @ weights / weights.sum())[:, None]
    pivot = curves(average, np.zeros(1))
    terms = curves(own, surprise) - pivot
    terms[-1] *= reads_columns
    # Where nearly all rows are of one class, a small change in probability is a large one in odds.
    rates = (weights @ shares / weights.sum())[:, None]
    scale = PER_PROBABILITY / np.clip(2 - 2 * np.square(rates).sum(), 1 / (weights.sum() + 1), 1)
    if smoother is not None:
        logs = _log_smooth(smoother.held_out[:1] + rates) - _log_smooth(rates)
        terms = np.concatenate([terms, scale * smoother.held_out, logs])
    start = np.r_[np.eye(len(terms))[0], pivot[0, :, 0]]
    # Half an error more, as in Jeffreys' prior, keeps a lucky sample from making the curve steep.
    counts = shares.T * weights
    padding = 0.5 / (len(weights) * max(len(labelled) - 1, 1))
    coef, checked = _cross_validate(RegressionData(terms, counts + padding), start, folds)
    weight = _earned_weight(own, checked, counts)

    slopes, smooth, offsets = np.split(coef, [len(pivot), len(terms)])
    slopes[-1] *= reads_columns
    offsets = offsets - slopes @ pivot[..., 0]
    gaps = find_gaps(points) if reads_columns else None
    correction = Correction(labelled, slopes, offsets, None, weight, rates, 0.0, gaps)
    if smoother is not None and weight and smooth.any():
        coef, linear, log_slope = smoother.kernel.coef, scale * smooth[:-1], float(smooth[-1])
        correction = replace(
            correction,
            offsets=offsets - linear @ smoother.means - log_slope * _log_smooth(rates[:, 0]),
            kernel=replace(smoother.kernel, coef=np.r_[np.tensordot(linear, coef, 1), coef[0]]),
            base=rates - smoother.means[0, :, None],
            log_slope=log_slope,
        )
    return CorrectionFit(
        correction, _mix(proba, labelled, checked * total, weight), freedom, smoother
    )


def _cross_validate(
    problem: RegressionData, mean: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients, and each fold's probabilities from a fit on the other folds."""
    is_slope = np.arange(len(mean)) < len(problem.terms)
    coef, fits = mean, []
    for scale in OFFSET_SCALES:
        deviation = np.where(is_slope, 1, scale)
        coef, evidence = posterior_mode(problem, mean, deviation, coef)
        fits.append((evidence, coef, deviation))
        if len(fits) > 1 and evidence < fits[-2][0]:
            break
    _, coef, deviation = max(fits, key=lambda fit: fit[0])
    checked = np.empty(problem.counts.shape)
    for fold in np.unique(folds):
        without, _ = posterior_mode(problem.take(folds != fold), mean, deviation, coef)
        checked[:, folds == fold] = predict(without, problem.take(folds == fold).terms)
    return coef, checked


def _earned_weight(own: np.ndarray, checked: np.ndarray, counts: np.ndarray) -> float:
    """Return the weight at which the log likelihood, less its price, is greatest."""
    own, checked = (each[counts > 0] + LEAST_PROBABILITY for each in (own, checked))
    gains, counts = np.maximum(checked / own, LEAST_PROBABILITY) - 1, counts[counts > 0]

    def best(price: float) -> float:
        def slope(weight: float) -> float:
            return float(counts @ (gains / (1 + weight * gains)) - price)

        return 0.0 if slope(0) <= 0 else 1.0 if slope(1) >= 0 else brentq(slope, 0, 1, xtol=1e-9)

    # The price guards against luck, so it falls where the gain is too large to be luck.
    return best(PRICE / max(1, counts @ np.log1p(best(0) * gains) / (2 * PRICE)))


def _log_smooth(proba: np.ndarray) -> np.ndarray:
    """Return the logarithm of a regression's probabilities, which may be below zero.

    The probabilities alone would leave the surest rows no surer than the others.
    """
    return np.asarray(np.log(proba + np.sqrt(proba * proba + RESOLUTION**2)))


def _among(proba: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
    """Return the probabilities given that the label is one of these classes, and that chance."""
    if len(classes) == len(proba):
        return proba, 1.0
    own = proba[classes] + 1e-300
    return own / own.sum(axis=0), own.sum(axis=0)


def _mix(proba: np.ndarray, classes: np.ndarray, other: np.ndarray, weight: float) -> np.ndarray:
    if len(classes) < len(proba):
        other, corrected = proba.copy(), other
        other[classes] = corrected
    return (1 - weight) * proba + weight * other
