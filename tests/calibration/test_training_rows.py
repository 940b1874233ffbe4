"""Training rows are found even if rounded or not in `X_train`, and new rows of codes are not."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from sklearn_wuq import FunctionClassifier, PrecomputedClassifier, UncertaintyClassifier, has_seen
from sklearn_wuq._calibration.training_rows import is_opaque
from tests.helpers import classes_data, forest

X, y = classes_data(1200, 2)
X = X * [1, 10, 0.1, 1000, 1, 1]
OLD, NEW = slice(600), slice(600, None)


def significant(values):
    return np.vectorize(lambda value: float(f"{value:.4g}"))(values)


def is_seen(model, rows, labels, X_train, y_train):
    wrapper = UncertaintyClassifier(model, smoothing=None, novelty=None)
    return wrapper.fit(rows, labels, X_train=X_train, y_train=y_train).seen_


# It does not overfit, so nothing but X_train can give its rows away.
BAYES = FrozenEstimator(GaussianNB().fit(X[OLD], y[OLD]))


@pytest.mark.parametrize("change", [lambda X: X.round(2), significant, np.float32])
def test_rounded_training_rows_are_found_on_either_side(change):
    assert is_seen(BAYES, change(X[:200]), y[:200], X[OLD], y[OLD])
    assert is_seen(BAYES, X[:200], y[:200], change(X[OLD]), y[OLD])
    assert not is_seen(BAYES, change(X[NEW]), y[NEW], X[OLD], y[OLD])


def test_rounded_sparse_rows_are_found():
    rows, model = sparse.csr_array(X), FrozenEstimator(forest(max_depth=1).fit(X[OLD], y[OLD]))
    assert is_seen(model, sparse.csr_array(X[:200].round(3)), y[:200], rows[OLD], y[OLD])
    assert not is_seen(model, sparse.csr_array(X[NEW].round(3)), y[NEW], rows[OLD], y[OLD])


def test_new_rows_that_rounding_makes_equal_are_still_new():
    model = FrozenEstimator(GaussianNB().fit(X[OLD, :1], y[OLD]))
    assert not is_seen(model, X[NEW, :1].round(1), y[NEW], X[OLD, :1], y[OLD])


def test_a_part_of_the_training_rows_does_not_clear_the_others():
    model = FrozenEstimator(forest().fit(X[OLD], y[OLD]))
    assert is_seen(model, X[300:600], y[300:600], X[:300], y[:300])
    assert not is_seen(model, X[NEW], y[NEW], X[:300], y[:300])


def test_our_own_record_does_not_clear_rounded_rows():
    model = UncertaintyClassifier(forest(), smoothing=None, novelty=None).fit(X[OLD], y[OLD])
    assert has_seen(model, X[OLD].round(3), y[OLD]) is True
    assert has_seen(model, X[NEW].round(3), y[NEW]) is False


def named(library):
    return lambda cells, names: library.DataFrame(dict(zip(names, cells.T, strict=True)))


@pytest.mark.parametrize("hold", [named(pd), named(pl), lambda cells, names: cells])
@pytest.mark.parametrize("has_scores", [False, True])
def test_scores_are_no_part_of_a_row(hold, has_scores):
    scores, names = BAYES.predict_proba(X)[:, 1], list("abcdef")
    cells, with_score = np.insert(X, 2, scores, axis=1), [*"ab", "p", *"cdef"]
    training = hold(X[OLD], names)
    if has_scores:  # Those of another run, or out of fold.
        training = hold(np.insert(X[OLD], 2, 0.5, axis=1), with_score)
    model = UncertaintyClassifier(PrecomputedClassifier(2, [0, 1]))
    assert not model.fit(
        hold(cells[NEW], with_score), y[NEW], X_train=training, y_train=y[OLD]
    ).seen_
    with pytest.raises(ValueError, match="was trained on"):
        model.fit(hold(cells[OLD], with_score), y[OLD], X_train=training, y_train=y[OLD])


@pytest.mark.parametrize("n_columns", [2, 6])
@pytest.mark.parametrize("seed", range(3))
def test_new_rows_of_codes_are_new(n_columns, seed):
    rng = np.random.default_rng(seed)
    codes, effects = rng.integers(150, size=(4000, n_columns)), rng.normal(0, 1.5, 150)
    labels = effects[codes].sum(axis=1) > rng.logistic(size=4000)
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    model.fit(codes[:3000], labels[:3000])
    assert not has_seen(model, codes[3000:], labels[3000:])


def test_a_forest_of_whole_numbers_is_still_found():
    rows = (100 * X / X.std(axis=0)).round()
    model = forest(min_samples_leaf=2).fit(rows[OLD], y[OLD])
    assert has_seen(model, rows[:300], y[:300])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_which_models_the_test_cannot_see_into():
    network, trees = MLPClassifier(2, max_iter=1), forest(3).fit(X, y)
    opaque = [
        make_pipeline(StandardScaler(), network),
        BaggingClassifier(network, 2),
        CalibratedClassifierCV(network, cv=2),
        FunctionClassifier(lambda rows: trees.predict_proba(rows), [0, 1]),
        PrecomputedClassifier(0, [0, 1], output="logit"),
    ]
    plain = [
        make_pipeline(FunctionTransformer(), trees),
        GaussianNB(),
        FunctionClassifier(trees.predict_proba, [0, 1]),
        UncertaintyClassifier(network, smoothing=None, novelty=None, n_members=2),
    ]
    assert all(is_opaque(FrozenEstimator(model.fit(X, y))) for model in opaque)
    assert not any(is_opaque(FrozenEstimator(model.fit(X, y))) for model in plain)
