"""Power-law extrapolation of the learning curve, shrunk towards a prior from other problems.

It estimates the *level*: the share of each class's Brier score that unlimited rows would remove.
Suppose that this reducible part falls as n^-b with the training size n, and that a model on r times
fewer rows is worse by the share `movement` (see `learning_curve.py`). The reducible share is then

    movement / (r^b - 1).

Two sizes cannot also give the exponent b. It is 1, the parametric rate, for a linear model that the
labels bear out. A flexible model learns more slowly the more dimensions d the rows have and the
lower the smoothness s of the truth is, as in the rate 2s / (2s + d) of nonparametric regression.
The width of the kernel that suited the labels stands for the smoothness.

On few rows the measurement is noisy. It says little of a model that has hardly begun to learn,
whose curve is still flat, and a model that cannot be refitted has no curve. So the measurement is
averaged, on the log scale, with a prior: a log-linear regression on a few statistics of the
problem. `python -m benchmarks spread_rule` fits the constants of both.

The level is then used as the dispersion of `dispersion.py`, which is a share of the Hellinger
variance and not of the plain one. That is an approximation: for two classes and a small dispersion,
the Brier share is 8 p (1 - p) times as large, which averages between 1 and 2 over uncertain rows.
The constants were fitted to the resulting epistemic uncertainty, and so absorb the usual factor.
"""

from typing import NamedTuple

import numpy as np

from sklearn_wuq._calibration.correction import CorrectionFit
from sklearn_wuq._calibration.learning_curve import Movement, pooled_ratios
from sklearn_wuq._members.base import Source

# The `ProblemStatistics` of a middling problem, which stand in where no columns can be read.
USUAL_FREEDOM, USUAL_DIMENSIONS, USUAL_ROUGHNESS = 40.0, 6.0, 0.25
# A cap on the effective dimensions. The constants were fitted on problems of up to about so many.
MOST_DIMENSIONS = 25.0
# A cap on the level, which keeps its odds finite.
LARGEST_LEVEL = 0.98


class LevelConstants(NamedTuple):
    """The coefficients of the level's formulas, fitted on problems whose truth is known.

    In terms of the `ProblemStatistics`, the logarithm of the prior level is

        offset + per_freedom * log((1 + freedom) / n_labels) + per_dimension * log(dimensions)
               - per_skill * log(relative_brier) - if_linear * (1 - flexibility).
    """

    offset: float = -2.0
    per_freedom: float = 0.86
    per_dimension: float = 0.87
    per_skill: float = 1.6
    if_linear: float = 1.0
    #: The exponent b is 1 / (1 + slowing * flexibility * sqrt(dimensions * roughness)).
    slowing: float = 1.2
    #: The measurement counts as much as the prior when the number of training rows times the Brier
    #: skill score is this large.
    even_rows: float = 150.0
    #: The estimation error that the correction itself adds, as a number of fitted parameters.
    correction: float = 1.0


CONSTANTS = LevelConstants()


class ProblemStatistics(NamedTuple):
    """Measures of how hard a problem is to learn, which need no refit of the model."""

    #: The effective number of held-out labels, counted as if the classes were equally common: where
    #: one class is rare, most labels say little about the odds.
    n_labels: float
    #: For each class, the smoother's effective degrees of freedom.
    freedom: np.ndarray
    #: For each class, the expected Brier score over that of the base rates: 1 less the skill score.
    relative_brier: np.ndarray
    #: The effective number of dimensions of the points.
    dimensions: float
    #: The precision of the smoother's kernel, which is higher where the truth varies faster.
    roughness: float
    #: The mixing weight of the correction.
    correction_weight: float
    #: Whether the model is linear, with fewer coefficients than rows. One with more, as on text,
    #: still learns like a flexible model.
    is_linear: bool

    @property
    def flexibility(self) -> float:
        """From 0 for a linear model that needs no correction, to 1 for a model of another kind."""
        return self.correction_weight if self.is_linear else 1.0


def levels(
    problem: ProblemStatistics, movement: Movement | None, constants: LevelConstants = CONSTANTS
) -> np.ndarray:
    """Return each class's level: the prior's, averaged with the measured one if there is any."""
    log_level = np.minimum(_log_prior_level(problem, constants), 0)
    if movement is not None:
        exponent = brier_exponent(problem, constants)
        measured = movement.by_class / (movement.size_ratio**exponent - 1)
        measured += constants.correction * problem.correction_weight / problem.n_labels
        weight = curve_weight(problem, movement, constants)
        log_level += weight * (np.log(measured.clip(1e-9, 2)) - log_level)
    return np.asarray(np.minimum(np.exp(log_level), LARGEST_LEVEL))


def _log_prior_level(problem: ProblemStatistics, constants: LevelConstants) -> np.ndarray:
    """Return the logarithm of each class's prior level."""
    return np.asarray(
        constants.offset
        + constants.per_freedom * np.log((1 + problem.freedom) / problem.n_labels)
        + constants.per_dimension * np.log(problem.dimensions)
        - constants.per_skill * np.log(problem.relative_brier)
        - constants.if_linear * (1 - problem.flexibility)
    )


def brier_exponent(problem: ProblemStatistics, constants: LevelConstants = CONSTANTS) -> float:
    """Return the exponent b with which the reducible Brier score falls as n^-b."""
    hardness = problem.flexibility * np.sqrt(problem.dimensions * problem.roughness)
    return float(1 / (1 + constants.slowing * hardness))


def curve_weight(
    problem: ProblemStatistics, movement: Movement, constants: LevelConstants = CONSTANTS
) -> float:
    """Return the weight of the measured level. It grows with the model's rows and its skill."""
    evidence = movement.copies.n_model * (1 - problem.relative_brier.mean())
    return float(evidence / (evidence + constants.even_rows))


def describe_problem(
    fit: CorrectionFit, points: np.ndarray, weights: np.ndarray, source: Source, n_rows: float
) -> ProblemStatistics:
    """Compute the statistics that `levels` needs, from a fitted correction.

    `weights` holds the effective weights of all held-out rows, while `points` may be those of a
    subsample. `n_rows` is the number of the model's training rows.
    """
    n_features = getattr(source.model, "n_features_in_", 0)
    proba = fit.held_out
    base_rates = proba @ weights / weights.sum()
    brier = (proba * (1 - proba)) @ weights
    base_rate_brier = weights.sum() * base_rates * (1 - base_rates)
    return ProblemStatistics(
        n_labels=float(max(base_rate_brier.sum() / (1 - 1 / len(proba)), 1)),
        freedom=np.nan_to_num(fit.freedom, nan=USUAL_FREEDOM),
        relative_brier=pooled_ratios(brier, base_rate_brier).clip(1e-4, 1),
        dimensions=min(_effective_dimensions(points, n_features), MOST_DIMENSIONS),
        roughness=USUAL_ROUGHNESS if fit.smoother is None else fit.smoother.basis.precision,
        correction_weight=fit.correction.weight,
        is_linear=source.is_linear and n_features * (len(proba) - 1) < n_rows,
    )


def _effective_dimensions(points: np.ndarray, n_features: int) -> float:
    """Return the participation ratio (sum e)^2 / sum e^2 of the covariance's eigenvalues e."""
    centred = points - points.mean(axis=0)
    # Both Gram matrices have the same non-zero eigenvalues, so the smaller one is taken.
    gram = centred.T @ centred if len(centred) > centred.shape[1] else centred @ centred.T
    if not gram.any():
        return max(n_features, USUAL_DIMENSIONS)  # Words and other sparse columns give no points.
    return float(np.trace(gram) ** 2 / np.vdot(gram, gram))
