"""`RowRecord`: hashes of training rows find those rows, and let rows that recur by chance pass."""

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB

from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq._calibration.training_rows import record_rows, was_trained_on


def popular(n_items, skew):
    """Return a function that draws rows from a fixed stock of items."""
    items = np.random.RandomState(0).normal(size=(n_items, 3))
    odds = np.arange(1, n_items + 1) ** -float(skew)
    return lambda n, rng: items[rng.choice(n_items, n, p=odds / odds.sum())]


@pytest.mark.parametrize(("n_items", "skew"), [(8, 0), (300, 0), (20_000, 0), (20_000, 1)])
@pytest.mark.parametrize(("n_recorded", "n_new"), [(2000, 50), (1000, 1000), (200, 4000)])
def test_fresh_draws_of_recurring_rows_are_new(n_items, skew, n_recorded, n_new):
    draw, rng = popular(n_items, skew), np.random.RandomState(1)
    verdicts = [record_rows(draw(n_recorded, rng)).holds(draw(n_new, rng)) for _ in range(30)]
    assert not any(verdicts)


@pytest.mark.parametrize(("n_items", "skew"), [(1000, 0), (20_000, 0), (20_000, 1)])
def test_recorded_rows_are_recognised_tiled_or_among_new_ones(n_items, skew):
    draw, rng = popular(n_items, skew), np.random.RandomState(1)
    record = record_rows(X := draw(1000, rng))
    for rows in (X, X[:200], np.tile(X, (5, 1)), np.r_[X[:500], draw(500, rng)]):
        assert record.holds(rows) is True


def test_oversampled_rows_are_recognised():
    rng = np.random.RandomState(0)
    X = rng.normal(size=(600, 4))
    for rows in (np.tile(np.arange(300), 4), rng.randint(300, size=900)):
        record = record_rows(X[rows])
        assert record.holds(X[rows])
        assert record.holds(X[:300])
        assert record.holds(X[300:]) is False


def test_a_sample_of_the_rows_is_enough_unless_few_are_looked_up():
    X = np.random.RandomState(0).normal(size=(12_000, 2))
    record = record_rows(X[:10_000], most=500)
    assert record.holds(X[:300]) is True
    assert record.holds(X[10_000:]) is False
    assert record.holds(X[-20:]) is None


def test_rows_without_weight_are_not_recorded():
    X = np.random.RandomState(0).normal(size=(200, 2))
    assert record_rows(X, np.arange(200) // 100).holds(X[:100]) is False


def test_only_a_record_shows_that_rows_are_new():
    rng = np.random.RandomState(0)
    X, y = rng.normal(size=(450, 3)), rng.randint(2, size=450)
    plain = GaussianNB().fit(X[:150], y[:150])
    ours = UncertaintyClassifier(GaussianNB()).fit(X[:150], y[:150])
    audited = UncertaintyClassifier(FrozenEstimator(plain)).fit(X[150:300], y[150:300])
    verdicts = [was_trained_on(model, X[300:], y[300:], rng) for model in (plain, ours, audited)]
    assert verdicts == [None, False, None]
    assert was_trained_on(audited, X[150:300], y[150:300], rng) is True
