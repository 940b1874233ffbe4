"""Check the numbers, explain a row, watch a batch, find wrong labels, and plan new ones."""

from sklearn_wuq.inspection._drift._report import drift_report
from sklearn_wuq.inspection._drift._result import DriftReport
from sklearn_wuq.inspection._explain import Explanation, explain_uncertainty
from sklearn_wuq.inspection._forecast import LearningForecast, learning_forecast
from sklearn_wuq.inspection._label_issues import LabelIssues, find_label_issues
from sklearn_wuq.inspection._select import select_to_label
from sklearn_wuq.inspection._validation._findings import ValidationReport
from sklearn_wuq.inspection._validation._report import validation_report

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
