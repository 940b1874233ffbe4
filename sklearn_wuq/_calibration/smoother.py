"""A second opinion from the columns: kernel ridge regression on a few centroids."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklearn_wuq._utils.containers import subsample_rows
from sklearn_wuq._utils.points import (
    ENOUGH_ROWS,
    FEWEST_ROWS,
    distance_terms,
    find_centroids,
    principal_axes,
    squared_distances,
)
from sklearn_wuq._utils.storage import stored

# The choices: kernel precisions for points of total variance 1, and ridges in units of one row.
PRECISIONS, RIDGES = (0.125, 0.5, 2.0), np.array([1e-3, 1e-2, 0.1, 1.0, 10.0])
# Prediction time grows with these.
CENTROIDS_EACH, MOST_CENTROIDS, MOST_AXES = 40, 192, 64


@stored
@dataclass
class KernelExpansion:
    """Scores for the classes: `coef` times the similarity of a point to each centroid."""

    axes: np.ndarray | None
    #: Their product with a point gives 1 + precision * squared distance.
    terms: np.ndarray
    coef: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Return (class, row) scores."""
        points = points if self.axes is None else points @ self.axes
        return np.asarray(self.coef @ _similarities(self.terms, points))


class NystromBasis(NamedTuple):
    """A kernel of one width, before it has met any labels."""

    axes: np.ndarray | None
    precision: float
    terms: np.ndarray
    #: Shape (centroid, direction). The prior is white in this basis.
    basis: np.ndarray


class Smoother(NamedTuple):
    """A kernel whose `coef` is (target, class, centroid), and how it fared."""

    kernel: KernelExpansion
    prior: NystromBasis
    #: (target, class): the mean scores, which `held_out` is counted from.
    means: np.ndarray
    #: (target, class, row): scores from fits that left the row's cluster out.
    held_out: np.ndarray
    error: float
    #: For each class, the effective number of parameters that would suit it alone.
    freedom: np.ndarray


def fit_smoother(
    points: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    need: np.ndarray,
    folds: np.ndarray | None,
    rng: np.random.RandomState,
) -> Smoother | None:
    """Fit (target, row, class) values, with the width and the ridges of least held-out error.

    Centroids go where there is `need`, which must not depend on the labels. Without `folds`, the
    rows are independent. Too few distinct points give None.
    """
    axes = principal_axes(points, MOST_AXES, rng)
    points = points if axes is None else points @ axes
    count = min(CENTROIDS_EACH * targets.shape[2], MOST_CENTROIDS)
    drawn = rng.choice(len(points), min(FEWEST_ROWS * count, len(points)), False, need / need.sum())
    centroids, _ = find_centroids(points[drawn], np.zeros(len(drawn), dtype=int), count)
    if len(centroids) < 2:
        return None

    def fit(prior: NystromBasis, rows: np.ndarray) -> Smoother:
        given = points[rows], targets[:, rows], weights[rows]
        return _ridge(prior, *given, None if folds is None else folds[rows])

    rows = subsample_rows(len(points), ENOUGH_ROWS, rng)
    priors = (_prior(axes, centroids, precision) for precision in PRECISIONS)
    best = fit(next(priors), rows)
    for prior in priors:  # The error has one minimum, so the search ends when it rises.
        if not (narrower := fit(prior, rows)).error < best.error:
            break
        best = narrower
    return best if len(rows) == len(points) else fit(best.prior, np.arange(len(points)))


def refit_smoother(
    smoother: Smoother,
    points: np.ndarray,
    shares: np.ndarray,
    weights: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
) -> np.ndarray:
    """Fit the same kernel to the labels of some rows. Return (class, row) scores for others."""
    axes = smoother.prior.axes
    given = points[train] if axes is None else points[train] @ axes
    small = _ridge(smoother.prior, given, shares[None, train], weights[train], None)
    rates = np.average(shares[train], axis=0, weights=weights[train])
    return np.asarray(small.kernel(points[test])[0] + (rates - small.means[0])[:, None])


def _prior(axes: np.ndarray | None, centroids: np.ndarray, precision: float) -> NystromBasis:
    terms = precision * distance_terms(centroids)
    terms[:, -1] += 1
    values, vectors = np.linalg.eigh(_similarities(terms, centroids))
    kept = values > 1e-7 * values[-1]
    return NystromBasis(axes, precision, terms, vectors[:, kept] / np.sqrt(values[kept]))


def _ridge(
    prior: NystromBasis,
    points: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray | None,
) -> Smoother:
    """Solve for all ridges at once, in a basis where the prior is white and the rows orthogonal.

    Rows lie along the last axis, since NumPy is slow along a short one such as the classes.
    """
    near, shares = _similarities(prior.terms, points), weights / weights.sum()
    roots, mean = np.sqrt(weights / weights.mean()), near @ shares
    near -= mean[:, None]
    near *= roots
    precisions, rotation = np.linalg.eigh(prior.basis.T @ (near @ near.T) @ prior.basis)
    precisions, basis = np.maximum(precisions, 0), prior.basis @ rotation
    design, variances = basis.T @ near, 1 / (precisions + RIDGES[:, None])
    squares = np.square(design, out=near[: len(design)])
    left_out = np.maximum(1 - variances @ squares, 1e-6)[:, None]

    found = []
    for target in targets:
        scaled = np.ascontiguousarray((target - shares @ target).T) * roots
        coefs = variances[:, None] * (scaled @ design.T)
        if folds is None:  # Leaving one row out has a closed form.
            misses = np.tensordot(coefs, design, 1)
            np.subtract(scaled, misses, out=misses)
            misses /= left_out
        else:
            misses = scaled - _by_folds(design.T, scaled.T, folds).swapaxes(1, 2)
        errors = np.einsum("akr,akr->ak", misses, misses)
        best, freedom = errors.sum(axis=1).argmin(), variances[errors.argmin(axis=0)] @ precisions
        scores = (scaled - misses[best]) / roots
        found.append((coefs[best] @ basis.T, scores, errors[best].sum(), freedom))
    coef, held_out, errors, freedom = map(np.array, zip(*found, strict=True))
    kernel = KernelExpansion(prior.axes, prior.terms, coef)
    return Smoother(kernel, prior, coef @ mean, held_out, errors[0], freedom[0])


def _by_folds(design: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return the (ridge, row, class) scores of each fold from a fit on the others."""
    scores = np.empty((len(RIDGES), *targets.shape))
    gram, moments = design.T @ design, design.T @ targets
    for fold in np.unique(folds):
        own = design[folds == fold]
        precisions = gram - own.T @ own + RIDGES[:, None, None] * np.eye(len(gram))
        rest = (moments - own.T @ targets[folds == fold])[None]
        scores[:, folds == fold] = own @ np.linalg.solve(precisions, rest)
    return scores


def _similarities(terms: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The rational quadratic kernel serves as well as the Gaussian, and needs no exponential."""
    values = squared_distances(terms, points)
    return np.reciprocal(np.square(values, out=values), out=values)
