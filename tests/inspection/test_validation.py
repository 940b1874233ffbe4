import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from sklearn_wuq import Dirichlet, RejectionClassifier, UncertaintyClassifier
from sklearn_wuq.inspection import validation_report
from sklearn_wuq.inspection._validation_checks import aleatoric_bounds
from sklearn_wuq.metrics import aurc, calibration_error, rejection_report, risk_coverage_curve
from tests.helpers import forest, mixed_frame, two_gaussians, unaudited


class Stated(ClassifierMixin, BaseEstimator):
    """Believes in the Dirichlet distribution whose concentrations are the row."""

    classes_ = np.array([0, 1])

    def __sklearn_is_fitted__(self):
        return True

    def fit(self, X, y):
        return self

    def predict_distribution(self, X):
        return Dirichlet(X)


def beliefs(n_rows, rng, strength=10):
    """Return rows for that model, and their mean chance of class 1."""
    mean = expit(2 * rng.normal(size=n_rows))
    return strength * np.c_[1 - mean, mean], mean


def check(X, *args, **options):
    return validation_report(Stated(), X, *args, seen=False, **options)


@pytest.mark.parametrize("n_rows", [40, 1000])
def test_truthful_models_are_seldom_accused(n_rows):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(100):
        X, mean = beliefs(n_rows, rng)
        alarms += not check(X, (rng.random(n_rows) < mean).astype(int)).calibrated
    assert alarms <= 10


@pytest.mark.parametrize(
    ("n_rows", "gap", "verdict"), [(200_000, 0.008, True), (2000, 0.07, False)]
)
def test_only_a_gap_that_matters_counts(n_rows, gap, verdict):
    rng = np.random.default_rng(0)
    X, mean = beliefs(n_rows, rng)
    errs = rng.random(n_rows) < np.minimum(mean, 1 - mean) + gap
    report = check(X, ((mean > 0.5) ^ errs).astype(int))
    assert report.calibrated is verdict
    assert report.calibration_error == pytest.approx(gap, rel=0.3)
    assert ("NOT calibrated" in str(report)) is not verdict


def test_segments_whose_gaps_cancel_are_told_apart():
    rng, side = np.random.default_rng(0), np.array(["left", "right", "middle"] * 1000)
    y = rng.random(3000) < np.tile([0.15, 0.45, 0.3], 1000)
    report = check(np.tile([7.0, 3.0], (3000, 1)), y.astype(int), by=side)
    verdicts = report.to_frame("groups").set_index("segment")["calibrated"]
    assert report.groups[0]["calibrated"]
    assert not report.calibrated
    assert verdicts[["left", "right", "middle"]].tolist() == [False, False, True]
    line = report.to_frame().query("segment == 'left'").iloc[0]
    exact = binomtest(y[::3].sum(), 1000).proportion_ci(0.9)
    assert_allclose(line[["error_low", "error_high"]].astype(float), exact)


def test_segments_may_be_named_computed_or_given():
    X, y = mixed_frame(600)
    model = UncertaintyClassifier(random_state=0).fit(X[:300], y[:300])
    X, y = X[300:], y[300:]
    ways = ["colour", ["colour"], 1, lambda rows: rows["colour"], X["colour"], list(X["colour"])]
    reports = [pickle.loads(pickle.dumps(validation_report(model, X, y, by=by))) for by in ways]
    assert len(set(map(str, reports))) == 1
    assert "segment (missing)" in str(reports[0])
    assert "(AU and EU) were not checked" in str(reports[0])
    assert reports[0].spread_ratio is None


def test_the_figures_are_those_of_the_metrics():
    (X, y, _), (X_new, y_new, _) = two_gaussians(1500), two_gaussians(3000, 1)
    X, X_new = X.repeat(5, axis=1), X_new.repeat(5, axis=1)  # Naive Bayes counts each five times.
    model = make_pipeline(StandardScaler(), UncertaintyClassifier(GaussianNB())).fit(X, y)
    bare = make_pipeline(StandardScaler(), GaussianNB()).fit(X, y)
    report = validation_report(model, X_new, y_new)
    table = report.to_frame("comparison")
    risk = float(table["figure"][2].split()[-1])
    for name, each in [("bare", bare), ("wrapped", model)]:
        said, proba = each.predict(X_new), each.predict_proba(X_new)
        ranking = y_new, said, 1 - proba[np.arange(3000), said]
        coverage, risks, _ = risk_coverage_curve(*ranking)
        expected = log_loss(y_new, proba), aurc(*ranking), coverage[risks <= risk].max()
        assert_allclose(table[name][:3], expected)
    assert report.calibration_error == pytest.approx(calibration_error(*ranking))
    assert table["verdict"][0] == "better"

    rows = np.arange(3000)
    changes = np.log(bare.predict_proba(X_new) / model.predict_proba(X_new))[rows, y_new]
    width = table["change_high"][0] - table["change_low"][0]
    assert width == pytest.approx(2 * 1.645 * changes.std() / 3000**0.5, rel=0.25)


def test_it_says_whether_wrapping_did_good_nothing_or_harm():
    (X, y, _), (X_new, y_new, _) = two_gaussians(2000), two_gaussians(2000, 1)
    assert validation_report(UncertaintyClassifier(forest()).fit(X, y), X_new, y_new).helped
    report = validation_report(unaudited(forest()).fit(X, y), X_new, y_new)
    assert report.helped is False
    assert "did not clearly help" in str(report)
    noisy = y ^ (np.arange(2000) % 3 == 0)
    model = UncertaintyClassifier(FrozenEstimator(LogisticRegression().fit(X, y)), seen=False)
    assert "worse: log loss" in str(validation_report(model.fit(X, noisy), X_new, y_new))


def test_scores_are_compared_by_their_ranking_and_a_model_of_your_own_with_nothing():
    (X, y, _), (X_new, y_new, _) = two_gaussians(500), two_gaussians(500, 1)
    model = UncertaintyClassifier(LinearSVC()).fit(X, y)
    bare = model.estimator_
    expected = aurc(y_new, bare.predict(X_new), -abs(bare.decision_function(X_new)))
    first = validation_report(model, X_new, y_new).comparison[0]
    assert (first["figure"], first["bare"]) == ("AURC", pytest.approx(expected))
    assert check(np.ones((500, 2)), y).helped is None


def test_promises_are_set_against_what_happened():
    (X, y, _), (X_new, y_new, _) = two_gaussians(6000), two_gaussians(4000, 1)
    model = RejectionClassifier(
        LogisticRegression(),
        risk=0.12,
        precision={0: 0.85},
        recall={1: 0.85},
        by=lambda rows: rows[:, 1] > 0,
        random_state=0,
    ).fit(X, y)
    y_new[(X_new[:, 1] > 0) & (np.arange(4000) % 3 == 0)] = 1
    parts = rejection_report(y_new, model.decide(X_new), by=X_new[:, 1] > 0).segments
    lines = validation_report(model, X_new, y_new).promises
    assert len(lines) == 6
    for line in lines:
        part = parts[line["segment"]]
        rates = {
            "risk": part.overall_error,
            "precision": part.precision[0],
            "recall": part.recall[1],
        }
        assert line["observed"] == pytest.approx(rates[line["promise"]])
    broken = {(line["segment"], line["promise"]) for line in lines if line["verdict"] == "broken"}
    assert {(True, "risk"), (True, "precision")} <= broken
    assert all(segment for segment, _ in broken)


def test_a_label_that_the_model_does_not_know_is_an_error():
    report = check(np.tile([99.0, 1.0], (100, 1)), [0] * 80 + [7] * 20)
    assert (report.groups[0]["error"], report.calibrated) == (0.2, False)


@pytest.mark.parametrize(("real_strength", "n_votes"), [(10, 3), (43, 50), (1.75, 5)])
def test_votes_measure_the_spread_and_bound_the_noise(real_strength, n_votes):
    rng = np.random.default_rng(0)
    X, mean = beliefs(20_000, rng)
    truth = rng.beta(real_strength * mean, real_strength * (1 - mean))
    sizes = rng.integers(1, n_votes + 1, len(X))
    ones = rng.binomial(sizes, truth)
    report = check(X, votes=pd.DataFrame({1: ones, 0: sizes - ones}))
    # A beta distribution's variance is proportional to 1 / (strength + 1).
    assert report.spread_ratio == pytest.approx(np.sqrt((real_strength + 1) / 11), rel=0.1)
    low, high = report.aleatoric_bounds
    assert low < np.minimum(truth, 1 - truth).mean() < high
    assert report.calibrated
    assert f"{report.spread_ratio:.2f}" in str(report)


def test_the_upper_bound_is_the_error_of_the_other_votes():
    counts, errors = np.random.default_rng(0).multinomial(5, [0.5, 0.3, 0.2], 50), []
    for row in counts:
        for vote in np.repeat(range(3), row):
            others = row - np.eye(3)[vote]
            errors.append(1 - (others[vote] == others.max()) / (others == others.max()).sum())
    assert aleatoric_bounds(counts)[1] == pytest.approx(np.mean(errors))


def test_single_votes_are_labels():
    rng = np.random.default_rng(0)
    X, y = beliefs(200, rng)[0], rng.integers(2, size=200)
    assert str(check(X, votes=np.eye(2)[y])) == str(check(X, y))


def test_training_rows_are_refused():
    X, y, _ = two_gaussians(900)
    model = UncertaintyClassifier(forest(), random_state=0).fit(X[:400], y[:400])
    with pytest.raises(ValueError, match=r"trained on.*duplicates.*seen=False"):
        validation_report(model, X[300:], y[300:])
    assert validation_report(model, X[300:], y[300:], seen=False).groups[0]["rows"] == 600


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "labels as y"),
        ({"y": ["a", "b", "a"]}, "text and the other numbers"),
        ({"y": [0, 1]}, "inconsistent"),
        ({"votes": np.full((3, 2), 0.5)}, "counts"),
        ({"y": [0, 1, 0], "by": "region"}, "no column"),
        ({"y": [0, 1, 0], "seen": "no"}, "seen"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        validation_report(Stated(), np.ones((3, 2)), **{"seen": False} | options)


def test_a_rejector_s_segment_columns_are_read_in_a_batch_of_as_few_rows():
    rng = np.random.RandomState(0)
    X = np.c_[rng.normal(size=4000), rng.randint(2, size=(4000, 2))]
    y = X[:, 0] > 0
    model = RejectionClassifier(LogisticRegression(), risk=0.1, by=[1, 2], random_state=0).fit(X, y)
    rows = np.array([[1.0, 0, 1], [-1.0, 0, 1]])
    assert model.accept(rows).all()
    lines = validation_report(model, rows, [True, False]).promises
    assert {line["segment"]: line["rows"] for line in lines if line["rows"]} == {(0, 1): 2}
