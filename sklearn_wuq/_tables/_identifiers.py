"""Finding the columns, such as an ID, a timestamp or a batch, that alone tell copies apart."""

from itertools import combinations
from typing import Any

import numpy as np

from sklearn_wuq._tables._hashing import hash_each_cell, hash_rows
from sklearn_wuq._tables._near_copies import first_occurrences
from sklearn_wuq._tables._rows import take_rows

MOST_IDENTIFIERS = 2
# A sample of 20 sqrt(n) rows holds 200 pairs of copies if every row has one, and 10 if 5% do.
SAMPLE_FACTOR, FEWEST_PAIRS = 20, 5
# Columns are left out in groups, so that the number of searches does not grow with the width.
N_GROUPS = 6
# Columns with fewer combinations of values than this match in any two rows.
FEWEST_KEYS = 20
# Suspects account for this share of the pairs that nearly match. Chance spreads them more evenly.
LEAST_SHARE = 0.25


def suspect_identifiers(table: Any, rows: np.ndarray) -> list[np.ndarray]:
    """Return the sets of columns in which rows that are otherwise equal often differ."""
    share = SAMPLE_FACTOR / np.sqrt(max(len(rows), 1))
    rows = rows[hash_rows(rows, 0, exact=True) < share * 2.0**64]
    if len(rows) < FEWEST_KEYS or table.shape[1] < 2:
        return []
    cells = hash_each_cell(take_rows(table, rows))
    one, other = _matching_pairs(cells)
    differs = cells[one] != cells[other]
    n_differences = np.ravel(differs.sum(axis=1))
    near = np.flatnonzero((n_differences > 0) & (n_differences <= MOST_IDENTIFIERS))
    differs, n_differences = differs[near], n_differences[near]
    counts = np.ravel(differs.sum(axis=0))
    commonest = np.argsort(-counts, kind="stable")[: min(MOST_IDENTIFIERS, len(counts) - 1)]
    suspects = []
    for size, column in enumerate(commonest, start=1):
        is_explained = np.ravel(differs[:, commonest[:size]].sum(axis=1)) == n_differences
        if min(is_explained.sum(), counts[column]) >= max(FEWEST_PAIRS, LEAST_SHARE * len(near)):
            suspects.append(commonest[:size])
    return suspects


def _matching_pairs(cells: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of rows, about as many as rows at most, that match outside a few groups."""
    n_rows, n_columns = cells.shape
    weights = hash_rows(np.arange(n_columns), 0, exact=True) | np.uint64(1)
    sums = [cells[:, group::N_GROUPS] @ weights[group::N_GROUPS] for group in range(N_GROUPS)]
    total, own, pairs = sum(sums), np.arange(n_rows), [np.arange(0)]
    for left_out in combinations(sums, MOST_IDENTIFIERS):
        first, position = first_occurrences(np.asarray(total - sum(left_out)))
        if FEWEST_KEYS <= len(first) < n_rows:
            pairs.append((first[position] * n_rows + own)[first[position] != own])
    distinct = np.unique(np.concatenate(pairs))
    return np.divmod(distinct[:: 1 + len(distinct) // n_rows], n_rows)
