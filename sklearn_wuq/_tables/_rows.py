"""Counting, taking and weighting rows, in whatever container the user holds them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

# Despite its underscore, this is in scikit-learn's public API reference.
from sklearn.utils import _safe_indexing


def count_rows(rows: Any) -> int:
    """Return the number of rows in an array, frame, sparse matrix or list."""
    if getattr(rows, "shape", None):
        return int(rows.shape[0])
    if isinstance(rows, str) or not (hasattr(rows, "__len__") or hasattr(rows, "__array__")):
        raise TypeError(
            f"Expected an array, a frame or a list of rows, got {type(rows).__name__}. "
            "Put a single row or text in a list."
        )
    return len(rows if hasattr(rows, "__len__") else np.asarray(rows))


def take_rows(rows: Any, index: slice | np.ndarray) -> Any:
    """Return rows by position, in the same kind of container."""
    if sparse.issparse(rows):
        return rows.tocsr()[index]
    if isinstance(rows, np.ndarray) or (isinstance(index, slice) and _slices_by_position(rows)):
        return rows[index]
    return _safe_indexing(rows if hasattr(rows, "__getitem__") else np.asarray(rows), index)


def _slices_by_position(rows: Any) -> bool:
    return hasattr(rows, "__getitem__") and not hasattr(rows, "iloc")


def take_params(params: dict[str, Any], n_rows: int, index: np.ndarray) -> dict[str, Any]:
    """Cut the fit parameters that have one entry per row, and pass the others on whole."""

    def is_per_row(value: Any) -> bool:
        sized = isinstance(value, list | tuple) or bool(getattr(value, "shape", None))
        return sized and count_rows(value) == n_rows

    return {
        name: take_rows(value, index) if is_per_row(value) else value
        for name, value in params.items()
    }


def some_rows(n_rows: int, at_most: int, rng: np.random.RandomState) -> np.ndarray:
    """Return the positions of a random sample, in order."""
    return np.sort(rng.permutation(n_rows)[:at_most]) if n_rows > at_most else np.arange(n_rows)


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray:
    """Return one valid float weight per row: ones, if none were given."""
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}; give one weight per row, ({n_rows},)."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(
            "sample_weight holds negative, NaN or infinite values. Use 0 to leave a row out."
        )
    if not weights.any():
        raise ValueError("sample_weight is zero for every row; at least one must be positive.")
    return weights


def distinct_rows(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where each distinct row first occurs, and which of them every row is."""
    rows = np.ascontiguousarray(array).view((np.void, array.shape[1] * array.itemsize)).ravel()
    _, first, position = np.unique(rows, return_index=True, return_inverse=True)
    return first, position
