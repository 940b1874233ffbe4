"""What every estimator here does in `fit`."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from scipy import sparse
from sklearn.utils import Tags, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from sklearn_wuq._tables._rows import count_rows
from sklearn_wuq._tables._values import is_missing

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


def check_labels(X: Any, y: Any) -> np.ndarray:
    """Return one class label per row of X, as a plain array."""
    if y is None:
        raise ValueError("This classifier requires y to be passed, but the target y is None.")
    labels = np.asarray(y)
    if sparse.issparse(y) or (labels.ndim > 1 and labels.shape[1:] != (1,)):
        raise ValueError(
            "y should be a 1d array: multi-output and one-hot targets are not supported. "
            "Pass one label per row, or use MultiOutputClassifier(UncertaintyClassifier(model))."
        )
    labels = column_or_1d(labels, warn=True)
    cells = set(labels.tolist()) if labels.dtype.kind in "Of" else ()
    if any(map(is_missing, cells)):
        raise ValueError("Input y contains NaN or missing labels. Drop those rows.")
    if labels.dtype == object and all(isinstance(c, numbers.Real | np.bool_) for c in cells):
        labels = np.array(labels.tolist())  # pandas' nullable types arrive as objects.
    if np.inf in cells or -np.inf in cells:
        raise ValueError("Input y contains infinity. Drop those rows.")
    check_classification_targets(labels)
    if len(labels) != count_rows(X):
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {count_rows(X)} and {len(labels)}."
        )
    return labels


def check_several_classes(classes: np.ndarray) -> None:
    """Refuse a model that has nothing to be unsure about."""
    if len(classes) < 2:
        raise ValueError(f"y holds only one class, {classes.tolist()}; at least two are needed.")


def check_groups(groups: Any, y: np.ndarray) -> np.ndarray | None:
    """Return one group per row, or None."""
    if groups is not None and np.shape(groups) != y.shape:
        raise ValueError(f"groups has shape {np.shape(groups)}; give one per row, {y.shape}.")
    if groups is not None and any(map(is_missing, set(np.asarray(groups).tolist()))):
        raise ValueError("groups has missing values. Give each such row a group of its own.")
    return None if groups is None else np.asarray(groups)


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


def copy_input_description(owner: Any, fitted: Any) -> None:
    """Show the inner model's input features, which it alone validates, on the owner."""
    for name in ("n_features_in_", "feature_names_in_"):
        vars(owner).pop(name, None)
        if hasattr(fitted, name):
            setattr(owner, name, getattr(fitted, name))


def inherit_tags(tags: Tags, estimator: Any) -> Tags:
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
