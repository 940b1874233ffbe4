"""Probabilities are no labels."""

import numpy as np
import pytest

from sklearn_wuq import metrics

TRUTH, PROBA, DOUBT = [0, 1, 1, 0], [0.0, 1.0, 0.8, 0.3], [0.0, 0.0, 0.2, 0.3]


@pytest.mark.parametrize("metric", [metrics.calibration_error, metrics.risk_coverage_curve])
@pytest.mark.parametrize("dtype", [np.float32, object])
def test_probabilities_are_refused_on_either_side(metric, dtype):
    with pytest.raises(ValueError, match="y_pred must hold labels"):
        metric(TRUTH, np.array(PROBA, dtype), DOUBT)
    with pytest.raises(ValueError, match="y_true must hold labels"):
        metric(np.array(PROBA, dtype), TRUTH, DOUBT)


def test_a_report_refuses_them_too_but_takes_any_marker():
    with pytest.raises(ValueError, match="y_pred must hold labels"):
        metrics.rejection_report(TRUTH, PROBA)
    for marker in (np.nan, 0.5):
        report = metrics.rejection_report(TRUTH, [0, 1, marker, 0], reject_label=marker)
        assert report.overall_coverage == 0.75


def test_floats_that_are_labels_pass():
    assert metrics.calibration_error(TRUTH, np.array(TRUTH, float), np.zeros(4)) == 0
    assert metrics.calibration_error([0.5, 1.5], [0.5, 1.5], np.zeros(2)) == 0
