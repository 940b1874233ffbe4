"""Deciding which fit parameters reach which step of a wrapped model.

With scikit-learn's metadata routing enabled, the steps' own requests decide. Without it, weights
and votes go to the last step, groups go to each layer that splits rows by them, and any other
parameter is passed on under the name that the user gave it. This is the one place that knows the
difference.
"""

from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)
from sklearn.utils.validation import has_fit_parameter

from sklearn_wuq._utils.containers import check_weights
from sklearn_wuq._utils.nesting import ignores_fit, is_search, last_step, layers
from sklearn_wuq._utils.typing import Estimator

# The fit parameters that our estimators read themselves, so they are never unused.
OWN_FIT_PARAMS = ("sample_weight", "votes", "groups")


def router_to(owner: Estimator, estimator: Estimator) -> MetadataRouter:
    """Return the metadata router of a wrapper, `owner`, for its `get_metadata_routing`.

    It declares the wrapper's own requests, and routes `fit` to the `fit` of `estimator`, if there
    is one.
    """
    router = MetadataRouter(owner=type(owner).__name__).add_self_request(owner)
    return router if estimator is None else _with_child(router, estimator)


def check_params(owner: Estimator, params: dict[str, Any]) -> None:
    """Refuse fit parameters of the wrapper `owner` that nothing would use.

    Those are the ones that no step requests, under metadata routing, and the ones that would end at
    a frozen model, which ignores them silently.
    """
    if _is_routing_enabled():
        process_routing(owner, "fit", **params)
    passed_on = [name for name in params if name not in OWN_FIT_PARAMS]
    if swallowed := _swallowed_params(owner.estimator, passed_on):
        raise TypeError(
            f"{type(owner).__name__}.fit got {swallowed}, which nothing would use: the model is "
            "frozen, and takes no fit parameters. Beside its named arguments, this fit reads "
            "groups and sample_weight. Check the spelling, or leave them out."
        )


def _swallowed_params(model: Estimator, names: list[str]) -> list[str]:
    """Return those of the parameter `names` that end at a frozen model, whose `fit` takes any."""
    if ignores_fit(model):
        return names
    if isinstance(model, Pipeline):
        prefix = f"{model.steps[-1][0]}__"
        own = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
        passed_on = [name for name in own if name not in OWN_FIT_PARAMS]
        return [prefix + name for name in _swallowed_params(model.steps[-1][1], passed_on)]
    if is_search(model) or _is_our_wrapper(model):
        # The wrapper's own named arguments stop there.
        passed_on = [name for name in names if not has_fit_parameter(model, name)]
        return _swallowed_params(model.estimator, passed_on)
    return []


def route_fit_params(model: Estimator, params: dict[str, Any]) -> dict[str, Any]:
    """Return the keyword arguments for `model.fit`, given those that the user gave its wrapper."""
    if _is_routing_enabled():
        router = _with_child(MetadataRouter(owner="fit"), model)
        return dict(router.route_params(caller="fit", params=params).estimator.fit)
    routed = {k: v for k, v in params.items() if k not in OWN_FIT_PARAMS}

    # Find the prefix, such as "step__", that addresses the last step. On the way, note for the
    # prefix of each search or wrapper whether it splits rows by groups.
    prefix = ""
    wants_groups: dict[str, bool] = {}
    for layer in layers(model):
        if isinstance(layer, Pipeline):
            prefix += f"{layer.steps[-1][0]}__"
        elif is_search(layer):
            splitter = get_routing_for_object(layer.cv)
            wants_groups[prefix] = bool(splitter.consumes("split", ["groups"]))
        elif _is_our_wrapper(layer):
            wants_groups.setdefault(prefix, True)  # A search keeps the bare name for itself.

    # Groups go to each layer that splits by them, and weights and votes to the last step.
    if prefix and prefix not in wants_groups:
        # Any groups under this name were meant for a search that its choice has since replaced.
        routed.pop(f"{prefix}groups", None)
    if params.get("groups") is not None:
        routed |= {f"{step}groups": params["groups"] for step in wants_groups if wants_groups[step]}
    given = [name for name in ("sample_weight", "votes") if params.get(name) is not None]
    return routed | {f"{prefix}{name}": params[name] for name in given}


def usable_params(model: Estimator, params: dict[str, Any]) -> dict[str, Any]:
    """Return the fit parameters for the refittable copy of a frozen model.

    The user's weights and groups were meant for the wrapper, so the copy gets only those that it
    can take. Without metadata routing, a LightGBM model is also told its categorical columns.
    """
    names = [name for name in ("sample_weight", "groups") if params.get(name) is not None]
    if _is_routing_enabled():
        return {name: params[name] for name in get_routing_for_object(model).consumes("fit", names)}
    last = last_step(model)
    usable = {name: params[name] for name in names}
    if not has_fit_parameter(last, "sample_weight"):
        usable.pop("sample_weight", None)
    # Given a frame, LightGBM would override this option with the columns of categorical dtype,
    # unless the columns are passed to `fit` as well.
    if categories := getattr(last, "categorical_column", None):
        steps = [layer.steps[-1][0] for layer in layers(model) if isinstance(layer, Pipeline)]
        usable["__".join([*steps, "categorical_feature"])] = categories
    return usable


def row_weights(n_rows: int, *params: dict[str, Any]) -> np.ndarray:
    """Return the validated weight of each row, from any of these dicts of fit parameters.

    They are found as `sample_weight`, or else as `step__sample_weight`. Without either, they are
    ones.
    """
    given = [(key, value) for each in params for key, value in each.items() if value is not None]
    given.sort(key=lambda item: "__" in item[0])  # The bare name overrides a step's own.
    found = (value for key, value in given if key.split("__")[-1] == "sample_weight")
    # A table without rows is left for the model to refuse, with its usual message.
    return check_weights(next(found, None), n_rows) if n_rows else np.ones(0)


def _is_our_wrapper(model: Estimator) -> bool:
    """Tell whether this very estimator is one of our own meta-estimators, fitted or not."""
    return hasattr(model, "predict_uncertainty") and "estimator" in vars(model)


def _with_child(router: MetadataRouter, estimator: Estimator) -> MetadataRouter:
    """Add to a router the route from `fit` to the `fit` of an inner estimator."""
    mapping = MethodMapping().add(caller="fit", callee="fit")
    return router.add(estimator=estimator, method_mapping=mapping)


def _is_routing_enabled() -> bool:
    return bool(get_config()["enable_metadata_routing"])
