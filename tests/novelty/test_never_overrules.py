"""Imputing an odd cell may add uncertainty, but never makes us sure that a right label is wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from sklearn_wuq import FunctionClassifier, PrecomputedClassifier, UncertaintyClassifier
from sklearn_wuq._calibration import labels as audit_labels
from sklearn_wuq._utils.profile import survey_table
from sklearn_wuq.inspection import drift_report
from tests.helpers import unaudited

RARE = {"gap": {"age": np.nan}, "count": {"tries": 90}, "level": {"shop": "dark"}}


def truth(rows):
    is_rare = rows["age"].isna() | (rows["tries"] > 40) | (rows["shop"] == "dark")
    return expit(np.where(is_rare, 3, 1.2 * rows["risk"] - 4))


def claims(n_rows, seed, **cells):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"risk": rng.normal(size=n_rows), "age": rng.normal(45, 9, n_rows)})
    X = X.assign(tries=rng.poisson(1, n_rows), shop=rng.choice(["a", "b"], n_rows))
    X = X.assign(**cells).astype({"shop": "category"})
    return X, rng.random(n_rows) < truth(X)


KNOWING = FunctionClassifier(truth, [False, True])


def fit(model, X, y, **known):
    return UncertaintyClassifier(model, seen=False, random_state=0).fit(X, y, **known)


@pytest.mark.parametrize("kind", RARE)
def test_a_cell_that_may_be_known_gives_disagreement(kind):
    model, (rare, _) = fit(KNOWING, *claims(600, 0)), claims(50, 1, **RARE[kind])
    _, proba, (total, _, epistemic), _ = model.assess(rare)
    assert proba[:, 1].min() > 0.5
    assert epistemic.mean() > 0.6 * total.mean() > 0.2
    belief = model.predict_distribution(rare)
    assert_allclose(belief.mean(), proba)
    assert belief.interval(0.6)[1][:, 1].min() > 0.8
    mixed = pd.concat([rare[:3], claims(5, 2)[0]])
    assert_allclose(model.predict_proba(mixed)[:3], proba[:3])


@pytest.mark.parametrize("kind", RARE)
def test_training_rows_settle_whether_it_is_known(kind):
    (X, y), (rare, y_rare) = claims(2000, 3), claims(30, 1, **RARE[kind])
    training = {"X_train": pd.concat([X, rare[:12]]), "y_train": np.r_[y, y_rare[:12]]}
    knows = fit(KNOWING, *claims(600, 0), **training)
    lacks = fit(KNOWING, *claims(600, 0), X_train=X, y_train=y)
    assert knows.predict_proba(rare)[:, 1].mean() > 0.85
    assert lacks.predict_proba(rare)[:, 1].mean() < 0.15


@pytest.mark.parametrize("kind", RARE)
def test_the_audit_does_not_dispute_rows_unlike_its_own(kind):
    def is_noise_elsewhere(rows):  # The audit learns to trust it nowhere.
        return np.where(truth(rows) > 0.9, 0.9, expit((rows["age"].fillna(0) - 45) / 5))

    (X, y), (rare, y_rare) = claims(2000, 3), claims(30, 1, **RARE[kind])
    training = {"X_train": pd.concat([X, rare[:12]]), "y_train": np.r_[y, y_rare[:12]]}
    for known in ({}, training):
        model = fit(
            FunctionClassifier(is_noise_elsewhere, [False, True]), *claims(1500, 0), **known
        )
        assert model.predict_proba(X)[:, 1].mean() < 0.1
        assert model.predict_proba(rare)[:, 1].min() > 0.5


def test_the_likeliest_of_several_classes_stays_so():
    def proba(rows):
        logits = np.c_[3 * rows[:, 0], -3 * rows[:, 0], np.where(np.isnan(rows[:, 1]), 20, -9)]
        return softmax(logits, axis=1)

    X = np.random.default_rng(0).normal(size=(400, 3))
    model = fit(FunctionClassifier(proba, [0, 1, 2]), X, np.r_[2, proba(X[1:]).argmax(axis=1)])
    assert (model.predict_proba(X * [1, np.nan, 1]).argmax(axis=1) == 2).all()


def test_a_dirichlet_keeps_its_own_answer_too():
    X = np.random.default_rng(0).normal(size=(500, 3))
    X[:30, 1] += 60
    y = np.arange(500) < 30
    frozen = FrozenEstimator(KNeighborsClassifier().fit(X[:200], y[:200]))
    model = unaudited(frozen, novelty="auto", seen=False).fit(X[200:], y[200:])
    assert model.predict_proba(X[:30])[:, 1].min() > 0.45


@pytest.mark.parametrize("cell", [np.nan, 80.0])
def test_rare_cells_outside_the_audit_s_sample_are_known(cell, monkeypatch):
    monkeypatch.setattr(audit_labels, "MOST_ROWS", 300)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 2))
    y = rng.random(12_000) < expit(2 * X[:, 0])
    X[-8:, 1], y[-8:] = cell, True
    X[-8:, 0] = -2
    inner = make_pipeline(SimpleImputer(add_indicator=True), LogisticRegression(C=100))
    model = UncertaintyClassifier(inner, random_state=0).fit(X, y)
    own = model.estimator_.predict_proba(X[-1:])[0, 1]
    assert model.predict_proba(X[-1:])[0, 1] > own - 0.1 > 0.5


def test_the_order_of_the_rows_changes_no_fence():
    rng = np.random.default_rng(0)
    serial, year = 5000 + np.arange(900), 2015 + np.arange(900) // 150
    X = np.c_[serial, year, np.sort(rng.normal(size=900)), np.sort(rng.poisson(3, 900))]
    ordered, shuffled = (survey_table(rows).profile for rows in (X, rng.permutation(X)))
    assert_allclose([ordered.low, ordered.high], [shuffled.low, shuffled.high])
    assert (ordered.high > [1e9, 2025, 3, 10]).all()
    assert (ordered.high[1:] < [2040, 15, 50]).all()


def stored(n_rows, seed, n_features=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, n_features))).add_prefix("x")
    X = X.assign(p=expit(rng.normal(0, 4, n_rows)), stake=rng.lognormal(3, 1, n_rows))
    return X.assign(age=rng.normal(45, 9, n_rows)), rng.random(n_rows) < X["p"]


@pytest.mark.parametrize("n_features", [0, 8])
@pytest.mark.parametrize(
    "cells", [{"stake": 4000.0}, {"stake": 1e9}, {"age": 100.0}, {"age": np.nan, "stake": np.nan}]
)
def test_a_bystander_cannot_take_a_stored_score_away(cells, n_features):
    model = fit(PrecomputedClassifier("p", [False, True]), *stored(1500, 0, n_features))
    rows = stored(20, 1, n_features)[0].assign(p=0.002, **cells)
    assert model.predict_proba(rows)[:, 1].max() < 0.02


@pytest.mark.parametrize(
    "inner",
    [
        PrecomputedClassifier("p", [False, True]),
        FunctionClassifier(lambda X: X["p"].to_numpy(), [False, True]),
    ],
)
@pytest.mark.parametrize("cells", [{"release": "second"}, {"release": "first", "stake": 1e9}])
def test_nor_can_a_category_that_had_one_level(inner, cells):
    X, y = stored(1500, 0, 3)
    model = fit(inner, X.assign(release="first"), y)
    rows = stored(20, 1, 3)[0].assign(p=0.002, **cells)
    assert model.predict_proba(rows)[:, 1].max() < 0.02


def test_the_features_behind_stored_scores_still_can():
    model = fit(PrecomputedClassifier("p", [False, True]), *stored(1500, 0, 8))
    rows = stored(20, 1, 8)[0].assign(p=0.002)
    rows.iloc[:, :8] += 30
    assert model.predict_uncertainty(rows).epistemic.min() > 0.45


@pytest.mark.parametrize("shift", [5.5, 1e4, np.nan])
def test_nor_can_the_columns_that_a_function_ignores(shift):
    rng = np.random.default_rng(0)
    X, inner = rng.normal(size=(1000, 9)), FunctionClassifier(lambda X: expit(4 * X[:, 0]), [0, 1])
    model = fit(inner, X, (rng.random(1000) < expit(4 * X[:, 0])) * 1)
    row = np.r_[-1.5, np.full(8, shift)][None]
    assert model.predict_proba(row)[0, 1] < 0.02
    assert model.novelty_score(row) > 0.99


def untidy(kind, n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 60 if kind == "gaps" else 3))).add_prefix("x")
    y = rng.random(n_rows) < expit(2 * X["x0"])
    if kind == "gaps":
        return X.mask(rng.random(X.shape) < 0.0012), y
    return X.assign(town=[f"t{town}" for town in rng.zipf(1.8, n_rows)]), y


@pytest.mark.parametrize("kind", ["gaps", "towns"])
def test_the_score_is_a_rank_where_ordinary_rows_have_odd_cells(kind):
    inner = make_pipeline(SimpleImputer(), LogisticRegression()) if kind == "gaps" else None
    (X, y), (new, _) = untidy(kind, 2000, 0), untidy(kind, 6000, 1)
    model = UncertaintyClassifier(inner, random_state=0).fit(X, y)
    scores = model.novelty_score(new)
    assert np.mean(scores > 0.99) < 0.02
    assert np.mean(scores > 0.9) == pytest.approx(0.1, abs=0.03)
    assert model.novelty_score(new[:50].assign(x1=1e6)).min() > 0.99
    assert not drift_report(model, new[:3000], X, random_state=0).drifted


def test_sure_rows_count_the_out_of_scope_labels():
    def requests(n_rows, seed, share):
        rng = np.random.default_rng(seed)
        topics, is_foreign = rng.integers(8, size=n_rows), rng.random(n_rows) < share
        X = 5 * np.eye(8, 12)[topics] + rng.normal(0, 0.8, (n_rows, 12))
        X[is_foreign] += rng.normal(0, 0.6, (is_foreign.sum(), 12))
        return X, np.where(is_foreign, 99, topics)

    frozen = FrozenEstimator(LogisticRegression(C=0.02).fit(*requests(1500, 0, 0)))
    model, (X, y) = fit(frozen, *requests(3000, 1, 0.06)), requests(10_000, 2, 0.06)
    total, is_wrong = model.predict_uncertainty(X).total, model.predict(X) != y
    assert total[total < 0.1].mean() == pytest.approx(is_wrong[total < 0.1].mean(), rel=0.25)
