"""Whether a fitted model has seen some rows: the one place that answers this."""

from typing import Any

import numpy as np
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.neural_network import MLPClassifier

from sklearn_wuq._fitting._boosters import LIBRARIES, model_behind
from sklearn_wuq._fitting._hidden_columns import ColumnHider
from sklearn_wuq._fitting._nesting import (
    OUTPUTS,
    contains_frozen,
    defined_in,
    is_precomputed,
    is_trained_elsewhere,
    is_wrapper,
    last_step,
    parts,
    stored_score_columns,
    transform,
    unwrap,
)
from sklearn_wuq._fitting._splitting import Sample
from sklearn_wuq._held_out._memorised import has_memorised
from sklearn_wuq._held_out._shared_rows import share_rows


def were_seen(seen: bool | str, model: Any, sample: Sample, training: Sample | None) -> bool | None:
    """Tell whether a model was trained on the sample: as stated, or as `has_seen` finds."""
    if not isinstance(seen, str):
        return bool(seen)
    return has_seen(model, sample.X, sample.y, sample.rng, None if training is None else training.X)


def has_seen(
    model: Any, X: Any, y: np.ndarray, rng: np.random.RandomState, X_train: Any = None
) -> bool | None:
    """Tell whether a fitted model, or a frozen one inside it, was fitted on some of these rows.

    False means that neither a record of its rows nor the test of the model finds them, and None
    that there is only the test, which found no sign. `X_train` holds the frozen model's own
    training rows, if the user gave them.

    A record alone cannot clear rows: they may have been changed since, or be missing from it.
    """
    preprocessing, last = unwrap(model)
    if X_train is not None:
        found = share_rows(X_train, X, ignored=stored_score_columns(model, X))
        return found or has_seen(model, X, y, rng) or found
    if not is_wrapper(last):
        can_predict = hasattr(last, "predict_proba") or hasattr(last, "decision_function")
        # Stored scores are no answer to a made-up row.
        can_ask = can_predict and not any(map(is_precomputed, parts(model, fitted=True)))
        return (can_ask and has_memorised(model, X, y, rng)) or None
    features, record = transform(preprocessing, X), getattr(last, "_row_record", None)
    if record is None:
        return has_seen(last.estimator_, features, y, rng)
    if (found := record.holds(features)) or (inner := has_seen(last.estimator_, features, y, rng)):
        return True
    return found if inner is False or _is_whole_story(model) else None


def is_opaque(model: Any) -> bool:
    """Tell whether a fitted model is of a kind whose training rows the test often misses.

    A network can overfit without a peak at each row, and a function may hide any model.
    """
    last = last_step(model)
    if is_wrapper(last):
        has_record = getattr(last, "_row_record", None) is not None and _is_whole_story(model)
        return not has_record and is_opaque(last.estimator_)
    return any(map(_is_opaque_part, parts(last, fitted=True)))


def _is_opaque_part(part: Any) -> bool:
    if is_trained_elsewhere(part):
        inner = model_behind(part)
        if hasattr(inner, "fit"):
            return inner is part or is_opaque(inner)
        return type(inner).__module__.split(".")[0] not in LIBRARIES
    if isinstance(part, MLPClassifier | GaussianProcessClassifier):
        return True
    libraries = {defined_in(part, method).split(".")[0] for method in OUTPUTS}
    return not libraries <= {"", "imblearn", "sklearn", "sklearn_wuq", *LIBRARIES}


def _is_whole_story(model: Any) -> bool:
    """Tell whether the record of our own estimator, at the end of `model`, is of all its rows.

    Steps in front may have shown it the same rows with other values, as TargetEncoder does.
    """
    preprocessing, last = unwrap(model)
    are_unchanged = all(isinstance(step, ColumnHider) for step in preprocessing)
    return are_unchanged and not contains_frozen(last.estimator)
