"""The debiased, binned L2 calibration error of the stated chance that a label is wrong.

Rows are binned by their stated chance of an error, and each bin is called a level. With w_l the
share of the rows at level l,

    calibration error = sqrt(sum over l of w_l * (error rate at l - mean stated chance at l)^2).

Plugging in the observed error rates would add their sampling variance to each square, so that a
calibrated model would look wrong on few rows. Each square is therefore estimated by a U-statistic:
the mean product of the residuals (error - stated chance) over pairs of distinct rows at that level.
The noise of two distinct rows is independent and cancels, which that of a row with itself does not.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sklearn_wuq._utils.containers import check_weights
from sklearn_wuq._utils.labels import find_errors
from sklearn_wuq._utils.sampling import rate_interval
from sklearn_wuq._utils.typing import Labels

# The edges of the ten levels. They are closest near 0, where a good model has most of its rows.
# Fixed edges, unlike quantiles, compare across models and segments, and need no sorting.
LEVEL_EDGES = np.array([0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 1])


class LevelSums(NamedTuple):
    """Weighted sums over the rows at each level. Each field has shape (n_levels,)."""

    #: The total weight of the rows.
    weight: np.ndarray
    #: The weighted sums of the stated chances, and of the errors.
    stated: np.ndarray
    errors: np.ndarray
    #: The sums of the squared weights: alone, times the error, and times the squared residual.
    weight_squares: np.ndarray
    error_squares: np.ndarray
    residual_squares: np.ndarray

    def calibration_error(self) -> float:
        """Return the root of the unbiased estimate of the mean squared gap.

        That estimate can be negative by chance, and then counts as 0.
        """
        squared_gaps, _ = unbiased_squared_gaps(
            self.weight, self.errors - self.stated, self.weight_squares, self.residual_squares
        )
        mean_squared_gap = (self.weight * squared_gaps).sum() / self.weight.sum()
        return float(np.sqrt(np.maximum(mean_squared_gap, 0)))

    def error_intervals(self, confidence: float) -> np.ndarray:
        """Return a Clopper-Pearson interval for each level's error rate, as (level, end)."""
        sums = np.array([self.errors, self.weight - self.errors])
        squares = np.array([self.error_squares, self.weight_squares - self.error_squares])
        return rate_interval(sums, confidence, squares)


def unbiased_squared_gaps(
    weight: np.ndarray,
    residuals: np.ndarray,
    weight_squares: np.ndarray,
    residual_squares: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate each level's squared gap between its error rate and its stated chance of error.

    The arguments are sums over each level's rows, of the weights and the weighted residuals, and of
    their squares. The estimate is the mean product of residuals over pairs of distinct rows. The
    second result tells which levels have such pairs; the others get an estimate of 0.
    """
    # A sum over pairs of distinct rows is the square of the sum, less the sum of the squares.
    pair_weights = weight**2 - weight_squares
    pair_products = residuals**2 - residual_squares
    has_pairs = pair_weights > 1e-9 * weight_squares
    return pair_products / np.where(has_pairs, pair_weights, np.inf), has_pairs


def calibration_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    uncertainty: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Compute the calibration error of the stated chance that a label is wrong.

    Rows are binned into ten fixed levels of uncertainty. The result is the root of the mean squared
    gap between a level's mean uncertainty and its error rate. It is debiased: the part of that gap
    which sampling noise explains is taken out, so few rows do not make a calibrated model look
    wrong. Lower is better.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples,)
        The predicted labels, before any rejection.
    uncertainty : array-like of shape (n_samples,)
        The stated chance that each label is wrong: total uncertainty under the default measure,
        or one minus a plain classifier's top probability.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows. Their scale does not matter: a heavy row is still one observation.

    Returns
    -------
    float
        From 0 to 1.

    See Also
    --------
    sklearn_wuq.inspection.validation_report : The table by level, and a verdict.
    sklearn_wuq.plot.ReliabilityDisplay : Draw the levels.

    Examples
    --------
    A model claims to err on a tenth of the rows, and errs on three tenths:

    >>> from sklearn_wuq.metrics import calibration_error
    >>> round(calibration_error([0] * 300 + [1] * 700, [1] * 1000, [0.1] * 1000), 2)
    0.2
    """
    return sum_by_level(y_true, y_pred, uncertainty, sample_weight).calibration_error()


def sum_by_level(
    y_true: Labels, y_pred: Labels, uncertainty: ArrayLike, sample_weight: ArrayLike | None
) -> LevelSums:
    """Check the arguments of `calibration_error`, and sum the rows at each level."""
    wrong = find_errors(y_true, y_pred)
    stated = np.asarray(uncertainty, dtype=np.float64)
    # The range check allows for rounding, and fails on NaN.
    if stated.shape != wrong.shape or not (abs(stated - 0.5) <= 0.5 + 1e-6).all():
        raise ValueError(
            f"uncertainty must hold each of the {len(wrong)} rows' chance of an error, from 0 to "
            "1, such as predict_uncertainty(X).total under the default measure."
        )
    weights = check_weights(sample_weight, len(wrong))
    weights = weights / weights.max()
    level = LEVEL_EDGES[1:-1].searchsorted(stated)

    def sum_levels(values: np.ndarray) -> np.ndarray:
        return np.bincount(level, values, len(LEVEL_EDGES) - 1)

    return LevelSums(
        weight=sum_levels(weights),
        stated=sum_levels(weights * stated),
        errors=sum_levels(weights * wrong),
        weight_squares=sum_levels(weights**2),
        error_squares=sum_levels(weights**2 * wrong),
        residual_squares=sum_levels(weights**2 * (wrong - stated) ** 2),
    )
