"""Checks on the arrays from which users build distributions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_wuq._fitting._blocks import map_blocks

# Sums this close to 1 are left alone; dividing by them would only cost time.
EXACT_SUM = 1e-12
# Rounding may leave sums this far from 1. Beyond it, the last axis may not be that of the classes.
ROUGH_SUM = 0.2


def as_numbers(values: ArrayLike, name: str) -> np.ndarray:
    """Return a real-valued array, without copying one."""
    array = np.asarray(values)
    if array.dtype.kind == "O":
        array = array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}.")
    return array


def check_classes(classes: ArrayLike | None, n_classes: int) -> np.ndarray:
    """Return one distinct label per class: 0, 1, ... if none were given."""
    if n_classes < 2:
        raise ValueError(
            f"At least 2 classes are needed on the last axis, got {n_classes}. "
            "For the probability p of one class, pass np.stack([1 - p, p], axis=-1)."
        )
    if classes is None:
        return np.arange(n_classes)
    labels = np.array(classes)
    if labels.shape != (n_classes,) or len(set(labels.tolist())) < n_classes:
        raise ValueError(f"classes must list {n_classes} distinct labels, got {classes!r}.")
    return labels


def check_probabilities(probabilities: np.ndarray) -> bool:
    """Refuse anything but (row, member, class) probabilities; tell if the sums are rough."""
    # float32 output that was since cast to float64 is still only as good as float32.
    tolerance = 1e-2 if probabilities.dtype == np.float16 else 1e-5
    ones = np.ones(probabilities.shape[2])
    worst = 0.0

    def check(block: np.ndarray) -> tuple[()]:
        nonlocal worst
        sums = block.reshape(-1, len(ones)) @ ones if block.min(initial=0) >= 0 else None
        error = np.inf if sums is None else max(sums.max(initial=1) - 1, 1 - sums.min(initial=1))
        if not error <= tolerance:
            raise ValueError(_diagnose(block, probabilities, tolerance))
        worst = max(worst, error)
        return ()

    map_blocks(check, probabilities, values_per_row=probabilities.shape[1] * len(ones))
    return worst > EXACT_SUM


def _diagnose(block: np.ndarray, whole: np.ndarray, tolerance: float) -> str:
    finite = np.isfinite(block).all(axis=(0, 2))
    if not finite.all():
        return (
            f"The probabilities of member {finite.argmin()} contain NaN or infinity. "
            "Repair or drop that member."
        )
    if block.min() < 0 or block.max() > 1 + tolerance:
        return (
            f"Probabilities must lie between 0 and 1, but range from {block.min():g} to "
            f"{block.max():g}. If these are logits, apply scipy.special.softmax(logits, axis=-1)."
        )
    for axis, remedy in ((1, "transpose(0, 2, 1)"), (0, "transpose(1, 2, 0)")):
        if np.allclose(whole.sum(axis=axis, dtype=np.float64), 1, rtol=0, atol=tolerance):
            return (
                f"Probabilities sum to 1 along axis {axis}, not the last: the axes look swapped. "
                f"They must be (n_samples, n_members, n_classes); try .{remedy}."
            )
    sums = block.sum(axis=2, dtype=np.float64)
    worst = sums.flat[np.abs(sums - 1).argmax()]
    fault = (
        "Probabilities must sum to 1 along the last axis of (n_samples, n_members, n_classes), "
        f"but one sum is {worst:.6g}."
    )
    if abs(worst - 1) < ROUGH_SUM:
        return f"{fault} Divide them by their sums."
    return (
        f"{fault} Is the last axis of the shape {whole.shape} that of the classes? For draws of "
        "one class's probability as (chain, draw, row), take p = draws.reshape(-1, n_samples).T "
        "and pass np.stack([1 - p, p], axis=-1). Scores of each class need to be normalised."
    )


def normalize_weights(weights: ArrayLike, n_rows: int, n_members: int) -> np.ndarray:
    """Return members' weights that sum to 1 in each row."""
    array = as_numbers(weights, "weights").astype(np.float64)
    if array.shape not in ((n_members,), (n_rows, n_members)):
        raise ValueError(
            f"weights has shape {array.shape}; give one per member, ({n_members},), "
            f"or one per row and member, ({n_rows}, {n_members})."
        )
    if not (np.isfinite(array) & (array >= 0)).all():
        raise ValueError("weights must be finite and non-negative. Use 0 to leave a member out.")
    largest = array.max(axis=-1, keepdims=True)
    if not largest.all():
        raise ValueError("weights are all zero for a row; give some member a positive weight.")
    array /= largest  # Their sum could overflow.
    array /= array.sum(axis=-1, keepdims=True)
    return array


def per_class(values: Any, name: str, n_rows: int, classes: np.ndarray) -> np.ndarray:
    """Return non-negative values, given once or per row, as (row, class)."""
    labels = list(values.keys()) if hasattr(values, "keys") else []
    if set(labels) == set(classes.tolist()):
        values = np.stack([values[label] for label in classes.tolist()], axis=-1)
    array = as_numbers(values, name).astype(np.float64)
    shape = (n_rows, len(classes))
    if array.shape not in (shape, shape[1:], (1, shape[1])):
        raise ValueError(
            f"{name} has shape {array.shape}; give one value per class, ({shape[1]},), "
            f"or one per row and class, {shape}."
        )
    if not (np.isfinite(array) & (array >= 0)).all():
        raise ValueError(f"{name} must be finite and non-negative; exponentiate logarithms.")
    return np.broadcast_to(array, shape)
