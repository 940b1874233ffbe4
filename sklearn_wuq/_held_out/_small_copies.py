"""Copies of a model that were fitted on a small share of its rows, for its learning curve."""

import math
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from sklearn_wuq._fitting._blocks import map_fits
from sklearn_wuq._fitting._nesting import defined_in, last_step
from sklearn_wuq._fitting._splitting import N_FOLDS, Sample
from sklearn_wuq._held_out._cross_fitted import answers_of_copy
from sklearn_wuq._held_out._predictions import HeldOut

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
    template: Any,
    classes: np.ndarray,
    training: Sample,
    sample: Sample,
    held_out: HeldOut,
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


def _n_copies(template: Any, training: Sample, n_rows: float) -> int:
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
