"""The one place that decides which fit parameters a model gets, with metadata routing or not."""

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

# The fit parameters that our estimators read themselves.
OURS = ("sample_weight", "votes", "groups")


def router_to(owner: Estimator, estimator: Estimator) -> MetadataRouter:
    """Return routing that keeps what the owner asks for itself, and passes on the rest."""
    router = MetadataRouter(owner=type(owner).__name__).add_self_request(owner)
    return router if estimator is None else _with_child(router, estimator)


def check_params(owner: Estimator, params: dict[str, Any]) -> None:
    """Refuse the parameters that nothing asks for, or that a frozen model would swallow."""
    if _is_routing_enabled():
        process_routing(owner, "fit", **params)
    if swallowed := _swallowed(owner.estimator, [name for name in params if name not in OURS]):
        raise TypeError(
            f"{type(owner).__name__}.fit got {swallowed}, which nothing would use: the model is "
            "frozen, and takes no fit parameters. Beside its named arguments, this fit reads "
            "groups and sample_weight. Check the spelling, or leave them out."
        )


def _swallowed(model: Estimator, names: list[str]) -> list[str]:
    """Return the parameters that end at a frozen model, whose `fit` accepts anything."""
    if ignores_fit(model):
        return names
    if isinstance(model, Pipeline):
        prefix = f"{model.steps[-1][0]}__"
        own = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
        found = _swallowed(model.steps[-1][1], [name for name in own if name not in OURS])
        return [prefix + name for name in found]
    if is_search(model) or _is_our_wrapper(model):
        # The wrapper's own named arguments stop there.
        return _swallowed(model.estimator, [n for n in names if not has_fit_parameter(model, n)])
    return []


def _is_our_wrapper(model: Estimator) -> bool:
    return hasattr(model, "predict_uncertainty") and "estimator" in vars(model)


def route(model: Estimator, params: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords for `model.fit`, out of those that the user gave to its wrapper."""
    if _is_routing_enabled():
        router = _with_child(MetadataRouter(owner="fit"), model)
        return dict(router.route_params(caller="fit", params=params).estimator.fit)
    # Weights and votes go to the last step; groups to each layer that splits by them.
    routed = {k: v for k, v in params.items() if k not in OURS}
    prefix, wants_groups = "", {}
    for layer in layers(model):
        if isinstance(layer, Pipeline):
            prefix += f"{layer.steps[-1][0]}__"
        elif is_search(layer):
            splitter = get_routing_for_object(layer.cv)
            wants_groups[prefix] = bool(splitter.consumes("split", ["groups"]))
        elif _is_our_wrapper(layer):
            wants_groups.setdefault(prefix, True)  # A search keeps the bare name for itself.
    if prefix and prefix not in wants_groups:  # The search that they were meant for is settled.
        routed.pop(f"{prefix}groups", None)
    if params.get("groups") is not None:
        routed |= {f"{step}groups": params["groups"] for step in wants_groups if wants_groups[step]}
    given = [name for name in ("sample_weight", "votes") if params.get(name) is not None]
    return routed | {f"{prefix}{name}": params[name] for name in given}


def usable_params(model: Estimator, params: dict[str, Any]) -> dict[str, Any]:
    """Return the fit parameters for the refittable copy of a frozen model.

    They are the weights and groups that it can take, though they were not meant for it.
    """
    names = [name for name in ("sample_weight", "groups") if params.get(name) is not None]
    if _is_routing_enabled():
        return {name: params[name] for name in get_routing_for_object(model).consumes("fit", names)}
    last, usable = last_step(model), {name: params[name] for name in names}
    if not has_fit_parameter(last, "sample_weight"):
        usable.pop("sample_weight", None)
    # In a frame, LightGBM would put the columns of categorical dtype in the place of this option.
    if categories := getattr(last, "categorical_column", None):
        steps = [layer.steps[-1][0] for layer in layers(model) if isinstance(layer, Pipeline)]
        usable["__".join([*steps, "categorical_feature"])] = categories
    return usable


def row_weights(n_rows: int, *params: dict[str, Any]) -> np.ndarray:
    """Return the row weights among fit parameters, also if they name a pipeline's step."""
    given = [(key, value) for each in params for key, value in each.items() if value is not None]
    given.sort(key=lambda item: "__" in item[0])  # The bare name overrides a step's own.
    found = (value for key, value in given if key.split("__")[-1] == "sample_weight")
    # No rows at all are for the model to refuse, in its usual words.
    return check_weights(next(found, None), n_rows) if n_rows else np.ones(0)


def _with_child(router: MetadataRouter, estimator: Estimator) -> MetadataRouter:
    mapping = MethodMapping().add(caller="fit", callee="fit")
    return router.add(estimator=estimator, method_mapping=mapping)


def _is_routing_enabled() -> bool:
    return bool(get_config()["enable_metadata_routing"])
