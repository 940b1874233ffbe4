"""The record of the rows that our own estimators were fitted on, and what is exempt from tests."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB

from sklearn_wuq._fitting._splitting import Sample
from sklearn_wuq._held_out._seen import RowRecord, has_seen


def record(X, y):
    return RowRecord(Sample.checked(GaussianNB(), X, y, {}, np.random.RandomState(0)))


@pytest.mark.parametrize("seed", range(5))
def test_rows_that_recur_with_other_labels_are_new(seed):
    rng = np.random.RandomState(seed)
    X = rng.randint(9, size=(10_000, 8))[rng.randint(10_000, size=2000)]
    y = rng.randint(2, size=2000)
    kept = record(X[:1000], y[:1000])
    assert kept.holds(X[1000:]) is False
    assert kept.holds(X[:100])
    assert kept.holds(X[700:1700])


def test_oversampled_rows_are_recognised():
    rng = np.random.RandomState(0)
    X, y = rng.normal(size=(600, 4)), rng.randint(2, size=600)
    for rows in (np.tile(np.arange(300), 4), rng.randint(300, size=900)):
        kept = record(X[rows], y[rows])
        assert kept.holds(X[rows])
        assert kept.holds(X[:300])
        assert kept.holds(X[300:]) is False


class Lookup:
    """Holds an answer for each row number."""

    classes_ = np.arange(2)

    def __init__(self, answers):
        self.answers = answers

    def predict_proba(self, X):
        return np.eye(2)[self.answers[X[:, 0]]]

    predict_distribution = predict_proba


def test_row_numbers_exempt_only_a_model_of_the_user_s_own():
    rng = np.random.RandomState(0)
    X, y = np.arange(500)[:, None], rng.randint(2, size=500)
    assert not has_seen(Lookup(y), X, y, rng)
    assert has_seen(RandomForestClassifier(10, random_state=0).fit(X, y), X, y, rng)
