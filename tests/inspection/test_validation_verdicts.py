"""A validation report must not mislead someone who reads only its first lines."""

import re

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator

from sklearn_wuq import RejectionClassifier
from sklearn_wuq.inspection import validation_report
from tests.inspection.test_validation import Stated, beliefs, check


def truthful(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X, mean = beliefs(n_rows, rng)
    return X, (rng.random(n_rows) < mean).astype(int)


def line_with(report, start):
    return next(line for line in str(report).splitlines() if line.startswith(start))


def test_a_small_bad_segment_heads_the_page_with_the_figure_that_failed_it():
    X, y = truthful(30_000)
    y[-60:] = 1 - y[-60:]
    report = check(X, y, by=np.r_[np.arange(29_940) % 30, np.full(60, 99)])
    assert report.groups[0]["verdict"] == "passed"
    assert not report.calibrated
    assert str(report).startswith("Total uncertainty is NOT calibrated in 1 of 31 segments.\n")
    *_, error, limit, verdict = line_with(report, "segment 99").split()
    assert verdict == "NO"
    assert float(error) > 0.5 > float(limit) > 0


def test_a_predicted_class_that_fails_is_named_though_all_rows_pass():
    X, rng = np.tile([[8.0, 2], [2, 8]], (1500, 1)), np.random.default_rng(0)
    y = rng.random(3000) < np.tile([0.1, 0.7], 1500)  # Errors of .1 and .3, where TU is .2.
    report = check(X, y.astype(int))
    assert report.calibrated
    assert str(report).startswith(
        "Total uncertainty is NOT calibrated in 2 of 2 predicted classes."
    )


@pytest.mark.parametrize("n_rows", [1, 4, 25])
@pytest.mark.parametrize("belief", [[1e6, 1e-6], [99, 1], [6, 4]])
def test_a_few_rows_never_pass(n_rows, belief):
    X = np.tile(belief, (n_rows, 1)).astype(float)
    report = check(X, (np.arange(n_rows) < n_rows * belief[1] // sum(belief)).astype(int))
    assert [line["verdict"] for line in report.groups] == ["unclear"] * 2
    assert str(report).startswith("The rows are too few")


def test_the_first_line_counts_the_segments_that_are_unclear():
    report = check(*truthful(4000), by=np.minimum(np.arange(4000) // 5, 2))
    assert report.calibrated
    assert str(report).splitlines()[0].endswith("It is unclear in 2 of 3 segments.")


@pytest.mark.parametrize("n_rows", [2000, 10_000])
def test_fifty_segments_of_a_truthful_model_seldom_fail(n_rows):
    reports = (check(*truthful(n_rows, seed), by=np.arange(n_rows) % 50) for seed in range(60))
    assert sum(not all(line["calibrated"] for line in each.groups) for each in reports) <= 6


def rejector(n_rows=6000, groups=None, **targets):
    model = RejectionClassifier(FrozenEstimator(Stated()), seen=False, **targets)
    return model.fit(*truthful(n_rows), **({} if groups is None else {"groups": groups}))


def test_promises_that_are_unclear_are_counted_as_such():
    report = validation_report(rejector(risk=0.1, recall={1: 0.9}), *truthful(30, 1), seen=False)
    assert line_with(report, "Promises") == "Promises: 2 unclear."


def test_a_promise_that_was_not_certified_is_not_called_kept():
    with pytest.warns(UserWarning, match="certif"):
        model = rejector(30, recall={1: 0.99})
    report = validation_report(model, *truthful(3000, 1), seen=False)
    assert line_with(report, "Promises") == "Promises: 1 not certified."


@pytest.mark.parametrize("is_answered", [False, True])
def test_recall_is_not_judged_on_the_queue_or_the_spot_checks_alone(is_answered):
    model, (X, y) = rejector(recall={1: 0.9}), truthful(5000, 1)
    rows = model.accept(X) == is_answered
    report = validation_report(model, X[rows], y[rows], seen=False)
    assert re.match("Promises: 1 one-sided.*label_probability", line_with(report, "Promises"))


def test_a_promise_about_groups_counts_each_group_alike_and_needs_them():
    model, (X, y) = rejector(groups=np.arange(6000) // 2, risk=0.1), truthful(3000, 1)
    X[:1000], y[:1000] = [99, 1], 1  # One customer, who is always misjudged.
    groups = np.maximum(np.arange(3000), 999)
    [line] = validation_report(model, X, y, groups=groups, seen=False).promises
    once = slice(999, None)
    wrong = model.assess(X[once]).labels != y[once]
    assert line["observed"] == pytest.approx(wrong[model.accept(X[once])].mean())
    assert line["verdict"] != "broken"
    assert validation_report(model, X, y, seen=False).promises[0]["verdict"] == "needs groups"
