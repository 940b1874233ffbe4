"""The guarantee, by simulation: rules are judged on the whole population of rows."""

import numpy as np
import pytest
from scipy.special import softmax

from sklearn_wuq._rejection.certification import certify
from sklearn_wuq._rejection.promises import Promise, ScoredRows

GRID = (np.arange(5000) + 0.5) / 5000
CURVES = {
    "rising": lambda u: 0.3 * u,
    "wrong where surest": lambda u: np.where(u < 0.02, 0.5, 0.3 * u**2),
    "wrong in a band": lambda u: np.where(abs(u - 0.3) < 0.04, 0.45, 0.02 + 0.5 * u**8),
    "hovering": lambda u: 0.102 + 0.09 * np.sin(40 * u),
}


def most_broken(n_trials, budget=0.2):
    return budget + 2 * np.sqrt(budget * (1 - budget) / n_trials)


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("boast", [0.3, 2])
def test_a_risk_holds_whatever_the_model_believes(curve, boast):
    rng, reached = np.random.default_rng(0), []
    risks = np.r_[0, CURVES[curve](GRID).cumsum() / np.arange(1, 5001)]
    for _ in range(150):
        u = rng.random(1500)
        belief, wrong = boast * 0.3 * u, rng.random(1500) < CURVES[curve](u)
        rows = ScoredRows(u, np.zeros(1500, int), wrong * 1, np.c_[1 - belief, belief])
        (result,) = certify([rows], [[Promise("risk", 0.1)]], 0.8)
        reached.append(GRID.searchsorted(result.thresholds[0]))
    assert np.mean(risks[reached] > 0.1) < most_broken(150)
    if curve != "hovering":
        assert np.mean(reached) > 0.6 * np.flatnonzero(risks <= 0.1).max()


def population(prior, distance, cost=None):
    rng, corners = np.random.default_rng(0), np.eye(len(prior))
    y = rng.choice(len(prior), 20_000, p=prior)
    points = distance * corners[y] + rng.normal(size=(len(y), len(prior)))
    proba = softmax(np.log(prior) + distance * points, axis=1)
    losses = proba @ (1 - corners if cost is None else cost)
    return ScoredRows(losses.min(axis=1), losses.argmin(axis=1), y, proba)


def keeps(rows, answered, promise):
    truth, said = rows.truth, np.where(answered, rows.predicted, -1)
    if promise.name == "risk":
        return (said != truth)[answered].sum() <= promise.target * answered.sum()
    among = (said if promise.name == "precision" else truth) == promise.label
    return ((said == truth) | ~answered)[among].sum() >= promise.target * among.sum()


def each(name, target, n_classes):
    return [Promise(name, target, label) for label in range(n_classes)]


RARE, THREE = population([0.94, 0.06], 1.65), population([0.5, 0.35, 0.15], 1.8)
COSTLY = population([0.8, 0.2], 1.5, np.array([[0, 1], [8, 0]]))


@pytest.mark.parametrize(
    ("segments", "promises", "coverage"),
    [
        ([RARE], [*each("precision", 0.65, 2), *each("recall", 0.8, 2)], 0.88),
        ([RARE], [Promise("risk", 0.02), Promise("recall", 0.7, 1)], 0.88),
        ([THREE], each("precision", 0.92, 3), 0.6),
        ([THREE], each("recall", 0.9, 3), 0.7),
        (
            [THREE],
            [Promise("risk", 0.08), *each("precision", 0.88, 3), *each("recall", 0.88, 3)],
            0.5,
        ),
        ([RARE, COSTLY], [Promise("risk", 0.025)], 0.7),
        ([RARE, COSTLY], [Promise("precision", 0.8, 1), Promise("recall", 0.9, 1)], 0.7),
    ],
)
def test_all_promises_hold_together_in_every_segment(segments, promises, coverage):
    rng, broken, kept = np.random.default_rng(0), [], []
    for _ in range(60):
        results = certify(
            [rows[rng.integers(20_000, size=4000)] for rows in segments],
            [promises] * len(segments),
            0.8,
        )
        rules = [
            (rows, rows.answered(r.thresholds)) for rows, r in zip(segments, results, strict=True)
        ]
        broken.append(not all(keeps(*rule, promise) for rule in rules for promise in promises))
        kept += [answered.mean() for _, answered in rules]
    assert np.mean(broken) < most_broken(60)
    assert np.mean(kept) > coverage


def test_thresholds_per_label_keep_more_rows_under_costs():
    sample, risk = [COSTLY[:5000]], [[Promise("risk", 0.05)]]
    shared, own = (certify(sample, risk, 0.9, per_label=flag)[0] for flag in (False, True))
    assert shared.thresholds[0] == shared.thresholds[1]
    assert COSTLY.answered(own.thresholds).mean() > COSTLY.answered(shared.thresholds).mean() + 0.02


@pytest.mark.parametrize(
    ("n_rows", "is_certified"), [(0, False), (44, False), (45, True), (60, True)]
)
def test_planning_spares_the_fewest_rows_that_can_certify(n_rows, is_certified):
    rows = RARE[np.flatnonzero(RARE.truth == RARE.predicted)[:n_rows]]
    (result,) = certify([rows], [[Promise("risk", 0.05)]], 0.9)
    assert rows.answered(result.thresholds).sum() == n_rows * is_certified
