"""Recognising the rows that a model was fitted on by their hashes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import binom

from sklearn_wuq._tables._frames import column_names
from sklearn_wuq._tables._hashing import hash_rows, tally_hashes

# This bounds a stored record at about 100 kB. Of more rows, it keeps those with the smallest
# hashes: a random sample that is the same whichever rows are looked up.
MOST_HASHES = 8192
# Where a record is a sample, so many rows must fall within it to show that the others are new too.
FEWEST_CHECKED = 30
#: The chance with which one test for training rows may mistake new rows for them.
FALSE_ALARMS = 1e-3


@dataclass
class RowRecord:
    """The sorted hashes of some distinct rows, and how often each of them occurred."""

    hashes: np.ndarray
    counts: np.ndarray
    #: False if the rows with larger hashes than these were left out.
    is_complete: bool
    #: The names of the columns, if the rows were a frame.
    names: list[Any] | None

    def holds(self, X: Any) -> bool | None:
        """Return True if more rows are on record than chance explains, and False if none is.

        If `X` and the record are independent draws from one population, each occurrence of a row
        fell to one or the other at random. That gives every row a known chance to be in both,
        however popular it is. The answer is None where this explains the rows that are.
        """
        hashes = hash_rows(X, 0, names=self.names)
        checked = hashes if self.is_complete else hashes[hashes <= self.hashes[-1]]
        n_shared = np.count_nonzero(np.isin(self.hashes, checked))
        if not n_shared:
            return False if self.is_complete or len(checked) >= FEWEST_CHECKED else None
        given, _, counts = tally_hashes(checked)
        _, row = np.unique(np.r_[self.hashes, given], return_inverse=True)
        totals = np.bincount(row, np.r_[self.counts, counts])
        repeated, share = totals[totals > 1], counts.sum() / totals.sum()
        chances = 1 - share**repeated - (1 - share) ** repeated
        # Unequal chances only make the tail thinner than the binomial's (Hoeffding, 1956).
        return bool(binom.sf(n_shared - 1, len(chances), chances.mean()) < FALSE_ALARMS) or None


def record_rows(
    X: Any, weights: np.ndarray | None = None, *, most: int | None = MOST_HASHES
) -> RowRecord:
    """Record the rows that have weight: `most` distinct ones, or all of them for None."""
    hashes = hash_rows(X, 0)
    hashes, _, counts = tally_hashes(hashes if weights is None else hashes[weights > 0])
    kept = hashes[:most].copy()
    return RowRecord(kept, counts[:most].copy(), len(kept) == len(hashes), column_names(X))
