"""Who gets rejected, by class and by segment."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sklearn_wuq._rejection.rule import Decision
from sklearn_wuq._utils.containers import check_weights
from sklearn_wuq._utils.labels import label_pair
from sklearn_wuq._utils.printing import (
    ALL,
    MOST_LINES,
    as_html,
    as_text,
    first_lines,
    format_rate,
    format_segment,
    format_share,
)
from sklearn_wuq._utils.sampling import CONFIDENCE, rate_interval
from sklearn_wuq._utils.segments import as_columns, find_segments
from sklearn_wuq._utils.validation import check_choice, check_share
from sklearn_wuq._utils.values import is_missing

if TYPE_CHECKING:
    import pandas as pd

RATES = ("coverage", "error", "precision", "recall")
# With more classes, the confusion matrix is too wide to print as text.
MOST_PRINTED = 8


class RejectionReport(NamedTuple):
    """Coverage, error, precision and recall by class. It prints as a table."""

    #: The labels, sorted.
    classes: np.ndarray
    #: Per true class, the share of its rows that were answered.
    coverage: np.ndarray
    #: Per true class, the error rate among its answered rows; NaN if there are none.
    error: np.ndarray
    #: True classes by predicted classes, with a last column for rejected rows.
    confusion: np.ndarray
    #: The share of all rows that were answered.
    overall_coverage: float
    #: The error rate among all answered rows.
    overall_error: float
    #: With `by`, the report of each segment.
    segments: dict[Any, Any] | None = None
    #: `confusion` for the squares of the weights, which sets the width of the intervals.
    squares: np.ndarray | None = None

    @property
    def precision(self) -> np.ndarray:
        """Per label, the share of the rows answered with it that are right."""
        return _rate(self.confusion, "precision")[:-1]

    @property
    def recall(self) -> np.ndarray:
        """Per true class, the share of its rows that get its label or are rejected."""
        return _rate(self.confusion, "recall")[:-1]

    def interval(self, rate: str, confidence: float = 0.9) -> np.ndarray:
        """Return exact (Clopper-Pearson) intervals of a rate, each at `confidence` by itself.

        With unequal weights they are approximate, from effective numbers of rows.

        Parameters
        ----------
        rate : {"coverage", "error", "precision", "recall"}
            The figure.
        confidence : float, default=0.9
            The probability that an interval holds the true rate.

        Returns
        -------
        ndarray of shape (n_classes + 1, 2)
            The lower and upper end for each class, and last for all rows (NaN for recall).
        """
        check_choice(rate, "rate", RATES)
        check_share(confidence, "confidence")
        squares = None if self.squares is None else _counts(self.squares, rate)
        return rate_interval(_counts(self.confusion, rate), confidence, squares)

    def to_frame(self, confidence: float = 0.9) -> "pd.DataFrame":
        """Return the rates and their intervals, with a row per segment and class. Needs pandas.

        Parameters
        ----------
        confidence : float, default=0.9
            The probability that an interval holds the true rate.

        Returns
        -------
        pandas.DataFrame
            Each rate has three columns, such as "error", "error_low" and "error_high". Totals
            have "(all)" for their segment or class.
        """
        import pandas as pd

        names = [f"{rate}{end}" for rate in RATES for end in ("", "_low", "_high")]
        lines = [[*start, *figures.ravel()] for *start, figures in self._lines(confidence)]
        frame = pd.DataFrame(lines, columns=["segment", "class", "rows", *names])
        return frame.drop(columns="segment") if self.segments is None else frame

    def _lines(self, confidence: float) -> Iterator[tuple[Any, Any, float, np.ndarray]]:
        """Yield a segment, a class, its weight, and each rate with the ends of its interval."""
        for name, report in [*(self.segments or {}).items(), (ALL, self)]:
            figures = [
                np.c_[_rate(report.confusion, rate), report.interval(rate, confidence)]
                for rate in RATES
            ]
            sizes = _counts(report.confusion, "coverage").sum(axis=0)
            for index, label in enumerate([*self.classes.tolist(), ALL]):
                yield name, label, sizes[index], np.array([part[index] for part in figures])

    def __str__(self) -> str:
        rows, note = self._table()
        return f"{as_text([('', rows)], align_left=False)}\n{note}".rstrip()

    def __repr__(self) -> str:
        (header, *rows), note = self._table()
        if len(rows) > MOST_LINES:  # The totals must not be among the lines that are cut.
            n_totals = 1 if self.segments is None else min(len(self.classes) + 1, MOST_LINES // 2)
            rows = rows[-n_totals:] + rows[:-n_totals]
        text = as_text(first_lines("", header, rows, len(rows)), align_left=False)
        return f"{text}\n{note}".rstrip()

    def _repr_html_(self) -> str:
        rows, note = self._table(most_classes=len(self.classes))
        return as_html([("", rows), (note, [])])

    def _table(self, most_classes: int = MOST_PRINTED) -> tuple[list[list[Any]], str]:
        """Return the rows to show, and a note to go below them."""
        if self.segments is None:
            return self._confusion_table(most_classes)
        rows = [["segment", "class", "rows", *(f"{rate} (90% interval)" for rate in RATES)]]
        for name, label, size, figures in self._lines(CONFIDENCE):
            cells = [format_rate(*each) for each in figures]
            rows.append([format_segment(name), label, f"{size:.8g}", *cells])
        return rows, "Recall counts a rejected row as caught."

    def _confusion_table(self, most_classes: int) -> tuple[list[list[Any]], str]:
        rows = [["true class", "coverage", "error", *self.classes, "(rejected)"]]
        for name, coverage, error, counts in zip(
            [*self.classes, ALL],
            [*self.coverage, self.overall_coverage],
            [*self.error, self.overall_error],
            [*self.confusion, self.confusion.sum(axis=0)],
            strict=True,
        ):
            shares = map(format_share, (coverage, error))
            rows.append([name, *shares, *(f"{count:.8g}" for count in counts)])
        if len(self.classes) > most_classes:
            narrow = [[*row[:3], row[-1]] for row in rows]
            return narrow, "The confusion matrix is too wide to print; see `confusion`."
        return rows, ""


def rejection_report(
    y_true: ArrayLike,
    y_pred: ArrayLike | Decision,
    *,
    reject_label: Any = "auto",
    sample_weight: ArrayLike | None = None,
    by: Any = None,
) -> RejectionReport:
    """Return coverage and error per class, and the confusion matrix with a rejected column.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples,), or Decision
        The output of a rejector's `predict` or `decide`.
    reject_label : object, default="auto"
        The rejector's `reject_label_`. "auto" looks for the default, and refuses to guess where
        that could be a class which `y_true` lacks. Not needed with a Decision.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows.
    by : array-like of shape (n_samples,) or (n_samples, n_columns), default=None
        Each row's segment, such as ``X["region"]`` or ``X[["region", "sex"]]``. The report then
        prints coverage, error, precision and recall for each segment, with intervals.

    Returns
    -------
    RejectionReport
        The figures, which print as a table.

    See Also
    --------
    sklearn_wuq.RejectionClassifier : Reject rows so as to meet a target.
    risk_coverage_curve : The error rate at every coverage.

    Examples
    --------
    >>> from sklearn_wuq.metrics import rejection_report
    >>> print(rejection_report(["cat", "cat", "dog", "dog"], ["cat", "rejected", "cat", "dog"]))
    true class  coverage  error  cat  dog  (rejected)
           cat     50.0%   0.0%    1    0           1
           dog    100.0%  50.0%    1    1           0
         (all)     75.0%  33.3%    2    1           1
    """
    if isinstance(by, str | int) or callable(by):
        raise ValueError("A report has no X to take a column from. Give its values: by=X[column].")
    if isinstance(y_pred, Decision):
        (truth, said), accepted = label_pair(y_true, y_pred.label), y_pred.accepted
    else:
        truth, said = label_pair(y_true, np.asarray(y_pred, dtype=object))
        accepted = _find_accepted(truth, said, reject_label)
    labels = [*truth.tolist(), *said[accepted].tolist()]
    if len({isinstance(label, str) for label in set(labels)}) > 1:
        raise ValueError(
            "The labels mix text and numbers. Convert y_true to the type of the model's classes, "
            "or pass the rejector's reject_label_."
        )
    classes, codes = np.unique(labels, return_inverse=True)
    columns = np.full(len(truth), len(classes))
    columns[accepted] = codes[len(truth) :]

    cells = codes[: len(truth)] * (len(classes) + 1) + columns
    weights = check_weights(sample_weight, len(truth))

    def report(rows: slice | np.ndarray) -> RejectionReport:
        size = len(classes) * (len(classes) + 1)
        confusion, squares = (
            np.bincount(cells[rows], weights[rows] ** power, size).reshape(len(classes), -1)
            for power in (1, 2)
        )
        coverage, error = _rate(confusion, "coverage"), _rate(confusion, "error")
        overall = float(coverage[-1]), float(error[-1])
        return RejectionReport(
            classes, coverage[:-1], error[:-1], confusion, *overall, None, squares
        )

    if by is None:
        return report(slice(None))
    names, segment = find_segments(as_columns(by), len(truth))
    segments = {name: report(segment == index) for index, name in enumerate(names)}
    return report(slice(None))._replace(segments=segments)


def _find_accepted(truth: np.ndarray, said: np.ndarray, marker: Any) -> np.ndarray:
    """Return a mask of the rows that do not carry the marker."""
    classes, answers = set(truth.tolist()), set(said.tolist())
    if isinstance(marker, str) and marker == "auto":
        # A rejector takes the first of these that is no class, and y_true may lack a class.
        has_texts = any(isinstance(label, str) for label in classes)
        steps = range(len(classes | answers) + 1)
        defaults = ["rejected" + "_" * step if has_texts else -1 - step for step in steps]
        marker, *later = (label for label in defaults if label not in classes)
        is_lone = marker in answers and len(classes | answers) == 2
        if is_lone or not answers.isdisjoint(later):
            raise ValueError(
                f"{marker!r} may mark a rejected row, or be a class that y_true lacks. Pass "
                "reject_label=model.reject_label_, or model.decide(X) in place of the labels."
            )
    elif np.ndim(marker) != 0 or marker in classes:
        raise ValueError(f"reject_label must be one value that is no class, got {marker!r}.")
    if is_missing(marker):
        return ~np.array([is_missing(label) for label in said])
    return np.asarray(said != marker)


def _counts(confusion: np.ndarray, rate: str) -> np.ndarray:
    """Return the rows that raise a rate and that lower it, for each class and last for all rows."""
    answers, right, rejected = confusion[:, :-1], confusion.diagonal(), confusion[:, -1]
    wrong = answers - np.diag(right)
    parts = {
        "coverage": (answers.sum(axis=1), rejected),
        "error": (wrong.sum(axis=1), right),
        "precision": (right, wrong.sum(axis=0)),
        "recall": (right + rejected, wrong.sum(axis=1)),
    }[rate]
    # Recall is a promise to one class. Over all rows it would say nothing of a rare one.
    return np.array([np.r_[part, 0 if rate == "recall" else part.sum()] for part in parts])


def _rate(confusion: np.ndarray, rate: str) -> np.ndarray:
    counts = _counts(confusion, rate)
    with np.errstate(invalid="ignore"):
        return np.asarray(counts[0] / counts.sum(axis=0))
