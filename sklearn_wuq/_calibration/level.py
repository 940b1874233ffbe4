"""The level of the dispersion: the share of the Brier score that more rows would remove.

If the reducible part of the Brier score falls as n^-b, and a model on r times fewer rows is worse
by the share `movement` (see `_movement.py`), then the reducible share today is

    movement / (r^b - 1).

The exponent b is 1 for a linear model that the labels bear out. A flexible model learns more
slowly the more dimensions d the rows have and the less smooth the truth is, as in the rate
2s / (2s + d) of nonparametric regression. The kernel that suited the labels stands for smoothness.

On few rows that measurement is noisy. It says little of a model that has hardly begun to learn,
whose curve is still flat, and a model that cannot be refitted has none. So it is averaged, on the
log scale, with a prior that was fitted on other problems.
`python -m benchmarks spread_rule` fits the constants.

The learning curve as users read it, in `audit_.curve`, and as a forecast needs it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklearn_wuq._calibration.correction import CorrectionFit
from sklearn_wuq._calibration.learning_curve import Movement, share_by_class
from sklearn_wuq._members.base import Source
from sklearn_wuq._utils.storage import stored
from sklearn_wuq.measures._quantify import cheapest

# Where there are no columns to tell how complex a problem is, it is taken for a middling one.
USUAL_FREEDOM, USUAL_DIMENSIONS, USUAL_ROUGHNESS = 40.0, 6.0, 0.25
# The constants were fitted on problems of up to about so many effective dimensions.
MOST_DIMENSIONS = 25.0
LARGEST_LEVEL = 0.98

# The reducible error rate of a flexible model falls by this power of the rows for two classes, and
# by a power that grows with the cube root of their number. On real sets, this forecasts better than
# the slope that each one's own curve shows.
ERROR_EXPONENT = 0.3


class Constants(NamedTuple):
    """What was fitted on problems with a known truth."""

    #: The prior is exp(offset) * (freedom / rows)^a * dimensions^b * (Brier / chance)^-c.
    offset: float = -2.0
    per_freedom: float = 0.86
    per_dimension: float = 0.87
    per_skill: float = 1.6
    #: It is lower by this on the log scale for a linear model that needs no correction.
    if_linear: float = 1.0
    #: The exponent is 1 / (1 + slowing * sqrt(dimensions * roughness)) for a flexible model.
    slowing: float = 1.2
    #: The curve counts as much as the prior at this many training rows times the Brier skill score.
    even_rows: float = 150.0
    #: The error that the correction itself brings, as a number of parameters fitted to labels.
    correction: float = 1.0


CONSTANTS = Constants()


class ProblemStatistics(NamedTuple):
    """What the held-out rows show of a problem without any refit."""

    #: The effective number of labels.
    n_labels: float
    #: For each class: the smoother's effective number of parameters, and the Brier score as a
    #: share of that of the base rates.
    freedom: np.ndarray
    remaining: np.ndarray
    #: The effective number of dimensions of the rows.
    dimensions: float
    #: The precision of the smoother's kernel.
    roughness: float
    #: The weight of the correction, and whether the model is linear with fewer coefficients than
    #: rows. One with more, as on text, still learns like a flexible model.
    correction_weight: float
    is_linear: bool

    @property
    def flexibility(self) -> float:
        """0 for a linear model that needs no correction, and 1 for a model of any other kind."""
        return self.correction_weight if self.is_linear else 1.0


def describe_problem(
    fit: CorrectionFit, rows: np.ndarray, weights: np.ndarray, source: Source, n_rows: float
) -> ProblemStatistics:
    """Take a fitted correction with its weights, some rows as points, and the model's size."""
    n_features = getattr(source.model, "n_features_in_", 0)
    proba, rates = fit.held_out, fit.held_out @ weights / weights.sum()
    brier, by_chance = (proba * (1 - proba)) @ weights, weights.sum() * rates * (1 - rates)
    return ProblemStatistics(
        n_labels=float(weights.sum()),
        freedom=np.nan_to_num(fit.freedom, nan=USUAL_FREEDOM),
        remaining=share_by_class(brier, by_chance).clip(1e-4, 1),
        dimensions=min(_effective_dimensions(rows, n_features), MOST_DIMENSIONS),
        roughness=USUAL_ROUGHNESS if fit.smoother is None else fit.smoother.prior.precision,
        correction_weight=fit.correction.weight,
        is_linear=source.is_linear and n_features * (len(proba) - 1) < n_rows,
    )


def levels(
    problem: ProblemStatistics, movement: Movement | None, constants: Constants = CONSTANTS
) -> np.ndarray:
    """Return each class's mean dispersion."""
    log_level = np.minimum(_log_prior(problem, constants), 0)
    if movement is not None:
        measured = movement.by_class / (movement.ratio ** exponent(problem, constants) - 1)
        measured += constants.correction * problem.correction_weight / problem.n_labels
        log_level += curve_weight(problem, movement, constants) * (
            np.log(measured.clip(1e-9, 2)) - log_level
        )
    return np.asarray(np.minimum(np.exp(log_level), LARGEST_LEVEL))


def curve_weight(
    problem: ProblemStatistics, movement: Movement, constants: Constants = CONSTANTS
) -> float:
    """Return the weight of the measured level. The prior has the rest."""
    evidence = movement.copies.n_model * (1 - problem.remaining.mean())
    return float(evidence / (evidence + constants.even_rows))


def exponent(problem: ProblemStatistics, constants: Constants = CONSTANTS) -> float:
    """Return the power of the number of rows by which the reducible error falls."""
    hardness = problem.flexibility * np.sqrt(problem.dimensions * problem.roughness)
    return float(1 / (1 + constants.slowing * hardness))


def _log_prior(problem: ProblemStatistics, constants: Constants) -> np.ndarray:
    return np.asarray(
        constants.offset
        + constants.per_freedom * np.log((1 + problem.freedom) / problem.n_labels)
        + constants.per_dimension * np.log(problem.dimensions)
        - constants.per_skill * np.log(problem.remaining)
        - constants.if_linear * (1 - problem.flexibility)
    )


def _effective_dimensions(points: np.ndarray, n_features: int) -> float:
    """Return the participation ratio of the covariance's eigenvalues, (sum l)^2 / sum l^2."""
    centred = points - points.mean(axis=0)
    gram = centred.T @ centred if len(centred) > centred.shape[1] else centred @ centred.T
    if not gram.any():
        return max(n_features, USUAL_DIMENSIONS)  # Words and other sparse columns give no points.
    return float(np.trace(gram) ** 2 / np.vdot(gram, gram))


@stored
@dataclass
class LearningCurve:
    """How a model's error falls with its training rows."""

    #: The number of the model's training rows.
    n_rows: int
    #: The training rows of the small copies, and of the models behind the held-out predictions.
    sizes: tuple[int, int]
    #: Their error rates on held-out rows or, under `costs`, their mean costs.
    errors: tuple[float, float]
    costs: np.ndarray | None
    #: The reducible part of the error falls as the number of rows to the power -exponent.
    exponent: float
    #: The weight of the curve in the split. A prior has the rest.
    weight: float
    #: If the model keeps its own labels, the most of their errors that more rows could remove.
    reducible_share: float


def describe_curve(
    movement: Movement,
    problem: ProblemStatistics,
    shares: np.ndarray,
    weights: np.ndarray,
    proba: np.ndarray,
    keeps_labels: bool,
    costs: np.ndarray | None,
) -> LearningCurve:
    """Take the held-out rows' labels and weights, and the (row, class) `proba` that label them.

    A model that keeps its own labels keeps the errors of its form, even if the audit sees through
    them. So its own probabilities decide how much is left to learn, and how fast.
    """
    is_linear = keeps_labels and problem.is_linear
    power = 1.0 if is_linear else exponent(problem)
    share = movement.of_model / (movement.ratio**power - 1) if keeps_labels else 1.0
    losses = shares @ (1 - np.eye(shares.shape[1]) if costs is None else costs)

    def error(proba: np.ndarray, places: np.ndarray, weights: np.ndarray) -> float:
        return float(np.average(losses[places, cheapest(proba, costs)], weights=weights))

    copies = movement.copies
    small = copies.proba if keeps_labels else movement.corrected
    return LearningCurve(
        n_rows=copies.n_model,
        sizes=(copies.n_small, copies.n_held_out),
        errors=(
            error(small, copies.places, movement.weights),
            error(proba, np.arange(len(proba)), weights),
        ),
        costs=costs,
        exponent=1.0 if is_linear else min(ERROR_EXPONENT * (shares.shape[1] / 2) ** (1 / 3), 1),
        weight=curve_weight(problem, movement),
        reducible_share=min(share, 1.0),
    )
