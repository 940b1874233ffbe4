"""Wrapping keeps the user's model and decisions, whatever the model and the data."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import ExtraTreesClassifier, StackingClassifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, KFold
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from sklearn_wuq import UncertaintyClassifier, cross_val_uncertainty, predict_uncertainty
from sklearn_wuq.measures import Wasserstein
from tests.helpers import classes_data, forest, two_gaussians, unaudited

X, y, _ = two_gaussians(400)
X_new, y_new, TRUTH = two_gaussians(600, seed=1)
EAGER = FixedThresholdClassifier(LogisticRegression(), threshold=0.2)
RULED = [
    EAGER,
    forest(class_weight={0: 1, 1: 8}, max_depth=3),
    GaussianNB(priors=[0.1, 0.9]),
    DecisionTreeClassifier(monotonic_cst=[1, 0], random_state=0),
    make_pipeline(StandardScaler(), GridSearchCV(SVC(), {"C": [0.1, 10]}, cv=2)),
    StackingClassifier([("a", GaussianNB())], EAGER, cv=2),
    FrozenEstimator(forest(4).fit(X, y)),
]


@pytest.mark.parametrize("model", RULED, ids=lambda model: type(model).__name__)
def test_labels_are_the_model_s_and_total_is_their_chance_of_being_wrong(model):
    wrapper = UncertaintyClassifier(model, random_state=0).fit(X, y)
    said, proba = wrapper.estimator_.predict(X_new), wrapper.predict_proba(X_new)
    assert_array_equal(wrapper.predict(X_new), said)
    assert_array_equal(wrapper.assess(X_new).labels, said)
    assert_allclose(wrapper.predict_uncertainty(X_new).total, 1 - proba[np.arange(600), said])
    assert np.abs(proba[:, 1] - TRUTH).mean() < 0.07


def test_a_cost_decides_on_top_of_a_rule():
    measure = Wasserstein(cost=[[0, 3], [1, 0]])
    model = UncertaintyClassifier(EAGER, measure=measure, random_state=0).fit(X, y)
    assert_array_equal(model.predict(X_new), model.predict_proba(X_new)[:, 1] > 0.75)


@pytest.mark.parametrize("measure", ["wasserstein", "entropy", "variance", "zero_one"])
def test_a_disputed_label_ranks_among_the_least_sure(measure):
    found = UncertaintyClassifier(EAGER, measure=measure).fit(X, y).assess(X_new)
    disputed, ranking = found.labels != found.proba.argmax(axis=1), found.ranking("total")
    assert ranking[disputed].min() > ranking[~disputed].max()


def test_a_frozen_model_is_neither_fitted_nor_changed_and_need_not_be_cloned():
    class Loaded(RidgeClassifier):
        def fit(self, X, y):
            raise AssertionError

    model = Loaded()
    vars(model).update(vars(RidgeClassifier().fit(X, y)))
    before = pickle.dumps(vars(model))
    wrapper = UncertaintyClassifier(FrozenEstimator(model)).fit(X_new, y_new)
    assert pickle.dumps(vars(model)) == before
    assert wrapper.predict_uncertainty(X).total.mean() == pytest.approx(0.16, abs=0.04)
    with pytest.raises(ValueError, match="rows that are new to it"):
        wrapper.set_params(seen=True).fit(X, y)


def test_rows_that_a_frozen_wrapper_was_fitted_on_are_recognised_exactly():
    frozen = FrozenEstimator(UncertaintyClassifier(LogisticRegression()).fit(X, y))
    mixed = np.r_[X[:40], X_new[:200]], np.r_[y[:40], y_new[:200]]
    assert UncertaintyClassifier(frozen).fit(*mixed).seen_
    assert not UncertaintyClassifier(frozen).fit(X_new, y_new).seen_


def test_what_a_frozen_model_needs_of_rows():
    frozen = FrozenEstimator(forest().fit(X, y))
    assert unaudited(frozen, smoothing=30).fit().predict_uncertainty(X_new).aleatoric.mean() > 0.1
    with pytest.raises(NotFittedError, match="needs no rows"):
        unaudited(frozen).predict(X)
    without_labels = UncertaintyClassifier(frozen, smoothing=30).fit(X)
    assert without_labels.predict_uncertainty([[99, 99]]).epistemic > 0.49
    for rows, message in [
        ((X,), "needs labels"),
        ((), "novelty=None"),
        ((X, y + 1), "knows only"),
        ((X[:0], y[:0]), "no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            UncertaintyClassifier(frozen).fit(*rows)
    assert UncertaintyClassifier(frozen).fit(X_new, np.r_[7, y_new[1:]]).score(X, y) > 0.8


def test_precomputed_distances_are_cut_both_ways():
    model, distances = KNeighborsClassifier(15, metric="precomputed"), pairwise_distances(X)
    assert cross_val_uncertainty(model, distances, y).total.mean() == pytest.approx(0.17, abs=0.04)


def test_rows_as_dicts():
    rows = [{"size": size, "side": "left" if size < 0 else "right"} for size in X[:, 0]]
    model = UncertaintyClassifier(make_pipeline(DictVectorizer(), forest(10))).fit(rows, y)
    assert model.predict_uncertainty(rows).total.mean() == pytest.approx(0.16, abs=0.05)


def test_many_classes_with_few_rows_each():
    rng = np.random.default_rng(0)
    labels, centres = np.arange(1500) % 150, rng.normal(size=(150, 100))
    rows = centres[labels] + rng.normal(0, 2, (1500, 100))
    model = UncertaintyClassifier(LogisticRegression(C=0.01)).fit(rows[:1200], labels[:1200])
    error = 1 - model.score(rows[1200:], labels[1200:])
    assert model.predict_uncertainty(rows[1200:]).total.mean() == pytest.approx(error, abs=0.15)


@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(GaussianNB(), cv=KFold(2, shuffle=True)),
        GridSearchCV(
            Pipeline([("last", GaussianNB())]),
            {"last": [forest(5).set_params(random_state=None)]},
            cv=2,
        ),
        LogisticRegression(),
    ],
)
def test_random_state_reaches_every_random_choice(model):
    first, again, other = (
        UncertaintyClassifier(model, random_state=seed).fit(X, y).predict_proba(X_new)
        for seed in (0, 0, 1)
    )
    assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_a_seeded_model_is_repeatable_without_a_seed_of_the_wrapper_s():
    model = UncertaintyClassifier(forest())
    assert_array_equal(*(clone(model).fit(X, y).predict_uncertainty(X_new) for _ in range(2)))


@pytest.mark.parametrize("method", ["auto", "bootstrap"])
def test_a_warning_is_shown_once(method):
    with warnings.catch_warnings(record=True, action="always") as shown:
        model = UncertaintyClassifier(LogisticRegression(max_iter=1), method=method, n_members=3)
        model.fit(*classes_data())
    assert [each.category for each in shown] == [ConvergenceWarning]


def test_the_advice_for_several_outputs_works():
    outputs = np.c_[y, X[:, 1] > 0]
    with pytest.raises(TypeError, match=r"MultiOutputClassifier\(UncertaintyClassifier"):
        predict_uncertainty(forest().fit(X, outputs), X_new)
    model = MultiOutputClassifier(UncertaintyClassifier(forest())).fit(X, outputs)
    noisy, clean = predict_uncertainty(make_pipeline(model), X_new)
    assert noisy.aleatoric.mean() > 0.1 > 0.03 > clean.aleatoric.mean()


def test_cross_fitting_does_not_depend_on_n_jobs_or_on_batches():
    serial, spread = (UncertaintyClassifier(EAGER, n_jobs=n, random_state=0) for n in (1, 2))
    with config_context(working_memory=0.05):
        spread.fit(X, y)
    assert_allclose(spread.predict_proba(X_new), serial.fit(X, y).predict_proba(X_new), atol=1e-9)


def test_a_class_that_the_held_out_rows_lack_keeps_the_model_s_probability():
    rows, labels = classes_data(600)
    frozen, given = FrozenEstimator(GaussianNB().fit(rows[:300], labels[:300])), labels[300:] < 2
    with pytest.warns(UserWarning, match="No row has the label 2"):
        model = UncertaintyClassifier(frozen).fit(rows[300:][given], labels[300:][given])
    assert model.audit_.scarce_classes == {2: 0}
    assert np.abs(model.predict_proba(rows) - frozen.predict_proba(rows))[:, 2].mean() < 0.01


def test_a_pipeline_may_refuse_shuffled_rows():
    spans = np.c_[X[:, 1], X[:, 1] + np.exp(X[:, 0])]
    pipeline = make_pipeline(FunctionTransformer(lambda rows: np.log(np.diff(rows))), GaussianNB())
    assert UncertaintyClassifier(pipeline).fit(spans, y).score(spans, y) > 0.8


def test_calibrating_a_frozen_model_on_its_training_rows_is_refused():
    calibrated = CalibratedClassifierCV(FrozenEstimator(forest().fit(X, y)))
    with pytest.raises(ValueError, match="held-out rows"):
        UncertaintyClassifier(calibrated).fit(X, y)


def test_folds_show_a_warning_once():
    with warnings.catch_warnings(record=True, action="always") as shown:
        cross_val_uncertainty(LogisticRegression(max_iter=1), *classes_data(), cv=3)
    assert [each.category for each in shown] == [ConvergenceWarning]


def test_lists_of_tokens_are_no_table_even_if_equally_long():
    tokens = [["the", "good" if label else "bad"] for label in y]
    pipeline = make_pipeline(CountVectorizer(analyzer=list), LogisticRegression())
    assert (
        UncertaintyClassifier(pipeline).fit(tokens, y).predict_uncertainty([["good"]]).total < 0.1
    )


@pytest.mark.parametrize(("n_trees", "in_copies"), [(100, 37), (12, 12)])
def test_copies_of_a_forest_have_as_many_trees_as_out_of_bag(n_trees, in_copies, monkeypatch):
    sizes, fit = [], ExtraTreesClassifier.fit

    def counted(self, X, y, sample_weight=None):
        sizes.append(self.n_estimators)
        return fit(self, X, y, sample_weight)

    monkeypatch.setattr(ExtraTreesClassifier, "fit", counted)
    model = UncertaintyClassifier(make_pipeline(ExtraTreesClassifier(n_trees))).fit(X, y)
    assert sizes == [n_trees, *[in_copies] * 8]  # For five folds, and for the learning curve.
    assert model.estimator[0].n_estimators == len(model.estimator_[0].estimators_) == n_trees
