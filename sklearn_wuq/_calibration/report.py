"""The report of an audit, which users read as `audit_`, and two warnings about the classes.

The report compares the log loss of the held-out predictions before and after the correction, and
says where each of the audit's decisions came from. One warning is for classes without any label.
The other is for scores whose columns are in the wrong order, which it detects by solving the linear
assignment problem on the confusion matrix.
"""

import warnings
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from sklearn_wuq._calibration.audit import Audit, AuditFindings
from sklearn_wuq._calibration.correction import LEAST_PROBABILITY
from sklearn_wuq._calibration.error_curve import LearningCurve
from sklearn_wuq._calibration.held_out import HeldOutPredictions
from sklearn_wuq._calibration.labels import RowLabels
from sklearn_wuq._utils.printing import LongList, Section, printable
from sklearn_wuq._utils.splitting import Sample
from sklearn_wuq._utils.storage import stored

# A class with fewer held-out rows than this is reported as scarce: the standard error of its rate
# is then a third of the rate or more.
SCARCE_CLASS_SIZE = 10
# The printed text for each value of `AuditReport.spread`.
SPLIT_ORIGINS = {
    "votes": "the votes",
    "posterior": "the model's posterior, which the data do not contradict",
    "members": "the model's own members, which the data do not contradict",
    "learning curve": "the learning curve",
    "assumption": "an assumption: a prior that was fitted on other problems",
}


@stored
@printable()
@dataclass
class AuditReport:
    """A summary of how an `UncertaintyClassifier` calibrated its model. It prints as a table.

    Attributes
    ----------
    held_out : str
        Where the held-out predictions came from, such as "out of bag".
    n_rows : int
        The number of distinct rows that had a held-out prediction.
    log_loss_before : float
        The log loss of the model's own probabilities on those rows.
    log_loss_after : float
        The log loss of the corrected probabilities on those rows, in cross-validation.
    weight : float
        The mixing weight of the correction, from 0 to 1. At 0 the model's probabilities are kept.
    spread : {"votes", "posterior", "members", "learning curve", "assumption"}
        Where the split between aleatoric and epistemic uncertainty came from.
    columns : dict
        How each column was read, such as "numbers" or "categories", by its name or position.
    n_repeated : int
        The number of distinct rows that occurred more than once. With `groups` or `votes` it is 0.
    scarce_classes : dict
        The classes with too few held-out rows to check the model on, and how many each had.
    n_out_of_scope : int
        The number of rows with a label that is not among the model's classes.
    curve : LearningCurve or None
        The model's learning curve, if it could be measured.
    remedy : str
        If it could not, what it would take to measure one.
    n_effective : float
        The number of independent labels that the held-out rows are worth, given their groups and
        weights.
    """

    held_out: str
    n_rows: int
    log_loss_before: float
    log_loss_after: float
    weight: float
    spread: str
    columns: dict[Any, str]
    n_repeated: int
    scarce_classes: dict[Any, int]
    n_out_of_scope: int
    curve: LearningCurve | None = None
    remedy: str = ""
    n_effective: float = np.inf

    def _page(self) -> list[Section]:
        """Return the table that `printable` shows."""
        names_by_kind = defaultdict(list)
        for name, kind in self.columns.items():
            names_by_kind[kind].append(name)
        scarce = [
            f"{label} ({count} row{'' if count == 1 else 's'})"
            for label, count in self.scarce_classes.items()
        ]
        lines: list[list[Any]] = [
            ["held-out predictions", f"{self.n_rows:,} rows, {self.held_out}"],
            ["log loss", f"{self.log_loss_before:.4f} before, {self.log_loss_after:.4f} after"],
            ["strength of the correction", f"{self.weight:.2f} (0 is none, 1 is full)"],
            *self._split_lines(),
            *([f"read as {kind}", LongList(names)] for kind, names in names_by_kind.items()),
            ["distinct rows that recur", f"{self.n_repeated:,}"],
            ["classes with few rows", LongList(scarce) if scarce else "none"],
            ["out-of-scope rows", f"{self.n_out_of_scope:,}"],
        ]
        return [("", lines)]

    def _split_lines(self) -> list[list[str]]:
        """Return the table's lines on the split between noise and ignorance."""
        origin = SPLIT_ORIGINS.get(self.spread, SPLIT_ORIGINS["assumption"])
        if self.spread == "learning curve" and self.curve is not None:
            weight = self.curve.weight
            origin += f" ({weight:.0%}) and a prior fitted on other problems ({1 - weight:.0%})"
        lines = [["source of AU and EU", origin]]
        if self.curve is not None:
            measured = zip(self.curve.errors, self.curve.sizes, strict=True)
            cells = (f"{error:.3g} with {size:,} training rows" for error, size in measured)
            quantity = "error" if self.curve.costs is None else "mean cost"
            lines.append(["learning curve", f"{quantity} {', '.join(cells)}"])
        if self.spread == "assumption":
            lines.append(["to measure AU and EU", self.remedy])
        return lines


def report_audit(
    audit: Audit,
    held_out: HeldOutPredictions,
    labels: RowLabels,
    proba: np.ndarray,
    sample: Sample,
    columns: dict[Any, str],
    findings: AuditFindings,
    remedy: str,
) -> AuditReport:
    """Return the report of a fitted audit.

    `labels` and `proba` cover all the rows of `held_out`, also those of classes that the model
    lacks. `proba` holds their corrected (row, class) probabilities, in cross-validation.
    """
    rows, known = labels.in_scope()
    weights = known.effective_weights(held_out.proba[rows])

    def log_loss(predicted: np.ndarray) -> float:
        losses = (known.shares * -np.log(predicted[rows] + LEAST_PROBABILITY)).sum(axis=1)
        return float(np.average(losses, axis=0, weights=weights))

    class_sizes = np.count_nonzero(known.shares, axis=0).tolist()
    has_votes = sample.votes is not None
    return AuditReport(
        held_out=held_out.origin,
        n_rows=len(labels.rows),
        log_loss_before=log_loss(held_out.proba),
        log_loss_after=log_loss(proba),
        weight=audit.correction.weight,
        spread=findings.origin,
        columns=columns,
        n_repeated=0 if has_votes else int(np.count_nonzero(np.bincount(sample.units) > 1)),
        scarce_classes={
            label: size
            for label, size in zip(audit.classes.tolist(), class_sizes, strict=True)
            if size < SCARCE_CLASS_SIZE
        },
        n_out_of_scope=int(np.count_nonzero(labels.shares[:, -1])),
        curve=findings.curve,
        remedy=remedy,
        n_effective=float(weights.sum()),
    )


def warn_of_absent_classes(classes: np.ndarray, labels: RowLabels) -> None:
    """Warn if some of the model's classes have no label, so that the audit cannot check them."""
    absent = classes[~labels.shares[:, :-1].any(axis=0)]
    if len(absent):
        warnings.warn(
            f"No row has the label {', '.join(map(repr, absent[:5].tolist()))}"
            f"{f' or {len(absent) - 5} others' if len(absent) > 5 else ''}, so the model's "
            "probability for it is kept unchecked. Give some rows of every class.",
            UserWarning,
            stacklevel=7,
        )


def warn_of_swapped_classes(classes: np.ndarray, labels: RowLabels, proba: np.ndarray) -> None:
    """Warn if reordering the columns of `proba` would raise the mean recall by over a quarter."""
    # Shape (predicted class, true class). The recall is shrunk towards 0, so that a class of few
    # rows cannot cause the warning.
    confusion = np.zeros((len(classes),) * 2)
    np.add.at(confusion, proba.argmax(axis=1), labels.shares)
    recall = confusion / (confusion.sum(axis=0) + SCARCE_CLASS_SIZE)
    predicted, true = linear_sum_assignment(recall, maximize=True)
    gains = recall[predicted, true] - recall[true, true]
    if gains.mean() > 1 / 4:
        worst = gains.argmax()
        wrong, right = classes[[predicted[worst], true[worst]]].tolist()
        warnings.warn(
            f"The model's classes seem to be in another order: it mostly says {wrong!r} where the "
            f"label is {right!r}. List them in the order of its scores, or recode the labels.",
            UserWarning,
            stacklevel=7,
        )
