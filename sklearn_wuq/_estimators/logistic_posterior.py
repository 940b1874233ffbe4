"""The posterior density of logistic regression under independent normal priors.

The scale on which logistic regression's prior is stated, and the features on that scale.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import minimize

from sklearn_wuq._utils.blocks import CACHE_VALUES
from sklearn_wuq._utils.typing import Table

# The energy's passes stay in the cache, but the Hessian's products want larger blocks.
HESSIAN_VALUES = 2**22
# The search for the mode starts from features cut off at this many units of their scale.
USUAL_RANGE = 30.0
# A row is a wall if one prior standard deviation of a coefficient moves its log-odds this far.
STEEP = 30.0
OUT_OF_PRECISION = (
    "The posterior is too sharp to compute. sample_weight counts observations, so divide huge "
    "weights by a constant; otherwise lower prior_scale, or clip extreme feature values."
)

# The centre and the scale of each column.
Scaling = tuple[np.ndarray, np.ndarray]

# A normal distribution's standard deviation, in median absolute deviations.
NORMAL_RATIO = 1.4826
# A column has a heavy tail if its standard deviation is this many times the robust estimate.
# The ratio is 1.4 for an exponential distribution, and 2.4 for a lognormal one with sigma 1.
HEAVY = 2
# Values from which a column's medians are taken. They are then right to about 3%.
MOST_VALUES = 2048


@dataclass
class LogisticPosterior:
    """A point holds, for each class but the first, the coefficients of its log-odds against it.

    Two classes have the prior on that one vector. More have it on one vector per class, whose
    differences are then correlated; the data say nothing about what the vectors share.
    """

    design: Any
    labels: np.ndarray
    weights: np.ndarray
    scale: float
    #: The prior's precision between the vectors, for any one feature.
    prior: np.ndarray
    #: The sums of each class's rows, as a point.
    observed: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.prior), self.design.shape[1]

    @property
    def size(self) -> int:
        return len(self.observed)

    def energy(self, points: np.ndarray, *, height: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Return minus the log density, if `height`, and its gradient at (point, parameter)."""
        gradient = (self.prior @ points.reshape(-1, *self.shape)).reshape(points.shape)
        value = np.einsum("pd,pd->p", gradient / 2 - self.observed, points)
        gradient -= self.observed
        per_row = len(points) * self.shape[0]
        per_row += 0 if sparse.issparse(self.design) else min(self.shape[1], 64) // 2
        for design, weights in self._blocks(max(64, CACHE_VALUES // per_row)):
            odds, total, top = self._odds(points, design)
            if height:
                value += (np.log(total) + top) @ weights
            odds *= np.divide(weights, total, out=total)[:, None]
            gradient += (odds.reshape(-1, len(weights)) @ design).reshape(points.shape)
        return value, gradient

    def inverse_root(self, points: np.ndarray) -> np.ndarray:
        """Return a triangular R such that R.T @ R inverts the mean Hessian at these points."""
        hessian = self._curvature(points)
        hessian.flat[:: self.size + 1] *= 1 + 1e-13  # Rounding must not make it indefinite.
        return _inverse_root(hessian)

    def laplace(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mode, and `inverse_root` there."""
        mode = self._rough_mode()
        for _ in range(50):
            root = self.inverse_root(mode[None])
            # These steps are in posterior standard deviations.
            step = root @ self.energy(mode[None])[1][0]
            if np.abs(step).max() < 0.1:
                return mode - step @ root, root
            # Newton's step needs no values of the energy, whose digits huge weights use up.
            further = root @ self.energy((mode - step @ root)[None])[1][0]
            if further @ further < step @ step / 100:
                mode = mode - step @ root
            mode = self._descend(mode, root)
        raise ValueError(OUT_OF_PRECISION)

    def steep_parameters(self) -> np.ndarray:
        """Mark the parameters along which a single row can wall the posterior in."""
        largest = _dense(abs(self.design).max(axis=0)).ravel()
        return np.tile(largest * self.scale > STEEP, self.shape[0])

    def by_class(
        self, mean: np.ndarray, covariance: np.ndarray, back: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the moments of ``back @ vector``, for the vectors on which the prior is stated."""
        (n_vectors, width), n_classes = self.shape, self.shape[0] + 1
        mean = mean.reshape(self.shape) @ back.T
        each = sparse.kron(sparse.eye_array(n_vectors), back, format="csr")
        covariance = each @ (each @ covariance).T
        if n_classes == 2:
            return mean, covariance
        # The differences fix the vectors about their average, and the average keeps its prior.
        mean = np.vstack([np.zeros(width), mean])
        blocks = np.zeros((n_classes, width, n_classes, width))
        blocks[1:, :, 1:] = covariance.reshape(*self.shape, *self.shape)
        blocks -= blocks.mean(axis=0, keepdims=True)
        blocks -= blocks.mean(axis=2, keepdims=True)
        blocks += (back @ back.T).toarray()[:, None] * (self.scale**2 / n_classes)
        return mean - mean.mean(axis=0), blocks.reshape(n_classes * width, -1)

    def _rough_mode(self) -> np.ndarray:
        """Return a point near the mode, without the full Hessian.

        Near zero an outlier's curvature hides that of all other rows, and a search would stop
        there. So it first runs on clipped features.
        """
        clipped = self.design.copy()
        values = clipped.data if sparse.issparse(clipped) else clipped
        has_outliers = max(values.max(), -values.min()) > USUAL_RANGE
        values.clip(-USUAL_RANGE, USUAL_RANGE, out=values)
        n_classes = self.shape[0] + 1
        every = max(1, len(self.weights) // (40 * self.shape[1]))
        gram = _gram(clipped[::every], self.weights[::every] * every / (2 * n_classes))
        gram.flat[:: len(gram) + 1] = gram.diagonal() * (1 + 1e-6) + self.scale**-2
        root, mode = _inverse_root(gram), np.zeros(self.size)
        if has_outliers:
            tame = logistic_posterior(clipped, self.labels, n_classes, self.weights, self.scale)
            mode = tame._descend(mode, root)
        return self._descend(mode, root)

    def _descend(self, start: np.ndarray, root: np.ndarray) -> np.ndarray:
        """Run L-BFGS where the curvature is about 1. `root` spans all vectors, or each one."""

        def place(shift: np.ndarray) -> np.ndarray:
            return start + (shift.reshape(-1, len(root)) @ root).ravel()

        def objective(shift: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.energy(place(shift)[None])
            return value[0], (gradient.reshape(-1, len(root)) @ root.T).ravel()

        options = {"gtol": 1e-2, "ftol": 0, "maxiter": 300, "maxls": 50}
        return place(minimize(objective, 0 * start, jac=True, method="L-BFGS-B", options=options).x)

    def _curvature(self, points: np.ndarray) -> np.ndarray:
        """Return the Hessian of the energy, averaged over points."""
        n_vectors, width = self.shape
        first, second = np.triu_indices(n_vectors)
        # Loop over pairs of classes if they are few, and otherwise take them all in one product.
        by_pair = 4 * n_vectors <= width or n_vectors <= 2
        left, right = np.triu_indices(0 if by_pair else width)
        blocks, packed = np.zeros((len(first), width, width)), np.zeros((len(first), len(left)))
        signs = np.where(first == second, 1, -1)
        per_row = n_vectors * max(len(points), n_vectors) + len(left)
        for design, weights in self._blocks(int(np.clip(HESSIAN_VALUES // per_row, 1, 4096))):
            odds, total, _ = self._odds(points, design)
            odds /= total[:, None]
            proba = np.ascontiguousarray(odds.transpose(2, 1, 0))
            links = (proba @ proba.transpose(0, 2, 1))[:, first, second]
            links[:, first == second] = np.einsum("pkr,pkr->rk", odds, 1 - odds)
            links *= weights[:, None] / len(points)
            if by_pair:
                for block, link in zip(blocks, links.T, strict=True):
                    block += _gram(design, link)
            else:
                packed += links.T @ (_dense(design)[:, left] * _dense(design)[:, right])
        blocks[:, left, right] = blocks[:, right, left] = packed
        blocks *= signs[:, None, None]
        blocks[:, range(width), range(width)] += self.prior[first, second, None]
        hessian = np.empty((n_vectors, width, n_vectors, width))
        hessian[first, :, second] = hessian[second, :, first] = blocks
        return hessian.reshape(self.size, self.size)

    def _odds(self, points: np.ndarray, design: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        """Return (point, vector, row) odds, their sum over all classes, and its log's offset."""
        logits = points.reshape(-1, self.shape[1]) @ design.T
        logits = np.ascontiguousarray(logits).reshape(len(points), self.shape[0], -1)
        top, first = 0.0, 1.0
        # Within this range exp neither overflows nor meets slow, subnormal numbers.
        if not -150 < logits.min() <= logits.max() < 150:
            top = np.maximum(logits.max(axis=1), 0)
            np.maximum(logits - top[:, None], -150, out=logits)
            first = np.exp(-np.minimum(top, 150))
        odds = np.exp(logits, out=logits)
        return odds, (odds[:, 0] if self.shape[0] == 1 else odds.sum(axis=1)) + first, top

    def _blocks(self, size: int) -> Iterator[tuple[Any, np.ndarray]]:
        """Yield the rows and their weights, in blocks of this many rows."""
        if size >= len(self.weights):
            yield self.design, self.weights
            return
        for start in range(0, len(self.weights), size):
            yield self.design[start : start + size], self.weights[start : start + size]


def logistic_posterior(
    design: Any, labels: np.ndarray, n_classes: int, weights: np.ndarray, scale: float
) -> LogisticPosterior:
    """Return the posterior given some rows, and the positions of their classes."""
    prior = (np.eye(n_classes - 1) - (n_classes > 2) / n_classes) / scale**2
    targets = sparse.csr_array((weights, (labels, range(len(labels)))), (n_classes, len(labels)))
    return LogisticPosterior(
        design, labels, weights, scale, prior, _dense(targets @ design)[1:].ravel()
    )


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _gram(design: Any, weights: np.ndarray) -> np.ndarray:
    scaled = design * np.sqrt(weights)[:, None]
    return _dense(scaled.T @ scaled)


def _inverse_root(matrix: np.ndarray) -> np.ndarray:
    """Return the inverse of the lower Cholesky factor, in the matrix's own memory."""
    upper, failed = linalg.lapack.dpotrf(matrix.T, overwrite_a=True)
    if failed or not np.isfinite(upper.diagonal()).all():
        raise ValueError(OUT_OF_PRECISION)
    return linalg.lapack.dtrtri(upper, overwrite_c=True)[0].T


def off_scale(X: Table, weights: np.ndarray) -> Scaling:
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


def _samples(X: Table, is_dense: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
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


def design_matrix(X: Table, centre: np.ndarray, scale: np.ndarray) -> Any:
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
