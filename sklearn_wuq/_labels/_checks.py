"""Refusing labels that cannot be learnt from."""

import numbers
import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from sklearn_wuq._labels._comparing import positions_in
from sklearn_wuq._tables._rows import count_rows
from sklearn_wuq._tables._values import is_missing


def check_labels(X: Any, y: Any) -> np.ndarray:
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
