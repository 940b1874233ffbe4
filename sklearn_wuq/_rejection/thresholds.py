"""Calibration of a rejection rule's thresholds on held-out rows.

For a coverage, each segment's threshold is a weighted empirical quantile of its scores. For
promises, the thresholds come from Learn then Test (`certification.py`). This file prepares the rows
for that, and makes a rule, a certificate and warnings of the result.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sklearn_wuq._calibration.training_rows import record_rows
from sklearn_wuq._rejection.advice import (
    advise_on_copies,
    advise_on_coverage,
    advise_on_failures,
    advise_on_neglected_classes,
    advise_on_readings,
)
from sklearn_wuq._rejection.certificate import Certificate, certificate_line
from sklearn_wuq._rejection.certification import certify, certify_with_repeats
from sklearn_wuq._rejection.promises import Promise, ScoredRows
from sklearn_wuq._rejection.rule import IgnoranceGuard, RejectionRule, Scoring
from sklearn_wuq._rejection.sampling import EarlierDecisions, SampledRows
from sklearn_wuq._rejection.split import RowSplit, independent_rows, is_repeated
from sklearn_wuq._utils.containers import column_names
from sklearn_wuq._utils.labels import positions_in
from sklearn_wuq._utils.sampling import Sampling
from sklearn_wuq._utils.splitting import Sample
from sklearn_wuq._utils.typing import Table
from sklearn_wuq.measures._quantify import Assessment

# The most by which the `IgnoranceGuard` may make a rule miss its coverage; beyond that, the
# threshold alone decides. A few trees can disagree evenly on many ordinary rows, which then look
# wholly unfamiliar, and the guard would reject them all.
MOST_SHORTFALL = 0.02


@dataclass
class CalibrationRows:
    """The held-out rows, the model's assessment of them, and the rule that they calibrate."""

    #: All the rows that were given, and which of them are held out.
    sample: Sample
    split: RowSplit
    #: The held rows, their assessment, and the position of each one's segment.
    X: Table
    assessment: Assessment
    segment: np.ndarray
    #: A rule whose thresholds are not yet set.
    rule: RejectionRule
    #: The kind of uncertainty that is thresholded.
    kind: str
    #: How the held rows were chosen for labelling, and what an earlier rule did with them.
    sampling: Sampling
    earlier: EarlierDecisions | None

    @property
    def segment_names(self) -> list[Any]:
        """The names of the segments. Without `by` there is one, whose name is None."""
        return [None] if self.rule.segments is None else self.rule.segments.names

    def score(self, guard: IgnoranceGuard | None) -> tuple[Scoring, np.ndarray]:
        """Return a newly seeded tie-breaker, and each row's score; NaN if the guard rejects it."""
        scoring = Scoring(int(self.sample.rng.randint(2**31 - 1)), column_names(self.X))
        scores = scoring.scores(self.X, self.assessment.ranking(self.kind))
        return scoring, np.where(guard.finds(self.assessment), np.nan, scores) if guard else scores

    def answer_shares(self, accepted: np.ndarray) -> np.ndarray:
        """Return the share of a segment's rows answered with each label, as (segment, label)."""
        predicted = positions_in(self.rule.classes, self.assessment.labels)
        weights = self.sampling.weights()
        shares = np.zeros((len(self.segment_names), len(self.rule.classes)))
        np.add.at(shares, (self.segment, predicted), weights * accepted)
        return np.asarray(shares / np.bincount(self.segment, weights, len(shares)).clip(1)[:, None])

    def by_segment(self, rows: np.ndarray) -> list[np.ndarray]:
        """Divide positions of held rows into one array for each segment, keeping their order."""
        sizes = np.bincount(self.segment[rows], minlength=len(self.segment_names))
        return np.split(rows[self.segment[rows].argsort(kind="stable")], sizes.cumsum()[:-1])


def rule_for_coverage(held: CalibrationRows, coverage: float) -> tuple[RejectionRule, list[str]]:
    """Return the rule that answers this share of new rows in each segment, and any warnings."""
    weights = held.sample.weights[held.split.held]
    familiar = np.average(~IgnoranceGuard().finds(held.assessment), weights=weights)
    guard = IgnoranceGuard() if coverage < 1 and familiar >= coverage - MOST_SHORTFALL else None
    scoring, scores = held.score(guard)

    thresholds, advice = [], []
    weighted_rows = np.flatnonzero(weights)
    for name, rows in zip(held.segment_names, held.by_segment(weighted_rows), strict=True):
        # A segment with no calibration rows gets the threshold of all rows.
        rows = rows if len(rows) else weighted_rows
        threshold, reached = _threshold_for_coverage(scores[rows], weights[rows], coverage)
        thresholds.append(threshold)
        where = "" if held.rule.segments is None else f" in segment {name!r}"
        advice += advise_on_coverage(coverage, reached, weights[rows], where)

    # All labels of a segment have the same threshold.
    table = np.repeat(np.c_[thresholds], len(held.rule.classes), axis=1)
    accepted = scores <= table[held.segment, 0]
    advice += advise_on_copies(coverage, accepted, held.sample, held.split)
    rule = replace(held.rule, thresholds={held.kind: table}, scoring=scoring, guard=guard)
    return replace(rule, answer_shares=held.answer_shares(accepted)), advice


def _threshold_for_coverage(
    scores: np.ndarray, weights: np.ndarray, coverage: float
) -> tuple[float, float]:
    """Return the weighted quantile of the scores that comes closest to the coverage on new rows.

    Also return the share of these rows that it answers. Rows whose score is NaN are never answered.
    """
    distinct, position = np.unique(scores, return_inverse=True)
    reached = np.r_[0, np.bincount(position, weights).cumsum()[~np.isnan(distinct)]]
    thresholds = np.r_[-np.inf, distinct[~np.isnan(distinct)]]
    # A new row is as likely to fall after the last of these rows as between any two, so the k-th of
    # n scores answers k / (n + 1) of new rows.
    shares = reached / (weights.sum() + weights.mean())
    shares[-1], thresholds[-1] = reached[-1] / weights.sum(), np.inf
    best = np.abs(shares - coverage).argmin()
    return float(thresholds[best]), float(reached[best] / weights.sum())


def rule_for_promises(
    held: CalibrationRows, promises: list[list[Promise]], labels: list[Any], confidence: float
) -> tuple[RejectionRule, Certificate, list[str]]:
    """Return the rule that keeps each segment's promises, its certificate, and any warnings.

    `labels` lists the model's classes, and then any other true labels.
    """
    sample, split = held.sample, held.split

    # 1. Score the rows.
    guard = IgnoranceGuard()
    scoring, scores = held.score(guard)
    predicted = positions_in(held.rule.classes, held.assessment.labels)
    truth = positions_in(np.array(labels, dtype=object), sample.y[split.held])
    rows = ScoredRows(scores, predicted, truth, held.assessment.proba, split.reading_masks)

    # 2. Make them an independent sample of each segment: thin out unequal chances of a label, and
    # take one row of each group.
    if not held.sampling.is_uniform:
        rows, promises = _with_thinning(held, rows, promises)
    segment_rows = held.by_segment(independent_rows(sample, split.held))
    samples = [rows[positions] for positions in segment_rows]

    # 3. Run the tests. A risk alone, without segments, has one threshold for all labels.
    has_segments = held.rule.segments is not None
    per_label = has_segments or [promise.name for promise in promises[0]] != ["risk"]
    run = partial(certify, promises=promises, per_label=per_label)
    known, advice = None, []
    if split.reading_masks is None:
        segments = run(samples, confidence=confidence)
    else:
        is_known = is_repeated(sample)[split.held]
        masks = [is_known[positions] for positions in segment_rows]
        segments, is_known_only = certify_with_repeats(run, samples, masks, confidence)
        known = record_rows(sample.X, most=None) if is_known_only else None
        advice = advise_on_readings(run, samples, confidence, segments, sample, is_known_only)

    # 4. Write the certificate and the warnings.
    lines = [
        certificate_line(result, segment, name, labels)
        for name, segment in zip(held.segment_names, segments, strict=True)
        for result in segment.promise_results
    ]
    certificate = Certificate(
        confidence,
        lines,
        has_segments=has_segments,
        known_rows_only=known is not None,
        per_group=held.sampling.group is not None,
    )
    advice += advise_on_failures(certificate, segments, sample.groups is not None, per_label)
    advice += advise_on_neglected_classes(segments, labels, promises[0])

    # 5. Build the rule, from the thresholds as (segment, label).
    thresholds = np.array([segment.thresholds for segment in segments])
    is_uncertified = thresholds == -np.inf
    accepted = scores <= thresholds[held.segment, predicted]
    if known is not None:
        accepted &= is_repeated(sample)[split.held]
    rule = replace(
        held.rule,
        thresholds={held.kind: thresholds},
        scoring=scoring,
        guard=guard,
        per_label=per_label,
        known=known,
        answer_shares=held.answer_shares(accepted),
        uncertified=is_uncertified if is_uncertified.any() else None,
    )
    return rule, certificate, advice


def _with_thinning(
    held: CalibrationRows, rows: ScoredRows, promises: list[list[Promise]]
) -> tuple[ScoredRows, list[list[Promise]]]:
    """Give each row its random draw for thinning, and each promise the chances to thin to."""
    chance = held.sampling.chance
    draw = chance * held.sample.rng.uniform(size=len(rows))
    sampled = SampledRows(held.sampling, rows.predicted, rows.truth, rows.proba, held.earlier)
    thinned = [
        [sampled.thinned(promise, held.segment == position) for promise in own]
        for position, own in enumerate(promises)
    ]
    return replace(rows, chance=chance, thinning_draw=draw), thinned
