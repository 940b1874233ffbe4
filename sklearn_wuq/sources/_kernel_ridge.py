"""A low-rank Gaussian process on one-hot labels: smooth scores with error bars, in closed form."""

from typing import NamedTuple

import numpy as np

N_LANDMARKS = 200
# Kernel precisions, for features whose squared length is 1 on average.
GAMMAS = (0.25, 1.0, 4.0)
RIDGES = np.array([1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0])


class KernelFit(NamedTuple):
    """Scores are `similarities(X, landmarks, gamma) @ basis @ coef`, one per class."""

    error: float
    landmarks: np.ndarray
    gamma: float
    basis: np.ndarray
    coef: np.ndarray
    coef_spread: np.ndarray
    # Leave-one-out scores of the rows asked for, and their standard deviations.
    held_out: np.ndarray
    held_out_spread: np.ndarray


def fit_kernel_ridge(
    X: np.ndarray, targets: np.ndarray, weights: np.ndarray, checked: np.ndarray
) -> KernelFit:
    """Choose the kernel's width and the ridge by leave-one-out error on the `checked` rows."""
    landmarks = X[np.random.default_rng(0).permutation(len(X))[:N_LANDMARKS]]
    fits = (_fit(X, targets, weights, checked, landmarks, gamma) for gamma in GAMMAS)
    return min(fits, key=lambda fit: fit.error)


def similarities(X: np.ndarray, landmarks: np.ndarray, gamma: float) -> np.ndarray:
    """Return the Gaussian kernel between rows and landmarks."""
    exponents = X @ (2 * gamma * landmarks.T)
    exponents -= gamma * np.einsum("rd,rd->r", X, X)[:, None]
    exponents -= gamma * np.einsum("ld,ld->l", landmarks, landmarks)
    return np.exp(np.maximum(exponents, -100, out=exponents), out=exponents)


def _fit(
    X: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    checked: np.ndarray,
    landmarks: np.ndarray,
    gamma: float,
) -> KernelFit:
    # A basis in which the prior is white and the data's precision is diagonal.
    values, vectors = np.linalg.eigh(similarities(landmarks, landmarks, gamma))
    kept = values > 1e-7 * values[-1]
    basis = vectors[:, kept] / np.sqrt(values[kept])
    roots = np.sqrt(weights)[:, None]
    design = similarities(X, landmarks, gamma) @ basis * roots
    precisions, rotation = np.linalg.eigh(design.T @ design)
    moments = rotation.T @ (design.T @ (targets * roots))
    rows, truth = design[checked] @ rotation / roots[checked], targets[checked]

    fits = []
    for ridge in RIDGES:
        variances = 1 / (precisions + ridge)
        coef, reach = moments * variances[:, None], rows**2 @ variances
        others = np.maximum(1 - reach * weights[checked], 1e-9)
        residuals = (truth - rows @ coef) / others[:, None]
        # The targets sum to a constant, which leaves one degree of freedom fewer than classes.
        error = np.average((residuals**2).sum(axis=1), weights=weights[checked])
        error /= targets.shape[1] - 1
        spreads = np.sqrt(error * variances), np.sqrt(error * reach / others)
        fits.append((error, coef, spreads, truth - residuals))
    error, coef, spreads, held_out = min(fits, key=lambda fit: fit[0])
    return KernelFit(
        error, landmarks, gamma, basis @ rotation, coef, spreads[0], held_out, spreads[1]
    )
