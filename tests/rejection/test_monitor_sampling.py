"""What the monitor makes of groups, of order, and of chances that it learns of late."""

import numpy as np
import pandas as pd
import pytest

from sklearn_wuq import PromiseMonitor
from tests.rejection.worlds import payments, queue, rejector


def answering_all(**params):
    return rejector(risk=0.1).fit(
        np.linspace(0.01, 0.02, 600)[:, None], np.zeros(600, int), **params
    )


PLAIN, GROUPED = answering_all(), answering_all(groups=np.arange(600) // 2)


def at_risk(n, risk, rng):
    return np.full((n, 1), 0.015), (rng.random(n) < risk) * 1


@pytest.mark.parametrize("model", [PLAIN, GROUPED])
def test_the_rows_of_a_group_are_one_piece_of_evidence(model):
    rng, groups, alarms = np.random.default_rng(0), np.arange(150).repeat(8), []
    for risk in [0.1] * 30 + [0.3]:
        X, y = at_risk(150, risk, rng)
        monitor = PromiseMonitor(model)
        alarms.append(
            monitor.update(X[groups], y[groups], label_probability=1, groups=groups).broken
        )
    assert sum(alarms[:-1]) <= 3
    assert alarms[-1]


def test_groups_count_alike_only_where_the_promise_says_so():
    """100 single rows are all wrong, and 100 groups of 19 rows all right."""
    groups = np.arange(200).repeat(np.repeat([1, 19], 100))
    given = {"X": np.full((2000, 1), 0.015), "y": (groups < 100) * 1, "groups": groups}
    by_row, by_group = (
        PromiseMonitor(m).update(**given, label_probability=1) for m in (PLAIN, GROUPED)
    )
    assert (by_row.broken, by_row.to_frame()["observed"][0]) == (False, pytest.approx(0.05))
    assert (by_group.broken, by_group.to_frame()["observed"][0]) == (True, pytest.approx(0.5))


def test_a_promise_about_groups_needs_whole_groups():
    X, y = at_risk(40, 0.1, np.random.default_rng(0))
    with pytest.raises(ValueError, match="certified with groups"):
        PromiseMonitor(GROUPED).update(X, y, label_probability=1)
    with pytest.raises(ValueError, match="label whole groups"):
        PromiseMonitor(GROUPED).update(X, y, label_probability=0.5, groups=np.arange(40) // 2)


RECALL = rejector(recall={1: 0.85}).fit(*payments(20_000))


def test_the_order_within_an_update_changes_nothing():
    X, y, chances = queue(RECALL, *payments(10_000, seed=1), np.random.default_rng(0))
    frames = [
        PromiseMonitor(RECALL)
        .update(X.iloc[rows], y[rows], label_probability=chances[rows])
        .to_frame()
        for rows in (np.arange(len(y)), X["p"].to_numpy().argsort(), y.argsort())
    ]
    for frame in frames[1:]:
        pd.testing.assert_frame_equal(frame, frames[0])


def test_half_a_period_is_refused_and_changes_nothing():
    X, y, chances = queue(RECALL, *payments(20_000, seed=1), np.random.default_rng(0))
    monitor = PromiseMonitor(RECALL)
    for rows, missing in ((chances == 1, "answers"), (chances < 1, "rejects")):
        with pytest.raises(ValueError, match=f"rejector {missing}.*in one call"):
            monitor.update(X[rows], y[rows], label_probability=chances[rows])
    assert not monitor.to_frame()["rows"].any()


def test_a_short_period_may_lack_spot_checks_once_their_chance_is_known():
    X, y = payments(3000, seed=1)
    rows = np.flatnonzero(~RECALL.accept(X))[:60]
    given = {"X": X.iloc[rows], "y": y[rows], "label_probability": 1}
    with pytest.raises(ValueError, match="min_label_probability"):
        PromiseMonitor(RECALL).update(**given)
    monitor = PromiseMonitor(RECALL).update(**given, min_label_probability=0.002).update(**given)
    assert monitor.to_frame()["rows"][0] == 2 * y[rows].sum()


def test_single_rows_raise_an_alarm_and_a_declared_chance_keeps_them_from_a_false_one():
    X, y = at_risk(60, 0.6, np.random.default_rng(0))
    plain, declared = PromiseMonitor(PLAIN), PromiseMonitor(PLAIN)
    for row in np.arange(60)[:, None]:
        plain.update(X[row], y[row], label_probability=1)
        declared.update(X[row], y[row], label_probability=1, min_label_probability=0.002)
    assert (plain.broken, declared.broken) == (True, False)
    # One right row that stands for 500 shows that the first monitor had been misled.
    with pytest.warns(UserWarning, match="withdrawn.*min_label_probability"):
        assert not plain.update(X[:1], [0], label_probability=0.002).broken


def test_a_later_change_of_plan_withdraws_no_alarm():
    rng = np.random.default_rng(0)
    monitor = PromiseMonitor(PLAIN).update(*at_risk(1500, 0.3, rng), label_probability=1)
    assert monitor.update(*at_risk(10, 0, rng), label_probability=0.01).broken


def test_one_row_with_a_tiny_chance_does_not_blind_it():
    rng, monitor = np.random.default_rng(0), PromiseMonitor(PLAIN)
    monitor.update(*at_risk(500, 0.05, rng), label_probability=np.r_[1e-4, np.ones(499)])
    for _ in range(7):
        monitor.update(*at_risk(200, 0.25, rng), label_probability=1)
    assert monitor.broken


def test_a_small_update_with_many_classes_is_no_regression():
    monitor = PromiseMonitor(PLAIN).update(
        np.full((40, 1), 0.015), np.arange(40), label_probability=1
    )
    assert monitor.to_frame()["observed"][0] == pytest.approx(39 / 40)


def test_single_rows_raise_no_alarm_while_the_commonest_kind_has_not_come():
    """Nine rows in ten get label 0, so a run of rows with label 1 is no plain sample."""
    X = np.where(np.arange(1000) % 10, 0.01, 0.8)[:, None] + np.linspace(0, 0.01, 1000)[:, None]
    monitor = PromiseMonitor(rejector(risk=0.1).fit(X, (X[:, 0] > 0.5) * 1))
    for label in [1, 0] * 30:
        assert not monitor.update(X[:1], [label], label_probability=1).broken
    # Once a row with label 0 has had the same chance, the same errors count.
    monitor.update(X[1:2], [0], label_probability=1)
    assert any(monitor.update(X[:1], [label], label_probability=1).broken for label in [1, 0] * 30)


def test_a_renewal_on_one_row_of_each_group_still_asks_for_groups():
    model = answering_all(groups=np.arange(600) // 2)
    X, y = np.linspace(0.011, 0.019, 500)[:, None], np.zeros(500, int)
    model.recertify(X, y, label_probability=1, groups=np.arange(500))
    with pytest.raises(ValueError, match="certified with groups"):
        PromiseMonitor(model).update(X, y, label_probability=1)
