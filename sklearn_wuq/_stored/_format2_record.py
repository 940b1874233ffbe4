"""Format 2's record of rows, which has no count for each row."""

from typing import Any

import numpy as np
from scipy.stats import binom

from sklearn_wuq._held_out._record import FALSE_ALARMS, FEWEST_CHECKED
from sklearn_wuq._tables._hashing import hash_rows


class UncountedRecord:
    """Stands in for a `RowRecord`."""

    hashes: np.ndarray
    is_complete: bool
    names: list[Any] | None
    seed: int
    #: A bound on the share of the recorded rows that had a twin. Above one half it was cut off.
    chance: float

    def holds(self, X: Any) -> bool | None:
        hashes = np.unique(hash_rows(X, self.seed, names=self.names))
        checked = hashes if self.is_complete else hashes[hashes <= self.hashes[-1]]
        n_shared = np.count_nonzero(np.isin(checked, self.hashes))
        if not n_shared:
            return False if self.is_complete or len(checked) >= FEWEST_CHECKED else None
        if self.chance > 0.5:
            return None
        return bool(binom.sf(n_shared - 1, len(checked), self.chance) < FALSE_ALARMS) or None
