"""The range of ordinary values in a column of numbers."""

from typing import NamedTuple

import numpy as np

# A model learns nothing about a kind of cell, such as a gap, from fewer rows than this.
FEW_CELLS = 5
# Whole numbers fill their range evenly if their distribution function is this close to a line.
UNEVENNESS = 0.15


class Range(NamedTuple):
    """The fences between which a column's values are ordinary, and the values that it had."""

    low: float = -np.inf
    high: float = np.inf
    #: The fences that it would have without its least value, and without its greatest.
    inner_low: float = -np.inf
    inner_high: float = np.inf
    least: float = np.nan
    greatest: float = np.nan
    #: Whether it may go on growing, as times, years and serial numbers do.
    is_growing: bool = False


def find_range(numbers: np.ndarray, is_time: bool, is_complete: bool) -> Range:
    """Judge each side on its own scale: a large amount is then no fault, while an age of -1 is.

    Unless the numbers are all that the model was trained on, a single value says nothing.
    """
    values = np.sort(numbers[np.isfinite(numbers)])
    if not len(values):
        return Range()
    middle = values[len(values) // 2]
    below, above = middle - values[values < middle][::-1], values[values > middle] - middle
    fences = []
    for end in (None, -1):
        low, high = middle - _reach(below[:end]), middle + _reach(above[:end])
        if low == high and not is_complete:
            low, high = -np.inf, np.inf
        # The margin lets the same values pass in float32.
        fences.append((low - 1e-6 * abs(low), high + 1e-6 * abs(high)))
    ceiling = np.inf if is_time else _ceiling_of_counter(values)
    (low, high), (inner_low, inner_high) = fences
    high, inner_high = max(high, ceiling), max(inner_high, ceiling)
    return Range(low, high, inner_low, inner_high, values[0], values[-1], ceiling > -np.inf)


def far_sides(ranges: list[Range], sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a sample's least and greatest value in each column, where other rows lie far beyond.

    That is twice as far from its middle. Elsewhere, and above growing columns, they are infinite.
    """
    low, high = np.full(len(ranges), -np.inf), np.full(len(ranges), np.inf)
    for place, (known, numbers) in enumerate(zip(ranges, sample.T, strict=True)):
        if len(values := numbers[np.isfinite(numbers)]):
            first, middle, last = np.quantile(values, [0, 0.5, 1], method="lower")
            if first - known.least > middle - first:
                low[place] = first
            if known.greatest - last > last - middle and not known.is_growing:
                high[place] = last
    return low, high


def _reach(deviations: np.ndarray) -> float:
    """Extend rising deviations past the last, the more so the further that is from the median.

    Even values get a tenth more, normal ones as much again, and amounts ten times as much or more.
    Few values leave more open.
    """
    if not len(deviations):
        return 0.0
    median, last = np.log(deviations[[len(deviations) // 2, -1]])
    return float(np.exp(min(last + (last - median) ** 2 / 3 + FEW_CELLS / len(deviations), 700)))


def _ceiling_of_counter(values: np.ndarray) -> float:
    """Return how far sorted values may count on, or minus infinity if they are no counter's.

    Whole numbers that recur far less than chance would have them are serial numbers, which have no
    end. Others that fill their range evenly, as years do, may go on for as long again.
    """
    if (np.floor(values) < values).any() or max(-values[0], values[-1]) > 2**63:
        return -np.inf
    n_rows, span = len(values), values[-1] - values[0] + 1
    lasts = np.flatnonzero(np.r_[values[1:] > values[:-1], True])
    repeats_by_chance = n_rows + span * np.expm1(-n_rows / span)
    if repeats_by_chance > FEW_CELLS * (n_rows - len(lasts) + 1):
        return np.inf
    line = (values[lasts] - values[0] + 1) / span
    is_even = len(lasts) > 2 and np.abs((lasts + 1) / n_rows - line).max() < UNEVENNESS
    return values[-1] + span if is_even else -np.inf
