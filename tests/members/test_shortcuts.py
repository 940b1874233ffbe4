"""The quick ways to read a model give what the model itself gives, and refuse what it refuses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq._members.base import validate_features
from sklearn_wuq._members.ensembles import EnsembleSource


def problem(n_classes):
    return make_classification(150, 8, n_informative=4, n_classes=n_classes, random_state=0)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, np.float32, np.int64])
@pytest.mark.parametrize("has_intercept", [True, False])
def test_bagged_logistic_members_are_the_members_own_answers(n_classes, form, has_intercept):
    X, y = problem(n_classes)
    member = LogisticRegression(fit_intercept=has_intercept)
    bag = BaggingClassifier(member, 3, max_features=6, bootstrap_features=True, random_state=0)
    source, rows = EnsembleSource(bag.fit(X, y), bag.classes_), form(X)
    pairs = zip(bag.estimators_, bag.estimators_features_, strict=True)
    expected = np.stack([each.predict_proba(rows[:, columns]) for each, columns in pairs], axis=1)
    assert_allclose(source.encode(rows), expected, atol=1e-12)
    with pytest.raises(ValueError, match="NaN"):
        source.encode(X * np.nan)


@pytest.mark.parametrize(
    "model", [RandomForestClassifier(5, min_samples_leaf=5), BaggingClassifier(GaussianNB(), 5)]
)
def test_one_pass_gives_the_mean_and_the_mean_root(model):
    X, y = problem(3)
    wrapped = UncertaintyClassifier(model, random_state=0).fit(X, y)
    source, fitted = wrapped._predictor.source, wrapped.estimator_
    members = np.array([each.predict_proba(X) for each in fitted.estimators_])
    mean, mean_root = source.moments(source.encode(X))
    assert_allclose(mean, fitted.predict_proba(X), atol=1e-12)
    assert_allclose(mean_root, np.sqrt(members).mean(axis=0), atol=1e-12)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.full((1, 8), np.nan), "NaN"),
        (np.full((1, 8), -1e39), "too large"),
        (np.ones((1, 7)), "7 features"),
        (np.ones((0, 8)), "0 sample"),
        (np.ones(8), "2D array"),
    ],
)
def test_a_few_bad_rows_are_refused_in_scikit_learns_words(rows, message):
    with pytest.raises(ValueError, match=message):
        validate_features(GaussianNB().fit(*problem(2)), rows, np.float32)
