"""Looking inside pipelines, searches, frozen estimators and other meta-estimators.

This is the one place that knows how models are nested. It also checks that the innermost model is a
classifier that we can use, and reads its probabilities. The terms are:

layers
    A model and the models inside it along the way to a prediction: a `FrozenEstimator` leads to its
    estimator, a `Pipeline` to its final step, and a search to its best estimator.
last step
    The innermost layer, which makes the prediction. The transformers in front of it are the
    *preprocessing*, and what they make of the user's rows are its *features*.
frozen
    Left as it is by `fit`. That is a `FrozenEstimator`, or a model that was *trained elsewhere*: a
    `FunctionClassifier` or a `PrecomputedClassifier`.
wrapper
    One of this package's meta-estimators: `UncertaintyClassifier` or `RejectionClassifier`.

This package's own estimators are defined in later folders and cannot be imported here, so they are
recognised by their attributes: `assess` for a classifier, and `decide` for a rejector.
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

#: The methods by which a classifier can give probabilities or scores. It needs one of them.
OUTPUT_METHODS = ("predict_proba", "decision_function", "predict_distribution")
#: The way from the user's rows to a step: a sequence of fitted transformers, and of the keys by
#: which a `ColumnTransformer` selects columns. `transform` follows it.
StepPath = tuple[Any, ...]

# The remedy that error messages give for a model with several outputs.
MULTI_OUTPUT_ADVICE = (
    "Fit one model per output: MultiOutputClassifier(UncertaintyClassifier(model))."
)


# From a model to its last step


def layers(model: Estimator) -> Iterator[Estimator]:
    """Yield a model, fitted or not, and then each layer inside it, down to its last step."""
    yield model
    if isinstance(model, FrozenEstimator):
        yield from layers(model.estimator)
    elif isinstance(model, Pipeline):
        yield from layers(model.steps[-1][1])
    elif is_search(model):
        yield from layers(getattr(model, "best_estimator_", model.estimator))
    elif not hasattr(model, "fit"):
        _refuse_non_estimator(model)


def _refuse_non_estimator(model: Estimator) -> None:
    """Refuse a native booster, a function or an array of scores, and say how to wrap it.

    This is for objects that have no `fit`. One that has a method in `OUTPUT_METHODS`, or that is of
    no kind known here, is let through for later checks to judge.
    """
    if any(hasattr(model, method) for method in OUTPUT_METHODS):
        return
    if hasattr(model, "inplace_predict"):  # XGBoost
        remedy = "FunctionClassifier(booster.inplace_predict, classes)"
    elif hasattr(model, "predict"):
        remedy = "FunctionClassifier(model.predict, classes)"
    elif callable(model):
        remedy = "FunctionClassifier(function, classes), with output='logit' if it gives logits"
    elif hasattr(model, "shape") or isinstance(model, list | tuple):
        remedy = "PrecomputedClassifier(columns, classes), with the scores as those columns of X"
    else:
        return
    raise TypeError(f"This {type(model).__name__} is no scikit-learn estimator. Pass {remedy}.")


def last_step(model: Estimator) -> Estimator:
    """Return the innermost layer of a model, which makes the prediction."""
    return list(layers(model))[-1]


def classes_of(model: Estimator) -> np.ndarray:
    """Return the classes of a fitted model's last step."""
    return np.asarray(last_step(model).classes_)


def unwrap(model: Estimator) -> tuple[list[Estimator], Estimator]:
    """Split a fitted model into its preprocessing steps, in order, and its last step."""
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


def transform(path: Sequence[Any], X: Table) -> Table:
    """Pass rows through a sequence of fitted transformers and column keys, such as a `StepPath`."""
    for step in path:
        X = step.transform(X) if hasattr(step, "transform") else _safe_indexing(X, step, axis=1)
    if sparse.issparse(X) and X.format == "csr" and X.indices.dtype != np.int32:
        # Trees refuse 64-bit indices, which DictVectorizer gives. The older class narrows them.
        X = type(X)(sparse.csr_matrix((X.data, X.indices, X.indptr), X.shape))
    return X


def last_step_and_features(model: Estimator, X: Table) -> tuple[Estimator, Table]:
    """Return a fitted model's last step, and the features that its preprocessing makes of `X`."""
    preprocessing, last = unwrap(model)
    return last, transform(preprocessing, X)


def last_step_with_method(
    model: Estimator, X: Table, method: str, wrapper: str = "UncertaintyClassifier"
) -> tuple[Estimator, Table]:
    """Return a fitted model's last step and its features, and refuse a step that lacks `method`.

    `wrapper` is the name of the estimator that would add the method, for the error message.
    """
    preprocessing, last = unwrap(model)
    check_method(last, method, wrapper)
    return last, transform(preprocessing, X)


# All the parts of a model


def nested_estimators(model: Estimator, *, fitted: bool = False) -> Iterator[Any]:
    """Yield a model, and every estimator and splitter among its parameters at any depth.

    Unlike `layers`, this also visits the transformers, and the side branches of meta-estimators. A
    frozen estimator is yielded but not entered. With `fitted`, it is entered, and the fitted copies
    that a meta-estimator keeps are visited in place of its parameters.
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


def innermost_steps(model: Estimator, path: StepPath = ()) -> Iterator[tuple[StepPath, Estimator]]:
    """Yield (path, step) for each transformer or predictor in a fitted model that holds no other.

    `transform(path, X)` gives the input that the step gets for the user's rows `X`.
    """
    preprocessing, last = unwrap(model)
    for place, step in enumerate(preprocessing):
        yield from innermost_steps(step, (*path, *preprocessing[:place]))
    if not (copies := _fitted_copies(last)):
        yield (*path, *preprocessing), last
    for keys, copy in copies:
        if not (isinstance(copy, str) and copy == "drop"):
            yield from innermost_steps(copy, (*path, *preprocessing, *keys))


def _fitted_copies(model: Estimator) -> list[tuple[StepPath, Estimator]]:
    """Return (path, model) for each model that a meta-estimator has fitted directly inside it.

    The path holds the key of the model's columns in a `ColumnTransformer`, and is otherwise empty.
    One fold of a calibrator stands for all. The members of a forest or of bagging are left out.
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
    """Tell whether this very estimator is a hyperparameter search, such as `GridSearchCV`.

    The base class of searches is private, so they are recognised by their parameters.
    """
    names = ("estimator", "cv", "refit", "error_score")
    return all(name in getattr(model, "__dict__", ()) for name in names)


def defined_in(model: Estimator, method: str) -> str:
    """Return the name of the module whose class defines a model's method, or "" if none does."""
    return next((cls.__module__ for cls in type(model).__mro__ if method in vars(cls)), "")


# Frozen models


def is_trained_elsewhere(model: Estimator) -> bool:
    """Tell whether this very estimator is a `FunctionClassifier` or a `PrecomputedClassifier`.

    Unlike the model in a `FrozenEstimator`, these have no copy that could be fitted on other rows.
    """
    return hasattr(type(model), "_is_trained_elsewhere")


def ignores_fit(model: Estimator) -> bool:
    """Tell whether this very estimator is frozen. The layers inside it are not looked at."""
    return isinstance(model, FrozenEstimator) or is_trained_elsewhere(model)


def is_frozen(model: Estimator) -> bool:
    """Tell whether any layer of a model is frozen, so that `fit` leaves its last step as it is."""
    return any(map(ignores_fit, layers(model)))


def is_frozen_classifier(model: Estimator) -> bool:
    """Tell whether this very estimator is frozen and is a classifier.

    Having `classes_` is not enough, since a transformer such as `TargetEncoder` has them too.
    """
    return ignores_fit(model) and (
        hasattr(last := last_step(model), "predict_distribution")
        or (hasattr(last, "classes_") and hasattr(last, "predict"))
    )


def contains_frozen(model: Estimator) -> bool:
    """Tell whether a model has a frozen classifier anywhere inside it.

    Unlike `is_frozen`, this looks into all meta-estimators, such as a calibrator or our own
    wrappers.
    """
    return any(map(is_frozen_classifier, nested_estimators(model)))


def needs_no_rows(model: Estimator) -> bool:
    """Tell whether a model can be fitted without any rows.

    That holds for a frozen model, and for a wrapper that only passes on a frozen model's members,
    because it has neither an audit (`smoothing="auto"`) nor novelty.
    """
    if ignores_fit(model):
        return True
    is_bare = (
        getattr(model, "novelty", "auto") is None and getattr(model, "smoothing", "") != "auto"
    )
    return is_bare and ignores_fit(getattr(model, "estimator", None))


# This package's own estimators


def is_wrapper(model: Estimator) -> bool:
    """Tell whether this very estimator is one of our own meta-estimators, and is fitted."""
    return hasattr(model, "assess") and hasattr(model, "estimator_")


def wrappers(model: Estimator) -> Iterator[Estimator]:
    """Yield our own fitted meta-estimators in a model, from the outside in."""
    while is_wrapper(last := last_step(model)):
        yield last
        model = last.estimator_


def gives_uncertainty(model: Estimator) -> bool:
    """Tell whether a model, fitted or not, gives second-order distributions without a wrapper.

    A function or stored scores do not count, since they may turn out to hold a single member.
    """
    last = last_step(model)
    return hasattr(last, "predict_distribution") and not is_trained_elsewhere(last)


def measure_of(model: Estimator) -> Any:
    """Return a fitted model's `measure` of uncertainty, or Wasserstein if it has none."""
    last = last_step(model)
    if hasattr(last, "decide"):  # A rejector's `measure` may be None, so its model is asked.
        return measure_of(last.estimator_)
    return getattr(last, "measure", "wasserstein")


def is_precomputed(model: Estimator) -> bool:
    """Tell whether this very estimator is a `PrecomputedClassifier`."""
    return is_trained_elsewhere(model) and hasattr(model, "columns")


def score_columns(last: Estimator, X: Table) -> np.ndarray:
    """Return the positions of the columns of `X` that a last step reads as stored scores.

    There are none unless it is a `PrecomputedClassifier`.
    """
    return last._positions(X).ravel() if is_precomputed(last) else np.arange(0)


def stored_score_columns(model: Estimator, X: Table) -> np.ndarray:
    """Return the sorted `score_columns` of a model, fitted or not, that may be frozen or wrapped.

    Pipelines are not entered, since their steps may move the columns.
    """
    while isinstance(model, FrozenEstimator) or hasattr(model, "assess"):
        model = getattr(model, "estimator", None)
    return np.unique(score_columns(model, X))


# Semi-supervised models


def is_unlabelled(model: Estimator, y: np.ndarray) -> np.ndarray:
    """Return a mask of the rows without a label: those with -1, if the model is semi-supervised.

    For any other model -1 is an ordinary label, and the mask is all False.
    """
    semi_supervised = (LabelPropagation, LabelSpreading, SelfTrainingClassifier)
    is_semi_supervised = any(
        isinstance(part, semi_supervised) for part in nested_estimators(model, fitted=True)
    )
    return np.asarray(y == -1) if is_semi_supervised else np.zeros(len(y), dtype=bool)


def check_all_labelled(model: Estimator, y: np.ndarray) -> None:
    """Refuse unlabelled rows. This is for callers that fit no model, and so cannot use them."""
    if is_unlabelled(model, y).any():
        raise ValueError(
            "For a semi-supervised model, -1 marks a row with no label. Give labelled rows only."
        )


# What a classifier must provide


def check_classifier(model: Estimator) -> None:
    """Refuse a class, a regressor or an object without `fit`, before any time goes into fitting."""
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
    if not any(hasattr(last, method) for method in OUTPUT_METHODS):
        raise TypeError(
            f"{name} gives neither probabilities nor scores. Use a classifier with predict_proba "
            "or decision_function; for a VotingClassifier, set voting='soft'."
        )
    if not hasattr(last, "classes_"):
        raise TypeError(f"{name} has no classes_. A classifier must set that attribute in fit.")
    if has_several_outputs(last):
        raise ValueError(f"{name} is a multi-output model. {MULTI_OUTPUT_ADVICE}")
    by_pairs = getattr(last, "decision_function_shape", None) == "ovo" and len(last.classes_) > 2
    if by_pairs and not hasattr(last, "predict_proba"):
        raise ValueError(f"{name} scores pairs of classes. Set decision_function_shape='ovr'.")


def check_method(last: Estimator, method: str, wrapper: str) -> None:
    """Refuse a last step that lacks `method`, and name the `wrapper` that would add it."""
    if hasattr(last, method):
        return
    if has_several_outputs(last):
        is_wrapped = hasattr(getattr(last, "estimator", None), method)
        advice = "Pass one output's model, such as estimators_[0]."
        raise TypeError(
            f"{type(last).__name__} has several outputs and no {method}. "
            f"{advice if is_wrapped else MULTI_OUTPUT_ADVICE}"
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


def class_probabilities(model: Estimator, X: Table) -> np.ndarray:
    """Return a fitted classifier's (row, class) probabilities in float64, in rows that sum to 1.

    They come from `predict_proba` or, if it has none, from the softmax of `decision_function`. A
    single score for a row is read as the log-odds of the second of two classes.
    """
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
