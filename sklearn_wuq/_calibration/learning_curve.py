"""A two-point learning curve in Brier score, measured by how far the probabilities move.

If a calibrated model only gains information from more rows, its probabilities are a martingale in
the training size. What it gains in Brier score between two sizes then equals the mean squared
distance between its probabilities at those sizes. That distance, the *movement*, needs no labels,
so it is far less noisy than a difference of two scores.

1. `fit_small_copies` fits copies of the model on a small share of its training rows, and has them
   predict held-out rows. The larger size costs nothing: the audit has those predictions anyway.
2. `measure_movement` gives each copy a smoother fitted on equally few labels. It then calibrates
   the copies, by regressing the audit's probabilities on theirs, so that only a lack of
   information counts as movement.

`level.py` extrapolates from the movement to unlimited rows.
"""

import math
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from sklearn_wuq._calibration.correction import CorrectionFit, curve_terms, smoother_terms
from sklearn_wuq._calibration.held_out import HeldOutPredictions, answers_of_copy
from sklearn_wuq._calibration.labels import RowLabels
from sklearn_wuq._calibration.regression import RegressionData, posterior_mode, predict
from sklearn_wuq._calibration.smoother import refit_smoother
from sklearn_wuq._utils.blocks import map_fits
from sklearn_wuq._utils.nesting import defined_in, last_step
from sklearn_wuq._utils.splitting import N_FOLDS, Sample
from sklearn_wuq._utils.typing import Estimator

# The number of small copies. For a model with few parameters, one copy is too noisy a measure.
N_COPIES = 3
# A booster has many parameters, and its small copy can cost half a full fit. It gets only as many
# copies as it takes to hold this many rows between them, and this many outside the commonest class.
BOOSTER_ROWS, BOOSTER_MINORITY_ROWS = 1000, 200
# The training rows are cut into parts, and each copy gets one: an eighth, or up to a quarter if an
# eighth would be fewer than `FEWEST_ROWS`. With fewer rows than that in all, there is no curve.
MOST_PARTS, FEWEST_PARTS, FEWEST_ROWS = 8, 4, 100
# The most training rows of a copy, which bounds the cost of fitting it.
MOST_ROWS_PER_COPY = 5000
# Between them, the copies predict at most about this many rows, and this many rows times classes.
# That bounds the cost of asking and of calibrating them.
MOST_ROWS_ASKED, MOST_SCORES_ASKED = 2100, 60_000

# The strength with which a class's ratio is shrunk towards that of all classes. The two count
# equally if the class's denominator, a summed Brier score, is this large: 20 rows at even odds.
POOLING_STRENGTH = 5.0


class SmallCopies(NamedTuple):
    """The predictions of the small copies. A *place* is a position among the held-out rows."""

    #: For each copy, the places of the rows whose labels its smoother may learn from.
    labelled: list[np.ndarray]
    #: For each prediction, copy after copy: the place of its row, and the number of the copy.
    places: np.ndarray
    copy: np.ndarray
    #: Shape (prediction, class).
    proba: np.ndarray
    #: For each prediction, the chance with which its row was sampled.
    chances: np.ndarray
    #: The number of training rows of a small copy, of the models behind the held-out predictions,
    #: and of the model itself.
    n_small: int
    n_held_out: int
    n_model: int


class Movement(NamedTuple):
    """The mean squared distance from the small copies' probabilities to the held-out ones.

    It is given as a share of the Brier score that the held-out probabilities expect.
    """

    copies: SmallCopies
    #: The movement of the corrected probabilities, for each class.
    by_class: np.ndarray
    #: The movement of the model's own probabilities, calibrated without the smoother.
    of_model: float
    #: Shape (prediction, class): the copies' probabilities after calibration.
    corrected: np.ndarray
    #: The weight of each prediction, which undoes the unequal sampling.
    weights: np.ndarray

    @property
    def size_ratio(self) -> float:
        """The larger training size over the smaller."""
        return self.copies.n_held_out / self.copies.n_small


def fit_small_copies(
    template: Estimator,
    classes: np.ndarray,
    training: Sample,
    sample: Sample,
    held_out: HeldOutPredictions,
    n_jobs: int | None,
) -> SmallCopies:
    """Fit copies on disjoint parts of `training`, and have them predict held-out rows of `sample`.

    The two samples are one object unless the model is frozen. If the curve cannot be measured, the
    message of the ValueError is a clause that says why, for use in `AuditReport.remedy`.
    """
    rows = held_out.rows

    # 1. Choose each copy's training rows.
    n_model = _count_weighted_rows(training, np.arange(len(training.y)))
    n_parts = _count_parts(training, sample, n_model)
    n_copies = _count_copies(template, training, n_model / n_parts)
    training_parts = _stratified_parts(training, n_parts)[:n_copies]
    train_sets = [_training_rows(training, part) for part in training_parts]
    # Each copy also gets an equally small part of `sample`, for its smoother. It is not asked about
    # any row of `sample` that it or its smoother learns from.
    if training is sample:
        sample_parts, excluded_sets = training_parts, train_sets
    else:
        sample_parts = excluded_sets = _stratified_parts(sample, n_parts)[:n_copies]
    n_small = round(np.mean([_count_weighted_rows(training, train) for train in train_sets]))
    n_held_out = round(held_out.share * n_model)
    if n_held_out < 1.5 * n_small:  # Topping up the classes has left the two sizes too close.
        raise ValueError("the classes have too few rows")

    # 2. Sample the rows to ask about. Uncertain rows get a higher chance, since they carry the
    # Brier score, and where a class is rare they are few.
    importance = 1 - np.square(held_out.proba).sum(axis=1).clip(max=1)
    importance += importance.mean() + 1e-12
    n_asked = min(MOST_ROWS_ASKED, MOST_SCORES_ASKED // len(classes)) // n_copies
    chances = np.minimum(importance * (n_asked / importance.sum()), 1)
    seed = sample.rng.randint(2**31 - 1)
    jobs = []
    for train, excluded in zip(train_sets, excluded_sets, strict=True):
        is_new = ~np.isin(sample.clusters[rows], sample.clusters[excluded])
        asked = rows[is_new & (sample.rng.uniform(size=len(rows)) < chances)]
        jobs.append((template, classes, training, sample, seed, train, asked))

    # 3. Fit the copies, and collect their predictions.
    try:
        answers = map_fits(answers_of_copy, jobs, len(jobs), n_jobs, None)
    except Exception as error:  # Each library has its own class of error.
        raise ValueError(f"a copy failed on {n_small:,} rows ({error})") from error
    places_by_copy = [rows.searchsorted(each.rows) for each in answers]
    labelled = [np.flatnonzero(np.isin(rows, part)) for part in sample_parts]
    if not all(map(len, places_by_copy + labelled)):
        raise ValueError("its copies could answer none of the rows")
    places = np.concatenate(places_by_copy)
    copy = np.repeat(np.arange(len(answers)), list(map(len, places_by_copy)))
    proba = np.concatenate([each.proba for each in answers])
    return SmallCopies(labelled, places, copy, proba, chances[places], n_small, n_held_out, n_model)


def _count_weighted_rows(sample: Sample, entries: np.ndarray) -> int:
    """Return the number of rows with weight among some entries. A row's votes count as one row."""
    entries = entries[sample.weights[entries] > 0]
    return len(entries if sample.voted_rows is None else np.unique(sample.voted_rows[entries]))


def _count_parts(training: Sample, sample: Sample, n_model: int) -> int:
    """Return the number of parts to cut the rows into. Raise a ValueError if they are too few."""
    n_distinct = np.count_nonzero(np.bincount(training.units[training.weights > 0]))
    if n_distinct < FEWEST_ROWS:
        raise ValueError(f"there are fewer than {FEWEST_ROWS} distinct training rows")
    n_parts = int(np.clip(n_model // FEWEST_ROWS, FEWEST_PARTS, MOST_PARTS))
    n_parts = min(n_parts, training.clusters.max() + 1, sample.clusters.max() + 1)
    if n_parts < FEWEST_PARTS:
        raise ValueError(f"there are fewer than {FEWEST_PARTS} groups or distinct rows")
    return n_parts


def _count_copies(template: Estimator, training: Sample, n_rows: float) -> int:
    """Return how many copies of about `n_rows` rows each it takes to measure the curve."""
    last = last_step(template)
    library = defined_in(last, "fit").partition(".")[0]
    is_booster = library in ("lightgbm", "xgboost") or isinstance(
        last, HistGradientBoostingClassifier
    )
    if not is_booster:
        return N_COPIES
    class_sizes = np.unique(training.y[training.weights > 0], return_counts=True)[1]
    n_minority = max(n_rows * (1 - class_sizes.max() / class_sizes.sum()), 1)
    n_needed = math.ceil(max(BOOSTER_ROWS / n_rows, BOOSTER_MINORITY_ROWS / n_minority))
    return min(n_needed, N_COPIES)


def _stratified_parts(sample: Sample, n_parts: int) -> list[np.ndarray]:
    """Return the rows of each of some random stratified parts, which share no cluster."""
    return [part for _, part in sample.folds(n_parts, shuffle=True)]


def _training_rows(sample: Sample, part: np.ndarray) -> np.ndarray:
    """Return a copy's training rows: a part, cut down if it is large, with rare classes topped up.

    A class is topped up from outside the part to `N_FOLDS` rows, which is enough for a split inside
    the model. But a third of a small class is left out, so that it can be asked about.
    """
    # Rows are dropped and added in a random order of their clusters.
    rank = sample.rng.permutation(sample.clusters.max() + 1)[sample.clusters]
    has_weight = sample.weights > 0
    is_taken = np.zeros(len(sample.y), dtype=bool)
    is_taken[part] = True  # A semi-supervised model also learns from rows without weight.
    n_rows = _count_weighted_rows(sample, part)
    if n_rows > MOST_ROWS_PER_COPY:
        is_taken &= rank <= np.quantile(rank[part], MOST_ROWS_PER_COPY / n_rows)

    labels = np.unique(sample.y, return_inverse=True)[1]
    n_wanted = np.minimum(np.ceil(np.bincount(labels, has_weight) * 2 / 3), N_FOLDS)
    n_lacking = (n_wanted - np.bincount(labels, is_taken & has_weight)).astype(int)
    for label in np.flatnonzero(n_lacking > 0):
        others = np.flatnonzero((labels == label) & has_weight & ~is_taken)
        is_taken[others[rank[others].argsort(kind="stable")[: n_lacking[label]]]] = True
    return np.flatnonzero(is_taken)


def measure_movement(
    copies: SmallCopies,
    proba: np.ndarray,
    points: np.ndarray,
    labels: RowLabels,
    weights: np.ndarray,
    fit: CorrectionFit,
) -> Movement:
    """Measure the movement from the small copies to the model, and to its correction.

    `proba` holds the model's held-out (class, row) probabilities. It covers all held-out rows, as
    do `points`, `labels` and the effective `weights`.
    """
    # Inverse-probability weights, which add up to no more than the number of predictions or labels.
    places = copies.places
    counts = weights[places] / copies.chances
    counts *= min(len(places), weights.sum()) / counts.sum()
    corrected = fit.held_out[:, places]

    # The model alone: calibrate it to the audit's probabilities, and the copies to it.
    calibrated_model = _calibrate(_probability_terms(proba[:, places]), corrected, counts)
    small_terms = _probability_terms(copies.proba.T)
    small = _calibrate(small_terms, calibrated_model, counts)
    distance, brier = _distance_and_brier(small, calibrated_model, counts)
    of_model = float(distance.sum() / (brier.sum() + 1e-9))

    # The corrected model: if it uses the smoother, the copies get one too, from their own labels.
    if fit.smoother is not None and fit.correction.kernel is not None:
        smoothed = [
            refit_smoother(
                fit.smoother, points, labels.shares, weights, train, places[copies.copy == number]
            )
            for number, train in enumerate(copies.labelled)
        ]
        terms = np.concatenate([small_terms, smoother_terms(np.hstack(smoothed))])
        small = _calibrate(terms, corrected, counts)
    by_class = pooled_ratios(*_distance_and_brier(small, corrected, counts))
    return Movement(copies, by_class, of_model, small.T, counts)


def _probability_terms(proba: np.ndarray) -> np.ndarray:
    """Return the correction's curves as (term, class, row), without the one for remoteness."""
    return curve_terms(proba, np.zeros(1))[:-1]


def _calibrate(terms: np.ndarray, target: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Regress (class, row) probabilities on (term, class, row) terms. Return the fitted values."""
    terms = terms - terms.mean(axis=2, keepdims=True)
    prior_mean = np.r_[np.zeros(len(terms)), np.log(target @ counts / counts.sum() + 1e-6)]
    # The targets have no sampling noise, so the prior only has to keep the problem well posed.
    prior_deviation = np.full(len(prior_mean), 10.0)
    data = RegressionData(terms, target * counts)
    coef, _ = posterior_mode(data, prior_mean, prior_deviation, start=prior_mean)
    return predict(coef, terms)


def _distance_and_brier(
    small: np.ndarray, large: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's squared distance, and its part in the Brier score that `large` expects.

    Both arguments are (class, row) probabilities, and both results are weighted sums over the rows.
    """
    return np.square(small - large) @ counts, (large * (1 - large)) @ counts


def pooled_ratios(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Return a ratio for each class, shrunk towards the ratio of all classes together."""
    overall = numerators.sum() / (denominators.sum() + 1e-9)
    return np.asarray((numerators + POOLING_STRENGTH * overall) / (denominators + POOLING_STRENGTH))
