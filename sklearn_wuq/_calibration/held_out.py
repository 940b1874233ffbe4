"""Predictions for rows that a model did not see, wherever they come from.

Judging each row by the members of an ensemble that did not see it.

Judging each row by a copy of the model that was fitted on other folds.
"""

from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import BaggingClassifier, ExtraTreesClassifier, RandomForestClassifier
from sklearn.utils import get_tags

from sklearn_wuq._members import find_source
from sklearn_wuq._members.base import MemberOptions, Moments, Source
from sklearn_wuq._members.ensembles import Bootstrap
from sklearn_wuq._members.labels import has_class_bias
from sklearn_wuq._utils.blocks import BATCH_VALUES, bisect_failures, map_blocks, map_fits
from sklearn_wuq._utils.cloning import unfitted_copy
from sklearn_wuq._utils.labels import positions_in
from sklearn_wuq._utils.nesting import last_step, nested_estimators, transform, unwrap
from sklearn_wuq._utils.splitting import Sample, Split, fitted_classes
from sklearn_wuq._utils.typing import Estimator, Table

# The mean of fewer out-of-bag members than this is much noisier than the whole ensemble's.
FEWEST_OUT_OF_BAG = 7

# Three folds cost about two more fits. Few rows are cheap, and losing a third of them hurts more.
N_COPIES, N_COPIES_IF_FEW, FEW_ROWS = 3, 5, 500
# Out of bag, about this share of the members judge a row. So a fold's copy of an ensemble needs no
# more than that either, down to this many members.
OUT_OF_BAG_SHARE, FEWEST_IN_COPY = 0.37, 30
# Where a model cannot do without a rare class, classes of fewer rows stay in every fit.
RARE = 10


class HeldOutPredictions(NamedTuple):
    """Positions in the sample, and what the model makes of those rows without having seen them."""

    rows: np.ndarray
    proba: np.ndarray
    #: Where they came from, in words.
    origin: str
    #: The share of the model's training rows that the predicting models had.
    share: float = 1.0
    #: If those are copies: for each row, the two terms of their members' `hellinger_variance`.
    members: np.ndarray | None = None


def source_proba(preprocessing: list[Estimator], source: Source, X: Table) -> np.ndarray:
    """Return a fitted model's probabilities."""

    def batch(rows: Any) -> list[np.ndarray]:
        features = transform(preprocessing, rows)
        return [source.proba(features, source.encode(features))]

    return map_blocks(batch, X, values_per_row=source.batch_width, block_values=BATCH_VALUES)[0]


def source_answers(preprocessing: list[Estimator], source: Source, X: Table) -> np.ndarray:
    """Return a fitted model's probabilities, followed by its members' `hellinger_variance`."""

    def batch(rows: Any) -> list[np.ndarray]:
        features = transform(preprocessing, rows)
        proba = source.proba(features, codes := source.encode(features))
        moments = source.moments(codes) if source.has_members else Moments(proba, np.sqrt(proba))
        return [np.column_stack([proba, *moments.hellinger_variance()])]

    return map_blocks(batch, X, values_per_row=source.batch_width, block_values=BATCH_VALUES)[0]


def out_of_bag(
    model: Estimator, source: Any, sample: Sample, rows: np.ndarray
) -> HeldOutPredictions | None:
    """Judge each row by the members that saw nothing of its cluster; None if that is unsound.

    `model` must have been fitted on the sample. Its bags say nothing about the sample's rows if
    a sampler has changed them, or if a step in front has learnt from all of their labels.
    """
    preprocessing, last = unwrap(model)
    # A row with many votes is in every bag.
    if not hasattr(source, "proba_among") or has_class_bias(model) or sample.votes is not None:
        return None
    if any(map(_learns_from_labels, nested_estimators(preprocessing, fitted=True))):
        return None
    bags: Any
    if isinstance(last, Bootstrap):
        bags = last.resamples(sample.y, sample.weights)
    elif (bags := getattr(last, "estimators_samples_", None)) is None:
        return None
    clusters = sample.clusters
    counted = np.array(
        [np.bincount(clusters[bag], minlength=len(clusters))[clusters[rows]] == 0 for bag in bags]
    ).T
    n_counted, labels = counted.sum(axis=1), np.unique(sample.y[rows], return_inverse=True)[1]
    # Weights and top-ups put some classes in nearly every bag.
    by_class = np.bincount(labels, n_counted) / np.bincount(labels)
    if n_counted.mean() < FEWEST_OUT_OF_BAG or by_class.min() < FEWEST_OUT_OF_BAG / 2:
        return None
    rows, counted = rows[n_counted > 0], counted[n_counted > 0]
    codes = source.encode(transform(preprocessing, sample.take(rows)))
    return HeldOutPredictions(rows, source.proba_among(codes, counted), "out of bag")


def _learns_from_labels(step: Estimator) -> bool:
    return hasattr(step, "__sklearn_tags__") and get_tags(step).target_tags.required


def cross_fitted(
    template: Estimator,
    classes: np.ndarray,
    sample: Sample,
    rows: np.ndarray,
    n_jobs: int | None,
    verbose: int,
) -> HeldOutPredictions:
    """Judge each row by a copy of the unfitted `template` that was fitted on the other folds."""
    n_folds = N_COPIES if len(sample.y) > FEW_ROWS else N_COPIES_IF_FEW
    folds = sample.folds(min(n_folds, sample.clusters.max() + 1), shuffle=True)
    seed, label = sample.rng.randint(2**31 - 1), "Cross-fitting" if verbose else None

    def run(folds: list[Split]) -> HeldOutPredictions:
        folds = [(train, np.intersect1d(test, rows)) for train, test in folds]
        jobs = [(template, classes, sample, sample, seed, *fold) for fold in folds if len(fold[1])]
        results = map_fits(answers_of_copy, jobs, len(jobs), n_jobs, label)
        if not any(len(result[0]) for result in results):  # Nothing speaks for the model.
            even = np.full((len(rows), len(classes)), 1 / len(classes))
            return HeldOutPredictions(rows, even, "all refused by copies")
        tested, proba, members = (np.concatenate(pieces) for pieces in zip(*results, strict=True))
        order, origin = tested.argsort(), f"cross-fitted in {len(folds)} folds"
        return HeldOutPredictions(
            tested[order], proba[order], origin, 1 - 1 / len(folds), members[order]
        )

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


def _light_copy(template: Estimator) -> Any:
    copy = unfitted_copy(template)
    last = last_step(copy)
    if isinstance(last, RandomForestClassifier | ExtraTreesClassifier | BaggingClassifier):
        enough = max(round(OUT_OF_BAG_SHARE * last.n_estimators), FEWEST_IN_COPY)
        last.n_estimators = min(last.n_estimators, enough)
    return copy


def answers_of_copy(
    template: Estimator,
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
    source = find_source(last, MemberOptions(None, np.random.RandomState(seed), is_audited=True))

    def predict(rows: np.ndarray) -> np.ndarray | None:
        """Return None if it refuses a row, as it may one with a category of its own."""
        try:
            return source_answers(preprocessing, source, sample.take(rows, train))
        except (ValueError, IndexError):
            if rows is test:  # If it refuses its own rows too, the fault is elsewhere.
                source_proba(preprocessing, source, training.take(train[:1], train))
            return None

    nothing = test[:0], np.empty((0, len(source.classes) + 2))
    answered = [(rows, own) for rows, own in bisect_failures(predict, test) if own is not None]
    rows, own = map(np.concatenate, zip(nothing, *answered, strict=True))
    # A fold may lack a class. A copy of a frozen model may also learn one that the model lacks.
    columns = positions_in(classes, fitted_classes(model, training.y[train]))
    proba = np.full((len(rows), len(classes)), 1e-300)
    proba[:, columns[columns >= 0]] += own[:, :-2][:, columns >= 0]
    return rows, proba / proba.sum(axis=1, keepdims=True), own[:, -2:]
