"""What a drift does to a model: quantile mapping, and the kinds of dataset shift that fit a batch.

Quantile mapping puts a drifted column back onto the reference's distribution, by giving each row of
the batch the reference's cell of the same rank. Predicting the mapped rows shows what the model
would have said without the drift, and so how much harm each column does.

Without labels, the same cells can have several explanations, called scenarios. Each implies its own
probabilities for the rows' true classes:

- Covariate shift: real rows from another part of the population. The model's probabilities hold.
- Label shift: new shares of the classes, whose rows look as they did. The shares are estimated by
  the EM algorithm, and the probabilities are reweighted by Bayes' rule.
- A fault in some columns. The probabilities are those of the mapped rows.
- Unknown classes. Their share is estimated from the excess of unfamiliar rows.

Label shift, and a selection of rows by one column (such as only the larger loans), each imply
importance weights for the reference's rows. Either is confirmed if the reference, resampled by
those weights, no longer differs from the batch in any column. If a selection is confirmed, the rows
are real and no fault is considered.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.metrics import pairwise_distances_argmin

from sklearn_wuq._estimators.functions import assess
from sklearn_wuq._utils.containers import is_table, subsample_rows, take_rows
from sklearn_wuq._utils.labels import chance_of_error, positions_in
from sklearn_wuq._utils.nesting import classes_of, last_step_and_features, wrappers
from sklearn_wuq._utils.points import fit_points
from sklearn_wuq._utils.profile import fit_profile
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.inspection._drift_columns import (
    DETACHED,
    QUANTILES,
    SUPPORT_RATIO,
    ColumnChange,
    PooledColumns,
    common_words,
    log_hypergeometric_tail,
    number_events,
    pool_columns,
    significant_changes,
)
from sklearn_wuq.inspection._inputs import novelty_of, swap_cells

# The significance level of each test in a drift report: its chance of a false alarm on independent
# rows. It leaves room, below the 5% that the manual promises, for rows that repeat or depend a
# little on each other.
ALPHA = 0.01

# A row's nearest neighbour is sought among at most this many reference rows, which bounds the cost.
MOST_NEIGHBOURS = 1000
# The harm of each column costs a prediction of the sample, so only so many of the clearest changes
# get one.
MOST_HARM_COLUMNS = 50

# The EM algorithm stops after this many steps, or once no class's share moves by the tolerance,
# which is far below what a report prints.
MOST_EM_STEPS, EM_TOLERANCE = 500, 1e-5
# The weight of the prior on the batch's class shares, in rows. A few rows are enough to keep a
# small batch from ruling a class out, and hardly move a large one.
PRIOR_ROWS = 4

# So many of the clearest changes are tried as the column that selected the batch. A few are enough,
# as the other columns change less than the one that selects.
MOST_SELECTING_COLUMNS = 3
# The quantiles of the batch that cut such a column into bins: those of the tests, and both ends.
BIN_QUANTILES = np.r_[0, QUANTILES, 1]

# The quantiles of the reference's novelty that cut the rows into bins. The first bin is taken to be
# free of unknown classes. The others get narrower towards the top, where unknown rows crowd.
NOVELTY_QUANTILES = np.array([0.5, 0.75, 0.9, 0.97])


class Predictions(NamedTuple):
    """The labels that some rows got, and the probabilities of their true classes."""

    #: Shape (row, class).
    proba: np.ndarray
    #: The position of each row's label among the classes.
    predicted: np.ndarray

    def error(self) -> float:
        """Return the expected share of wrong labels."""
        return float(chance_of_error(self.proba, self.predicted).mean())

    def predicted_shares(self) -> np.ndarray:
        """Return the share of rows that got each label."""
        return np.bincount(self.predicted, minlength=self.proba.shape[1]) / len(self.predicted)

    def confusion(self) -> np.ndarray:
        """Return the expected confusion matrix, as shares of the rows by (true class, label)."""
        sums = [np.bincount(self.predicted, column, self.proba.shape[1]) for column in self.proba.T]
        return np.array(sums) / len(self.predicted)


class QuantileMapping(NamedTuple):
    """A sample of the batch, and the cells that its drifted columns are mapped back to.

    All rows are given by their positions in the pool. The row whose cell another takes is called
    its donor. A row that keeps its cell is its own donor.
    """

    pool: Table
    #: The rows of the sample.
    rows: np.ndarray
    #: For each of them, a row of the reference: the nearest if a column is broken, or a random one.
    neighbours: np.ndarray
    #: For each drifted column, the clearest change first, the donor of each row of the sample.
    donors: dict[int, np.ndarray]
    #: Columns that are mapped as one. At most one of them is a key of `donors`.
    tied: np.ndarray

    def original_rows(self) -> Table:
        """Return the sample as it came."""
        return take_rows(self.pool, self.rows)

    def mapped_rows(self, columns: list[int]) -> Table:
        """Return the sample with these columns mapped back onto the reference."""
        if not columns:
            return self.original_rows()
        donors = np.column_stack([self.donors[position] for position in columns])
        return swap_cells(self.pool, self.rows, np.array(columns), donors, self.tied)


class Scenarios(NamedTuple):
    """The explanations that fit a batch, by what they imply for the labels of its sample."""

    #: The (row, class) probabilities of the true classes under each scenario, the likeliest first.
    #: What a row's probabilities lack of 1 is the chance of an unknown class.
    probas: list[np.ndarray]
    #: The share of the rows that may be of no known class.
    unknown_share: float


def predictions_of(model: Estimator, X: Table) -> Predictions:
    """Return the labels and probabilities of a model with uncertainty, before any rejection."""
    labels, proba, *_ = assess(model, X, ("total",))
    return Predictions(proba, positions_in(classes_of(model), labels))


def count_audit_rows(model: Estimator) -> int | None:
    """Return the number of labelled rows that the model was calibrated on, or None if unknown."""
    counts = (getattr(getattr(each, "audit_", None), "n_rows", None) for each in wrappers(model))
    return next(filter(None, counts), None)


def map_to_reference(
    columns: PooledColumns,
    changes: dict[int, ColumnChange],
    rows: np.ndarray,
    tied: np.ndarray,
    rng: np.random.RandomState,
) -> QuantileMapping:
    """Map the changed columns of these rows of the batch onto the reference's distributions."""
    broken = [position for position, change in changes.items() if change.shifts_support]
    neighbours = _reference_neighbours(columns, rows, broken, rng)

    def donors_of(position: int) -> np.ndarray:
        # Rows of several scores have no order to match, so they stay unless they are broken.
        if position in tied and len(tied) > 1 and position not in broken:
            return np.arange(columns.n_batch)
        # A detached column has the right distribution already, so it can only be imputed.
        if changes[position].event == DETACHED:
            return neighbours
        return _match_distribution(columns, position, neighbours, rng)

    clearest_first = sorted(changes, key=lambda position: changes[position].log_p)
    tied_followers = [position for position in clearest_first if position in tied][1:]
    donors = {j: donors_of(j)[rows] for j in clearest_first if j not in tied_followers}
    return QuantileMapping(columns.pool, rows, neighbours[rows], donors, tied)


def _reference_neighbours(
    columns: PooledColumns, rows: np.ndarray, broken: list[int], rng: np.random.RandomState
) -> np.ndarray:
    """Return a reference row for each row of the batch, from which to impute its useless cells.

    This is hot-deck imputation. If some columns are `broken`, each of `rows` gets its nearest
    neighbour in the sound columns. All other rows get a random one.
    """
    candidates = columns.n_batch + rng.permutation(
        subsample_rows(columns.n_reference, MOST_NEIGHBOURS, rng)
    )
    neighbours = rng.choice(candidates, columns.n_batch)
    if broken and is_table(columns.pool):
        compared = take_rows(columns.pool, np.r_[rows, candidates])
        profile, cells = fit_profile(compared, ignored=broken)
        points = np.ascontiguousarray(fit_points(profile, cells)(cells))
        if points.any():
            nearest = pairwise_distances_argmin(points[: len(rows)], points[len(rows) :])
            neighbours[rows] = candidates[nearest]
    return neighbours


def _match_distribution(
    columns: PooledColumns, position: int, neighbours: np.ndarray, rng: np.random.RandomState
) -> np.ndarray:
    """Return a donor for each row of the batch, such that a column is distributed as before.

    The change is as small as possible. Numbers keep their ranks, and a category changes only in its
    surplus rows. Texts count as categories, by their share of words that the reference rarely has.
    """
    n_batch = columns.n_batch
    if position in columns.text:
        _, rare_shares = common_words(columns.words(position), n_batch)
        return _match_shares((4 * rare_shares).astype(np.intp), neighbours, rng)
    if position in columns.categorical:
        return _match_shares(columns.categories(position)[0], neighbours, rng)

    # First match the share of missing cells.
    values = columns.numbers(position)
    is_present = ~np.isnan(values)
    donors = _match_shares(is_present.astype(np.intp), neighbours, rng)

    # Then give the rows that still have their own number the reference's number of the same rank.
    # Ties, as in a stuck column, are ranked by the neighbours' numbers, and then at random.
    unmapped = rng.permutation(np.flatnonzero((donors < n_batch) & is_present[:n_batch]))
    unmapped = unmapped[np.lexsort([values[neighbours[unmapped]], values[unmapped]])]
    targets = n_batch + np.flatnonzero(is_present[n_batch:])
    targets = targets[values[targets].argsort()]
    ranks = (np.arange(len(unmapped)) + 0.5) * len(targets) / max(len(unmapped), 1)
    donors[unmapped] = targets[ranks.astype(int)]
    return donors


def _match_shares(
    codes: np.ndarray, neighbours: np.ndarray, rng: np.random.RandomState
) -> np.ndarray:
    """Return a donor for each row of the batch, such that each code has its share of the reference.

    This is a maximal coupling. A row whose code is in surplus moves with the chance
    `1 - reference share / batch share`, to a reference row whose code falls short: its neighbour if
    that is one, and otherwise a random one, drawn in proportion to the shortfall.
    """
    n_batch = len(neighbours)
    batch, reference = codes[:n_batch], codes[n_batch:]
    batch_shares, reference_shares = _code_shares(codes, n_batch)
    donors = np.arange(n_batch)
    moves = rng.rand(n_batch) * batch_shares[batch] > reference_shares[batch]
    if moves.any():
        shortfall = np.maximum(1 - batch_shares[reference] / reference_shares[reference], 0)
        drawn = n_batch + rng.choice(len(reference), moves.sum(), p=shortfall / shortfall.sum())
        neighbour_will_do = shortfall[neighbours[moves] - n_batch] > 0
        donors[moves] = np.where(neighbour_will_do, neighbours[moves], drawn)
    return donors


def _code_shares(codes: np.ndarray, n_batch: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each code's share of the batch, and its share of the reference."""
    batch, reference = (
        np.bincount(side, minlength=codes.max() + 1) / len(side)
        for side in (codes[:n_batch], codes[n_batch:])
    )
    return batch, reference


def measure_harm(model: Estimator, mapping: QuantileMapping) -> dict[int, float]:
    """Return the share of labels that each column's drift changes, the most harmful first.

    Each column in turn is left as it came while the others are mapped back, and the labels are
    compared with those of the fully mapped rows. Columns that the model does not read are left out.
    Those beyond `MOST_HARM_COLUMNS` get NaN.
    """
    drifted = list(mapping.donors)
    if not drifted:
        return {}
    original_outputs = cache(lambda: _all_outputs(model, mapping.original_rows()))

    def model_reads(columns: list[int]) -> bool:
        """Tell whether any output changes once these columns hold other rows' cells."""
        imputation = mapping._replace(donors=dict.fromkeys(columns, mapping.neighbours))
        swapped = imputation.mapped_rows(columns)
        return not np.allclose(original_outputs(), _all_outputs(model, swapped), rtol=0, atol=1e-9)

    # An effect is the share of labels that change and, to break ties, the mean change of the
    # probabilities.
    without_drift = predictions_of(model, mapping.mapped_rows(drifted))
    effects = {}
    for position in drifted[:MOST_HARM_COLUMNS]:
        others = [j for j in drifted if j != position]
        with_drift = predictions_of(model, mapping.mapped_rows(others))
        label_change = float(np.mean(with_drift.predicted != without_drift.predicted))
        proba_change = abs(with_drift.proba - without_drift.proba).mean().round(12)
        if label_change or proba_change or model_reads([position]):
            effects[position] = label_change, proba_change
    harm = {j: effects[j][0] for j in sorted(effects, key=effects.__getitem__, reverse=True)}

    unmeasured = drifted[MOST_HARM_COLUMNS:]
    if unmeasured and model_reads(unmeasured):
        harm |= dict.fromkeys(unmeasured, np.nan)
    return harm


def _all_outputs(model: Estimator, X: Table) -> np.ndarray:
    """Return each row's probabilities and novelty and, from a rejector, whether it is answered."""
    last, features = last_step_and_features(model, X)
    assessment = assess(last, features, ())
    accepted = [last.accept(features, assessment)] if hasattr(last, "decide") else []
    return np.column_stack([assessment.proba, novelty_of(last, features)[0], *accepted])


def find_scenarios(
    model: Estimator,
    columns: PooledColumns,
    changes: dict[int, ColumnChange],
    mapping: QuantileMapping,
    sample_proba: np.ndarray,
    reference_proba: np.ndarray,
    rng: np.random.RandomState,
) -> Scenarios:
    """Return the scenarios that the batch shows signs of, the likeliest first.

    `sample_proba` are the model's probabilities for the rows of `mapping`, and `reference_proba`
    those for the reference.
    """
    # 1. Covariate shift, or no shift at all, is always possible. `weights` are the importance
    # weights that make the reference most like the batch.
    probas = [sample_proba]
    weights = np.ones(columns.n_reference)

    # 2. Label shift leads if it is confirmed. Otherwise it stays possible, unless a selection by
    # one column is confirmed instead.
    ratios = _class_ratios(sample_proba, reference_proba)
    is_label_shift = False
    if ratios is not None:
        weights = reference_proba @ ratios
        is_label_shift = _weights_explain_batch(weights, columns, rng)
    selection = _find_selection(columns, changes, rng)
    if ratios is not None and (is_label_shift or selection is None):
        reweighted = sample_proba * ratios / (sample_proba @ ratios)[:, None]
        probas.insert(0 if is_label_shift else 1, reweighted)
    if selection is not None and not is_label_shift:
        weights = selection

    novelty, is_novelty_score = novelty_of(model, mapping.original_rows())
    reference_novelty, _ = novelty_of(model, columns.reference_rows())
    if is_novelty_score:
        # The reference may be the training rows, which look too familiar. So its scores are raised
        # to the uniform distribution that they have on new rows.
        uniform = rankdata(reference_novelty, "min") / (len(reference_novelty) + 1)
        reference_novelty = np.maximum(reference_novelty, uniform)

    # 3. A fault is possible if nothing above explains the changes, or label shift only a lone one.
    if changes and selection is None and (not is_label_shift or len(changes) == 1):
        probas.append(predictions_of(model, mapping.mapped_rows(list(changes))).proba)
        broken = [j for j in changes if changes[j].shifts_support and j not in columns.text]
        if broken:
            # A real change moves other columns too, and leaves the rows unfamiliar once the broken
            # ones are repaired. So a fault leads if its column changed alone, or if the repair
            # halves the excess of novelty.
            repaired = mapping.mapped_rows(broken)
            repaired_novelty, _ = novelty_of(model, repaired)
            excess = abs(novelty.mean() - reference_novelty.mean())
            repaired_excess = abs(repaired_novelty.mean() - reference_novelty.mean())
            if len(changes) == 1 or repaired_excess < excess / 2:
                probas.insert(0, predictions_of(model, repaired).proba)
                novelty = repaired_novelty

    # 4. Unknown classes may explain the novelty that is left. The reference is reweighted, as some
    # classes look less familiar than others. It counts as no more rows than the audit had, as the
    # score is only as exact as those make it.
    n_effective = min(len(reference_novelty), count_audit_rows(model) or len(reference_novelty))
    expected_novelty = _weighted_quantiles(reference_novelty, weights, n_effective)
    # Where EU stands in for the score, its rise counts only if a column changed too.
    unknown = _chance_of_unknown(novelty, expected_novelty) * (is_novelty_score or bool(changes))
    if unknown.any():
        probas.append(probas[0] * (1 - unknown[:, None]))
    return Scenarios(probas, float(unknown.mean()))


def _class_ratios(batch_proba: np.ndarray, reference_proba: np.ndarray) -> np.ndarray | None:
    """Return each class's share of the batch over its share of the reference, under label shift.

    The result is None unless the mean probability of some class has changed significantly. Those
    means show only part of a change, so the shares are their posterior mode, found by the EM
    algorithm. The Dirichlet prior adds `PRIOR_ROWS` rows that have the reference's shares.
    """
    reference_shares, shares = reference_proba.mean(axis=0), batch_proba.mean(axis=0)

    # A two-sample z-test for each class, with Bonferroni's correction. The margin's second term is
    # that of Bernstein's inequality, for skew: one row of a rare class is many deviations away.
    pooled_variance = np.var(np.r_[batch_proba, reference_proba], axis=0)
    variance = pooled_variance * (1 / len(batch_proba) + 1 / len(reference_proba))
    tail = ALPHA / 2 / len(shares)
    margin = -ndtri(tail) * np.sqrt(variance) - np.log(tail) / 3 / len(batch_proba)
    if (abs(shares - reference_shares) <= margin).all():
        return None

    # By Bayes' rule, a class's probability over its share is its likelihood, up to a row's factor.
    divisors = np.maximum(reference_shares, np.finfo(float).tiny)
    likelihoods = batch_proba / divisors
    for _ in range(MOST_EM_STEPS):
        expected_counts = shares * ((1 / (likelihoods @ shares)) @ likelihoods)
        counts = expected_counts + PRIOR_ROWS * reference_shares
        previous, shares = shares, counts / counts.sum()
        if abs(shares - previous).max() < EM_TOLERANCE:
            break
    return np.asarray(shares / divisors)


def _weights_explain_batch(
    weights: np.ndarray, columns: PooledColumns, rng: np.random.RandomState
) -> bool:
    """Tell whether no column differs from the reference, once that is resampled by these weights.

    Rejection sampling keeps each reference row with a chance in proportion to its weight. No row is
    drawn twice, so the tests of the columns stay exact.
    """
    kept = columns.n_batch + np.flatnonzero(rng.rand(len(weights)) * weights.max() < weights)
    if not len(kept):
        return False
    pool = take_rows(columns.pool, np.r_[: columns.n_batch, kept])
    return not pool_columns(pool, columns.n_batch, rng).find_changes(ALPHA, rng)


def _find_selection(
    columns: PooledColumns, changes: dict[int, ColumnChange], rng: np.random.RandomState
) -> np.ndarray | None:
    """Return weights of the reference's rows that depend on one column and explain the batch.

    The result is None if there are no such weights. Free weights can mimic any change of their own
    column, a fault included. So they count only if they also predict how other columns moved, which
    a fault would have left alone. A column that moved alone must be the reference's own, truncated
    to a range.
    """
    candidates = sorted(set(changes) - columns.text, key=lambda j: changes[j].log_p)
    bins = {j: _bin_column(columns, j) for j in candidates}
    # Columns that are constant in the batch are no evidence: a stuck category fixes all of its
    # one-hot columns.
    varying = {j for j in changes if j not in bins or np.ptp(bins[j][: columns.n_batch])}
    for position in candidates[:MOST_SELECTING_COLUMNS]:
        if varying - {position}:
            weights = _density_ratio(bins[position], columns.n_batch)
        elif position in varying - columns.categorical:
            weights = _truncation_weights(columns.numbers(position), columns.n_batch)
        else:
            continue
        if _weights_explain_batch(weights, columns, rng):
            return weights
    return None


def _bin_column(columns: PooledColumns, position: int) -> np.ndarray:
    """Return the bin of each row of the pool: its category, or its range of the batch's numbers.

    Missing numbers have a bin of their own, and so has a cut at which the batch has several rows.
    """
    if position in columns.categorical:
        return columns.categories(position)[0]
    values = columns.numbers(position)
    batch = values[: columns.n_batch]
    cuts = np.unique(np.sort(batch)[(BIN_QUANTILES * (len(batch) - 1)).astype(int)])
    is_repeated = (batch[:, None] == cuts).sum(axis=0) > 1
    edges = np.sort(np.r_[cuts, np.nextafter(cuts[is_repeated], np.inf)])
    return np.where(np.isnan(values), 0, 1 + edges.searchsorted(values, "right"))


def _density_ratio(codes: np.ndarray, n_batch: int) -> np.ndarray:
    """Return for each row of the reference how many times as common its bin is in the batch."""
    batch, reference = codes[:n_batch], codes[n_batch:]
    batch_shares, reference_shares = _code_shares(codes, n_batch)
    ratios = batch_shares / np.maximum(reference_shares, 1 / len(reference))
    # The ratios are capped: a few high ones would leave so few rows after rejection sampling that
    # no difference could show.
    cap = min(np.quantile(ratios[batch], 0.8), SUPPORT_RATIO)
    return np.asarray(ratios[reference].clip(max=cap))


def _truncation_weights(values: np.ndarray, n_batch: int) -> np.ndarray:
    """Return 1 for each reference row that lies within the batch's range, and 0 for the others.

    All weights are 0 where a truncation is not credible: if the range holds too little of the
    reference, if the values are codes, or if the two sides have the same shape once standardised,
    so that a change of unit would fit too.
    """
    batch, reference = values[:n_batch], values[n_batch:]
    is_within = (reference >= np.nanmin(batch)) & (reference <= np.nanmax(batch))
    if is_within.mean() * SUPPORT_RATIO < 1:
        return np.zeros(len(reference))
    shapes = number_events(np.r_[_standardised(batch), _standardised(reference)], n_batch)
    has_new_shape = number_events(values, n_batch).is_continuous and bool(
        significant_changes({0: shapes}, n_batch, len(reference), ALPHA)
    )
    return np.asarray(is_within * float(has_new_shape))


def _standardised(values: np.ndarray) -> np.ndarray:
    """Return z-scores, with NaN for values that are missing or infinite."""
    finite = np.where(np.isfinite(values), values, np.nan)
    return np.asarray((finite - np.nanmean(finite)) / (np.nanstd(finite) or 1))


def _weighted_quantiles(values: np.ndarray, weights: np.ndarray, n: int) -> np.ndarray:
    """Return `n` evenly spaced quantiles of weighted values, to serve as an unweighted sample."""
    order = values.argsort()
    places = weights[order].cumsum().searchsorted((np.arange(n) + 0.5) / n * weights.sum())
    return values[order[places]]


def _chance_of_unknown(novelty: np.ndarray, reference_novelty: np.ndarray) -> np.ndarray:
    """Return each row's chance of being of no known class, if that is why the batch is unfamiliar.

    The batch is read as a mixture of ordinary rows and unknown ones. Unknown rows are taken to lie
    above the reference's median novelty. So the rows below it tell how many ordinary rows there
    are, as in Storey's estimator of the share of true null hypotheses. That gives the number of
    ordinary rows to expect in each higher bin, and the rest of the bin is unknown.
    """
    n_batch, n_reference = len(novelty), len(reference_novelty)
    cuts = np.quantile(reference_novelty, NOVELTY_QUANTILES, method="higher")
    bins = cuts.searchsorted(novelty)
    in_batch = np.bincount(bins, minlength=len(cuts) + 1)
    in_reference = np.bincount(cuts.searchsorted(reference_novelty), minlength=len(cuts) + 1)

    # No row is unknown unless significantly more of the batch lies above some cut.
    batch_above = n_batch - in_batch.cumsum()[:-1]
    reference_above = n_reference - in_reference.cumsum()[:-1]
    pool_above = batch_above + reference_above
    log_p = log_hypergeometric_tail(batch_above, pool_above, n_batch, n_reference)
    has_grown = batch_above / n_batch > reference_above / n_reference
    if not (has_grown & (log_p <= np.log(ALPHA / len(cuts)))).any():
        return np.zeros(n_batch)

    n_ordinary = in_reference * min(in_batch[0] / in_reference[0], n_batch / n_reference)
    return np.asarray(np.maximum(1 - n_ordinary[bins] / in_batch[bins], 0))
