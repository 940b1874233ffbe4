"""The selection function of a selective classifier: which rows are answered, and if not, why.

A row is answered if its uncertainty is at most the threshold of its segment and predicted label.
With one threshold on the chance of an error, that is Chow's rule. Ties are broken by a hash of the
row, which acts as a randomised threshold does but always gives a row the same answer. Rows of which
the model knows nothing are rejected whatever their score, by the `IgnoranceGuard`, unless that
would miss a target for the coverage.

`RejectionRule` is what a fitted rejector stores. It only predicts; `thresholds.py` calibrates it.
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
from sklearn_wuq._utils.labels import positions_in, probability_shortfall
from sklearn_wuq._utils.nesting import last_step_with_method
from sklearn_wuq._utils.segments import Segments
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.measures._base import Uncertainty
from sklearn_wuq.measures._quantify import Assessment

if TYPE_CHECKING:
    import pandas as pd


class Decision(NamedTuple):
    """The decision of a :class:`RejectionClassifier` on each row, and the reason for it.

    Attributes
    ----------
    label : ndarray of shape (n_samples,)
        What `predict` returns: a class, or `reject_label_`.
    accepted : ndarray of bool, of shape (n_samples,)
        True where the row is answered.
    reason : ndarray of str, of shape (n_samples,)
        Why the row is rejected: "aleatoric" (most of its uncertainty is noise), "epistemic" (it is
        unfamiliar), "disputed" (another label is clearly likelier) or "uncertified" (no threshold
        could be certified for its segment and label). It is "" for an accepted row.
    uncertainty : Uncertainty
        The total, aleatoric and epistemic uncertainty behind the decision.

    See Also
    --------
    RejectionClassifier.decide : Return these decisions.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn_wuq import RejectionClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = RejectionClassifier(LogisticRegression(max_iter=500), threshold=0.2, random_state=0)
    >>> decision = model.fit(X, y).decide([X[0], [500, 500, 500, 500]])
    >>> decision.label.tolist(), decision.reason.tolist()
    ([0, -1], ['', 'epistemic'])
    """

    label: np.ndarray
    accepted: np.ndarray
    reason: np.ndarray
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


@stored
@dataclass
class Scoring:
    """A tie-breaker, which turns uncertainty into scores that differ unless rows are identical.

    A hash of the row replaces the last bits of its uncertainty, so that a threshold can fall
    between tied rows. A model with few distinct outputs can then still meet any coverage.
    """

    #: The seed of the hash.
    seed: int
    #: The names of the calibration rows' columns, by which the columns of a frame are hashed.
    columns: list[Any] | None = None
    #: Values that agree to this many decimals are tied; the rest is rounding noise.
    decimals: int = 12
    #: The number of bits that are replaced, of the 52 in the mantissa. That leaves eight digits.
    bits: int = 24

    def scores(self, X: Table, values: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        """Return the score of each row of `X`, given its uncertainty in `values`.

        `near` may hold each row's threshold. Only the rows that are tied with theirs are then
        hashed, which is faster and leads to the same decisions.
        """
        # Zero has no digits to replace, and infinity must stay below "answer everything".
        rounded = values.clip(-1e100, 1e100).round(self.decimals) + 1e-100
        shift = np.uint64(self.bits)
        score_bits = rounded.view(np.uint64) >> shift << shift
        rows = np.arange(len(score_bits))
        if near is not None:
            rows = np.flatnonzero(score_bits >> shift == near.view(np.uint64) >> shift)
        if len(rows):
            tied = X if near is None else take_rows(X, rows)
            # The lowest six bits stay zero, so that rounding a threshold passes no other score.
            hashes = hash_rows(tied, self.seed, names=self.columns)
            score_bits[rows] |= hashes >> np.uint64(70 - self.bits) << np.uint64(6)
        return score_bits.view(np.float64)

    def uncertainty(self, thresholds: np.ndarray) -> np.ndarray:
        """Return the highest uncertainty that a row within each threshold can have."""
        slack = np.abs(np.nan_to_num(thresholds)) * 2.0 ** (self.bits - 52) + 10.0**-self.decimals
        return np.asarray(thresholds + slack)


@stored
@dataclass
class IgnoranceGuard:
    """A check for rows of which the model knows next to nothing, such as gibberish.

    Their probabilities are close to even, and hardly any of their uncertainty is aleatoric. A
    calibrated rule rejects them whatever its thresholds.
    """

    #: The limit on two shares: how far the likeliest class is on the way from even odds to
    #: certainty, and AU as a share of TU.
    most_left: float = 0.1

    def finds(self, assessment: Assessment) -> np.ndarray:
        """Return a mask of those rows. It reads the total and the aleatoric uncertainty."""
        total, aleatoric, _ = assessment.uncertainty
        equal = 1 / assessment.proba.shape[1]
        preference = (assessment.proba.max(axis=1) - equal) / (1 - equal)
        return np.asarray((preference <= self.most_left) & (aleatoric < self.most_left * total))


@stored
@dataclass
class RejectionRule:
    """A rule that rejects a row whose uncertainty is above the threshold of its segment and label.

    It also rejects, as unfamiliar, the rows of a new segment and those that `guard`, `known` or
    `most_novel` rule out.
    """

    classes: np.ndarray
    #: For each kind of uncertainty that decides, the thresholds as (segment, predicted label).
    thresholds: dict[str, np.ndarray]
    #: None without `by`. All rows are then in one segment.
    segments: Segments | None = None
    #: Breaks ties. None for the user's own thresholds, which answer all rows tied with them.
    scoring: Scoring | None = None
    guard: IgnoranceGuard | None = None
    #: Whether the labels of a segment may differ in their thresholds.
    per_label: bool = False
    #: The user's own `threshold`, as it was given.
    given: Any = None
    #: Uncertainty is rounded to this many decimals before it meets the user's own threshold.
    decimals: int = Scoring.decimals
    #: Hashes of the only rows that may be answered, if promises were certified for repeats alone.
    known: RowRecord | None = None
    #: The user's own threshold on the novelty score.
    most_novel: float | None = None
    #: The costs of each row's errors, if they differ from row to row.
    stakes: Stakes | None = None
    #: Whether a label that is not the likeliest is disputed. Under costs, it is merely cheaper.
    may_dispute: bool = False
    #: The share of a segment's calibration rows answered with each label, as (segment, label).
    answer_shares: np.ndarray | None = None
    #: A mask (segment, label) of where no threshold could be certified. None if that is nowhere.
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
        """Return a mask (kind, row) of the kinds of uncertainty for which each row is rejected.

        The kinds are total, aleatoric and epistemic. A row is answered if it has none.
        """
        predicted, segment = positions_in(self.classes, assessment.labels), self.locate(X)
        crossed = np.zeros((3, len(predicted)), dtype=bool)
        for kind, thresholds in self.thresholds.items():
            values, limits = assessment.ranking(kind), thresholds[segment, predicted]
            if self.scoring is None:
                scores = values.round(self.decimals)
            else:
                scores = self.scoring.scores(X, values, near=limits)
            crossed[Uncertainty._fields.index(kind)] = scores > limits
        # An unfamiliar row is rejected for its epistemic uncertainty alone.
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
            predicted, segment = positions_in(self.classes, assessment.labels), self.locate(X)
            found = self.uncertified[segment, predicted] & (segment >= 0)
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
        if self.segments is None:
            return rows[0]
        return dict(zip(self.segments.names, rows, strict=True))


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

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_wuq import RejectionClassifier, decide
    >>> X, y = load_iris(return_X_y=True)
    >>> rejector = RejectionClassifier(LogisticRegression(), threshold=0.2, random_state=0)
    >>> pipeline = make_pipeline(StandardScaler(), rejector).fit(X, y)
    >>> decide(pipeline, X[:2]).accepted.tolist()
    [True, True]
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
    """Return each row's reason as text, in the way that `RejectionClassifier.decide` describes.

    `crossed` is the mask (kind, row) from `RejectionRule.crossed`.
    """
    _, aleatoric, epistemic = assessment.uncertainty
    for_total, for_noise, for_ignorance = crossed
    is_epistemic = np.where(for_noise == for_ignorance, epistemic > aleatoric, for_ignorance)
    # Reasons are held as positions in the list of words at the end.
    reason = crossed.any(axis=0) * (1 + is_epistemic)
    if may_dispute:
        shortfall = probability_shortfall(
            assessment.proba, positions_in(classes, assessment.labels)
        )
        # Another label must lead by more than EU, so that a near tie is not called a dispute. On an
        # unfamiliar row it must lead by twice that, since both probabilities may be off by EU.
        is_clear = shortfall > np.where(is_epistemic, 2 * epistemic, epistemic)
        reason[is_clear & for_total & ~for_ignorance] = 3
    reason[is_uncertified] = 4
    return np.array(["", "aleatoric", "epistemic", "disputed", "uncertified"])[reason]


def choose_reject_label(reject_label: Any, classes: np.ndarray) -> Any:
    """Return the label that marks a rejected row, and refuse one that is a class.

    "auto" gives -1 for numbers and "rejected" for text, or the next value that is free.
    """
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
    """Return the labels with `reject_label` for rejected rows, in a dtype that alters neither."""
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
