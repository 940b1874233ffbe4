"""The one place that looks inside pipelines, searches, frozen estimators and ensembles."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.semi_supervised import LabelPropagation, LabelSpreading, SelfTrainingClassifier
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

#: A classifier needs one of these methods.
OUTPUTS = ("predict_proba", "decision_function", "predict_distribution")
#: How the user's rows reach a step: fitted transformers, and keys that select columns.
StepPath = tuple[Any, ...]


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


def classes_of(model: Any) -> np.ndarray:
    """Return the classes of a fitted model's last step."""
    return np.asarray(last_step(model).classes_)


def is_frozen(model: Any) -> bool:
    """Tell whether fitting `model` leaves its last step as it is."""
    return any(map(ignores_fit, layers(model)))


def ignores_fit(model: Any) -> bool:
    """Tell whether `fit` does nothing to this very estimator, which so needs no rows."""
    return isinstance(model, FrozenEstimator) or is_trained_elsewhere(model)


def needs_no_rows(model: Any) -> bool:
    """Tell a frozen model, and a wrapper that only passes on a frozen model's members."""
    if ignores_fit(model):
        return True
    is_bare = (
        getattr(model, "novelty", "auto") is None and getattr(model, "smoothing", "") != "auto"
    )
    return is_bare and ignores_fit(getattr(model, "estimator", None))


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


def stored_score_columns(model: Any, X: Any) -> np.ndarray:
    """Do the same for a model, fitted or not, that passes `X` as it is to such a classifier."""
    while isinstance(model, FrozenEstimator) or hasattr(model, "assess"):
        model = getattr(model, "estimator", None)
    return np.unique(score_columns(model, X))


def is_unlabelled(model: Any, y: np.ndarray) -> np.ndarray:
    """Tell which rows have -1 for a label, if the model is semi-supervised and so ignores it."""
    kinds = (LabelPropagation, LabelSpreading, SelfTrainingClassifier)
    is_semi_supervised = any(isinstance(part, kinds) for part in parts(model, fitted=True))
    return np.asarray(y == -1) if is_semi_supervised else np.zeros(len(y), dtype=bool)


def check_all_labelled(model: Any, y: np.ndarray) -> None:
    """Refuse rows without a label where no model is fitted, since nothing can use them."""
    if is_unlabelled(model, y).any():
        raise ValueError(
            "For a semi-supervised model, -1 marks a row with no label. Give labelled rows only."
        )


def is_frozen_classifier(model: Any) -> bool:
    """Tell a frozen classifier from a frozen transformer, which may also have classes."""
    return ignores_fit(model) and (
        hasattr(last := last_step(model), "predict_distribution")
        or (hasattr(last, "classes_") and hasattr(last, "predict"))
    )


def contains_frozen(model: Any) -> bool:
    """Tell whether a frozen classifier is at the heart of a model, so that `fit` leaves it be."""
    return any(map(is_frozen_classifier, parts(model)))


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


def reach(model: Any, X: Any) -> tuple[Any, Any]:
    """Return a fitted model's last step, and the rows as that step gets them."""
    preprocessing, last = unwrap(model)
    return last, transform(preprocessing, X)


def transform(path: Sequence[Any], X: Any) -> Any:
    """Return the rows as they come out of these steps."""
    for step in path:
        X = step.transform(X) if hasattr(step, "transform") else _safe_indexing(X, step, axis=1)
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
        copies = [copy for _, copy in _fitted_copies(model)] if fitted else []
        yield from parts(copies or model.get_params(deep=False), fitted=fitted)
    elif hasattr(model, "get_n_splits"):
        yield model


def walk(model: Any, path: StepPath = ()) -> Iterator[tuple[StepPath, Any]]:
    """Yield each innermost step of a fitted model, with the path that leads to it."""
    preprocessing, last = unwrap(model)
    for place, step in enumerate(preprocessing):
        yield from walk(step, (*path, *preprocessing[:place]))
    if not (copies := _fitted_copies(last)):
        yield (*path, *preprocessing), last
    for keys, copy in copies:
        if not (isinstance(copy, str) and copy == "drop"):
            yield from walk(copy, (*path, *preprocessing, *keys))


def _fitted_copies(model: Any) -> list[tuple[StepPath, Any]]:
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


def is_search(model: Any) -> bool:
    """Tell whether this is a search. Their base class is private; these are its parameters."""
    names = ("estimator", "cv", "refit", "error_score")
    return all(name in getattr(model, "__dict__", ()) for name in names)


def is_wrapper(model: Any) -> bool:
    """Tell whether this is one of our own meta-estimators, fitted."""
    return hasattr(model, "assess") and hasattr(model, "estimator_")


def wrappers(model: Any) -> Iterator[Any]:
    """Yield our own fitted meta-estimators in a model, from the outside in."""
    while is_wrapper(last := last_step(model)):
        yield last
        model = last.estimator_


def measure_of(model: Any) -> Any:
    """Return the measure in which a fitted model gives its uncertainty."""
    last = last_step(model)
    if hasattr(last, "decide"):  # A rejector's own option may be None, for its model's.
        return measure_of(last.estimator_)
    return getattr(last, "measure", "wasserstein")


def defined_in(model: Any, method: str) -> str:
    """Return the module that defines a model's method, or "" if it has no such method."""
    return next((cls.__module__ for cls in type(model).__mro__ if method in vars(cls)), "")
