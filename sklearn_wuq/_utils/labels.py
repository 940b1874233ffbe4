"""Refusing labels that cannot be learnt from.

Several labels for each row, given as counts.

Comparing labels with the classes, and true labels with predicted ones.
"""

import numbers
import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from sklearn_wuq._utils.containers import column_names, count_rows
from sklearn_wuq._utils.typing import Labels, Table
from sklearn_wuq._utils.values import is_missing, to_text


def check_labels(X: Table, y: Labels) -> np.ndarray:
    """Return one class label per row of X, as a plain array."""
    if y is None:
        raise ValueError("This classifier requires y to be passed, but the target y is None.")
    labels = np.asarray(y)
    if sparse.issparse(y) or (labels.ndim > 1 and labels.shape[1:] != (1,)):
        raise ValueError(
            "y should be a 1d array: multi-output and one-hot targets are not supported. "
            "Pass one label per row, or use MultiOutputClassifier(UncertaintyClassifier(model))."
        )
    labels = column_or_1d(labels, warn=True)
    cells = set(labels.tolist()) if labels.dtype.kind in "Of" else ()
    if any(map(is_missing, cells)):
        raise ValueError("Input y contains NaN or missing labels. Drop those rows.")
    if labels.dtype == object and all(isinstance(c, numbers.Real | np.bool_) for c in cells):
        labels = np.array(labels.tolist())  # pandas' nullable types arrive as objects.
    if np.inf in cells or -np.inf in cells:
        raise ValueError("Input y contains infinity. Drop those rows.")
    with warnings.catch_warnings():
        # A small batch may well have many classes. A model that learns from them has its own say.
        warnings.filterwarnings("ignore", "The number of unique classes is greater than 50%")
        check_classification_targets(labels)
    if len(labels) != count_rows(X):
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {count_rows(X)} and {len(labels)}."
        )
    return labels


def check_several_classes(classes: np.ndarray) -> None:
    """Refuse a model that has nothing to be unsure about."""
    if len(classes) < 2:
        raise ValueError(f"y holds only one class, {classes.tolist()}; at least two are needed.")


def check_groups(groups: Any, y: np.ndarray) -> np.ndarray | None:
    """Return one group per row, or None."""
    if groups is not None and np.shape(groups) != y.shape:
        raise ValueError(f"groups has shape {np.shape(groups)}; give one per row, {y.shape}.")
    if groups is not None and any(map(is_missing, set(np.asarray(groups).tolist()))):
        raise ValueError("groups has missing values. Give each such row a group of its own.")
    return None if groups is None else np.asarray(groups)


def check_not_empty(y: np.ndarray) -> None:
    """Refuse no rows at all, which a frozen model lets pass."""
    if not len(y):
        raise ValueError("X has no rows (n_samples=0). Give labelled rows, a few hundred or more.")


def label_positions(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each label's position in `classes`; -1 for the few that a frozen model may lack."""
    given, inverse = np.unique(y, return_inverse=True)
    places = positions_in(classes, given)
    if np.count_nonzero(places >= 0) < len(classes) and np.mean(places[inverse] >= 0) < 0.8:
        raise ValueError(
            f"y holds the labels {given[places < 0].tolist()}, but the frozen model knows only "
            f"{classes.tolist()}. Spell the labels as it was trained on them."
        )
    return places[inverse]


def list_labels(classes: np.ndarray, y: np.ndarray) -> list[Any]:
    """Return the model's classes, and then the other labels in `y`."""
    labels, present = classes.tolist(), set(np.unique(y).tolist())
    if present.isdisjoint(labels):
        raise ValueError(f"No label in y is among the model's classes, {labels}.")
    return [*labels, *sorted(present - set(labels))]


def read_votes(
    votes: Any, n_rows: int, classes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the counts as (row, class), and the classes of their columns.

    A frame's columns are named by class, and an array's follow `classes`. Where the model has no
    classes yet, they are the sorted names of the columns, or their positions.
    """
    counts, names = np.asarray(votes), column_names(votes)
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


def positions_in(classes: np.ndarray, labels: Any) -> np.ndarray:
    """Return each label's position in `classes`, or -1 if it is not among them."""
    labels = np.ravel(labels)
    if len(classes) and labels.dtype.kind == classes.dtype.kind != "O":
        order = classes.argsort()
        nearest = order.take(classes.searchsorted(labels, sorter=order), mode="clip")
        return np.where(classes[nearest] == labels, nearest, -1)
    place = {label: index for index, label in enumerate(classes.tolist())}
    return np.array([place.get(label, -1) for label in labels.tolist()], dtype=np.intp)


def label_pair(y_true: Labels, y_pred: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Return both sets of labels as one-dimensional arrays of one length."""
    truth, said = (np.asarray(labels) for labels in (y_true, y_pred))
    truth, said = (a[:, 0] if a.shape[1:] == (1,) else a for a in (truth, said))
    if truth.ndim != 1 or truth.shape != said.shape or not len(truth):
        raise ValueError(
            f"y_true and y_pred must hold one label per row, and at least one row; got shapes "
            f"{truth.shape} and {said.shape}. Pass the output of predict, not of predict_proba."
        )
    if truth.dtype.kind in "Of" and any(map(is_missing, set(truth.tolist()))):
        raise ValueError("y_true contains NaN or missing labels. Drop those rows.")
    _refuse_scores(truth, said)
    return truth, said


def find_errors(y_true: Labels, y_pred: Labels) -> np.ndarray:
    """Return a mask of the wrong predictions."""
    truth, said = label_pair(y_true, y_pred)
    if _are_texts(truth).isdisjoint(_are_texts(said)):
        raise ValueError(
            "The true labels and the predicted ones cannot be compared: one set is text and the "
            f"other numbers, such as {truth[:1].tolist()} and {said[:1].tolist()}. Convert one."
        )
    return np.asarray(truth != said)


def chance_of_error(proba: np.ndarray, said: np.ndarray) -> np.ndarray:
    """Return the chance of any other class than the one at each row's position."""
    return np.asarray(1 - proba[np.arange(len(proba)), said])


def shortfall_of(proba: np.ndarray, said: np.ndarray) -> np.ndarray:
    """Return how much likelier the likeliest class is than the one at each row's position."""
    return np.asarray(proba.max(axis=1) - proba[np.arange(len(proba)), said])


def _refuse_scores(truth: np.ndarray, said: np.ndarray) -> None:
    """Refuse fractions on one side only. A single one may be the marker of rejected rows."""
    in_truth, in_said = _fractions(truth), _fractions(said)
    if len(in_said) > 1 and not len(in_truth):
        raise ValueError(
            f"y_pred must hold labels, but has values such as {in_said[0]:.6g}, which look like "
            "probabilities or scores. Pass the output of predict, not of predict_proba."
        )
    if len(in_truth) > 1 and not len(in_said):
        raise ValueError(
            f"y_true must hold labels, but has values such as {in_truth[0]:.6g}, which look like "
            "probabilities or scores. Pass the true labels first, and then the predicted ones."
        )


def _fractions(labels: np.ndarray) -> np.ndarray:
    """Return the distinct labels that are numbers, but no whole ones."""
    if labels.dtype == object:
        labels = np.array([each for each in set(labels) if isinstance(each, float | np.floating)])
    return np.unique(labels[np.floor(labels) < labels]) if labels.dtype.kind == "f" else labels[:0]


def _are_texts(labels: np.ndarray) -> set[bool]:
    """Return {True} if all labels are text, {False} if none is, and both if some are."""
    kinds = set(map(type, labels)) if labels.dtype == object else {labels.dtype.type}
    return {issubclass(kind, str | bytes) for kind in kinds}
