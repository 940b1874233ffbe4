"""Watching a rejector's promises as labels come in."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_wuq._fitting._nesting import last_step, reach
from sklearn_wuq._fitting._outputs import check_method
from sklearn_wuq._labels._checks import check_labels
from sklearn_wuq._labels._comparing import find_errors
from sklearn_wuq._printing._cells import format_share
from sklearn_wuq._printing._pages import Section, printable
from sklearn_wuq._tables._rows import count_rows
from sklearn_wuq.rejection._certificate import promise_frame, promise_table
from sklearn_wuq.rejection._label_probability import check_label_probability
from sklearn_wuq.rejection._watch import Watch

if TYPE_CHECKING:
    import pandas as pd


@printable(align_left=False)
class PromiseMonitor:
    """Tell from labels, as they come in, whether a rejector's promises still hold.

    However often it is read, the chance that it ever raises a false alarm is at most
    ``1 - confidence``, for all promises together. It keeps a few numbers for each, and no rows.

    Parameters
    ----------
    rejector : fitted estimator
        A :class:`RejectionClassifier` with a promise, or a pipeline or search that ends in one.
        After its `recertify`, start a new monitor.

    See Also
    --------
    RejectionClassifier.recertify : Set new thresholds after an alarm.
    sklearn_wuq.inspection.drift_report : Look for trouble before there are labels.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.model_selection import train_test_split
    >>> from sklearn_wuq import PromiseMonitor, RejectionClassifier
    >>> X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), random_state=0)
    >>> monitor = PromiseMonitor(RejectionClassifier(risk=0.05, random_state=0).fit(X, y))
    >>> monitor.update(X_new[:200], y_new[:200], label_probability=1).broken
    False

    Now the sevens and eights are filed as nines:

    >>> filed = y_new + (y_new == 7) * 2 + (y_new == 8)
    >>> monitor.update(X_new[200:], filed[200:], label_probability=1).broken
    True
    """

    def __init__(self, rejector: Any) -> None:
        self.rejector = rejector
        check_method(last := last_step(rejector), "recertify", "RejectionClassifier")
        check_is_fitted(last)
        if last.certificate_ is None:
            raise ValueError(
                "This rejector has no certified promise to watch. Set risk, precision or recall, "
                "and call its fit or recertify."
            )
        self._certificate = last.certificate_
        self._watches = [Watch(line.allowed) for line in last.certificate_.lines]

    def update(self, X: Any, y: Any, *, label_probability: Any) -> Self:
        """Take in some labelled rows, answered or rejected. Give each row once.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            The labelled rows, in the order in which they arrived.
        y : array-like of shape (n_samples,)
            Their true labels.
        label_probability : float or array-like of shape (n_samples,)
            The chance with which each of these rows was chosen for labelling, such as 1 for a
            rejected row and 0.1 for a spot check. Give 1 for a plain random sample.

        Returns
        -------
        self : PromiseMonitor
            The same monitor.
        """
        if last_step(self.rejector).certificate_ is not self._certificate:
            raise ValueError(
                "The rejector has new thresholds, and this monitor's evidence is about the old "
                "ones. Start a new PromiseMonitor(rejector)."
            )
        if not count_rows(X) and not len(y):
            return self
        y = check_labels(X, y)
        chances = check_label_probability(label_probability, len(y))
        last, X = reach(self.rejector, X)
        found = last.assess(X, ())
        wrong, accepted = find_errors(y, found.labels), last.accept(X, found)
        given = last.read_segments(X), found.labels, accepted, wrong, lambda label: y == label
        pairs = zip(self._watches, self._certificate.observe(*given), strict=True)
        self._watches = [watch.after(fails[rows], chances[rows]) for watch, (rows, fails) in pairs]
        return self

    @property
    def broken(self) -> bool:
        """Whether any promise has been shown to be broken. Once True, it stays so."""
        return any(self._alarms())

    def to_frame(self) -> "pd.DataFrame":
        """Return one row for each promise in each segment. Needs pandas.

        Returns
        -------
        pandas.DataFrame
            Beside each promise: the labelled "rows" that it counts; the rate "observed" on all
            of them, with the ends "low" and "high" of an interval at the rejector's `confidence`;
            the rate on the "recent" ones; and whether it is "broken". Unlike the alarm, an
            interval does not allow for being read many times.
        """
        return promise_frame(self._certificate, self._records())

    def _alarms(self) -> list[bool]:
        # A promise that is kept by rejecting cannot break, and needs none of the budget.
        n_watched = max(sum(line.certified for line in self._certificate.lines), 1)
        limit = np.log(n_watched / (1 - self._certificate.confidence))
        return [bool(watch.peak >= limit) for watch in self._watches]

    def _records(self) -> list[dict[str, Any]]:
        records, certificate = [], self._certificate
        for line, watch, alarm in zip(
            certificate.lines, self._watches, self._alarms(), strict=True
        ):
            # The interval is as wide as if every row had had the smallest chance of a label.
            overall, recent = (
                line.observed_rate(sums * watch.least_chance, certificate.confidence)
                for sums in (watch.totals, watch.recent)
            )
            records.append(
                {name: getattr(line, name) for name in ("segment", "promise", "label", "target")}
                | {"rows": watch.n_rows}
                | dict(
                    zip(("observed", "low", "high", "recent"), (*overall, recent[0]), strict=True)
                )
                | {"broken": alarm}
            )
        return records

    def _page(self) -> list[Section]:
        rates = ["observed", "low", "high", "recent"]
        rows = [
            [
                f"{record['rows']:,}",
                *(format_share(record[name]) for name in rates),
                "broken" if record["broken"] else "no alarm",
            ]
            for record in self._records()
        ]
        caption = "No promise has been shown to be broken."
        if self.broken:
            caption = "A promise is broken. Give recent labelled rows to the rejector's recertify."
        table = promise_table(self._certificate, ["rows", *rates, "status"], rows)
        return [(f"PromiseMonitor: {caption}", table)]
