"""Alarms: rare while a promise holds, however often one looks, and quick once it breaks."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.utils.parallel import Parallel, delayed

from sklearn_wuq import PromiseMonitor
from sklearn_wuq._rejection.monitor import BettingTest
from tests.rejection.worlds import payments, queue, rejector, uniform

ALARM = np.log(10)


def bet(test, errors, chances, period, smallest=None):
    for start in range(0, len(errors), period):
        own = chances[start : start + period]
        test = test.sized_for(smallest or own.min(), len(own), is_declared=bool(smallest))
        test = test.after(errors[start : start + period], 1 / own, np.arange(len(own)))
    return test


@pytest.mark.parametrize("period", [1, 2, 4])
def test_the_bets_are_fair_at_the_limit(period):
    """The mean of the capital over every sequence of labelled rows is what has been put in."""
    # Of all rows, 0.3 are errors. The chance of a label depends on the row and on its label.
    shares, errors = np.array([0.1, 0.2, 0.2, 0.5]), np.array([True, True, False, False])
    chances, mean = np.array([1, 0.3, 0.5, 0.1]), 0
    labelled = shares * chances / (shares @ chances)
    for rows in map(list, itertools.product(range(4), repeat=4)):
        test = bet(BettingTest(0.3), errors[rows], chances[rows], period, smallest=0.1)
        mean += labelled[rows].prod() * np.exp(test.capital).sum()
    assert mean == pytest.approx(1 - 1 / np.log(np.e + 4 * 0.3 / 50))


@pytest.mark.parametrize("rates", [(0.05, 0.05), (0, 0.1)])
def test_false_alarms_are_rare_also_if_errors_get_more_labels(rates):
    rng, alarms = np.random.default_rng(0), []
    for _ in range(100):
        kind = rng.integers(2, size=8000)
        errors, chances = rng.random(8000) < np.take(rates, kind), np.take([0.2, 1], kind)
        chosen = rng.random(8000) < chances
        alarms.append(bet(BettingTest(0.05), errors[chosen], chances[chosen], 200).peak >= ALARM)
    assert np.mean(alarms) <= 0.1


@pytest.mark.parametrize(("n_good", "n_bad"), [(2000, 450), (50_000, 850)])
def test_a_doubled_risk_is_noticed_soon(n_good, n_bad):
    rng, alarms = np.random.default_rng(0), []
    for _ in range(40):
        test = bet(BettingTest(0.05), rng.random(n_good) < 0.04, np.ones(n_good), 2000)
        alarms.append(bet(test, rng.random(n_bad) < 0.1, np.ones(n_bad), 50).peak >= ALARM)
    assert np.mean(alarms) > 0.5


MODEL = rejector(risk=0.06, recall={1: 0.7}, precision={1: 0.5}, by="region").fit(*payments(20_000))


def test_it_names_the_promise_and_the_segment_and_the_alarm_stays():
    rng, monitor = np.random.default_rng(0), PromiseMonitor(make_pipeline("passthrough", MODEL))
    X, y, chances = queue(MODEL, *payments(20_000, seed=1), rng)
    assert monitor.update(X, y, label_probability=chances).broken is False
    X, y = payments(30_000, seed=2)
    y[(X["region"] == "north") & (X["p"] > 0.5) & (rng.random(30_000) < 0.8)] = 0
    X, y, chances = queue(MODEL, X, y, rng)
    assert monitor.update(X, y, label_probability=chances).broken is True
    # The frauds that are left are mostly those that the model misses, so recall falls too.
    lines = monitor.to_frame().query("broken").set_index("promise")
    assert (set(lines["segment"]), list(lines.index)) == ({"north"}, ["precision", "recall"])
    assert lines["recent"]["precision"] < lines["observed"]["precision"] < 0.5
    assert "recertify" in repr(monitor)
    assert monitor._repr_html_().count("<td>broken</td>") == 2
    assert monitor.update(*payments(30_000, seed=3), label_probability=1).broken


def test_estimates_are_those_of_all_rows_and_not_of_the_labelled():
    X, y = payments(200_000, seed=1)
    label, is_south = MODEL.predict(X), X["region"] == "south"
    rows, labels, chances = queue(MODEL, X, y, np.random.default_rng(0))
    frame = PromiseMonitor(MODEL).update(rows, labels, label_probability=chances).to_frame()
    truth = [
        np.mean((label != y)[is_south & (label >= 0)]),
        np.mean(y[is_south & (label == 1)]),
        np.mean(label[is_south & (y == 1)] != 0),
    ]
    south = frame.query("segment == 'south'")
    assert south["observed"].to_numpy() == pytest.approx(truth, rel=0.1)
    assert ((south["low"] < south["observed"]) & (south["observed"] < south["high"])).all()


def test_the_interval_of_a_plain_sample_is_clopper_and_pearson_s():
    model = rejector(risk=0.15).fit(*uniform(2000, rng := np.random.default_rng(0)))
    X, y = uniform(300, rng)
    [line] = PromiseMonitor(model).update(X, y, label_probability=1).to_frame().to_dict("records")
    wrong = (model.predict(X) != y)[model.accept(X)]
    expected = binomtest(wrong.sum(), len(wrong)).proportion_ci(0.9)
    assert (line["rows"], line["low"], line["high"]) == pytest.approx((len(wrong), *expected))


def test_batches_pickles_and_other_processes_change_nothing():
    X, y, chances = queue(MODEL, *payments(3000, seed=1), np.random.default_rng(0))
    [whole] = Parallel(2)([delayed(PromiseMonitor(MODEL).update)(X, y, label_probability=chances)])
    monitor, sizes = PromiseMonitor(MODEL), []
    for rows in np.split(np.arange(len(y)), [0, 1, 2, 50, 300]):
        monitor.update(X.iloc[rows], y[rows], label_probability=chances[rows])
        sizes.append(len(stored := pickle.dumps(monitor)))
        monitor = pickle.loads(stored)
    found, expected = (each.to_frame().drop(columns="recent") for each in (monitor, whole))
    pd.testing.assert_frame_equal(found, expected)
    assert sizes[-1] < sizes[1] + 500


def test_bad_input_is_refused_and_changes_nothing():
    X, y = payments(3000)
    with pytest.raises(NotFittedError):
        PromiseMonitor(rejector(risk=0.1))
    with pytest.raises(ValueError, match="no certified promise"):
        PromiseMonitor(rejector(coverage=0.5).fit(X, y))
    monitor = PromiseMonitor(model := rejector(recall=0.7).fit(X, y))
    with pytest.raises(ValueError, match="label_probability must"):
        monitor.update(X, y, label_probability=0)
    with pytest.raises(ValueError, match="text and the other numbers"):
        monitor.update(X, y.astype(str), label_probability=1)
    model.recertify(X, y, label_probability=1)
    with pytest.raises(ValueError, match="Start a new PromiseMonitor"):
        monitor.update(X, y, label_probability=1)
    assert not monitor.to_frame()["rows"].any()
