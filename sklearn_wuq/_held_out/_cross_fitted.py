"""Judging each row by a copy of the model that was fitted on other folds."""

from typing import Any

import numpy as np
from sklearn.ensemble import BaggingClassifier, ExtraTreesClassifier, RandomForestClassifier

from sklearn_wuq._fitting._blocks import by_halves, map_fits
from sklearn_wuq._fitting._cloning import unfitted_copy
from sklearn_wuq._fitting._nesting import last_step, unwrap
from sklearn_wuq._fitting._splitting import Sample, Split, fitted_classes
from sklearn_wuq._held_out._predictions import HeldOut, source_answers, source_proba
from sklearn_wuq._labels._comparing import positions_in
from sklearn_wuq.sources import find_source
from sklearn_wuq.sources._base import Options

# Three folds cost about two more fits. Few rows are cheap, and losing a third of them hurts more.
N_COPIES, N_COPIES_IF_FEW, FEW_ROWS = 3, 5, 500
# Out of bag, about this share of the members judge a row. So a fold's copy of an ensemble needs no
# more than that either, down to this many members.
OUT_OF_BAG_SHARE, FEWEST_IN_COPY = 0.37, 30
# Where a model cannot do without a rare class, classes of fewer rows stay in every fit.
RARE = 10


def cross_fitted(
    template: Any,
    classes: np.ndarray,
    sample: Sample,
    rows: np.ndarray,
    n_jobs: int | None,
    verbose: int,
) -> HeldOut:
    """Judge each row by a copy of the unfitted `template` that was fitted on the other folds."""
    n_folds = N_COPIES if len(sample.y) > FEW_ROWS else N_COPIES_IF_FEW
    folds = sample.folds(min(n_folds, sample.clusters.max() + 1), shuffle=True)
    seed, label = sample.rng.randint(2**31 - 1), "Cross-fitting" if verbose else None

    def run(folds: list[Split]) -> HeldOut:
        folds = [(train, np.intersect1d(test, rows)) for train, test in folds]
        jobs = [(template, classes, sample, sample, seed, *fold) for fold in folds if len(fold[1])]
        results = map_fits(answers_of_copy, jobs, len(jobs), n_jobs, label)
        if not any(len(result[0]) for result in results):  # Nothing speaks for the model.
            even = np.full((len(rows), len(classes)), 1 / len(classes))
            return HeldOut(rows, even, "all refused by copies")
        tested, proba, members = (np.concatenate(pieces) for pieces in zip(*results, strict=True))
        order, origin = tested.argsort(), f"cross-fitted in {len(folds)} folds"
        return HeldOut(tested[order], proba[order], origin, 1 - 1 / len(folds), members[order])

    _, labels, sizes = np.unique(sample.y, return_inverse=True, return_counts=True)
    rare = np.flatnonzero(sizes[labels] < RARE)
    try:
        try:
            return run(folds)
        except Exception:  # Each library has its own class of error.
            if not len(rare):
                raise
            return run([(np.union1d(a, rare), np.setdiff1d(b, rare)) for a, b in folds])
    except Exception as error:
        raise ValueError(
            f"The audit refits copies of the model on part of the rows, and that failed: {error} "
            "Fit the model yourself, and give FrozenEstimator(model) rows that are new to it."
        ) from error


def _light_copy(template: Any) -> Any:
    copy = unfitted_copy(template)
    last = last_step(copy)
    if isinstance(last, RandomForestClassifier | ExtraTreesClassifier | BaggingClassifier):
        enough = max(round(OUT_OF_BAG_SHARE * last.n_estimators), FEWEST_IN_COPY)
        last.n_estimators = min(last.n_estimators, enough)
    return copy


def answers_of_copy(
    template: Any,
    classes: np.ndarray,
    training: Sample,
    sample: Sample,
    seed: int,
    train: np.ndarray,
    test: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Fit a copy on rows of `training`. Return the rows of `sample` that it answers.

    With them come its probabilities, and its members' `hellinger_variance`.
    """
    model = training.fit(_light_copy(template), train)
    preprocessing, last = unwrap(model)
    source = find_source(last, Options(None, np.random.RandomState(seed), is_audited=True))

    def predict(rows: np.ndarray) -> np.ndarray | None:
        """Return None if it refuses a row, as it may one with a category of its own."""
        try:
            return source_answers(preprocessing, source, sample.take(rows, train))
        except (ValueError, IndexError):
            if rows is test:  # If it refuses its own rows too, the fault is elsewhere.
                source_proba(preprocessing, source, training.take(train[:1], train))
            return None

    nothing = test[:0], np.empty((0, len(source.classes) + 2))
    answered = [(rows, own) for rows, own in by_halves(predict, test) if own is not None]
    rows, own = map(np.concatenate, zip(nothing, *answered, strict=True))
    # A fold may lack a class. A copy of a frozen model may also learn one that the model lacks.
    columns = positions_in(classes, fitted_classes(model, training.y[train]))
    proba = np.full((len(rows), len(classes)), 1e-300)
    proba[:, columns[columns >= 0]] += own[:, :-2][:, columns >= 0]
    return rows, proba / proba.sum(axis=1, keepdims=True), own[:, -2:]
