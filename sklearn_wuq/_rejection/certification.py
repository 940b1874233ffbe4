"""Learn then Test: thresholds for each segment and predicted label that keep all promises together.

The method is that of Angelopoulos, Bates, Candès and others, "Learn then Test: Calibrating
Predictive Algorithms to Achieve Risk Control", arXiv:2110.01052. Each candidate rule has the null
hypothesis that it breaks a promise, and only rules whose hypothesis is rejected are used. The
family-wise error rate over all rules, promises and segments is at most 1 - `confidence`.

A segment's rows come in random order, and are cut into three parts:

    [ planning | tests of precision and recall | tests of the risk ]

A risk depends on all thresholds at once, so it comes last, on rows of its own, and chooses among
the rules that the promises per class allow.

docs/rejection.md has the proof. It rests on one thing here: no row helps to lay out a test in which
it takes part, or to decide how much of the error budget reaches that test.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from sklearn_wuq._rejection.bounds import fewest_rows, share_budget
from sklearn_wuq._rejection.promises import (
    Promise,
    ScoredRows,
    ThresholdPath,
    build_path,
    expect_answered,
    label_scales,
)

# Of n rows, this many times √n plan the tests of a risk: 3% of 2,000. So few are enough, because
# starting those tests takes only a rough quantile.
PLANNING_PER_ROOT = 1.2
# The share of the rows that plan promises per class, which need rows of each label. Losing a tenth
# of the rows widens the margins of the tests by 5%.
PLANNING_PER_CLASS = 0.1
# Beside promises per class, the risk gets one of these shares of the rows and of the error budget.
# The planning rows choose, and a tie goes to the first, so the most even shares come first.
RISK_SHARES = (0.5, 0.3, 0.7, 0.15, 0.85)

#: `certify` with its promises bound. It takes each segment's rows, and `confidence` by name.
Certify = Callable[..., list["SegmentCertification"]]


class PromiseResult(NamedTuple):
    """The result of testing one promise in one segment."""

    promise: Promise
    #: The rows that it was tested on.
    rows: ScoredRows
    path: ThresholdPath
    #: The part of the budget that it was sure to get, before any was passed on from others.
    level: float
    #: Whether any rule on its path passed.
    is_certified: bool


@dataclass
class SegmentCertification:
    """One segment's rows in random order, its promises, and the thresholds certified so far.

    The thresholds start at infinity, and each promise that is tested can only lower them.
    """

    rows: ScoredRows
    risk: Promise | None
    #: The promises of precision and of recall.
    per_class: list[Promise]
    #: The number of first rows that plan the tests.
    n_planning: int
    #: The share of the other rows that test the risk.
    risk_share: float
    #: The highest threshold of each label that keeps every promise tested so far.
    thresholds: np.ndarray
    #: For a label with a promised precision, the only thresholds that are known to keep it.
    allowed: dict[int, np.ndarray] = field(default_factory=dict)
    #: One for each promise tested so far, with that of the risk first.
    promise_results: list[PromiseResult] = field(default_factory=list)

    @property
    def risk_start(self) -> int:
        """The position of the first row that tests the risk."""
        return len(self.rows) - round(self.risk_share * (len(self.rows) - self.n_planning))

    @property
    def answered_weight(self) -> float:
        """The weight of the rows that are within the thresholds."""
        return float(self.rows.weights @ self.rows.answered(self.thresholds))

    def lower_thresholds(self, thresholds: np.ndarray) -> None:
        """Lower each label's threshold to the highest allowed one that is at most the given one."""
        self.thresholds = np.minimum(self.thresholds, thresholds)
        for label, allowed in self.allowed.items():
            self.thresholds[label] = allowed[allowed <= self.thresholds[label]].max(initial=-np.inf)

    def restricted_rows(self) -> ScoredRows:
        """Return the rows with scores that confine any further rule to the allowed thresholds.

        Each row's score becomes the lowest allowed threshold that answers it, or NaN if none does.
        """
        scores = self.rows.scores.copy()
        scores[scores > self.thresholds[self.rows.predicted]] = np.nan
        for label, allowed in self.allowed.items():
            rows = (self.rows.predicted == label) & ~np.isnan(scores)
            scores[rows] = allowed[allowed.searchsorted(scores[rows])]
        return replace(self.rows, scores=scores)


def certify(
    samples: list[ScoredRows],
    promises: list[list[Promise]],
    confidence: float,
    *,
    per_label: bool = True,
) -> list[SegmentCertification]:
    """Return the certified thresholds of each segment.

    `samples` holds each segment's rows in random order, and `promises` its promises. Those may
    differ between segments only in their thinning and in the target of the risk. Without
    `per_label`, a risk is kept by one threshold for all labels.
    """
    budget = 1 - confidence
    # A segment so small that it could pass no test takes none of the budget.
    is_large = [
        rows.n_distinct >= min(fewest_rows(promise.rate, budget) for promise in own)
        for rows, own in zip(samples, promises, strict=True)
    ]
    level = budget / max(sum(is_large), 1)
    segments = [
        _allocate_rows(rows, own, level) for rows, own in zip(samples, promises, strict=True)
    ]
    large = list(compress(segments, is_large))
    small = list(compress(segments, np.logical_not(is_large)))

    # The promises per class are tested first, and then the risk. They divide the budget.
    for alike in filter(None, (large, small)):
        risk_share = float(np.mean([segment.risk_share for segment in alike]))
        # Small segments fail at any level. They are tested only to say how many rows they lack.
        spent = budget if alike is large else budget * len(small) / len(segments)
        if alike[0].per_class:
            _certify_classes(alike, spent * (1 - risk_share))
        if risk_share:
            _certify_risk(alike, spent * risk_share, per_label)
    return segments


def _allocate_rows(
    rows: ScoredRows, promises: list[Promise], budget: float
) -> SegmentCertification:
    """Divide a segment's rows between planning, the promises per class and the risk."""
    per_class = [promise for promise in promises if promise.name != "risk"]
    risk = next((promise for promise in promises if promise.name == "risk"), None)

    # 1. The planning rows that are wanted. The more thinning drops, the more it takes.
    n_pilot, share_kept = _share_kept(rows, promises)
    n_wanted = PLANNING_PER_ROOT * math.sqrt(rows.n_distinct / share_kept)
    if per_class:
        n_wanted = max(n_wanted, PLANNING_PER_CLASS * rows.n_distinct)
    if rows.n_labels == 2 and all(promise.name == "recall" for promise in promises):
        n_wanted = n_pilot = 0  # Each recall then depends on one label, and leaves nothing to plan.

    # 2. Planning takes at most a quarter of the rows beyond those that a test without errors needs.
    # These counts are of distinct rows, and are then scaled to all rows.
    n_needed = max(fewest_rows(promise.rate, budget) for promise in promises) / share_kept
    n_spare = rows.n_distinct - n_needed
    n_planning = int(max(min(n_wanted, n_spare / 4), 0) * (len(rows) / max(rows.n_distinct, 1)))
    planning = rows[: max(n_planning, n_pilot)]

    # 3. The risk gets the share of the other rows with which the most rows should be answered.
    risk_share = float(risk is not None)
    if risk is not None and per_class:
        shares = np.array(RISK_SHARES)
        n_left = rows[len(planning) :].n_distinct
        answered = expect_answered(risk, planning, shares * n_left, shares * budget)
        for promise in per_class:
            levels = (1 - shares) * budget / len(per_class)
            answered &= expect_answered(promise, planning, (1 - shares) * n_left, levels)
        risk_share = RISK_SHARES[answered.sum(axis=1).argmax()]
    thresholds = np.full(rows.n_labels, np.inf)
    return SegmentCertification(rows, risk, per_class, len(planning), risk_share, thresholds)


def _share_kept(rows: ScoredRows, promises: list[Promise]) -> tuple[int, float]:
    """Return the size of a pilot sample, and the least share of it that a promise's thinning keeps.

    The pilot is the first √n rows. Since they help to lay out the tests, they can only be planning
    rows. No pilot is needed where the chances alone show that all rows are kept.
    """
    least = min(min(promise.error_chance, promise.pass_chance) for promise in promises)
    if rows.chance is None or least >= rows.chance.max(initial=0):
        return 0, 1.0
    pilot = rows[: math.isqrt(len(rows))]
    kept = [
        promise.survives_thinning(pilot)[promise.depends_on(pilot.predicted)]
        for promise in promises
    ]
    return len(pilot), min((each.sum() + 1) / (len(each) + 1) for each in kept)


def _certify_classes(segments: list[SegmentCertification], budget: float) -> None:
    """Test every precision and recall in these segments, and lower the thresholds in place."""
    level = budget / (len(segments) * len(segments[0].per_class))
    laid_out = []
    for segment in segments:
        planning = segment.rows[: segment.n_planning]
        rows = segment.rows[segment.n_planning : segment.risk_start]
        for promise in segment.per_class:
            path = build_path(promise, planning, rows, label_scales(promise, planning), level)
            laid_out.append((segment, promise, rows, path))

    passes = share_budget([path.tests for *_, path in laid_out], budget)
    for (segment, promise, rows, path), passed in zip(laid_out, passes, strict=True):
        result = PromiseResult(promise, rows, path, level, bool(passed.any()))
        segment.promise_results.append(result)
        # A lower threshold never lowers a recall, but it may lower a precision. So a precision
        # holds only at the very thresholds that passed.
        if promise.name == "precision" and promise.label < rows.n_labels:
            segment.allowed[promise.label] = path.certified(passed)
        is_limited = promise.depends_on(np.arange(rows.n_labels))
        segment.lower_thresholds(np.where(is_limited, path.thresholds(passed), np.inf))


def _certify_risk(segments: list[SegmentCertification], budget: float, per_label: bool) -> None:
    """Test the risk in these segments, and lower the thresholds in place.

    The candidates are the rules within the thresholds found so far. They are tested on the rows
    that have not been used, and all earlier rows plan the tests.
    """
    level = budget / len(segments)
    paths = []
    risks = [segment.risk for segment in segments if segment.risk is not None]
    for segment, risk in zip(segments, risks, strict=True):
        rows, start = segment.restricted_rows(), segment.risk_start
        scales = label_scales(risk, segment.rows[:start]) if per_label else np.ones(rows.n_labels)
        paths.append(build_path(risk, rows[:start], rows[start:], scales, level))

    passes = share_budget([path.tests for path in paths], budget)
    for segment, risk, path, passed in zip(segments, risks, paths, passes, strict=True):
        rows = segment.rows[segment.risk_start :]
        result = PromiseResult(risk, rows, path, level, bool(passed.any()))
        segment.promise_results.insert(0, result)
        segment.lower_thresholds(path.thresholds(passed))


def certify_with_repeats(
    run: Certify, samples: list[ScoredRows], is_known: list[np.ndarray], confidence: float
) -> tuple[list[SegmentCertification], bool]:
    """Certify rows of which some are equal, so that the promises hold under both readings.

    Equal rows may be popular items or accidental copies; see `split.py`. Ordinarily a rule must
    pass on the samples of both readings. But where most rows are repeated, the distinct ones may be
    too few to certify anything. A rule that answers only known rows, which are equal to one of
    those given, needs the plain sample alone: if the repeats were accidental, no such row will
    come.

    `is_known` marks the repeated rows of each segment. Return each segment's certification, and
    whether it is for known rows only.
    """
    if np.concatenate(is_known).mean() <= 0.5:
        return run(samples, confidence=confidence), False
    known = [
        replace(rows, scores=np.where(mask, rows.scores, np.nan)).readings()[0]
        for rows, mask in zip(samples, is_known, strict=True)
    ]
    if not any(rows.n_distinct for rows in samples):
        return run(known, confidence=confidence), True
    # Either rule may be chosen, so each gets half of the budget (Bonferroni's correction).
    for_all, for_known = (run(rows, confidence=(1 + confidence) / 2) for rows in (samples, known))
    # The rule for known rows helps under only one of the two readings, so it is chosen only if its
    # coverage is more than double.
    is_known_only = overall_coverage(for_known) > 2 * overall_coverage(for_all)
    return for_known if is_known_only else for_all, is_known_only


def overall_coverage(segments: list[SegmentCertification]) -> float:
    """Return the weighted share of all these segments' rows that their thresholds answer."""
    weight = sum(each.rows.weights.sum() for each in segments)
    return float(sum(each.answered_weight for each in segments) / max(weight, 1))
