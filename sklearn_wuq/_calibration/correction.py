"""Probability calibration by stacking: a monotone map of the model's output, plus a kernel term.

For the model's probabilities p and a row's point x, the corrected probabilities are

    logits[k] = offsets[k] + sum_j slopes[j] * CURVES[j](p[k], surprise) + smooth function of x
    corrected = (1 - weight) * p + weight * softmax(logits)

With the first curve alone, log p, this is temperature scaling with a bias for each class. The
other curves let the map bend. All of them rise and no slope is negative, so the curves keep the
order of the classes. The offsets and the smooth function may change it. The smooth function is made
from kernel ridge regressions of the labels and of the model's residuals on x (`smoother.py`), whose
held-out predictions enter as further terms.

The coefficients are the posterior mode of a multinomial regression (`regression.py`), under a
normal prior that is centred on the model itself. The scale of the offsets' prior is chosen by
empirical Bayes. The mixing weight maximises the cross-validated log likelihood, less a penalty, so
the model is left as it is unless the labels speak against it.

A regression can only extrapolate where no labelled row is near. There the correction may make a
row less certain than the model is, but not more; see `LabelSupport`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from sklearn_wuq._calibration.labels import RowLabels
from sklearn_wuq._calibration.regression import RegressionData, posterior_mode, predict, softmax
from sklearn_wuq._calibration.smoother import KernelExpansion, SmootherFit, fit_smoother
from sklearn_wuq._utils.splitting import random_folds
from sklearn_wuq._utils.storage import stored

# Every slope has a prior standard deviation of 1, which suits a term on the scale of logits. A
# term on the scale of probabilities is multiplied by this, the slope of the logit at even odds.
LOGITS_PER_PROBABILITY = 4.0
# The rising functions of which the calibration map is a sum. Each takes (class, row) probabilities
# and the rows' surprise. A stored `Correction` has one slope for each, in this order.
CURVES: tuple[Callable[[np.ndarray, np.ndarray], np.ndarray], ...] = (
    # With a slope of 1, this one alone gives the model back.
    lambda proba, _: np.log(proba + 1e-6),
    # This one is flat below about 0.01, so it can temper confident predictions.
    lambda proba, _: np.log(proba + 1e-2),
    # This one acts mostly near even odds.
    lambda proba, _: LOGITS_PER_PROBABILITY * proba,
    # This one still tells apart probabilities as small as 1e-100.
    lambda proba, _: -np.log(1 - np.log(proba + 1e-300)),
    # This one trusts the model less on remote rows: half as much at about the remotest twentieth.
    lambda proba, surprise: np.log(proba + 1e-2) / (1 + surprise * (surprise / 8)),
)
# The prior standard deviations of the offsets, among which the evidence chooses. They range from a
# model whose base rates are nearly right to one whose odds are off several times.
OFFSET_DEVIATIONS = (0.1, 0.4, 2.0)
# The penalty on a mixing weight of 1, in units of log likelihood. A few hundred rows can gain half
# of it by luck.
WEIGHT_PENALTY = 4.0
# This is added to a probability in a log loss, so that ruling out the true class has a finite cost.
LEAST_PROBABILITY = 1e-12
# The smoother is a least-squares fit, and cannot tell apart probabilities below about this one.
SMOOTHER_RESOLUTION = 0.02

# The correction applies in full to a row if at least this many labelled rows are as remote.
SUPPORTING_ROWS = 8
# An empty stretch of a column counts if it is this many standard deviations wide, and if on each
# side lie this share of the column's distinct values plus `SUPPORTING_ROWS`. The second condition
# excludes tails and columns of codes, which have wide steps anyway.
LEAST_STRETCH_WIDTH, LEAST_SHARE_BESIDE_STRETCH = 0.5, 0.05


@stored
@dataclass
class LabelSupport:
    """The region that the labelled rows cover, outside of which the correction extrapolates.

    A row lies outside if it is more remote than nearly all labelled rows, or if it falls in a wide
    empty stretch in the middle of one column. A distance over all columns would miss the second
    kind, since the other columns drown it.
    """

    #: The number of labelled rows.
    n_rows: int
    #: For each empty stretch: its dimension of the points, its middle and half of its width.
    dimensions: np.ndarray
    middles: np.ndarray
    half_widths: np.ndarray

    def depth_in_stretches(self, points: np.ndarray) -> np.ndarray | None:
        """Return how far each point is inside an empty stretch, from 0 to 1, if there are any.

        It is 1 from a quarter of the way between a stretch's edge and its middle.
        """
        if not len(self.dimensions):
            return None
        depths = 1 - np.abs(points[:, self.dimensions] - self.middles) / self.half_widths
        return np.asarray((4 * depths.max(axis=1)).clip(0, 1))

    def limit_certainty(
        self,
        corrected: np.ndarray,
        model_proba: np.ndarray,
        points: np.ndarray,
        surprise: np.ndarray,
    ) -> None:
        """Take back, in place, the certainty that the correction added outside the support.

        Both sets of probabilities are (class, row). A row that is wholly outside gets the least
        certain mixture of the two, which is the one with the smallest sum of squares. A row near
        the edge moves part of the way there.
        """
        # How far outside each row is, from 0 to 1. About n_rows * exp(-surprise) labelled rows are
        # at least as remote as it is.
        outside = np.maximum(1 - self.n_rows / SUPPORTING_ROWS * np.exp(-surprise), 0) ** 2
        if (depth := self.depth_in_stretches(points)) is not None:
            outside = np.maximum(outside, depth)
        rows = np.flatnonzero(outside)
        if len(rows):
            start = corrected[:, rows]
            step = model_proba[:, rows] - start
            least_certain = -(start * step).sum(axis=0) / ((step * step).sum(axis=0) + 1e-300)
            corrected[:, rows] += outside[rows] * least_certain.clip(0, 1) * step


@stored
@dataclass
class Correction:
    """A fitted calibration map, as given in this module's docstring.

    It acts only among the classes that had held-out labels. Any other class keeps the probability
    that the model gave it.
    """

    #: The positions of the classes that had labels. "Class" below means one of these.
    labelled: np.ndarray
    #: A slope for each of `CURVES`, and an offset for each class.
    slopes: np.ndarray
    offsets: np.ndarray
    #: The smooth function of the points, if it is used. It has two outputs for each class: first a
    #: term of the logit, and then the smoother's estimate of the probability less `base`.
    kernel: KernelExpansion | None
    #: The share of the recalibrated probabilities in the mixture with the model's own.
    weight: float
    #: Shape (class, 1): the intercepts of the smoother's probabilities.
    base: np.ndarray
    #: The slope of the logarithm of the smoother's probabilities.
    log_slope: float
    #: Where the labelled rows end. It has nothing to do with missing cells. None if the correction
    #: does not read the columns, and so holds for every row.
    gaps: LabelSupport | None = None

    def __call__(self, proba: np.ndarray, points: np.ndarray, surprise: np.ndarray) -> np.ndarray:
        """Return the corrected probabilities for the model's. Both are (class, row)."""
        if not self.weight:
            return proba
        conditional, total = _condition_on(proba, self.labelled)
        logits = np.empty(conditional.shape)
        logits[:] = self.offsets[:, None]
        for slope, curve in zip(self.slopes.tolist(), CURVES, strict=True):
            if slope:  # Slopes are bounded at zero, and most of them often end there.
                logits += slope * curve(conditional, surprise)
        if self.kernel is not None:
            linear, smoothed = self.kernel(points).reshape(2, *conditional.shape)
            logits += linear + self.log_slope * _soft_log(smoothed + self.base)
        corrected = _mix(proba, self.labelled, softmax(logits) * total, self.weight)
        if self.gaps is not None:
            self.gaps.limit_certainty(corrected, proba, points, surprise)
        return corrected


class CorrectionFit(NamedTuple):
    """A fitted correction, with the by-products from which the dispersion is estimated."""

    correction: Correction
    #: Shape (class, row): the corrected probabilities of the labelled rows, in cross-validation.
    held_out: np.ndarray
    #: For each class, the smoother's effective degrees of freedom, or NaN if it has none.
    freedom: np.ndarray
    #: None if the smoother could not be fitted, or if the correction may not read the columns.
    smoother: SmootherFit | None


def fit_correction(
    proba: np.ndarray,
    points: np.ndarray,
    surprise: np.ndarray,
    labels: RowLabels,
    weights: np.ndarray,
    reads_columns: bool,
    rng: np.random.RandomState,
) -> CorrectionFit:
    """Fit the correction to a model's held-out (class, row) probabilities.

    `weights` holds the number of independent labels that each row is worth. Unless `reads_columns`
    is true, the correction is a function of the probabilities alone, which keeps a model with
    monotonic constraints monotone.
    """
    labelled = np.flatnonzero(labels.shares.any(axis=0))
    conditional, total = _condition_on(proba, labelled)
    shares = labels.shares[:, labelled]
    folds = random_folds(labels.clusters, rng)

    # 1. Regress the labels and the model's residuals on the points. The smoother is needed most
    # where the model is uncertain, but a little everywhere: the importance is 0.2 plus the Gini
    # impurity. It is fitted even if it may not be used, since the level needs its freedom.
    targets = np.array([shares, shares - conditional.T])
    importance = 1.2 - (conditional * conditional).sum(axis=0)
    has_clusters = np.bincount(labels.clusters).max() > 1
    smoother_folds = folds if has_clusters else None
    smoother = fit_smoother(points, targets, weights, importance, smoother_folds, rng)
    freedom = np.full(len(proba), np.nan)
    freedom[labelled] = np.nan if smoother is None else smoother.freedom
    smoother = smoother if reads_columns else None

    # 2. Build the terms. The curves are centred at the model's average probabilities, so that
    # flattening them leaves the base rates as they are.
    average = (conditional @ weights / weights.sum())[:, None]
    pivot = curve_terms(average, np.zeros(1))
    terms = curve_terms(conditional, surprise) - pivot
    terms[-1] *= reads_columns  # The last curve reads them through the surprise.
    # The smoother's terms are scaled by the slope of the logit at the base rates. Where nearly all
    # rows are of one class, a small change in probability is a large one in odds.
    base_rates = (weights @ shares / weights.sum())[:, None]
    balance = np.clip(2 - 2 * np.square(base_rates).sum(), 1 / (weights.sum() + 1), 1)
    logit_scale = LOGITS_PER_PROBABILITY / balance
    if smoother is not None:
        log_term = _soft_log(smoother.held_out[:1] + base_rates) - _soft_log(base_rates)
        terms = np.concatenate([terms, logit_scale * smoother.held_out, log_term])

    # 3. Fit the regression and the mixing weight. The prior mean gives the model back. Adding half
    # an error in all, as in Jeffreys' prior, keeps a lucky sample from making the map steep.
    prior_mean = np.r_[np.eye(len(terms))[0], pivot[0, :, 0]]
    counts = shares.T * weights
    pseudo_count = 0.5 / (len(weights) * max(len(labelled) - 1, 1))
    data = RegressionData(terms, counts + pseudo_count)
    coef, cross_validated = _fit_and_cross_validate(data, prior_mean, folds)
    weight = _mixing_weight(conditional, cross_validated, counts)

    # 4. Store the fit in the form that predicts fastest, with all constants in the offsets.
    slopes, smoother_slopes, offsets = np.split(coef, [len(CURVES), len(terms)])
    slopes[-1] *= reads_columns
    offsets = offsets - slopes @ pivot[..., 0]
    support = _fit_label_support(points) if reads_columns else None
    correction = Correction(labelled, slopes, offsets, None, weight, base_rates, 0.0, support)
    if smoother is not None and weight and smoother_slopes.any():
        linear_slopes, log_slope = logit_scale * smoother_slopes[:-1], float(smoother_slopes[-1])
        correction = _with_smoother(correction, smoother, linear_slopes, log_slope, base_rates)
    held_out = _mix(proba, labelled, cross_validated * total, weight)
    return CorrectionFit(correction, held_out, freedom, smoother)


def _condition_on(proba: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
    """Return (class, row) probabilities given that the label is in `classes`, and that chance."""
    if len(classes) == len(proba):
        return proba, 1.0
    selected = proba[classes] + 1e-300
    return selected / selected.sum(axis=0), selected.sum(axis=0)


def curve_terms(proba: np.ndarray, surprise: np.ndarray) -> np.ndarray:
    """Return the (term, class, row) values of `CURVES` at (class, row) probabilities."""
    return np.array([curve(proba, surprise) for curve in CURVES])


def smoother_terms(proba: np.ndarray) -> np.ndarray:
    """Return a linear and a logarithmic (term, class, row) term for a smoother's probabilities."""
    return np.array([LOGITS_PER_PROBABILITY * proba, _soft_log(proba)])


def _soft_log(proba: np.ndarray) -> np.ndarray:
    """Return a logarithm that also takes a smoother's estimates at or below zero.

    Up to a constant, it is arcsinh(proba / SMOOTHER_RESOLUTION). A linear term alone would leave
    the most certain rows hardly more certain than the others.
    """
    return np.asarray(np.log(proba + np.sqrt(proba * proba + SMOOTHER_RESOLUTION**2)))


def _fit_and_cross_validate(
    data: RegressionData, prior_mean: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients for all rows, and cross-validated (class, row) probabilities."""
    # Empirical Bayes: widen the offsets' prior until the evidence falls.
    is_slope = np.arange(len(prior_mean)) < len(data.terms)
    coef, fits = prior_mean, []
    for offset_deviation in OFFSET_DEVIATIONS:
        prior_deviation = np.where(is_slope, 1, offset_deviation)
        coef, evidence = posterior_mode(data, prior_mean, prior_deviation, start=coef)
        fits.append((evidence, coef, prior_deviation))
        if len(fits) > 1 and evidence < fits[-2][0]:
            break
    _, coef, prior_deviation = max(fits, key=lambda fit: fit[0])

    cross_validated = np.empty(data.counts.shape)
    for fold in np.unique(folds):
        in_fold = folds == fold
        fold_coef, _ = posterior_mode(data.take(~in_fold), prior_mean, prior_deviation, start=coef)
        cross_validated[:, in_fold] = predict(fold_coef, data.take(in_fold).terms)
    return coef, cross_validated


def _mixing_weight(model_proba: np.ndarray, recalibrated: np.ndarray, counts: np.ndarray) -> float:
    """Return the weight w in [0, 1] that maximises the penalised log likelihood of the mixture,

        sum(counts * log((1 - w) * model_proba + w * recalibrated)) - penalty * w.

    All three arrays are (class, row). The function is concave, so the maximum is at an end or at
    the root of the derivative.
    """
    is_observed = counts > 0
    before = model_proba[is_observed] + LEAST_PROBABILITY
    after = recalibrated[is_observed] + LEAST_PROBABILITY
    relative_gains = np.maximum(after / before, LEAST_PROBABILITY) - 1
    counts = counts[is_observed]

    def best_weight(penalty: float) -> float:
        def derivative(weight: float) -> float:
            return float(counts @ (relative_gains / (1 + weight * relative_gains)) - penalty)

        if derivative(0) <= 0:
            return 0.0
        if derivative(1) >= 0:
            return 1.0
        return brentq(derivative, 0, 1, xtol=1e-9)

    # The penalty guards against luck, so it falls where the gain is too large to be luck.
    unpenalised_gain = counts @ np.log1p(best_weight(0) * relative_gains)
    return best_weight(WEIGHT_PENALTY / max(1, unpenalised_gain / (2 * WEIGHT_PENALTY)))


def _fit_label_support(points: np.ndarray) -> LabelSupport:
    """Find the wide empty stretches in each dimension of the labelled (row, dimension) points."""
    ordered = np.sort(points.T, axis=1)
    widths = np.diff(ordered, axis=1)
    # For each step between neighbouring values, count the distinct values on its sparser side.
    n_below = np.cumsum(widths > 0, axis=1)
    n_distinct = n_below[:, -1:] + 1
    n_beside = np.minimum(n_below, n_distinct - n_below)
    is_inner = n_beside >= SUPPORTING_ROWS + LEAST_SHARE_BESIDE_STRETCH * n_distinct
    is_wide = widths > LEAST_STRETCH_WIDTH * ordered.std(axis=1, keepdims=True)
    stretches = np.nonzero(is_inner & is_wide)
    half_widths = widths[stretches] / 2
    return LabelSupport(len(points), stretches[0], ordered[stretches] + half_widths, half_widths)


def _with_smoother(
    correction: Correction,
    smoother: SmootherFit,
    linear_slopes: np.ndarray,
    log_slope: float,
    base_rates: np.ndarray,
) -> Correction:
    """Add the smoother's terms to a correction, as a single kernel expansion.

    The linear terms of both targets are summed into one output for each class. The logarithmic
    term needs the smoother's probabilities themselves, which are a second output.
    """
    coef = smoother.kernel.coef
    offsets = correction.offsets - linear_slopes @ smoother.means
    return replace(
        correction,
        offsets=offsets - log_slope * _soft_log(base_rates[:, 0]),
        kernel=replace(smoother.kernel, coef=np.r_[np.tensordot(linear_slopes, coef, 1), coef[0]]),
        base=base_rates - smoother.means[0, :, None],
        log_slope=log_slope,
    )


def _mix(
    proba: np.ndarray, classes: np.ndarray, recalibrated: np.ndarray, weight: float
) -> np.ndarray:
    """Mix (class, row) probabilities with recalibrated ones, which cover only these `classes`."""
    if len(classes) < len(proba):
        all_classes = proba.copy()
        all_classes[classes] = recalibrated
        recalibrated = all_classes
    return (1 - weight) * proba + weight * recalibrated
