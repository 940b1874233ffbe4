"""What every estimator here does in `fit`."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils import Tags, get_tags

from sklearn_wuq._utils.typing import Estimator

Method = TypeVar("Method", bound=Callable[..., Any])


def all_or_nothing(fit: Method) -> Method:
    """Make a failed or interrupted fit leave the estimator exactly as it was."""

    @functools.wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, guarded)


def check_count(value: Any, name: str, least: int) -> None:
    """Refuse anything but an integer from `least` up."""
    if not isinstance(value, numbers.Integral) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}.")


def check_choice(value: Any, name: str, choices: tuple[str, ...]) -> str:
    """Return `value` if it is one of the choices."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {choices}, got {value!r}.")
    return value


def check_share(value: Any, name: str, *, may_be_one: bool = False) -> None:
    """Refuse anything but a number between 0 and 1."""
    is_share = isinstance(value, numbers.Real) and 0 < float(value) < 1
    if not (is_share or (may_be_one and isinstance(value, numbers.Real) and value == 1)):
        raise ValueError(f"{name} must be a number between 0 and 1, such as 0.1; got {value!r}.")


def copy_input_description(owner: Estimator, fitted: Estimator) -> None:
    """Show the inner model's input features, which it alone validates, on the owner."""
    for name in ("n_features_in_", "feature_names_in_"):
        owner.__dict__.pop(name, None)
        if hasattr(fitted, name):
            setattr(owner, name, getattr(fitted, name))


def inherit_tags(tags: Tags, estimator: Estimator) -> Tags:
    """Accept the input that the inner model accepts."""
    inner = get_tags(estimator)
    tags.input_tags = inner.input_tags
    tags.non_deterministic = inner.non_deterministic
    tags.target_tags.required = True
    if tags.classifier_tags and inner.classifier_tags:
        tags.classifier_tags.poor_score = inner.classifier_tags.poor_score
        tags.classifier_tags.multi_class = inner.classifier_tags.multi_class
    return tags


def check_seen(seen: Any) -> None:
    """Refuse anything but True, False and "auto"."""
    if not (isinstance(seen, bool | np.bool_) or (isinstance(seen, str) and seen == "auto")):
        raise ValueError(f"seen must be True, False or 'auto', got {seen!r}.")
