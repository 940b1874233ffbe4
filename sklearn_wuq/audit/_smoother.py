"""A smooth second opinion on the labels: kernel ridge regression on a few landmark rows."""

from typing import NamedTuple

import numpy as np

from sklearn_wuq._fitting._splitting import shuffled_clusters

# Kernel precisions for points of total variance 1, and ridges in units of one row.
GAMMAS = (0.25, 1.0, 4.0)
RIDGES = np.array([1e-3, 1e-2, 0.1, 1.0, 10.0])
# The kernel is chosen on at most this many rows.
CHOICE_ROWS = 2000
CLUSTER_FOLDS = 5


class Smoother(NamedTuple):
    """With `F = similarities(points, landmarks, gamma) @ basis`, the scores are `F @ coef`.

    The basis has a white prior, and runs from the direction in which the rows vary least.
    """

    gamma: float
    basis: np.ndarray
    coef: np.ndarray
    #: F for the rows that were given, and their scores from fits that left them out.
    features: np.ndarray
    held_out: np.ndarray
    error: float
    #: The effective number of parameters for each class.
    freedom: float


def fit_smoother(
    points: np.ndarray,
    landmarks: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    clusters: np.ndarray,
    rng: np.random.RandomState,
) -> Smoother:
    """Choose the kernel's width and the ridge by held-out squared error, and fit all rows."""
    is_clustered = CLUSTER_FOLDS <= len(np.unique(clusters)) < len(clusters)
    folds = shuffled_clusters(clusters, rng) % CLUSTER_FOLDS if is_clustered else None
    roots = np.sqrt(weights / weights.mean())[:, None]

    def fit(gamma: float, rows: np.ndarray | slice) -> Smoother:
        values, vectors = np.linalg.eigh(similarities(landmarks, landmarks, gamma))
        kept = values > 1e-7 * values[-1]
        basis = vectors[:, kept] / np.sqrt(values[kept])
        near, scaled = similarities(points[rows], landmarks, gamma), targets[rows] * roots[rows]
        near *= roots[rows]
        precisions, rotation = np.linalg.eigh(basis.T @ (near.T @ near) @ basis)
        basis = basis @ rotation
        design = near @ basis
        variances = 1 / (np.maximum(precisions, 0) + RIDGES[:, None])
        coefs = variances[..., None] * (design.T @ scaled)
        if folds is None:  # Leaving one row out has a closed form.
            others = np.maximum(1 - variances @ (design * design).T, 1e-6)
            misses = (scaled - design @ coefs) / others[..., None]
        else:
            misses = scaled - _by_folds(design, scaled, folds[rows])
        errors = np.einsum("ark,ark->a", misses, misses)
        best = errors.argmin()
        held_out = (scaled - misses[best]) / roots[rows]
        freedom, design = precisions @ variances[best], design / roots[rows]
        return Smoother(gamma, basis, coefs[best], design, held_out, errors[best], freedom)

    step = -(-len(points) // CHOICE_ROWS)
    rows = slice(None) if step == 1 else rng.permutation(len(points))[:CHOICE_ROWS]
    best = fit(GAMMAS[0], rows)
    for gamma in GAMMAS[1:]:  # The error has one minimum, so the search ends when it rises.
        if not (narrower := fit(gamma, rows)).error < best.error:
            break
        best = narrower
    return best if step == 1 else fit(best.gamma, slice(None))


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


def similarities(points: np.ndarray, landmarks: np.ndarray, gamma: float) -> np.ndarray:
    """Return the Gaussian kernel between points and landmarks."""
    return kernel(points, as_exponents(landmarks, gamma))


def as_exponents(landmarks: np.ndarray, gamma: float) -> np.ndarray:
    """Return the matrix that turns a point, its squared length and a 1 into the exponents."""
    lengths = np.einsum("ld,ld->l", landmarks, landmarks)
    return gamma * np.vstack([2 * landmarks.T, -np.ones(len(landmarks)), -lengths])


def kernel(points: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """Return the Gaussian kernel between points and the landmarks given by `as_exponents`."""
    extended = np.ones((len(points), len(exponents)))
    extended[:, :-2], extended[:, -2] = points, np.einsum("rd,rd->r", points, points)
    values = extended @ exponents
    return np.exp(values, out=values)
