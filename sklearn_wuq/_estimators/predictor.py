"""Asking a fitted model for its members and its labels.

From a user's rows to their distribution: model, audit, odd cells and ignorance.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sklearn_wuq._calibration.audit import Audit
from sklearn_wuq._members.base import LazyDistribution, Moments, Source
from sklearn_wuq._members.labels import own_labels
from sklearn_wuq._novelty.encoder import EncodedRows, RowEncoder
from sklearn_wuq._novelty.odd_cells import (
    N_SWAPS,
    pooled,
    sort_odd_cells,
    swapped_copies,
    weigh_copies,
)
from sklearn_wuq._novelty.score import LARGEST_SHARE, Ignorance, Novelty
from sklearn_wuq._utils.blocks import bisect_failures
from sklearn_wuq._utils.containers import column_names, select_columns, take_rows
from sklearn_wuq._utils.nesting import transform, unwrap, wrappers
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table


class Batch(NamedTuple):
    """Some thousands of rows after the model has been called, and before members are made."""

    #: The first holds all rows, and later ones take the place of some.
    parts: list[LazyDistribution]
    #: The positions of the wrapped model's own labels, if they are kept and were asked for.
    chosen: np.ndarray | None = None


@stored
@dataclass
class Predictor:
    """A fitted model, whose members are taken as they are."""

    preprocessing: list[Estimator]
    source: Source
    #: The fitted model whose own labels are kept, if they are.
    label_model: Any = None
    #: Whether those labels are the likeliest classes in the source's mean.
    labels_are_likeliest: bool = False
    #: The names of the columns during `fit`, if X was a frame.
    names: list[Any] | None = None

    @property
    def batch_width(self) -> int:
        return self.source.batch_width

    @property
    def is_continuous(self) -> bool:
        """Whether the members stand for a continuous distribution, as those of an audit do."""
        inner = (each for each in wrappers(self.source.model) if hasattr(each, "_predictor"))
        return next((bool(each._predictor.is_continuous) for each in inner), False)

    def batch(self, rows: Any, *, with_labels: bool = False, same_members: bool = False) -> Batch:
        """Call the model. With `same_members`, the distributions of all rows have one shape."""
        rows, features = self.read(rows)
        parts = [LazyDistribution.of(self.source, codes := self.source.encode(features))]
        if not with_labels:
            return Batch(parts)
        own = self.source.proba(features, codes) if self.labels_are_likeliest else None
        return Batch(parts, self.labels(rows, features, own))

    def novelty_score(self, rows: Any) -> np.ndarray:
        """Return the score of the model itself, if it has one."""
        if hasattr(self.source.model, "novelty_score"):
            return np.asarray(self.source.model.novelty_score(self.read(rows)[1]))
        raise ValueError(
            "This model has no novelty score. Fit it with novelty='auto', or with a detector."
        )

    def read(self, rows: Any) -> tuple[Any, Any]:
        """Return the rows with their columns in the fitted order, and the last step's features."""
        rows = self._in_fitted_order(rows)
        return rows, transform(self.preprocessing, rows)

    def labels(
        self, rows: Any, features: Table = None, proba: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the positions of the model's own labels. What is known already spares calls."""
        if proba is not None and self.labels_are_likeliest:
            return own_labels(self.source.model, features, proba)
        preprocessing, last = unwrap(self.label_model)
        if features is None or last is not self.source.model:
            features = transform(preprocessing, self._in_fitted_order(rows))
        chosen = own_labels(last, features)
        if chosen.min(initial=0) < 0:
            raise ValueError(
                f"{type(last).__name__} predicted a label that is not among its classes_. Wrap a "
                "model that always answers, and put RejectionClassifier around it to abstain."
            )
        return chosen

    def _in_fitted_order(self, rows: Any) -> Any:
        """Put a frame's columns back in order: LightGBM would silently read them by position."""
        names = None if self.names is None else column_names(rows)
        if names is None or names == self.names or set(names) != set(self.names or ()):
            return rows
        # A model that checks the order itself still gets to refuse.
        self.source.encode(transform(self.preprocessing, take_rows(rows, slice(1))))
        return select_columns(rows, self.names or ())


class StageOutputs(NamedTuple):
    """What the model and the audit make of some rows, as those are."""

    part: LazyDistribution
    #: The model's own probabilities, and those after the audit.
    own: np.ndarray
    proba: np.ndarray
    #: The position of the model's own likeliest class.
    guesses: np.ndarray
    #: The weight that the audit leaves its members. The rest lies on the vertices.
    kept: np.ndarray
    remoteness: np.ndarray
    surprise: np.ndarray
    encoded: EncodedRows


@stored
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

    def outputs(self, rows: Any, features: Table, known: np.ndarray | None = None) -> StageOutputs:
        """Ask the model, measure how remote the rows are, and audit the answers."""
        codes = self.source.encode(features)
        part, (own, moments) = (
            LazyDistribution.of(self.source, codes),
            self._answers(features, codes),
        )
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
            part, proba, kept = (
                LazyDistribution.of(self.audit, codes),
                codes[:, :-1],
                self.audit.kept(codes),
            )
        return StageOutputs(part, own, proba, guesses, kept, remoteness, surprise, encoded)

    def _answers(self, features: Table, codes: Any) -> tuple[np.ndarray, Moments | None]:
        """Return the model's probabilities, and its members' moments if the audit reads them."""
        if self.audit is None or not self.audit.spread.reads_members:
            return self.source.proba(features, codes), None
        moments = self.source.moments(codes)
        if self.source.answers_with_mean:
            return moments.mean, moments
        return self.source.proba(features, codes), moments

    def _parts(
        self, novelty: Novelty, X: Table, found: StageOutputs, same_members: bool
    ) -> list[LazyDistribution]:
        """Add ignorance, and ask about rows with odd cells again, with those taken as unknown."""
        if not (is_odd := found.encoded.is_odd).any():
            return _ignorance(novelty, found).parts(found.part, same_members)
        profile, positions = self.encoder.profile, self.encoder.positions()
        odd = sort_odd_cells(is_odd, positions, novelty.swaps, novelty.are_mostly_odd)

        def swapped(rows: np.ndarray) -> list[LazyDistribution] | None:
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
            for _, more in bisect_failures(swapped, odd.rows[start : start + size]):
                parts += more or []  # A row whose copies are refused keeps its first answer.
        return parts


def _ignorance(novelty: Novelty, found: StageOutputs, blank: Any = slice(0)) -> Ignorance:
    """Return what novelty and the audit put on the vertices. Of `blank` rows, nothing is known."""
    shares = novelty.guessed_shares(found.surprise, found.encoded, found.guesses)
    shares[blank] = LARGEST_SHARE
    shares, kept = novelty.ignorance(shares, found.surprise, found.proba)
    return Ignorance(shares, kept * found.kept)
