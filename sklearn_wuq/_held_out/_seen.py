"""Whether a fitted model has seen some rows: the one place that answers this."""

from typing import Any

import numpy as np

from sklearn_wuq._fitting._hidden_columns import ColumnHider
from sklearn_wuq._fitting._nesting import (
    contains_frozen,
    is_precomputed,
    is_wrapper,
    parts,
    transform,
    unwrap,
)
from sklearn_wuq._fitting._splitting import Sample
from sklearn_wuq._held_out._memorised import has_memorised
from sklearn_wuq._held_out._record import record_rows


def were_seen(seen: bool | str, model: Any, sample: Sample, training: Sample | None) -> bool | None:
    """Tell whether a model was trained on the sample: as stated, or as `has_seen` finds."""
    if not isinstance(seen, str):
        return bool(seen)
    return has_seen(model, sample.X, sample.y, sample.rng, None if training is None else training.X)


def has_seen(
    model: Any, X: Any, y: np.ndarray, rng: np.random.RandomState, X_train: Any = None
) -> bool | None:
    """Tell whether a fitted model, or a frozen one inside it, was fitted on some of these rows.

    False means that a record of its rows shows these to be new, and None that no sign was found.
    `X_train` holds the frozen model's own training rows, if the user gave them.
    """
    preprocessing, last = unwrap(model)
    if X_train is not None:
        # One of our own models has also seen the rows that it was audited on.
        was_audited = is_wrapper(last) and has_seen(model, X, y, rng)
        return was_audited or record_rows(X_train, most=None).holds(X)
    if not is_wrapper(last):
        can_predict = hasattr(last, "predict_proba") or hasattr(last, "decision_function")
        # Stored scores are no answer to a made-up row.
        can_ask = can_predict and not any(map(is_precomputed, parts(model, fitted=True)))
        return (can_ask and has_memorised(model, X, y, rng)) or None
    features, record = transform(preprocessing, X), getattr(last, "_row_record", None)
    if record is None:
        return has_seen(last.estimator_, features, y, rng)
    if found := record.holds(features):
        return True
    # Steps in front may have shown it the same rows with other values, as TargetEncoder does.
    are_unchanged = all(isinstance(step, ColumnHider) for step in preprocessing)
    is_whole_story = are_unchanged and not contains_frozen(last.estimator)
    if is_whole_story and (found is False or record.is_complete):
        return found
    inner = has_seen(last.estimator_, features, y, rng)
    return found if inner is False else inner
