"""Which explanation of a batch the report believes."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from sklearn_wuq import RejectionClassifier, UncertaintyClassifier
from sklearn_wuq.inspection import drift_report


def applicants(n_rows, seed, correlation):
    """The label follows income and savings, which may go together."""
    rng = np.random.default_rng(seed)
    income, own, noise = rng.normal(size=(3, n_rows))
    savings = correlation * income + np.sqrt(1 - correlation**2) * own
    y = rng.random(n_rows) < expit(4 * income + savings)
    return pd.DataFrame({"income": income, "savings": savings, "noise": noise}), y


def promising(correlation):
    trained = FrozenEstimator(LogisticRegression().fit(*applicants(2000, 0, correlation)))
    reference, y = applicants(3000, 1, correlation)
    return RejectionClassifier(trained, risk=0.05, random_state=0).fit(reference, y), reference


def risk_of(model, X, y):
    return (model.assess(X).labels != y)[model.accept(X)].mean()


@pytest.mark.parametrize(
    ("correlation", "chance"),
    [
        (0.7, lambda income: income > 0.3),
        (0.7, lambda income: expit(-3 * income - 1)),
        (0, lambda income: income < -0.3),
    ],
)
def test_rows_selected_by_a_column_leave_a_promise_standing(correlation, chance):
    (model, reference), (X, y) = promising(correlation), applicants(3000, 2, correlation)
    chosen = np.random.default_rng(0).random(3000) < chance(X["income"])
    X, y = X[chosen], y[chosen]
    report = drift_report(model, X, reference)
    assert risk_of(model, X, y) < 0.05
    assert (report.drifted, report.promise_applies) == (True, True)
    low, high = report.error_interval
    assert low < np.mean(model.assess(X).labels != y) < high < low + 0.08


def test_a_selection_of_hard_rows_ends_a_promise():
    (model, reference), (X, y) = promising(0.7), applicants(8000, 2, 0.7)
    chosen = X["income"].between(0, 0.45)
    assert risk_of(model, X[chosen], y[chosen]) > 0.1
    assert drift_report(model, X[chosen], reference).promise_applies is False


@pytest.mark.parametrize("correlation", [0, 0.7])
@pytest.mark.parametrize("n_reference", [300, 3000])
@pytest.mark.parametrize("fault", [lambda x: x + 1, lambda x: x / 3 + 1, lambda x: 0 * x + 1])
def test_a_fault_within_the_usual_range_is_not_taken_for_a_selection(
    correlation, n_reference, fault
):
    (model, reference), (X, y) = promising(correlation), applicants(600, 2, correlation)
    X["income"] = fault(X["income"])
    assert risk_of(model, X, y) > 0.1
    assert drift_report(model, X, reference[:n_reference]).promise_applies is False


def test_a_stuck_category_is_a_fault_in_one_hot_columns_too():
    rng = np.random.default_rng(0)
    level = rng.integers(3, size=3000)
    X = np.c_[np.eye(3)[level], rng.normal(size=3000)]
    y = rng.random(3000) < expit(5 * (level - 1) + X[:, 3])
    model = RejectionClassifier(LogisticRegression(), risk=0.1, random_state=0)
    model.fit(X[:2400], y[:2400])
    stuck = np.c_[np.tile([1.0, 0, 0], (600, 1)), X[2400:, 3]]
    assert drift_report(model, stuck, X[:2400]).promise_applies is False


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_tiny_batch_of_ordinary_rows_has_their_own_uncertainty(size):
    """The rows are those that hint most at the rare class."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    y = rng.random(3000) < expit(2 * X[:, 0] - 4)
    model = UncertaintyClassifier(LogisticRegression(), random_state=0).fit(X[:2000], y[:2000])
    new = X[2000:][np.argsort(-X[2000:, 0])]
    for start in (10, 20, 30):
        batch = np.r_[new[[start]], X[2000 : 2000 + size - 1]]
        report = drift_report(model, batch, X[:2000])
        assert report.error == pytest.approx(model.predict_uncertainty(batch).total.mean())
        assert "too few to tell" in str(report).splitlines()[0]


def test_a_small_batch_of_one_class_does_not_rule_out_the_other():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=3000)
    X = rng.normal(size=(3000, 16)) + 0.5 * y[:, None]
    model = UncertaintyClassifier(LogisticRegression(), random_state=0).fit(X[:2000], y[:2000])
    batch = X[2000:][model.predict(X[2000:]) == 1][:30]
    report = drift_report(model, batch, X[:2000])
    assert 0.8 < report.class_shares[1][1] < 0.99
    assert report.error > 0.01


def test_the_first_line_says_that_a_promise_is_in_danger():
    (model, reference), (X, _) = promising(0), applicants(500, 2, 0)
    assert "in danger" in str(drift_report(model, X + 1, reference)).splitlines()[0]
    assert str(drift_report(model, X, reference)).splitlines()[0] == "No drift found."
