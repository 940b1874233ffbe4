"""Cells unlike any in their column: far out of range, missing, or of an unknown category."""

from typing import Any

import numpy as np

from sklearn_wuq._tables._schema import MISSING, UNSEEN
from sklearn_wuq.audit._columns import Reading
from sklearn_wuq.audit._points import centre_and_spread
from sklearn_wuq.novelty._ramp import Ramp, upper_quantile

# Overshoot, in units of a column's tail, that is still ordinary, and the most that one cell counts.
ORDINARY_OVERSHOOT, MOST_OVERSHOOT = 1.5, 6.0
# The share of ordinary rows that may pass for strange on account of their ranges.
FALSE_ALARMS = 0.003
# Gaps and new categories make a row strange in the columns where they are rarest, up to this share
# of ordinary rows in all. Elsewhere the audit has seen enough of them to know what they mean.
RARE_EVENTS = 0.005
# Where more rows than this bring a new category it surprises less, and at twice as many not at all.
OFTEN_NEW = 0.07
# From this reliance on, a surprising cell turns all of a row's doubt into ignorance.
CLEAR_RELIANCE = 0.25
# In a column that the model does not rely on, an odd cell turns this share of doubt into ignorance.
UNUSED_SHARE = 0.5


class OddCells:
    """Each odd cell makes a row unfamiliar, and strange as far as the model relies on it."""

    def __init__(
        self, reading: Reading, reliance: np.ndarray, coded: dict[int, Any], halves: np.ndarray
    ) -> None:
        """`coded` holds the known values of numeric columns that stand for categories."""
        numbers, codes = reading.numbers, reading.codes
        self.reliance = reliance[: numbers.shape[1] + codes.shape[1]]
        self.squares, self.clear = self.reliance**2, CLEAR_RELIANCE
        self.coded, self.unused_share, self.most = coded, UNUSED_SHARE, MOST_OVERSHOOT
        self.ranges = _ranges(numbers)
        # Each half of the rows stands in for new rows against the other.
        overshoots = [
            self._overshoot(numbers[half], _ranges(numbers[~half])) for half in (halves, ~halves)
        ]
        overshoot = np.concatenate(overshoots)
        self.ramps = [
            _overshoot_ramp(overshoot @ squares)
            for squares in (self.squares[: numbers.shape[1]], np.ones(numbers.shape[1]))
        ]

        is_missing = np.hstack([np.isnan(numbers), codes == MISSING])
        new_rates = np.zeros(len(self.reliance))
        for column in coded:
            new_rates[column] = _share_of_singles(numbers[:, column])
        for column, levels in enumerate(codes.T, numbers.shape[1]):  # The rarest have no code.
            new_rates[column] = _share_of_singles(levels[levels >= 0]) + np.mean(levels == UNSEEN)
        rates = np.r_[is_missing.mean(axis=0), new_rates]
        order = rates.argsort(kind="stable")
        spent = (rates * np.tile(self.reliance > 0, 2))[order].cumsum()
        is_rare = (spent[order.argsort()] <= RARE_EVENTS) & (rates <= RARE_EVENTS)
        self.surprise = np.clip(2 - new_rates / OFTEN_NEW, 0, 1)
        self.rarely_missing, self.rarely_new = is_rare.reshape(2, -1)
        # A row may also miss far more than usual, in columns that each have gaps now and then.
        self.gap_weights = self.squares / (self.squares.sum() or 1)
        usual = upper_quantile(is_missing @ self.gap_weights, FALSE_ALARMS)
        self.gap_ramp = Ramp(usual + 1e-9, usual + 0.1, usual + 0.1 + max(0.9 - usual, 0.1) * 0.8)

    def shares(self, reading: Reading) -> np.ndarray:
        numbers, codes = reading.numbers, reading.codes
        n_rows, n_numbers = numbers.shape
        shares = np.zeros((2, n_rows))
        # Most rows have only ordinary cells, so one comparison is all that they pay for.
        is_within = (numbers >= self.ranges[0]) & (numbers <= self.ranges[1])
        is_unknown = np.zeros(numbers.shape, dtype=bool)
        for column, known in self.coded.items():
            is_unknown[:, column] = ~np.isin(numbers[:, column], known)
        rows = np.flatnonzero((is_unknown | ~is_within).any(axis=1) | (codes < 0).any(axis=1))
        if not len(rows):
            return shares
        numbers, codes = numbers[rows], codes[rows]
        overshoot = self._overshoot(numbers, self.ranges)
        is_missing = np.hstack([np.isnan(numbers), codes == MISSING])
        is_new = np.hstack([is_unknown[rows], codes == UNSEEN])
        is_strange = np.where(is_missing, self.rarely_missing, is_new & self.rarely_new)
        surprise = np.where(is_missing, self.rarely_missing, is_new * self.surprise)
        found = np.maximum(
            self.ramps[0](np.sqrt(overshoot @ self.squares[:n_numbers])),
            self.gap_ramp(is_missing @ self.gap_weights),
        )
        by_cells = [surprise @ self.reliance / self.clear, is_strange @ self.reliance]
        found = np.maximum(found, np.minimum(by_cells, 1))
        is_odd = is_strange.any(axis=1)
        anywhere = np.maximum(self.ramps[1](np.sqrt(overshoot.sum(axis=1)))[0], is_odd)
        found[0] = np.maximum(found[0], self.unused_share * anywhere)
        shares[:, rows] = found
        return shares

    def _overshoot(self, numbers: np.ndarray, ranges: np.ndarray) -> np.ndarray:
        """Return how far each cell is beyond its column's range, squared."""
        low, high, low_tail, high_tail = ranges
        with np.errstate(over="ignore", invalid="ignore"):
            beyond = np.fmax((low - numbers) / low_tail, (numbers - high) / high_tail)
        return np.fmin(np.fmax(beyond, 0), self.most) ** 2


def _ranges(numbers: np.ndarray) -> np.ndarray:
    """Return each column's ends, and a unit for each side: the longer a tail, the larger."""
    finite = np.where(np.isfinite(numbers), numbers, np.nan)
    ordered = np.sort(np.r_[finite, np.full((1, finite.shape[1]), np.nan)], axis=0)
    n_present = np.count_nonzero(ordered == ordered, axis=0)
    ranks = np.array(
        [0 * n_present, n_present // 50, n_present - 1 - n_present // 50, n_present - 1]
    )
    low, bulk_low, bulk_high, high = np.take_along_axis(ordered, np.maximum(ranks, 0), axis=0)
    _, spread = centre_and_spread(ordered)
    # In a constant column, anything but rounding is far out.
    least = np.fmax(spread, 1e-6 * np.abs(high) + 1e-12)
    return np.array(
        [
            low,
            high,
            np.fmax(least, (bulk_low - low) / 1.5),
            np.fmax(least, (high - bulk_high) / 1.5),
        ]
    )


def _share_of_singles(levels: np.ndarray) -> float:
    """The share of rows whose category occurs once estimates how often a new one will come."""
    return float(np.sum(np.unique(levels, return_counts=True)[1] == 1) / max(len(levels), 1))


def _overshoot_ramp(squares: np.ndarray) -> Ramp:
    ordinary = max(np.sqrt(upper_quantile(squares, 2 * FALSE_ALARMS)), ORDINARY_OVERSHOOT)
    return Ramp(ordinary / 3, ordinary, 2 * ordinary)
