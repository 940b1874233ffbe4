"""The columns of a batch and its reference: testing them, and mapping one onto the other."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_wuq._tables._column_kinds import fit_schema
from sklearn_wuq._tables._frames import as_table, column_at, is_table
from sklearn_wuq._tables._rows import count_rows, some_rows, take_rows
from sklearn_wuq._tables._segments import find_segments
from sklearn_wuq._tables._values import to_numbers, to_text
from sklearn_wuq.inspection._drift._column_tests import (
    FEWEST_ROWS,
    Change,
    Events,
    category_events,
    common_words,
    find_changes,
    number_events,
    split_words,
    text_events,
)
from sklearn_wuq.inspection._drift._dependence import find_detached

# Rows from which the kind of each column is told.
SCHEMA_ROWS = 300
# A sparse column with fewer entries is tested only for how often it has one.
FEWEST_ENTRIES = 50
# How columns go together is tested on this many rows of each side, for up to this many columns.
RELATED_ROWS, MOST_RELATED = 1000, 200


@dataclass
class PooledColumns:
    """The columns of a pool whose first `n_batch` rows are the batch."""

    pool: Any
    #: The pool as a table whose columns are quick to take.
    table: Any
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
            batch, reference = (some_rows(n, RELATED_ROWS, rng) for n in sizes)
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
    schema = fit_schema(take_rows(pool, some_rows(sum(sizes), SCHEMA_ROWS, rng)))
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
