"""The arguments of `fit`, checked and gathered into samples.

A `Sample` holds rows together with everything that must be split along with them: labels, weights,
groups and fit parameters. `UncertaintyClassifier.fit` calls the four main functions in this order:

    given_sample         X and y, or X and votes, for fitting the model
    training_sample      X_train and y_train, which are a frozen model's own training rows
    sample_for_stages    the given sample, as the audit and novelty detection need it
    record_learnt_rows   hashes of all those rows, by which they are recognised later
"""

from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_wuq._calibration.held_out import source_proba
from sklearn_wuq._calibration.training_rows import RowRecord, record_rows
from sklearn_wuq._estimators.predictor import Predictor
from sklearn_wuq._utils.containers import (
    column_names,
    count_columns,
    count_rows,
    is_table,
    select_columns,
    take_params,
    take_rows,
)
from sklearn_wuq._utils.editing import insert_empty_columns, stack_rows, with_empty_columns
from sklearn_wuq._utils.labels import check_groups, read_votes
from sklearn_wuq._utils.nesting import (
    classes_of,
    contains_frozen,
    ignores_fit,
    is_frozen,
    is_unlabelled,
    stored_score_columns,
)
from sklearn_wuq._utils.routing import row_weights
from sklearn_wuq._utils.splitting import Sample
from sklearn_wuq._utils.typing import Estimator, Labels, Table


def given_sample(
    template: Estimator,
    X: Table,
    y: Labels,
    votes: Any,
    params: dict[str, Any],
    rng: np.random.RandomState,
) -> Sample | None:
    """Return the checked rows and labels, or None for a frozen model that is given no labels.

    `template` is the unfitted model, which decides how the labels and `params` are read.
    """
    if votes is not None:
        return _sample_from_votes(template, X, y, votes, params, rng)
    if y is None and ignores_fit(template):
        return None
    _refuse_unlabelled_text(template, y)
    sample = Sample.checked(template, X, y, params, rng)
    # A semi-supervised model is fitted on unlabelled rows too, but they get no weight in the audit.
    weights = sample.weights * ~is_unlabelled(template, sample.y)
    if sample.weights.any() and not weights.any():
        raise ValueError("Every label is -1, which means unlabelled. Give labelled rows too.")
    return replace(sample, weights=weights)


def _sample_from_votes(
    template: Estimator,
    X: Table,
    y: Labels,
    votes: Any,
    params: dict[str, Any],
    rng: np.random.RandomState,
) -> Sample:
    """Return a sample with one entry for each row and each class that the row has votes for.

    An entry's weight is its row's weight times its number of votes, so any model that takes
    `sample_weight` can learn from it. The entries of a row share a group, so no split parts them.
    """
    counts, classes = vote_counts_and_classes(template, X, y, votes)
    rows, voted_classes = np.nonzero(counts)
    n_votes = counts[rows, voted_classes]
    # This has one entry for each row. Its clusters are the groups if the user gave none.
    by_row = Sample(X, counts.argmax(axis=1), row_weights(len(counts), params), None, rng)
    groups = check_groups(params.get("groups"), by_row.y)
    params = take_params(params, len(counts), rows) | {
        "sample_weight": by_row.weights[rows] * n_votes,
        "groups": (by_row.clusters if groups is None else groups)[rows],
    }
    sample = Sample.checked(template, take_rows(X, rows), classes[voted_classes], params, rng)
    return replace(sample, votes=n_votes, voted_rows=rows)


def vote_counts_and_classes(
    model: Estimator, X: Table, y: Labels, votes: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return the checked (row, class) counts of votes, and the class of each of their columns.

    The classes are a frozen model's own. For any other model, they are the names of a frame's
    columns, or the labels in `y` if there is one for each column, or else the columns' positions.
    """
    classes = classes_of(model) if is_frozen(model) else None
    if classes is None and y is not None and not hasattr(votes, "columns"):
        labels = np.unique(y)
        classes = labels if labels.shape == np.shape(votes)[1:] else None
    return read_votes(votes, count_rows(X), classes)


def _refuse_unlabelled_text(model: Estimator, y: Labels) -> None:
    """Refuse text labels mixed with -1 for unlabelled rows, because they cannot be sorted."""
    labels = np.ravel(y) if getattr(y, "dtype", None) == "object" else np.empty(0)
    if is_unlabelled(model, labels).any() and any(isinstance(label, str) for label in labels):
        raise ValueError(
            "y mixes text with -1 for unlabelled rows. Number the classes from 0, as "
            "LabelEncoder does, and keep -1 for the rows without a label."
        )


def training_sample(
    template: Estimator, X: Table, X_train: Table, y_train: Labels, rng: np.random.RandomState
) -> Sample | None:
    """Return a frozen model's own training rows with the columns of `X`, or None if not given."""
    if X_train is None and y_train is None:
        return None
    if not contains_frozen(template):
        raise ValueError(
            "X_train and y_train are the rows that a frozen model was trained on. This model is "
            "not frozen, and is trained on X and y: put them there."
        )
    if X_train is None or y_train is None:
        raise ValueError("Give both X_train and y_train, or neither.")
    X_train = _with_score_columns(template, X, X_train)
    names, training_names = column_names(X), column_names(X_train)
    if names is not None and training_names is not None:
        if absent := [name for name in names if name not in training_names]:
            raise ValueError(f"X_train lacks the columns {absent} of X. Give both the same.")
        X_train = select_columns(X_train, names)
    elif is_table(X) and is_table(X_train) and count_columns(X) != count_columns(X_train):
        raise ValueError(
            f"X_train has {count_columns(X_train)} columns, but X has {count_columns(X)}. "
            "Give both the same."
        )
    return Sample.checked(template, X_train, y_train, {}, rng)


def _with_score_columns(template: Estimator, X: Table, X_train: Table) -> Table:
    """Add empty score columns to `X_train`, if `X` has stored scores and `X_train` lacks them.

    The rows that a `PrecomputedClassifier` was trained on often have no scores. The empty columns
    only give both tables one layout, and nothing reads them.
    """
    score_positions = stored_score_columns(template, X)
    if not len(score_positions) or not is_table(X_train):
        return X_train
    names, training_names = column_names(X), column_names(X_train)
    n_columns = count_columns(X)
    if names is not None and training_names is not None:
        score_names = [names[position] for position in score_positions]
        absent = [name for name in score_names if name not in training_names]
        if absent and len(score_positions) == n_columns:
            raise ValueError(
                "X has no columns but the scores, so its rows cannot be looked up in X_train. Put "
                "the features or an identifier in both, or leave out X_train and set seen=False."
            )
        return with_empty_columns(X_train, absent)
    if count_columns(X_train) != n_columns - len(score_positions):
        return X_train
    return insert_empty_columns(X_train, np.sort(score_positions))


def sample_for_stages(
    predictor: Predictor,
    X: Table,
    sample: Sample | None,
    is_audited: bool,
    rng: np.random.RandomState,
) -> Sample:
    """Return the sample that the audit and novelty detection learn from, which draws from `rng`.

    If a frozen model was given no labels, `sample` is None. The audit cannot do without labels,
    but novelty detection can: it takes the model's likeliest classes in their place.
    """
    if sample is not None:
        # A single group cannot be split into folds, and says nothing of which rows are related.
        # It is dropped, except that the votes for one row still stay together.
        is_one_group = sample.groups is not None and not sample.clusters.max()
        return replace(sample, rng=rng, groups=sample.voted_rows if is_one_group else sample.groups)
    if X is None:
        raise ValueError(
            "The audit and novelty are fitted on rows. Call fit(X, y), best with rows that the "
            "model was not trained on; or set novelty=None and smoothing to a number or None."
        )
    if is_audited:
        raise ValueError("smoothing='auto' needs labels. Call fit(X, y), or set a number.")
    proba = source_proba(predictor.preprocessing, predictor.source, X)
    likeliest = predictor.source.classes[proba.argmax(axis=1)]
    return Sample(X, likeliest, np.ones(len(proba)), None, rng)


def record_learnt_rows(sample: Sample, training: Sample | None) -> RowRecord:
    """Return hashes of the rows of both samples, leaving out those without weight."""
    weights = sample.weights
    if sample.voted_rows is not None:
        # A row occurs once, however many classes it has votes for: keep only its first entry.
        weights = weights * np.diff(sample.voted_rows, prepend=-1)
    if training is None:
        return record_rows(sample.X, weights)
    return record_rows(stack_rows([sample.X, training.X]), np.r_[weights, training.weights])
