"""What odd cells add to the novelty score, on data whose ordinary rows have some too."""

from dataclasses import dataclass

import numpy as np

from sklearn_wuq._encoding._encoder import Encoded
from sklearn_wuq._tables._profile import find_gaps
from sklearn_wuq.novelty._tail import Tail, fit_tail

# The surprise of a kind of cell that no ordinary row has. It makes the score 1.
UNHEARD_OF = 100.0


@dataclass
class Rarity:
    """Adds the surprise of a row's odd cells to that of the rest, and ranks the sum."""

    #: For each kind of odd cell, minus the log of the share of ordinary rows that have one.
    surprises: np.ndarray
    tail: Tail

    def __call__(self, surprise: np.ndarray, encoded: Encoded) -> np.ndarray:
        rows, total = np.flatnonzero(encoded.is_odd.any(axis=1)), surprise.copy()
        total[rows] += _count_kinds(encoded, rows) @ self.surprises
        return self.tail(total)


def fit_rarity(surprise: np.ndarray, encoded: Encoded, rows: np.ndarray) -> Rarity | None:
    """Learn from ordinary rows, encoded as if they were new. None, if none has an odd cell."""
    counts = _count_kinds(encoded, rows)
    if not counts.any():
        return None
    shares = (counts > 0).mean(axis=0)
    surprises = np.where(shares > 0, -np.log(shares + 1e-300), UNHEARD_OF)
    return Rarity(surprises, fit_tail(surprise + counts @ surprises))


def _count_kinds(encoded: Encoded, rows: np.ndarray) -> np.ndarray:
    """Count each row's odd cells by kind: gaps, far numbers, and each other column's new values."""
    cells, is_odd = encoded.cells, encoded.is_odd[rows]
    is_gap = np.zeros_like(is_odd)
    gaps = find_gaps(cells.take(rows))
    is_gap[:, : gaps.shape[1]] = gaps
    far, new = np.hsplit(is_odd & ~is_gap, [cells.numbers.shape[1]])
    return np.column_stack([(is_odd & is_gap).sum(axis=1), far.sum(axis=1), new])
