"""Validation of a rejector's targets, and their translation into promises.

The target is one of three things: the user's own `threshold`, a `coverage`, or any combination of
the risk-control guarantees `risk`, `precision` and `recall`.
"""

import numbers
from collections.abc import Mapping
from typing import Any

from sklearn_wuq._rejection.promises import Promise
from sklearn_wuq._utils.segments import segment_key
from sklearn_wuq._utils.validation import check_share
from sklearn_wuq.measures._base import KINDS


def check_targets(threshold: Any, coverage: Any, risk: Any, precision: Any, recall: Any) -> None:
    """Refuse targets that contradict each other or are out of range."""
    has_promise = any(target is not None for target in (risk, precision, recall))
    if (threshold is not None) + (coverage is not None) + has_promise > 1:
        raise ValueError(
            "Give at most one of threshold, coverage and risk. precision and recall combine with "
            "risk and with each other only."
        )
    if threshold is not None:
        _check_threshold(threshold)
    if coverage is not None:
        check_share(coverage, "coverage", may_be_one=True)
    for name, target in (("risk", risk), ("precision", precision), ("recall", recall)):
        if target is not None:
            # An empty dict is checked as if it were a number, and so refused.
            for value in list(_as_dict(target, [None]).values()) or [target]:
                check_share(value, name)


def _check_threshold(threshold: Any) -> None:
    """Refuse anything but a number from 0 up, or a dict of such numbers by kind."""
    # An empty dict is refused as a threshold that is no number.
    for kind, limit in by_kind(threshold, "total").items() or [("total", None)]:
        if kind == "novelty":
            check_share(limit, "A threshold on the novelty score", may_be_one=True)
            continue
        if kind not in KINDS:
            raise ValueError(
                f"threshold has the key {kind!r}, but its keys must be among "
                f"{(*KINDS, 'novelty')}. For a target by class use precision or recall, and "
                "for one by segment use by with a coverage or a risk."
            )
        if not isinstance(limit, numbers.Real) or not float(limit) >= 0:
            raise ValueError(
                f"threshold must be a number >= 0, or a dict of them by kind; got {threshold!r}."
            )


def by_kind(threshold: Any, kind: str) -> dict[str, Any]:
    """Return `threshold` as a new dict from kind to limit. A single number is for `kind`."""
    return dict(threshold) if isinstance(threshold, Mapping) else {kind: threshold}


def read_promises(
    risk: Any, precision: Any, recall: Any, classes: list[Any], n_labels: int, segments: list[Any]
) -> list[list[Promise]]:
    """Return a list of promises for each of the `segments`: the risk, the precisions, the recalls.

    A promise holds its class as a position in `classes`. The model can give the first `n_labels` of
    those, and the others occur only as true labels. So one number for `recall` covers all classes,
    and one for `precision` only the model's.
    """
    promises = []
    positions = {label: position for position, label in enumerate(classes)}
    for name, target in (("precision", precision), ("recall", recall)):
        every = classes[:n_labels] if name == "precision" else classes
        targets = {} if target is None else _as_dict(target, every)
        if unknown := [label for label in targets if label not in positions]:
            raise ValueError(
                f"{name} names {unknown}, but the classes are {classes}. Use those as keys, in "
                "the same type."
            )
        ordered = sorted((positions[label], value) for label, value in targets.items())
        promises += [Promise(name, float(value), position) for position, value in ordered]
    if risk is None:
        return [promises] * len(segments)
    risks = {segment_key(name): rate for name, rate in _as_dict(risk, segments).items()}
    if missing := [name for name in segments if segment_key(name) not in risks]:
        raise ValueError(
            f"risk gives no rate for the segments {missing}. Give one for each of {segments}, "
            "or one number for all."
        )
    return [[Promise("risk", float(risks[segment_key(name)])), *promises] for name in segments]


def _as_dict(target: Any, keys: list[Any]) -> dict[Any, Any]:
    """Return a target by class or by segment as a dict. A single number applies to all `keys`."""
    return dict(target.items()) if hasattr(target, "items") else dict.fromkeys(keys, target)
