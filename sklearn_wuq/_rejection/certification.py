"""Thresholds per segment and predicted label that keep all promises together.

docs/rejection.md has the proof. It rests on one thing here: no row helps to lay out a test in
which it takes part, or to decide how much of the error budget reaches that test.
"""

import math
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from sklearn_wuq._rejection.bounds import fewest_rows, share_budget
from sklearn_wuq._rejection.promises import (
    Path,
    Promise,
    Rows,
    expect_answered,
    lay_out,
    scale_labels,
)

# Starting the tests of a risk takes a rough quantile, so 1.2 √n rows plan them: 3% of 2,000.
# Promises per class need rows of each label, and get a tenth, which widens their margins by 5%.
PLANNING_PER_ROOT, PLANNING_PER_CLASS = 1.2, 0.1
# Beside promises per class, risk gets one of these shares of the rows and of the error budget.
RISK_SHARES = (0.5, 0.3, 0.7, 0.15, 0.85)


class Outcome(NamedTuple):
    """How one promise fared in one segment."""

    promise: Promise
    #: The rows that it was tested on.
    rows: Rows
    path: Path
    #: The budget that it could count on.
    level: float
    is_certified: bool


@dataclass
class SegmentState:
    """One segment's rows in random order, and what has been certified on them so far."""

    rows: Rows
    risk: Promise | None
    per_class: list[Promise]
    n_planning: int
    #: The share of the other rows that is kept for the risk.
    risk_share: float
    #: The highest threshold of each label that keeps every promise tested so far.
    thresholds: np.ndarray
    #: For a label with a promised precision, the only thresholds that are known to keep it.
    allowed: dict[int, np.ndarray] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)

    @property
    def risk_start(self) -> int:
        """The position of the first row that tests the risk."""
        return len(self.rows) - round(self.risk_share * (len(self.rows) - self.n_planning))

    @property
    def answered_weight(self) -> float:
        """The weight of the rows that are within the thresholds."""
        return float(self.rows.weights @ self.rows.answered(self.thresholds))

    def lower(self, thresholds: np.ndarray) -> None:
        """Lower each label's threshold to the nearest allowed one that is within these."""
        self.thresholds = np.minimum(self.thresholds, thresholds)
        for label, allowed in self.allowed.items():
            self.thresholds[label] = allowed[allowed <= self.thresholds[label]].max(initial=-np.inf)

    def restricted(self) -> Rows:
        """Return the rows, each scored by the lowest allowed threshold that answers it."""
        scores = self.rows.scores.copy()
        scores[scores > self.thresholds[self.rows.said]] = np.nan
        for label, allowed in self.allowed.items():
            rows = (self.rows.said == label) & ~np.isnan(scores)
            scores[rows] = allowed[allowed.searchsorted(scores[rows])]
        return replace(self.rows, scores=scores)


def certify(
    samples: list[Rows], promises: list[list[Promise]], confidence: float, *, per_label: bool = True
) -> list[SegmentState]:
    """Return the certified thresholds of each segment, given its rows in random order.

    The segments' promises may differ in their thinning and in the target of the risk alone. Without
    `per_label`, a risk is kept by one threshold for all labels.
    """
    budget = 1 - confidence
    # A segment so small that it could pass no test takes none of the budget.
    is_large = [
        rows.n_distinct >= min(fewest_rows(promise.rate, budget) for promise in own)
        for rows, own in zip(samples, promises, strict=True)
    ]
    level = budget / max(sum(is_large), 1)
    segments = [_divide(rows, own, level) for rows, own in zip(samples, promises, strict=True)]
    large = list(compress(segments, is_large))
    small = list(compress(segments, np.logical_not(is_large)))

    for group in filter(None, (large, small)):
        risk_share = float(np.mean([segment.risk_share for segment in group]))
        # The small ones fail at any level. They are tested only to say what they lack.
        spent = budget if group is large else budget * len(small) / len(segments)
        if group[0].per_class:
            _certify_classes(group, spent * (1 - risk_share))
        if risk_share:
            _certify_risk(group, spent * risk_share, per_label)
    return segments


def _divide(rows: Rows, promises: list[Promise], budget: float) -> SegmentState:
    """Set some rows aside for planning, and let them divide the others between the two stages."""
    per_class = [promise for promise in promises if promise.name != "risk"]
    risk = next((promise for promise in promises if promise.name == "risk"), None)
    n_pilot, kept = _share_kept(rows, promises)
    wanted = PLANNING_PER_ROOT * math.sqrt(rows.n_distinct / kept)
    if per_class:
        wanted = max(wanted, PLANNING_PER_CLASS * rows.n_distinct)
    if rows.n_labels == 2 and all(promise.name == "recall" for promise in promises):
        wanted = n_pilot = 0  # Each recall then binds one label, and leaves nothing to plan.
    spare = rows.n_distinct - max(fewest_rows(promise.rate, budget) for promise in promises) / kept
    n_planning = int(max(min(wanted, spare / 4), 0) * (len(rows) / max(rows.n_distinct, 1)))
    planning = rows[: max(n_planning, n_pilot)]
    share = float(risk is not None)
    if risk is not None and per_class:
        shares, n_left = np.array(RISK_SHARES), rows[len(planning) :].n_distinct
        answered = expect_answered(risk, planning, shares * n_left, shares * budget)
        for promise in per_class:
            levels = (1 - shares) * budget / len(per_class)
            answered &= expect_answered(promise, planning, (1 - shares) * n_left, levels)
        share = RISK_SHARES[answered.sum(axis=1).argmax()]
    return SegmentState(rows, risk, per_class, len(planning), share, np.full(rows.n_labels, np.inf))


def _share_kept(rows: Rows, promises: list[Promise]) -> tuple[int, float]:
    """Return a number of first rows, and the least share of them that a promise's thinning keeps.

    Those rows can then only plan. None are needed where the chances alone show that all are kept.
    """
    least = min(min(promise.error_chance, promise.pass_chance) for promise in promises)
    if rows.chance is None or least >= rows.chance.max(initial=0):
        return 0, 1.0
    pilot = rows[: math.isqrt(len(rows))]
    kept = [promise.keeps(pilot)[promise.binds(pilot.said)] for promise in promises]
    return len(pilot), min((each.sum() + 1) / (len(each) + 1) for each in kept)


def _certify_classes(segments: list[SegmentState], budget: float) -> None:
    level, laid_out = budget / (len(segments) * len(segments[0].per_class)), []
    for segment in segments:
        planning = segment.rows[: segment.n_planning]
        rows = segment.rows[segment.n_planning : segment.risk_start]
        for promise in segment.per_class:
            path = lay_out(promise, planning, rows, scale_labels(promise, planning), level)
            laid_out.append((segment, promise, rows, path))

    results = share_budget([path.tests for *_, path in laid_out], budget)
    for (segment, promise, rows, path), passed in zip(laid_out, results, strict=True):
        segment.outcomes.append(Outcome(promise, rows, path, level, bool(passed.any())))
        if promise.name == "precision" and promise.label < rows.n_labels:
            segment.allowed[promise.label] = path.certified(passed)
        binds = promise.binds(np.arange(rows.n_labels))
        segment.lower(np.where(binds, path.thresholds(passed), np.inf))


def _certify_risk(segments: list[SegmentState], budget: float, per_label: bool) -> None:
    """Test the risk of rules within the thresholds found so far, on rows not used so far."""
    level, paths = budget / len(segments), []
    risks = [segment.risk for segment in segments if segment.risk is not None]
    for segment, risk in zip(segments, risks, strict=True):
        rows, start = segment.restricted(), segment.risk_start
        scales = scale_labels(risk, segment.rows[:start]) if per_label else np.ones(rows.n_labels)
        paths.append(lay_out(risk, rows[:start], rows[start:], scales, level))

    results = share_budget([path.tests for path in paths], budget)
    for segment, risk, path, passed in zip(segments, risks, paths, results, strict=True):
        rows = segment.rows[segment.risk_start :]
        segment.outcomes.insert(0, Outcome(risk, rows, path, level, bool(passed.any())))
        segment.lower(path.thresholds(passed))
