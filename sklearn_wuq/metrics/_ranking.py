"""Metrics of the order in which uncertainty would reject rows.

Errors counted along increasing uncertainty, with ties kept together.
"""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import digamma
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import auc

from sklearn_wuq._utils.containers import check_weights
from sklearn_wuq._utils.labels import find_errors
from sklearn_wuq._utils.validation import check_share

# Scores this close, relative to their scale, differ only by rounding.
TIE = 1e-13


class Tally(NamedTuple):
    """Weight of all rows and of the errors, from 0 and then up to each distinct score."""

    rows: np.ndarray
    errors: np.ndarray
    scores: np.ndarray
    lightest: float

    def aurc(self) -> float:
        """Return the error rate of the k surest rows, averaged over k."""
        rows, errors, _, lightest = self
        rates = np.diff(errors) / np.maximum(np.diff(rows), lightest)
        # Within a tie, errors grow linearly in k, so the sum of errors / k has a closed form.
        harmonic = np.diff(digamma(rows / max(lightest, 1e-18 * rows[-1]) + 1))
        return float((errors[-1] + (errors[:-1] - rates * rows[:-1]) @ harmonic) / rows[-1])


def risk_coverage_curve(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    uncertainty: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the error rate among accepted rows, at every threshold.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples,)
        The predicted labels, before any rejection.
    uncertainty : array-like of shape (n_samples,)
        Higher means less sure. Tied rows count as the average over their orders.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows.

    Returns
    -------
    coverage : ndarray of shape (n_thresholds,)
        The share of rows at or below each threshold, rising to 1.
    risk : ndarray of shape (n_thresholds,)
        The error rate among those rows.
    thresholds : ndarray of shape (n_thresholds,)
        The distinct values of `uncertainty`, rising.

    See Also
    --------
    aurc : The area under this curve.
    sklearn_wuq.plot.RiskCoverageDisplay : Draw the curve.

    Examples
    --------
    >>> from sklearn_wuq.metrics import risk_coverage_curve
    >>> risk_coverage_curve([0, 1, 1, 0], [0, 1, 0, 0], [0.1, 0.2, 0.4, 0.4])
    (array([0.25, 0.5 , 1.  ]), array([0.  , 0.  , 0.25]), array([0.1, 0.2, 0.4]))
    """
    rows, errors, scores, _ = tally(find_errors(y_true, y_pred), uncertainty, sample_weight)
    return rows[1:] / rows[-1], errors[1:] / rows[1:], scores


def aurc(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    uncertainty: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the area under the risk-coverage curve. Lower is better.

    It is the error rate of the k surest rows, averaged over k. With weights, the lightest row
    counts as one row and the others as its multiples.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples,)
        The predicted labels, before any rejection.
    uncertainty : array-like of shape (n_samples,)
        Higher means less sure. Tied rows count as the average over their orders.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows.

    Returns
    -------
    float
        From 0 to 1. A random order gives the overall error rate.

    See Also
    --------
    risk_coverage_curve : The error rate at every coverage.
    augrc : An area that the few surest rows do not dominate.
    make_uncertainty_scorer : Use a metric in a search or in cross-validation.

    Examples
    --------
    >>> from sklearn_wuq.metrics import aurc
    >>> round(aurc([0, 1, 1, 0], [0, 1, 0, 0], [0.1, 0.2, 0.9, 0.4]), 4)
    0.0625
    """
    return tally(find_errors(y_true, y_pred), uncertainty, sample_weight).aurc()


def augrc(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    uncertainty: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the area under the generalised risk-coverage curve. Lower is better.

    That curve is the share of all rows that are accepted and wrong. Unlike :func:`aurc`, it
    gives no extra weight to the few surest rows.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples,)
        The predicted labels, before any rejection.
    uncertainty : array-like of shape (n_samples,)
        Higher means less sure. Tied rows count as the average over their orders.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows.

    Returns
    -------
    float
        From 0 to 0.5. A random order gives half the overall error rate.

    See Also
    --------
    aurc : The area under the ordinary risk-coverage curve.
    make_uncertainty_scorer : Use a metric in a search or in cross-validation.

    Examples
    --------
    >>> from sklearn_wuq.metrics import augrc
    >>> augrc([0, 1, 1, 0], [0, 1, 0, 0], [0.1, 0.2, 0.9, 0.4])
    0.03125
    """
    rows, errors, _, _ = tally(find_errors(y_true, y_pred), uncertainty, sample_weight)
    return float(auc(rows / rows[-1], errors / rows[-1]))


def accuracy_at_coverage(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    uncertainty: ArrayLike,
    *,
    coverage: float = 0.8,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the accuracy on the surest rows.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples,)
        The predicted labels, before any rejection.
    uncertainty : array-like of shape (n_samples,)
        Higher means less sure. Tied rows count as the average over their orders.
    coverage : float, default=0.8
        The share of rows to keep.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows.

    Returns
    -------
    float
        From 0 to 1.

    See Also
    --------
    risk_coverage_curve : The error rate at every coverage.
    sklearn_wuq.RejectionClassifier : Reject rows so as to meet a target.

    Examples
    --------
    >>> from sklearn_wuq.metrics import accuracy_at_coverage
    >>> accuracy_at_coverage([0, 1, 1, 0], [0, 1, 0, 0], [0.1, 0.2, 0.9, 0.4], coverage=0.75)
    1.0
    """
    check_share(coverage, "coverage", may_be_one=True)
    rows, errors, _, _ = tally(find_errors(y_true, y_pred), uncertainty, sample_weight)
    kept = coverage * rows[-1]
    return float(1 - np.interp(kept, rows, errors) / kept)


def error_auroc(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    uncertainty: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the chance that a wrong prediction is more uncertain than a right one.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples,)
        The predicted labels, before any rejection.
    uncertainty : array-like of shape (n_samples,)
        Higher means less sure. Tied rows count as the average over their orders.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows.

    Returns
    -------
    float
        From 0 to 1; 0.5 is chance. NaN, with a warning, if all are right or all wrong.

    See Also
    --------
    aurc : A score that also counts how many errors there are.
    ood_auroc : The same chance for out-of-distribution rows.

    Examples
    --------
    >>> from sklearn_wuq.metrics import error_auroc
    >>> error_auroc([0, 1, 1, 0], [0, 1, 0, 0], [0.1, 0.2, 0.9, 0.4])
    1.0
    """
    return _auroc(tally(find_errors(y_true, y_pred), uncertainty, sample_weight), "right and wrong")


def ood_auroc(
    is_ood: ArrayLike, uncertainty: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """Return the chance that an out-of-distribution row is more uncertain than an ordinary one.

    Parameters
    ----------
    is_ood : array-like of bool, of shape (n_samples,)
        True for the rows that are out of distribution.
    uncertainty : array-like of shape (n_samples,)
        Higher means less sure; usually the epistemic kind. Ties count half.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows.

    Returns
    -------
    float
        From 0 to 1; 0.5 is chance. NaN, with a warning, if all rows are of one kind.

    See Also
    --------
    error_auroc : The same chance for wrong predictions.
    sklearn_wuq.inspection.drift_report : Test a whole batch, without labels.

    Examples
    --------
    >>> from sklearn_wuq.metrics import ood_auroc
    >>> ood_auroc([False, False, True, True], [0.1, 0.3, 0.3, 0.5])
    0.875
    """
    flags = np.asarray(is_ood)
    if flags.ndim != 1 or not len(flags) or not np.isin(flags, [0, 1]).all():
        raise ValueError("is_ood must hold True or False for each row; the scores come second.")
    return _auroc(tally(flags.astype(bool), uncertainty, sample_weight), "ordinary and unusual")


def _auroc(counts: Tally, kinds: str) -> float:
    positives, negatives = counts.errors, counts.rows - counts.errors
    if positives[-1] == 0 or negatives[-1] <= 0:
        message = f"AUROC is not defined unless there are both {kinds} rows."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=3)
        return np.nan
    # The tally is the ROC curve with near ties merged, which roc_auc_score would keep apart.
    return float(auc(positives / positives[-1], negatives / negatives[-1]))


def tally(is_error: np.ndarray, uncertainty: ArrayLike, sample_weight: ArrayLike | None) -> Tally:
    scores = np.asarray(uncertainty, dtype=np.float64)
    if scores.shape != is_error.shape:
        raise ValueError(
            f"uncertainty has shape {scores.shape}; give one number per row, {is_error.shape}, "
            "such as predict_uncertainty(X).total."
        )
    if np.isnan(scores).any():
        raise ValueError("uncertainty contains NaN, which cannot be ranked. Drop those rows.")
    weights = check_weights(sample_weight, len(scores))
    order = scores.argsort()
    order = order[weights[order] > 0]
    scores, weights = scores[order], weights[order]

    bounded = scores.clip(-1e300, 1e300)
    scale = np.maximum(np.abs(bounded[1:]), min(1, np.abs(bounded).max()))
    last = np.flatnonzero(np.r_[np.diff(bounded) > TIE * scale, True])
    rows, errors = weights.cumsum()[last], (weights * is_error[order]).cumsum()[last]
    return Tally(np.r_[0, rows], np.r_[0, errors], scores[last], float(weights.min()))
