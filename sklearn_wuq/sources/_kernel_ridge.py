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
    # Held-out scores of the rows asked for, and their standard deviations.
    held_out: np.ndarray
    held_out_spread: np.ndarray


def fit_kernel_ridge(
    X: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    checked: np.ndarray,
    folds: np.ndarray | None,
) -> KernelFit:
    """Choose the kernel's width and the ridge by held-out error on the `checked` rows.

    Each is left out alone, or with its whole fold if there are `folds`.
    """
    landmarks = X[np.random.default_rng(0).permutation(len(X))[:N_LANDMARKS]]
    roots, fits = np.sqrt(weights)[:, None], []
    for gamma in GAMMAS:
        # In this basis the prior is white.
        values, vectors = np.linalg.eigh(similarities(landmarks, landmarks, gamma))
        kept = values > 1e-7 * values[-1]
        basis = vectors[:, kept] / np.sqrt(values[kept])
        design, scaled = similarities(X, landmarks, gamma) @ basis * roots, targets * roots
        whole = _solve(design, scaled)
        if folds is None:
            scores, reach = _predict(whole, design[checked])
            others = np.maximum(1 - reach, 1e-9)
            scores = scaled[checked] - (scaled[checked] - scores) / others[..., None]
            reach /= others
        else:
            scores, reach = _cross_predict(design, scaled, checked, folds)
        # The targets sum to a constant, which leaves one degree of freedom fewer than classes.
        errors = ((scores - scaled[checked]) ** 2).sum(axis=(1, 2))
        errors /= weights[checked].sum() * (targets.shape[1] - 1)
        best = errors.argmin()
        error, variances = errors[best], whole.variances[best]
        coef = whole.moments * variances[:, None], np.sqrt(error * variances)
        held_out = scores[best] / roots[checked], np.sqrt(error * reach[best] / weights[checked])
        fits.append(KernelFit(error, landmarks, gamma, basis @ whole.rotation, *coef, *held_out))
    return min(fits, key=lambda fit: fit.error)


def similarities(X: np.ndarray, landmarks: np.ndarray, gamma: float) -> np.ndarray:
    """Return the Gaussian kernel between rows and landmarks."""
    exponents = X @ (2 * gamma * landmarks.T)
    exponents -= gamma * np.einsum("rd,rd->r", X, X)[:, None]
    exponents -= gamma * np.einsum("ld,ld->l", landmarks, landmarks)
    return np.exp(np.maximum(exponents, -100, out=exponents), out=exponents)


class _Solution(NamedTuple):
    """Ridge regression for every ridge at once, in the basis that makes it diagonal."""

    rotation: np.ndarray
    moments: np.ndarray
    variances: np.ndarray


def _solve(design: np.ndarray, targets: np.ndarray) -> _Solution:
    precisions, rotation = np.linalg.eigh(design.T @ design)
    moments = rotation.T @ (design.T @ targets)
    return _Solution(rotation, moments, 1 / (precisions + RIDGES[:, None]))


def _predict(solution: _Solution, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (ridge, row, class) scores, and their (ridge, row) variances per unit of noise."""
    rows = design @ solution.rotation
    coef = solution.moments * solution.variances[..., None]
    return rows @ coef, solution.variances @ (rows * rows).T


def _cross_predict(
    design: np.ndarray, targets: np.ndarray, checked: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    scores = np.empty((len(RIDGES), len(checked), targets.shape[1]))
    reach = np.empty(scores.shape[:2])
    for fold in np.unique(folds[checked]):
        rest, held = _solve(design[folds != fold], targets[folds != fold]), folds[checked] == fold
        scores[:, held], reach[:, held] = _predict(rest, design[checked[held]])
    return scores, reach
