"""Kernel ridge regression with a Nyström basis, tuned by closed-form leave-one-out.

The correction uses it to regress the labels, and the model's residuals, on the rows' points. It can
so find structure in the columns that the model has missed.

The kernel is the rational quadratic

    k(x, z) = (1 + precision * |x - z|^2)^-2,

which serves as well as the Gaussian and needs no exponential. The Nyström approximation restricts
the fit to sums of kernels around a few landmarks, which here are centroids of neighbouring points.
If their kernel matrix is U diag(e) U', a point's features are diag(e)^-1/2 U' k(centroids, x), and
kernel ridge regression becomes plain ridge regression on those.

One eigendecomposition of the features' Gram matrix solves it for every ridge penalty. A row's
leave-one-out residual is its ordinary residual over 1 - leverage, with the targets' means held
fixed. Where rows come in clusters, k-fold cross-validation over whole clusters takes its place.
The penalty and the kernel's precision are those of least held-out squared error.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklearn_wuq._utils.containers import subsample_rows
from sklearn_wuq._utils.points import (
    ENOUGH_ROWS,
    FEWEST_CENTROID_ROWS,
    distance_terms,
    find_centroids,
    principal_axes,
    squared_distances,
)
from sklearn_wuq._utils.storage import stored

# The kernel precisions to try, from the widest kernel to the narrowest. Each halves the width. One
# grid serves all data, since points have a total variance of 1.
PRECISIONS = (0.125, 0.5, 2.0)
# The ridge penalties to try, in units of the weight of an average row.
RIDGES = np.array([1e-3, 1e-2, 0.1, 1.0, 10.0])
# The number of centroids for each class, the most in all, and the most dimensions that a point
# keeps. The time of a prediction grows with centroids times dimensions.
CENTROIDS_PER_CLASS, MOST_CENTROIDS, MOST_AXES = 40, 192, 64


@stored
@dataclass
class KernelExpansion:
    """A fitted kernel regression: weighted sums of the kernel between a point and each centroid."""

    #: Shape (dimension, axis): a projection onto principal axes, or None if points need none.
    axes: np.ndarray | None
    #: The centroids' `distance_terms`, changed so that they give 1 + precision * squared distance.
    terms: np.ndarray
    #: Shape (..., centroid): the weights of each sum.
    coef: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Return the (..., row) values of the sums at (row, dimension) points."""
        points = points if self.axes is None else points @ self.axes
        return np.asarray(self.coef @ _kernel_matrix(self.terms, points))


class NystromBasis(NamedTuple):
    """The Nyström feature map for a kernel of one width. It does not depend on the labels."""

    #: `axes` and `terms` are as in `KernelExpansion`.
    axes: np.ndarray | None
    precision: float
    terms: np.ndarray
    #: Shape (centroid, feature): U diag(e)^-1/2, which turns kernel values into features.
    to_features: np.ndarray


class SmootherFit(NamedTuple):
    """A kernel ridge regression of several targets, each with a value for every class."""

    #: Its `coef` has the shape (target, class, centroid).
    kernel: KernelExpansion
    basis: NystromBasis
    #: Shape (target, class): the weighted mean of `kernel` over the rows. A prediction is the
    #: kernel's value, less this, plus the mean of the target.
    means: np.ndarray
    #: Shape (target, class, row): predictions from fits that left out the row's cluster, less the
    #: mean of the target.
    held_out: np.ndarray
    #: The held-out sum of squared errors of the first target.
    error: float
    #: For each class of the first target, the effective degrees of freedom (the trace of the hat
    #: matrix) at the penalty that suits that class best.
    freedom: np.ndarray


def fit_smoother(
    points: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    importance: np.ndarray,
    folds: np.ndarray | None,
    rng: np.random.RandomState,
) -> SmootherFit | None:
    """Regress (target, row, class) values on (row, dimension) points, with weighted rows.

    The first target chooses the kernel's width, and each target its own penalty. The centroids are
    made from rows drawn in proportion to their `importance`, which must not depend on the labels.
    `folds` holds each row's fold, or is None if the rows are independent.

    The result is None if there are too few distinct points for two centroids.
    """
    axes = principal_axes(points, MOST_AXES, rng)
    points = points if axes is None else points @ axes

    # Place the centroids.
    n_centroids = min(CENTROIDS_PER_CLASS * targets.shape[2], MOST_CENTROIDS)
    n_drawn = min(FEWEST_CENTROID_ROWS * n_centroids, len(points))
    drawn = rng.choice(len(points), n_drawn, replace=False, p=importance / importance.sum())
    centroids, _ = find_centroids(points[drawn], np.zeros(n_drawn, dtype=int), n_centroids)
    if len(centroids) < 2:
        return None

    def fit(basis: NystromBasis, rows: np.ndarray) -> SmootherFit:
        row_folds = None if folds is None else folds[rows]
        return _fit_ridge(basis, points[rows], targets[:, rows], weights[rows], row_folds)

    # Choose the width on a subsample. The error has one minimum, so the search ends when it rises.
    rows = subsample_rows(len(points), ENOUGH_ROWS, rng)
    best = fit(_nystrom_basis(axes, centroids, PRECISIONS[0]), rows)
    for precision in PRECISIONS[1:]:
        narrower = fit(_nystrom_basis(axes, centroids, precision), rows)
        if not narrower.error < best.error:
            break
        best = narrower
    return best if len(rows) == len(points) else fit(best.basis, np.arange(len(points)))


def refit_smoother(
    smoother: SmootherFit,
    points: np.ndarray,
    shares: np.ndarray,
    weights: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
) -> np.ndarray:
    """Fit the same basis to the (row, class) label `shares` of the rows `train` alone.

    Return the (class, row) predictions for the rows `test`. They estimate probabilities, but are
    not confined to [0, 1]. The learning curve uses them to see what fewer labels would have shown.
    """
    axes = smoother.basis.axes
    train_points = points[train] if axes is None else points[train] @ axes
    refit = _fit_ridge(smoother.basis, train_points, shares[None, train], weights[train], None)
    base_rates = np.average(shares[train], axis=0, weights=weights[train])
    return np.asarray(refit.kernel(points[test])[0] + (base_rates - refit.means[0])[:, None])


def _nystrom_basis(
    axes: np.ndarray | None, centroids: np.ndarray, precision: float
) -> NystromBasis:
    """Return the feature map, without directions in which the kernel matrix is nearly singular."""
    terms = precision * distance_terms(centroids)
    terms[:, -1] += 1  # The last term is the constant one.
    eigenvalues, eigenvectors = np.linalg.eigh(_kernel_matrix(terms, centroids))
    kept = eigenvalues > 1e-7 * eigenvalues[-1]
    return NystromBasis(axes, precision, terms, eigenvectors[:, kept] / np.sqrt(eigenvalues[kept]))


def _kernel_matrix(terms: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the (centroid, row) values of the kernel, for points that are already projected."""
    values = squared_distances(terms, points)
    return np.reciprocal(np.square(values, out=values), out=values)


def _fit_ridge(
    basis: NystromBasis,
    points: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray | None,
) -> SmootherFit:
    """Solve the weighted ridge regression for all `RIDGES`, and keep each target's best.

    Inside, rows lie along the last axis, since NumPy is slow along a short one such as the classes.
    """
    # Centring stands in for an intercept, and scaling by the weights' roots for the weights.
    unit_weights = weights / weights.sum()
    root_weights = np.sqrt(weights / weights.mean())
    kernel_values = _kernel_matrix(basis.terms, points)
    kernel_means = kernel_values @ unit_weights
    kernel_values -= kernel_means[:, None]
    kernel_values *= root_weights

    # Rotate the features so that their Gram matrix is diagonal. Inverting it, with any ridge, is
    # then a division. The design is (feature, row), and the inverses are (ridge, feature).
    gram = basis.to_features.T @ (kernel_values @ kernel_values.T) @ basis.to_features
    eigenvalues, rotation = np.linalg.eigh(gram)
    eigenvalues = np.maximum(eigenvalues, 0)
    to_features = basis.to_features @ rotation
    design = to_features.T @ kernel_values
    inverses = 1 / (eigenvalues + RIDGES[:, None])
    squares = np.square(design, out=kernel_values[: len(design)])  # This reuses their memory.
    one_minus_leverage = np.maximum(1 - inverses @ squares, 1e-6)[:, None]

    fits = []
    for target in targets:
        response = np.ascontiguousarray((target - unit_weights @ target).T) * root_weights
        # The coefficients are (ridge, class, feature), and held-out residuals (ridge, class, row).
        coefs = inverses[:, None] * (response @ design.T)
        if folds is None:
            residuals = np.tensordot(coefs, design, 1)
            np.subtract(response, residuals, out=residuals)
            residuals /= one_minus_leverage
        else:
            residuals = response - _predict_by_folds(design.T, response.T, folds).swapaxes(1, 2)
        errors = np.einsum("akr,akr->ak", residuals, residuals)
        best = errors.sum(axis=1).argmin()
        freedom = inverses[errors.argmin(axis=0)] @ eigenvalues
        predictions = (response - residuals[best]) / root_weights
        fits.append((coefs[best] @ to_features.T, predictions, errors[best].sum(), freedom))
    coef, held_out, errors, freedom = map(np.array, zip(*fits, strict=True))
    kernel = KernelExpansion(basis.axes, basis.terms, coef)
    return SmootherFit(kernel, basis, coef @ kernel_means, held_out, errors[0], freedom[0])


def _predict_by_folds(design: np.ndarray, response: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return (ridge, row, class) predictions for each fold, from a fit on the other folds.

    `design` is (row, feature) and `response` is (row, class). Each fit subtracts the fold's part
    from the normal equations of all rows.
    """
    predictions = np.empty((len(RIDGES), *response.shape))
    gram, moments = design.T @ design, design.T @ response
    for fold in np.unique(folds):
        in_fold = folds == fold
        fold_design = design[in_fold]
        grams = gram - fold_design.T @ fold_design + RIDGES[:, None, None] * np.eye(len(gram))
        other_moments = (moments - fold_design.T @ response[in_fold])[None]
        predictions[:, in_fold] = fold_design @ np.linalg.solve(grams, other_moments)
    return predictions
