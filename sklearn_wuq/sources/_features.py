"""Validating a model's features, with no fixed cost to speak of where they are plainly valid."""

from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data


def validated(model: Any, X: Any, dtype: Any, **options: Any) -> Any:
    """Do what `validate_data` does for a fitted model. With few rows, its checks dominate."""
    if (
        type(X) is np.ndarray
        and X.dtype.kind == "f"
        and X.shape[1:] == (model.n_features_in_,)
        and 0 < X.size <= 10_000
        and not hasattr(model, "feature_names_in_")
        and float(np.abs(X).max()) < 1e38  # No NaN, and finite in single precision too.
    ):
        return X if dtype == "numeric" else X.astype(dtype, copy=False)
    return validate_data(model, X, reset=False, dtype=dtype, **options)
