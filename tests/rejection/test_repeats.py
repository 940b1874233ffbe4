"""Equal rows may be popular items or accidental copies, and a promise holds either way."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.random import RandomState
from numpy.testing import assert_array_equal
from sklearn.neighbors import KNeighborsClassifier

from sklearn_wuq import Empirical, RejectionClassifier
from sklearn_wuq._rejection.certification import certify, certify_with_repeats
from sklearn_wuq._rejection.promises import Promise, ScoredRows
from sklearn_wuq._rejection.split import split_rows
from sklearn_wuq._utils.splitting import Sample
from tests.rejection.worlds import Oracle, rejector, true_risk, uniform


def quietly(model, *args, **params):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return model.fit(*args, **params)


class Memory(Oracle):
    """Is sure of the label of a row that it was fitted on, and knows the chance of any other."""

    def fit(self, X, y):
        self.labels_ = dict(zip(X[:, 0], y, strict=True))
        return super().fit(X, y)

    def predict_distribution(self, X):
        p = np.array([[0.001 + 0.998 * self.labels_.get(p, p)] for p in X[:, 0]])
        return Empirical(np.stack([1 - p, p], axis=2))


@pytest.mark.parametrize("share", [0.3, 1])
@pytest.mark.parametrize("frozen", [True, False])
def test_a_risk_holds_after_accidental_copies(share, frozen):
    """Only right rows are copied where the share is below 1, which flatters a plain sample."""
    rng, found = np.random.default_rng(0), []
    for seed in range(40):
        X, y = uniform(1500, rng)
        is_copied = (rng.random(1500) < share) & ((share == 1) | (y == (X[:, 0] > 0.5)))
        rows = np.arange(1500).repeat(1 + 5 * is_copied)
        model = rejector(risk=0.15) if frozen else RejectionClassifier(Memory(), risk=0.15)
        model.set_params(random_state=seed, confidence=0.8)
        found.append(true_risk(quietly(model, X[rows], y[rows])))
    risks, coverages = np.transpose(found)
    assert np.mean(risks > 0.15) <= 0.3
    assert coverages.mean() > 0.25


@pytest.mark.parametrize("share", [0.3, 0.75])
def test_each_sample_is_like_the_rows_to_come(share):
    rng, sizes = np.random.default_rng(0), np.tile([1, 2, 3, 8], 5000)
    copied = np.arange(len(sizes)).repeat(sizes)
    for items in (copied, rng.integers(30_000, size=60_000)):
        sample = Sample(items[:, None], items % 2, np.ones(len(items)), None, RandomState(0))
        split = split_rows(Oracle(), sample, share, shuffle=True, has_promise=True)
        plain, distinct = (items[split.held[is_in]] for is_in in split.reading_masks.T)
        is_seen = np.isin(np.arange(30_000), items[split.fitted])
        assert not is_seen[distinct].any()
        assert len(set(distinct)) == len(distinct)
        if items is copied:  # Every row has the same chance, however often it was copied.
            assert np.bincount(distinct % 4) / len(distinct) == pytest.approx(0.25, abs=0.015)
        else:  # The model knows a held row as often as a new one.
            assert is_seen[plain].mean() == pytest.approx(is_seen.mean(), abs=0.01)


@pytest.mark.parametrize("target", [{"risk": 0.15}, {"precision": {1: 0.85}}, {"recall": 0.85}])
def test_a_promise_holds_on_traffic_with_a_popular_mistake(target):
    def traffic(n):
        (X, y), is_popular = uniform(n, rng), rng.random(n) < 0.04
        X[is_popular], y[is_popular] = 0.8, 0
        return X, y

    rng, broken, coverages = np.random.default_rng(0), [], []
    X, y = traffic(50_000)
    for seed in range(25):
        label = quietly(rejector(**target).set_params(random_state=seed), *traffic(3000)).predict(X)
        among = {"risk": label >= 0, "precision": label == 1, "recall": y == 0}[next(iter(target))]
        broken.append(((label >= 0) & (label != y))[among].sum() > 0.15 * among.sum())
        coverages.append(np.mean(label >= 0))
    assert np.mean(broken) <= 0.24
    assert np.mean(coverages) > 0.3


def catalogue(n_items, n_rows, rng):
    items = rng.integers(n_items, size=n_rows)
    return pd.DataFrame({"item": items * 1.0, "shelf": items % 7}), items * 7919 % 13 % 2


def test_a_table_of_few_distinct_rows_is_answered_and_other_rows_are_not():
    rng = np.random.default_rng(0)
    model = RejectionClassifier(KNeighborsClassifier(1), risk=0.05, random_state=0)
    with pytest.warns(UserWarning, match=r"these 150 distinct rows.*groups=np.arange"):
        model.fit(*catalogue(150, 4000, rng))
    X, y = catalogue(150, 2000, rng)
    assert pickle.loads(pickle.dumps(model)).score(X, y) > 0.95
    assert "only repeats" in str(model.certificate_)
    assert set(model.decide(X.assign(item=X["item"] + 0.01)).reason) == {"epistemic"}

    model.fit(*catalogue(150, 4000, rng), groups=np.arange(4000))
    assert model.score(X, y) > 0.95
    assert "only repeats" not in str(model.certificate_)


def test_so_few_distinct_rows_that_copies_could_not_certify_need_no_warning():
    X = np.tile([[0.01], [0.02], [0.97]], (100, 1))
    assert rejector(risk=0.05).fit(X, (X[:, 0] > 0.5) * 1).accept(X).all()


def test_the_warning_s_remedies_win_the_coverage_back():
    rng = np.random.default_rng(0)
    X, y = uniform(3000, rng)
    rows, labels = np.r_[X, np.full((1500, 1), 0.99)], np.r_[y, np.ones(1500, int)]
    with pytest.warns(UserWarning, match="33% of the rows are equal to another.*lowers coverage"):
        careful = rejector(risk=0.1).fit(rows, labels)
    settled = rejector(risk=0.1).fit(rows, labels, groups=np.arange(4500))
    assert settled.accept(rows).mean() > careful.accept(rows).mean() + 0.05


def test_a_few_repeats_cost_next_to_nothing():
    X, y = uniform(4000, np.random.default_rng(0))
    rows = np.r_[0:4000, 0:20]
    model = RejectionClassifier(Oracle(), risk=0.15, random_state=0).fit(X[rows], y[rows])
    assert len(model.estimator_.seen_) > 0.69 * 4020
    assert true_risk(model)[1] > 0.45


def test_coverage_is_a_share_of_the_traffic():
    X, y = uniform(4000, np.random.default_rng(0))
    X[:1000] = 0.6  # One popular row, which is among the least sure.
    for seed in range(4):
        model = RejectionClassifier(Oracle(), coverage=0.5, random_state=seed).fit(X, y)
        assert len(model.estimator_.seen_) == pytest.approx(2800, abs=2)
        assert model.accept(X).mean() == pytest.approx(0.5, abs=0.04)


def test_a_coverage_that_rests_on_copies_says_so():
    X, y = uniform(1000, np.random.default_rng(0))
    rows, model = np.arange(1000).repeat(3), RejectionClassifier(Memory(), coverage=0.7)
    with pytest.warns(UserWarning, match="holds only if new rows repeat.*one group"):
        model.set_params(random_state=0).fit(X[rows], y[rows])
    assert true_risk(model.fit(X[rows], y[rows], groups=rows))[1] == pytest.approx(0.7, abs=0.08)


def test_in_time_order_only_the_last_rows_are_kept_from_the_model():
    X, y = uniform(3000, np.random.default_rng(0))
    X[::10], y[::10] = 0.9, 1
    model = quietly(RejectionClassifier(Oracle(), risk=0.15, shuffle=False), X, y)
    assert_array_equal(model.estimator_.seen_, X[:2100])


def test_two_rules_of_which_either_may_be_chosen_share_the_budget():
    """Each passes with a chance of up to its budget, so both together must stay within 0.1."""
    n_rows, budgets = 400, []
    zeros, is_first = np.zeros(n_rows, dtype=int), np.arange(n_rows) % 2 == 0
    samples = np.c_[np.ones(n_rows, dtype=bool), is_first]
    rows = ScoredRows(
        np.linspace(0, 0.01, n_rows), zeros, zeros, np.tile([0.99, 0.01], (n_rows, 1)), samples
    )

    def run(given, confidence):
        budgets.append(1 - confidence)
        return certify(given, [[Promise("risk", 0.1)]], confidence)

    certify_with_repeats(run, [rows], [np.ones(n_rows, dtype=bool)], 0.9)
    assert len(budgets) == 2
    assert sum(budgets) == pytest.approx(0.1)


@pytest.mark.parametrize(("n_rows", "is_certified"), [(26, False), (30, True)])
def test_a_choice_between_rules_needs_the_rows_for_half_the_budget(n_rows, is_certified):
    """Without errors, a risk of 0.1 takes 22 rows at a budget of 0.1, and 29 at 0.05."""
    X = np.linspace(0.01, 0.02, n_rows // 2).repeat(2)[:, None]
    model = quietly(rejector(risk=0.1), X, np.zeros(n_rows, dtype=int))
    assert model.certificate_.lines[0].certified == is_certified
