"""A running test of one error rate, which may be read after every period. It knows no model.

It bets that the rate is above its limit. While it is not, the bets are fair at best, so by Ville's
inequality the chance that a capital of 1 ever reaches c is at most 1 / c. docs/deployment.md has
the proof.

Watching a rejector's promises as labels come in.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import logsumexp
from sklearn.utils.validation import check_is_fitted

from sklearn_wuq._rejection.certificate import promise_frame, promise_table
from sklearn_wuq._rejection.sampling import SampledRows, check_complete
from sklearn_wuq._utils.containers import count_rows
from sklearn_wuq._utils.labels import check_labels, find_errors, positions_in
from sklearn_wuq._utils.nesting import (
    check_all_labelled,
    check_method,
    last_step,
    last_step_and_features,
)
from sklearn_wuq._utils.printing import Section, format_share, printable
from sklearn_wuq._utils.sampling import Sampling, read_sampling
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Labels, Table

if TYPE_CHECKING:
    import pandas as pd

# Three bets are on the odds of an error being these multiples of those allowed.
ODDS = np.array([1.3, 2, 4])
# A fourth loses this share of its capital on a right row with the smallest chance of a label, and
# no other loses more. It is the one that gains where such rows are rare.
LARGEST_LOSS = 0.75
SHARES = np.array([2, 2, 2, 1]) / 7
# The rate may rise at any time, so each period starts betting with a part of the capital that is
# left. In units of the errors that the limit allows, a quarter has started after this many, and the
# rest follows ever more slowly, so that the delay of an alarm grows with the logarithm of the time.
PATIENCE = 50
# The recent rate forgets rows over as many as would hold this many allowed errors.
MEMORY = 20
# Unless it is declared, the smallest chance of the sampling plan is taken to show itself in every
# stretch of this many labels.
WINDOW = 1000

# A monitor gets many updates, so it refuses only those that chance could hardly ever explain.
REFUSAL_LEVEL = 1e-6
# Small first updates may each be plausible, and together still lack a kind of row. If the chance of
# that is below this, a smaller chance of a label has yet to show itself, and bets do not count.
WAITING_LEVEL = 1e-3


@stored
@dataclass
class SmallestChance:
    """The smallest chance of a label among the latest `WINDOW` labels or more."""

    value: float = 1.0
    #: The number of labels since it was last seen, and the smallest chance among those.
    age: int = 0
    successor: float = 1.0

    def after(self, smallest: float, n_labels: int) -> "SmallestChance":
        """Return the state after some labels whose smallest chance is given."""
        if smallest <= self.value:
            return SmallestChance(smallest)
        age, successor = self.age + n_labels, min(self.successor, smallest)
        return (
            SmallestChance(self.value, age, successor)
            if age < WINDOW
            else SmallestChance(successor)
        )


@stored
@dataclass
class BettingTest:
    """What the periods so far say of a rate whose limit is `rate`."""

    rate: float
    #: The labelled rows that were counted, and the independent observations that they make.
    n_rows: int = 0
    n_units: int = 0
    #: The bets are sized for this chance.
    smallest: SmallestChance = field(default_factory=SmallestChance)
    #: The number of labels after which a smaller chance means that the plan has changed.
    n_until_settled: int = WINDOW
    #: The log of the capital that has started, for each of the bets.
    capital: np.ndarray = field(default_factory=lambda: np.full(len(SHARES), -np.inf))
    #: The log of the highest total capital so far.
    peak: float = 0.0
    #: The weight of the errors and of the other rows: in all, and lately.
    totals: np.ndarray = field(default_factory=lambda: np.zeros(2))
    recent: np.ndarray = field(default_factory=lambda: np.zeros(2))
    #: The number of rows that would be left if each period's were thinned to its smallest chance.
    n_effective: float = 0.0

    def sized_for(self, smallest: float, n_labels: int, *, is_declared: bool) -> Self:
        """Return the state with its bets sized for a period that has this smallest chance."""
        if is_declared:
            return replace(self, smallest=SmallestChance(smallest), n_until_settled=0)
        test = self
        if self.n_until_settled and smallest < LARGEST_LOSS * self.smallest.value:
            # Such a row could have come at any time, and cost a bet more than its capital. So the
            # bets up to now were not fair.
            test = replace(self.restarted(), n_effective=self.totals.sum() * smallest)
        return replace(
            test,
            smallest=self.smallest.after(smallest, n_labels),
            n_until_settled=max(self.n_until_settled - n_labels, 0),
        )

    def restarted(self) -> Self:
        """Return the state without the evidence so far."""
        return replace(self, capital=np.full_like(self.capital, -np.inf), peak=0.0)

    def after(self, errors: np.ndarray, weights: np.ndarray, units: np.ndarray) -> Self:
        """Return the state after one period's counted rows, in any order.

        The `weights` of the rows that share one of the `units` sum to at most one over the
        smallest chance.
        """
        if not len(errors):
            return self
        scale, unit = self.smallest.value, np.unique(units, return_inverse=True)[1]
        excess = np.bincount(unit, scale * weights * (errors - self.rate))
        # At the first three stakes, an excess of one row multiplies the capital by its likelihood
        # ratio.
        stakes = np.r_[(ODDS - 1) / (1 + self.rate * (ODDS - 1)), LARGEST_LOSS / self.rate]
        growth = np.log1p(stakes[:, None] * excess).sum(axis=1)
        times = self.n_units + np.array([0, len(excess)])
        waiting, left = 1 / np.log(np.e + times * self.rate / PATIENCE)
        capital = np.logaddexp(self.capital, np.log((waiting - left) * SHARES)) + growth
        counts = np.array([errors, ~errors]) * weights
        return replace(
            self,
            n_rows=self.n_rows + len(errors),
            n_units=int(times[1]),
            capital=capital,
            peak=max(self.peak, float(logsumexp(np.r_[capital, np.log(left)]))),
            totals=self.totals + counts.sum(axis=1),
            recent=self._recent_after(counts, scale * weights * self.rate / MEMORY),
            n_effective=self.n_effective + scale * float(weights.sum()),
        )

    def _recent_after(self, counts: np.ndarray, durations: np.ndarray) -> np.ndarray:
        """Let earlier rows fade over the period, and its own as much as they would on average."""
        period = durations.sum()
        faded = counts.sum(axis=1) * -np.expm1(-period) / period
        return np.asarray(self.recent * np.exp(-period) + faded)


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

    def __init__(self, rejector: Estimator) -> None:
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
        X: Table,
        y: Labels,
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
        last, X = last_step_and_features(self.rejector, X)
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
        rejector: Estimator,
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
