"""Univariate outlier detection: which cells are ordinary in each column of a table.

A cell that is not ordinary is called *odd*. Each column is judged by itself, by these rules:

- A number is odd outside the column's *fences*. These lie beyond the least and the greatest known
  value, and the further beyond, the heavier the tail on that side. Times and serial numbers have no
  upper fence.
- A *gap*, which is a missing cell, is odd if the column hardly had any, or if its row has far more
  gaps than any known row.
- A new level of a category is odd unless new levels are common in the column. Their rate is the
  Good-Turing estimate: the share of rows whose level occurs only once.

`survey_table` learns these rules, and `ColumnProfile.odd_cells` applies them. A wide table that is
mostly zero, such as word counts, is called a *bag*. Its sparse columns are not judged one by one.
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

# A model learns next to nothing about a kind of cell, such as a gap, from fewer rows than this. The
# same number sets how much wider the fences are where they rest on few values.
FEW_CELLS = 5
# Whole numbers fill their range evenly if their distribution function stays this close to that of a
# uniform distribution, in the manner of the Kolmogorov-Smirnov statistic.
MOST_UNEVENNESS = 0.15
# If more than this share of the rows bring a new level, as in a column of names or identifiers, new
# levels are ordinary there. Flagging them would flag too many ordinary rows.
NEW_LEVEL_RATE = 0.05
# A table with more numeric columns than this, and mostly zeros, is taken for a bag of words or of
# indicators.
WIDE_TABLE_COLUMNS = 256
# A large table is read about this many cells at a time, which is 32 MiB of float64.
CELLS_AT_ONCE = 2**22


class Range(NamedTuple):
    """The fences of one numeric column, and the extremes of the values that it had."""

    #: The fences, between which values are ordinary.
    low: float = -np.inf
    high: float = np.inf
    #: The leave-one-out fences: the lower without the least value, the upper without the greatest.
    inner_low: float = -np.inf
    inner_high: float = np.inf
    #: The least and the greatest finite value, or NaN if there was none.
    least: float = np.nan
    greatest: float = np.nan
    #: Whether the values may go on growing, as times, years and serial numbers do.
    is_growing: bool = False


@stored
@dataclass
class ColumnProfile:
    """The kinds of a table's columns, and the fitted rules for which cells are ordinary in each.

    In arrays and masks that cover all columns, the numeric columns of `schema` come first, and then
    its categorical ones.
    """

    #: Reads the columns that are judged one by one.
    schema: Schema
    #: Reads all the numeric columns if the table is a bag. Otherwise it is None.
    bag: Schema | None
    #: A number that the model reads as missing, such as -999, or NaN if there is none.
    marker: float
    #: For each numeric column, the fences between which values are ordinary.
    low: np.ndarray
    high: np.ndarray
    #: For each column, whether a gap is ordinary.
    may_be_missing: np.ndarray
    #: For each categorical column, whether a new level is ordinary.
    may_be_new: np.ndarray
    #: In a row with more gaps than this, all gaps are odd. It lies halfway between the most that
    #: any known row had and the number of columns.
    most_gaps: float
    #: Shape (2, class, numeric column): wider lower and upper fences for the rows that the model
    #: puts in each class, from `fences_by_class`. None if the same fences hold for all.
    class_fences: np.ndarray | None = None
    #: Whether the model may have been trained on other rows besides those that were profiled.
    may_know_more: bool = False
    #: For each column, whether it had any gap at all.
    had_gaps: np.ndarray | None = None

    def read(self, X: Table) -> Cells:
        """Return the cells of some rows, with the model's marker for missing values read as NaN."""
        return _without_marker(self.schema.read(X), self.marker)

    def odd_cells(self, cells: Cells, guesses: np.ndarray) -> np.ndarray:
        """Return a (row, column) mask of the cells that are not ordinary.

        `guesses` holds the position of the model's likeliest class for each row, which selects its
        `class_fences`.
        """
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
        """Tell for each row whether the model may have met its odd cells in training.

        That holds for all rows if the model may have had other training rows. Otherwise it holds
        for a row with a gap in a column that had gaps, but too few to make them ordinary. `is_odd`
        starts with the columns that `odd_cells` gives.
        """
        if self.may_know_more or self.had_gaps is None:
            return np.full(len(is_odd), self.may_know_more)
        is_rare_gap = find_gaps(cells) & self.had_gaps & ~self.may_be_missing
        return np.asarray((is_odd[:, : len(self.had_gaps)] & is_rare_gap).any(axis=1))


class Survey(NamedTuple):
    """A table's profile, with further findings that are needed during `fit` and are not stored."""

    profile: ColumnProfile
    #: The leave-one-out profile: the rules that a row of the table would meet had it been left out.
    left_out: ColumnProfile
    #: For each categorical column, the codes of the levels that are known from a single row only.
    single_levels: list[np.ndarray]
    #: The range of each numeric column.
    ranges: list[Range]

    def odd_if_new(self, cells: Cells, guesses: np.ndarray) -> np.ndarray:
        """Return the mask of odd cells for rows of the table itself, as if each were left out.

        Rules that were learnt from a row favour it, so this is the fair estimate for new rows.
        """
        codes = cells.codes.copy()
        for column, single in zip(codes.T, self.single_levels, strict=True):
            column[np.isin(column, single)] = UNSEEN
        return self.left_out.odd_cells(cells._replace(codes=codes), guesses)


# Profiling a table


def fit_profile(X: Table, *, ignored: Sequence[int] = ()) -> tuple[ColumnProfile, Cells]:
    """Return the profile of a table, less the columns at the positions `ignored`, and its cells."""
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
    """Learn which cells are ordinary in each column. The order of the rows does not matter.

    The columns at the positions `text` are read as text, and those at `ignored` are not read.
    `levels` maps the positions of columns that must be read as categories to levels that they are
    known to have. `marker` is a number that stands for a missing value. `counts` says how often
    each row occurred.

    `is_complete` says that these are all the rows on which the model was trained. If they are not,
    it may know rare cells that these rows lack, so the rules are more lenient: a single gap makes
    gaps ordinary, and a new level is odd only in a column whose levels are listed in `levels`.
    """
    levels = levels or {}
    n_rows = count_rows(X)
    counts = np.ones(n_rows) if counts is None else counts
    schema = fit_schema(X, text, levels)
    schema, bag = _set_bag_apart(schema.select(np.setdiff1d(range(schema.n_columns), ignored)), X)

    # Collect each column's number of gaps, and its range or its rate of new levels.
    ranges, n_gaps, may_be_new, single_levels = [], [], [], []
    gaps_in_row = np.zeros(n_rows)
    for part, cells in _read_in_column_blocks(schema, X):
        cells = _without_marker(cells, marker)
        is_gap = find_gaps(cells)
        n_gaps += (counts @ is_gap).tolist()
        gaps_in_row += is_gap.sum(axis=1)
        for position, numbers in zip(part.numeric, cells.numbers.T, strict=True):
            ranges.append(find_range(numbers, position in schema.temporal, is_complete))
        for position, names, codes in zip(
            part.categorical, part.levels, cells.codes.T, strict=True
        ):
            single = np.flatnonzero(np.bincount(codes[codes >= 0], counts[codes >= 0]) == 1)
            # Good-Turing: the share of rows whose level occurs once estimates the rate of new ones.
            new_rate = (len(single) + counts[codes == UNSEEN].sum()) / counts.sum()
            listed = set() if is_complete else set(map(to_text, levels.get(position, ())))
            may_be_new.append(new_rate > NEW_LEVEL_RATE or not (is_complete or listed))
            single_levels.append(single[[names[code] not in listed for code in single]])

    # Gaps are ordinary in a column with `FEW_CELLS` of them, or with them in 1% of the rows. So
    # among few rows, one gap already shows that gaps are common.
    fewest_gaps = min(FEW_CELLS, max(n_rows / 100, 1)) if is_complete else 1
    low, high, inner_low, inner_high = np.reshape([each[:4] for each in ranges], (-1, 4)).T.copy()
    profile = ColumnProfile(
        schema,
        bag,
        marker,
        low,
        high,
        may_be_missing=np.array(n_gaps) >= fewest_gaps,
        may_be_new=np.array(may_be_new, dtype=bool),
        most_gaps=(gaps_in_row.max() + len(n_gaps)) / 2,
        had_gaps=np.array(n_gaps) > 0,
    )
    # Leaving a row out takes away its own extreme value or its own gap.
    left_out = replace(
        profile, low=inner_low, high=inner_high, may_be_missing=np.array(n_gaps) >= fewest_gaps + 1
    )
    return Survey(profile, left_out, single_levels, ranges)


def _set_bag_apart(schema: Schema, X: Table) -> tuple[Schema, Schema | None]:
    """Return the schema of the columns to judge one by one, and that of the bag, or None.

    A table is a bag if it is wide and at most a tenth of its numeric cells are non-zero, whether or
    not its container is sparse. The bag has all the numeric columns. Those that are non-zero in
    most rows are judged one by one as well.
    """
    if len(schema.numeric) <= WIDE_TABLE_COLUMNS:
        return schema, None
    if sparse.issparse(X):
        share_filled = np.ravel(nonzero_cells(schema, X).mean(axis=0))[schema.numeric]
    else:
        parts = _read_in_column_blocks(schema.select(schema.numeric), X)
        share_filled = np.concatenate([(cells.numbers != 0).mean(axis=0) for _, cells in parts])
    if share_filled.mean() > 0.1:
        return schema, None
    kept = np.r_[schema.numeric[share_filled > 0.5], schema.categorical, schema.text]
    return schema.select(kept), schema.select(schema.numeric)


def _read_in_column_blocks(schema: Schema, X: Table) -> Iterator[tuple[Schema, Cells]]:
    """Yield the schema and cells of a few columns at a time, to bound the memory.

    The numeric columns come first, and then the categorical ones.
    """
    positions = np.r_[schema.numeric, schema.categorical]
    size = 1 + CELLS_AT_ONCE // count_rows(X)
    for start in range(0, len(positions), size):
        part = schema.select(positions[start : start + size])
        yield part, part.read(X)


def _without_marker(cells: Cells, marker: float) -> Cells:
    """Return the cells with each number that equals `marker` replaced by NaN."""
    if np.isnan(marker):
        return cells
    return cells._replace(numbers=np.where(cells.numbers == marker, np.nan, cells.numbers))


def find_gaps(cells: Cells) -> np.ndarray:
    """Return a (row, column) mask of the missing cells: numeric columns, then categorical ones."""
    return np.hstack([np.isnan(cells.numbers), cells.codes == MISSING])


def nonzero_cells(bag: Schema, X: Table) -> sparse.csr_array:
    """Return a sparse matrix in the shape of `X`, with a 1 for each non-zero cell of its bag."""
    if sparse.issparse(X):
        return sparse.csr_array(X != 0, dtype=np.float64)
    rows, columns = np.nonzero(bag.read(X).numbers)
    shape = np.shape(X)[0], bag.n_columns
    return sparse.csr_array((np.ones(len(rows)), (rows, bag.numeric[columns])), shape)


# The fences of numeric columns


def find_range(numbers: np.ndarray, is_time: bool, is_complete: bool) -> Range:
    """Return the fences and extremes of one numeric column.

    Each side of the median is judged on its own scale. So a large amount of money is ordinary in a
    skewed column, while an age of -1 is not. A constant column gets no fences unless `is_complete`
    says that the model was trained on these numbers alone.
    """
    values = np.sort(numbers[np.isfinite(numbers)])
    if not len(values):
        return Range()
    median = values[len(values) // 2]
    # The distances from the median on each side, in rising order.
    below = median - values[values < median][::-1]
    above = values[values > median] - median
    fences = []
    for end in (None, -1):  # With all values, and then without the most extreme on each side.
        low, high = median - _fence_distance(below[:end]), median + _fence_distance(above[:end])
        if low == high and not is_complete:
            low, high = -np.inf, np.inf
        # The margin lets the same values pass in float32.
        fences.append((low - 1e-6 * abs(low), high + 1e-6 * abs(high)))
    ceiling = np.inf if is_time else _ceiling_of_counter(values)
    (low, high), (inner_low, inner_high) = fences
    high, inner_high = max(high, ceiling), max(inner_high, ceiling)
    return Range(low, high, inner_low, inner_high, values[0], values[-1], ceiling > -np.inf)


def _fence_distance(deviations: np.ndarray) -> float:
    """Return how far from the median a fence lies, given the sorted distances on that side.

    For n distances with the median m and the largest d, it is

        d * exp(log(d / m)^2 / 3 + FEW_CELLS / n)

    So the heavier the tail, the further the fence lies beyond the last value: by about a sixth of d
    for uniform values, by about d for normal ones, and by ten times d or more for amounts of money.
    Few values widen it further.
    """
    if not len(deviations):
        return 0.0
    log_median, log_largest = np.log(deviations[[len(deviations) // 2, -1]])
    log_distance = log_largest + (log_largest - log_median) ** 2 / 3 + FEW_CELLS / len(deviations)
    return float(np.exp(min(log_distance, 700)))  # The cap keeps exp from overflowing.


def _ceiling_of_counter(values: np.ndarray) -> float:
    """Return how far a column of sorted values may go on counting, or -inf if it is no counter.

    Whole numbers that repeat far less often than uniform draws would are serial numbers, which
    have no ceiling. Others that fill their range evenly, as years do, may go on for as long again.
    """
    if (np.floor(values) < values).any() or max(-values[0], values[-1]) > 2**63:
        return -np.inf
    n_rows = len(values)
    span = values[-1] - values[0] + 1
    # The position of the last occurrence of each distinct value.
    lasts = np.flatnonzero(np.r_[values[1:] > values[:-1], True])

    # n uniform draws among s values are expected to hit s * (1 - exp(-n / s)) distinct ones.
    repeats_by_chance = n_rows + span * np.expm1(-n_rows / span)
    if repeats_by_chance > FEW_CELLS * (n_rows - len(lasts) + 1):
        return np.inf

    uniform_cdf = (values[lasts] - values[0] + 1) / span
    empirical_cdf = (lasts + 1) / n_rows
    is_even = len(lasts) > 2 and np.abs(empirical_cdf - uniform_cdf).max() < MOST_UNEVENNESS
    return values[-1] + span if is_even else -np.inf


def fences_by_class(
    profile: ColumnProfile, numbers: np.ndarray, labels: np.ndarray, n_classes: int
) -> np.ndarray:
    """Return (2, class, numeric column) lower and upper fences, widened for each class.

    A model that was trained on other rows knows more of a rare class than the few rows here show.
    So each fence moves away from the column's median by the share FEW_CELLS * r / (n + 1/2) of its
    distance. Here n is the number of rows in the class, and r is their mean absolute deviation from
    that median relative to that of all rows, shrunk towards 1 by one pseudo-row.

    `numbers` has the shape (row, numeric column), and `labels` holds the position of each row's
    class.
    """
    fences = np.tile(np.array([profile.low, profile.high])[:, None], (1, n_classes, 1))
    for place in np.flatnonzero(np.isfinite(profile.low)):
        is_finite = np.isfinite(numbers[:, place])
        values, own_labels = numbers[is_finite, place], labels[is_finite]
        median, sizes = np.median(values), np.bincount(own_labels, minlength=n_classes)
        deviations = np.abs(values - median)
        spreads = np.bincount(own_labels, deviations / (deviations.mean() or 1), n_classes)
        widening = FEW_CELLS * (spreads + 1) / (sizes + 1) / (sizes + 0.5)
        with np.errstate(over="ignore"):
            fences[:, :, place] += widening * (fences[:, :, place] - median)
    return fences


def unreached_tails(ranges: list[Range], sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return lower and upper limits for the columns in which a sample misses a far tail.

    `sample` has the shape (row, numeric column), and `ranges` are those of the whole table. Where
    the table's extreme lies more than twice as far from the sample's median as the sample's own
    extreme does, the limit is the sample's extreme. Elsewhere, and above growing columns, it is
    infinite.
    """
    low, high = np.full(len(ranges), -np.inf), np.full(len(ranges), np.inf)
    for place, (known, numbers) in enumerate(zip(ranges, sample.T, strict=True)):
        if len(values := numbers[np.isfinite(numbers)]):
            least, median, greatest = np.quantile(values, [0, 0.5, 1], method="lower")
            if least - known.least > median - least:
                low[place] = least
            if known.greatest - greatest > greatest - median and not known.is_growing:
                high[place] = greatest
    return low, high
