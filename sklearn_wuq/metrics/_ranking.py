"""Metrics of selective classification: the risk-coverage curve, its areas, and AUROC.

A threshold on uncertainty accepts the rows at or below it. The coverage is the share of rows that
are accepted, and the risk is the error rate among them. With E(k) the number of errors among the k
surest of n rows,

    AURC  = mean over k of E(k) / k,
    AUGRC = the area under E(k) / n against k / n.

All metrics here depend only on the order of the scores, and are read from one cumulative count of
rows and errors along that order. Tied rows count as the average over their orders, so the order in
which the rows are given never matters.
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

# Scores that differ by at most this share of their scale are tied. It is a few hundred times the
# precision of float64, so that rounding noise does not split equal scores.
TIE_TOLERANCE = 1e-13


class CumulativeCounts(NamedTuple):
    """Running totals of rows and errors, in order of rising score, with tied rows as one step."""

    #: Shape (n_thresholds + 1,): 0, and then the weight of the rows at or below each threshold.
    weight: np.ndarray
    #: The same for the rows that are errors.
    errors: np.ndarray
    #: Shape (n_thresholds,): the distinct scores, rising.
    thresholds: np.ndarray
    #: The smallest positive weight of a row. AURC counts that much weight as one row.
    lightest: float

    def aurc(self) -> float:
        """Return the error rate of the k surest rows, averaged over k.

        Within a tie the errors grow linearly, as E(k) = intercept + slope * k. So the sum of
        E(k) / k over the tie is its number of errors, plus the intercept times a difference of
        harmonic numbers, which the digamma function gives.
        """
        weight, errors, _, lightest = self
        slopes = np.diff(errors) / np.maximum(np.diff(weight), lightest)
        intercepts = errors[:-1] - slopes * weight[:-1]
        n_rows = weight / max(lightest, 1e-18 * weight[-1])
        harmonic_steps = np.diff(digamma(n_rows + 1))
        return float((errors[-1] + intercepts @ harmonic_steps) / weight[-1])


def risk_coverage_curve(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    uncertainty: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute the risk-coverage curve: the error rate among accepted rows at every threshold.

    A threshold accepts the rows whose uncertainty is at or below it.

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
    counts = cumulative_counts(find_errors(y_true, y_pred), uncertainty, sample_weight)
    accepted = counts.weight[1:]
    return accepted / accepted[-1], counts.errors[1:] / accepted, counts.thresholds


def aurc(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    uncertainty: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Compute the area under the risk-coverage curve (AURC). Lower is better.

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
    return cumulative_counts(find_errors(y_true, y_pred), uncertainty, sample_weight).aurc()


def augrc(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    uncertainty: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Compute the area under the generalised risk-coverage curve (AUGRC). Lower is better.

    The generalised risk is the share of all rows that are both accepted and wrong. Unlike
    :func:`aurc`, its area gives no extra weight to the few surest rows.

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
    counts = cumulative_counts(find_errors(y_true, y_pred), uncertainty, sample_weight)
    total_weight = counts.weight[-1]
    return float(auc(counts.weight / total_weight, counts.errors / total_weight))


def accuracy_at_coverage(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    uncertainty: ArrayLike,
    *,
    coverage: float = 0.8,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Compute the accuracy on a given share of the rows, taking the surest. Higher is better.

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
    counts = cumulative_counts(find_errors(y_true, y_pred), uncertainty, sample_weight)
    kept_weight = coverage * counts.weight[-1]
    kept_errors = np.interp(kept_weight, counts.weight, counts.errors)
    return float(1 - kept_errors / kept_weight)


def error_auroc(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    uncertainty: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Compute the area under the ROC curve of uncertainty as a detector of errors.

    It is the chance that a wrong prediction is more uncertain than a right one. Higher is better.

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
    counts = cumulative_counts(find_errors(y_true, y_pred), uncertainty, sample_weight)
    return _auroc(counts, "right and wrong")


def ood_auroc(
    is_ood: ArrayLike, uncertainty: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """Compute the area under the ROC curve for the detection of out-of-distribution rows.

    It is the chance that an out-of-distribution row is more uncertain than an ordinary one. Higher
    is better.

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
    counts = cumulative_counts(flags.astype(bool), uncertainty, sample_weight)
    return _auroc(counts, "ordinary and unusual")


def cumulative_counts(
    is_error: np.ndarray, uncertainty: ArrayLike, sample_weight: ArrayLike | None
) -> CumulativeCounts:
    """Check the scores and weights, and count rows and errors in order of rising uncertainty.

    `is_error` is a mask or, for rows with several labels, the share of those that disagree with the
    prediction. Rows of weight 0 are left out.
    """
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

    # Find the last row of each tie. Clipping lets infinite scores be subtracted, and tie. A score
    # near 0 may be a difference of larger numbers, so its scale is at least that of all scores, up
    # to 1.
    finite = scores.clip(-1e300, 1e300)
    scale = np.maximum(np.abs(finite[1:]), min(1, np.abs(finite).max()))
    tie_ends = np.flatnonzero(np.r_[np.diff(finite) > TIE_TOLERANCE * scale, True])
    return CumulativeCounts(
        weight=np.r_[0, weights.cumsum()[tie_ends]],
        errors=np.r_[0, (weights * is_error[order]).cumsum()[tie_ends]],
        thresholds=scores[tie_ends],
        lightest=float(weights.min()),
    )


def _auroc(counts: CumulativeCounts, both_kinds: str) -> float:
    """Return the area under the ROC curve, with the rows counted as errors for its positives.

    `both_kinds` names the two kinds of row, for the warning that one of them is absent.
    """
    positives = counts.errors
    negatives = counts.weight - counts.errors
    if positives[-1] == 0 or negatives[-1] <= 0:
        message = f"AUROC is not defined unless there are both {both_kinds} rows."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=3)
        return np.nan
    # The counts are the ROC curve with near ties merged, which roc_auc_score would keep apart.
    return float(auc(positives / positives[-1], negatives / negatives[-1]))
