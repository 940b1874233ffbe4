"""Watching a rejector's promises as labels come in."""

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_wuq._fitting._nesting import check_all_labelled, last_step, reach
from sklearn_wuq._fitting._outputs import check_method
from sklearn_wuq._labels._checks import check_labels
from sklearn_wuq._labels._comparing import find_errors, positions_in
from sklearn_wuq._labels._sampling import Sampling, read_sampling
from sklearn_wuq._printing._cells import format_share
from sklearn_wuq._printing._pages import Section, printable
from sklearn_wuq._tables._rows import count_rows
from sklearn_wuq.rejection._betting import BettingTest
from sklearn_wuq.rejection._certificate import promise_frame, promise_table
from sklearn_wuq.rejection._chances import SampledRows
from sklearn_wuq.rejection._completeness import check_complete

if TYPE_CHECKING:
    import pandas as pd

# A monitor gets many updates, so it refuses only those that chance could hardly ever explain.
REFUSAL_LEVEL = 1e-6
# Small first updates may each be plausible, and together still lack a kind of row. If the chance of
# that is below this, a smaller chance of a label has yet to show itself, and bets do not count.
WAITING_LEVEL = 1e-3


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

    #: The smallest chance of a label in any update, which may explain why one lacks spot checks.
    _smallest_chance = 1.0
    #: For each kind of row, the log of the chance that all updates would lack it, as they do.
    _log_chances: np.ndarray | float = 0.0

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
        self._watches = [BettingTest(line.allowed) for line in last.certificate_.lines]

    def update(
        self,
        X: Any,
        y: Any,
        *,
        label_probability: Any,
        min_label_probability: float | None = None,
        groups: Any = None,
    ) -> Self:
        """Take in all the labels of one period, in any order. Give each row once.

        A period may be as short as one row. A review queue without its spot checks is refused.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            The labelled rows, answered and rejected.
        y : array-like of shape (n_samples,)
            Their true labels.
        label_probability : float or array-like of shape (n_samples,)
            The chance with which each of these rows was chosen for labelling, such as 1 for a
            rejected row and 0.1 for a spot check. Give 1 for a plain random sample. It may depend
            on the row or on its true label.
        min_label_probability : float, default=None
            The smallest chance that any row of the period could have had. By default it is read
            from the latest thousand labels. Give it if the rows with that chance may be missing
            from those, as when updates are small and spot checks rare.
        groups : array-like of shape (n_samples,), default=None
            Rows that depend on each other, as in :meth:`RejectionClassifier.fit`. All rows of a
            group must be labelled, and come in one update. A rejector that was certified with
            groups needs them.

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
        self._certificate.check_groups_given(groups)
        sampling = read_sampling(len(y), label_probability, groups, min_label_probability)
        sampling.check_whole_groups()
        last, X = reach(self.rejector, X)
        check_all_labelled(last.estimator_, y)
        found = last.assess(X, ())
        wrong, accepted = find_errors(y, found.labels), last.accept(X, found)
        segment, said = last.read_segments(X), positions_in(last.classes_, found.labels)
        smallest = sampling.declared_minimum or min(self._smallest_chance, sampling.chance.min())
        log_chances = self._check_complete(last, sampling, segment, said, accepted, smallest)
        log_chances = log_chances + self._log_chances

        given = segment, found.labels, accepted, wrong, lambda label: y == label
        observed = list(self._certificate.observe(*given))
        sampled = SampledRows(sampling, said, positions_in(last.classes_, y), found.proba)
        weights, units = sampling.weights(per_group=self._certificate.per_group), sampling.units
        sized = self._sized_watches(sampled, y, segment, [counted for counted, _ in observed])
        watches = [
            watch.after(fails[rows], weights[rows], units[rows])
            for watch, (rows, fails) in zip(sized, observed, strict=True)
        ]
        if log_chances.min() < np.log(WAITING_LEVEL):
            watches = [each.restarted() if each.n_until_settled else each for each in watches]
        if any(np.greater(self._alarms(self._watches), self._alarms(watches))):
            warnings.warn(
                "An alarm is withdrawn: this update shows that the earlier bets were sized for too "
                "large a chance of a label, or for too small a group. If rows have unequal "
                "chances, give the smallest as min_label_probability from the first update on.",
                UserWarning,
                stacklevel=2,
            )
        self._watches, self._log_chances = watches, log_chances
        self._smallest_chance = float(smallest)
        return self

    def _check_complete(
        self,
        rejector: Any,
        sampling: Sampling,
        segment: np.ndarray,
        said: np.ndarray,
        accepted: np.ndarray,
        smallest: float,
    ) -> np.ndarray:
        promised = {line.promise for line in self._certificate.lines if line.certified}
        return check_complete(
            sampling,
            segment,
            said,
            accepted,
            answer_shares=rejector._rule.answer_shares,
            needs_every_label=promised != {"precision"},
            needs_rejected="recall" in promised,
            smallest_chance=smallest,
            level=REFUSAL_LEVEL,
        )

    def _sized_watches(
        self, sampled: SampledRows, y: np.ndarray, segment: np.ndarray, counted: list[np.ndarray]
    ) -> Iterator[BettingTest]:
        """Yield each test with its bets sized for the rows that its promise could have counted."""
        certificate, sampling = self._certificate, sampled.sampling
        # Where each row counts in full, a group weighs as much as one row with a smaller chance.
        largest = 1 if certificate.per_group else int(np.bincount(sampling.units).max())
        is_declared = sampling.declared_minimum is not None and largest == 1
        positions = certificate.segment_positions()
        for line, position, watch, rows in zip(
            certificate.lines, positions, self._watches, counted, strict=True
        ):
            in_segment, is_recall = segment == position, line.promise == "recall"
            region = in_segment if is_recall else rows
            if not region.any():
                yield watch
                continue
            of_class = y == line.label if is_recall else np.ones(len(y), dtype=bool)
            smallest = sampled.smallest_chance(in_segment, region, of_class) / largest
            yield watch.sized_for(smallest, int(region.sum()), is_declared=is_declared)

    @property
    def broken(self) -> bool:
        """Whether any promise has been shown to be broken.

        It stays True, unless :meth:`update` warns that an early alarm is withdrawn.
        """
        return any(self._alarms(self._watches))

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

    def _alarms(self, watches: list[BettingTest]) -> list[bool]:
        # A promise that is kept by rejecting cannot break, and needs none of the budget.
        n_watched = max(sum(line.certified for line in self._certificate.lines), 1)
        limit = np.log(n_watched / (1 - self._certificate.confidence))
        return [bool(watch.peak >= limit) for watch in watches]

    def _records(self) -> list[dict[str, Any]]:
        records, certificate = [], self._certificate
        for line, watch, alarm in zip(
            certificate.lines, self._watches, self._alarms(self._watches), strict=True
        ):
            # The interval is as wide as if every row had had the smallest chance of a label.
            scale = watch.n_effective / watch.totals.sum() if watch.n_rows else 1
            overall, recent = (
                line.observed_rate(sums * scale, certificate.confidence)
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
