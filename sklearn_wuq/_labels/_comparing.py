"""Comparing labels with the classes, and true labels with predicted ones."""

from typing import Any

import numpy as np

from sklearn_wuq._tables._values import is_missing


def positions_in(classes: np.ndarray, labels: Any) -> np.ndarray:
    """Return each label's position in `classes`, or -1 if it is not among them."""
    labels = np.ravel(labels)
    if len(classes) and labels.dtype.kind == classes.dtype.kind != "O":
        order = classes.argsort()
        nearest = order.take(classes.searchsorted(labels, sorter=order), mode="clip")
        return np.where(classes[nearest] == labels, nearest, -1)
    place = {label: index for index, label in enumerate(classes.tolist())}
    return np.array([place.get(label, -1) for label in labels.tolist()], dtype=np.intp)


def label_pair(y_true: Any, y_pred: Any) -> tuple[np.ndarray, np.ndarray]:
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


def find_errors(y_true: Any, y_pred: Any) -> np.ndarray:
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
