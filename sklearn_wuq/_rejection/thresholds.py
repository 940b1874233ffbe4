"""From a model's answers on rows that it has not seen, to a rule."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sklearn_wuq._calibration.training_rows import record_rows
from sklearn_wuq._rejection.advice import (
    advise_on_coverage,
    advise_on_failures,
    advise_on_neglect,
)
from sklearn_wuq._rejection.certificate import Certificate, describe
from sklearn_wuq._rejection.certification import certify
from sklearn_wuq._rejection.fit_model import RowSplit, independent_rows, recurs
from sklearn_wuq._rejection.promises import Promise, Rows
from sklearn_wuq._rejection.repeats import (
    advise_on_copies,
    advise_on_readings,
    certify_with_repeats,
)
from sklearn_wuq._rejection.rule import IgnoranceGuard, RejectionRule, Scoring
from sklearn_wuq._rejection.sampling import Answers, SampledRows
from sklearn_wuq._utils.containers import column_names
from sklearn_wuq._utils.labels import positions_in
from sklearn_wuq._utils.sampling import Sampling
from sklearn_wuq._utils.splitting import Sample
from sklearn_wuq._utils.typing import Table
from sklearn_wuq.measures._quantify import Assessment

# A few trees can disagree evenly on many ordinary rows, which then look wholly unfamiliar. If
# rejecting them all would miss a coverage by more than this, the threshold alone decides.
MOST_SHORTFALL = 0.02


@dataclass
class Calibration:
    """The calibration rows, as the model sees them."""

    sample: Sample
    split: RowSplit
    #: The held rows, their assessment, and the position of each one's segment.
    X: Table
    assessment: Assessment
    segment: np.ndarray
    #: A rule whose thresholds are not yet set.
    rule: RejectionRule
    kind: str
    #: How the held rows were chosen for labelling, and what an earlier rule did with them.
    sampling: Sampling
    answers: Answers | None

    @property
    def names(self) -> list[Any]:
        """The names of the segments."""
        return [None] if self.rule.segments is None else self.rule.segments.names

    def score(self, guard: IgnoranceGuard | None) -> tuple[Scoring, np.ndarray]:
        """Return a way to break ties, and the scores. They are NaN where the guard rejects."""
        scoring = Scoring(int(self.sample.rng.randint(2**31 - 1)), column_names(self.X))
        scores = scoring.scores(self.X, self.assessment.ranking(self.kind))
        return scoring, np.where(guard.finds(self.assessment), np.nan, scores) if guard else scores

    def answer_shares(self, accepted: np.ndarray) -> np.ndarray:
        """Return the share of each segment's rows that is answered with each label."""
        said = positions_in(self.rule.classes, self.assessment.labels)
        weights = self.sampling.weights()
        shares = np.zeros((len(self.names), len(self.rule.classes)))
        np.add.at(shares, (self.segment, said), weights * accepted)
        return np.asarray(shares / np.bincount(self.segment, weights, len(shares)).clip(1)[:, None])

    def by_segment(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return these rows for each segment, in the order given."""
        sizes = np.bincount(self.segment[rows], minlength=len(self.names))
        return np.split(rows[self.segment[rows].argsort(kind="stable")], sizes.cumsum()[:-1])


def rule_for_coverage(held: Calibration, coverage: float) -> tuple[RejectionRule, list[str]]:
    """Return the rule that answers this share of new rows in each segment, and any warnings."""
    weights = held.sample.weights[held.split.held]
    familiar = np.average(~IgnoranceGuard().finds(held.assessment), weights=weights)
    guard = IgnoranceGuard() if coverage < 1 and familiar >= coverage - MOST_SHORTFALL else None
    (scoring, scores), thresholds, advice = held.score(guard), [], []
    for name, rows in zip(held.names, held.by_segment(np.flatnonzero(weights)), strict=True):
        # A segment with no calibration rows gets the threshold of all rows.
        rows = rows if len(rows) else np.flatnonzero(weights)
        threshold, reached = _threshold_for_coverage(scores[rows], weights[rows], coverage)
        thresholds.append(threshold)
        where = "" if held.rule.segments is None else f" in segment {name!r}"
        advice += advise_on_coverage(coverage, reached, weights[rows], where)
    table = np.repeat(np.c_[thresholds], len(held.rule.classes), axis=1)
    accepted = scores <= table[held.segment, 0]
    advice += advise_on_copies(coverage, accepted, held.sample, held.split)
    rule = replace(held.rule, thresholds={held.kind: table}, scoring=scoring, guard=guard)
    return replace(rule, answer_shares=held.answer_shares(accepted)), advice


def _threshold_for_coverage(
    scores: np.ndarray, weights: np.ndarray, coverage: float
) -> tuple[float, float]:
    """Return the threshold that comes closest, and the share of these rows that it answers."""
    distinct, position = np.unique(scores, return_inverse=True)
    reached = np.r_[0, np.bincount(position, weights).cumsum()[~np.isnan(distinct)]]
    thresholds = np.r_[-np.inf, distinct[~np.isnan(distinct)]]
    # A new row is as likely to fall after the last of these rows as between any two.
    shares = reached / (weights.sum() + weights.mean())
    shares[-1], thresholds[-1] = reached[-1] / weights.sum(), np.inf
    best = np.abs(shares - coverage).argmin()
    return float(thresholds[best]), float(reached[best] / weights.sum())


def rule_for_promises(
    held: Calibration, promises: list[list[Promise]], labels: list[Any], confidence: float
) -> tuple[RejectionRule, Certificate, list[str]]:
    """Return the rule that keeps each segment's promises, its certificate, and any warnings.

    `labels` are the model's classes and then any others.
    """
    sample, split, guard = held.sample, held.split, IgnoranceGuard()
    scoring, scores = held.score(guard)
    said = positions_in(held.rule.classes, held.assessment.labels)
    truth = positions_in(np.array(labels, dtype=object), sample.y[split.held])
    rows = Rows(scores, said, truth, held.assessment.proba, split.samples)
    if not held.sampling.is_uniform:
        chance = held.sampling.chance
        rows = replace(rows, chance=chance, draw=chance * sample.rng.uniform(size=len(rows)))
        sampled = SampledRows(held.sampling, said, truth, rows.proba, held.answers)
        promises = [
            [sampled.thinned(promise, held.segment == position) for promise in own]
            for position, own in enumerate(promises)
        ]
    parts = held.by_segment(independent_rows(sample, split.held))
    per_label = held.rule.segments is not None or [each.name for each in promises[0]] != ["risk"]
    run = partial(certify, promises=promises, per_label=per_label)

    samples, known, advice = [rows[part] for part in parts], None, []
    if split.samples is None:
        results = run(samples, confidence=confidence)
    else:
        is_known = recurs(sample)[split.held]
        masks = [is_known[part] for part in parts]
        results, is_known_only = certify_with_repeats(run, samples, masks, confidence)
        known = record_rows(sample.X, most=None) if is_known_only else None
        advice = advise_on_readings(run, samples, confidence, results, sample, is_known_only)

    lines = [
        describe(outcome, result, name, labels)
        for name, result in zip(held.names, results, strict=True)
        for outcome in result.outcomes
    ]
    certificate = Certificate(
        confidence,
        lines,
        has_segments=held.rule.segments is not None,
        known_rows_only=known is not None,
        per_group=held.sampling.group is not None,
    )
    advice += advise_on_failures(certificate, results, sample.groups is not None, per_label)
    advice += advise_on_neglect(results, labels, promises[0])
    table = {held.kind: np.array([result.thresholds for result in results])}
    is_closed = table[held.kind] == -np.inf
    accepted = scores <= table[held.kind][held.segment, said]
    if known is not None:
        accepted &= recurs(sample)[split.held]
    rule = replace(
        held.rule,
        thresholds=table,
        scoring=scoring,
        guard=guard,
        per_label=per_label,
        known=known,
        answer_shares=held.answer_shares(accepted),
        uncertified=is_closed if is_closed.any() else None,
    )
    return rule, certificate, advice
