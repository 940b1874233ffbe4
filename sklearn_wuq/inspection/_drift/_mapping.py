"""Quantile mapping: what a model would say of a batch whose columns had not drifted."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from sklearn_wuq._fitting._nesting import reach
from sklearn_wuq._tables._frames import is_table
from sklearn_wuq._tables._points import fit_points
from sklearn_wuq._tables._profile import fit_profile
from sklearn_wuq._tables._rows import some_rows, take_rows
from sklearn_wuq.estimators._functions import assess
from sklearn_wuq.inspection._drift._column_tests import DETACHED, Change
from sklearn_wuq.inspection._drift._columns import PooledColumns
from sklearn_wuq.inspection._pool import swap_cells
from sklearn_wuq.inspection._predictions import novelty_of, predictions_of

# Reference rows among which a row's nearest neighbour is sought.
MOST_NEIGHBOURS = 1000
# The harm of each column costs a prediction, so only the clearest changes get one.
MOST_RANKED = 50


class QuantileMapping(NamedTuple):
    """Some rows of the batch, and the cells of the reference that their drifted cells map to."""

    pool: Any
    rows: np.ndarray
    #: For each of them, a row of the reference.
    neighbours: np.ndarray
    #: For each drifted column, the clearest first, the row of the pool that gives each its cell.
    donors: dict[int, np.ndarray]
    #: Columns that are mapped as one. At most one of them is among `donors`.
    tied: np.ndarray

    def apply(self, columns: list[int]) -> Any:
        """Return the rows with these columns mapped back."""
        if not columns:
            return take_rows(self.pool, self.rows)
        donors = np.column_stack([self.donors[position] for position in columns])
        return swap_cells(self.pool, self.rows, np.array(columns), donors, self.tied)


def map_to_reference(
    columns: PooledColumns,
    changes: dict[int, Change],
    rows: np.ndarray,
    tied: np.ndarray,
    rng: np.random.RandomState,
) -> QuantileMapping:
    """Map the changed columns of these rows of the batch onto the reference's distributions."""
    n_batch, pool = columns.n_batch, columns.pool
    candidates = n_batch + rng.permutation(some_rows(columns.n_reference, MOST_NEIGHBOURS, rng))
    neighbours = rng.choice(candidates, n_batch)
    broken = [position for position, change in changes.items() if change.shifts_support]
    if broken and is_table(pool):  # Cells that say nothing are imputed from the sound columns.
        profile, cells = fit_profile(take_rows(pool, np.r_[rows, candidates]), ignored=broken)
        points = np.ascontiguousarray(fit_points(profile, cells)(cells))
        if points.any():
            nearest = pairwise_distances_argmin(points[: len(rows)], points[len(rows) :])
            neighbours[rows] = candidates[nearest]
    order = sorted(changes, key=lambda position: changes[position].log_p)
    followers = [position for position in order if position in tied][1:]

    def donors_of(j: int) -> np.ndarray:
        # Rows of scores have no order to match, so they stay unless they are broken.
        if j in tied and len(tied) > 1 and j not in broken:
            return np.arange(n_batch)
        return neighbours if changes[j].event == DETACHED else columns.donors(j, neighbours, rng)

    donors = {j: donors_of(j)[rows] for j in order if j not in followers}
    return QuantileMapping(pool, rows, neighbours[rows], donors, tied)


def measure_harm(model: Any, mapping: QuantileMapping) -> dict[int, float]:
    """Return the share of labels that each column changes, the most harmful first.

    Each column in turn is left as it came, and the others are mapped back. Columns that the model
    drops are left out.
    """
    if not (columns := list(mapping.donors)):
        return {}
    as_they_came = cache(lambda: _answers(model, mapping.apply([])))

    def reaches(some: list[int]) -> bool:
        """Tell whether the model says anything else once these columns hold other rows' cells."""
        swapped = mapping._replace(donors=dict.fromkeys(some, mapping.neighbours)).apply(some)
        return not np.allclose(as_they_came(), _answers(model, swapped), rtol=0, atol=1e-9)

    mapped, effects = predictions_of(model, mapping.apply(columns)), {}
    for position in columns[:MOST_RANKED]:
        proba, said = predictions_of(model, mapping.apply([j for j in columns if j != position]))
        effect = float(np.mean(said != mapped.said)), abs(proba - mapped.proba).mean().round(12)
        if any(effect) or reaches([position]):
            effects[position] = effect
    harm = {j: effects[j][0] for j in sorted(effects, key=effects.__getitem__, reverse=True)}
    rest = columns[MOST_RANKED:]
    return harm | dict.fromkeys(rest if rest and reaches(rest) else (), np.nan)


def _answers(model: Any, X: Any) -> np.ndarray:
    """Return each row's probabilities and novelty and, from a rejector, whether it is answered."""
    last, features = reach(model, X)
    found = assess(last, features, ())
    accepted = [last.accept(features, found)] if hasattr(last, "decide") else []
    return np.column_stack([found.proba, novelty_of(last, features)[0], *accepted])
