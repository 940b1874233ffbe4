"""What fitting found and did, in words that a reviewer can read."""

import warnings
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from sklearn_wuq._calibration.audit import Audit, AuditFindings
from sklearn_wuq._calibration.correction import LEAST_PROBABILITY
from sklearn_wuq._calibration.held_out import HeldOutPredictions
from sklearn_wuq._calibration.labels import RowLabels
from sklearn_wuq._calibration.level import LearningCurve
from sklearn_wuq._utils.printing import LongList, Section, printable
from sklearn_wuq._utils.splitting import Sample
from sklearn_wuq._utils.storage import stored

# From fewer rows than this, a class's rate is not known to within a third.
SCARCE = 10
ORIGINS = {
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
    """What an `UncertaintyClassifier` learnt about its model. It prints as a table."""

    #: Where the held-out predictions came from.
    held_out: str
    #: The number of distinct rows that had one.
    n_rows: int
    #: The log loss on them: the model's own, and the audit's in cross-validation.
    log_loss_before: float
    log_loss_after: float
    #: From 0, where the model's probabilities are kept, to 1.
    weight: float
    #: Where the split between noise and ignorance came from: "votes", "posterior", "members",
    #: "learning curve" or "assumption".
    spread: str
    #: How each column was read, by name or position.
    columns: dict[Any, str]
    #: The number of distinct rows that occurred more than once. With `groups` it is 0.
    n_repeated: int
    #: The classes with too few held-out rows to check the model on, and how many they had.
    scarce_classes: dict[Any, int]
    #: The number of rows under a label that the model does not know.
    n_out_of_scope: int
    #: The model's measured learning curve, or else what it would take to measure one.
    curve: LearningCurve | None = None
    remedy: str = ""

    def _page(self) -> list[Section]:
        by_kind = defaultdict(list)
        for name, kind in self.columns.items():
            by_kind[kind].append(name)
        scarce = [f"{label} ({count})" for label, count in self.scarce_classes.items()]
        rows: list[list[Any]] = [
            ["held-out predictions", f"{self.n_rows:,} rows, {self.held_out}"],
            ["log loss", f"{self.log_loss_before:.4f} before, {self.log_loss_after:.4f} after"],
            ["weight of the audit", f"{self.weight:.2f}"],
            *self._split_lines(),
            *([f"read as {kind}", LongList(names)] for kind, names in by_kind.items()),
            ["repeated rows", f"{self.n_repeated:,}"],
            ["classes with few rows", LongList(scarce) if scarce else "none"],
            ["out-of-scope rows", f"{self.n_out_of_scope:,}"],
        ]
        return [("", rows)]

    def _split_lines(self) -> list[list[str]]:
        origin = ORIGINS.get(self.spread, ORIGINS["assumption"])
        if self.spread == "learning curve" and self.curve is not None:
            origin += f", with the weight {self.curve.weight:.2f} beside a prior"
        lines = [["split taken from", origin]]
        if self.curve is not None:
            points = zip(self.curve.errors, self.curve.sizes, strict=True)
            cells = (f"{error:.3g} with {size:,} rows" for error, size in points)
            lines.append(["error" if self.curve.costs is None else "mean cost", ", ".join(cells)])
        return lines + [["to measure it", self.remedy]] * (self.spread == "assumption")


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
    """Describe an audit. `proba` is its own for the held-out rows, in cross-validation."""
    rows, known = labels.known()
    weights = known.effective_weights(held_out.proba[rows])
    before, after = (
        np.average((known.shares * -np.log(each[rows] + LEAST_PROBABILITY)).sum(1), 0, weights)
        for each in (held_out.proba, proba)
    )
    sizes, has_votes = np.count_nonzero(known.shares, axis=0).tolist(), sample.votes is not None
    return AuditReport(
        held_out=held_out.origin,
        n_rows=len(labels.rows),
        log_loss_before=float(before),
        log_loss_after=float(after),
        weight=audit.correction.weight,
        spread=findings.origin,
        columns=columns,
        n_repeated=0 if has_votes else int(np.count_nonzero(np.bincount(sample.units) > 1)),
        scarce_classes={
            label: size
            for label, size in zip(audit.classes.tolist(), sizes, strict=True)
            if size < SCARCE
        },
        n_out_of_scope=int(np.count_nonzero(labels.shares[:, -1])),
        curve=findings.curve,
        remedy=remedy,
    )


def warn_of_absent_classes(classes: np.ndarray, labels: RowLabels) -> None:
    """Say so if the audit could not check some classes at all."""
    if len(absent := classes[~labels.shares[:, :-1].any(axis=0)]):
        warnings.warn(
            f"No row has the label {', '.join(map(repr, absent[:5].tolist()))}"
            f"{f' or {len(absent) - 5} others' if len(absent) > 5 else ''}, so the model's "
            "probability for it is kept unchecked. Give some rows of every class.",
            UserWarning,
            stacklevel=7,
        )


def warn_of_swapped_classes(classes: np.ndarray, labels: RowLabels, proba: np.ndarray) -> None:
    """Say so if the model's columns, in another order, would be right far more often."""
    confusion = np.zeros((len(classes),) * 2)
    np.add.at(confusion, proba.argmax(axis=1), labels.shares)
    recall = confusion / (confusion.sum(axis=0) + SCARCE)
    said, meant = linear_sum_assignment(recall, maximize=True)
    gains = recall[said, meant] - recall[meant, meant]
    if gains.mean() > 1 / 4:
        wrong, right = classes[[said[gains.argmax()], meant[gains.argmax()]]].tolist()
        warnings.warn(
            f"The model's classes seem to be in another order: it mostly says {wrong!r} where the "
            f"label is {right!r}. List them in the order of its scores, or recode the labels.",
            UserWarning,
            stacklevel=7,
        )
