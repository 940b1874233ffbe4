"""The audit: how a model errs, learnt from its answers for labelled rows that it did not see."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_wuq._fitting._blocks import map_blocks
from sklearn_wuq._fitting._splitting import Sample
from sklearn_wuq._tables._points import ENOUGH_ROWS
from sklearn_wuq._tables._rows import some_rows
from sklearn_wuq.audit._correction import Correction, fit_correction
from sklearn_wuq.audit._labels import Labels
from sklearn_wuq.audit._members import SpreadMembers, draw_ranks
from sklearn_wuq.audit._repeats import Repeats, fit_repeats
from sklearn_wuq.audit._spread import SpreadRule, by_rule, learn_from_votes
from sklearn_wuq.distributions._deferred import Deferred
from sklearn_wuq.sources._base import Source


@dataclass
class Audit:
    """Has the two stages of a source: `encode` gives each row's mean and spread."""

    classes: np.ndarray
    correction: Correction
    spread: SpreadRule
    #: Which normal quantile each (class, member) gets.
    ranks: np.ndarray
    repeats: Repeats | None = None

    #: Whether the members stand for a continuous distribution.
    is_continuous = False

    def kept(self, codes: np.ndarray) -> np.ndarray:
        """Return the weight of each row's members. The rest lies on the simplex's vertices."""
        return np.ones(len(codes))

    def encode(
        self,
        source: Source,
        codes: Any,
        proba: np.ndarray,
        points: np.ndarray,
        surprise: np.ndarray,
    ) -> np.ndarray:
        """Return each row's probabilities, followed by the spread of its logits."""

        def block(rows: range) -> list[np.ndarray]:
            part = slice(rows.start, rows.stop)
            own, codes = proba[part].T, np.empty((len(self.classes) + 1, len(rows)))
            codes[:-1] = self.correction(np.ascontiguousarray(own), points[part], surprise[part])
            codes[-1] = self.spread(codes[:-1], surprise[part])
            return [codes.T]

        width = max(64, 4 * len(self.classes))
        return map_blocks(block, range(len(points)), values_per_row=width)[0]

    @property
    def block_width(self) -> int:
        return self.ranks.size

    def expand(self, codes: np.ndarray) -> Deferred:
        return Deferred(SpreadMembers(codes[:, :-1], codes[:, -1], self.ranks), self.classes)


def fit_audit(
    proba: np.ndarray,
    points: np.ndarray,
    surprise: np.ndarray,
    labels: Labels,
    sample: Sample,
    classes: np.ndarray,
    n_members: int | None,
    reads_columns: bool,
) -> tuple[Audit, np.ndarray]:
    """Return the audit, and its probabilities for these rows from fits that left each one out."""
    weights, proba = labels.effective_weights(proba), np.ascontiguousarray(proba.T)
    fit = fit_correction(proba, points, surprise, labels, weights, reads_columns, sample.rng)
    spread = by_rule(float(weights.sum()), fit.freedom, points.shape[1])
    ranks = draw_ranks(len(classes), n_members, sample.rng)
    if sample.votes is not None and len(rows := np.flatnonzero(labels.counts > 1)):
        rows = rows[some_rows(len(rows), 4 * ENOUGH_ROWS // len(classes), sample.rng)]
        proba, votes = fit.held_out[:, rows], labels.shares[rows].T * labels.counts[rows]
        spread = learn_from_votes(spread, proba, surprise[rows], votes, ranks)
    repeats = fit_repeats(sample, labels, fit.held_out.T)
    return Audit(classes, fit.correction, spread, ranks, repeats), fit.held_out.T
