"""What a user has given to `fit`, as samples."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sklearn_wuq._calibration.held_out import HeldOutPredictions, source_proba
from sklearn_wuq._calibration.labels import RowLabels
from sklearn_wuq._calibration.training_rows import RowRecord, record_rows
from sklearn_wuq._estimators.predictor import Predictor
from sklearn_wuq._novelty.encoder import EncodedRows, KnownRows, RowEncoder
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


class LabelledRows(NamedTuple):
    """What the audit and novelty learn from."""

    sample: Sample
    #: The rows that have a held-out prediction, with their labels.
    held_out: HeldOutPredictions
    labels: RowLabels
    #: Those and all other rows that count as known, and the same as the encoder reads them.
    known: KnownRows
    encoder: RowEncoder
    encoded: EncodedRows


def given_sample(
    template: Estimator,
    X: Table,
    y: Labels,
    votes: Any,
    params: dict[str, Any],
    rng: np.random.RandomState,
) -> Sample | None:
    """Return the labelled rows, or None for a frozen model that is given no labels.

    Votes become one weighted entry for each row and class, and the entries of a row one group.
    """
    if votes is None:
        if y is None and ignores_fit(template):
            return None
        _refuse_unlabelled_text(template, y)
        sample = Sample.checked(template, X, y, params, rng)
        # The model is fitted on unlabelled rows too, but they cannot judge it.
        weights = sample.weights * ~is_unlabelled(template, sample.y)
        if sample.weights.any() and not weights.any():
            raise ValueError("Every label is -1, which means unlabelled. Give labelled rows too.")
        return replace(sample, weights=weights)
    counts, classes = votes_for(template, X, y, votes)
    rows, columns = np.nonzero(counts)
    each = Sample(X, counts.argmax(axis=1), row_weights(len(counts), params), None, rng)
    groups = check_groups(params.get("groups"), each.y)
    params = take_params(params, len(counts), rows) | {
        "sample_weight": each.weights[rows] * counts[rows, columns],
        "groups": (each.clusters if groups is None else groups)[rows],
    }
    sample = Sample.checked(template, take_rows(X, rows), classes[columns], params, rng)
    return replace(sample, votes=counts[rows, columns], voted_rows=rows)


def _refuse_unlabelled_text(model: Estimator, y: Labels) -> None:
    """Refuse -1 among labels of text, which cannot be sorted together."""
    labels = np.ravel(y) if getattr(y, "dtype", None) == "object" else np.empty(0)
    if is_unlabelled(model, labels).any() and any(isinstance(label, str) for label in labels):
        raise ValueError(
            "y mixes text with -1 for unlabelled rows. Number the classes from 0, as "
            "LabelEncoder does, and keep -1 for the rows without a label."
        )


def votes_for(model: Estimator, X: Table, y: Labels, votes: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the counts and their classes: a frozen model's, a frame's, or else those of `y`."""
    classes = classes_of(model) if is_frozen(model) else None
    if classes is None and y is not None and not hasattr(votes, "columns"):
        classes = np.unique(y) if np.unique(y).shape == np.shape(votes)[1:] else None
    return read_votes(votes, count_rows(X), classes)


def training_sample(
    template: Estimator, X: Table, X_train: Table, y_train: Labels, rng: np.random.RandomState
) -> Sample | None:
    """Return a frozen model's own training rows, if they are given, with the columns of `X`."""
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
    names, given = column_names(X), column_names(X_train)
    if names is not None and given is not None:
        if absent := [name for name in names if name not in given]:
            raise ValueError(f"X_train lacks the columns {absent} of X. Give both the same.")
        X_train = select_columns(X_train, names)
    elif is_table(X) and is_table(X_train) and count_columns(X) != count_columns(X_train):
        raise ValueError(
            f"X_train has {count_columns(X_train)} columns, but X has {count_columns(X)}. "
            "Give both the same."
        )
    return Sample.checked(template, X_train, y_train, {}, rng)


def _with_score_columns(template: Estimator, X: Table, X_train: Table) -> Any:
    """Give training rows the columns of stored scores, if they lack them. Nothing reads those."""
    scores = stored_score_columns(template, X)
    if not len(scores) or not is_table(X_train):
        return X_train
    names, given, n_columns = column_names(X), column_names(X_train), count_columns(X)
    if names is not None and given is not None:
        absent = [names[position] for position in scores if names[position] not in given]
        if absent and len(scores) == n_columns:
            raise ValueError(
                "X has no columns but the scores, so its rows cannot be looked up in X_train. Put "
                "the features or an identifier in both, or leave out X_train and set seen=False."
            )
        return with_empty_columns(X_train, absent)
    if count_columns(X_train) != n_columns - len(scores):
        return X_train
    return insert_empty_columns(X_train, np.sort(scores))


def labelled_sample(
    model: Predictor, X: Table, sample: Sample | None, is_audited: bool, rng: np.random.RandomState
) -> Sample:
    """Return the sample to learn from. Novelty alone can make do with the model's predictions."""
    if sample is not None:
        # A single group cannot be dealt out to folds, and tells nothing of its rows.
        is_one = sample.groups is not None and not sample.clusters.max()
        return replace(sample, rng=rng, groups=sample.voted_rows if is_one else sample.groups)
    if X is None:
        raise ValueError(
            "The audit and novelty are fitted on rows. Call fit(X, y), best with rows that the "
            "model was not trained on; or set novelty=None and smoothing to a number or None."
        )
    if is_audited:
        raise ValueError("smoothing='auto' needs labels. Call fit(X, y), or set a number.")
    proba = source_proba(model.preprocessing, model.source, X)
    return Sample(X, model.source.classes[proba.argmax(axis=1)], np.ones(len(proba)), None, rng)


def record_of(sample: Sample, training: Sample | None) -> RowRecord:
    """Return hashes of the rows that have shaped a model. A row's votes are one occurrence."""
    weights = sample.weights
    if sample.voted_rows is not None:
        weights = weights * np.diff(sample.voted_rows, prepend=-1)
    if training is None:
        return record_rows(sample.X, weights)
    return record_rows(stack_rows([sample.X, training.X]), np.r_[weights, training.weights])
