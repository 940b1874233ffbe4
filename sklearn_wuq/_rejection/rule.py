"""The fitted rule: which rows are answered, given what the model says of them.

A rejector's answer, and the label that marks a rejected row.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sklearn_wuq._calibration.training_rows import RowRecord
from sklearn_wuq._estimators.functions import assess, novelty_score
from sklearn_wuq._rejection.stakes import Stakes
from sklearn_wuq._utils.containers import count_rows, take_rows
from sklearn_wuq._utils.hashing import find_rows, hash_rows
from sklearn_wuq._utils.labels import positions_in, shortfall_of
from sklearn_wuq._utils.nesting import last_step_with_method
from sklearn_wuq._utils.segments import Segments
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.measures._base import Uncertainty
from sklearn_wuq.measures._quantify import Assessment

if TYPE_CHECKING:
    import pandas as pd


@stored
@dataclass
class Scoring:
    """Turns uncertainty into scores that differ for all rows that are not identical.

    A hash of the row replaces the last digits, so that a threshold can part tied rows.
    """

    seed: int
    columns: list[Any] | None = None
    #: Values that agree to this many decimals are tied; the rest is rounding noise.
    decimals: int = 12
    #: The bits that are replaced, of 52. That leaves eight digits.
    bits: int = 24

    def scores(self, X: Table, values: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        """Return the scores. With `near`, only rows that are tied with it are told apart."""
        # Zero has no digits to replace, and infinity must stay below "answer everything".
        rounded = values.clip(-1e100, 1e100).round(self.decimals) + 1e-100
        shift = np.uint64(self.bits)
        kept = rounded.view(np.uint64) >> shift << shift
        rows = np.arange(len(kept))
        if near is not None:
            rows = np.flatnonzero(kept >> shift == near.view(np.uint64) >> shift)
        if len(rows):
            tied = X if near is None else take_rows(X, rows)
            # The lowest six bits stay zero, so that rounding a threshold passes no other score.
            hashes = hash_rows(tied, self.seed, names=self.columns)
            kept[rows] |= hashes >> np.uint64(70 - self.bits) << np.uint64(6)
        return kept.view(np.float64)

    def uncertainty(self, thresholds: np.ndarray) -> np.ndarray:
        """Return the highest uncertainty that a row within each threshold can have."""
        slack = np.abs(np.nan_to_num(thresholds)) * 2.0 ** (self.bits - 52) + 10.0**-self.decimals
        return np.asarray(thresholds + slack)


@stored
@dataclass
class IgnoranceGuard:
    """Finds the rows of which the model knows next to nothing: even odds, and not from noise."""

    #: The most that may be left of a preference for some class, and of TU as aleatoric.
    most_left: float = 0.1

    def finds(self, assessment: Assessment) -> np.ndarray:
        """Return a mask of those rows. It reads the total and the aleatoric uncertainty."""
        equal, (total, aleatoric, _) = 1 / assessment.proba.shape[1], assessment.uncertainty
        preference = (assessment.proba.max(axis=1) - equal) / (1 - equal)
        return np.asarray((preference <= self.most_left) & (aleatoric < self.most_left * total))


@stored
@dataclass
class RejectionRule:
    """Reject a row whose uncertainty is above the threshold of its segment and predicted label."""

    classes: np.ndarray
    #: For each kind that decides, an array of shape (n_segments, n_classes).
    thresholds: dict[str, np.ndarray]
    segments: Segments | None = None
    #: None for the user's own thresholds, which answer all rows that are tied with them.
    scoring: Scoring | None = None
    guard: IgnoranceGuard | None = None
    #: Whether the labels of a segment may differ in their thresholds.
    per_label: bool = False
    #: The user's own `threshold`, as it was given.
    given: Any = None
    decimals: int = Scoring.decimals
    #: The only rows that may be answered, if that is how a promise is kept.
    known: RowRecord | None = None
    #: The user's own threshold on the novelty score.
    most_novel: float | None = None
    stakes: Stakes | None = None
    #: Whether a label that is not the likeliest is disputed. Under costs, it is merely cheaper.
    may_dispute: bool = False
    #: The share of each segment's calibration rows that is answered with each label.
    answer_shares: np.ndarray | None = None
    #: Marks the segments and labels for which no threshold could be certified, if there are any.
    uncertified: np.ndarray | None = None
    #: Segments of earlier certificates, of which the present one had no rows.
    dropped: Segments | None = None

    def assess(self, model: Estimator, X: Table, kinds: Collection[str]) -> Assessment:
        """Ask the model for these kinds of uncertainty, and for those that the rule reads."""
        kinds = {*kinds, *self.thresholds, *(("total", "aleatoric") if self.guard else ())}
        return (assess if self.stakes is None else self.stakes.assess)(model, X, kinds)

    def locate(self, X: Table) -> np.ndarray:
        """Return the position of each row's segment, or -1 if it is new."""
        return self.segments.locate(X) if self.segments else np.zeros(count_rows(X), dtype=int)

    def crossed(self, model: Estimator, X: Table, assessment: Assessment) -> np.ndarray:
        """Return, for each of the three kinds, a mask of the rows that are rejected for it."""
        said, segment = positions_in(self.classes, assessment.labels), self.locate(X)
        crossed = np.zeros((3, len(said)), dtype=bool)
        for kind, thresholds in self.thresholds.items():
            values, limits = assessment.ranking(kind), thresholds[segment, said]
            if self.scoring is None:
                scores = values.round(self.decimals)
            else:
                scores = self.scoring.scores(X, values, near=limits)
            crossed[Uncertainty._fields.index(kind)] = scores > limits
        is_unfamiliar = (segment < 0) | (self.guard.finds(assessment) if self.guard else False)
        if self.known is not None:
            is_unfamiliar |= ~find_rows(self.known.hashes, X, self.known.names)[0]
        if self.most_novel is not None:
            is_unfamiliar |= novelty_score(model, X) > self.most_novel
        crossed[:, is_unfamiliar] = [[False], [False], [True]]
        return crossed

    def find_uncertified(self, X: Table, assessment: Assessment) -> np.ndarray:
        """Tell which rows are rejected for want of a certificate, however sure the model is."""
        found = np.zeros(len(assessment.labels), dtype=bool)
        if self.uncertified is not None:
            said, segment = positions_in(self.classes, assessment.labels), self.locate(X)
            found = self.uncertified[segment, said] & (segment >= 0)
        return found if self.dropped is None else found | (self.dropped.locate(X) >= 0)

    def readable_thresholds(self) -> Any:
        """Return the thresholds as a number, or in dicts by segment and then by label."""
        if self.scoring is None:
            return self.given
        (table,) = self.thresholds.values()
        rows = [
            dict(zip(self.classes.tolist(), row, strict=True)) if self.per_label else row[0]
            for row in self.scoring.uncertainty(table).tolist()
        ]
        return (
            rows[0] if self.segments is None else dict(zip(self.segments.names, rows, strict=True))
        )


class Decision(NamedTuple):
    """What :class:`RejectionClassifier` does with each row, and why."""

    #: What `predict` returns: a class, or `reject_label_`.
    label: np.ndarray
    #: True where the row is answered.
    accepted: np.ndarray
    #: "aleatoric" (most of the row's uncertainty is noise), "epistemic" (it is unfamiliar),
    #: "disputed" (another label is clearly likelier), "uncertified" (no row of its segment and
    #: label could be certified), or "" for an accepted row.
    reason: np.ndarray
    #: The numbers behind the decision.
    uncertainty: Uncertainty

    def to_frame(self, index: Any = None) -> "pd.DataFrame":
        """Return the decisions as plain columns, ready for JSON. Needs pandas.

        Parameters
        ----------
        index : array-like of shape (n_samples,), default=None
            Row labels, such as ``X.index``.

        Returns
        -------
        pandas.DataFrame of shape (n_samples, 6)
            Columns "label", "accepted", "reason", "total", "aleatoric" and "epistemic".
        """
        import pandas as pd

        *outcome, uncertainty = self
        columns = dict(zip(self._fields, outcome, strict=False)) | uncertainty._asdict()
        return pd.DataFrame(columns, index=index)


def decide(model: Estimator, X: Table) -> Decision:
    """Return the decisions of the rejector at the end of a pipeline or search.

    Parameters
    ----------
    model : fitted estimator
        A :class:`RejectionClassifier`, inside any nesting of pipelines, searches and frozen
        estimators.
    X : array-like, frame, sparse matrix or list of texts
        Rows, as `model.predict` takes them.

    Returns
    -------
    Decision
        The label, acceptance, reason and uncertainty of each row.

    See Also
    --------
    RejectionClassifier : Fit the rule that accepts or rejects a row.
    sklearn_wuq.metrics.rejection_report : Coverage and error by class and segment.
    """
    last, features = last_step_with_method(model, X, "decide", "RejectionClassifier")
    return last.decide(features)


def find_reasons(
    crossed: np.ndarray,
    is_uncertified: np.ndarray,
    assessment: Assessment,
    classes: np.ndarray,
    may_dispute: bool,
) -> np.ndarray:
    """Return each row's reason, given for each kind a mask of the rows that are rejected for it."""
    _, aleatoric, epistemic = assessment.uncertainty
    _, for_noise, for_ignorance = crossed
    is_epistemic = np.where(for_noise == for_ignorance, epistemic > aleatoric, for_ignorance)
    reason = crossed.any(axis=0) * (1 + is_epistemic)
    if may_dispute:
        shortfall = shortfall_of(assessment.proba, positions_in(classes, assessment.labels))
        # A toss-up stays ambiguous, and an unfamiliar row's probabilities may each be off by EU.
        is_clear = shortfall > np.where(is_epistemic, 2 * epistemic, epistemic)
        reason[is_clear & crossed[0] & ~for_ignorance] = 3
    reason[is_uncertified] = 4
    return np.array(["", "aleatoric", "epistemic", "disputed", "uncertified"])[reason]


def choose_reject_label(reject_label: Any, classes: np.ndarray) -> Any:
    """Return a marker that is no class: the one given, or "rejected" or -1 or the next free."""
    taken = classes.tolist()
    if isinstance(reject_label, str) and reject_label == "auto":
        label, step = (-1, -1) if classes.dtype.kind in "biuf" else ("rejected", "_")
        while label in taken:
            label += step  # type: ignore[operator]
        return label
    if np.ndim(reject_label) != 0 or reject_label in set(taken):
        raise ValueError(
            f"reject_label must be one value that is not among the classes {taken}; "
            f"got {reject_label!r}. Choose another, or 'auto'."
        )
    return reject_label


def mark_rejected(labels: np.ndarray, accepted: np.ndarray, reject_label: Any) -> np.ndarray:
    """Return the labels with the marker in place, in a dtype that holds both unchanged."""
    marker = np.asarray(reject_label)
    kinds = {labels.dtype.kind, marker.dtype.kind}
    are_alike = kinds <= set("biu") or len(kinds) == 1
    dtype = np.promote_types(labels.dtype, marker.dtype) if are_alike else object
    if labels.dtype.kind == "f" and marker.dtype.kind in "iu":
        dtype = labels.dtype
    elif labels.dtype == np.uint64:  # With a signed marker, NumPy would choose floats.
        dtype = object
    marked = labels.astype(dtype)
    marked[~accepted] = reject_label
    return marked
