"""A batch as real rows that were selected by one column, such as only the larger loans."""

import numpy as np

from sklearn_wuq._tables._rows import take_rows
from sklearn_wuq.inspection._drift._column_tests import (
    QUANTILES,
    SUPPORT_RATIO,
    Change,
    find_changes,
    number_events,
)
from sklearn_wuq.inspection._drift._columns import PooledColumns, pool_columns

# The other columns change less than the one that selects, so only the clearest changes are tried.
MOST_CANDIDATES = 3
# The quantiles of the batch that cut a numeric column into bins.
CUTS = np.r_[0, QUANTILES, 1]


def explains(
    weights: np.ndarray, columns: PooledColumns, level: float, rng: np.random.RandomState
) -> bool:
    """Tell whether no column differs from the reference, once that is thinned to these weights."""
    kept = columns.n_batch + np.flatnonzero(rng.rand(len(weights)) * weights.max() < weights)
    pool = take_rows(columns.pool, np.r_[: columns.n_batch, kept])
    return bool(len(kept)) and not pool_columns(pool, columns.n_batch, rng).changes(level, rng)


def find_selection(
    columns: PooledColumns, changes: dict[int, Change], level: float, rng: np.random.RandomState
) -> np.ndarray | None:
    """Return weights of the reference's rows that depend on one column and explain the batch.

    Free weights can mimic any change of their own column, a fault included. So they count only if
    they also predict how other columns moved, which a fault would have left alone. A column that
    moved alone must be the reference's own, cut to a range.
    """
    tabular = sorted(set(changes) - columns.text, key=lambda j: changes[j].log_p)
    bins = {j: _bins(columns, j) for j in tabular}
    # Constant columns are no evidence: a stuck category fixes all of its one-hot columns.
    varying = {j for j in changes if j not in bins or np.ptp(bins[j][: columns.n_batch])}
    for position in tabular[:MOST_CANDIDATES]:
        if varying - {position}:
            weights = _density_ratio(bins[position], columns.n_batch)
        elif position in varying - columns.categorical:
            weights = _range_of_batch(columns.numbers(position), columns.n_batch, level)
        else:
            continue
        if explains(weights, columns, level, rng):
            return weights
    return None


def _bins(columns: PooledColumns, position: int) -> np.ndarray:
    """Return a code for each row of the pool. A frequent value, and a gap, has one of its own."""
    if position in columns.categorical:
        return columns.categories(position)[0]
    values = columns.numbers(position)
    cuts = np.unique(np.sort(values[: columns.n_batch])[(CUTS * (columns.n_batch - 1)).astype(int)])
    counts = (values[: columns.n_batch, None] == cuts).sum(axis=0)
    edges = np.sort(np.r_[cuts, np.nextafter(cuts[counts > 1], np.inf)])
    return np.where(np.isnan(values), 0, 1 + edges.searchsorted(values, "right"))


def _density_ratio(codes: np.ndarray, n_batch: int) -> np.ndarray:
    """Return for each row of the reference how much more common its code is in the batch."""
    batch, reference = codes[:n_batch], codes[n_batch:]
    now, before = (np.bincount(c, minlength=codes.max() + 1) / len(c) for c in (batch, reference))
    ratios = now / np.maximum(before, 1 / len(reference))
    # Thinning to a few high ratios would leave too few rows for any difference to show.
    return np.asarray(
        ratios[reference].clip(max=min(np.quantile(ratios[batch], 0.8), SUPPORT_RATIO))
    )


def _range_of_batch(values: np.ndarray, n_batch: int, level: float) -> np.ndarray:
    """Return 1 for the reference's rows within the batch's range, or 0 if a new unit fits too."""
    batch, reference = values[:n_batch], values[n_batch:]
    is_within = (reference >= np.nanmin(batch)) & (reference <= np.nanmax(batch))
    if is_within.mean() * SUPPORT_RATIO < 1:
        return np.zeros(len(reference))
    shapes = number_events(np.r_[_standardized(batch), _standardized(reference)], n_batch)
    is_reshaped = number_events(values, n_batch).is_continuous and bool(
        find_changes({0: shapes}, n_batch, len(reference), level)
    )
    return np.asarray(is_within * float(is_reshaped))


def _standardized(values: np.ndarray) -> np.ndarray:
    finite = np.where(np.isfinite(values), values, np.nan)
    return np.asarray((finite - np.nanmean(finite)) / (np.nanstd(finite) or 1))
