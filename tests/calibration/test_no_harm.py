"""The audit leaves a model only as far as held-out labels support."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit, log_softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from sklearn_wuq import FunctionClassifier, PrecomputedClassifier, UncertaintyClassifier
from sklearn_wuq._calibration.regression import RegressionData, posterior_mode
from tests.helpers import forest, mixed_frame, two_gaussians


def logistic(n_rows, seed, slope=2.0, offset=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 6))
    return X, rng.random(n_rows) < expit(slope * X[:, 0] + offset)


def audited(function, X, y):
    model = FunctionClassifier(function, [False, True])
    return UncertaintyClassifier(model, seen=False, random_state=0).fit(X, y)


@pytest.mark.parametrize(("slope", "offset"), [(2, 0), (0.7, -2.5), (12, 0)])
def test_the_truth_itself_is_hardly_made_worse(slope, offset):
    def truth(rows):
        return expit(slope * rows[:, 0] + offset)

    X, y = logistic(20_000, 99, slope, offset)
    models = [audited(truth, *logistic(250, seed, slope, offset)) for seed in range(8)]
    found = [model.predict_proba(X)[:, 1] for model in models]
    assert np.mean([log_loss(y, each) for each in found]) < 1.02 * log_loss(y, truth(X))
    assert np.mean([roc_auc_score(y, each) for each in found]) > roc_auc_score(y, truth(X)) - 0.01


def test_without_weight_the_probabilities_are_the_model_s():
    X, y, _ = two_gaussians(4100)
    bare = LogisticRegression().fit(X[100:], y[100:])
    model = UncertaintyClassifier(FrozenEstimator(bare), novelty=None).fit(X[:100], y[:100])
    assert model.audit_.weight == 0
    assert_allclose(model.predict_proba(X), bare.predict_proba(X), atol=1e-12)


@pytest.mark.parametrize(("factor", "shift"), [(5, 0), (0.2, 0), (1, 3)])
def test_a_badly_calibrated_model_gets_the_full_weight(factor, shift):
    model = audited(lambda rows: expit(2 * factor * rows[:, 0] + shift), *logistic(2000, 0))
    X, _ = logistic(2000, 1)
    assert model.audit_.weight > 0.9
    assert np.abs(model.predict_proba(X)[:, 1] - expit(2 * X[:, 0])).mean() < 0.03


def test_a_model_is_never_reversed():
    scores, y = logistic(2000, 0)
    frame = pd.DataFrame({"score": expit(-2 * scores[:, 0])})
    with pytest.warns(UserWarning, match="another order"):
        model = UncertaintyClassifier(PrecomputedClassifier("score", [False, True])).fit(frame, y)
    proba = model.predict_proba(frame.sort_values("score"))[:, 1]
    assert np.diff(proba).min() > -1e-9
    assert np.ptp(proba) < 0.1


def test_a_monotone_booster_stays_monotone():
    X, y = logistic(3000, 0)
    booster = HistGradientBoostingClassifier(monotonic_cst=[1, 0, 0, 0, 0, 0], learning_rate=0.3)
    model = UncertaintyClassifier(booster, random_state=0).fit(X, y)
    grid = np.repeat(X[:100], 30, axis=0)
    grid[:, 0] = np.tile(np.linspace(-2, 2, 30), 100)
    assert model.audit_.weight > 0.5
    assert np.diff(model.predict_proba(grid)[:, 1].reshape(100, 30)).min() > -1e-3


def test_a_model_that_hardly_errs_keeps_a_tiny_total():
    def clear(n_rows, seed):
        rng = np.random.default_rng(seed)
        y = rng.random(n_rows) < 0.5
        return rng.normal(size=(n_rows, 6)) + np.c_[6.2 * y - 3.1] * np.eye(6)[0], y

    model = audited(lambda rows: expit(6.2 * rows[:, 0]), *clear(4000, 0))
    # The error rate is the normal tail beyond 3.1.
    assert model.predict_uncertainty(clear(100_000, 1)[0]).total.mean() == pytest.approx(
        0.00097, rel=0.25
    )


def test_the_regression_finds_the_mode_within_its_bounds():
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(3, 4, 500))
    logits = np.tensordot([1.5, -1, 0.3], terms, 1) + rng.gumbel(size=(4, 500))
    counts = np.eye(4)[:, logits.argmax(axis=0)] * rng.uniform(0.5, 2, 500)
    mean, deviation = np.r_[1.0, np.zeros(6)], np.r_[np.ones(3), np.full(4, 0.3)]

    def energy(coef):
        fit = log_softmax(np.tensordot(coef[:3], terms, 1) + coef[3:, None], axis=0)
        return (((coef - mean) / deviation) ** 2).sum() / 2 - (counts * fit).sum()

    expected = minimize(energy, mean, bounds=[(0, None)] * 3 + [(None, None)] * 4).x
    found, _ = posterior_mode(RegressionData(terms, counts), mean, deviation, mean)
    assert found[1] == 0
    assert_allclose(found, expected, atol=5e-3)


def test_the_report_says_what_happened():
    X, y = mixed_frame(400)
    X = X.assign(day=pd.date_range("2020", periods=400)).rename(columns={"size": "<b>size"})
    y = y.where(np.arange(400) >= 4, "rare")
    report = UncertaintyClassifier(random_state=0).fit(pd.concat([X, X[:7]]), [*y, *y[:7]]).audit_
    assert (report.n_rows, report.n_repeated, report.scarce_classes) == (400, 7, {"rare": 4})
    assert list(report.columns.values()) == ["numbers", "categories", "numbers", "times"]
    assert report.log_loss_after <= report.log_loss_before
    assert "out of bag" in repr(report)
    assert "&lt;b&gt;size" in report._repr_html_()
    assert UncertaintyClassifier(forest(), smoothing=None).fit(*logistic(99, 0)).audit_ is None
