"""Quantile mapping: what a model would say of a batch whose columns had not drifted.

The explanations of a batch that its cells cannot tell apart, and what each expects of labels.

A batch may hold real rows from another part of the population, rows with a fault in some columns,
new shares of the classes, or rows of unknown classes. If a selection along one column accounts for
every change, the rows are real and no fault is entertained.

A batch as a new mixture of the known classes, or of those and unknown ones.

A batch as real rows that were selected by one column, such as only the larger loans.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.metrics import pairwise_distances_argmin

from sklearn_wuq._estimators.functions import assess
from sklearn_wuq._utils.containers import is_table, subsample_rows, take_rows
from sklearn_wuq._utils.nesting import last_step_and_features
from sklearn_wuq._utils.points import fit_points
from sklearn_wuq._utils.profile import fit_profile
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.inspection._drift_columns import (
    DETACHED,
    QUANTILES,
    SUPPORT_RATIO,
    Change,
    PooledColumns,
    find_changes,
    log_tail,
    number_events,
    pool_columns,
)
from sklearn_wuq.inspection._inputs import (
    Predictions,
    count_labelled,
    novelty_of,
    predictions_of,
    swap_cells,
)

# Reference rows among which a row's nearest neighbour is sought.
MOST_NEIGHBOURS = 1000
# The harm of each column costs a prediction, so only the clearest changes get one.
MOST_RANKED = 50

# The chance of a false alarm on independent rows. It leaves room, below the 5% that the manual
# promises, for rows that repeat or depend a little on each other.
LEVEL = 0.01

# Estimating the class shares stops after so many steps, or once none moves by more than this.
MOST_STEPS, SETTLED = 500, 1e-5
# The weight of the reference's class shares, in rows of the batch.
PRIOR_ROWS = 4
# The quantiles of the reference's novelty that part the rows. Unknown ones crowd into the top.
NOVELTY_CUTS = np.array([0.5, 0.75, 0.9, 0.97])

# The other columns change less than the one that selects, so only the clearest changes are tried.
MOST_CANDIDATES = 3
# The quantiles of the batch that cut a numeric column into bins.
CUTS = np.r_[0, QUANTILES, 1]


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
    candidates = n_batch + rng.permutation(
        subsample_rows(columns.n_reference, MOST_NEIGHBOURS, rng)
    )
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


def measure_harm(model: Estimator, mapping: QuantileMapping) -> dict[int, float]:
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


def _answers(model: Estimator, X: Table) -> np.ndarray:
    """Return each row's probabilities and novelty and, from a rejector, whether it is answered."""
    last, features = last_step_and_features(model, X)
    found = assess(last, features, ())
    accepted = [last.accept(features, found)] if hasattr(last, "decide") else []
    return np.column_stack([found.proba, novelty_of(last, features)[0], *accepted])


class Scenarios(NamedTuple):
    """What may be true of the rows of a sample."""

    #: The chances of the true classes under each explanation, the likeliest first. What a row's
    #: chances lack of 1 is that of an unknown class.
    beliefs: list[np.ndarray]
    unknown_share: float


def find_scenarios(
    model: Estimator,
    columns: PooledColumns,
    changes: dict[int, Change],
    mapping: QuantileMapping,
    sample: Predictions,
    usual: Predictions,
    rng: np.random.RandomState,
) -> Scenarios:
    """Explain the `sample` of the batch that `mapping` holds. `usual` is of the reference."""
    beliefs, weights = [sample.proba], np.ones(columns.n_reference)
    is_class_shift = False
    if (ratios := class_ratios(sample.proba, usual.proba, LEVEL)) is not None:
        weights = usual.proba @ ratios
        is_class_shift = explains(weights, columns, LEVEL, rng)
    selection = find_selection(columns, changes, LEVEL, rng)
    if ratios is not None and (is_class_shift or selection is None):
        beliefs.insert(not is_class_shift, sample.proba * ratios / (sample.proba @ ratios)[:, None])
    if selection is not None and not is_class_shift:
        weights = selection

    novelty, is_score = novelty_of(model, mapping.apply([]))
    known, _ = novelty_of(model, take_rows(columns.pool, slice(columns.n_batch, None)))
    if is_score:  # Training rows look too familiar. New rows' scores are spread evenly.
        known = np.maximum(known, rankdata(known, "min") / (len(known) + 1))
    if changes and selection is None and (not is_class_shift or len(changes) == 1):
        beliefs.append(predictions_of(model, mapping.apply(list(changes))).proba)
        if broken := [j for j in changes if changes[j].shifts_support and j not in columns.text]:
            # A real change moves other columns too, and leaves the rows odd once these are undone.
            without_fault, _ = novelty_of(model, rows := mapping.apply(broken))
            before, after = (abs(each.mean() - known.mean()) for each in (novelty, without_fault))
            if len(changes) == 1 or after < before / 2:
                beliefs.insert(0, predictions_of(model, rows).proba)
                novelty = without_fault

    # Some classes look less familiar than others. And the score is only as exact as its audit.
    n_known = min(len(known), count_labelled(model) or len(known))
    known = _weighted_quantiles(known, weights, n_known)
    unknown = chance_of_unknown(novelty, known, LEVEL) * (is_score or bool(changes))
    if unknown.any():
        beliefs.append(beliefs[0] * (1 - unknown[:, None]))
    return Scenarios(beliefs, float(unknown.mean()))


def _weighted_quantiles(values: np.ndarray, weights: np.ndarray, n: int) -> np.ndarray:
    order = values.argsort()
    places = weights[order].cumsum().searchsorted((np.arange(n) + 0.5) / n * weights.sum())
    return values[order[places]]


def class_ratios(proba: np.ndarray, usual: np.ndarray, level: float) -> np.ndarray | None:
    """Return each class's share of the batch over its share of the reference, if any has changed.

    This is the posterior mode under label shift, where the rows of each class look as they did.
    The mean probabilities alone would show only part of the change. The prior adds a few rows with
    the reference's shares, without which a small batch would rule classes out.
    """
    before, now = usual.mean(axis=0), proba.mean(axis=0)
    variance = np.var(np.r_[proba, usual], axis=0) * (1 / len(proba) + 1 / len(usual))
    # The second term is Bernstein's, for skew: one row of a rare class is many deviations away.
    tail = level / 2 / len(now)
    margin = -ndtri(tail) * np.sqrt(variance) - np.log(tail) / 3 / len(proba)
    if (abs(now - before) <= margin).all():
        return None
    likelihoods, shares = proba / np.maximum(before, np.finfo(float).tiny), now
    for _ in range(MOST_STEPS):
        counts = shares * ((1 / (likelihoods @ shares)) @ likelihoods) + PRIOR_ROWS * before
        last, shares = shares, counts / counts.sum()
        if abs(shares - last).max() < SETTLED:
            break
    return np.asarray(shares / np.maximum(before, np.finfo(float).tiny))


def chance_of_unknown(novelty: np.ndarray, usual: np.ndarray, level: float) -> np.ndarray:
    """Return each row's chance of being of no known class, if that is why the batch is unfamiliar.

    Such rows thin out the more familiar half of the usual ones by their own share. That tells how
    many usual rows to expect at each higher level of novelty, and the rest are unknown.
    """
    cuts = np.quantile(usual, NOVELTY_CUTS, method="higher")
    step = cuts.searchsorted(novelty)
    now, before = (
        np.bincount(s, minlength=len(cuts) + 1) for s in (step, cuts.searchsorted(usual))
    )
    now_above, before_above = len(novelty) - now.cumsum()[:-1], len(usual) - before.cumsum()[:-1]
    log_p = log_tail(now_above, now_above + before_above, len(novelty), len(usual))
    has_grown = now_above / len(novelty) > before_above / len(usual)
    if not (has_grown & (log_p <= np.log(level / len(cuts)))).any():
        return np.zeros(len(novelty))
    expected = before * min(now[0] / before[0], len(novelty) / len(usual))
    return np.asarray(np.maximum(1 - expected[step] / now[step], 0))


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
