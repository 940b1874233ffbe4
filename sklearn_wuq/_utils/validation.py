"""Checks of parameters, and the scikit-learn conventions that all our estimators share.

Each `check_*` function raises a `ValueError` that names the parameter and says what it may be.
"""

import functools
import numbers
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils import Tags, get_tags

from sklearn_wuq._utils.typing import Estimator

Method = TypeVar("Method", bound=Callable[..., Any])


def all_or_nothing(fit: Method) -> Method:
    """Decorate `fit` so that, if it fails or is interrupted, the estimator is left as it was.

    The attributes are restored from a shallow copy, so `fit` must replace them and not change them
    in place.
    """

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
    """Refuse a value of the parameter `name` unless it is an integer of at least `least`."""
    if not isinstance(value, numbers.Integral) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}.")


def check_choice(value: Any, name: str, choices: tuple[str, ...]) -> str:
    """Return the value of the parameter `name` if it is one of `choices`, and refuse it if not."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {choices}, got {value!r}.")
    return value


def check_share(value: Any, name: str, *, may_be_one: bool = False) -> None:
    """Refuse a value of the parameter `name` outside (0, 1), or (0, 1] with `may_be_one`."""
    is_share = isinstance(value, numbers.Real) and 0 < float(value) < 1
    if not (is_share or (may_be_one and isinstance(value, numbers.Real) and value == 1)):
        raise ValueError(f"{name} must be a number between 0 and 1, such as 0.1; got {value!r}.")


def check_seen(seen: Any) -> None:
    """Refuse a value of the parameter `seen` unless it is True, False or "auto"."""
    if not (isinstance(seen, bool | np.bool_) or (isinstance(seen, str) and seen == "auto")):
        raise ValueError(f"seen must be True, False or 'auto', got {seen!r}.")


def copy_input_description(owner: Estimator, fitted: Estimator) -> None:
    """Copy `n_features_in_` and `feature_names_in_` from a fitted inner model to its wrapper.

    The wrapper leaves the validation of features to that model. An attribute that the model lacks
    is removed from the wrapper, where an earlier fit may have left it.
    """
    for name in ("n_features_in_", "feature_names_in_"):
        owner.__dict__.pop(name, None)
        if hasattr(fitted, name):
            setattr(owner, name, getattr(fitted, name))


def inherit_tags(tags: Tags, estimator: Estimator) -> Tags:
    """Update a wrapper's scikit-learn tags with the input and the limits of its inner estimator."""
    inner = get_tags(estimator)
    tags.input_tags = inner.input_tags
    tags.non_deterministic = inner.non_deterministic
    tags.target_tags.required = True
    if tags.classifier_tags and inner.classifier_tags:
        tags.classifier_tags.poor_score = inner.classifier_tags.poor_score
        tags.classifier_tags.multi_class = inner.classifier_tags.multi_class
    return tags
