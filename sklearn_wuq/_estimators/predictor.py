"""The fitted state of a classifier, which turns a batch of rows into second-order distributions.

`Predictor` gives a model's members as they are. `StagedPredictor` puts the audit, novelty detection
or both behind the model:

    rows -> preprocessing -> model -> remoteness -> audit -> vertices and odd cells

After the audit, a row's distribution is a mixture. Its members are quantiles of a logit-normal
distribution around the calibrated probabilities. The rest of its weight lies on the vertices of the
simplex, each of which says that one class is certain, so that weight spread over them is pure
ignorance. A cell that is unlike any in its column is treated as missing, by multiple imputation:
the model is asked again with several ordinary values in its place, and its answers are pooled.

Nothing here fits or draws random numbers. `fit_model.py` and `fit_stages.py` build the predictors,
and `base.py` reduces their batches to probabilities and uncertainty.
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
    mix_copies,
    swapped_copies,
    triage_odd_rows,
    weigh_copies,
)
from sklearn_wuq._novelty.score import LARGEST_SHARE, Ignorance, Novelty
from sklearn_wuq._utils.blocks import bisect_failures
from sklearn_wuq._utils.containers import column_names, select_columns, take_rows
from sklearn_wuq._utils.nesting import transform, unwrap, wrappers
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table


class Batch(NamedTuple):
    """The distributions of a batch of rows, after the model's call and before members are made."""

    #: The first part covers all rows. Each later one replaces the distributions of some of them.
    parts: list[LazyDistribution]
    #: The wrapped model's own labels, as positions among the classes, if they were asked for.
    chosen: np.ndarray | None = None


@stored
@dataclass
class Predictor:
    """A fitted model, whose members are taken as they are."""

    #: The fitted steps in front of the model's last step.
    preprocessing: list[Estimator]
    #: The adapter that reads the members from the last step.
    source: Source
    #: The fitted model whose own labels `predict` returns, or None if it returns the likeliest.
    label_model: Estimator | None = None
    #: Whether those labels are the likeliest classes in the source's mean, which saves a call.
    labels_are_likeliest: bool = False
    #: The names of the columns during `fit`, if X was a frame.
    names: list[Any] | None = None

    @property
    def batch_width(self) -> int:
        """The number of values that one row takes up in a batch, which sets the batches' size."""
        return self.source.batch_width

    @property
    def is_continuous(self) -> bool:
        """Whether the members are quantiles of a continuous distribution, as an audit's are.

        With no audit here, they still are if the model is itself an audited classifier.
        """
        for wrapper in wrappers(self.source.model):
            if hasattr(wrapper, "_predictor"):
                return bool(wrapper._predictor.is_continuous)
        return False

    def batch(self, rows: Table, *, with_labels: bool = False, same_members: bool = False) -> Batch:
        """Call the model on a batch of rows, and return their distributions in compact form.

        `with_labels` asks for the model's own labels too. `same_members` asks for the same number
        of members in every part, so that they fit into one array. Here there is only one part.
        """
        rows, features = self.read(rows)
        codes = self.source.encode(features)
        parts = [LazyDistribution.of(self.source, codes)]
        if not with_labels:
            return Batch(parts)
        proba = self.source.proba(features, codes) if self.labels_are_likeliest else None
        return Batch(parts, self.labels(rows, features, proba))

    def novelty_score(self, rows: Table) -> np.ndarray:
        """Return the wrapped model's own novelty score, or refuse if it has none."""
        if hasattr(self.source.model, "novelty_score"):
            _, features = self.read(rows)
            return np.asarray(self.source.model.novelty_score(features))
        raise ValueError(
            "This model has no novelty score. Fit it with novelty='auto', or with a detector."
        )

    def read(self, rows: Table) -> tuple[Table, Table]:
        """Return the rows with their columns in the fitted order, and the last step's features."""
        rows = self._in_fitted_order(rows)
        return rows, transform(self.preprocessing, rows)

    def labels(
        self, rows: Table, features: Table = None, proba: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the model's own label for each row, as a position among the classes.

        A caller that has the rows' `features` or the model's (row, class) `proba` passes them on,
        which spares the preprocessing or the call to the model.
        """
        if proba is not None and self.labels_are_likeliest:
            return own_labels(self.source.model, features, proba)
        preprocessing, last = unwrap(self.label_model)
        # Bootstrap refits have preprocessing of their own, whose features may not suit this model.
        if features is None or last is not self.source.model:
            features = transform(preprocessing, self._in_fitted_order(rows))
        chosen = own_labels(last, features)
        if chosen.min(initial=0) < 0:
            raise ValueError(
                f"{type(last).__name__} predicted a label that is not among its classes_. Wrap a "
                "model that always answers, and put RejectionClassifier around it to abstain."
            )
        return chosen

    def _in_fitted_order(self, rows: Table) -> Table:
        """Put a frame's columns back in order: LightGBM would silently read them by position."""
        names = None if self.names is None else column_names(rows)
        if names is None or names == self.names or set(names) != set(self.names or ()):
            return rows
        # Show the model one row as it came, so that a model that checks the order still refuses it.
        self.source.encode(transform(self.preprocessing, take_rows(rows, slice(1))))
        return select_columns(rows, self.names or ())


class StageOutputs(NamedTuple):
    """What the model and the audit make of some rows, before vertices are added or cells imputed.

    Without an audit, the fields that it would set hold the model's own values.
    """

    #: The rows' members, in compact form.
    members: LazyDistribution
    #: The model's own (row, class) probabilities, and those after calibration.
    model_proba: np.ndarray
    proba: np.ndarray
    #: The position of each row's likeliest class under `model_proba`.
    likeliest: np.ndarray
    #: The weight that the audit leaves to each row's members. The rest goes to the vertices.
    member_weight: np.ndarray
    #: How far each row is from the known ones, and minus the log of the share of held-out rows that
    #: are at least as far. Both are 0 without novelty detection.
    remoteness: np.ndarray
    surprise: np.ndarray
    #: The rows as points, with a mask of their odd cells.
    encoded: EncodedRows


@stored
@dataclass(kw_only=True)
class StagedPredictor(Predictor):
    """A fitted model with an audit, with novelty detection, or with both."""

    #: It turns the user's rows into the points and odd cells that both stages read.
    encoder: RowEncoder
    audit: Audit | None
    novelty: Novelty | None
    #: Whether the model keeps its probabilities where the audit would change its likeliest class,
    #: if the row has a cell that the model may know and that none of the audit's rows had.
    yields_to_model: bool = False

    @property
    def batch_width(self) -> int:
        """The values that one row takes up in a batch, with room for its point in the stages."""
        n_values = len(self.encoder.points.weights) + len(self.source.classes)
        return max(self.source.batch_width, 4 * n_values)

    @property
    def is_continuous(self) -> bool:
        return super().is_continuous if self.audit is None else self.audit.is_continuous

    def batch(self, rows: Table, *, with_labels: bool = False, same_members: bool = False) -> Batch:
        """Run the model and its stages on a batch of rows, and return their distributions.

        `with_labels` asks for the model's own labels too. `same_members` gives every row the
        vertices as members, even with no weight, so that all rows fit into one array.
        """
        # 1. Preprocess the rows. For texts, the same pass finds their shares of known words.
        rows = self._in_fitted_order(rows)
        features, known_words = self.encoder.preprocess(self.preprocessing, rows)

        # 2. Call the model, measure how remote each row is, and apply the audit.
        outputs = self.outputs(rows, features, known_words)

        # 3. Move weight to the vertices where a row is remote or its distribution is very wide. If
        # there are odd cells, also call the model again with ordinary values in their place.
        if self.novelty is None:
            parts = self._parts_without_novelty(outputs, same_members)
        elif outputs.encoded.is_odd.any():
            parts = self._parts_with_odd_cells(self.novelty, rows, outputs, same_members)
        else:
            parts = _vertex_weights(self.novelty, outputs).parts(outputs.members, same_members)

        # 4. Add the model's own labels, which no stage changes.
        chosen = self.labels(rows, features, outputs.model_proba) if with_labels else None
        return Batch(parts, chosen)

    def novelty_score(self, rows: Table) -> np.ndarray:
        """Return, for each row, the share of ordinary rows that look more familiar."""
        if self.novelty is None:
            return super().novelty_score(rows)
        outputs = self.outputs(*self.read(rows))
        return self.novelty.score(outputs.remoteness, outputs.proba, outputs.encoded)

    def outputs(
        self, rows: Table, features: Table, known_words: np.ndarray | None = None
    ) -> StageOutputs:
        """Call the model, measure how remote the rows are, and apply the audit.

        `features` are the rows after preprocessing. `known_words` are their (vocabulary, row)
        shares of known words, if the preprocessing has found those already.
        """
        # 2a. Call the model, for its members in compact form and its probabilities.
        model_codes = self.source.encode(features)
        members = LazyDistribution.of(self.source, model_codes)
        model_proba, moments = self._proba_and_moments(features, model_codes)
        likeliest = model_proba.argmax(axis=1)

        # 2b. Encode the user's own columns as points, and mark their odd cells.
        encoded = self.encoder.encode(rows, features, likeliest, known_words)

        # 2c. Measure each row's distance to the known rows of its class, and rank that distance.
        remoteness = surprise = np.zeros(len(model_proba))
        if self.novelty is not None:
            remoteness = self.novelty.remoteness(encoded, likeliest)
            surprise = self.novelty.remoteness.tail(remoteness)

        # 2d. Apply the audit, whose logit-normal members replace the model's own. Its codes have a
        # column for each class's calibrated probability, and a last one for the spread.
        proba, member_weight = model_proba, np.ones(len(model_proba))
        if self.audit is not None:
            codes = self.audit.encode(model_proba, moments, encoded.points, surprise)
            if self.yields_to_model:
                # No label supports another class for a cell that the audit never met.
                disputed = np.flatnonzero(codes[:, :-1].argmax(axis=1) != likeliest)
                unsupported = disputed[self.encoder.is_unaudited(encoded, disputed)]
                codes[unsupported, :-1] = model_proba[unsupported]
            if self.audit.repeats is not None:
                # A row that occurred several times in `fit` has its own labels as evidence, which
                # `update` writes into the codes. Such a row is familiar, whatever its cells are.
                is_repeat = self.audit.repeats.update(rows, codes)
                surprise[is_repeat] = 0
                encoded.is_odd[is_repeat] = False
            members = LazyDistribution.of(self.audit, codes)
            proba = codes[:, :-1]
            member_weight = self.audit.kept(codes)

        return StageOutputs(
            members, model_proba, proba, likeliest, member_weight, remoteness, surprise, encoded
        )

    def _proba_and_moments(self, features: Table, codes: Any) -> tuple[np.ndarray, Moments | None]:
        """Return the model's probabilities, and its members' moments if the audit reads them."""
        if self.audit is None or not self.audit.spread.reads_members:
            return self.source.proba(features, codes), None
        moments = self.source.moments(codes)
        if self.source.answers_with_mean:
            return moments.mean, moments
        return self.source.proba(features, codes), moments

    def _parts_without_novelty(
        self, outputs: StageOutputs, same_members: bool
    ) -> list[LazyDistribution]:
        """Return the members, with only the weight that the audit itself puts on the vertices."""
        if self.audit is None or not self.audit.is_continuous:
            return [outputs.members]
        to_even_odds = np.zeros(len(outputs.member_weight))
        return Ignorance(to_even_odds, outputs.member_weight).parts(outputs.members, same_members)

    def _parts_with_odd_cells(
        self, novelty: Novelty, rows: Table, outputs: StageOutputs, same_members: bool
    ) -> list[LazyDistribution]:
        """Return the distributions of a batch in which some rows have odd cells.

        A row that is mostly odd cells is blank, and moves to even odds. Any other such row is
        copied `N_SWAPS` times with ordinary values in its odd cells, and the copies' members are
        pooled into a part that replaces the row's first answer.
        """
        is_odd, profile = outputs.encoded.is_odd, self.encoder.profile
        positions = self.encoder.positions()
        odd = triage_odd_rows(is_odd, positions, novelty.swaps, novelty.are_mostly_odd)

        def impute(places: np.ndarray) -> list[LazyDistribution] | None:
            """Return the parts for the rows at these places, or None if the model refuses one."""
            # If the model may have met such a cell in training, the row as it is joins its copies.
            may_be_known = profile.may_be_known(outputs.encoded.cells.take(places), is_odd[places])
            with_original = bool(may_be_known.any())
            copies = swapped_copies(rows, places, odd, profile.schema, novelty.swaps, with_original)
            try:
                of_copies = self.outputs(*self.read(copies))
            except Exception:  # Each library refuses a made-up row with its own class of error.
                return None
            # An imputed value may not go with a row's other cells, and so make a familiar row look
            # remote. The most familiar copy therefore sets the weight of the vertices.
            to_even_odds, member_weight = (
                values.reshape(len(places), -1)[:, :N_SWAPS]
                for values in _vertex_weights(novelty, of_copies)
            )
            ignorance = Ignorance(to_even_odds.min(axis=1), member_weight.max(axis=1))
            copy_weights = weigh_copies(of_copies.surprise, of_copies.proba, may_be_known)
            return ignorance.parts(
                mix_copies(of_copies.members, copy_weights, places), same_members
            )

        parts = _vertex_weights(novelty, outputs, odd.blank).parts(outputs.members, same_members)
        # Impute so many rows at once that their copies are about as many as the batch has rows.
        n_at_once = max(len(outputs.proba) // N_SWAPS, 128)
        for start in range(0, len(odd.rows), n_at_once):
            for _, imputed in bisect_failures(impute, odd.rows[start : start + n_at_once]):
                parts += imputed or []  # A row whose copies are refused keeps its first answer.
        return parts


def _vertex_weights(
    novelty: Novelty, outputs: StageOutputs, blank: np.ndarray | slice = slice(0)
) -> Ignorance:
    """Return each row's share of belief that goes to even odds, and the weight left to its members.

    That weight allows for what both novelty detection and the audit move to the vertices. `blank`
    holds the places of rows that are mostly odd cells, which get the largest share.
    """
    to_even_odds = novelty.shares_from_prior(outputs.surprise, outputs.encoded, outputs.likeliest)
    to_even_odds[blank] = LARGEST_SHARE
    to_even_odds, member_weight = novelty.ignorance(to_even_odds, outputs.surprise, outputs.proba)
    return Ignorance(to_even_odds, member_weight * outputs.member_weight)
