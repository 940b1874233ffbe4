"""From a user's rows to their distribution: model, audit, odd cells and ignorance."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sklearn_wuq._encoding._encoder import Encoded, RowEncoder
from sklearn_wuq._fitting._blocks import by_halves
from sklearn_wuq._prediction._predictor import Batch, Predictor
from sklearn_wuq.audit._model import Audit
from sklearn_wuq.novelty._ignorance import Ignorance
from sklearn_wuq.novelty._score import LARGEST_SHARE, Novelty
from sklearn_wuq.novelty._swaps import N_SWAPS, pooled, sort_odd_cells, swapped_copies, weigh_copies
from sklearn_wuq.sources._base import Moments, Part


class StageOutputs(NamedTuple):
    """What the model and the audit make of some rows, as those are."""

    part: Part
    #: The model's own probabilities, and those after the audit.
    own: np.ndarray
    proba: np.ndarray
    #: The position of the model's own likeliest class.
    guesses: np.ndarray
    #: The weight that the audit leaves its members. The rest lies on the vertices.
    kept: np.ndarray
    remoteness: np.ndarray
    surprise: np.ndarray
    encoded: Encoded


@dataclass(kw_only=True)
class StagedPredictor(Predictor):
    """A fitted model with an audit, with novelty, or with both."""

    encoder: RowEncoder
    audit: Audit | None
    novelty: Novelty | None
    #: Whether the model keeps its answer where the audit disputes it for a cell that it never met.
    yields_to_model: bool = False

    @property
    def batch_width(self) -> int:
        n_values = len(self.encoder.points.weights) + len(self.source.classes)
        return max(self.source.batch_width, 4 * n_values)

    @property
    def is_continuous(self) -> bool:
        return super().is_continuous if self.audit is None else self.audit.is_continuous

    def batch(self, rows: Any, *, with_labels: bool = False, same_members: bool = False) -> Batch:
        """Call the model once, and again for the rows that have an odd cell."""
        rows = self._in_fitted_order(rows)
        features, known = self.encoder.preprocess(self.preprocessing, rows)
        found = self.outputs(rows, features, known)
        parts = [found.part]
        if self.novelty is not None:
            parts = self._parts(self.novelty, rows, found, same_members)
        elif self.audit is not None and self.audit.is_continuous:
            parts = Ignorance(np.zeros(len(found.kept)), found.kept).parts(found.part, same_members)
        return Batch(parts, self.labels(rows, features, found.own) if with_labels else None)

    def novelty_score(self, rows: Any) -> np.ndarray:
        if self.novelty is None:
            return super().novelty_score(rows)
        found = self.outputs(*self.read(rows))
        return self.novelty.score(found.remoteness, found.proba, found.encoded)

    def outputs(self, rows: Any, features: Any, known: np.ndarray | None = None) -> StageOutputs:
        """Ask the model, measure how remote the rows are, and audit the answers."""
        codes = self.source.encode(features)
        part, (own, moments) = Part.of(self.source, codes), self._answers(features, codes)
        encoded = self.encoder.encode(rows, features, guesses := own.argmax(axis=1), known)
        proba, kept = own, np.ones(len(own))
        remoteness = surprise = np.zeros(len(own))
        if self.novelty is not None:
            remoteness = self.novelty.remoteness(encoded, guesses)
            surprise = self.novelty.remoteness.tail(remoteness)
        if self.audit is not None:
            codes = self.audit.encode(own, moments, encoded.points, surprise)
            if self.yields_to_model:
                disputed = np.flatnonzero(codes[:, :-1].argmax(axis=1) != guesses)
                unmet = disputed[self.encoder.is_unaudited(encoded, disputed)]
                codes[unmet, :-1] = own[unmet]
            if self.audit.repeats is not None:
                is_known = self.audit.repeats.update(rows, codes)
                surprise[is_known], encoded.is_odd[is_known] = 0, False
            part, proba, kept = Part.of(self.audit, codes), codes[:, :-1], self.audit.kept(codes)
        return StageOutputs(part, own, proba, guesses, kept, remoteness, surprise, encoded)

    def _answers(self, features: Any, codes: Any) -> tuple[np.ndarray, Moments | None]:
        """Return the model's probabilities, and its members' moments if the audit reads them."""
        if self.audit is None or not self.audit.spread.reads_members:
            return self.source.proba(features, codes), None
        moments = self.source.moments(codes)
        if self.source.answers_with_mean:
            return moments.mean, moments
        return self.source.proba(features, codes), moments

    def _parts(
        self, novelty: Novelty, X: Any, found: StageOutputs, same_members: bool
    ) -> list[Part]:
        """Add ignorance, and ask about rows with odd cells again, with those taken as unknown."""
        if not (is_odd := found.encoded.is_odd).any():
            return _ignorance(novelty, found).parts(found.part, same_members)
        profile, positions = self.encoder.profile, self.encoder.positions()
        odd = sort_odd_cells(is_odd, positions, novelty.swaps, novelty.are_mostly_odd)

        def swapped(rows: np.ndarray) -> list[Part] | None:
            may_be_known = profile.may_be_known(found.encoded.cells.take(rows), is_odd[rows])
            with_own = bool(may_be_known.any())
            copies = swapped_copies(X, rows, odd, profile.schema, novelty.swaps, with_own)
            try:
                again = self.outputs(*self.read(copies))
            except Exception:  # The model refuses some made-up row.
                return None
            # A swap can make a row strange that is not, so the likeliest copy speaks for it.
            by_copy = _ignorance(novelty, again)
            shares, kept = (each.reshape(len(rows), -1)[:, :N_SWAPS] for each in by_copy)
            ignorance = Ignorance(shares.min(axis=1), kept.max(axis=1))
            weights = weigh_copies(again.surprise, again.proba, may_be_known)
            return ignorance.parts(pooled(again.part, weights, rows), same_members)

        ignorance = _ignorance(novelty, found, odd.blank)
        parts = ignorance.parts(found.part, same_members)
        # The copies of a block are about as many rows as the batch has.
        size = max(len(found.proba) // N_SWAPS, 128)
        for start in range(0, len(odd.rows), size):
            for _, more in by_halves(swapped, odd.rows[start : start + size]):
                parts += more or []  # A row whose copies are refused keeps its first answer.
        return parts


def _ignorance(novelty: Novelty, found: StageOutputs, blank: Any = slice(0)) -> Ignorance:
    """Return what novelty and the audit put on the vertices. Of `blank` rows, nothing is known."""
    shares = novelty.guessed_shares(found.surprise, found.encoded, found.guesses)
    shares[blank] = LARGEST_SHARE
    shares, kept = novelty.ignorance(shares, found.surprise, found.proba)
    return Ignorance(shares, kept * found.kept)
