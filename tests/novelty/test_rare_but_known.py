"""What a model knows is not taken from it because the audit's rows happen to lack it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from sklearn_wuq import FunctionClassifier, UncertaintyClassifier


def wrapped(bare, X, y):
    return UncertaintyClassifier(FrozenEstimator(bare), seen=False).fit(X, y)


@pytest.mark.parametrize("is_shuffled", [False, True], ids=["a year", "a shuffled date"])
def test_a_trend_goes_on_from_where_it_ended(is_shuffled):
    rng, day = np.random.default_rng(0), np.arange(3000)
    when = pd.Timestamp("2020") + pd.to_timedelta(day, "D") if is_shuffled else day // 365
    X = pd.DataFrame({"size": rng.normal(size=3000), "when": when})
    y = rng.random(3000) < expit(X["size"] + (day - 1000) / 250)
    rows = rng.permutation(2000) if is_shuffled else day[:2000]
    model = UncertaintyClassifier(random_state=0).fit(X.iloc[rows], y[rows])
    assert model.predict_proba(X[2500:])[:, 1].mean() > 0.85
    assert np.mean(model.novelty_score(X[2500:]) > 0.99) < 0.1


def test_a_rare_class_may_lie_far_out():
    def payments(n, n_frauds):
        y = np.arange(n) < n_frauds
        return rng.normal(size=(n, 6)) * np.where(y, 8, 1)[:, None], y

    rng = np.random.default_rng(0)
    bare = HistGradientBoostingClassifier(max_iter=40).fit(*payments(5000, 500))
    frauds, _ = payments(500, 500)
    for n_frauds in (1, 3, 6):
        found = wrapped(bare, *payments(300, n_frauds)).predict_proba(frauds)[:, 1]
        assert found.mean() > bare.predict_proba(frauds)[:, 1].mean() - 0.06


@pytest.mark.parametrize("dtype", [pd.CategoricalDtype(list("abR")), str])
def test_a_level_that_the_audit_lacks_is_left_to_the_model(dtype):
    def truth(rows):
        return expit(rows["size"] - 2 + 6 * (rows["kind"] == "R")).to_numpy()

    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.normal(size=300), "kind": rng.choice(["a", "b"], 300)})
    model = UncertaintyClassifier(FunctionClassifier(truth, [False, True]), seen=False)
    model.fit(X.astype({"kind": dtype}), rng.random(300) < truth(X))
    rare = X.assign(kind="R").astype({"kind": dtype})
    assert_allclose(model.predict_proba(rare)[:, 1].mean(), truth(rare).mean(), atol=0.05)


def test_a_row_without_any_flag_is_ordinary_where_flags_are_few():
    rng = np.random.default_rng(0)
    X = sparse.csr_array(rng.random((4000, 300)) < 0.015, dtype=float)
    y = X[:, :5].sum(axis=1) > 0
    held = 3000 + np.flatnonzero(X[3000:].sum(axis=1))[:250]
    model = wrapped(LogisticRegression(C=10).fit(X[:3000], y[:3000]), X[held], y[held])
    assert model.predict_uncertainty(sparse.csr_array((1, 300))).total[0] < 0.05
