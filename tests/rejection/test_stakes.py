"""Stakes against one cost matrix for each row, and columns that the model does not know."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from sklearn_wuq import RejectionClassifier, UncertaintyClassifier, quantify
from sklearn_wuq.inspection import drift_report, validation_report
from sklearn_wuq.measures import Wasserstein
from sklearn_wuq.metrics import make_uncertainty_scorer, rejection_report
from tests.rejection.worlds import payments, rejector


def orders(n, n_classes=2, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n)
    X = pd.DataFrame(rng.normal(size=(n, 3)) + 1.5 * np.eye(3)[y], columns=list("abc"))
    extra = {"amount": rng.lognormal(1, 1.5, n), "fee": rng.integers(4, size=n)}
    return X.assign(**extra, sex=rng.integers(2, size=n)), y


def frozen(n_classes=2, form=lambda X: X):
    X, y = orders(500, n_classes, seed=9)
    return FrozenEstimator(LogisticRegression().fit(form(X[list("abc")]), y))


@pytest.mark.parametrize("stakes", ["amount", {1: "amount"}, {0: "fee", 1: 3}])
@pytest.mark.parametrize(
    "cost", [1 - np.eye(2), [[0, 3], [2, 0]], [[0, 1, 4], [2, 0, 1], [5, 1, 0]]]
)
@pytest.mark.parametrize("is_dirichlet", [False, True])
def test_each_row_is_measured_under_its_own_matrix(stakes, cost, is_dirichlet):
    (X, y), new = orders(300, len(cost)), orders(12, len(cost), seed=1)[0]
    inner = UncertaintyClassifier(LogisticRegression(), measure=Wasserstein(cost=cost))
    if is_dirichlet:
        inner.set_params(estimator=KNeighborsClassifier(), smoothing=None, novelty=None)
    model = RejectionClassifier(inner, threshold=0.5, stakes=stakes).fit(X, y)
    decision, belief = (
        pickle.loads(pickle.dumps(model)).decide(new),
        model.predict_distribution(new),
    )
    for row, (amount, fee) in enumerate(new[["amount", "fee"]].to_numpy()):
        scale = [fee if 0 in stakes else 1, amount, 1] if stakes != "amount" else [amount] * 3
        matrix = np.c_[scale[: len(cost)]] * cost
        expected = np.ravel(quantify(belief[[row]], Wasserstein(cost=matrix)))
        assert_allclose(np.array(decision.uncertainty)[:, row], expected, atol=1e-6)
        label = (belief.mean()[row] @ matrix).argmin()
        assert decision.label[row] == (label if expected[0] <= 0.5 else -1)
    assert_array_equal(model.predict(new), decision.label)
    assert_allclose(model.predict_uncertainty(new), decision.uncertainty)


def test_the_score_is_the_money_lost_and_stakes_lower_it():
    (X, y), amount = payments(20_000), np.random.default_rng(1).lognormal(3, 1.5, 20_000)
    X = X.assign(amount=amount)

    def paid(label):
        return np.where(label < 0, 3, (label != y) * np.where(y, amount, 20)).mean()

    def costs(missed):
        return Wasserstein(cost=[[0, 20], [missed, 0]])

    model = rejector(threshold=3, stakes={1: "amount"}, measure=costs(1)).fit(X, y)
    fixed = rejector(threshold=3, measure=costs(amount.mean())).fit(X, y)
    score = make_uncertainty_scorer("neg_rejection_cost", cost=3)(model, X, y)
    assert -score == pytest.approx(paid(model.predict(X)))
    assert -score < 0.9 * paid(fixed.predict(X))

    plain = rejector(threshold=np.inf, stakes="amount").fit(X, y)
    lost = (amount * (plain.predict(X) != y)).mean()
    assert make_uncertainty_scorer("neg_rejection_cost", cost=3)(plain, X, y) == pytest.approx(
        -lost
    )


def test_calibrated_targets_hold_for_the_cheapest_labels():
    (X, y), (X_new, y_new) = orders(4000), orders(20_000, seed=1)
    X, X_new = (rows.drop(columns="fee") for rows in (X, X_new))
    model = RejectionClassifier(frozen(), stakes={1: "amount"}, by="sex", random_state=0)
    decision = model.set_params(coverage=0.8).fit(X, y).decide(X_new)
    assert decision.accepted.mean() == pytest.approx(0.8, abs=0.025)
    decision = model.set_params(coverage=None, risk=0.15, confidence=0.98).fit(X, y).decide(X_new)
    report = rejection_report(y_new, decision)
    assert report.overall_error < 0.15
    assert report.overall_coverage > 0.4


@pytest.mark.parametrize(
    ("form", "by", "stakes"),
    [
        (lambda X: X, "sex", "amount"),
        (lambda X: X[X.columns[np.argsort(X.columns != "sex", kind="stable")]], 0, "amount"),
        (lambda X: pl.DataFrame(X.to_dict("list")), ["sex"], "amount"),
        (lambda X: X.to_numpy(), -1, 3),
        (lambda X: X.to_numpy().tolist(), 4, -2),
        (lambda X: sparse.csr_matrix(X.to_numpy()), 4, 3),
    ],
)
def test_a_frozen_model_gets_only_its_own_columns(form, by, stakes):
    (X, y), bare = orders(1500), frozen(form=form)
    X = X.drop(columns="fee")
    model = RejectionClassifier(bare, risk=0.2, by=by, stakes=stakes, random_state=0)
    found = model.fit(form(X), y).assess(form(X))
    alone = model.estimator_[-1].predict_proba(form(X[list("abc")]))
    assert_allclose(found.proba, alone)
    assert_allclose(found.uncertainty.total, alone.min(axis=1) * X["amount"])
    assert (model.n_features_in_, list(model.threshold_)) == (5, [0, 1])


def test_the_reports_take_the_hidden_columns_too():
    (X, y), (X_new, y_new) = orders(1500), orders(1000, seed=1)
    X, X_new = (rows[["a", "sex", "b", "c"]] for rows in (X, X_new))
    model = RejectionClassifier(frozen(), risk=0.15, by=["sex"], random_state=0).fit(X, y)
    assert list(model.feature_names_in_) == list(X.columns)
    assert_array_equal(model.predict(X_new[["sex", "a", "b", "c"]]), model.predict(X_new))
    assert len(validation_report(model, X_new, y_new).promises) == 2
    assert not drift_report(model, X_new, X).drifted


def test_other_processes_give_the_serial_scores():
    X, y = orders(1200)
    model = RejectionClassifier(frozen(), threshold=0.5, stakes={1: "amount"}, by=["sex", "fee"])
    scoring = make_uncertainty_scorer("neg_rejection_cost", cost=0.5)
    scores = [cross_val_score(model, X, y, scoring=scoring, cv=2, n_jobs=n) for n in (1, 2)]
    assert_allclose(*scores, equal_nan=False)


def test_a_column_that_the_model_knows_is_not_hidden():
    X, y = orders(600)
    model = RejectionClassifier(frozen(), threshold=1, by="sex", stakes={1: "a"})
    rows = X[["a", "b", "c", "sex"]].abs()
    assert list(model.fit(rows, y).estimator_[-1].feature_names_in_) == list("abc")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stakes": "price"}, "no column 'price'"),
        ({"stakes": "a"}, "column 'a' must be finite numbers from 0 up"),
        ({"stakes": np.ones(99)}, "make them a column"),
        ({"stakes": {"1": "amount"}}, r"names \['1'\], but the classes are \[0, 1\]"),
        ({"stakes": "amount", "measure": "entropy"}, "not in units of cost"),
    ],
)
def test_bad_stakes_are_refused(options, message):
    model = RejectionClassifier(LogisticRegression(), threshold=1, **options)
    with pytest.raises(ValueError, match=message):
        model.fit(*orders(99))
    assert not hasattr(model, "estimator_")


@pytest.mark.parametrize("stakes", ["amount", {0: "amount", 1: "fee"}])
def test_of_labels_that_cost_the_same_the_likeliest_is_given(stakes):
    (X, y), new = orders(600), orders(200, seed=1)[0].assign(amount=0, fee=0)
    model = RejectionClassifier(LogisticRegression(), threshold=1, stakes=stakes).fit(X, y)
    assert_array_equal(model.predict(new), model.predict_proba(new).argmax(axis=1))
    assert 0.2 < model.predict(new).mean() < 0.8


# In scikit-learn 1.7.0, naive Bayes takes its own list of classes for labels, and warns of them.
MANY_CLASSES = pytest.mark.filterwarnings("ignore:The number of unique classes")


def many_classes(n_classes=45, n_rows=900):
    rng = np.random.default_rng(0)
    y = np.arange(n_rows) % n_classes
    X = rng.normal(size=(n_classes, 6))[y] + rng.normal(size=(n_rows, 6))
    return np.c_[X, rng.uniform(0, 5, n_rows)], y


@MANY_CLASSES
def test_stakes_by_class_take_many_classes_and_unfamiliar_rows():
    X, y = many_classes()
    model = RejectionClassifier(GaussianNB(), threshold=0.5, stakes={7: -1}).fit(X, y)
    new = X[5:11] * np.array([1, 1, 1, 3, 3, 1])[:, None]
    new[5, 0] = 1e6
    found, belief = model.decide(new).uncertainty, model.predict_distribution(new)
    for row, amount in enumerate(new[:, -1]):
        cost = np.where(np.arange(45) == 7, amount, 1)[:, None] * (1 - np.eye(45))
        expected = quantify(belief[[row]], Wasserstein(cost=cost))
        assert_allclose(np.array(found)[:, row], np.ravel(expected), atol=1e-9)


@MANY_CLASSES
def test_stakes_that_would_need_too_large_a_programme_are_refused_by_fit():
    ordered = Wasserstein(order=list(range(45)))
    model = RejectionClassifier(GaussianNB(), threshold=0.5, stakes={7: -1}, measure=ordered)
    with pytest.raises(ValueError, match="linear programme"):
        model.fit(*many_classes())


def test_of_rows_with_nothing_at_stake_the_surest_are_answered_first():
    (X, y), new = orders(2000), orders(1000, seed=1)[0]
    X, new = (rows[list("abc")].assign(amount=0) for rows in (X, new))
    model = RejectionClassifier(frozen(), coverage=0.5, stakes="amount").fit(X, y)
    confidence, accepted = model.predict_proba(new).max(axis=1), model.accept(new)
    assert confidence[accepted].min() > confidence[~accepted].max() - 0.002
    assert model.set_params(coverage=None, threshold=0).fit(X, y).accept(new).all()
