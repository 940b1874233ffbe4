"""Diagnostics for a fitted model and its data.

With labels, :func:`validation_report` checks a model's numbers and :func:`find_label_issues` checks
the labels. Without labels, :func:`explain_uncertainty` says why a row is uncertain,
:func:`drift_report` whether a batch has changed, :func:`learning_forecast` whether more rows would
help, and :func:`select_to_label` which rows to label next.
"""

from sklearn_wuq._utils.storage import publish
from sklearn_wuq.inspection._drift import DriftReport, drift_report
from sklearn_wuq.inspection._explain import Explanation, explain_uncertainty
from sklearn_wuq.inspection._forecast import LearningForecast, learning_forecast
from sklearn_wuq.inspection._label_issues import LabelIssues, find_label_issues
from sklearn_wuq.inspection._select import select_to_label
from sklearn_wuq.inspection._validation import validation_report
from sklearn_wuq.inspection._validation_report import ValidationReport

__all__ = [
    "DriftReport",
    "Explanation",
    "LabelIssues",
    "LearningForecast",
    "ValidationReport",
    "drift_report",
    "explain_uncertainty",
    "find_label_issues",
    "learning_forecast",
    "select_to_label",
    "validation_report",
]

publish(__name__)
