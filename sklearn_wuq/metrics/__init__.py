"""Metrics that judge uncertainty estimates and rejections against the true labels.

Ranking metrics ask whether the errors are the most uncertain rows, and :func:`calibration_error`
whether the stated chance of an error is the real one. :func:`rejection_report` breaks a rejector's
results down by class and segment. :func:`make_uncertainty_scorer` brings the metrics to
scikit-learn's model selection.
"""

from sklearn_wuq._utils.storage import publish
from sklearn_wuq.metrics._calibration import calibration_error
from sklearn_wuq.metrics._ranking import (
    accuracy_at_coverage,
    augrc,
    aurc,
    error_auroc,
    ood_auroc,
    risk_coverage_curve,
)
from sklearn_wuq.metrics._report import RejectionReport, rejection_report
from sklearn_wuq.metrics._scorer import make_uncertainty_scorer

__all__ = [
    "RejectionReport",
    "accuracy_at_coverage",
    "augrc",
    "aurc",
    "calibration_error",
    "error_auroc",
    "make_uncertainty_scorer",
    "ood_auroc",
    "rejection_report",
    "risk_coverage_curve",
]

publish(__name__)
