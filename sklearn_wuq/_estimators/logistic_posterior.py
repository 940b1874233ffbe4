"""The posterior density of multinomial logistic regression, and its Laplace approximation.

With K classes, the parameters are K - 1 *vectors* b_k of coefficients, which give each class's
log-odds against the first. A *point* is all of them in one flat array. For rows x_i with labels y_i
and weights w_i, the *energy* is minus the log posterior, up to a constant:

    U(b) = sum_jk P_jk (b_j . b_k) / 2 + sum_i w_i (log(1 + sum_k exp(x_i . b_k)) - x_i . b_{y_i})

Here b_0 = 0 for the first class, and P is the precision of the normal prior between the vectors.
The Laplace approximation is the normal distribution at the minimum of U, with the inverse Hessian
as its covariance. The minimum is found by Newton's method and preconditioned L-BFGS.

The prior is stated for features of about unit scale. The second half of the module standardises
those that are not, robustly, and builds the design matrix.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import minimize

from sklearn_wuq._utils.blocks import CACHE_VALUES
from sklearn_wuq._utils.typing import Table

# The number of values in a block of rows while the Hessian is summed, which is 32 MB. The energy's
# blocks stay in the cache, but the Hessian's matrix products are faster on larger ones.
HESSIAN_VALUES = 2**22
# The search for the mode starts on features that are clipped to plus or minus this. The features
# have about unit scale, so only outliers are affected.
USUAL_RANGE = 30.0
# A parameter is steep if one prior standard deviation of it moves some row's log-odds this far.
# That row's likelihood then falls from 1 to 0 almost as a step, and acts as a wall.
STEEP_LOGIT_CHANGE = 30.0
# The message for a posterior that float64 cannot resolve.
OUT_OF_PRECISION = (
    "The posterior is too sharp to compute. sample_weight counts observations, so divide huge "
    "weights by a constant; otherwise lower prior_scale, or clip extreme feature values."
)

#: The centre and the scale of each column: a feature is standardised as (x - centre) / scale.
Scaling = tuple[np.ndarray, np.ndarray]

# A normal distribution's standard deviation, in median absolute deviations.
MAD_TO_DEVIATION = 1.4826
# A column has a heavy tail if its standard deviation is this many times the robust estimate.
# The ratio is 1.4 for an exponential distribution, and 2.4 for a lognormal one with sigma 1.
HEAVY_TAIL_RATIO = 2
# A column's medians are taken from at most this many values. They are then right to about 3%.
MOST_VALUES = 2048


@dataclass
class LogisticPosterior:
    """The energy of logistic regression on some rows, with its gradient, Hessian and minimum.

    With two classes, the prior is stated on the one vector of log-odds. With more, it is stated on
    one independent vector for each class, so their differences from the first are correlated. The
    data say nothing about what those vectors share, which is therefore left out of a point.
    """

    #: The (row, feature) design matrix, dense or CSR. Its last column is ones, for the intercept.
    design: Table
    #: The position of each row's class, and each row's weight.
    labels: np.ndarray
    weights: np.ndarray
    #: The prior's standard deviation for each coefficient.
    prior_scale: float
    #: The prior's (vector, vector) precision matrix, which is the same for every feature.
    prior_precision: np.ndarray
    #: The sufficient statistic: the weighted sum of each class's rows, laid out as a point.
    class_sums: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        """The shape (vector, feature) of a point before it is flattened."""
        return len(self.prior_precision), self.design.shape[1]

    @property
    def size(self) -> int:
        """The number of parameters in a point."""
        return len(self.class_sums)

    def energy(
        self, points: np.ndarray, *, with_value: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the energy at each of the (point, parameter) `points`, and its gradient there.

        Without `with_value`, the logarithms are skipped, and only the gradient is meaningful.
        """
        # The prior, and the term that is linear in the parameters.
        gradient = (self.prior_precision @ points.reshape(-1, *self.shape)).reshape(points.shape)
        value = np.einsum("pd,pd->p", gradient / 2 - self.class_sums, points)
        gradient -= self.class_sums

        # The log-sum-exp term, in blocks of rows that stay in the cache.
        per_row = len(points) * self.shape[0]
        per_row += 0 if sparse.issparse(self.design) else min(self.shape[1], 64) // 2
        for design, weights in self._row_blocks(max(64, CACHE_VALUES // per_row)):
            odds, total, log_offset = self._odds(points, design)
            if with_value:
                value += (np.log(total) + log_offset) @ weights
            odds *= np.divide(weights, total, out=total)[:, None]
            gradient += (odds.reshape(-1, len(weights)) @ design).reshape(points.shape)
        return value, gradient

    def inverse_root(self, points: np.ndarray) -> np.ndarray:
        """Return the triangular R for which R.T @ R is the inverse of the points' mean Hessian.

        If z is standard normal, z @ R has that inverse as its covariance.
        """
        hessian = self._mean_hessian(points)
        hessian.flat[:: self.size + 1] *= 1 + 1e-13  # Rounding must not make it indefinite.
        return _inverse_cholesky(hessian)

    def laplace(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the Laplace approximation: the mode, and the `inverse_root` there.

        Each round computes the Hessian once. It takes Newton's step if that shrinks the gradient
        tenfold, and then runs L-BFGS with the Hessian as its preconditioner.
        """
        mode = self._rough_mode()
        for _ in range(50):
            root = self.inverse_root(mode[None])
            # This is Newton's step, in units of posterior standard deviations.
            step = root @ self.energy(mode[None])[1][0]
            if np.abs(step).max() < 0.1:
                return mode - step @ root, root
            # Newton's step is judged by the gradient alone. Under huge weights, the energy's value
            # has too few digits left to show a decrease.
            next_step = root @ self.energy((mode - step @ root)[None])[1][0]
            if next_step @ next_step < step @ step / 100:
                mode = mode - step @ root
            mode = self._descend(mode, root)
        raise ValueError(OUT_OF_PRECISION)

    def steep_parameters(self) -> np.ndarray:
        """Return a mask of the parameters along which one row can cut the posterior off sharply."""
        largest = _dense(abs(self.design).max(axis=0)).ravel()
        return np.tile(largest * self.prior_scale > STEEP_LOGIT_CHANGE, self.shape[0])

    def moments_by_class(
        self, mean: np.ndarray, covariance: np.ndarray, to_original: sparse.csr_array
    ) -> tuple[np.ndarray, np.ndarray]:
        """Convert a point's mean and covariance into those of the coefficients that users see.

        Those are one vector for two classes, and otherwise one for each class. The matrix
        `to_original` takes a vector into the units of X. The mean is returned as (vector, feature),
        and the covariance is that of the flattened mean.
        """
        n_vectors, width = self.shape
        n_classes = n_vectors + 1
        mean = mean.reshape(self.shape) @ to_original.T
        to_original_all = sparse.kron(sparse.eye_array(n_vectors), to_original, format="csr")
        covariance = to_original_all @ (to_original_all @ covariance).T
        if n_classes == 2:
            return mean, covariance
        # The differences from the first class determine each vector's deviation from the average
        # vector. The data say nothing about that average, so it keeps its prior.
        mean = np.vstack([np.zeros(width), mean])
        blocks = np.zeros((n_classes, width, n_classes, width))
        blocks[1:, :, 1:] = covariance.reshape(*self.shape, *self.shape)
        blocks -= blocks.mean(axis=0, keepdims=True)
        blocks -= blocks.mean(axis=2, keepdims=True)
        variance_of_average = self.prior_scale**2 / n_classes
        blocks += (to_original @ to_original.T).toarray()[:, None] * variance_of_average
        return mean - mean.mean(axis=0), blocks.reshape(n_classes * width, -1)

    def _rough_mode(self) -> np.ndarray:
        """Return a point near the mode, by L-BFGS without the full Hessian.

        Near zero an outlier's curvature hides that of all other rows, and a search would stop
        there. So if there are outliers, the search first runs on clipped features.
        """
        clipped = self.design.copy()
        values = clipped.data if sparse.issparse(clipped) else clipped
        has_outliers = max(values.max(), -values.min()) > USUAL_RANGE
        values.clip(-USUAL_RANGE, USUAL_RANGE, out=values)

        # All vectors share one preconditioner: a rough Hessian from about 40 rows a feature.
        n_classes = self.shape[0] + 1
        stride = max(1, len(self.weights) // (40 * self.shape[1]))
        gram = _gram(clipped[::stride], self.weights[::stride] * stride / (2 * n_classes))
        gram.flat[:: len(gram) + 1] = gram.diagonal() * (1 + 1e-6) + self.prior_scale**-2
        root = _inverse_cholesky(gram)

        mode = np.zeros(self.size)
        if has_outliers:
            without_outliers = logistic_posterior(
                clipped, self.labels, n_classes, self.weights, self.prior_scale
            )
            mode = without_outliers._descend(mode, root)
        return self._descend(mode, root)

    def _descend(self, start: np.ndarray, root: np.ndarray) -> np.ndarray:
        """Minimise the energy by L-BFGS, in coordinates z for which a point is start + z @ root.

        The preconditioner `root` makes the curvature about 1 in those coordinates. It spans either
        a whole point or one vector, and is then applied to each vector.
        """

        def point_at(shift: np.ndarray) -> np.ndarray:
            return start + (shift.reshape(-1, len(root)) @ root).ravel()

        def objective(shift: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.energy(point_at(shift)[None])
            return value[0], (gradient.reshape(-1, len(root)) @ root.T).ravel()

        options = {"gtol": 1e-2, "ftol": 0, "maxiter": 300, "maxls": 50}
        result = minimize(objective, 0 * start, jac=True, method="L-BFGS-B", options=options)
        return point_at(result.x)

    def _mean_hessian(self, points: np.ndarray) -> np.ndarray:
        """Return the (parameter, parameter) Hessian of the energy, averaged over these points.

        Its block for the vectors j and k is P_jk I + sum_i w_i p_ij (delta_jk - p_ik) x_i x_i',
        where p_ik is the probability of class k in row i. By symmetry, only j <= k is computed.
        """
        n_vectors, width = self.shape
        first, second = np.triu_indices(n_vectors)
        # If the pairs of vectors are few, each gets a Gram matrix in `blocks`. Otherwise one
        # product gives the upper triangles of them all, in `packed`.
        by_pair = 4 * n_vectors <= width or n_vectors <= 2
        left, right = np.triu_indices(0 if by_pair else width)
        blocks = np.zeros((len(first), width, width))
        packed = np.zeros((len(first), len(left)))
        signs = np.where(first == second, 1, -1)
        per_row = n_vectors * max(len(points), n_vectors) + len(left)
        for design, weights in self._row_blocks(int(np.clip(HESSIAN_VALUES // per_row, 1, 4096))):
            # The (row, pair) weights are kept positive, and get their signs at the end.
            odds, total, _ = self._odds(points, design)
            odds /= total[:, None]
            proba = np.ascontiguousarray(odds.transpose(2, 1, 0))
            pair_weights = (proba @ proba.transpose(0, 2, 1))[:, first, second]
            pair_weights[:, first == second] = np.einsum("pkr,pkr->rk", odds, 1 - odds)
            pair_weights *= weights[:, None] / len(points)
            if by_pair:
                for block, row_weights in zip(blocks, pair_weights.T, strict=True):
                    block += _gram(design, row_weights)
            else:
                packed += pair_weights.T @ (_dense(design)[:, left] * _dense(design)[:, right])

        # Add the prior, and fill in the symmetric halves.
        blocks[:, left, right] = blocks[:, right, left] = packed
        blocks *= signs[:, None, None]
        blocks[:, range(width), range(width)] += self.prior_precision[first, second, None]
        hessian = np.empty((n_vectors, width, n_vectors, width))
        hessian[first, :, second] = hessian[second, :, first] = blocks
        return hessian.reshape(self.size, self.size)

    def _odds(self, points: np.ndarray, design: Table) -> tuple[np.ndarray, np.ndarray, Any]:
        """Return the odds of each class against the first, their sum, and an offset.

        The odds have the axes (point, vector, row). Their (point, row) sum includes the first
        class. Both are divided by exp(offset), where the offset is 0 unless they could overflow.
        """
        logits = points.reshape(-1, self.shape[1]) @ design.T
        logits = np.ascontiguousarray(logits).reshape(len(points), self.shape[0], -1)
        log_offset, first_class = 0.0, 1.0
        # Within this range exp neither overflows nor meets slow, subnormal numbers.
        if not -150 < logits.min() <= logits.max() < 150:
            log_offset = np.maximum(logits.max(axis=1), 0)
            np.maximum(logits - log_offset[:, None], -150, out=logits)
            first_class = np.exp(-np.minimum(log_offset, 150))
        odds = np.exp(logits, out=logits)
        other_classes = odds[:, 0] if self.shape[0] == 1 else odds.sum(axis=1)
        return odds, other_classes + first_class, log_offset

    def _row_blocks(self, size: int) -> Iterator[tuple[Table, np.ndarray]]:
        """Yield the rows and their weights, in blocks of this many rows."""
        if size >= len(self.weights):
            yield self.design, self.weights
            return
        for start in range(0, len(self.weights), size):
            yield self.design[start : start + size], self.weights[start : start + size]


def logistic_posterior(
    design: Table, labels: np.ndarray, n_classes: int, weights: np.ndarray, prior_scale: float
) -> LogisticPosterior:
    """Return the posterior for a design matrix, whose `labels` are positions among the classes."""
    # The differences of K independent vectors from the first have the covariance I + J, in units of
    # the prior's variance, where J is all ones. Its inverse is I - J / K.
    precision = (np.eye(n_classes - 1) - (n_classes > 2) / n_classes) / prior_scale**2
    targets = sparse.csr_array((weights, (labels, range(len(labels)))), (n_classes, len(labels)))
    class_sums = _dense(targets @ design)[1:].ravel()
    return LogisticPosterior(design, labels, weights, prior_scale, precision, class_sums)


def _dense(matrix: Table) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _gram(design: Table, weights: np.ndarray) -> np.ndarray:
    """Return the dense matrix design.T @ diag(weights) @ design, for non-negative weights."""
    scaled = design * np.sqrt(weights)[:, None]
    return _dense(scaled.T @ scaled)


def _inverse_cholesky(matrix: np.ndarray) -> np.ndarray:
    """Return the inverse of a matrix's lower Cholesky factor, overwriting the matrix."""
    upper, failed = linalg.lapack.dpotrf(matrix.T, overwrite_a=True)
    if failed or not np.isfinite(upper.diagonal()).all():
        raise ValueError(OUT_OF_PRECISION)
    return linalg.lapack.dtrtri(upper, overwrite_c=True)[0].T


# The scale of the features, and the design matrix.


def fit_scaling(X: Table, weights: np.ndarray) -> Scaling:
    """Return the centre and scale that standardise the columns far from unit scale.

    The other columns get 0 and 1. A column that is mostly zero is judged by its other values
    and not centred, so that indicators keep their meaning and sparse data stays sparse.

    A heavy tail or an outlier inflates the standard deviation, which would squeeze the usual
    values together until the prior forbids them any effect. Such a column is judged by its
    median and its median absolute deviation.
    """
    # 1. Take each column's weighted mean and standard deviation. The spread of a column that is
    # mostly zero is the root mean square of its other values.
    shares = weights / weights.sum()
    mean = shares @ X
    filled = shares @ (X != 0)
    variance = shares @ X**2 - mean**2 if sparse.issparse(X) else _variance(X, mean, shares)
    is_dense = filled > 0.5 + 1e-9  # Rounding must not decide for a column that is half zeros.
    if sparse.issparse(X) and is_dense.any():  # The short formula loses a large mean's digits.
        variance[is_dense] = _variance(X[:, is_dense].toarray(), mean[is_dense], shares)
    spread = np.sqrt(
        np.where(is_dense, variance, (variance + mean**2) / np.maximum(filled, 1e-300))
    )
    is_constant = spread <= 1e-12 * np.abs(mean)

    # 2. Replace them by the robust estimates where the tail is heavy.
    for column, (values, rows) in enumerate(_column_samples(X, is_dense)):
        if is_constant[column]:
            continue
        median = _weighted_median(values, weights[rows]) if is_dense[column] else 0.0
        deviations = np.abs(values - median)
        # Ties with the median, exact or but for rounding, say nothing about the scale.
        differs = deviations > 1e-13 * max(abs(median), spread[column] / 100)
        if differs.any():
            median_deviation = _weighted_median(deviations[differs], weights[rows][differs])
            robust = MAD_TO_DEVIATION * median_deviation
            if spread[column] > HEAVY_TAIL_RATIO * robust:
                mean[column], spread[column] = median, robust

    # 3. Standardise only the columns that are far from unit scale or from zero.
    spread[is_constant] = 1
    needs_scaling = (spread < 0.2) | (spread > 5) | (np.abs(mean) > 2 * spread)
    return np.where(needs_scaling & is_dense, mean, 0), np.where(needs_scaling, spread, 1)


def _variance(X: np.ndarray, mean: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return each dense column's variance, given its mean and row weights that sum to 1."""
    centred = X - mean
    return shares @ np.square(centred, out=centred)


def _column_samples(X: Table, is_dense: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield a sample of each column's values, and their rows. Only dense columns include zeros."""
    dense_rows = _spaced_positions(X.shape[0])
    nonzeros = sparse.csc_array(X[:, ~is_dense])
    nonzeros.eliminate_zeros()
    dense_values = X[dense_rows][:, is_dense]
    dense_columns = iter(_dense(dense_values).T)
    sparse_columns = zip(nonzeros.indptr[:-1], np.diff(nonzeros.indptr), strict=True)
    for dense in is_dense:
        if dense:
            yield next(dense_columns), dense_rows
        else:
            start, count = next(sparse_columns)
            entries = start + _spaced_positions(count)
            yield nonzeros.data[entries], nonzeros.indices[entries]


def _spaced_positions(n_values: int) -> np.ndarray:
    """Return at most `MOST_VALUES` positions that are spread evenly over a column.

    They are multiples of the golden ratio, since a fixed step could match a period in the rows.
    """
    if n_values <= MOST_VALUES:
        return np.arange(n_values)
    return np.sort((np.arange(MOST_VALUES) * (5**0.5 - 1) / 2 % 1 * n_values).astype(np.intp))


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the weighted median: midway between two values, if they split the weight evenly."""
    order = values.argsort()
    below = weights[order].cumsum()
    return values[order[below.searchsorted(below[-1] * np.array([0.5 - 1e-9, 0.5 + 1e-9]))]].mean()


def design_matrix(X: Table, centre: np.ndarray, scale: np.ndarray) -> Table:
    """Return the standardised features followed by a column of ones, sparse if `X` is."""
    if sparse.issparse(X):
        with_ones = sparse.hstack([X, np.ones((X.shape[0], 1))], format="csr")
        return sparse.csr_array(with_ones @ to_original_units(centre, scale))
    design = np.ones((len(X), len(scale) + 1))
    np.subtract(X, centre, out=design[:, :-1])
    design[:, :-1] /= scale
    return design


def to_original_units(centre: np.ndarray, scale: np.ndarray) -> sparse.csr_array:
    """Return the matrix T for which the design matrix is [X, 1] @ T.

    So T @ vector turns coefficients of the design into those of X, followed by the intercept.
    """
    n = len(scale)
    shifted = np.flatnonzero(centre)
    values = np.r_[1 / scale, 1, -centre[shifted] / scale[shifted]]
    rows = np.r_[: n + 1, np.full(len(shifted), n)]
    columns = np.r_[: n + 1, shifted]
    return sparse.csr_array((values, (rows, columns)))
