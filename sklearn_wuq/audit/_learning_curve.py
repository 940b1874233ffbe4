"""The learning curve as users read it, in `audit_.curve`, and as a forecast needs it."""

from dataclasses import dataclass

import numpy as np

from sklearn_wuq.audit._level import Difficulty, curve_weight, exponent
from sklearn_wuq.audit._movement import Movement
from sklearn_wuq.measures._assessment import cheapest

# The reducible error rate of a flexible model falls by this power of the rows for two classes, and
# by a power that grows with the cube root of their number. On real sets, this forecasts better than
# the slope that each one's own curve shows.
ERROR_EXPONENT = 0.3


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
    problem: Difficulty,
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
