"""Validation reports from rows that had unequal chances of a label, or that come in groups."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

from sklearn_wuq.inspection import validation_report
from tests.inspection.test_validation import beliefs, check
from tests.inspection.test_validation_verdicts import rejector, truthful


@pytest.fixture(scope="module")
def model():
    return rejector(risk=0.1, precision={1: 0.85}, recall={1: 0.85})


def test_a_chance_of_a_third_stands_for_three_rows(model):
    X, y = truthful(2000, 1)
    options = {"baseline": LogisticRegression().fit(*truthful(50, 2)), "seen": False}
    copies = np.where(y == 0, 3, 1)
    weighted = validation_report(model, X, y, label_probability=1 / copies, **options)
    repeated = validation_report(model, X.repeat(copies, axis=0), y.repeat(copies), **options)
    for table, columns in [
        ("levels", ["total", "error"]),
        ("promises", ["observed"]),
        ("comparison", ["wrapped", "bare"]),
        ("outcomes", ["right", "wrong", "rejected"]),
    ]:
        assert_allclose(weighted.to_frame(table)[columns], repeated.to_frame(table)[columns])
    assert weighted.groups[0]["rows"] == 2000
    assert "weighted by their chance" in str(weighted)


def test_votes_are_weighted_too():
    rng = np.random.default_rng(0)
    X, mean = beliefs(1000, rng)
    ones, copies = rng.binomial(5, rng.beta(4 * mean, 4 - 4 * mean)), rng.integers(1, 4, 1000)
    votes = np.c_[5 - ones, ones]
    weighted = check(X, votes=votes, label_probability=1 / copies)
    repeated = check(X.repeat(copies, axis=0), votes=votes.repeat(copies, axis=0))
    for name in ("spread_ratio", "aleatoric", "aleatoric_bounds"):
        assert getattr(weighted, name) == pytest.approx(getattr(repeated, name))


@pytest.mark.parametrize("options", [{"label_probability": 0.2}, {"groups": np.arange(500)}])
def test_a_plain_sample_stays_one_however_it_is_described(model, options):
    X, y = truthful(500, 1)
    plain, told = (validation_report(model, X, y, seen=False, **each) for each in ({}, options))
    for table in ("groups", "promises"):
        assert_allclose(*(each.to_frame(table).select_dtypes("number") for each in (plain, told)))


def test_copies_in_a_group_are_one_observation():
    X, y = truthful(300, 1)
    once = check(X, y).groups[0]
    groups = np.arange(300).repeat(8).astype(str)
    line = check(X.repeat(8, axis=0), y.repeat(8), groups=groups).groups[0]
    exact = binomtest(round(300 * once["error"]), 300).proportion_ci(0.9)
    assert_allclose([line["error_low"], line["error_high"]], exact)
    assert line["calibration_error"] == pytest.approx(once["calibration_error"])


@pytest.mark.parametrize("design", ["queue", "case-control"])
def test_a_truthful_model_is_seldom_accused_and_the_intervals_hold(model, design):
    """So few of the rest are labelled that a class often has no error among them."""
    real, alarms, held = validation_report(model, *truthful(200_000, 99), seen=False), 0, []
    for seed in range(60):
        X, y = truthful(1500, seed)
        chance = np.where(model.accept(X) if design == "queue" else y == 0, 0.02, 1)
        rows = np.random.default_rng(100 + seed).random(1500) < chance
        found = validation_report(
            model, X[rows], y[rows], label_probability=chance[rows], seen=False
        )
        alarms += not all(line["calibrated"] for line in found.groups)
        alarms += any(line["verdict"] == "broken" for line in found.promises)
        line = found.groups[-1]
        held.append(line["error_low"] <= real.groups[-1]["error"] <= line["error_high"])
    assert alarms <= 6
    assert np.mean(held) >= 0.9


def test_labels_that_were_sampled_by_class_look_wrong_unless_that_is_said(model):
    X, y = truthful(20_000, 1)
    chance = np.where(y == 0, 1, 0.1)
    rows = np.random.default_rng(0).random(20_000) < chance
    X, y, chance = X[rows], y[rows], chance[rows]
    untold = validation_report(model, X, y, seen=False)
    told = validation_report(model, X, y, label_probability=chance, seen=False)
    assert ["NOT calibrated" in str(each) for each in (untold, told)] == [True, False]
    assert "broken" in untold.to_frame("promises")["verdict"].tolist()
    assert "broken" not in told.to_frame("promises")["verdict"].tolist()
    assert not check(X**3, y, label_probability=chance).calibrated


def test_precision_is_exact_where_every_alarm_has_a_label(model):
    X, y = truthful(4000, 1)
    chance = np.where(model.assess(X).labels == 1, 1, 0.01)
    rows = np.random.default_rng(0).random(4000) < chance
    found = validation_report(model, X[rows], y[rows], label_probability=chance[rows], seen=False)
    lines = (each.promises for each in (found, validation_report(model, X, y, seen=False)))
    sampled, whole = ([line for line in each if line["promise"] == "precision"] for each in lines)
    assert sampled == whole


@pytest.mark.parametrize("chance", [0, 1.5, [1, 1], np.nan])
def test_impossible_chances_are_refused(chance):
    with pytest.raises(ValueError, match="label_probability"):
        check(np.ones((3, 2)), [0, 1, 0], label_probability=chance)
