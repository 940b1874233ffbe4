"""The stated chance of an error against the errors that were made."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sklearn_wuq._utils.containers import check_weights
from sklearn_wuq._utils.labels import find_errors
from sklearn_wuq._utils.sampling import rate_interval
from sklearn_wuq._utils.typing import Labels

# The edges of the levels. Fixed ones compare across models and segments, and need no sorting.
EDGES = np.array([0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 1])


class Levels(NamedTuple):
    """Sums over the rows at each level of stated uncertainty, which is the last axis."""

    #: The weight of the rows.
    rows: np.ndarray
    #: The weighted sums of the stated chances and of the errors.
    stated: np.ndarray
    errors: np.ndarray
    #: The sums of the squared weights: alone, times the error, and times the squared residual.
    squares: np.ndarray
    error_squares: np.ndarray
    residual_squares: np.ndarray

    def interval(self, confidence: float) -> np.ndarray:
        """Return an interval for the error rate at each level."""
        sums = np.array([self.errors, self.rows - self.errors])
        squares = np.array([self.error_squares, self.squares - self.error_squares])
        return rate_interval(sums, confidence, squares)

    def squared_gap(self) -> np.ndarray:
        """Return an unbiased estimate of the mean squared gap between stated and real rates.

        It averages the product of the residuals over pairs of distinct rows at one level. Their
        noise is independent and cancels, which that of a row with itself would not.
        """
        pairs = self.rows**2 - self.squares
        products = (self.errors - self.stated) ** 2 - self.residual_squares
        gaps = products / np.where(pairs > 1e-9 * self.squares, pairs, np.inf)
        return np.asarray((self.rows * gaps).sum(axis=-1) / self.rows.sum(axis=-1))

    def calibration_error(self) -> np.ndarray:
        """Return the root of that estimate, or 0 where it is negative."""
        return np.asarray(np.sqrt(np.maximum(self.squared_gap(), 0)))


def sum_by_level(errors: np.ndarray, stated: np.ndarray, weights: np.ndarray) -> Levels:
    """Return the sums as one group of shape (1, level)."""
    levels, ones = EDGES[1:-1].searchsorted(stated), np.ones(len(stated))
    terms = [weights * term for term in (ones, stated, errors)]
    terms += [weights**2 * term for term in (ones, errors, (errors - stated) ** 2)]
    return Levels(*(np.bincount(levels, term, len(EDGES) - 1)[None] for term in terms))


def checked_levels(y_true: Labels, y_pred: Labels, uncertainty: Any, sample_weight: Any) -> Levels:
    """Return the sums for a user's labels and chances of an error, as one group."""
    wrong, stated = find_errors(y_true, y_pred), np.asarray(uncertainty, dtype=np.float64)
    if stated.shape != wrong.shape or not (abs(stated - 0.5) <= 0.5 + 1e-6).all():
        raise ValueError(
            f"uncertainty must hold each of the {len(wrong)} rows' chance of an error, from 0 to "
            "1, such as predict_uncertainty(X).total under the default measure."
        )
    weights = check_weights(sample_weight, len(wrong))
    return sum_by_level(wrong, stated, weights / weights.max())


def calibration_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    uncertainty: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return how far the stated chance of an error is from the real one. Lower is better.

    Rows are grouped into ten levels of uncertainty. The result is the root of the mean squared gap
    between a level's mean uncertainty and its error rate. The part of that gap which chance
    explains is taken out, so few rows do not make a truthful model look wrong.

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
    return float(checked_levels(y_true, y_pred, uncertainty, sample_weight).calibration_error()[0])
