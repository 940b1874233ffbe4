"""From a user's rows to their distribution: model, audit, repeats, odd cells and ignorance."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sklearn_wuq._fitting._blocks import by_halves
from sklearn_wuq._tables._rows import take_rows
from sklearn_wuq.audit._model import Audit
from sklearn_wuq.audit._repeats import Repeats
from sklearn_wuq.estimators._model import Model
from sklearn_wuq.novelty._ignorance import Ignorance
from sklearn_wuq.novelty._reader import OddCells, Reader
from sklearn_wuq.novelty._remoteness import Remoteness
from sklearn_wuq.novelty._score import Novelty
from sklearn_wuq.novelty._swaps import N_SWAPS, pooled
from sklearn_wuq.sources._base import Batch, Part

NO_NOVELTY = "This model has no novelty score. Fit it with novelty='auto', or with a detector."


class Opinion(NamedTuple):
    """What the model and the audit make of some rows, as those are."""

    part: Part
    #: The model's own probabilities, and those after the audit.
    own: np.ndarray
    proba: np.ndarray
    remoteness: np.ndarray
    surprise: np.ndarray
    #: Shape (row, column).
    is_odd: np.ndarray


@dataclass
class Stages:
    """All that prediction reads. Without a reader, the model's members are taken as they are."""

    model: Model
    reader: Reader | None = None
    remoteness: Remoteness | None = None
    audit: Audit | None = None
    repeats: Repeats | None = None
    novelty: Novelty | None = None

    @property
    def batch_width(self) -> int:
        source = self.model.source
        if self.reader is None:
            return source.batch_width
        return max(source.batch_width, 4 * (len(self.reader.points.weights) + len(source.classes)))

    def batch(self, rows: Any, *, with_labels: bool, same_members: bool) -> Batch:
        """Call the model once, and again for the rows that have an odd cell."""
        rows, features = self.model.read(rows)
        if self.reader is None:
            source = self.model.source
            codes = source.encode(features)
            spares_call = with_labels and self.model.labels_are_likeliest
            own = source.proba(features, codes) if spares_call else None
            parts = [Part.of(source, codes)]
        else:
            opinion = self._opinion(rows, features)
            own, parts = opinion.own, self._parts(rows, opinion, same_members)
        return Batch(parts, self.model.labels(rows, features, own) if with_labels else None)

    def novelty_score(self, rows: Any) -> np.ndarray:
        if self.novelty is None:
            raise ValueError(NO_NOVELTY)
        opinion = self._opinion(*self.model.read(rows))
        scores = self.novelty.score(opinion.remoteness, opinion.proba)
        return np.where(opinion.is_odd.any(axis=1), 1.0, scores)

    def _opinion(self, rows: Any, features: Any) -> Opinion:
        assert self.reader is not None
        source = self.model.source
        codes = source.encode(features)
        own = source.proba(features, codes)
        signs, is_odd = self.reader.read(rows, features, guesses := own.argmax(axis=1))
        remoteness = surprise = np.zeros(len(is_odd))
        if self.remoteness is not None:
            remoteness = self.remoteness(signs, guesses)
            surprise = self.remoteness.tail(remoteness)
        part, proba = Part.of(source, codes), own
        if self.audit is not None:
            codes = self.audit.encode(own, signs.points, surprise)
            if self.repeats is not None:
                is_known = self.repeats.update(rows, codes)
                surprise[is_known], is_odd[is_known] = 0, False
            part, proba = Part.of(self.audit, codes), codes[:, :-1]
        return Opinion(part, own, proba, remoteness, surprise, is_odd)

    def _parts(self, rows: Any, opinion: Opinion, same_members: bool) -> list[Part]:
        if self.novelty is None or self.reader is None:
            return [opinion.part]
        ignorance = partial(self.novelty.ignorance, opinion.surprise, opinion.proba)
        if not opinion.is_odd.any():
            return ignorance().parts(opinion.part, same_members)
        odd = self.reader.sort_out(opinion.is_odd)
        parts = ignorance(odd.rows[odd.is_blank]).parts(opinion.part, same_members)
        places = np.flatnonzero(~odd.is_blank & np.any([*odd.masks.values()], axis=0))
        # The copies of a block are about as many rows as the batch has.
        size = max(len(opinion.proba) // N_SWAPS, 128)
        swapped = partial(self._swapped, rows, odd, same_members=same_members)
        for start in range(0, len(places), size):
            for _, found in by_halves(swapped, places[start : start + size]):
                parts += found or []  # A row whose copies are refused keeps its first answer.
        return parts

    def _swapped(
        self, rows: Any, odd: OddCells, places: np.ndarray, same_members: bool
    ) -> list[Part] | None:
        """Return the beliefs about some of the odd rows, with their odd cells taken as unknown."""
        assert self.reader is not None
        assert self.reader.swaps is not None
        assert self.novelty is not None
        masks = {position: mask[places] for position, mask in odd.masks.items()}
        copies = self.reader.swaps.copies(take_rows(rows, odd.rows[places]), masks)
        try:
            opinion = self._opinion(*self.model.read(copies))
        except Exception:  # The model refuses some made-up row.
            return None
        # A swap can make a row strange that is not, so the likeliest copy speaks for it.
        found = self.novelty.ignorance(opinion.surprise, opinion.proba)
        shares, kept = (each.reshape(-1, N_SWAPS) for each in found)
        ignorance = Ignorance(shares.min(axis=1), kept.max(axis=1))
        return ignorance.parts(
            pooled(opinion.part, opinion.surprise, odd.rows[places]), same_members
        )
