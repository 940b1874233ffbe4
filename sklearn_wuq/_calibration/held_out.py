"""Held-out predictions for a model's own training rows: out of bag, or by cross-fitting.

- `out_of_bag` averages, for each row, the members of a bagged ensemble that did not draw it. That
  costs no further fit, but it is sound only for some models.
- `cross_fitted` is k-fold cross-validation: each row is predicted by a copy of the model that was
  fitted on the other folds.

Both hold out whole clusters. Rows that are new to a frozen model need neither, since its plain
probabilities (`source_proba`) are held out already.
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

# Out-of-bag predictions are used only if a row is out of bag for this many members on average. The
# mean of fewer is much noisier than that of the whole ensemble.
FEWEST_OUT_OF_BAG = 7

# The number of folds for cross-fitting. Three cost about as much as two fits on all rows.
N_CROSS_FITS = 3
# Up to `FEW_ROWS` there are more folds: such fits are cheap, and losing a third of the rows hurts.
N_CROSS_FITS_IF_FEW, FEW_ROWS = 5, 500
# A row is out of bag for about 1/e of an ensemble's members, and that is enough to predict it. So a
# copy of an ensemble gets only this share of the members, but no fewer than the number after it.
OUT_OF_BAG_SHARE, FEWEST_MEMBERS_IN_COPY = 0.37, 30
# If cross-fitting fails, it is tried again with the classes of fewer rows than this in every
# training set, since some models cannot be fitted on less of a rare class.
RARE_CLASS_SIZE = 10


class HeldOutPredictions(NamedTuple):
    """The probabilities that a model gives some rows of a sample without having seen them."""

    #: The positions of the rows in the sample, in rising order.
    rows: np.ndarray
    #: Shape (row, class).
    proba: np.ndarray
    #: Where they came from, in words. It becomes `AuditReport.held_out`.
    origin: str
    #: The share of the model's training rows that the predicting models were fitted on.
    share: float = 1.0
    #: Shape (row, 2), if copies made the predictions: the Hellinger variance of the copy's members,
    #: and its upper bound.
    disagreement: np.ndarray | None = None


class CopyAnswers(NamedTuple):
    """The predictions of one copy of the model. The fields are as in `HeldOutPredictions`."""

    rows: np.ndarray
    proba: np.ndarray
    disagreement: np.ndarray


def out_of_bag(
    model: Estimator, source: Source, sample: Sample, rows: np.ndarray
) -> HeldOutPredictions | None:
    """Predict each of the `rows` by the members that drew no row of its cluster.

    `model` must have been fitted on the sample. Rows that are in every bag are left out. The result
    is None if the model has no bags, or if its out-of-bag predictions would be unsound or noisy.
    """
    # The bags say nothing about the sample's rows if a sampler has changed those, or if a step in
    # front has learnt from all of their labels. And a row with many votes is in every bag.
    preprocessing, last = unwrap(model)
    if not hasattr(source, "proba_among") or has_class_bias(model) or sample.votes is not None:
        return None
    if any(map(_learns_from_labels, nested_estimators(preprocessing, fitted=True))):
        return None
    bags: Any
    if isinstance(last, Bootstrap):
        bags = last.resamples(sample.y, sample.weights)
    elif (bags := getattr(last, "estimators_samples_", None)) is None:
        return None

    # Shape (row, member): whether the member drew nothing from the row's cluster.
    clusters = sample.clusters
    is_out_of_bag = np.array(
        [np.bincount(clusters[bag], minlength=len(clusters))[clusters[rows]] == 0 for bag in bags]
    ).T
    n_members = is_out_of_bag.sum(axis=1)
    # Each class is checked too, since weights and top-ups put some classes in nearly every bag.
    labels = np.unique(sample.y[rows], return_inverse=True)[1]
    mean_by_class = np.bincount(labels, n_members) / np.bincount(labels)
    if n_members.mean() < FEWEST_OUT_OF_BAG or mean_by_class.min() < FEWEST_OUT_OF_BAG / 2:
        return None

    rows, is_out_of_bag = rows[n_members > 0], is_out_of_bag[n_members > 0]
    codes = source.encode(transform(preprocessing, sample.take(rows)))
    return HeldOutPredictions(rows, source.proba_among(codes, is_out_of_bag), "out of bag")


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
    """Predict each of the `rows` by a copy of the unfitted `template`, fitted on the other folds.

    The folds are stratified and keep clusters whole. Rows that their copy refuses are left out.
    """
    n_folds = N_CROSS_FITS if len(sample.y) > FEW_ROWS else N_CROSS_FITS_IF_FEW
    folds = sample.folds(min(n_folds, sample.clusters.max() + 1), shuffle=True)
    seed = sample.rng.randint(2**31 - 1)
    progress_label = "Cross-fitting" if verbose else None

    def cross_fit(folds: list[Split]) -> HeldOutPredictions:
        folds = [(train, np.intersect1d(test, rows)) for train, test in folds]
        jobs = [
            (template, classes, sample, sample, seed, train, test)
            for train, test in folds
            if len(test)
        ]
        answers = map_fits(answers_of_copy, jobs, len(jobs), n_jobs, progress_label)
        if not any(len(each.rows) for each in answers):  # There is no evidence for the model.
            even_odds = np.full((len(rows), len(classes)), 1 / len(classes))
            return HeldOutPredictions(rows, even_odds, "all refused by copies")
        tested, proba, members = (np.concatenate(field) for field in zip(*answers, strict=True))
        order = tested.argsort()
        return HeldOutPredictions(
            tested[order],
            proba[order],
            origin=f"cross-fitted in {len(folds)} folds",
            share=1 - 1 / len(folds),
            disagreement=members[order],
        )

    _, labels, class_sizes = np.unique(sample.y, return_inverse=True, return_counts=True)
    rare = np.flatnonzero(class_sizes[labels] < RARE_CLASS_SIZE)
    try:
        try:
            return cross_fit(folds)
        except Exception:  # Each library has its own class of error.
            if not len(rare):
                raise
            return cross_fit(
                [(np.union1d(train, rare), np.setdiff1d(test, rare)) for train, test in folds]
            )
    except Exception as error:
        raise ValueError(
            f"The audit refits copies of the model on part of the rows, and that failed: {error} "
            "Fit the model yourself, and give FrozenEstimator(model) rows that are new to it."
        ) from error


def answers_of_copy(
    template: Estimator,
    classes: np.ndarray,
    training: Sample,
    sample: Sample,
    seed: int,
    train: np.ndarray,
    test: np.ndarray,
) -> CopyAnswers:
    """Fit a copy on the rows `train` of `training`, and predict the rows `test` of `sample`.

    A copy may refuse a row, such as one whose category it has not seen. Those rows are found by
    bisection and left out. `seed` is for drawing the copy's members.
    """
    model = training.fit(_cheaper_copy(template), train)
    preprocessing, last = unwrap(model)
    source = find_source(last, MemberOptions(None, np.random.RandomState(seed), is_audited=True))

    def answer_or_none(rows: np.ndarray) -> np.ndarray | None:
        try:
            return proba_and_disagreement(preprocessing, source, sample.take(rows, train))
        except (ValueError, IndexError):
            # If it refuses a training row too, the rows are not at fault, and this call raises.
            if rows is test:
                source_proba(preprocessing, source, training.take(train[:1], train))
            return None

    pieces = [piece for piece in bisect_failures(answer_or_none, test) if piece[1] is not None]
    empty_piece = test[:0], np.empty((0, len(source.classes) + 2))  # All rows may be refused.
    rows, answers = map(np.concatenate, zip(empty_piece, *pieces, strict=True))
    copy_proba, members = answers[:, :-2], answers[:, -2:]

    # Match the copy's classes to the model's. A fold may lack a class, and a copy of a frozen model
    # may learn one that the model lacks.
    columns = positions_in(classes, fitted_classes(model, training.y[train]))
    proba = np.full((len(rows), len(classes)), 1e-300)
    proba[:, columns[columns >= 0]] += copy_proba[:, columns >= 0]
    return CopyAnswers(rows, proba / proba.sum(axis=1, keepdims=True), members)


def _cheaper_copy(template: Estimator) -> Estimator:
    """Return an unfitted copy. That of a forest or a bagging ensemble gets fewer members."""
    copy = unfitted_copy(template)
    last = last_step(copy)
    if isinstance(last, RandomForestClassifier | ExtraTreesClassifier | BaggingClassifier):
        enough = max(round(OUT_OF_BAG_SHARE * last.n_estimators), FEWEST_MEMBERS_IN_COPY)
        last.n_estimators = min(last.n_estimators, enough)
    return copy


def proba_and_disagreement(preprocessing: list[Estimator], source: Source, X: Table) -> np.ndarray:
    """Return a fitted model's probabilities and the disagreement of its members.

    The shape is (row, class + 2). The last two columns are the members' Hellinger variance and its
    upper bound; see `Moments.hellinger_variance`. A model without members is its own only member.
    """

    def answer_batch(rows: Table) -> list[np.ndarray]:
        features = transform(preprocessing, rows)
        codes = source.encode(features)
        proba = source.proba(features, codes)
        moments = source.moments(codes) if source.has_members else Moments(proba, np.sqrt(proba))
        return [np.column_stack([proba, *moments.hellinger_variance()])]

    width = source.batch_width
    return map_blocks(answer_batch, X, values_per_row=width, block_values=BATCH_VALUES)[0]


def source_proba(preprocessing: list[Estimator], source: Source, X: Table) -> np.ndarray:
    """Return a fitted model's (row, class) probabilities, computed a batch of rows at a time."""

    def predict_batch(rows: Table) -> list[np.ndarray]:
        features = transform(preprocessing, rows)
        return [source.proba(features, source.encode(features))]

    width = source.batch_width
    return map_blocks(predict_batch, X, values_per_row=width, block_values=BATCH_VALUES)[0]
