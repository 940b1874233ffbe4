"""A running test of one error rate, which may be read after every period. It knows no model.

It bets that the rate is above its limit. While it is not, the bets are fair at best, so by Ville's
inequality the chance that a capital of 1 ever reaches c is at most 1 / c. docs/deployment.md has
the proof.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.special import logsumexp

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
