"""Whether a column is distributed in a batch as it is in the reference.

Each column is cut into events, such as "missing", "at most 3.5" or "has the word 'refund'". The
events are chosen from the pooled rows, without regard to which of them are the batch. So if
nothing changed, the batch's count of each event is hypergeometric, whatever the column holds.

The columns of a batch and its reference: testing them, and mapping one onto the other.

Columns that no longer go with the others, as after a join that went wrong.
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
from sklearn_wuq._utils.schema import MOST_CODES, fit_schema
from sklearn_wuq._utils.segments import find_segments
from sklearn_wuq._utils.typing import Table
from sklearn_wuq._utils.values import to_numbers, to_text

# The cuts crowd into the tails, where a change of unit or a few wild values show first.
TAIL = np.array([0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35])
QUANTILES = np.r_[TAIL, 0.5, 1 - TAIL[::-1]]
# Single values that are tested: enough for integer codes, and for a filler such as 0 or -999.
MOST_VALUES = 20
# Values or words that occur in fewer pooled rows than this are too rare to test one by one.
FEWEST_ROWS = 5
# A new mix of the same population seldom makes an event ten times as common or as rare. A fault
# does: it fills ranges that were empty, or empties full ones. Under 2% of rows matter little.
SUPPORT_RATIO, SUPPORT_GAP = 10, 0.02
# A category or a code may simply die out, so a quarter of the rows must be gone from those.
SUPPORT_GAP_OF_CODES = 0.25

# Rows from which the kind of each column is told.
SCHEMA_ROWS = 300
# A sparse column with fewer entries is tested only for how often it has one.
FEWEST_ENTRIES = 50
# How columns go together is tested on this many rows of each side, for up to this many columns.
RELATED_ROWS, MOST_RELATED = 1000, 200

# The shares of pooled rows, farthest from what the other columns predict, that are counted.
SHARES = np.array([0.02, 0.1, 0.25, 0.5])
# Added to the correlations' diagonal, so that columns which add up to each other can be inverted.
RIDGE = 0.01


class Events(NamedTuple):
    """How often some events occur in one column."""

    in_batch: np.ndarray
    in_pool: np.ndarray
    #: Gives the words for the event at a position.
    describe: Callable[[int], str]
    #: How many of the first events are single values, such as a level or a gap.
    n_values: int = 0
    #: Whether the values are too many to be codes.
    is_continuous: bool = False


# The sign of a column whose own values are as they were.
DETACHED = "at odds with other columns"


class Change(NamedTuple):
    """The event that speaks most clearly of a change in a column."""

    #: The log of its p-value, corrected for the number of tests.
    log_p: float
    event: str
    reference_share: float
    batch_share: float
    #: Whether values fill a range that was empty, or leave one that was full, as after a fault.
    shifts_support: bool


def number_events(
    values: np.ndarray, n_batch: int, *, are_dates: bool = False, style: str = ".5g"
) -> Events:
    """Return the events of a column of numbers, whose first `n_batch` are the batch."""
    pool, batch = np.sort(values), np.sort(values[:n_batch])  # NaN sorts last.
    present = pool[: pool.searchsorted(np.nan)]
    starts = np.flatnonzero(np.concatenate([[True], present[1:] != present[:-1], [True]]))
    counts = np.diff(starts)
    recurring = np.flatnonzero(counts >= FEWEST_ROWS)
    common = recurring[np.argsort(-counts[recurring], kind="stable")[:MOST_VALUES]]
    cuts = np.unique(present[(QUANTILES * len(present)).astype(int)]) if len(present) else present
    single = np.concatenate([[np.nan], present[starts[common]]])

    def count(ordered: np.ndarray) -> np.ndarray:
        equal = ordered.searchsorted(single, "right") - ordered.searchsorted(single)
        above = ordered.searchsorted(np.nan) - ordered.searchsorted(cuts, "right")
        return np.concatenate([equal, ordered.searchsorted(cuts), above])

    def show(value: float) -> str:
        return str(np.datetime64(int(value), "s")) if are_dates else format(value, style)

    def describe(event: int) -> str:
        if event < len(single):
            return f"equal to {show(single[event])}" if event else "missing"
        side, cut = divmod(event - len(single), len(cuts))
        return f"{['below', 'above'][side]} {show(cuts[cut])}"

    return Events(count(batch), count(pool), describe, len(single), len(counts) > MOST_CODES)


def category_events(codes: np.ndarray, levels: list[Any], n_batch: int) -> Events:
    """Return the events of a column of positions in `levels`, where None stands for missing."""
    pool = np.bincount(codes, minlength=len(levels))
    batch = np.bincount(codes[:n_batch], minlength=len(levels))
    common, rare = np.flatnonzero(pool >= FEWEST_ROWS), pool < FEWEST_ROWS

    def describe(event: int) -> str:
        if event == len(common):
            return "a rare or new value"
        return "missing" if (level := levels[common[event]]) is None else f"equal to {level!r}"

    in_batch, in_pool = (np.r_[counts[common], counts[rare].sum()] for counts in (batch, pool))
    return Events(in_batch, in_pool, describe, len(common))


def split_words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def common_words(texts: list[set[str]], start: int = 0) -> tuple[dict[str, int], np.ndarray]:
    """Count the words that are common from `start` on, and give each text's share of others."""
    counts = Counter(word for text in texts[start:] for word in text)
    common = {word: counts[word] for word in sorted(counts) if counts[word] >= FEWEST_ROWS}
    rare = [sum(word not in common for word in text) / len(text) if text else 1 for text in texts]
    return common, np.array(rare, dtype=float)


def text_events(texts: list[set[str]], n_batch: int) -> Events:
    """Return the events of texts: each common word, their length, and their share of rare words."""
    pool, rarity = common_words(texts)
    words, batch = list(pool), Counter(word for text in texts[:n_batch] for word in text)
    by_length = number_events(np.array([len(text) for text in texts], dtype=float), n_batch)
    by_rarity = number_events(rarity, n_batch, style=".0%")

    def describe(event: int) -> str:
        if event < len(words):
            return f"has the word {words[event]!r}"
        if (event := event - len(words)) < len(by_length.in_pool):
            return f"number of words {by_length.describe(event)}"
        return f"share of rare words {by_rarity.describe(event - len(by_length.in_pool))}"

    return Events(
        np.r_[[batch[word] for word in words], by_length.in_batch, by_rarity.in_batch],
        np.r_[[pool[word] for word in words], by_length.in_pool, by_rarity.in_pool],
        describe,
    )


def find_changes(
    columns: dict[int, Events], n_batch: int, n_reference: int, level: float
) -> dict[int, Change]:
    """Return the columns that changed. If none did, any is returned with at most chance `level`."""
    sizes = np.array([len(events.in_pool) for events in columns.values()])
    in_batch = np.concatenate([events.in_batch for events in columns.values()])
    in_pool = np.concatenate([events.in_pool for events in columns.values()])
    log_p = log_tail(in_batch, in_pool, n_batch, n_reference)
    # Bonferroni's correction, for two tails, a column's events, and the columns.
    log_p += np.log(2 * len(columns) * np.repeat(sizes, sizes))
    now, before = in_batch / n_batch, (in_pool - in_batch) / n_reference
    is_continuous = np.repeat([events.is_continuous for events in columns.values()], sizes)
    is_emptied = (before > SUPPORT_RATIO * now) | (1 - before > SUPPORT_RATIO * (1 - now))
    is_emptied &= abs(now - before) > np.where(is_continuous, SUPPORT_GAP, SUPPORT_GAP_OF_CODES)
    shifts_support = is_emptied | ((now > SUPPORT_RATIO * before) & (now - before > SUPPORT_GAP))
    changes = {}
    for (position, events), stop, size in zip(columns.items(), sizes.cumsum(), sizes, strict=True):
        certain = stop - size + np.flatnonzero(log_p[stop - size : stop] <= np.log(level))
        if len(certain):
            # What has grown reads more easily than what has shrunk, but for a value that is gone.
            is_gone = (now[certain] == 0) & (certain < stop - size + events.n_values)
            has_shrunk = (now[certain] < before[certain]) & ~is_gone
            best = certain[np.lexsort([~is_gone, log_p[certain].round(6), has_shrunk])[0]]
            changes[position] = Change(
                float(log_p[certain].min()),
                events.describe(int(best - stop + size)),
                float(before[best]),
                float(now[best]),
                bool(shifts_support[certain].any()),
            )
    return changes


def log_tail(
    in_batch: np.ndarray, in_pool: np.ndarray, n_batch: int, n_reference: int
) -> np.ndarray:
    """Bound the log of the hypergeometric tail, on the side of the mean where the count lies.

    The terms of a tail fall faster than a geometric series, whose sum is nearly exact far out.
    SciPy's own sum is too slow for thousands of events.
    """
    n_pool = n_batch + n_reference
    is_high = in_batch * float(n_pool) >= in_pool * float(n_batch)
    k = np.where(is_high, in_batch, n_batch - in_batch).astype(float)
    total = np.where(is_high, in_pool, n_pool - in_pool)

    def log_choose(n: np.ndarray | int, r: np.ndarray | int) -> np.ndarray:
        return np.asarray(gammaln(n + 1) - gammaln(r + 1) - gammaln(n - r + 1))

    log_first = log_choose(n_batch, k) + log_choose(n_reference, total - k)
    ratio = (total - k) * (n_batch - k) / ((k + 1) * (n_reference - total + k + 1))
    return np.asarray(log_first - log_choose(n_pool, total) - np.log1p(-ratio))


@dataclass
class PooledColumns:
    """The columns of a pool whose first `n_batch` rows are the batch."""

    pool: Any
    #: The pool as a table whose columns are quick to take.
    table: Table
    n_batch: int
    n_reference: int
    #: The positions of the columns that are no plain numbers.
    categorical: set[int] = field(default_factory=set)
    text: set[int] = field(default_factory=set)
    dates: set[int] = field(default_factory=set)

    def changes(self, level: float, rng: np.random.RandomState) -> dict[int, Change]:
        """Return the columns that changed. If none did, the chance of any is at most `level`."""
        sizes = self.n_batch, self.n_reference
        if sparse.issparse(self.table):
            return find_changes(self._sparse_events(), *sizes, level)
        positions = range(self.table.shape[1])
        changes = find_changes({j: self._events(j) for j in positions}, *sizes, level / 2)
        steady = sorted(set(positions) - self.categorical - self.text - set(changes))
        if 1 < len(steady) <= MOST_RELATED:
            batch, reference = (subsample_rows(n, RELATED_ROWS, rng) for n in sizes)
            rows = np.r_[batch, self.n_batch + reference]
            numbers = np.array([self.numbers(position)[rows] for position in steady]).T
            changes |= find_detached(numbers, steady, len(batch), level / 2)
        return changes

    def donors(
        self, position: int, neighbours: np.ndarray, rng: np.random.RandomState
    ) -> np.ndarray:
        """Return, for each row of the batch, the row of the pool whose cell it should have.

        The cells are then distributed as in the reference, by as small a change as possible. A
        cell that says nothing comes from the row's neighbour, a reference row that is like it.
        """
        if position in self.text:
            _, rarity = common_words(self._texts(position), self.n_batch)
            return _match_shares((4 * rarity).astype(np.intp), neighbours, rng)
        if position in self.categorical:
            return _match_shares(self.categories(position)[0], neighbours, rng)
        values = self.numbers(position)
        is_present = ~np.isnan(values)
        donors = _match_shares(is_present.astype(np.intp), neighbours, rng)
        kept = rng.permutation(np.flatnonzero((donors < self.n_batch) & is_present[: self.n_batch]))
        targets = self.n_batch + np.flatnonzero(is_present[self.n_batch :])
        places = (np.arange(len(kept)) + 0.5) * len(targets) / max(len(kept), 1)
        by_rank = targets[values[targets].argsort()][places.astype(int)]
        donors[kept[np.lexsort([values[neighbours[kept]], values[kept]])]] = by_rank
        return donors

    def _sparse_events(self) -> dict[int, Events]:
        in_pool, in_batch = self.table.getnnz(axis=0), self.table[: self.n_batch].getnnz(axis=0)
        return {
            j: self._events(j)
            if in_pool[j] >= FEWEST_ENTRIES
            else Events(in_batch[j : j + 1], in_pool[j : j + 1], lambda _: "not zero")
            for j in np.flatnonzero(in_pool >= min(FEWEST_ROWS, in_pool.max())).tolist()
        }

    def _events(self, position: int) -> Events:
        if position in self.text:
            return text_events(self._texts(position), self.n_batch)
        if position in self.categorical:
            return category_events(*self.categories(position), self.n_batch)
        return number_events(self.numbers(position), self.n_batch, are_dates=position in self.dates)

    def numbers(self, position: int) -> np.ndarray:
        """Return a column as numbers, with NaN for a gap."""
        if sparse.issparse(self.table):
            values = np.zeros(self.table.shape[0])
            stored = slice(*self.table.indptr[position : position + 2])
            values[self.table.indices[stored]] = self.table.data[stored]
        else:
            values = to_numbers(column_at(self.table, position))
        with np.errstate(over="ignore"):
            rounded = values.astype(np.float32).astype(float)
        # If one side has been through float32, the digits that it lost are no change.
        is_exact = (rounded == values) | np.isnan(values)
        is_single = is_exact[: self.n_batch].all() or is_exact[self.n_batch :].all()
        return rounded if is_single and position not in self.dates else values

    def categories(self, position: int) -> tuple[np.ndarray, list[Any]]:
        """Return a column as positions among its levels, and the levels."""
        levels, codes = find_segments([column_at(self.table, position)], self.table.shape[0])
        return codes, levels

    def _texts(self, position: int) -> list[set[str]]:
        return [split_words(to_text(cell)) for cell in column_at(self.table, position)]


def pool_columns(pool: Any, n_batch: int, rng: np.random.RandomState) -> PooledColumns:
    """Tell the kinds of the columns of a pool whose first `n_batch` rows are the batch."""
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


def _match_shares(
    codes: np.ndarray, neighbours: np.ndarray, rng: np.random.RandomState
) -> np.ndarray:
    """Give the surplus rows of each code a reference row of a code that falls short."""
    n_batch = len(neighbours)
    batch, reference = codes[:n_batch], codes[n_batch:]
    now, before = (np.bincount(c, minlength=codes.max() + 1) / len(c) for c in (batch, reference))
    donors = np.arange(n_batch)
    moves = rng.rand(n_batch) * now[batch] > before[batch]
    if moves.any():
        wanted = np.maximum(1 - now[reference] / before[reference], 0)
        drawn = n_batch + rng.choice(len(reference), moves.sum(), p=wanted / wanted.sum())
        donors[moves] = np.where(wanted[neighbours[moves] - n_batch] > 0, neighbours[moves], drawn)
    return donors


def find_detached(
    numbers: np.ndarray, positions: list[int], n_batch: int, level: float
) -> dict[int, Change]:
    """Return the columns that a linear model of the others predicts worse in the batch.

    The model is fitted on the pooled rows, so the test is exact. One detached column spoils the
    prediction of its partners, so the clearest is taken out before the others are tested again.
    """
    profile, cells = fit_profile(numbers)
    points, positions = scale(fit_points(profile, cells)(cells)), list(positions)
    products = points.T @ points / len(points) + RIDGE * np.eye(len(positions))
    found: dict[int, Change] = {}
    while len(positions) > 1:
        residuals = abs(np.linalg.solve(products, np.eye(len(products))) @ points.T).round(9)
        cuts = np.sort(residuals)[:, (-SHARES * len(points)).astype(int) - 1]
        is_far = residuals[:, None] > cuts[..., None]
        in_batch, in_pool = is_far[..., :n_batch].sum(axis=2), is_far.sum(axis=2)
        events = {
            place: Events(*counts, lambda _: DETACHED)
            for place, counts in enumerate(zip(in_batch, in_pool, strict=True))
        }
        changes = find_changes(events, n_batch, len(points) - n_batch, level)
        worse = [j for j, change in changes.items() if change.batch_share > change.reference_share]
        if not worse:
            break
        place = min(worse, key=lambda j: changes[j].log_p)
        found[positions.pop(place)] = changes[place]._replace(shifts_support=True)
        points = np.delete(points, place, axis=1)
        products = np.delete(np.delete(products, place, axis=0), place, axis=1)
    return found
