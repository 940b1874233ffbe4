"""From a model's answers on rows that it has not seen, to a rule."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_wuq._tables._rows import positions_in
from sklearn_wuq.measures._assessment import Assessment
from sklearn_wuq.rejection._certificate import (
    Certificate,
    describe,
    explain_failure,
    explain_neglect,
    summarize,
)
from sklearn_wuq.rejection._certification import certify
from sklearn_wuq.rejection._coverage import threshold_for_coverage
from sklearn_wuq.rejection._promises import Promise, Rows
from sklearn_wuq.rejection._rule import NoveltyGuard, Rule, Scoring
from sklearn_wuq.rejection._segments import Segments

# A few trees can disagree evenly on many ordinary rows, which then look wholly unfamiliar. If
# rejecting them all would miss a coverage by more than this, the threshold alone decides.
MOST_SHORTFALL = 0.02


@dataclass
class Calibration:
    """The calibration rows, as the model sees them."""

    X: Any
    assessment: Assessment
    classes: np.ndarray
    kind: str
    scoring: Scoring
    segments: Segments | None
    #: The position of each row's segment.
    segment: np.ndarray

    def for_coverage(self, coverage: float, weights: np.ndarray) -> Rule:
        """Return the rule that answers this share of new rows in each segment."""
        guard = NoveltyGuard()
        familiar = np.average(~guard.finds(self.assessment), weights=weights)
        is_guarded = coverage < 1 and familiar >= coverage - MOST_SHORTFALL
        scores, thresholds = self._scores(guard if is_guarded else None), []
        for name, rows in zip(
            self._names(), self._by_segment(np.flatnonzero(weights)), strict=True
        ):
            # A segment with no calibration rows gets the threshold of all rows.
            own_scores, own_weights = (
                (scores[rows], weights[rows]) if len(rows) else (scores, weights)
            )
            threshold, reached = threshold_for_coverage(own_scores, own_weights, coverage)
            thresholds.append(threshold)
            if abs(reached - coverage) > 0.05 + 2 * own_weights.max() / own_weights.sum():
                where = "" if self.segments is None else f" in segment {name!r}"
                _warn(
                    f"Coverage will be about {reached:.0%}, not {coverage:.0%}{where}: many rows "
                    "are identical and must get the same answer. Add features that tell them apart."
                )
        table = np.repeat(np.c_[thresholds], len(self.classes), axis=1)
        return self._rule(table, guard if is_guarded else None, per_label=False)

    def for_promises(
        self,
        promises: list[Promise],
        confidence: float,
        labels: list[Any],
        y: np.ndarray,
        order: np.ndarray,
    ) -> tuple[Rule, Certificate]:
        """Return the rule that keeps the promises, and its certificate.

        `labels` are the model's classes and then any others. `order` lists rows that do not
        depend on each other, at random.
        """
        guard, said = NoveltyGuard(), positions_in(self.classes, self.assessment.labels)
        truth = positions_in(np.array(labels, dtype=object), y)
        rows = Rows(self._scores(guard), said, truth, self.assessment.proba)
        samples = [rows[part] for part in self._by_segment(order)]
        has_segments = self.segments is not None
        is_pooled = not has_segments and [promise.name for promise in promises] == ["risk"]
        results = certify(samples, promises, confidence, per_label=not is_pooled)

        lines, failures = [], []
        for name, result in zip(self._names(), results, strict=True):
            for outcome in result.outcomes:
                lines.append(line := describe(outcome, result, name, labels))
                if not line.certified:
                    n_rows = len(result.rows)
                    failures.append(
                        explain_failure(line, outcome, n_rows, confidence, has_segments)
                    )
        if failures:
            advice = _attainable_risk(samples, promises[0].target, confidence) if is_pooled else ""
            if len(order) < len(y):
                advice += " Rows of one group, and copies of one row, count once."
            _warn(summarize(failures) + advice)
        if promises[0].name == "risk" and (neglect := explain_neglect(results, labels, promises)):
            _warn(neglect)
        rule = self._rule(np.array([result.thresholds for result in results]), guard, not is_pooled)
        return rule, Certificate(confidence, lines, has_segments)

    def _scores(self, guard: NoveltyGuard | None) -> np.ndarray:
        scores = self.scoring.scores(self.X, self.assessment.ranking(self.kind))
        return scores if guard is None else np.where(guard.finds(self.assessment), np.nan, scores)

    def _names(self) -> list[Any]:
        return [None] if self.segments is None else self.segments.names

    def _by_segment(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return these rows for each segment, in the order given."""
        sizes = np.bincount(self.segment[rows], minlength=len(self._names()))
        return np.split(rows[self.segment[rows].argsort(kind="stable")], sizes.cumsum()[:-1])

    def _rule(self, table: np.ndarray, guard: NoveltyGuard | None, per_label: bool) -> Rule:
        return Rule(self.classes, {self.kind: table}, self.segments, self.scoring, guard, per_label)


def _attainable_risk(samples: list[Rows], risk: float, confidence: float) -> str:
    for percent in range(math.floor(100 * risk) + 1, 100):
        (result,) = certify(samples, [Promise("risk", percent / 100)], confidence, per_label=False)
        if result.outcomes[0].is_certified:
            return f" These rows would have certified risk={percent / 100:g}."
    return ""


def _warn(message: str) -> None:
    warnings.warn(message, UserWarning, stacklevel=6)
