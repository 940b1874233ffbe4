"""Copies of a model that were fitted on a small share of its rows, for its learning curve.

The learning curve: how far the calibrated probabilities move as rows are added.

If a calibrated model only gains information from more rows, its probabilities are a martingale,
and what it gains in Brier score equals their mean squared movement. That movement needs no labels,
so it is far less noisy than a difference of two scores.

Small copies of the model are compared with the held-out predictions that the audit has anyway.
Each copy gets a smoother fitted on equally few labels. Then they are calibrated, by regressing the
audit's probabilities on theirs, so that only a lack of information counts as movement.
"""

import math
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from sklearn_wuq._calibration.correction import CorrectionFit, curves, smoother_terms
from sklearn_wuq._calibration.held_out import HeldOutPredictions, answers_of_copy
from sklearn_wuq._calibration.labels import RowLabels
from sklearn_wuq._calibration.regression import RegressionData, posterior_mode, predict
from sklearn_wuq._calibration.smoother import refit_smoother
from sklearn_wuq._utils.blocks import map_fits
from sklearn_wuq._utils.nesting import defined_in, last_step
from sklearn_wuq._utils.splitting import N_FOLDS, Sample
from sklearn_wuq._utils.typing import Estimator

# One copy of a model with few parameters is too noisy a measure, so there are three.
N_COPIES = 3
# A booster has many, and its small copy can cost half a full fit. It gets only as many copies as
# hold so many rows between them, and so many outside the commonest class.
BOOSTER_ROWS, BOOSTER_MINORITY = 1000, 200
# A copy gets an eighth of the rows, or up to a quarter if that would be fewer than FEWEST_ROWS. It
# never gets more than MOST_ROWS, which bounds the cost.
MOST_PARTS, FEWEST_PARTS, FEWEST_ROWS, MOST_ROWS = 8, 4, 100, 5000
# Together they answer about so many rows, or so many rows times classes.
MOST_ASKED, MOST_SCORES = 2100, 60_000

# A class's own figure counts as much as that of all classes when it rests on this much Brier score.
POOLING = 5.0


class SmallCopies(NamedTuple):
    """What the copies say of some held-out rows, which are given by their places among those."""

    #: For each copy, the share of the held-out rows whose labels may be used to correct it.
    labelled: list[np.ndarray]
    #: Samples of the other rows, copy by copy: which copy was asked, and its probabilities.
    places: np.ndarray
    copy: np.ndarray
    proba: np.ndarray
    #: The chance that each of those rows had of being asked about.
    chances: np.ndarray
    #: The training rows of a copy, of the models behind the held-out predictions, and of the model.
    n_small: int
    n_held_out: int
    n_model: int


def fit_small_copies(
    template: Estimator,
    classes: np.ndarray,
    training: Sample,
    sample: Sample,
    held_out: HeldOutPredictions,
    n_jobs: int | None,
) -> SmallCopies:
    """Fit copies on disjoint parts of `training`, and ask them about held-out rows of `sample`.

    The two are the same unless the model is frozen. A ValueError says why it cannot be done.
    """
    rows, proba = held_out.rows, held_out.proba
    n_model = _count(training, np.arange(len(training.y)))
    if np.count_nonzero(np.bincount(training.units[training.weights > 0])) < FEWEST_ROWS:
        raise ValueError(f"there are fewer than {FEWEST_ROWS} distinct training rows")
    n_parts = int(np.clip(n_model // FEWEST_ROWS, FEWEST_PARTS, MOST_PARTS))
    n_parts = min(n_parts, training.clusters.max() + 1, sample.clusters.max() + 1)
    if n_parts < FEWEST_PARTS:
        raise ValueError(f"there are fewer than {FEWEST_PARTS} groups or distinct rows")
    n_copies = _n_copies(template, training, n_model / n_parts)
    parts = _parts(training, n_parts)[:n_copies]
    trained = [_training_rows(training, part) for part in parts]
    own_parts = parts if training is sample else _parts(sample, n_parts)[:n_copies]
    used = trained if training is sample else own_parts
    n_small = round(np.mean([_count(training, each) for each in trained]))
    if (n_held_out := round(held_out.share * n_model)) < 1.5 * n_small:
        raise ValueError("the classes have too few rows")

    # Uncertain rows are asked about more often: where a class is rare, they are few.
    need = 1 - np.square(proba).sum(axis=1).clip(max=1)
    need += need.mean() + 1e-12
    n_asked = min(MOST_ASKED, MOST_SCORES // len(classes)) // n_copies
    chances = np.minimum(need * (n_asked / need.sum()), 1)
    seed, jobs = sample.rng.randint(2**31 - 1), []
    for train, own in zip(trained, used, strict=True):
        is_new = ~np.isin(sample.clusters[rows], sample.clusters[own])
        asked = rows[is_new & (sample.rng.uniform(size=len(rows)) < chances)]
        jobs.append((template, classes, training, sample, seed, train, asked))
    try:
        answers = map_fits(answers_of_copy, jobs, len(jobs), n_jobs, None)
    except Exception as error:  # Each library has its own class of error.
        raise ValueError(f"a copy failed on {n_small:,} rows ({error})") from error

    places = [rows.searchsorted(answered) for answered, _, _ in answers]
    labelled = [np.flatnonzero(np.isin(rows, own)) for own in own_parts]
    if not all(map(len, places + labelled)):
        raise ValueError("its copies could answer none of the rows")
    copy = np.repeat(np.arange(len(places)), list(map(len, places)))
    asked, proba = np.concatenate(places), np.concatenate([found for _, found, _ in answers])
    return SmallCopies(labelled, asked, copy, proba, chances[asked], n_small, n_held_out, n_model)


def _n_copies(template: Estimator, training: Sample, n_rows: float) -> int:
    """Return how many copies of about `n_rows` rows each it takes to measure the curve."""
    last = last_step(template)
    library = defined_in(last, "fit").partition(".")[0]
    if library not in ("lightgbm", "xgboost") and not isinstance(
        last, HistGradientBoostingClassifier
    ):
        return N_COPIES
    sizes = np.unique(training.y[training.weights > 0], return_counts=True)[1]
    n_minority = max(n_rows * (1 - sizes.max() / sizes.sum()), 1)
    return min(math.ceil(max(BOOSTER_ROWS / n_rows, BOOSTER_MINORITY / n_minority)), N_COPIES)


def _parts(sample: Sample, n_parts: int) -> list[np.ndarray]:
    """Return the rows of stratified parts, which share no cluster."""
    return [part for _, part in sample.folds(n_parts, shuffle=True)]


def _training_rows(sample: Sample, part: np.ndarray) -> np.ndarray:
    """Return at most about `MOST_ROWS` of a part, with rare classes topped up from the rest.

    A class keeps enough rows for a split inside the model, but leaves a third to be asked about.
    """
    rank = sample.rng.permutation(sample.clusters.max() + 1)[sample.clusters]
    is_usable, is_taken = sample.weights > 0, np.zeros(len(sample.y), dtype=bool)
    is_taken[part] = True  # A semi-supervised model also learns from rows without weight.
    if (n_rows := _count(sample, part)) > MOST_ROWS:
        is_taken &= rank <= np.quantile(rank[part], MOST_ROWS / n_rows)
    labels = np.unique(sample.y, return_inverse=True)[1]
    sizes, found = np.bincount(labels, is_usable), np.bincount(labels, is_taken & is_usable)
    short = (np.minimum(np.ceil(sizes * 2 / 3), N_FOLDS) - found).astype(int)
    for label in np.flatnonzero(short > 0):
        others = np.flatnonzero((labels == label) & is_usable & ~is_taken)
        is_taken[others[rank[others].argsort(kind="stable")[: short[label]]]] = True
    return np.flatnonzero(is_taken)


def _count(sample: Sample, entries: np.ndarray) -> int:
    """Return the number of rows with weight among some entries. A row's votes count as one."""
    entries = entries[sample.weights[entries] > 0]
    return len(entries if sample.voted_rows is None else np.unique(sample.voted_rows[entries]))


class Movement(NamedTuple):
    """Squared distances from the small copies, as shares of the Brier score."""

    copies: SmallCopies
    #: That of the corrected probabilities, for each class.
    by_class: np.ndarray
    #: That of the model's own probabilities, calibrated without the columns.
    of_model: float
    #: The copies' corrected (row, class) probabilities, and the weights of those rows.
    corrected: np.ndarray
    weights: np.ndarray

    @property
    def ratio(self) -> float:
        """How many times the rows of a small copy the held-out models had."""
        return self.copies.n_held_out / self.copies.n_small


def measure_movement(
    copies: SmallCopies,
    proba: np.ndarray,
    points: np.ndarray,
    labels: RowLabels,
    weights: np.ndarray,
    fit: CorrectionFit,
) -> Movement:
    """Compare the copies with a model's held-out (class, row) `proba`, and its correction."""
    places, counts = copies.places, weights[copies.places] / copies.chances
    counts *= min(len(places), weights.sum()) / counts.sum()
    full, small_terms = fit.held_out[:, places], _curve_terms(copies.proba.T)

    model_full = _calibrate(_curve_terms(proba[:, places]), full, counts)
    small = _calibrate(small_terms, model_full, counts)
    moved, brier = _compare(small, model_full, counts)
    if fit.smoother is not None and fit.correction.kernel is not None:
        given = fit.smoother, points, labels.shares, weights
        scores = [
            refit_smoother(*given, labelled, places[copies.copy == copy])
            for copy, labelled in enumerate(copies.labelled)
        ]
        terms = np.concatenate([small_terms, smoother_terms(np.hstack(scores))])
        small = _calibrate(terms, full, counts)
    by_class = share_by_class(*_compare(small, full, counts))
    return Movement(copies, by_class, float(moved.sum() / (brier.sum() + 1e-9)), small.T, counts)


def _compare(small: np.ndarray, full: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each class's squared distance, and its part in the Brier score of `full`."""
    return np.square(small - full) @ counts, (full * (1 - full)) @ counts


def share_by_class(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """Return each class's part / whole, shrunk towards the share in all classes together."""
    overall = parts.sum() / (wholes.sum() + 1e-9)
    return np.asarray((parts + POOLING * overall) / (wholes + POOLING))


def _curve_terms(proba: np.ndarray) -> np.ndarray:
    return curves(proba, np.zeros(1))[:-1]  # The last term is for remoteness.


def _calibrate(terms: np.ndarray, target: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the multinomial regression of (class, row) probabilities on (term, class, row)."""
    terms = terms - terms.mean(axis=2, keepdims=True)
    mean = np.r_[np.zeros(len(terms)), np.log(target @ counts / counts.sum() + 1e-6)]
    # The targets have no sampling noise, so the prior only has to keep the problem well posed.
    coef, _ = posterior_mode(
        RegressionData(terms, target * counts), mean, np.full(len(mean), 10.0), mean
    )
    return predict(coef, terms)
