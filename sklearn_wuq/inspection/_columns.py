"""The columns of a batch and its reference: testing them, and mapping one onto the other."""

from collections import Counter
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_wuq._tables._frames import as_table, column_at, is_table
from sklearn_wuq._tables._rows import count_rows, some_rows, take_rows
from sklearn_wuq._tables._schema import Schema
from sklearn_wuq._tables._values import factorize, to_numbers, to_text
from sklearn_wuq.inspection._column_tests import (
    FEWEST_ROWS,
    Change,
    Events,
    category_events,
    find_changes,
    number_events,
    split_words,
    text_events,
)
from sklearn_wuq.inspection._dependence import find_detached

# Rows from which the kind of each column is told.
SCHEMA_ROWS = 300
# A sparse column with fewer entries is tested only for how often it has one.
FEWEST_ENTRIES = 50
# How columns go together is tested on this many rows of each side, for up to this many columns.
RELATED_ROWS, MOST_RELATED = 1000, 200


class PooledColumns:
    """The columns of a pool whose first `n_batch` rows are the batch."""

    def __init__(self, pool: Any, n_batch: int, rng: np.random.RandomState) -> None:
        self.rng = rng
        self.n_batch, self.n_rows = n_batch, count_rows(pool)
        self.categorical: set[int] = set()
        self.text: set[int] = set()
        if sparse.issparse(pool):
            self.table = sparse.csc_matrix(pool, dtype=np.float64)
            self.table.eliminate_zeros()
        elif is_table(pool):
            self.table = as_table(pool)
            rows = some_rows(self.n_rows, SCHEMA_ROWS, rng)
            schema = Schema(take_rows(pool, rows))
            self.categorical, self.text = set(schema.categorical), set(schema.text)
        else:
            self.table, self.text = np.array(pool, dtype=object)[:, None], {0}

    def changes(self, level: float) -> dict[int, Change]:
        """Return the columns that changed. If none did, the chance of any is at most `level`."""
        n_reference = self.n_rows - self.n_batch
        if sparse.issparse(self.table):
            return find_changes(self._sparse_events(), self.n_batch, n_reference, level)
        positions = range(self.table.shape[1])
        events = {position: self._events(position) for position in positions}
        changes = find_changes(events, self.n_batch, n_reference, level / 2)
        steady = sorted(set(positions) - self.categorical - self.text - set(changes))
        if 1 < len(steady) <= MOST_RELATED:
            batch, reference = (
                some_rows(n, RELATED_ROWS, self.rng) for n in (self.n_batch, n_reference)
            )
            rows = np.r_[batch, self.n_batch + reference]
            numbers = np.array([self._numbers(position, rows) for position in steady]).T
            changes |= find_detached(numbers, steady, len(batch), level / 2)
        return changes

    def donors(self, position: int, twins: np.ndarray) -> np.ndarray:
        """Return, for each row of the batch, the row of the pool whose cell it should have.

        The cells are then distributed as in the reference, by as small a change as possible. A
        cell that says nothing comes from the row's twin, a reference row that is like it.
        """
        if position in self.text:
            return self._match_shares((4 * self._strangeness(position)).astype(np.intp), twins)
        if position in self.categorical:
            return self._match_shares(self._categories(position)[0], twins)
        values = self._numbers(position)
        is_present = ~np.isnan(values)
        donors = self._match_shares(is_present.astype(np.intp), twins)
        kept = self.rng.permutation(
            np.flatnonzero((donors < self.n_batch) & is_present[: self.n_batch])
        )
        targets = self.n_batch + np.flatnonzero(is_present[self.n_batch :])
        places = (np.arange(len(kept)) + 0.5) * len(targets) / max(len(kept), 1)
        by_rank = targets[values[targets].argsort()][places.astype(int)]
        donors[kept[np.lexsort([values[twins[kept]], values[kept]])]] = by_rank
        return donors

    def foreign_share(self, position: int) -> float:
        """Return about the largest share of the batch's texts that may be of a new kind.

        Such texts thin out the more familiar half of the usual ones by their own share. Counting
        the strange texts would find fewer, since many of a new kind look only a little strange.
        """
        batch, reference = np.split(self._strangeness(position), [self.n_batch])
        now, before = (np.mean(part <= np.median(reference)) for part in (batch, reference))
        return float(max(1 - now / before, 0))

    def _match_shares(self, codes: np.ndarray, twins: np.ndarray) -> np.ndarray:
        """Give the surplus rows of each code a reference row of a code that falls short."""
        batch, reference = codes[: self.n_batch], codes[self.n_batch :]
        now, before = (
            np.bincount(c, minlength=codes.max() + 1) / len(c) for c in (batch, reference)
        )
        donors = np.arange(self.n_batch)
        moves = self.rng.rand(self.n_batch) * now[batch] > before[batch]
        if moves.any():
            wanted = np.maximum(1 - now[reference] / before[reference], 0)
            drawn = self.n_batch + self.rng.choice(
                len(reference), moves.sum(), p=wanted / wanted.sum()
            )
            donors[moves] = np.where(wanted[twins[moves] - self.n_batch] > 0, twins[moves], drawn)
        return donors

    def _sparse_events(self) -> dict[int, Events]:
        in_pool, in_batch = self.table.getnnz(axis=0), self.table[: self.n_batch].getnnz(axis=0)
        return {
            j: self._events(j)
            if in_pool[j] >= FEWEST_ENTRIES
            else Events(in_batch[j : j + 1], in_pool[j : j + 1], lambda _: "not zero")
            for j in np.flatnonzero(in_pool >= min(FEWEST_ROWS, in_pool.max())).tolist()
        }

    def _strangeness(self, position: int) -> np.ndarray:
        """Return the share of each text's words that no other reference text has."""
        texts = self._texts(position)
        counts = Counter(word for text in texts[self.n_batch :] for word in text)
        shares = [
            sum(counts[word] <= (row >= self.n_batch) for word in text) / len(text) if text else 1
            for row, text in enumerate(texts)
        ]
        return np.array(shares)

    def _events(self, position: int) -> Events:
        if position in self.text:
            return text_events(self._texts(position), self.n_batch)
        if position in self.categorical:
            return category_events(*self._categories(position), self.n_batch)
        if sparse.issparse(self.table):
            return number_events(self._numbers(position), self.n_batch)
        column = column_at(self.table, position)
        return number_events(to_numbers(column), self.n_batch, are_dates=column.dtype.kind == "M")

    def _numbers(self, position: int, rows: Any = slice(None)) -> np.ndarray:
        if not sparse.issparse(self.table):
            return to_numbers(column_at(self.table, position)[rows])
        values, stored = np.zeros(self.n_rows), slice(*self.table.indptr[position : position + 2])
        values[self.table.indices[stored]] = self.table.data[stored]
        return values[rows]

    def _categories(self, position: int) -> tuple[np.ndarray, list[str]]:
        distinct, codes = factorize(column_at(self.table, position))
        texts = np.array([to_text(cell) for cell in distinct], dtype=object)
        levels, merged = np.unique(texts, return_inverse=True)
        return merged[codes], levels.tolist()

    def _texts(self, position: int) -> list[set[str]]:
        return [split_words(to_text(cell)) for cell in column_at(self.table, position)]
