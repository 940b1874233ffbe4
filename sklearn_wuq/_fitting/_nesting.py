"""The one place that looks through pipelines, searches and frozen estimators."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

#: A classifier needs one of these methods.
OUTPUTS = ("predict_proba", "decision_function", "predict_distribution")


def layers(model: Any) -> Iterator[Any]:
    """Yield a model, fitted or not, and each model inside it, down to the one that predicts."""
    yield model
    if isinstance(model, FrozenEstimator):
        yield from layers(model.estimator)
    elif isinstance(model, Pipeline):
        yield from layers(model.steps[-1][1])
    elif is_search(model):
        yield from layers(getattr(model, "best_estimator_", model.estimator))
    elif not hasattr(model, "fit"):
        _refuse_bare(model)


def _refuse_bare(model: Any) -> None:
    """Refuse a bare booster, function or array of scores, with the line that works."""
    if any(hasattr(model, method) for method in OUTPUTS):
        return
    if hasattr(model, "inplace_predict"):  # XGBoost
        line = "FunctionClassifier(booster.inplace_predict, classes)"
    elif hasattr(model, "predict"):
        line = "FunctionClassifier(model.predict, classes)"
    elif callable(model):
        line = "FunctionClassifier(function, classes), with output='logit' if it gives logits"
    elif hasattr(model, "shape") or isinstance(model, list | tuple):
        line = "PrecomputedClassifier(columns, classes), with the scores as those columns of X"
    else:
        return
    raise TypeError(f"This {type(model).__name__} is no scikit-learn estimator. Pass {line}.")


def last_step(model: Any) -> Any:
    """Return the innermost model."""
    return list(layers(model))[-1]


def is_frozen(model: Any) -> bool:
    """Tell whether fitting `model` leaves its last step as it is."""
    return any(map(ignores_fit, layers(model)))


def ignores_fit(model: Any) -> bool:
    """Tell whether `fit` does nothing to this very estimator, which so needs no rows."""
    return isinstance(model, FrozenEstimator) or is_trained_elsewhere(model)


def is_trained_elsewhere(model: Any) -> bool:
    """Tell a FunctionClassifier or a PrecomputedClassifier, of which no copy can be fitted."""
    return hasattr(type(model), "_is_trained_elsewhere")


def gives_uncertainty(model: Any) -> bool:
    """Tell whether a model, fitted or not, needs no wrapping."""
    last = last_step(model)
    return hasattr(last, "predict_distribution") and not is_trained_elsewhere(last)


def is_precomputed(model: Any) -> bool:
    """Tell a PrecomputedClassifier."""
    return is_trained_elsewhere(model) and hasattr(model, "columns")


def score_columns(last: Any, X: Any) -> np.ndarray:
    """Return the positions in `X` of a PrecomputedClassifier's scores; none for other models."""
    return last._positions(X).ravel() if is_precomputed(last) else np.arange(0)


def is_frozen_classifier(model: Any) -> bool:
    """Tell a frozen classifier from a frozen transformer, which may also have classes."""
    return ignores_fit(model) and (
        hasattr(last := last_step(model), "predict_distribution")
        or (hasattr(last, "classes_") and hasattr(last, "predict"))
    )


def unwrap(model: Any) -> tuple[list[Any], Any]:
    """Split a fitted model into its preprocessing steps and its last step."""
    preprocessing = []
    for layer in layers(model):
        if isinstance(layer, Pipeline):
            # imbalanced-learn's samplers act during fit only.
            steps = [step for _, step in layer.steps[:-1] if not hasattr(step, "fit_resample")]
            preprocessing += [step for step in steps if step not in (None, "passthrough")]
        elif is_search(layer):
            if not layer.refit:
                raise ValueError("A search with refit=False keeps no model; set refit=True.")
            check_is_fitted(layer, "best_estimator_")
    return preprocessing, layer


def transform(preprocessing: Sequence[Any], X: Any) -> Any:
    """Return the features that the last step sees."""
    for step in preprocessing:
        X = step.transform(X)
    if sparse.issparse(X) and X.format == "csr" and X.indices.dtype != np.int32:
        # Trees refuse 64-bit indices, which DictVectorizer gives. The older class narrows them.
        X = type(X)(sparse.csr_matrix((X.data, X.indices, X.indptr), X.shape))
    return X


def parts(model: Any, *, fitted: bool = False) -> Iterator[Any]:
    """Yield a model, and every estimator and splitter among its parameters at any depth.

    A frozen estimator is yielded but not entered. With `fitted`, it is entered, and so are the
    fitted copies that a meta-estimator keeps in place of its parameters.
    """
    if isinstance(model, Mapping | list | tuple):
        for item in model.values() if isinstance(model, Mapping) else model:
            yield from parts(item, fitted=fitted)
    elif isinstance(model, FrozenEstimator):
        yield model
        yield from parts(model.estimator, fitted=True) if fitted else ()
    elif hasattr(model, "get_params") and not isinstance(model, type):
        yield model
        inner = model.get_params(deep=False)
        yield from parts(_fitted_copies(model) or inner if fitted else inner, fitted=fitted)
    elif hasattr(model, "get_n_splits"):
        yield model


def _fitted_copies(model: Any) -> list[Any]:
    state = vars(model)
    names = ("best_estimator_", "estimator_", "transformers_", "named_estimators_")
    calibrated = state.get("calibrated_classifiers_", [])[:1]
    return [state[name] for name in names if name in state] + [c.estimator for c in calibrated]


def is_search(model: Any) -> bool:
    """Tell whether this is a search. Their base class is private; these are its parameters."""
    names = ("estimator", "cv", "refit", "error_score")
    return all(name in getattr(model, "__dict__", ()) for name in names)


def is_wrapper(model: Any) -> bool:
    """Tell whether this is one of our own meta-estimators, fitted."""
    return hasattr(model, "assess") and hasattr(model, "estimator_")


def has_several_outputs(model: Any) -> bool:
    """Tell whether a fitted classifier has one set of classes for each of several outputs."""
    classes = getattr(model, "classes_", None)
    return isinstance(classes, list) and np.ndim(classes[0]) > 0


def defined_in(model: Any, method: str) -> str:
    """Return the module that defines a model's method, or "" if it has no such method."""
    return next((cls.__module__ for cls in type(model).__mro__ if method in vars(cls)), "")
