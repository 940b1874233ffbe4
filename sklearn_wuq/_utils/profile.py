"""The range of ordinary values in a column of numbers.

What is ordinary in each column of a table, and which cells are not.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sklearn_wuq._utils.containers import count_rows
from sklearn_wuq._utils.schema import MISSING, UNSEEN, Cells, Schema, fit_schema
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Table
from sklearn_wuq._utils.values import to_text

# A model learns nothing about a kind of cell, such as a gap, from fewer rows than this.
FEW_CELLS = 5
# Whole numbers fill their range evenly if their distribution function is this close to a line.
UNEVENNESS = 0.15

# Where more than this share of the rows bring a new level, that is what the column is like.
OFTEN_NEW = 0.05
# With more numeric columns than this, mostly zero, a table is a bag of words or of indicators.
WIDE = 256
# A large table is read about so many cells at a time.
CELLS_AT_ONCE = 2**22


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


@stored
@dataclass
class ColumnProfile:
    """The kinds of a table's columns, and the cells that are ordinary in each."""

    #: Reads the columns that are described one by one.
    schema: Schema
    #: Reads the numeric columns of a wide table that is mostly zero, if it is one.
    bag: Schema | None
    #: A number that the model reads as missing, or NaN.
    marker: float
    #: For each numeric column, the fences between which values are ordinary.
    low: np.ndarray
    high: np.ndarray
    #: For each numeric and then each categorical column, whether a gap is ordinary.
    may_be_missing: np.ndarray
    #: For each categorical column, whether a new level is.
    may_be_new: np.ndarray
    #: In a row with more gaps than this, none of them is.
    most_gaps: float
    #: Shape (2, class, numeric column): wider fences, for the rows that a model puts in each class.
    class_fences: np.ndarray | None = None
    #: Whether the model may have been trained on other rows than these too.
    may_know_more: bool = False
    #: For each numeric and then each categorical column, whether it had any gap at all.
    had_gaps: np.ndarray | None = None

    def read(self, X: Table) -> Cells:
        """Return the cells of some rows."""
        return _without_marker(self.schema.read(X), self.marker)

    def odd_cells(self, cells: Cells, guesses: np.ndarray) -> np.ndarray:
        """Return a mask of the cells that are not ordinary: the numbers, then the categories."""
        is_odd = (cells.numbers < self.low) | (cells.numbers > self.high)
        if self.class_fences is not None and is_odd.any():
            low, high = self.class_fences[:, guesses]
            is_odd &= (cells.numbers < low) | (cells.numbers > high)
        if cells.codes.shape[1]:
            is_odd = np.hstack([is_odd, (cells.codes == UNSEEN) & ~self.may_be_new])
        if (is_gap := find_gaps(cells)).any():
            has_many = is_gap.sum(axis=1, keepdims=True) > self.most_gaps
            is_odd |= is_gap & (has_many | ~self.may_be_missing)
        return is_odd

    def may_be_known(self, cells: Cells, is_odd: np.ndarray) -> np.ndarray:
        """Tell which rows have an odd cell that the model may have met in training."""
        if self.may_know_more or self.had_gaps is None:
            return np.full(len(is_odd), self.may_know_more)
        is_rare_gap = find_gaps(cells) & self.had_gaps & ~self.may_be_missing
        return np.asarray((is_odd[:, : len(self.had_gaps)] & is_rare_gap).any(axis=1))


class Survey(NamedTuple):
    """A table's profile, with what else fitting needs to know of all its rows."""

    profile: ColumnProfile
    #: The profile that each of the rows would meet, had it been left out.
    left_out: ColumnProfile
    #: For each categorical column, the codes of the levels that rest on a single row.
    single_levels: list[np.ndarray]
    #: That of each numeric column.
    ranges: list[Range]

    def odd_if_new(self, cells: Cells, guesses: np.ndarray) -> np.ndarray:
        """Return the odd cells that some of the table's own rows would have, if they were new."""
        codes = cells.codes.copy()
        for column, single in zip(codes.T, self.single_levels, strict=True):
            column[np.isin(column, single)] = UNSEEN
        return self.left_out.odd_cells(cells._replace(codes=codes), guesses)


def fit_profile(X: Table, *, ignored: Sequence[int] = ()) -> tuple[ColumnProfile, Cells]:
    """Return the profile of a table, and its cells."""
    profile = survey_table(X, ignored=ignored).profile
    return profile, profile.read(X)


def survey_table(
    X: Table,
    *,
    text: Sequence[int] = (),
    ignored: Sequence[int] = (),
    levels: Mapping[int, np.ndarray] | None = None,
    marker: float = np.nan,
    is_complete: bool = True,
    counts: np.ndarray | None = None,
) -> Survey:
    """Find what is ordinary in each column. The order of the rows does not matter.

    The columns at the positions `text` are read as text, and those in `levels` as categories that
    have at least those levels. Unless the table `is_complete`, the model was trained on other
    rows, and may know rare cells that these rows lack. `counts` says how often each row occurred.
    """
    levels, n_rows = levels or {}, count_rows(X)
    counts = np.ones(n_rows) if counts is None else counts
    schema = fit_schema(X, text, levels)
    schema, bag = _set_bag_apart(schema.select(np.setdiff1d(range(schema.n_columns), ignored)), X)

    ranges, n_gaps, gaps_in_row = [], [], np.zeros(n_rows)
    may_be_new, single_levels = [], []
    for part, cells in _by_columns(schema, X):
        is_gap = find_gaps(cells := _without_marker(cells, marker))
        n_gaps += (counts @ is_gap).tolist()
        gaps_in_row += is_gap.sum(axis=1)
        for position, numbers in zip(part.numeric, cells.numbers.T, strict=True):
            ranges.append(find_range(numbers, position in schema.temporal, is_complete))
        for position, names, codes in zip(
            part.categorical, part.levels, cells.codes.T, strict=True
        ):
            single = np.flatnonzero(np.bincount(codes[codes >= 0], counts[codes >= 0]) == 1)
            # The share of rows whose level occurs once estimates how often a new one will come.
            new_rate = (len(single) + counts[codes == UNSEEN].sum()) / counts.sum()
            listed = set() if is_complete else set(map(to_text, levels.get(position, ())))
            may_be_new.append(new_rate > OFTEN_NEW or not (is_complete or listed))
            single_levels.append(single[[names[code] not in listed for code in single]])

    # Among few rows, one gap already shows that gaps are common.
    fewest = min(FEW_CELLS, max(n_rows / 100, 1)) if is_complete else 1
    low, high, inner_low, inner_high = np.reshape([each[:4] for each in ranges], (-1, 4)).T.copy()
    profile = ColumnProfile(
        schema,
        bag,
        marker,
        low,
        high,
        may_be_missing=np.array(n_gaps) >= fewest,
        may_be_new=np.array(may_be_new, dtype=bool),
        most_gaps=(gaps_in_row.max() + len(n_gaps)) / 2,
        had_gaps=np.array(n_gaps) > 0,
    )
    left_out = replace(
        profile, low=inner_low, high=inner_high, may_be_missing=np.array(n_gaps) >= fewest + 1
    )
    return Survey(profile, left_out, single_levels, ranges)


def fences_by_class(
    profile: ColumnProfile, numbers: np.ndarray, labels: np.ndarray, n_classes: int
) -> np.ndarray:
    """Widen the fences for each class, the more so the fewer its rows and the further out they lie.

    A model that was trained on other rows knows more of a rare class than these few show.
    """
    fences = np.tile(np.array([profile.low, profile.high])[:, None], (1, n_classes, 1))
    for place in np.flatnonzero(np.isfinite(profile.low)):
        is_finite = np.isfinite(numbers[:, place])
        values, own = numbers[is_finite, place], labels[is_finite]
        middle, sizes = np.median(values), np.bincount(own, minlength=n_classes)
        deviations = np.abs(values - middle)
        spreads = np.bincount(own, deviations / (deviations.mean() or 1), n_classes)
        widening = FEW_CELLS * (spreads + 1) / (sizes + 1) / (sizes + 0.5)
        with np.errstate(over="ignore"):
            fences[:, :, place] += widening * (fences[:, :, place] - middle)
    return fences


def filled_cells(bag: Schema, X: Table) -> sparse.csr_array:
    """Return which cells of a bag's columns are not zero, as ones in the table's own shape."""
    if sparse.issparse(X):
        return sparse.csr_array(X != 0, dtype=np.float64)
    rows, places = np.nonzero(bag.read(X).numbers)
    shape = np.shape(X)[0], bag.n_columns
    return sparse.csr_array((np.ones(len(rows)), (rows, bag.numeric[places])), shape)


def _by_columns(schema: Schema, X: Table) -> Iterator[tuple[Schema, Cells]]:
    """Read a few columns at a time, to bound the memory: the numbers, and then the categories."""
    positions, size = np.r_[schema.numeric, schema.categorical], 1 + CELLS_AT_ONCE // count_rows(X)
    for start in range(0, len(positions), size):
        part = schema.select(positions[start : start + size])
        yield part, part.read(X)


def _set_bag_apart(schema: Schema, X: Table) -> tuple[Schema, Schema | None]:
    """Leave the columns of a wide table that are mostly zero to its bag, in any container."""
    if len(schema.numeric) <= WIDE:
        return schema, None
    if sparse.issparse(X):
        filled = np.ravel(filled_cells(schema, X).mean(axis=0))[schema.numeric]
    else:
        parts = _by_columns(schema.select(schema.numeric), X)
        filled = np.concatenate([(cells.numbers != 0).mean(axis=0) for _, cells in parts])
    if filled.mean() > 0.1:
        return schema, None
    kept = np.r_[schema.numeric[filled > 0.5], schema.categorical, schema.text]
    return schema.select(kept), schema.select(schema.numeric)


def find_gaps(cells: Cells) -> np.ndarray:
    """Return a mask of the missing cells: the numbers, then the categories."""
    return np.hstack([np.isnan(cells.numbers), cells.codes == MISSING])


def _without_marker(cells: Cells, marker: float) -> Cells:
    if np.isnan(marker):
        return cells
    return cells._replace(numbers=np.where(cells.numbers == marker, np.nan, cells.numbers))
