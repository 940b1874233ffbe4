"""What a classifier must be able to give, and reading its probabilities."""

from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import is_regressor

from sklearn_wuq._fitting._nesting import OUTPUTS, last_step, transform, unwrap

MULTI_OUTPUT = "Fit one model per output: MultiOutputClassifier(UncertaintyClassifier(model))."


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


def probabilities(model: Any, X: Any) -> np.ndarray:
    """Return `predict_proba` with rows that sum to 1, or the softmax of `decision_function`."""
    classes = np.asarray(model.classes_)
    if hasattr(model, "predict_proba"):
        proba = np.asarray(model.predict_proba(X), dtype=np.float64)
    else:
        scores = np.asarray(model.decision_function(X), dtype=np.float64)
        if scores.size == len(scores):
            proba = expit(scores.reshape(-1, 1) * [-1, 1])
        else:
            proba = softmax(scores, axis=1)
    if proba.shape[1:] != classes.shape or not (proba.min(initial=0) >= 0):
        raise ValueError(
            f"{type(model).__name__} must give each row one probability or score per class, with "
            f"no NaN, but gave shape {proba.shape} for {len(classes)} classes, and a least value "
            f"of {proba.min():g}. Wrap a model with unusual output in CalibratedClassifierCV."
        )
    proba = proba + 1e-300  # One-versus-rest models may rule out every class.
    return np.asarray(proba / np.einsum("rk->r", proba)[:, None])


def reach_method(
    model: Any, X: Any, method: str, wrapper: str = "UncertaintyClassifier"
) -> tuple[Any, Any]:
    """Do what `reach` does, for a last step that must have a method which `wrapper` would add."""
    preprocessing, last = unwrap(model)
    check_method(last, method, wrapper)
    return last, transform(preprocessing, X)


def check_method(last: Any, method: str, wrapper: str) -> None:
    """Refuse a last step that lacks a method, and say how to get it."""
    if hasattr(last, method):
        return
    if has_several_outputs(last):
        is_wrapped = hasattr(getattr(last, "estimator", None), method)
        advice = "Pass one output's model, such as estimators_[0]."
        raise TypeError(
            f"{type(last).__name__} has several outputs and no {method}. "
            f"{advice if is_wrapped else MULTI_OUTPUT}"
        )
    raise TypeError(
        f"The model ends in {type(last).__name__}, which has no {method}. Wrap it: "
        f"{wrapper}(model).fit(X, y), or {wrapper}(FrozenEstimator(model)).fit(X, y) to keep "
        "it as it is. With several outputs, wrap the model inside MultiOutputClassifier."
    )


def has_several_outputs(model: Any) -> bool:
    """Tell whether a fitted classifier has one set of classes for each of several outputs."""
    classes = getattr(model, "classes_", None)
    return isinstance(classes, list) and np.ndim(classes[0]) > 0
