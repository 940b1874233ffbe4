"""Anytime-valid monitoring of a rejector's promises, by a test martingale (testing by betting).

For each promise, `BettingTest` bets that the error rate is above its limit r. A labelled row with
the chance c of a label, and with e = 1 for an error and 0 otherwise, multiplies a bet's capital by

    1 + s * (m / c) * (e - r),

where s is the size of the bet and m is the smallest chance of a label. While the promise holds, the
bets are fair at best, so the capital is a non-negative supermartingale. By Ville's inequality, the
chance that a capital of 1 ever reaches x is at most 1 / x, however often it is read. The capital is
a mixture over four sizes of bet and over the periods at which betting starts, so that a late change
is noticed too.

`PromiseMonitor` runs one such test for each line of a certificate. With L certified promises, it
raises the alarm at a capital of L / (1 - confidence), which is Bonferroni's correction.
docs/deployment.md has the proof.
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

# Three bets are likelihood ratios for the odds of an error being these multiples of the odds that
# are allowed. They span a slight, a clear and a gross breach.
ODDS_RATIOS = np.array([1.3, 2, 4])
# A fourth loses this share of its capital on a right row with the smallest chance of a label, and
# no other loses more. It is the one that gains where such rows are rare.
LARGEST_LOSS = 0.75
# How the capital is divided among the four bets. They sum to 1.
BET_SHARES = np.array([2, 2, 2, 1]) / 7
# The rate may rise at any time, so each period starts betting with a part of the capital that is
# left. In units of the errors that the limit allows, a quarter has started after this many, and the
# rest follows ever more slowly, so that the delay of an alarm grows with the logarithm of the time.
PATIENCE = 50
# The "recent" rate is an exponentially weighted mean. Its time constant is the number of rows in
# which the limit allows this many errors, so that it rests on enough errors whatever the limit.
MEMORY = 20
# Unless it is declared, the smallest chance of the sampling plan is taken to show itself in every
# stretch of this many labels.
WINDOW = 1000

# The significance level at which an update is refused for lacking a kind of row. A monitor gets
# many updates, so it refuses only those that chance could hardly ever explain.
REFUSAL_LEVEL = 1e-6
# Small first updates may each be plausible, and together still lack a kind of row. If the chance of
# that is below this, a smaller chance of a label has yet to show itself, and bets do not count.
WAITING_LEVEL = 1e-3


@stored
@dataclass
class SmallestChance:
    """A running minimum: the smallest chance of a label among the latest `WINDOW` labels or more.

    It keeps no list of them. A value that has not been seen for `WINDOW` labels gives way to the
    smallest one since.
    """

    value: float = 1.0
    #: The number of labels since it was last seen, and the smallest chance among those.
    age: int = 0
    successor: float = 1.0

    def after(self, smallest: float, n_labels: int) -> "SmallestChance":
        """Return the state after some labels whose smallest chance is given."""
        if smallest <= self.value:
            return SmallestChance(smallest)
        age = self.age + n_labels
        successor = min(self.successor, smallest)
        if age < WINDOW:
            return SmallestChance(self.value, age, successor)
        return SmallestChance(successor)


@stored
@dataclass
class BettingTest:
    """The state of a test martingale for the null hypothesis that an error rate is at most `rate`.

    It also keeps the counts from which the observed rates are printed. It knows no model, and its
    methods return a new state, so that an update which is refused leaves no trace.
    """

    rate: float
    #: The labelled rows that were counted, and the independent observations that they make.
    n_rows: int = 0
    n_units: int = 0
    #: The smallest chance of a label, m, for which the bets are sized.
    smallest: SmallestChance = field(default_factory=SmallestChance)
    #: The labels left of the first `WINDOW`. Within those, a clearly smaller chance voids the bets
    #: so far. After them, it means that the sampling plan has changed.
    n_until_settled: int = WINDOW
    #: The log of the capital that has started, for each of the bets.
    capital: np.ndarray = field(default_factory=lambda: np.full(len(BET_SHARES), -np.inf))
    #: The log of the highest total capital so far, which decides the alarm.
    peak: float = 0.0
    #: The weight of the errors and of the other rows: in all, and with older rows faded out.
    totals: np.ndarray = field(default_factory=lambda: np.zeros(2))
    recent: np.ndarray = field(default_factory=lambda: np.zeros(2))
    #: The number of rows that would be left if each period's were thinned to its smallest chance.
    n_effective: float = 0.0

    def sized_for(self, smallest: float, n_labels: int, *, is_declared: bool) -> Self:
        """Return the state with its bets sized for a period that has this smallest chance.

        The period has `n_labels` labels. A chance that the user has declared is taken at once, and
        any other goes into the running minimum.
        """
        if is_declared:
            return replace(self, smallest=SmallestChance(smallest), n_until_settled=0)
        test = self
        if self.n_until_settled and smallest < LARGEST_LOSS * self.smallest.value:
            # Such a row could have come at any time, and cost a bet more than its capital. So the
            # bets so far were not fair.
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
        """Return the state after betting on one period's counted rows, in any order.

        For each row, `errors` tells whether it is one, `weights` holds its inverse-probability
        weight, and `units` numbers the independent observation that it belongs to. The weights
        within a unit sum to at most one over the smallest chance.
        """
        if not len(errors):
            return self
        smallest = self.smallest.value

        # 1. Each unit's excess of errors over the limit. It is at least -rate.
        unit = np.unique(units, return_inverse=True)[1]
        excess = np.bincount(unit, smallest * weights * (errors - self.rate))

        # 2. The log of each bet's growth. At the first three sizes, the excess of one row
        # multiplies the capital by its likelihood ratio.
        ratio_sizes = (ODDS_RATIOS - 1) / (1 + self.rate * (ODDS_RATIOS - 1))
        bet_sizes = np.r_[ratio_sizes, LARGEST_LOSS / self.rate]
        growth = np.log1p(bet_sizes[:, None] * excess).sum(axis=1)

        # 3. A part of the capital that is still in reserve starts betting in this period.
        times = self.n_units + np.array([0, len(excess)])
        reserve_before, reserve = 1 / np.log(np.e + times * self.rate / PATIENCE)
        started = np.log((reserve_before - reserve) * BET_SHARES)
        capital = np.logaddexp(self.capital, started) + growth

        counts = np.array([errors, ~errors]) * weights
        return replace(
            self,
            n_rows=self.n_rows + len(errors),
            n_units=int(times[1]),
            capital=capital,
            peak=max(self.peak, float(logsumexp(np.r_[capital, np.log(reserve)]))),
            totals=self.totals + counts.sum(axis=1),
            recent=self._recent_after(counts, smallest * weights * self.rate / MEMORY),
            n_effective=self.n_effective + smallest * float(weights.sum()),
        )

    def _recent_after(self, counts: np.ndarray, durations: np.ndarray) -> np.ndarray:
        """Return `recent` after a period, by exponential forgetting.

        `counts` holds each row's weight as an error and as a right row, as (2, row). `durations`
        holds the time that each row takes, in time constants. The period's own rows fade as much as
        they would on average, so their order does not matter.
        """
        period = durations.sum()
        faded = counts.sum(axis=1) * -np.expm1(-period) / period
        return np.asarray(self.recent * np.exp(-period) + faded)


@printable(align_left=False)
class PromiseMonitor:
    """Sequential test of whether a rejector's promises still hold, as labels come in.

    Give each period's labelled rows to :meth:`update`, and then read `broken` or print the monitor.
    After an alarm, call :meth:`RejectionClassifier.recertify` and start a new monitor.

    The test is anytime-valid: however often it is read, the chance that it ever raises a false
    alarm is at most ``1 - confidence``, for all promises together. It is a test martingale, which
    bets on each error rate being above its limit. It keeps a few numbers for each promise, and no
    rows.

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

    The labels change their meaning, so that sevens and eights are filed as nines:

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
        last = last_step(rejector)
        check_method(last, "recertify", "RejectionClassifier")
        check_is_fitted(last)
        if last.certificate_ is None:
            raise ValueError(
                "This rejector has no certified promise to watch. Set risk, precision or recall, "
                "and call its fit or recertify."
            )
        self._certificate = last.certificate_
        # One test for each line of the certificate.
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
        # 1. Check the rejector, the labels and their chances.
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

        # 2. Find what the rejector does with these rows.
        assessment = last.assess(X, ())
        wrong = find_errors(y, assessment.labels)
        accepted = last.accept(X, assessment)
        segment = last.read_segments(X)
        predicted = positions_in(last.classes_, assessment.labels)

        # 3. Refuse a period that lacks a whole kind of row.
        smallest = sampling.declared_minimum or min(self._smallest_chance, sampling.chance.min())
        log_chances = self._check_complete(last, sampling, segment, predicted, accepted, smallest)
        log_chances = log_chances + self._log_chances

        # 4. Size each promise's bets, and settle them on the rows that it counts.
        given = segment, assessment.labels, accepted, wrong, lambda label: y == label
        observed = list(self._certificate.observe(*given))
        sampled = SampledRows(sampling, predicted, positions_in(last.classes_, y), assessment.proba)
        weights = sampling.weights(per_group=self._certificate.per_group)
        units = sampling.units
        sized = self._sized_tests(sampled, y, segment, [counted for counted, _ in observed])
        tests = [
            test.after(fails[rows], weights[rows], units[rows])
            for test, (rows, fails) in zip(sized, observed, strict=True)
        ]

        # 5. Early bets do not count while all updates together lack a kind of row.
        if log_chances.min() < np.log(WAITING_LEVEL):
            tests = [each.restarted() if each.n_until_settled else each for each in tests]
        if any(np.greater(self._alarms(self._watches), self._alarms(tests))):
            warnings.warn(
                "An alarm is withdrawn: this update shows that the earlier bets were sized for too "
                "large a chance of a label, or for too small a group. If rows have unequal "
                "chances, give the smallest as min_label_probability from the first update on.",
                UserWarning,
                stacklevel=2,
            )

        # 6. Only an update that has got this far changes the monitor.
        self._watches = tests
        self._log_chances = log_chances
        self._smallest_chance = float(smallest)
        return self

    def _check_complete(
        self,
        rejector: Estimator,
        sampling: Sampling,
        segment: np.ndarray,
        predicted: np.ndarray,
        accepted: np.ndarray,
        smallest: float,
    ) -> np.ndarray:
        """Run `check_complete` for the kinds of row that the certified promises count."""
        promised = {line.promise for line in self._certificate.lines if line.certified}
        return check_complete(
            sampling,
            segment,
            predicted,
            accepted,
            answer_shares=rejector._rule.answer_shares,
            needs_every_label=promised != {"precision"},
            needs_rejected="recall" in promised,
            smallest_chance=smallest,
            level=REFUSAL_LEVEL,
        )

    def _sized_tests(
        self, sampled: SampledRows, y: np.ndarray, segment: np.ndarray, counted: list[np.ndarray]
    ) -> Iterator[BettingTest]:
        """Yield each test with its bets sized for the rows that its promise could have counted."""
        certificate, sampling = self._certificate, sampled.sampling
        # Where each row counts in full, a group weighs as much as one row with a smaller chance.
        largest_group = 1 if certificate.per_group else int(np.bincount(sampling.units).max())
        is_declared = sampling.declared_minimum is not None and largest_group == 1
        positions = certificate.segment_positions()
        for line, position, test, rows in zip(
            certificate.lines, positions, self._watches, counted, strict=True
        ):
            in_segment = segment == position
            is_recall = line.promise == "recall"
            region = in_segment if is_recall else rows
            if not region.any():
                yield test
                continue
            of_class = y == line.label if is_recall else np.ones(len(y), dtype=bool)
            smallest = sampled.smallest_chance(in_segment, region, of_class) / largest_group
            yield test.sized_for(smallest, int(region.sum()), is_declared=is_declared)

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
            of them, with the ends "low" and "high" of a Clopper-Pearson interval at the rejector's
            `confidence`; the rate on the "recent" ones; and whether it is "broken". Unlike the
            alarm, an interval does not allow for being read many times.
        """
        return promise_frame(self._certificate, self._records())

    def _alarms(self, tests: list[BettingTest]) -> list[bool]:
        """Tell for each test whether its capital has ever reached the limit for an alarm."""
        # A promise that is kept by rejecting cannot break, and needs none of the budget.
        n_watched = max(sum(line.certified for line in self._certificate.lines), 1)
        limit = np.log(n_watched / (1 - self._certificate.confidence))
        return [bool(test.peak >= limit) for test in tests]

    def _records(self) -> list[dict[str, Any]]:
        """Return the figures of each promise, for the frame and for the printed table."""
        lines, confidence = self._certificate.lines, self._certificate.confidence
        records = []
        for line, test, alarm in zip(
            lines, self._watches, self._alarms(self._watches), strict=True
        ):
            # The interval is as wide as if every row had had the smallest chance of a label.
            scale = test.n_effective / test.totals.sum() if test.n_rows else 1
            observed, low, high = line.observed_rate(test.totals * scale, confidence)
            recent, _, _ = line.observed_rate(test.recent * scale, confidence)
            records.append(
                {
                    "segment": line.segment,
                    "promise": line.promise,
                    "label": line.label,
                    "target": line.target,
                    "rows": test.n_rows,
                    "observed": observed,
                    "low": low,
                    "high": high,
                    "recent": recent,
                    "broken": alarm,
                }
            )
        return records

    def _page(self) -> list[Section]:
        """Return the caption and the table that `printable` shows."""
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
