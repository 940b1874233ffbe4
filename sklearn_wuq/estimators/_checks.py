"""Checks on a wrapped model, each with its remedy."""

from typing import Any

import numpy as np
from sklearn.base import is_regressor

from sklearn_wuq._fitting._contract import check_several_classes
from sklearn_wuq._fitting._nesting import OUTPUTS, has_several_outputs, ignores_fit, last_step
from sklearn_wuq._tables._rows import positions_in

MULTI_OUTPUT = "Fit one model per output: MultiOutputClassifier(UncertaintyClassifier(model))."


def needs_no_rows(model: Any) -> bool:
    """Tell a frozen model, and a wrapper that only passes on a frozen model's members."""
    if ignores_fit(model):
        return True
    is_bare = (
        getattr(model, "novelty", "auto") is None and getattr(model, "smoothing", "") != "auto"
    )
    return is_bare and ignores_fit(getattr(model, "estimator", None))


def check_seen(seen: Any) -> None:
    """Refuse anything but True, False and "auto"."""
    if not (isinstance(seen, bool | np.bool_) or (isinstance(seen, str) and seen == "auto")):
        raise ValueError(f"seen must be True, False or 'auto', got {seen!r}.")


def check_novelty(novelty: Any) -> None:
    """Refuse anything but "auto", None and a detector that can score new rows."""
    # LocalOutlierFactor has its decision_function only once it is switched to novelty.
    last = last_step(novelty) if hasattr(novelty, "fit") else None
    can_score = hasattr(novelty, "decision_function") or hasattr(last, "novelty")
    if novelty not in ("auto", None) and not can_score:
        raise ValueError(
            "novelty must be 'auto', None or an outlier detector such as IsolationForest(); "
            f"got {novelty!r}."
        )


def check_classifier(model: Any) -> None:
    """Refuse what is no classifier, before any time is spent on fitting it."""
    last = last_step(model)
    if isinstance(model, type) or not hasattr(last, "fit"):
        raise TypeError(
            f"estimator must be an instance such as RandomForestClassifier(), got {last!r}. For a "
            "model with no fit method, pass FunctionClassifier(model.predict_proba, classes)."
        )
    if hasattr(last, "__sklearn_tags__") and is_regressor(last):
        raise TypeError(
            f"{type(last).__name__} is a regressor; this uncertainty is about classes. "
            "Use the matching classifier."
        )


def check_fitted_step(last: Any) -> None:
    """Refuse a fitted last step that cannot give a probability or a score for each class."""
    name = type(last).__name__
    if not any(hasattr(last, method) for method in OUTPUTS):
        raise TypeError(
            f"{name} gives neither probabilities nor scores. Use a classifier with predict_proba "
            "or decision_function; for a VotingClassifier, set voting='soft'."
        )
    if not hasattr(last, "classes_"):
        raise TypeError(f"{name} has no classes_. A classifier must set that attribute in fit.")
    if has_several_outputs(last):
        raise ValueError(f"{name} is a multi-output model. {MULTI_OUTPUT}")
    by_pairs = getattr(last, "decision_function_shape", None) == "ovo" and len(last.classes_) > 2
    if by_pairs and not hasattr(last, "predict_proba"):
        raise ValueError(f"{name} scores pairs of classes. Set decision_function_shape='ovr'.")
    check_several_classes(np.asarray(last.classes_))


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
