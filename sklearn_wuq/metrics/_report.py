"""The classification report of a classifier that may reject rows, by class and by segment.

Everything is read from one confusion matrix, which has an extra column for the rejected rows. The
coverage, error, precision and recall of each class are binomial proportions of its cells, and get
Clopper-Pearson intervals.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sklearn_wuq._rejection.rule import Decision
from sklearn_wuq._utils.containers import check_weights
from sklearn_wuq._utils.labels import check_label_pair
from sklearn_wuq._utils.printing import (
    ALL_LABEL,
    MOST_LINES,
    as_html,
    as_text,
    format_rate,
    format_segment,
    format_share,
    long_table_section,
)
from sklearn_wuq._utils.sampling import REPORT_CONFIDENCE, rate_interval
from sklearn_wuq._utils.segments import as_columns, find_segments
from sklearn_wuq._utils.typing import Labels
from sklearn_wuq._utils.validation import check_choice, check_share
from sklearn_wuq._utils.values import is_missing

if TYPE_CHECKING:
    import pandas as pd

# The rates that a report gives for each class, in the order of its columns.
RATES = ("coverage", "error", "precision", "recall")
# Text shows the confusion matrix for up to this many classes. With more, it is too wide for a line.
MOST_PRINTED_CLASSES = 8


class RejectionReport(NamedTuple):
    """The coverage, error, precision and recall of each class, for a classifier that may reject.

    :func:`rejection_report` returns it. It prints as a table: the confusion matrix or, if there are
    segments, each rate with its interval.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
        The labels, sorted.
    coverage : ndarray of shape (n_classes,)
        For each true class, the share of its rows that were answered.
    error : ndarray of shape (n_classes,)
        For each true class, the error rate among its answered rows; NaN if there are none.
    confusion : ndarray of shape (n_classes, n_classes + 1)
        The weight of the rows, by true class and predicted class. The last column holds the
        rejected rows.
    overall_coverage : float
        The share of all rows that were answered.
    overall_error : float
        The error rate among all answered rows.
    segments : dict or None
        With `by`, a report of its own for each segment. Otherwise None.
    squares : ndarray of shape (n_classes, n_classes + 1) or None
        The same as `confusion` for the squares of the weights. It gives the effective numbers of
        rows, which set the width of the intervals.

    Examples
    --------
    >>> from sklearn_wuq.metrics import rejection_report
    >>> report = rejection_report(["cat", "cat", "dog", "dog"], ["cat", "rejected", "cat", "dog"])
    >>> report.coverage, report.recall
    (array([0.5, 1. ]), array([1. , 0.5]))
    """

    classes: np.ndarray
    coverage: np.ndarray
    error: np.ndarray
    confusion: np.ndarray
    overall_coverage: float
    overall_error: float
    segments: dict[Any, Any] | None = None
    squares: np.ndarray | None = None

    @property
    def precision(self) -> np.ndarray:
        """For each label, the share of the rows answered with it that are right."""
        return _rates(self.confusion, "precision")[:-1]

    @property
    def recall(self) -> np.ndarray:
        """For each true class, the share of its rows that get its label or are rejected."""
        return _rates(self.confusion, "recall")[:-1]

    def interval(self, rate: str, confidence: float = 0.9) -> np.ndarray:
        """Return exact (Clopper-Pearson) intervals of a rate, each at `confidence` by itself.

        With unequal weights they are approximate, from effective numbers of rows.

        Parameters
        ----------
        rate : {"coverage", "error", "precision", "recall"}
            The rate to give intervals for.
        confidence : float, default=0.9
            The probability that an interval holds the true rate.

        Returns
        -------
        ndarray of shape (n_classes + 1, 2)
            The lower and upper end for each class, and last for all rows (NaN for recall).
        """
        check_choice(rate, "rate", RATES)
        check_share(confidence, "confidence")
        squares = None if self.squares is None else _binomial_counts(self.squares, rate)
        return rate_interval(_binomial_counts(self.confusion, rate), confidence, squares)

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
        lines = [[*keys, *rates.ravel()] for *keys, rates in self._lines(confidence)]
        frame = pd.DataFrame(lines, columns=["segment", "class", "rows", *names])
        return frame.drop(columns="segment") if self.segments is None else frame

    def _lines(self, confidence: float) -> Iterator[tuple[Any, Any, float, np.ndarray]]:
        """Yield a segment, a class, the weight of their rows, and their rates. Totals come last.

        The rates have a row for each of `RATES`, which holds the rate and the ends of its interval.
        """
        for segment, report in [*(self.segments or {}).items(), (ALL_LABEL, self)]:
            by_rate = [
                np.c_[_rates(report.confusion, rate), report.interval(rate, confidence)]
                for rate in RATES
            ]
            sizes = _binomial_counts(report.confusion, "coverage").sum(axis=0)
            for index, label in enumerate([*self.classes.tolist(), ALL_LABEL]):
                yield segment, label, sizes[index], np.array([rates[index] for rates in by_rate])

    def __str__(self) -> str:
        """Return the whole table as text."""
        rows, note = self._table()
        return f"{as_text([('', rows)], align_left=False)}\n{note}".rstrip()

    def __repr__(self) -> str:
        """Return the first lines of the table as text."""
        (header, *rows), note = self._table()
        if len(rows) > MOST_LINES:  # The totals move to the top, so that they are not cut off.
            n_totals = 1 if self.segments is None else min(len(self.classes) + 1, MOST_LINES // 2)
            rows = rows[-n_totals:] + rows[:-n_totals]
        text = as_text(long_table_section("", header, rows, len(rows)), align_left=False)
        return f"{text}\n{note}".rstrip()

    def _repr_html_(self) -> str:
        """Return the whole table for a notebook, however many classes there are."""
        rows, note = self._table(most_classes=len(self.classes))
        return as_html([("", rows), (note, [])])

    def _table(self, most_classes: int = MOST_PRINTED_CLASSES) -> tuple[list[list[Any]], str]:
        """Return the table to show, header first, and a note to go below it."""
        if self.segments is None:
            return self._confusion_table(most_classes)
        rows = [["segment", "class", "rows", *(f"{rate} (90% interval)" for rate in RATES)]]
        for segment, label, size, rates in self._lines(REPORT_CONFIDENCE):
            cells = [format_rate(*rate_and_ends) for rate_and_ends in rates]
            rows.append([format_segment(segment), label, f"{size:.8g}", *cells])
        return rows, "Recall counts a rejected row as caught."

    def _confusion_table(self, most_classes: int) -> tuple[list[list[Any]], str]:
        """Return the table and the note of a report without segments.

        Each true class has its coverage, its error and its row of the confusion matrix. Beyond
        `most_classes`, only the column of rejected rows is kept of that matrix.
        """
        rows = [["true class", "coverage", "error", *self.classes, "(rejected)"]]
        for name, coverage, error, counts in zip(
            [*self.classes, ALL_LABEL],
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
    """Build a classification report for a classifier that may reject rows.

    Without `by`, the report prints each class's coverage and error beside the confusion matrix,
    which has a column for the rejected rows. With `by`, it prints the coverage, error, precision
    and recall of each class in each segment, with intervals.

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
        Each row's segment, such as ``X["region"]`` or ``X[["region", "sex"]]``.

    Returns
    -------
    RejectionReport
        The rates and the confusion matrix. It prints as a table.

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
    truth, predicted, accepted = _read_predictions(y_true, y_pred, reject_label)
    classes, cells = _confusion_cells(truth, predicted, accepted)
    weights = check_weights(sample_weight, len(truth))
    if by is None:
        return _report_from_cells(classes, cells, weights)

    names, segment = find_segments(as_columns(by), len(truth))
    segments = {}
    for index, name in enumerate(names):
        rows = segment == index
        segments[name] = _report_from_cells(classes, cells[rows], weights[rows])
    return _report_from_cells(classes, cells, weights)._replace(segments=segments)


def _read_predictions(
    y_true: Labels, y_pred: Labels | Decision, reject_label: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the true labels, the predicted labels, and a mask of the rows that were answered."""
    if isinstance(y_true, Decision):
        raise ValueError(
            "y_true is a Decision, but must hold the true labels. They come first: "
            "rejection_report(y, model.decide(X))."
        )
    if isinstance(y_pred, Decision):
        truth, predicted = check_label_pair(y_true, y_pred.label)
        return truth, predicted, y_pred.accepted
    truth, predicted = check_label_pair(y_true, np.asarray(y_pred, dtype=object))
    return truth, predicted, _find_accepted(truth, predicted, reject_label)


def _find_accepted(truth: np.ndarray, predicted: np.ndarray, reject_label: Any) -> np.ndarray:
    """Return a mask of the rows whose prediction is not the label that marks a rejection."""
    classes, answers = set(truth.tolist()), set(predicted.tolist())
    if isinstance(reject_label, str) and reject_label == "auto":
        reject_label = _default_reject_label(classes, answers)
    elif np.ndim(reject_label) != 0 or reject_label in classes:
        raise ValueError(f"reject_label must be one value that is no class, got {reject_label!r}.")
    if is_missing(reject_label):
        return ~np.array([is_missing(label) for label in predicted])
    return np.asarray(predicted != reject_label)


def _default_reject_label(classes: set[Any], answers: set[Any]) -> Any:
    """Return the label with which a rejector marks rejections by default, if that is unambiguous.

    A rejector takes the first of "rejected", "rejected_", ... or of -1, -2, ... that is no class.
    But `classes` are only those in `y_true`, which may lack some of the rejector's.
    """
    has_texts = any(isinstance(label, str) for label in classes)
    steps = range(len(classes | answers) + 1)
    defaults = ["rejected" + "_" * step if has_texts else -1 - step for step in steps]
    first, *later = (label for label in defaults if label not in classes)
    # The first default may itself be a class: if only one other label occurs, as with the classes
    # -1 and 1, or if a later default is among the answers.
    may_be_second_class = first in answers and len(classes | answers) == 2
    if may_be_second_class or not answers.isdisjoint(later):
        raise ValueError(
            f"{first!r} may mark a rejected row, or be a class that y_true lacks. Pass "
            "reject_label=model.reject_label_, or model.decide(X) in place of the labels."
        )
    return first


def _confusion_cells(
    truth: np.ndarray, predicted: np.ndarray, accepted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's position in the flattened confusion matrix."""
    labels = [*truth.tolist(), *predicted[accepted].tolist()]
    if len({isinstance(label, str) for label in set(labels)}) > 1:
        raise ValueError(
            "The labels mix text and numbers. Convert y_true to the type of the model's classes, "
            "or pass the rejector's reject_label_."
        )
    classes, codes = np.unique(labels, return_inverse=True)
    true_codes, accepted_codes = codes[: len(truth)], codes[len(truth) :]
    columns = np.full(len(truth), len(classes))  # The last column is that of the rejected rows.
    columns[accepted] = accepted_codes
    return classes, true_codes * (len(classes) + 1) + columns


def _report_from_cells(
    classes: np.ndarray, cells: np.ndarray, weights: np.ndarray
) -> RejectionReport:
    """Return the report of the rows that have these cells of the confusion matrix."""
    n_cells = len(classes) * (len(classes) + 1)
    confusion = np.bincount(cells, weights, n_cells).reshape(len(classes), -1)
    squares = np.bincount(cells, weights**2, n_cells).reshape(len(classes), -1)
    coverage, error = _rates(confusion, "coverage"), _rates(confusion, "error")
    return RejectionReport(
        classes=classes,
        coverage=coverage[:-1],
        error=error[:-1],
        confusion=confusion,
        overall_coverage=float(coverage[-1]),
        overall_error=float(error[-1]),
        squares=squares,
    )


def _rates(confusion: np.ndarray, rate: str) -> np.ndarray:
    """Return one of `RATES` for each class and last for all rows; NaN where no row counts."""
    counts = _binomial_counts(confusion, rate)
    with np.errstate(invalid="ignore"):
        return np.asarray(counts[0] / counts.sum(axis=0))


def _binomial_counts(confusion: np.ndarray, rate: str) -> np.ndarray:
    """Return the weight of the rows that raise a rate, and of those that lower it.

    The result has shape (2, n_classes + 1). Its last column is for all rows together.
    """
    answered, rejected = confusion[:, :-1], confusion[:, -1]
    right = confusion.diagonal()
    wrong = answered - np.diag(right)
    sides = {
        "coverage": (answered.sum(axis=1), rejected),
        "error": (wrong.sum(axis=1), right),
        "precision": (right, wrong.sum(axis=0)),
        "recall": (right + rejected, wrong.sum(axis=1)),
    }[rate]
    # Recall gets no total. It is a promise to one class, and over all rows it would say nothing of
    # a rare one.
    return np.array([np.r_[side, 0 if rate == "recall" else side.sum()] for side in sides])
