"""Checks on a wrapped model, each with its remedy."""

from typing import Any

import numpy as np

from sklearn_wuq._fitting._nesting import ignores_fit, last_step
from sklearn_wuq._tables._rows import positions_in


def needs_no_rows(model: Any) -> bool:
    """Tell a frozen model, and a wrapper that only passes on a frozen model's members."""
    if ignores_fit(model):
        return True
    is_bare = (
        getattr(model, "novelty", "auto") is None and getattr(model, "smoothing", "") != "auto"
    )
    return is_bare and ignores_fit(getattr(model, "estimator", None))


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
