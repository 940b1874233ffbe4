"""Certificates from rows whose chance of a label depends on the row, or on the label."""

import copy
import pickle

import numpy as np
import pytest
from scipy.special import expit
from sklearn import config_context
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from sklearn_wuq import RejectionClassifier
from sklearn_wuq._rejection.promises import Promise, ScoredRows
from tests.rejection.worlds import payments, queue, rejector, uniform


def chosen(X, y, chances, rng):
    is_chosen = rng.random(len(y)) < chances
    return {"X": X[is_chosen], "y": y[is_chosen], "label_probability": chances[is_chosen]}


def test_thinning_leaves_the_error_rate_that_is_tested():
    """A fifth of all rows are errors, and the chances follow both a feature and the label."""
    rng = np.random.default_rng(0)
    wrong = rng.random(400_000) < 0.2
    chances = np.where(wrong, 0.1, 0.4) * rng.choice([1, 2.5], len(wrong))
    _, truth, chance = chosen(wrong, wrong * 1, chances, rng).values()
    zeros = np.zeros_like(truth)
    rows = ScoredRows(zeros, zeros, truth, np.ones((len(truth), 2)), None, chance)
    rows.thinning_draw = chance * rng.random(len(chance))
    risk = Promise("risk", 0.2, error_chance=0.1, pass_chance=0.4)
    assert risk.rate == pytest.approx(0.02 / (0.02 + 0.32))
    assert truth[risk.survives_thinning(rows)].mean() == pytest.approx(risk.rate, rel=0.03)


@pytest.mark.parametrize("target", [{"precision": {1: 0.75}}, {"recall": {1: 0.8}}, {"risk": 0.02}])
def test_a_promise_holds_after_undersampling(target):
    rng, (X_new, y_new), found = np.random.default_rng(0), payments(100_000, seed=99), []
    for seed in range(15):
        X, y = payments(40_000, seed)
        model = rejector(**target).fit(**chosen(X, y, np.where(y, 1, 0.1), rng))
        label, [line] = model.predict(X_new), model.certificate_.lines
        among = {"precision": label == 1, "recall": y_new == 1, "risk": label >= 0}[line.promise]
        rate = ((label >= 0) & (label != y_new))[among].sum() / max(among.sum(), 1)
        found.append([rate / line.allowed, line.coverage - np.mean(label >= 0)])
    used, miss = np.transpose(found)
    assert np.mean(used > 1) <= 0.27
    assert np.median(used) > 0.6
    assert np.abs(miss).max() < 0.03  # The certificate's coverage is that of all rows.


def test_no_row_that_a_promise_counts_is_wasted():
    rng, (X, y) = np.random.default_rng(0), payments(30_000)
    model = rejector(recall={1: 0.8}).fit(**chosen(X, y, np.where(y, 1, 0.05), rng))
    assert model.certificate_.lines[0].rows == y.sum()

    is_alarm = (X["p"] > 0.5).to_numpy()
    model = rejector(precision={1: 0.7}).fit(**chosen(X, y, np.where(is_alarm, 1, 0.01), rng))
    assert model.certificate_.lines[0].rows > 0.85 * is_alarm.sum()  # A tenth plans the tests.


@pytest.mark.filterwarnings("ignore:.*cannot be certified")
@pytest.mark.parametrize("target", [{"recall": {1: 0.9}}, {"precision": {1: 0.9}}])
def test_errors_that_were_passed_over_are_not_taken_to_be_absent(target):
    """The labels are all right. But 100 rows of class 1 have a chance of 1, and the others .01."""
    X = np.r_[np.linspace(0.6, 0.9, 100), np.linspace(0.01, 0.1, 30)][:, None]
    y, chances = np.repeat([1, 0], [100, 30]), np.repeat([1, 0.01], [100, 30])
    assert rejector(**target).fit(X, y).certificate_.lines[0].certified
    model = rejector(**target).fit(X, y, label_probability=chances)
    assert not model.certificate_.lines[0].certified


def test_a_declared_minimum_counts_though_no_row_has_it():
    X, y = uniform(1000, np.random.default_rng(0))
    model = rejector(recall={1: 0.8}).fit(X, y, min_label_probability=0.25)
    assert model.certificate_.lines[0].rows == pytest.approx(y.sum() / 4, rel=0.25)


def test_a_segment_without_spot_checks_is_thinned_like_the_others():
    rng, model = np.random.default_rng(0), rejector(recall={1: 0.8}, by="region")
    X, y, chances = queue(model.fit(*payments(20_000)), *payments(30_000, seed=1), rng)
    is_south = (X["region"] == "south").to_numpy()
    rows = ~is_south | (chances == 1)
    model.recertify(X[rows], y[rows], label_probability=chances[rows])
    assert model.certificate_.lines[1].rows < 0.2 * y[rows & is_south].sum()


@pytest.mark.parametrize("target", [{"risk": 0.15}, {"coverage": 0.6}, {"threshold": 0.3}])
def test_a_queue_without_its_spot_checks_is_refused(target):
    rng = np.random.default_rng(0)
    model, (X, y) = rejector(**target).fit(*uniform(2000, rng)), uniform(2000, rng)
    model.set_params(threshold=None, coverage=None, risk=0.45)
    before, is_queued = pickle.dumps(model), ~model.accept(X)
    with pytest.raises(ValueError, match=r"rejector answers.*spot checks together"):
        model.recertify(X[is_queued], y[is_queued], label_probability=1)
    assert pickle.dumps(model) == before
    # The user may vouch that the traffic has become like this.
    model.recertify(X[is_queued], y[is_queued], label_probability=1, min_label_probability=1)
    assert model.certificate_.lines[0].certified


def test_spot_checks_without_the_queue_are_refused():
    rng = np.random.default_rng(0)
    model, (X, y) = rejector(recall=0.9).fit(*uniform(2000, rng)), uniform(2000, rng)
    with pytest.raises(ValueError, match="rejector rejects"):
        model.recertify(X[model.accept(X)], y[model.accept(X)], label_probability=0.1)


def test_groups_must_be_whole_and_stay_given():
    (X, y), groups = uniform(3000, np.random.default_rng(0)), np.arange(3000) // 3
    model = rejector(risk=0.2).fit(X, y, groups=groups)
    assert "random row of a new group" in str(model.certificate_)
    for method in (model.fit, model.recertify):
        with pytest.raises(ValueError, match="label whole groups"):
            method(X, y, label_probability=0.5, groups=groups)
    with pytest.raises(ValueError, match="certified with groups"):
        model.recertify(X, y, label_probability=1)
    # A coverage is a share of rows, which the weights restore.
    rejector(coverage=0.5).fit(X, y, label_probability=0.5, groups=groups)


def rare_class(n, rng):
    X = rng.normal(size=(n, 2))
    return X, (rng.random(n) < expit(2.5 * X[:, 0] - 4.5)) * 1


@pytest.mark.parametrize("kind", ["frozen", "weighted", "takes no weights", "routed"])
def test_probabilities_and_coverage_are_those_of_all_rows(kind):
    def undersampled():
        X, y = rare_class(25_000, rng)
        return chosen(X, y, np.where(y, 1, 0.1), rng)

    rng, inner = np.random.default_rng(0), LogisticRegression()
    with config_context(enable_metadata_routing=kind == "routed"):
        if kind == "frozen":  # It has learnt the wrong base rate.
            inner = FrozenEstimator(inner.fit(*list(undersampled().values())[:2]))
        elif kind == "routed":
            inner.set_fit_request(sample_weight=True)
        elif kind == "takes no weights":
            inner = KNeighborsClassifier(40)
        model = RejectionClassifier(inner, coverage=0.8, random_state=0)
        outer = make_pipeline(model) if kind == "routed" else model
        outer.fit(**undersampled())
    X, y = rare_class(20_000, rng)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.2)
    assert model.accept(X).mean() == pytest.approx(0.8, abs=0.04)


def test_equal_chances_change_nothing():
    X, y = payments(4000)
    model = rejector(risk=0.03, recall={1: 0.6})
    plain = copy.deepcopy(model).fit(X, y)
    assert model.fit(X, y, label_probability=0.2).threshold_ == plain.threshold_


def test_weights_with_a_promise_point_to_the_chances():
    X, y = payments(500)
    with pytest.raises(ValueError, match="label_probability"):
        rejector(risk=0.1).fit(X, y, sample_weight=1 + y)


def test_a_promise_that_fails_for_thinning_says_so():
    X, y = uniform(400, np.random.default_rng(0))
    with pytest.warns(UserWarning, match=r"leaves \d% of the rows that it counts.* is 0\.02\."):
        rejector(recall={1: 0.9}).fit(X, y, min_label_probability=0.02)
