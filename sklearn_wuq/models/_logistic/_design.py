"""The scale on which logistic regression's prior is stated, and the features on that scale."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

# The centre and the scale of each column.
Scaling = tuple[np.ndarray, np.ndarray]

# A normal distribution's standard deviation, in median absolute deviations.
NORMAL_RATIO = 1.4826
# A column has a heavy tail if its standard deviation is this many times the robust estimate.
# The ratio is 1.4 for an exponential distribution, and 2.4 for a lognormal one with sigma 1.
HEAVY = 2
# Values from which a column's medians are taken. They are then right to about 3%.
MOST_VALUES = 2048


def off_scale(X: Any, weights: np.ndarray) -> Scaling:
    """Return the centre and scale that standardise the columns far from unit scale.

    The other columns get 0 and 1. A column that is mostly zero is judged by its other values
    and not centred, so that indicators keep their meaning and sparse data stays sparse.

    A heavy tail or an outlier inflates the standard deviation, which would squeeze the usual
    values together until the prior forbids them any effect. Such a column is judged by its
    median and its median absolute deviation.
    """
    shares = weights / weights.sum()
    mean, filled = shares @ X, shares @ (X != 0)
    variance = shares @ X**2 - mean**2 if sparse.issparse(X) else _variance(X, mean, shares)
    is_dense = filled > 0.5 + 1e-9  # Rounding must not decide for a column that is half zeros.
    if sparse.issparse(X) and is_dense.any():  # The short formula loses a large mean's digits.
        variance[is_dense] = _variance(X[:, is_dense].toarray(), mean[is_dense], shares)
    spread = np.sqrt(
        np.where(is_dense, variance, (variance + mean**2) / np.maximum(filled, 1e-300))
    )
    is_constant = spread <= 1e-12 * np.abs(mean)
    for column, (values, rows) in enumerate(_samples(X, is_dense)):
        if is_constant[column]:
            continue
        median = _median(values, weights[rows]) if is_dense[column] else 0.0
        deviations = np.abs(values - median)
        # Ties with the median, exact or but for rounding, say nothing about the scale.
        differs = deviations > 1e-13 * max(abs(median), spread[column] / 100)
        if differs.any():
            robust = NORMAL_RATIO * _median(deviations[differs], weights[rows][differs])
            if spread[column] > HEAVY * robust:
                mean[column], spread[column] = median, robust
    spread[is_constant] = 1
    is_off = (spread < 0.2) | (spread > 5) | (np.abs(mean) > 2 * spread)
    return np.where(is_off & is_dense, mean, 0), np.where(is_off, spread, 1)


def _variance(X: np.ndarray, mean: np.ndarray, shares: np.ndarray) -> np.ndarray:
    centred = X - mean
    return shares @ np.square(centred, out=centred)


def _spaced(n_values: int) -> np.ndarray:
    """Return positions spread evenly over a column, without the period that a fixed step has."""
    if n_values <= MOST_VALUES:
        return np.arange(n_values)
    return np.sort((np.arange(MOST_VALUES) * (5**0.5 - 1) / 2 % 1 * n_values).astype(np.intp))


def _samples(X: Any, is_dense: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield some of each column's values and their rows, without zeros unless it is dense."""
    common = _spaced(X.shape[0])
    filled = sparse.csc_array(X[:, ~is_dense])
    filled.eliminate_zeros()
    full = X[common][:, is_dense]
    dense_columns = iter((full.toarray() if sparse.issparse(full) else full).T)
    sparse_columns = zip(filled.indptr[:-1], np.diff(filled.indptr), strict=True)
    for dense in is_dense:
        if dense:
            yield next(dense_columns), common
        else:
            start, count = next(sparse_columns)
            entries = start + _spaced(count)
            yield filled.data[entries], filled.indices[entries]


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the weighted median: midway between two values, if they split the weight evenly."""
    order = values.argsort()
    below = weights[order].cumsum()
    return values[order[below.searchsorted(below[-1] * np.array([0.5 - 1e-9, 0.5 + 1e-9]))]].mean()


def design_matrix(X: Any, centre: np.ndarray, scale: np.ndarray) -> Any:
    """Return the standardised features, followed by a column of ones."""
    if sparse.issparse(X):
        with_ones = sparse.hstack([X, np.ones((X.shape[0], 1))], format="csr")
        return sparse.csr_array(with_ones @ to_original(centre, scale))
    design = np.ones((len(X), len(scale) + 1))
    np.subtract(X, centre, out=design[:, :-1])
    design[:, :-1] /= scale
    return design


def to_original(centre: np.ndarray, scale: np.ndarray) -> sparse.csr_array:
    """Return the matrix that turns the design's coefficients into those of the features."""
    n, shifted = len(scale), np.flatnonzero(centre)
    values = np.r_[1 / scale, 1, -centre[shifted] / scale[shifted]]
    rows, columns = np.r_[: n + 1, np.full(len(shifted), n)], np.r_[: n + 1, shifted]
    return sparse.csr_array((values, (rows, columns)))
