"""The learning curve in error rates, as `audit_.curve` shows it and a forecast extrapolates it.

It restates the measurement of `learning_curve.py`. Its exponent is for error rates and serves only
forecasts. It is not the exponent b of `level.py`, which sets the width of the distribution.
"""

from dataclasses import dataclass

import numpy as np

from sklearn_wuq._calibration.learning_curve import Movement
from sklearn_wuq._calibration.level import ProblemStatistics, brier_exponent, curve_weight
from sklearn_wuq._utils.storage import stored
from sklearn_wuq.measures._quantify import cheapest_labels

# In a forecast, the reducible error rate of a flexible model falls by this power of the rows for
# two classes. The power grows with the cube root of the number of classes. On real data sets, this
# forecasts better than the slope that each one's own curve shows.
ERROR_EXPONENT = 0.3


@stored
@dataclass
class LearningCurve:
    """A model's error at two training sizes, and the power law by which it is extrapolated.

    A fitted `UncertaintyClassifier` has one as ``audit_.curve``, if it could be measured.

    Attributes
    ----------
    n_rows : int
        The number of rows that the model was trained on.
    sizes : tuple of two int
        The training sizes of the small copies, and of the models behind the held-out predictions.
    errors : tuple of two float
        The error rates on held-out rows at those sizes. If there are `costs`, the mean costs.
    costs : ndarray of shape (n_classes, n_classes) or None
        The cost of each predicted class (column) for each true class (row), if costs are in use.
    exponent : float
        The reducible part of the error falls as ``n_rows ** -exponent``.
    weight : float
        The weight of this curve in the split between noise and ignorance, from 0 to 1. A prior
        that was fitted on other problems has the rest.
    reducible_share : float
        If the wrapped model's own labels are kept, the largest share of their errors that more
        rows could remove. Otherwise 1.
    """

    n_rows: int
    sizes: tuple[int, int]
    errors: tuple[float, float]
    costs: np.ndarray | None
    exponent: float
    weight: float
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
    """Return the learning curve in error rates, or in mean costs if there are `costs`.

    `shares` holds the (row, class) labels of the held-out rows, and `proba` the (row, class)
    probabilities from which their predicted labels are chosen.

    A model that keeps its own labels keeps the errors of its functional form, even if the audit
    corrects its probabilities. So its own probabilities decide how much is left to learn, and how
    fast.
    """
    n_classes, copies = shares.shape[1], movement.copies
    is_linear = keeps_labels and problem.is_linear
    error_exponent = 1.0 if is_linear else min(ERROR_EXPONENT * (n_classes / 2) ** (1 / 3), 1)
    reducible_share = 1.0
    if keeps_labels:
        power = 1.0 if is_linear else brier_exponent(problem)
        reducible_share = min(movement.of_model / (movement.size_ratio**power - 1), 1.0)

    # Shape (row, class): the mean loss of predicting each class for each row.
    losses = shares @ (1 - np.eye(n_classes) if costs is None else costs)

    def mean_loss(proba: np.ndarray, places: np.ndarray, weights: np.ndarray) -> float:
        return float(np.average(losses[places, cheapest_labels(proba, costs)], weights=weights))

    small_proba = copies.proba if keeps_labels else movement.corrected
    return LearningCurve(
        n_rows=copies.n_model,
        sizes=(copies.n_small, copies.n_held_out),
        errors=(
            mean_loss(small_proba, copies.places, movement.weights),
            mean_loss(proba, np.arange(len(proba)), weights),
        ),
        costs=costs,
        exponent=error_exponent,
        weight=curve_weight(problem, movement),
        reducible_share=reducible_share,
    )
