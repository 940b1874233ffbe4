"""Two-sample tests of each column of a batch against the reference, by Fisher's exact test.

The batch and the reference are stacked into a pool, with the batch first. Each column is cut into
events, such as "missing", "below 3.5" or "has the word 'refund'". The events are chosen from the
pooled rows, without regard to which of them are the batch. So if nothing changed, the batch's count
of each event is hypergeometric, whatever the column holds. Bonferroni's correction over both tails,
the events and the columns bounds the chance of any false alarm.

A column may also keep its distribution and land in the wrong rows, as after a join that went wrong.
Such a column is called detached. It is found by the same test, applied to the size of its residuals
in a linear regression on the other columns.
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammaln
from sklearn.preprocessing import scale

from sklearn_wuq._utils.containers import (
    as_table,
    column_at,
    count_rows,
    is_table,
    subsample_rows,
    take_rows,
)
from sklearn_wuq._utils.points import fit_points
from sklearn_wuq._utils.profile import fit_profile
from sklearn_wuq._utils.schema import MOST_NUMERIC_LEVELS, fit_schema
from sklearn_wuq._utils.segments import find_segments
from sklearn_wuq._utils.typing import Table
from sklearn_wuq._utils.values import to_numbers, to_text

# The quantiles of the pool at which a numeric column is cut. They crowd into the tails, where a
# change of unit or a few wild values show first.
LOWER_QUANTILES = np.array([0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35])
QUANTILES = np.r_[LOWER_QUANTILES, 0.5, 1 - LOWER_QUANTILES[::-1]]
# So many of a numeric column's commonest values are events of their own. That is enough for integer
# codes, and for a filler such as 0 or -999.
MOST_VALUES = 20
# Values or words that occur in fewer pooled rows than this are too rare to test one by one.
FEWEST_ROWS = 5
# A sparse column with fewer entries than this is tested only for how often it has one, which needs
# no dense copy of it.
FEWEST_ENTRIES = 50
# The kind of each column (number, category, text or date) is inferred from a sample of this size.
SCHEMA_ROWS = 300

# A change shifts a column's support if it makes an event this many times as common or as rare. A
# new mix of the same population seldom does so. A fault does: it fills ranges that were empty, or
# empties full ones.
SUPPORT_RATIO = 10
# The event's share of the rows must also move by this much, as under 2% of rows matter little.
SUPPORT_GAP = 0.02
# A category or a code may simply die out, so a quarter of the rows must be gone from those.
SUPPORT_GAP_OF_CODES = 0.25

# The search for detached columns takes this many rows of each side, and is skipped beyond this many
# columns. Both bound its cost, as it inverts the columns' correlation matrix in each round.
DETACHED_ROWS, MOST_DETACHED_COLUMNS = 1000, 200
# Its events are that a row's residual is among the largest 2%, 10%, 25% or 50% of the pool's. So it
# sees both a few rows that are far off and many that are a little off.
RESIDUAL_SHARES = np.array([0.02, 0.1, 0.25, 0.5])
# Added to the diagonal of the correlation matrix, so that collinear columns leave it invertible.
RIDGE = 0.01
# How a report describes the change of a detached column.
DETACHED = "at odds with other columns"


class EventCounts(NamedTuple):
    """How often each of the events of one column occurs. Events may overlap."""

    #: Shape (n_events,): the number of rows with each event, in the batch and in the whole pool.
    in_batch: np.ndarray
    in_pool: np.ndarray
    #: Takes an event's position, and returns it in words.
    describe: Callable[[int], str]
    #: How many of the first events are single values, such as a category or a missing cell.
    n_values: int = 0
    #: Whether the column has too many distinct values for them to be codes.
    is_continuous: bool = False


class ColumnChange(NamedTuple):
    """The evidence that a column has changed, with the event that shows it most clearly."""

    #: The log of the column's smallest p-value, corrected for the number of tests.
    log_p: float
    #: The event in words, and the share of rows that have it on each side.
    event: str
    reference_share: float
    batch_share: float
    #: Whether values fill a range that was empty, or leave one that was full, as after a fault.
    shifts_support: bool


@dataclass
class PooledColumns:
    """The pooled rows of a batch and its reference, read column by column.

    The first `n_batch` rows are the batch, and the other `n_reference` are the reference.
    """

    #: The pool as the model takes it.
    pool: Table
    #: The same as a table whose columns are quick to take. A sparse one is in CSC format.
    table: Table
    n_batch: int
    n_reference: int
    #: The positions of the columns that are not plain numbers, by kind.
    categorical: set[int] = field(default_factory=set)
    text: set[int] = field(default_factory=set)
    dates: set[int] = field(default_factory=set)

    def find_changes(self, alpha: float, rng: np.random.RandomState) -> dict[int, ColumnChange]:
        """Test all columns, and return those that changed, by position.

        If none did, the chance that any is returned is at most `alpha`. In a dense table, half of
        that goes to the columns' own distributions, and half to the search for detached columns.
        """
        sizes = self.n_batch, self.n_reference
        if sparse.issparse(self.table):
            return significant_changes(self._sparse_events(), *sizes, alpha)
        positions = range(self.table.shape[1])
        changes = significant_changes({j: self._events(j) for j in positions}, *sizes, alpha / 2)

        unchanged_numeric = sorted(set(positions) - self.categorical - self.text - set(changes))
        if 1 < len(unchanged_numeric) <= MOST_DETACHED_COLUMNS:
            batch_rows = subsample_rows(self.n_batch, DETACHED_ROWS, rng)
            reference_rows = subsample_rows(self.n_reference, DETACHED_ROWS, rng)
            rows = np.r_[batch_rows, self.n_batch + reference_rows]
            numbers = np.array([self.numbers(j)[rows] for j in unchanged_numeric]).T
            changes |= _find_detached(numbers, unchanged_numeric, len(batch_rows), alpha / 2)
        return changes

    def reference_rows(self) -> Table:
        """Return the reference, in the same container as the batch."""
        return take_rows(self.pool, slice(self.n_batch, None))

    def numbers(self, position: int) -> np.ndarray:
        """Return a column as numbers, with NaN for a missing cell."""
        if sparse.issparse(self.table):
            values = np.zeros(self.table.shape[0])
            entries = slice(*self.table.indptr[position : position + 2])
            values[self.table.indices[entries]] = self.table.data[entries]
        else:
            values = to_numbers(column_at(self.table, position))

        # If one side has been through float32, the digits that it lost are no change. Then both
        # sides are rounded alike.
        with np.errstate(over="ignore"):
            rounded = values.astype(np.float32).astype(float)
        fits_float32 = (rounded == values) | np.isnan(values)
        was_rounded = fits_float32[: self.n_batch].all() or fits_float32[self.n_batch :].all()
        return rounded if was_rounded and position not in self.dates else values

    def categories(self, position: int) -> tuple[np.ndarray, list[Any]]:
        """Return a column as positions among its distinct values, and those values."""
        levels, codes = find_segments([column_at(self.table, position)], self.table.shape[0])
        return codes, levels

    def words(self, position: int) -> list[set[str]]:
        """Return a column of texts as sets of words, in lower case."""
        cells = column_at(self.table, position)
        return [set(re.findall(r"\w+", to_text(cell).lower())) for cell in cells]

    def _events(self, position: int) -> EventCounts:
        """Count the events that suit the kind of this column."""
        if position in self.text:
            return _text_events(self.words(position), self.n_batch)
        if position in self.categorical:
            return _category_events(*self.categories(position), self.n_batch)
        return number_events(self.numbers(position), self.n_batch, are_dates=position in self.dates)

    def _sparse_events(self) -> dict[int, EventCounts]:
        """Count the events of each column of a sparse table that has enough entries to test."""
        in_pool = self.table.getnnz(axis=0)
        in_batch = self.table[: self.n_batch].getnnz(axis=0)
        events = {}
        # If all columns are nearly empty, the fullest are taken, so that there is one to test.
        for j in np.flatnonzero(in_pool >= min(FEWEST_ROWS, in_pool.max())).tolist():
            if in_pool[j] >= FEWEST_ENTRIES:
                events[j] = self._events(j)
            else:
                events[j] = EventCounts(in_batch[[j]], in_pool[[j]], lambda _: "not zero")
        return events


def pool_columns(pool: Table, n_batch: int, rng: np.random.RandomState) -> PooledColumns:
    """Infer the kind of each column of a pool whose first `n_batch` rows are the batch."""
    sizes = n_batch, count_rows(pool) - n_batch
    if sparse.issparse(pool):
        table = sparse.csc_matrix(pool, dtype=np.float64)
        table.eliminate_zeros()
        return PooledColumns(pool, table, *sizes)
    if not is_table(pool):
        return PooledColumns(pool, np.array(pool, dtype=object)[:, None], *sizes, text={0})
    schema = fit_schema(take_rows(pool, subsample_rows(sum(sizes), SCHEMA_ROWS, rng)))
    table = as_table(pool)
    dates = {j for j in schema.temporal.tolist() if column_at(table, j).dtype.kind == "M"}
    return PooledColumns(pool, table, *sizes, set(schema.categorical), set(schema.text), dates)


def number_events(
    values: np.ndarray, n_batch: int, *, are_dates: bool = False, style: str = ".5g"
) -> EventCounts:
    """Count the events of a column of numbers, whose first `n_batch` are the batch.

    In order, the events are: missing, equal to each common value, below each cut, and above each
    cut. `style` is the format in which a description shows a number.
    """
    pool, batch = np.sort(values), np.sort(values[:n_batch])  # NaN sorts last.
    present = pool[: pool.searchsorted(np.nan)]
    run_starts = np.flatnonzero(np.concatenate([[True], present[1:] != present[:-1], [True]]))
    run_lengths = np.diff(run_starts)  # How often each distinct value occurs.
    recurring = np.flatnonzero(run_lengths >= FEWEST_ROWS)
    commonest = recurring[np.argsort(-run_lengths[recurring], kind="stable")[:MOST_VALUES]]
    single_values = np.concatenate([[np.nan], present[run_starts[commonest]]])
    cuts = np.unique(present[(QUANTILES * len(present)).astype(int)]) if len(present) else present

    def count(ordered: np.ndarray) -> np.ndarray:
        equal = ordered.searchsorted(single_values, "right") - ordered.searchsorted(single_values)
        below = ordered.searchsorted(cuts)
        above = ordered.searchsorted(np.nan) - ordered.searchsorted(cuts, "right")
        return np.concatenate([equal, below, above])

    def show(value: float) -> str:
        return str(np.datetime64(int(value), "s")) if are_dates else format(value, style)

    def describe(event: int) -> str:
        if event < len(single_values):
            return f"equal to {show(single_values[event])}" if event else "missing"
        side, cut = divmod(event - len(single_values), len(cuts))
        return f"{['below', 'above'][side]} {show(cuts[cut])}"

    is_continuous = len(run_lengths) > MOST_NUMERIC_LEVELS
    return EventCounts(count(batch), count(pool), describe, len(single_values), is_continuous)


def _category_events(codes: np.ndarray, levels: list[Any], n_batch: int) -> EventCounts:
    """Count the events of a categorical column: each common level, and last all rare ones as one.

    `codes` are positions in `levels`, among which None stands for a missing cell.
    """
    pool = np.bincount(codes, minlength=len(levels))
    batch = np.bincount(codes[:n_batch], minlength=len(levels))
    is_rare = pool < FEWEST_ROWS
    common = np.flatnonzero(~is_rare)

    def describe(event: int) -> str:
        if event == len(common):
            return "a rare or new value"
        level = levels[common[event]]
        return "missing" if level is None else f"equal to {level!r}"

    in_batch, in_pool = (np.r_[counts[common], counts[is_rare].sum()] for counts in (batch, pool))
    return EventCounts(in_batch, in_pool, describe, len(common))


def _text_events(texts: list[set[str]], n_batch: int) -> EventCounts:
    """Count the events of a column of texts, each given as its set of words.

    In order, the events are: having each common word, those of the number of distinct words, and
    those of the share of rare words.
    """
    pool, rare_shares = common_words(texts)
    words = list(pool)
    batch = Counter(word for text in texts[:n_batch] for word in text)
    by_length = number_events(np.array([len(text) for text in texts], dtype=float), n_batch)
    by_rarity = number_events(rare_shares, n_batch, style=".0%")

    def describe(event: int) -> str:
        if event < len(words):
            return f"has the word {words[event]!r}"
        event -= len(words)
        if event < len(by_length.in_pool):
            return f"number of words {by_length.describe(event)}"
        return f"share of rare words {by_rarity.describe(event - len(by_length.in_pool))}"

    return EventCounts(
        np.r_[[batch[word] for word in words], by_length.in_batch, by_rarity.in_batch],
        np.r_[[pool[word] for word in words], by_length.in_pool, by_rarity.in_pool],
        describe,
    )


def common_words(texts: list[set[str]], start: int = 0) -> tuple[dict[str, int], np.ndarray]:
    """Return the common words with their numbers of texts, and each text's share of other words.

    Only `texts[start:]` decide which words are common. An empty text has the share 1.
    """
    counts = Counter(word for text in texts[start:] for word in text)
    common = {word: counts[word] for word in sorted(counts) if counts[word] >= FEWEST_ROWS}
    rare = [sum(word not in common for word in text) / len(text) if text else 1 for text in texts]
    return common, np.array(rare, dtype=float)


def significant_changes(
    columns: dict[int, EventCounts], n_batch: int, n_reference: int, alpha: float
) -> dict[int, ColumnChange]:
    """Test all events of these columns, and return the columns with a significant one.

    If no column changed, the chance that any is returned is at most `alpha`.
    """
    # All events are tested at once, laid end to end.
    n_events = np.array([len(events.in_pool) for events in columns.values()])
    in_batch = np.concatenate([events.in_batch for events in columns.values()])
    in_pool = np.concatenate([events.in_pool for events in columns.values()])
    log_p = log_hypergeometric_tail(in_batch, in_pool, n_batch, n_reference)
    # Bonferroni's correction, for two tails, the columns, and the events of each column.
    log_p += np.log(2 * len(columns) * np.repeat(n_events, n_events))

    batch_share = in_batch / n_batch
    reference_share = (in_pool - in_batch) / n_reference
    is_continuous = np.repeat([events.is_continuous for events in columns.values()], n_events)
    shifts_support = _shifts_support(reference_share, batch_share, is_continuous)

    changes = {}
    starts = n_events.cumsum() - n_events
    for (position, events), start, size in zip(columns.items(), starts, n_events, strict=True):
        significant = start + np.flatnonzero(log_p[start : start + size] <= np.log(alpha))
        if not len(significant):
            continue
        # Choose the event to show. One that has grown reads more easily than one that has shrunk,
        # unless that is a single value which is gone. Among those, the smallest p-value wins.
        is_gone = (batch_share[significant] == 0) & (significant < start + events.n_values)
        has_shrunk = (batch_share[significant] < reference_share[significant]) & ~is_gone
        clearest = significant[np.lexsort([~is_gone, log_p[significant].round(6), has_shrunk])[0]]
        changes[position] = ColumnChange(
            log_p=float(log_p[significant].min()),
            event=events.describe(int(clearest - start)),
            reference_share=float(reference_share[clearest]),
            batch_share=float(batch_share[clearest]),
            shifts_support=bool(shifts_support[significant].any()),
        )
    return changes


def log_hypergeometric_tail(
    in_batch: np.ndarray, in_pool: np.ndarray, n_batch: int, n_reference: int
) -> np.ndarray:
    """Return an upper bound on the log of each event's one-sided p-value in Fisher's exact test.

    The tail is that on the side of the mean where the batch's count lies. Its terms fall faster
    than the geometric series through its first two, so it is at most `first / (1 - ratio)`. That is
    nearly exact far out, and SciPy's own sum is too slow for thousands of events.
    """
    n_pool = n_batch + n_reference
    # The lower tail of an event is the upper tail of its complement.
    is_high = in_batch * float(n_pool) >= in_pool * float(n_batch)
    k = np.where(is_high, in_batch, n_batch - in_batch).astype(float)
    total = np.where(is_high, in_pool, n_pool - in_pool)

    def log_choose(n: np.ndarray | int, r: np.ndarray | int) -> np.ndarray:
        return np.asarray(gammaln(n + 1) - gammaln(r + 1) - gammaln(n - r + 1))

    log_first = (
        log_choose(n_batch, k) + log_choose(n_reference, total - k) - log_choose(n_pool, total)
    )
    ratio = (total - k) * (n_batch - k) / ((k + 1) * (n_reference - total + k + 1))
    return np.asarray(log_first - np.log1p(-ratio))


def _shifts_support(
    reference_share: np.ndarray, batch_share: np.ndarray, is_continuous: np.ndarray
) -> np.ndarray:
    """Tell for each event whether the batch fills an empty range, or empties a full one."""
    growth = batch_share - reference_share
    is_filled = (batch_share > SUPPORT_RATIO * reference_share) & (growth > SUPPORT_GAP)
    # The range that was emptied may be the event, or its complement.
    is_emptied = reference_share > SUPPORT_RATIO * batch_share
    is_emptied |= 1 - reference_share > SUPPORT_RATIO * (1 - batch_share)
    is_emptied &= abs(growth) > np.where(is_continuous, SUPPORT_GAP, SUPPORT_GAP_OF_CODES)
    return np.asarray(is_filled | is_emptied)


def _find_detached(
    numbers: np.ndarray, positions: list[int], n_batch: int, alpha: float
) -> dict[int, ColumnChange]:
    """Return the columns that a ridge regression on the others predicts worse in the batch.

    `numbers` has shape (row, column), and `positions` are those columns' positions in the table.
    The regressions are fitted on the pooled rows, so the test stays exact. One detached column
    spoils the prediction of its partners, so the clearest is taken out before the others are tested
    again.
    """
    profile, cells = fit_profile(numbers)
    points = scale(fit_points(profile, cells)(cells))
    remaining = list(positions)
    correlations = points.T @ points / len(points) + RIDGE * np.eye(len(remaining))
    detached: dict[int, ColumnChange] = {}
    while len(remaining) > 1:
        # Up to a factor, a row of the precision matrix gives the residuals of one column's
        # regression on the others.
        precision = np.linalg.solve(correlations, np.eye(len(correlations)))
        residuals = abs(precision @ points.T).round(9)  # (column, row)
        cuts = np.sort(residuals)[:, (-RESIDUAL_SHARES * len(points)).astype(int) - 1]
        is_large = residuals[:, None] > cuts[..., None]  # (column, cut, row)
        in_batch, in_pool = is_large[..., :n_batch].sum(axis=2), is_large.sum(axis=2)
        events = {
            j: EventCounts(in_batch[j], in_pool[j], lambda _: DETACHED)
            for j in range(len(remaining))
        }
        changes = significant_changes(events, n_batch, len(points) - n_batch, alpha)
        worse = [j for j, change in changes.items() if change.batch_share > change.reference_share]
        if not worse:
            break
        clearest = min(worse, key=lambda j: changes[j].log_p)
        # Its cells say nothing about their rows, so it is treated as a fault.
        detached[remaining.pop(clearest)] = changes[clearest]._replace(shifts_support=True)
        points = np.delete(points, clearest, axis=1)
        correlations = np.delete(np.delete(correlations, clearest, axis=0), clearest, axis=1)
    return detached
