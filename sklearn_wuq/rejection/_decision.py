"""A rejector's answer, and the label that marks a rejected row."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sklearn_wuq._fitting._outputs import reach_method
from sklearn_wuq._labels._comparing import positions_in, shortfall_of
from sklearn_wuq.measures._assessment import Assessment
from sklearn_wuq.measures._uncertainty import Uncertainty

if TYPE_CHECKING:
    import pandas as pd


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


def decide(model: Any, X: Any) -> Decision:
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
    last, features = reach_method(model, X, "decide", "RejectionClassifier")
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
