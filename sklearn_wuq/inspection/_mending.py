"""What a model would say of a batch whose columns had not drifted."""

from typing import Any

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from sklearn_wuq._tables._frames import count_columns, is_table
from sklearn_wuq._tables._rows import count_rows, some_rows, take_rows
from sklearn_wuq.estimators._functions import assess
from sklearn_wuq.inspection._column_tests import DETACHED, Change
from sklearn_wuq.inspection._columns import PooledColumns
from sklearn_wuq.inspection._points import to_points
from sklearn_wuq.inspection._pool import swap_cells
from sklearn_wuq.measures._assessment import Assessment

# Rows of the batch that are predicted again, and reference rows among which twins are sought.
MOST_MENDED, MOST_TWINS = 2000, 1000
# The harm of each column costs a prediction of those rows, so only the clearest changes get one.
MOST_RANKED = 50


class Mender:
    """Predicts some rows of the batch with cells from the reference in the drifted columns."""

    def __init__(
        self,
        model: Any,
        pool: Any,
        columns: PooledColumns,
        changes: dict[int, Change],
        rng: np.random.RandomState,
    ) -> None:
        self.model, self.pool = model, pool
        self.drifted = sorted(changes, key=lambda position: changes[position].log_p)
        self.stark = [position for position in self.drifted if changes[position].is_stark]
        self.rows = some_rows(columns.n_batch, MOST_MENDED, rng)
        twins = self._find_twins(columns.n_batch, rng)
        self.donors = {
            j: (twins if change.event == DETACHED else columns.donors(j, twins))[self.rows]
            for j, change in changes.items()
        }

    def assess(self, columns: list[int], kind: str = "total") -> Assessment:
        """Predict the rows with these columns mended."""
        if not columns:
            return assess(self.model, take_rows(self.pool, self.rows), (kind,))
        donors = np.column_stack([self.donors[position] for position in columns])
        mended = swap_cells(self.pool, self.rows, np.array(columns), donors)
        return assess(self.model, mended, (kind,))

    def rank(self, mended: Assessment, labels: np.ndarray) -> tuple[list[int], np.ndarray]:
        """Order the columns by the labels that change when each alone is left as it came."""
        if len(self.drifted) == 1:
            return self.drifted, np.array([np.mean(labels != mended.labels)])
        harm, moved = np.full((2, len(self.drifted)), np.nan)
        for place, position in enumerate(self.drifted[:MOST_RANKED]):
            alone = self.assess([other for other in self.drifted if other != position])
            harm[place] = np.mean(alone.labels != mended.labels)
            moved[place] = abs(alone.proba - mended.proba).sum()
        order = np.lexsort([-moved, -harm])
        return [self.drifted[place] for place in order], harm[order]

    def belief_if_faulty(self, mended: Assessment) -> np.ndarray | None:
        """Return the probabilities without the fault, or None if the rows seem to be real.

        Mending a fault makes the rows more familiar, and mending real rows makes them stranger.
        A real change also tends to move other columns a little. Without such columns, it takes
        twice the epistemic uncertainty to overrule a stark change.
        """
        if not self.stark:
            return None
        if len(self.drifted) == 1:
            return mended.proba
        before, after = self.assess([], "epistemic"), self.assess(self.stark, "epistemic")
        allowed = before.uncertainty.epistemic.mean() * (2 if self.stark == self.drifted else 1)
        return after.proba if after.uncertainty.epistemic.mean() <= allowed else None

    def _find_twins(self, n_batch: int, rng: np.random.RandomState) -> np.ndarray:
        """Return, for each row of the batch, a reference row that is near it in sound columns."""
        candidates = n_batch + some_rows(count_rows(self.pool) - n_batch, MOST_TWINS, rng)
        twins = rng.choice(candidates, n_batch)
        sound = np.setdiff1d(
            range(count_columns(self.pool) if is_table(self.pool) else 0), self.stark
        )
        if self.stark and len(sound):
            candidates = rng.permutation(candidates)
            points = to_points(take_rows(self.pool, np.r_[self.rows, candidates]), sound)
            if isinstance(points, np.ndarray):  # The quick search needs contiguous rows.
                points = np.ascontiguousarray(points)
            n_rows = len(self.rows)
            twins[self.rows] = candidates[
                pairwise_distances_argmin(points[:n_rows], points[n_rows:])
            ]
        return twins
