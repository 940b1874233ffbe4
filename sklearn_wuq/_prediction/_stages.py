"""From a user's rows to their distribution: model, audit, odd cells and ignorance."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sklearn_wuq._encoding._encoder import RowEncoder
from sklearn_wuq._fitting._blocks import by_halves
from sklearn_wuq._prediction._predictor import Batch, Predictor
from sklearn_wuq.audit._model import Audit
from sklearn_wuq.novelty._ignorance import Ignorance
from sklearn_wuq.novelty._score import Novelty
from sklearn_wuq.novelty._swaps import N_SWAPS, pooled, sort_odd_cells, swapped_copies
from sklearn_wuq.sources._base import Part


class StageOutputs(NamedTuple):
    """What the model and the audit make of some rows, as those are."""

    part: Part
    #: The model's own probabilities, and those after the audit.
    own: np.ndarray
    proba: np.ndarray
    #: The weight that the audit leaves its members. The rest lies on the vertices.
    kept: np.ndarray
    remoteness: np.ndarray
    surprise: np.ndarray
    #: Shape (row, column).
    is_odd: np.ndarray


@dataclass(kw_only=True)
class StagedPredictor(Predictor):
    """A fitted model with an audit, with novelty, or with both."""

    encoder: RowEncoder
    audit: Audit | None
    novelty: Novelty | None

    @property
    def batch_width(self) -> int:
        n_values = len(self.encoder.points.weights) + len(self.source.classes)
        return max(self.source.batch_width, 4 * n_values)

    @property
    def is_continuous(self) -> bool:
        return self.audit is not None and self.audit.is_continuous

    def batch(self, rows: Any, *, with_labels: bool = False, same_members: bool = False) -> Batch:
        """Call the model once, and again for the rows that have an odd cell."""
        rows, features = self.read(rows)
        found = self.outputs(rows, features)
        parts = [found.part]
        if self.novelty is not None:
            parts = self._parts(self.novelty, rows, found, same_members)
        elif self.is_continuous:
            parts = Ignorance(np.zeros(len(found.kept)), found.kept).parts(found.part, same_members)
        return Batch(parts, self.labels(rows, features, found.own) if with_labels else None)

    def novelty_score(self, rows: Any) -> np.ndarray:
        if self.novelty is None:
            return super().novelty_score(rows)
        found = self.outputs(*self.read(rows))
        scores = self.novelty.score(found.remoteness, found.proba)
        return np.where(found.is_odd.any(axis=1), 1.0, scores)

    def outputs(self, rows: Any, features: Any) -> StageOutputs:
        """Ask the model, measure how remote the rows are, and audit the answers."""
        codes = self.source.encode(features)
        part, own = Part.of(self.source, codes), self.source.proba(features, codes)
        encoded = self.encoder.encode(rows, features, guesses := own.argmax(axis=1))
        proba, kept, is_odd = own, np.ones(len(own)), encoded.is_odd
        remoteness = surprise = np.zeros(len(own))
        if self.novelty is not None:
            remoteness = self.novelty.remoteness(encoded, guesses)
            surprise = self.novelty.remoteness.tail(remoteness)
        if self.audit is not None:
            codes = self.audit.encode(self.source, codes, own, encoded.points, surprise)
            if self.audit.repeats is not None:
                is_known = self.audit.repeats.update(rows, codes)
                surprise[is_known], is_odd[is_known] = 0, False
            part, proba, kept = Part.of(self.audit, codes), codes[:, :-1], self.audit.kept(codes)
        return StageOutputs(part, own, proba, kept, remoteness, surprise, is_odd)

    def _parts(
        self, novelty: Novelty, X: Any, found: StageOutputs, same_members: bool
    ) -> list[Part]:
        """Add ignorance, and ask about rows with odd cells again, with those taken as unknown."""
        if not found.is_odd.any():
            return _ignorance(novelty, found).parts(found.part, same_members)
        odd = sort_odd_cells(found.is_odd, self.encoder.positions(), novelty.swaps)

        def swapped(rows: np.ndarray) -> list[Part] | None:
            copies = swapped_copies(X, rows, odd, self.encoder.profile.schema, novelty.swaps)
            try:
                again = self.outputs(*self.read(copies))
            except Exception:  # The model refuses some made-up row.
                return None
            # A swap can make a row strange that is not, so the likeliest copy speaks for it.
            by_copy = _ignorance(novelty, again)
            shares, kept = (each.reshape(-1, N_SWAPS) for each in by_copy)
            ignorance = Ignorance(shares.min(axis=1), kept.max(axis=1))
            return ignorance.parts(pooled(again.part, again.surprise, rows), same_members)

        ignorance = _ignorance(novelty, found, odd.blank)
        parts = ignorance.parts(found.part, same_members)
        # The copies of a block are about as many rows as the batch has.
        size = max(len(found.proba) // N_SWAPS, 128)
        for start in range(0, len(odd.rows), size):
            for _, more in by_halves(swapped, odd.rows[start : start + size]):
                parts += more or []  # A row whose copies are refused keeps its first answer.
        return parts


def _ignorance(novelty: Novelty, found: StageOutputs, blank: Any = slice(0)) -> Ignorance:
    """Return what novelty and the audit together put on the vertices."""
    shares, kept = novelty.ignorance(found.surprise, found.proba, blank)
    return Ignorance(shares, kept * found.kept)
