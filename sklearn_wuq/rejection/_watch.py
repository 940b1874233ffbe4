"""A running test of one error rate, which may be read after every row. It knows no model.

It bets that the rate is above its limit. While it is not, the bets are fair at best, so by Ville's
inequality the chance that a capital of 1 ever reaches c is at most 1 / c.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import logsumexp

# Equal parts of the capital bet that the odds of an error are these multiples of those allowed.
ODDS = np.array([1.3, 2, 4])
# The rate may rise at any time, so each row starts betting with a part of the capital that is left.
# In units of the errors that the limit allows, a quarter has started after this many, and the
# rest follows ever more slowly, so that the delay of an alarm grows with the logarithm of the time.
PATIENCE = 50
# The recent rate forgets rows over as many as would hold this many allowed errors.
MEMORY = 20


@dataclass
class Watch:
    """What the rows so far say of a rate whose limit is `rate`."""

    rate: float
    n_rows: int = 0
    #: The smallest chance of a label so far. A row's weight is this over its own chance.
    least_chance: float = 1.0
    #: The log of the capital that has started, for each of the bets.
    capital: np.ndarray = field(default_factory=lambda: np.full(len(ODDS), -np.inf))
    #: The log of the highest total capital so far.
    peak: float = 0.0
    #: The errors and the other rows, each over its chance of a label: in all, and lately.
    totals: np.ndarray = field(default_factory=lambda: np.zeros(2))
    recent: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def after(self, errors: np.ndarray, chances: np.ndarray) -> "Watch":
        """Return the state after these rows, given in the order in which they came."""
        if not len(errors):
            return self
        least = np.minimum(np.minimum.accumulate(chances), self.least_chance)
        # The stake at which a row of weight 1 multiplies the capital by its likelihood ratio.
        stakes = ((ODDS - 1) / (1 + self.rate * (ODDS - 1)))[:, None]
        growth = np.log1p(stakes * (least / chances * (errors - self.rate)))
        times = self.n_rows + np.arange(len(errors) + 1)
        waiting = 1 / np.log(np.e + times * self.rate / PATIENCE)
        grown = growth.cumsum(axis=1)
        started = np.log(-np.diff(waiting) / len(ODDS)) - (grown - growth)
        started[:, 0] = np.logaddexp(started[:, 0], self.capital)
        capital = grown + np.logaddexp.accumulate(started, axis=1)
        # Only an error can raise the capital.
        totals = np.r_[capital[:, errors], np.log(waiting[None, 1:][:, errors])]
        peak = logsumexp(totals, axis=0).max() if errors.any() else 0

        counts = np.array([errors, 1 - errors]) / chances
        ages = (least / chances)[::-1].cumsum()[::-1] * self.rate / MEMORY
        recent = self.recent * np.exp(-ages[0]) + counts @ np.exp(-np.r_[ages[1:], 0])
        return Watch(
            self.rate,
            int(times[-1]),
            float(least[-1]),
            capital[:, -1].copy(),
            max(self.peak, float(peak)),
            self.totals + counts.sum(axis=1),
            recent,
        )
