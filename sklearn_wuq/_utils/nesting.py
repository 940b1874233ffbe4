"""The one place that looks inside pipelines, searches, frozen estimators and ensembles.

What a classifier must be able to give, and reading its probabilities.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.base import is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.semi_supervised import LabelPropagation, LabelSpreading, SelfTrainingClassifier
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from sklearn_wuq._utils.typing import Estimator, Table

#: A classifier needs one of these methods.
OUTPUTS = ("predict_proba", "decision_function", "predict_distribution")
#: How the user's rows reach a step: fitted transformers, and keys that select columns.
StepPath = tuple[Any, ...]

MULTI_OUTPUT = "Fit one model per output: MultiOutputClassifier(UncertaintyClassifier(model))."


def layers(model: Estimator) -> Iterator[Any]:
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


def _refuse_bare(model: Estimator) -> None:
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


def last_step(model: Estimator) -> Any:
    """Return the innermost model."""
    return list(layers(model))[-1]


def classes_of(model: Estimator) -> np.ndarray:
    """Return the classes of a fitted model's last step."""
    return np.asarray(last_step(model).classes_)


def is_frozen(model: Estimator) -> bool:
    """Tell whether fitting `model` leaves its last step as it is."""
    return any(map(ignores_fit, layers(model)))


def ignores_fit(model: Estimator) -> bool:
    """Tell whether `fit` does nothing to this very estimator, which so needs no rows."""
    return isinstance(model, FrozenEstimator) or is_trained_elsewhere(model)


def needs_no_rows(model: Estimator) -> bool:
    """Tell a frozen model, and a wrapper that only passes on a frozen model's members."""
    if ignores_fit(model):
        return True
    is_bare = (
        getattr(model, "novelty", "auto") is None and getattr(model, "smoothing", "") != "auto"
    )
    return is_bare and ignores_fit(getattr(model, "estimator", None))


def is_trained_elsewhere(model: Estimator) -> bool:
    """Tell a FunctionClassifier or a PrecomputedClassifier, of which no copy can be fitted."""
    return hasattr(type(model), "_is_trained_elsewhere")


def gives_uncertainty(model: Estimator) -> bool:
    """Tell whether a model, fitted or not, needs no wrapping."""
    last = last_step(model)
    return hasattr(last, "predict_distribution") and not is_trained_elsewhere(last)


def is_precomputed(model: Estimator) -> bool:
    """Tell a PrecomputedClassifier."""
    return is_trained_elsewhere(model) and hasattr(model, "columns")


def score_columns(last: Estimator, X: Table) -> np.ndarray:
    """Return the positions in `X` of a PrecomputedClassifier's scores; none for other models."""
    return last._positions(X).ravel() if is_precomputed(last) else np.arange(0)


def stored_score_columns(model: Estimator, X: Table) -> np.ndarray:
    """Do the same for a model, fitted or not, that passes `X` as it is to such a classifier."""
    while isinstance(model, FrozenEstimator) or hasattr(model, "assess"):
        model = getattr(model, "estimator", None)
    return np.unique(score_columns(model, X))


def is_unlabelled(model: Estimator, y: np.ndarray) -> np.ndarray:
    """Tell which rows have -1 for a label, if the model is semi-supervised and so ignores it."""
    kinds = (LabelPropagation, LabelSpreading, SelfTrainingClassifier)
    is_semi_supervised = any(
        isinstance(part, kinds) for part in nested_estimators(model, fitted=True)
    )
    return np.asarray(y == -1) if is_semi_supervised else np.zeros(len(y), dtype=bool)


def check_all_labelled(model: Estimator, y: np.ndarray) -> None:
    """Refuse rows without a label where no model is fitted, since nothing can use them."""
    if is_unlabelled(model, y).any():
        raise ValueError(
            "For a semi-supervised model, -1 marks a row with no label. Give labelled rows only."
        )


def is_frozen_classifier(model: Estimator) -> bool:
    """Tell a frozen classifier from a frozen transformer, which may also have classes."""
    return ignores_fit(model) and (
        hasattr(last := last_step(model), "predict_distribution")
        or (hasattr(last, "classes_") and hasattr(last, "predict"))
    )


def contains_frozen(model: Estimator) -> bool:
    """Tell whether a frozen classifier is at the heart of a model, so that `fit` leaves it be."""
    return any(map(is_frozen_classifier, nested_estimators(model)))


def unwrap(model: Estimator) -> tuple[list[Any], Any]:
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


def last_step_and_features(model: Estimator, X: Table) -> tuple[Any, Any]:
    """Return a fitted model's last step, and the rows as that step gets them."""
    preprocessing, last = unwrap(model)
    return last, transform(preprocessing, X)


def transform(path: Sequence[Any], X: Table) -> Any:
    """Return the rows as they come out of these steps."""
    for step in path:
        X = step.transform(X) if hasattr(step, "transform") else _safe_indexing(X, step, axis=1)
    if sparse.issparse(X) and X.format == "csr" and X.indices.dtype != np.int32:
        # Trees refuse 64-bit indices, which DictVectorizer gives. The older class narrows them.
        X = type(X)(sparse.csr_matrix((X.data, X.indices, X.indptr), X.shape))
    return X


def nested_estimators(model: Estimator, *, fitted: bool = False) -> Iterator[Any]:
    """Yield a model, and every estimator and splitter among its parameters at any depth.

    A frozen estimator is yielded but not entered. With `fitted`, it is entered, and so are the
    fitted copies that a meta-estimator keeps in place of its parameters.
    """
    if isinstance(model, Mapping | list | tuple):
        for item in model.values() if isinstance(model, Mapping) else model:
            yield from nested_estimators(item, fitted=fitted)
    elif isinstance(model, FrozenEstimator):
        yield model
        yield from nested_estimators(model.estimator, fitted=True) if fitted else ()
    elif hasattr(model, "get_params") and not isinstance(model, type):
        yield model
        copies = [copy for _, copy in _fitted_copies(model)] if fitted else []
        yield from nested_estimators(copies or model.get_params(deep=False), fitted=fitted)
    elif hasattr(model, "get_n_splits"):
        yield model


def innermost_steps(model: Estimator, path: StepPath = ()) -> Iterator[tuple[StepPath, Any]]:
    """Yield each innermost step of a fitted model, with the path that leads to it."""
    preprocessing, last = unwrap(model)
    for place, step in enumerate(preprocessing):
        yield from innermost_steps(step, (*path, *preprocessing[:place]))
    if not (copies := _fitted_copies(last)):
        yield (*path, *preprocessing), last
    for keys, copy in copies:
        if not (isinstance(copy, str) and copy == "drop"):
            yield from innermost_steps(copy, (*path, *preprocessing, *keys))


def _fitted_copies(model: Estimator) -> list[tuple[StepPath, Any]]:
    """Return the models that a meta-estimator has fitted, each with the key of its columns.

    One fold of a calibrator stands for all. The members of a forest or a bag are left out.
    """
    state = getattr(model, "__dict__", {})
    if isinstance(model, ColumnTransformer):
        return [((key,), part) for _, part, key in state.get("transformers_", []) if np.size(key)]
    copies = [part for _, part in state.get("transformer_list", [])]
    copies += [fold.estimator for fold in state.get("calibrated_classifiers_", [])[:1]]
    copies += state.get("named_estimators_", {}).values()
    if "estimators_" not in state:  # Beside those, `estimator_` is an unfitted template.
        inner = (state.get(name) for name in ("best_estimator_", "estimator_"))
        copies += [each for each in inner if hasattr(each, "fit")]
    return [((), copy) for copy in copies]


def is_search(model: Estimator) -> bool:
    """Tell whether this is a search. Their base class is private; these are its parameters."""
    names = ("estimator", "cv", "refit", "error_score")
    return all(name in getattr(model, "__dict__", ()) for name in names)


def is_wrapper(model: Estimator) -> bool:
    """Tell whether this is one of our own meta-estimators, fitted."""
    return hasattr(model, "assess") and hasattr(model, "estimator_")


def wrappers(model: Estimator) -> Iterator[Any]:
    """Yield our own fitted meta-estimators in a model, from the outside in."""
    while is_wrapper(last := last_step(model)):
        yield last
        model = last.estimator_


def measure_of(model: Estimator) -> Any:
    """Return the measure in which a fitted model gives its uncertainty."""
    last = last_step(model)
    if hasattr(last, "decide"):  # A rejector's own option may be None, for its model's.
        return measure_of(last.estimator_)
    return getattr(last, "measure", "wasserstein")


def defined_in(model: Estimator, method: str) -> str:
    """Return the module that defines a model's method, or "" if it has no such method."""
    return next((cls.__module__ for cls in type(model).__mro__ if method in vars(cls)), "")


def check_classifier(model: Estimator) -> None:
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


def check_fitted_step(last: Estimator) -> None:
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


def probabilities(model: Estimator, X: Table) -> np.ndarray:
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


def last_step_with_method(
    model: Estimator, X: Table, method: str, wrapper: str = "UncertaintyClassifier"
) -> tuple[Any, Any]:
    """Do what `reach` does, for a last step that must have a method which `wrapper` would add."""
    preprocessing, last = unwrap(model)
    check_method(last, method, wrapper)
    return last, transform(preprocessing, X)


def check_method(last: Estimator, method: str, wrapper: str) -> None:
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


def has_several_outputs(model: Estimator) -> bool:
    """Tell whether a fitted classifier has one set of classes for each of several outputs."""
    classes = getattr(model, "classes_", None)
    return isinstance(classes, list) and np.ndim(classes[0]) > 0
