"""Validating class labels and votes, and comparing labels with classes and with predictions.

A *label* is a value of `y`, of any type. The *classes* are the labels that a model knows, in the
order of its columns of probabilities. Most of the package works with a label's *position* among the
classes, which is -1 for a label that the model does not know. *Votes* are several labels for each
row, such as those of several annotators, given as a count for each class.
"""

import numbers
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from sklearn_wuq._utils.containers import column_names, count_rows
from sklearn_wuq._utils.typing import Labels, Table
from sklearn_wuq._utils.values import is_missing, to_text

# Validating what is given to `fit`


def check_labels(X: Table, y: Labels) -> np.ndarray:
    """Validate `y` as one class label for each row of `X`, and return it as a flat array.

    Several outputs, missing or infinite labels, and continuous targets are refused.
    """
    if y is None:
        raise ValueError("This classifier requires y to be passed, but the target y is None.")
    labels = np.asarray(y)
    if sparse.issparse(y) or (labels.ndim > 1 and labels.shape[1:] != (1,)):
        raise ValueError(
            "y should be a 1d array: multi-output and one-hot targets are not supported. "
            "Pass one label per row, or use MultiOutputClassifier(UncertaintyClassifier(model))."
        )
    labels = column_or_1d(labels, warn=True)
    distinct = set(labels.tolist()) if labels.dtype.kind in "Of" else ()
    if any(map(is_missing, distinct)):
        raise ValueError("Input y contains NaN or missing labels. Drop those rows.")
    if labels.dtype == object and all(isinstance(c, numbers.Real | np.bool_) for c in distinct):
        labels = np.array(labels.tolist())  # pandas' nullable types arrive as objects.
    if np.inf in distinct or -np.inf in distinct:
        raise ValueError("Input y contains infinity. Drop those rows.")
    with warnings.catch_warnings():
        # A small batch may well have many classes. A model that is fitted on it warns by itself.
        warnings.filterwarnings("ignore", "The number of unique classes is greater than 50%")
        check_classification_targets(labels)
    if len(labels) != count_rows(X):
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {count_rows(X)} and {len(labels)}."
        )
    return labels


def check_several_classes(classes: np.ndarray) -> None:
    """Refuse fewer than two classes, which leave nothing to be uncertain about."""
    if len(classes) < 2:
        raise ValueError(f"y holds only one class, {classes.tolist()}; at least two are needed.")


def check_groups(groups: ArrayLike | None, y: np.ndarray) -> np.ndarray | None:
    """Validate `groups` as one value for each label in `y`, and return it as an array, or None."""
    if groups is not None and np.shape(groups) != y.shape:
        raise ValueError(f"groups has shape {np.shape(groups)}; give one per row, {y.shape}.")
    if groups is not None and any(map(is_missing, set(np.asarray(groups).tolist()))):
        raise ValueError("groups has missing values. Give each such row a group of its own.")
    return None if groups is None else np.asarray(groups)


def check_not_empty(y: np.ndarray) -> None:
    """Refuse a sample without rows, which the `fit` of a frozen model would let pass."""
    if not len(y):
        raise ValueError("X has no rows (n_samples=0). Give labelled rows, a few hundred or more.")


def read_votes(
    votes: Table, n_rows: int, classes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Validate `votes`, and return the (row, class) counts and the class of each of their columns.

    The columns of a frame are matched to `classes` by name, and those of an array by position. If
    `classes` is None, they are the sorted names of a frame's columns, or the positions of an
    array's.
    """
    counts = np.asarray(votes)
    names = column_names(votes)
    if counts.ndim != 2 or len(counts) != n_rows or counts.shape[1] < 2:
        raise ValueError(
            f"votes has shape {counts.shape}; give a row of counts for each of the {n_rows} rows, "
            "with a column for each class. pandas.crosstab makes that from a list of votes."
        )
    counts = counts.astype(np.float64)
    if not (np.isfinite(counts) & (counts >= 0) & (counts == counts.round())).all():
        raise ValueError(
            "votes must hold counts: whole numbers from 0 up, with no NaN. Multiply shares by each "
            "row's number of votes, which says how far they can be trusted."
        )
    if not counts.any(axis=1).all():
        raise ValueError(f"Row {counts.any(axis=1).argmin()} has no votes. Drop such rows.")

    # Put the columns in the order of the classes. As text, the name "1" matches the class 1.
    if classes is None:
        classes = np.arange(counts.shape[1]) if names is None else np.unique(names)
    wanted = [to_text(label) for label in classes]
    given = wanted if names is None else [to_text(name) for name in names]
    if counts.shape[1] != len(wanted) or set(given) != set(wanted):
        raise ValueError(
            f"votes has the columns {names or counts.shape[1]}, but the classes are "
            f"{classes.tolist()}. Give one column for each class, under its label."
        )
    return counts[:, [given.index(label) for label in wanted]], classes


# Comparing labels with a model's classes


def positions_in(classes: np.ndarray, labels: Labels) -> np.ndarray:
    """Return each label's position in `classes`, or -1 if it is not among them."""
    labels = np.ravel(labels)
    if len(classes) and labels.dtype.kind == classes.dtype.kind != "O":
        # Arrays of one kind can be compared by binary search, with no loop in Python.
        order = classes.argsort()
        nearest = order.take(classes.searchsorted(labels, sorter=order), mode="clip")
        return np.where(classes[nearest] == labels, nearest, -1)
    position_of = {label: index for index, label in enumerate(classes.tolist())}
    return np.array([position_of.get(label, -1) for label in labels.tolist()], dtype=np.intp)


def label_positions(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each label's position in `classes`, or -1 for a label that a frozen model lacks.

    The labels are refused if some class never occurs and over a fifth of the rows have an unknown
    label. They are then probably spelt otherwise than in training.
    """
    distinct, inverse = np.unique(y, return_inverse=True)
    positions = positions_in(classes, distinct)
    if np.count_nonzero(positions >= 0) < len(classes) and np.mean(positions[inverse] >= 0) < 0.8:
        raise ValueError(
            f"y holds the labels {distinct[positions < 0].tolist()}, but the frozen model knows "
            f"only {classes.tolist()}. Spell the labels as it was trained on them."
        )
    return positions[inverse]


def list_labels(classes: np.ndarray, y: np.ndarray) -> list[Any]:
    """Return the model's classes, followed by the other labels in `y` in sorted order.

    Labels of which none is among the classes are refused.
    """
    labels, present = classes.tolist(), set(np.unique(y).tolist())
    if present.isdisjoint(labels):
        raise ValueError(f"No label in y is among the model's classes, {labels}.")
    return [*labels, *sorted(present - set(labels))]


# Comparing true labels with predicted ones


def find_errors(y_true: Labels, y_pred: Labels) -> np.ndarray:
    """Return a mask of the wrong predictions. Text is not compared with numbers, but refused."""
    truth, predicted = check_label_pair(y_true, y_pred)
    if _text_flags(truth).isdisjoint(_text_flags(predicted)):
        raise ValueError(
            "The true labels and the predicted ones cannot be compared: one set is text and the "
            f"other numbers, such as {truth[:1].tolist()} and {predicted[:1].tolist()}. "
            "Convert one."
        )
    return np.asarray(truth != predicted)


def check_label_pair(y_true: Labels, y_pred: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Validate true and predicted labels, and return them as flat arrays of the same length."""
    truth, predicted = (np.asarray(labels) for labels in (y_true, y_pred))
    truth, predicted = (a[:, 0] if a.shape[1:] == (1,) else a for a in (truth, predicted))
    if truth.ndim != 1 or truth.shape != predicted.shape or not len(truth):
        raise ValueError(
            f"y_true and y_pred must hold one label per row, and at least one row; got shapes "
            f"{truth.shape} and {predicted.shape}. "
            "Pass the output of predict, not of predict_proba."
        )
    if truth.dtype.kind in "Of" and any(map(is_missing, set(truth.tolist()))):
        raise ValueError("y_true contains NaN or missing labels. Drop those rows.")
    _refuse_scores(truth, predicted)
    return truth, predicted


def _refuse_scores(truth: np.ndarray, predicted: np.ndarray) -> None:
    """Refuse probabilities or scores that were passed in the place of labels.

    They show as several fractional values on one side and none on the other. A single one is
    allowed, since it may be the marker of rejected rows.
    """
    in_truth, in_predicted = _fractional_labels(truth), _fractional_labels(predicted)
    if len(in_predicted) > 1 and not len(in_truth):
        raise ValueError(
            f"y_pred must hold labels, but has values such as {in_predicted[0]:.6g}, which look "
            "like probabilities or scores. Pass the output of predict, not of predict_proba."
        )
    if len(in_truth) > 1 and not len(in_predicted):
        raise ValueError(
            f"y_true must hold labels, but has values such as {in_truth[0]:.6g}, which look like "
            "probabilities or scores. Pass the true labels first, and then the predicted ones."
        )


def _fractional_labels(labels: np.ndarray) -> np.ndarray:
    """Return the distinct labels that are numbers with a fractional part."""
    if labels.dtype == object:
        labels = np.array([each for each in set(labels) if isinstance(each, float | np.floating)])
    return np.unique(labels[np.floor(labels) < labels]) if labels.dtype.kind == "f" else labels[:0]


def _text_flags(labels: np.ndarray) -> set[bool]:
    """Return {True} if all labels are text, {False} if none is, and both if some are."""
    kinds = set(map(type, labels)) if labels.dtype == object else {labels.dtype.type}
    return {issubclass(kind, str | bytes) for kind in kinds}


def chance_of_error(proba: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return the probability that each row's label is wrong: 1 - proba[row, chosen[row]].

    `proba` has the shape (row, class), and `chosen` holds the position of each row's label.
    """
    return np.asarray(1 - proba[np.arange(len(proba)), chosen])


def probability_shortfall(proba: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return how far the probability of each row's label falls short of the likeliest class's.

    The arguments are those of `chance_of_error`. The result is 0 where the label is the likeliest.
    """
    return np.asarray(proba.max(axis=1) - proba[np.arange(len(proba)), chosen])
