"""Unfitted copies of a model, to be fitted on other rows.

There are three kinds, which differ in what they do with searches and frozen models:

- `unfitted_copy` is scikit-learn's `clone`: a search stays a search, and what is frozen stays so.
- `settled_copy` replaces each search by the parameters that it chose, so that it is not run again.
- `refittable_copy` does that too, and also unfreezes classifiers, so that they learn anew.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from sklearn_wuq._utils.boosters import is_catboost, refit_options
from sklearn_wuq._utils.nesting import (
    is_frozen_classifier,
    is_search,
    is_trained_elsewhere,
    nested_estimators,
)
from sklearn_wuq._utils.typing import Estimator


def unfitted_copy(model: Estimator) -> Estimator:
    """Return a clone, also where `clone` fails for CatBoost. Frozen parts stay fitted."""
    try:
        return clone(model, safe=False)
    except RuntimeError:  # CatBoost copies its list of cat_features, which clone refuses.
        # A deep copy is no way out: once fitted, copied and refitted, CatBoost can hang.
        return _rebuild_from_params(model)


def _rebuild_from_params(model: Any) -> Any:
    """Construct a model, or a list, tuple or dict of models, anew from copies of its parameters."""
    if isinstance(model, list | tuple):
        return type(model)(map(unfitted_copy, model))
    if isinstance(model, dict):
        return {name: unfitted_copy(value) for name, value in model.items()}
    return type(model)(**_rebuild_from_params(model.get_params(deep=False)))


def settled_copy(template: Estimator, fitted: Estimator) -> Estimator:
    """Return an unfitted copy of `template` with each search replaced by its choice in `fitted`.

    `fitted` is a fitted copy of `template`. The result is made from the template because fitting
    can change a parameter, as XGBoost does with its callbacks.
    """
    copy = unfitted_copy(template)
    if is_search(template):
        chosen = copy.estimator.set_params(**unfitted_copy(fitted.best_params_))
        return settled_copy(chosen, fitted.best_estimator_)
    if isinstance(template, Pipeline):
        name, last = copy.steps[-1]
        copy.steps[-1] = (name, settled_copy(last, fitted.steps[-1][1]))
    return copy


def refittable_copy(model: Estimator) -> Estimator:
    """Return an unfitted copy in which frozen classifiers, at any depth, can be fitted again.

    Frozen transformers stay frozen. A fitted search is replaced by its best estimator, and a
    booster gets the options that repeat its fit. A function or stored scores cannot be refitted,
    and are refused.
    """
    if isinstance(model, FrozenEstimator):
        return refittable_copy(model.estimator) if is_frozen_classifier(model) else model
    if is_trained_elsewhere(model):
        raise ValueError(
            f"These include rows that the model was trained on, and a {type(model).__name__} "
            "cannot be refitted without them. Give held-out rows, or out-of-fold scores in a "
            "PrecomputedClassifier. If this is a false alarm, set seen=False."
        )
    if is_search(model) and hasattr(model, "best_estimator_"):
        return refittable_copy(model.best_estimator_)
    if isinstance(model, list | tuple):
        return type(model)(map(refittable_copy, model))
    if (options := refit_options(model)) is not None:
        if is_catboost(model):  # It cannot unset an option, so they are all given.
            return type(model)(**options)
        return unfitted_copy(model).set_params(**options)
    # Any other model is cloned, and the estimators among its parameters are then replaced. Unlike a
    # new instance, a clone keeps the choice of `set_output` and the metadata requests.
    copy = unfitted_copy(model)
    given = model.get_params(deep=False) if len(list(nested_estimators(model))) > 1 else {}
    inner = {
        name: refittable_copy(value)
        for name, value in given.items()
        if list(nested_estimators(value))
    }
    return copy.set_params(**inner) if inner else copy


def with_last_step(model: Estimator, change: Callable[[Estimator], Estimator]) -> Estimator:
    """Replace a model's last step by `change(last step)`, and return the model.

    A pipeline is changed in place, so pass an unfitted copy. It must hold no search.
    """
    if not isinstance(model, Pipeline):
        return change(model)
    name, last = model.steps[-1]
    model.steps[-1] = (name, with_last_step(last, change))
    return model


def set_seeds(model: Estimator, rng: np.random.RandomState, *, replace: bool = False) -> Estimator:
    """Seed the estimators and splitters in an unfitted copy, in place, and return it.

    Only those whose `random_state` is None get a seed from `rng`, unless `replace` is set.
    """
    for part in nested_estimators(model):
        is_estimator = hasattr(part, "get_params")
        options = part.get_params(deep=False) if is_estimator else vars(part)
        if "random_state" not in options or not (replace or options["random_state"] is None):
            continue
        if is_estimator:
            part.set_params(random_state=rng.randint(2**31 - 1))
        elif options.get("shuffle", True):  # A splitter that does not shuffle refuses a seed.
            part.random_state = rng.randint(2**31 - 1)
    return model
