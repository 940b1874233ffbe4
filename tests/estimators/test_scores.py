"""Models as a function or as columns. The reference is the same model in a FrozenEstimator."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import sklearn_wuq as wuq
from sklearn_wuq import FunctionClassifier, PrecomputedClassifier, UncertaintyClassifier

X, y = make_classification(1800, 6, n_informative=4, n_classes=3, flip_y=0.1, random_state=0)
y = np.array(["a", "b", "c"])[y]
LINEAR = LogisticRegression().fit(X[:600], y[:600])
BINARY = LogisticRegression().fit(X[:600], y[:600] == "a")
CURVED = QuadraticDiscriminantAnalysis(reg_param=0.1).fit(X[:600], y[:600])
FOREST = RandomForestClassifier(8, random_state=0).fit(X[:600], y[:600])
HELD, NEW = slice(600, 1200), slice(1200, None)
CLASSES = ["a", "b", "c"]


def trees(X):
    return np.stack([tree.predict_proba(X) for tree in FOREST.estimators_], axis=1)


@pytest.mark.parametrize(
    ("reference", "func", "classes", "output"),
    [
        (LINEAR, LINEAR.predict_proba, CLASSES, "probability"),
        (LINEAR, LINEAR.decision_function, CLASSES, "logit"),
        (LINEAR, lambda X: LINEAR.predict_log_proba(X)[:, [1, 2, 0]], ["b", "c", "a"], "logit"),
        (BINARY, BINARY.decision_function, [False, True], "logit"),
        (BINARY, lambda X: BINARY.predict_proba(X)[:, :1], [True, False], "probability"),
        (BINARY, lambda X: BINARY.predict_proba(X).tolist(), [False, True], "probability"),
        (FOREST, trees, CLASSES, "probability"),
    ],
)
def test_every_form_of_scores_gives_the_model_s_answers(reference, func, classes, output):
    model = FunctionClassifier(func, classes, output=output)
    assert_array_equal(model.classes_, reference.classes_)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-12)
    assert_array_equal(model.predict(X), reference.predict(X))


@pytest.mark.parametrize("container", [np.array, np.ndarray.tolist, sparse.csr_array, pd.DataFrame])
def test_columns_by_position(container):
    model = PrecomputedClassifier([-3, -2, -1], CLASSES, output="logit")
    rows = container(np.c_[X, LINEAR.decision_function(X)])
    assert_allclose(model.predict_proba(rows), LINEAR.predict_proba(X))


@pytest.mark.parametrize("library", [pd, pl])
def test_members_by_name(library):
    rows = library.DataFrame({"id": ["u", "v"], "q": [0.2, 1.0], "p": [0.6, 0.0]})
    belief = PrecomputedClassifier([["p"], ["q"]], ["ham", "spam"]).predict_distribution(rows)
    assert_allclose(belief.probabilities, [[[0.4, 0.6], [0.8, 0.2]], [[1, 0], [0, 1]]])
    assert belief.classes.tolist() == ["ham", "spam"]


@pytest.mark.parametrize(
    ("reference", "func", "options"),
    [
        (CURVED, CURVED.predict_proba, {}),
        (FOREST, trees, {"smoothing": None, "novelty": None}),
    ],
)
def test_it_is_wrapped_as_a_frozen_model_is(reference, func, options):
    first, second = (
        UncertaintyClassifier(model, random_state=0, **options).fit(X[HELD], y[HELD])
        for model in (FunctionClassifier(func, CLASSES), FrozenEstimator(reference))
    )
    first = pickle.loads(pickle.dumps(first)) if reference is CURVED else first
    assert_allclose(first.predict_uncertainty(X), second.predict_uncertainty(X), atol=1e-6)
    assert_array_equal(first.predict(X), second.predict(X))


@pytest.mark.parametrize("scores", [LINEAR.predict_proba(X), trees(X)])
def test_stored_scores_are_audited_and_keep_a_promise(scores):
    rows = np.c_[scores.reshape(len(X), -1), X]
    model = PrecomputedClassifier(np.arange(scores[0].size).reshape(scores[0].shape), CLASSES)
    rejector = wuq.RejectionClassifier(model, risk=0.25, seen=False, random_state=0).fit(
        rows[HELD], y[HELD]
    )
    decision = rejector.decide(rows[NEW])
    assert decision.accepted.mean() > 0.2
    assert np.mean((decision.label != y[NEW])[decision.accepted]) < 0.25
    error = np.mean(model.predict(rows[NEW]) != y[NEW])
    assert decision.uncertainty.total.mean() == pytest.approx(error, abs=0.08)


def test_scorers_and_workers_get_the_same_model():
    model = UncertaintyClassifier(FunctionClassifier(LINEAR.predict_proba, CLASSES), random_state=0)
    scorer = wuq.metrics.make_uncertainty_scorer("neg_aurc")
    serial, parallel = (
        cross_val_score(model, X[HELD], y[HELD], scoring=scorer, cv=2, n_jobs=n) for n in (1, 2)
    )
    assert_allclose(parallel, serial)
    assert clone(model).estimator.func.__self__ is LINEAR


def test_a_function_that_has_seen_the_rows_is_refused():
    model = FunctionClassifier(FOREST.predict_proba, CLASSES)
    with pytest.raises(ValueError, match="cannot be refitted"):
        UncertaintyClassifier(model, random_state=0).fit(X[:600], y[:600])
    with pytest.raises(ValueError, match="trained on"):
        wuq.RejectionClassifier(model, risk=0.1, random_state=0).fit(X[:600], y[:600])


def test_one_set_of_scores_is_no_distribution():
    with pytest.raises(ValueError, match="UncertaintyClassifier"):
        wuq.predict_uncertainty(FunctionClassifier(LINEAR.predict_proba, CLASSES), X)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (FunctionClassifier(LINEAR.decision_function, CLASSES), "output='logit'"),
        (FunctionClassifier(BINARY.decision_function, [0, 1]), "output='logit'"),
        (FunctionClassifier(lambda X: np.full((len(X), 3), 0.5), CLASSES), "sum to 1"),
        (FunctionClassifier(lambda X: X[:, 0] * np.nan, [0, 1], output="logit"), "no NaN"),
        (FunctionClassifier(LINEAR.predict_proba, [0, 1]), r"shape \(1800, 3\)"),
        (FunctionClassifier(lambda X: trees(X).swapaxes(0, 1), CLASSES), "rows, members, classes"),
        (FunctionClassifier(LINEAR.predict, CLASSES), "array of numbers"),
        (FunctionClassifier(LINEAR.predict_proba, 3), "classes must list"),
        (FunctionClassifier(LINEAR.predict_proba, CLASSES, output="proba"), "output must be"),
        (FunctionClassifier(LINEAR, CLASSES), "func must be a function"),
        (PrecomputedClassifier("score", [0, 1]), "no column 'score'"),
        (PrecomputedClassifier(0, CLASSES), "3 classes"),
        (PrecomputedClassifier(LINEAR.predict_proba(X), CLASSES), "go into X"),
    ],
)
def test_wrong_scores_are_refused_by_name(model, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.predict(X)


class Booster:
    def predict(self, X):
        return LINEAR.predict_proba(X)


@pytest.mark.parametrize(
    ("bare", "line"),
    [
        (Booster(), r"FunctionClassifier\(model.predict"),
        (FrozenEstimator(Booster()), r"FunctionClassifier\(model.predict"),
        (make_pipeline(FunctionTransformer(), trees), r"FunctionClassifier\(function"),
        (trees, r"FunctionClassifier\(function"),
        (LINEAR.predict_proba(X), "PrecomputedClassifier"),
        (pd.DataFrame(LINEAR.predict_proba(X)), "PrecomputedClassifier"),
    ],
)
@pytest.mark.parametrize(
    "use",
    [
        lambda model: UncertaintyClassifier(model).fit(X, y),
        lambda model: wuq.RejectionClassifier(model).fit(X, y),
        lambda model: wuq.UncertaintyTransformer(model).fit(X, y),
        lambda model: wuq.cross_val_uncertainty(model, X, y),
        lambda model: wuq.predict_uncertainty(model, X),
        lambda model: wuq.inspection.find_label_issues(model, X, y),
        lambda model: wuq.inspection.drift_report(model, X, X),
    ],
)
def test_a_bare_model_gets_the_line_that_works(bare, line, use):
    with pytest.raises(TypeError, match=line):
        use(bare)


def test_classes_in_the_wrong_order_are_pointed_out():
    swapped = FunctionClassifier(LINEAR.predict_proba, ["b", "c", "a"])
    with pytest.warns(UserWarning, match="another order"):
        UncertaintyClassifier(swapped).fit(X[HELD], y[HELD])


def test_training_rows_are_read_by_the_columns_of_the_others():
    frame, model = pd.DataFrame(X).add_prefix("x"), FunctionClassifier(trees_of_frame, CLASSES)
    training = {"X_train": frame[:600].iloc[:, ::-1].assign(note=1), "y_train": y[:600]}
    with pytest.raises(ValueError, match="trained on"):
        wuq.RejectionClassifier(model, risk=0.3).fit(frame[:600], y[:600], **training)
    with pytest.raises(ValueError, match="X_train has 5 columns"):
        UncertaintyClassifier(model).fit(X[HELD], y[HELD], X_train=X[:600, 1:], y_train=y[:600])


def trees_of_frame(X):
    return trees(np.asarray(X))


def test_training_rows_do_not_hide_the_rows_of_an_earlier_audit():
    inner = UncertaintyClassifier(FrozenEstimator(LINEAR)).fit(X[HELD], y[HELD])
    outer = UncertaintyClassifier(FrozenEstimator(inner), smoothing=None)
    assert outer.fit(X[HELD], y[HELD], X_train=X[:600], y_train=y[:600]).seen_
