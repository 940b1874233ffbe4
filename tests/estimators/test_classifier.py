"""What `UncertaintyClassifier` promises for any model: consistent methods and a safe `fit`."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from sklearn_wuq import (
    UncertaintyClassifier,
    predict_distribution,
    predict_uncertainty,
    quantify,
)
from sklearn_wuq.measures import Wasserstein
from sklearn_wuq.metrics import make_uncertainty_scorer
from tests.helpers import classes_data, forest, mixed_frame, preprocess

X, y = classes_data()
X_new = np.r_[X[:60] + 0.3, X[:5] * 30]
MODELS = [None, forest(), LogisticRegression(), GaussianNB()]


@pytest.fixture(scope="module", params=MODELS, ids=lambda model: type(model).__name__)
def model(request):
    return UncertaintyClassifier(request.param, random_state=0).fit(X, y)


def test_the_methods_agree(model):
    belief, proba = model.predict_distribution(X_new), model.predict_proba(X_new)
    assert_allclose(proba, belief.mean(), atol=1e-14)
    total, *parts = model.predict_uncertainty(X_new)
    assert_allclose(parts, quantify(belief)[1:], atol=1e-11)
    assert_allclose(total, 1 - proba[np.arange(len(proba)), model.predict(X_new)], atol=1e-11)
    assert_array_equal(model.assess(X_new).labels, model.predict(X_new))
    assert_allclose(model.assess(X_new, ["total"]).uncertainty.total, total)


def test_an_answer_depends_on_the_row_and_the_model_alone(model):
    expected = np.array(model.predict_uncertainty(X_new))
    rows = np.hstack([model.predict_uncertainty(row[None]) for row in X_new[-8:]])
    assert_allclose(rows, expected[:, -8:], atol=1e-12)
    assert_allclose(model.predict_uncertainty(X_new[::-1]), expected[:, ::-1], atol=1e-12)
    assert_array_equal(clone(model).fit(X, y).predict_uncertainty(X_new), expected)

    reloaded = pickle.loads(pickle.dumps(model))
    with config_context(working_memory=0.01):
        serial = reloaded.predict_uncertainty(X_new)
        assert_array_equal(reloaded.set_params(n_jobs=2).predict_uncertainty(X_new), serial)
        assert_allclose(
            quantify(reloaded.predict_distribution(X_new))[1:], expected[1:], atol=1e-11
        )
    assert_allclose(serial, expected, atol=1e-12)


def test_one_model_serves_many_threads(model):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(model.predict_uncertainty, [X_new] * 8))
    assert_array_equal(answers, [model.predict_uncertainty(X_new)] * 8)


@pytest.mark.parametrize("last", [forest(), LogisticRegression(), MultinomialNB()])
def test_raw_text_goes_through_a_wrapped_pipeline(last):
    texts = [f"{word} film number{i % 7}" for i, word in enumerate(["good", "bad"] * 30)]
    model = UncertaintyClassifier(make_pipeline(TfidfVectorizer(), last), random_state=0)
    model.fit(texts, ["yes", "no"] * 30)
    assert list(model.predict(["good film", "bad film"])) == ["yes", "no"]
    known, unknown = model.predict_uncertainty(["good film number1", "zzz"]).total
    assert known < unknown


@pytest.mark.parametrize(
    ("last", "grid"),
    [(forest(), {"max_depth": [3, None]}), (LogisticRegression(), {"tol": [0.01]})],
)
def test_a_search_is_wrapped_with_its_weights_and_groups(last, grid):
    frame, labels = mixed_frame()
    search = GridSearchCV(last, grid, cv=GroupKFold(2))
    model = UncertaintyClassifier(make_pipeline(preprocess(), search), random_state=0)
    model.fit(
        frame, labels, groups=np.arange(300) // 10, sample_weight=1.0 * (labels != "mid") + 0.01
    )
    assert list(model.feature_names_in_) == list(frame)
    assert (model.predict(frame) == "mid").mean() < (labels == "mid").mean()


@pytest.mark.parametrize("inner", [None, forest(), LogisticRegression()])
def test_metadata_routing_gives_the_same_fit(inner):
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    model = UncertaintyClassifier(clone(inner, safe=False), n_members=4, random_state=0)
    expected = clone(model).fit(X, y, sample_weight=weights).predict_proba(X_new)
    assert not np.allclose(expected, clone(model).fit(X, y).predict_proba(X_new))
    with config_context(enable_metadata_routing=True):
        if inner is not None:
            model.estimator.set_fit_request(sample_weight=True)
        routed = Pipeline([("model", model)]).fit(X, y, sample_weight=weights)
        assert_allclose(routed.predict_proba(X_new), expected)
        with pytest.raises(TypeError, match="unexpected"):
            model.fit(X, y, colour=weights)


def test_the_functions_reach_through_any_nesting():
    inner = make_pipeline("passthrough", make_pipeline(UncertaintyClassifier(forest())))
    search = GridSearchCV(make_pipeline(StandardScaler(), inner), {}, cv=2).fit(X, y)
    nested = make_pipeline(FrozenEstimator(search))
    direct = UncertaintyClassifier(forest()).fit(StandardScaler().fit_transform(X), y)
    expected = direct.predict_uncertainty(StandardScaler().fit(X).transform(X_new))
    assert_array_equal(predict_uncertainty(nested, X_new), expected)
    assert_allclose(quantify(predict_distribution(nested, X_new)), expected, atol=1e-11)
    with pytest.raises(TypeError, match="Wrap it"):
        predict_uncertainty(forest().fit(X, y), X)
    with pytest.raises(NotFittedError):
        predict_uncertainty(clone(search), X)


def test_under_an_order_the_prediction_is_the_cheapest_label():
    frame, labels = mixed_frame()
    place = {"low": 0, "mid": 1, "high": 2}
    model = UncertaintyClassifier(measure=Wasserstein(order=list(place)), random_state=0)
    model.fit(frame, np.random.default_rng(0).permutation(labels))
    proba, said = model.predict_proba(frame), model.predict(frame)
    losses = sum(
        proba[:, k] * [abs(place[name] - place[label]) for label in said]
        for k, name in enumerate(model.classes_)
    )
    assert_allclose(model.predict_uncertainty(frame).total, losses)
    assert (said != model.classes_[proba.argmax(axis=1)]).any()


def test_measures_and_their_options_can_be_searched():
    grid = [
        {"measure": ["entropy", "pairwise_entropy", "variance", "zero_one"]},
        {"measure": [Wasserstein()], "measure__order": [[0, 1, 2], [1, 0, 2]]},
    ]
    scoring = make_uncertainty_scorer("neg_aurc")
    search = GridSearchCV(UncertaintyClassifier(forest(), smoothing=3), grid, cv=2, scoring=scoring)
    assert len(set(search.fit(X, y).cv_results_["mean_test_score"])) == 6


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({"estimator": RandomForestRegressor()}, y, "regressor"),
        ({"estimator": SVC(decision_function_shape="ovo")}, y, "ovr"),
        ({"seen": "yes"}, y, "seen must"),
        ({"estimator": GaussianNB}, y, "instance"),
        ({"estimator": forest()}, np.c_[y, y], "multi-output"),
        ({"estimator": FrozenEstimator(forest().fit(X, np.c_[y, y]))}, y, "multi-output"),
        ({}, np.where(y == 0, None, "a"), "missing labels"),
        ({}, 0 * y, "one class"),
        ({}, X[:, 0], "Unknown label type"),
        ({"method": "stages"}, y, "method must"),
        ({"smoothing": -1}, y, "smoothing must"),
        ({"novelty": True}, y, "novelty must"),
        ({"novelty": KMeans(2)}, y, "novelty must"),
        ({"n_members": 1}, y, "n_members must"),
        ({"measure": Wasserstein(order=[0, 1])}, y, "missing from order"),
        (
            {
                "estimator": forest(),
                "measure": Wasserstein(cost=np.abs(np.arange(40) - np.c_[:40]) ** 0.5),
            },
            np.arange(300) % 40,
            "limit",
        ),
    ],
)
def test_bad_input_is_refused_and_nothing_answers(options, labels, message):
    model = UncertaintyClassifier(**options)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X, labels)
    assert not hasattr(model, "classes_")


def test_negative_weights_are_refused():
    with pytest.raises(ValueError, match="negative"):
        UncertaintyClassifier(forest()).fit(X, y, sample_weight=X[:, 0])


def test_an_interrupted_fit_changes_nothing():
    class Interrupted(LogisticRegression):
        def predict_proba(self, X):
            raise KeyboardInterrupt

    model = UncertaintyClassifier(forest()).fit(X, y)
    before = model.predict(X_new)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(estimator=Interrupted()).fit(X[:, :2], y + 5)
    assert_array_equal(model.predict(X_new), before)


def test_the_caller_s_estimator_is_left_alone():
    inner = make_pipeline(StandardScaler(), LogisticRegression())
    before = pickle.dumps(inner)
    UncertaintyClassifier(inner, n_members=2, random_state=0).fit(X, y)
    assert pickle.dumps(inner) == before


def test_a_distribution_too_large_for_memory_is_refused():
    model = UncertaintyClassifier(forest()).fit(X, y)
    with pytest.raises(MemoryError, match="predict_uncertainty"):
        model.predict_distribution(np.broadcast_to(X[0], (10**11, 6)))


def test_verbose_shows_progress(capsys):
    model = UncertaintyClassifier(
        LogisticRegression(), method="bootstrap", n_members=3, verbose=1
    ).fit(X, y)
    with config_context(working_memory=0.01):
        model.predict(X)
    shown = capsys.readouterr().err
    assert "Fitting members: 100%" in shown
    assert "Cross-fitting: 100%" in shown
    assert "Predicting: 100%" in shown


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [(X[y > 0], y[y > 0], "No row has the label"), (X, (y + 1) % 3, "another order")],
)
def test_the_warnings_of_fit_point_at_its_caller(rows, labels, message):
    frozen = FrozenEstimator(LogisticRegression().fit(X, y))
    with pytest.warns(UserWarning, match=message) as caught:
        UncertaintyClassifier(frozen, seen=False).fit(rows, labels)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("inner", "n_members", "held_out", "spread"),
    [
        (LogisticRegression(), None, "out of bag", "members"),
        (LogisticRegression(), 10, "cross-fitted in 3 folds", "members"),
        (GaussianNB(), None, "out of bag", "learning curve"),
    ],
)
def test_what_the_audit_takes_from_bootstrap_refits(inner, n_members, held_out, spread):
    rng = np.random.RandomState(0)
    rows = rng.normal(size=(600, 2))
    labels = rows @ [2, -1] > rng.logistic(size=600)
    model = UncertaintyClassifier(inner, method="bootstrap", n_members=n_members, random_state=0)
    model.fit(rows, labels)
    assert (model.audit_.held_out, model.audit_.spread) == (held_out, spread)
