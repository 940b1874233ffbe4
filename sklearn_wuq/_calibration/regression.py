"""A multinomial regression on a few terms, whose slopes cannot be negative.

logits[k, i] = offsets[k] + slopes @ terms[:, k, i]
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls


class RegressionData(NamedTuple):
    """(term, class, row) terms, and the (class, row) number of labels."""

    terms: np.ndarray
    counts: np.ndarray

    def take(self, rows: np.ndarray) -> "RegressionData":
        return RegressionData(*(field.compress(rows, axis=-1) for field in self))


def predict(coef: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Return (class, row) probabilities. `coef` holds the slopes, and then the offsets."""
    return softmax(np.tensordot(coef[: len(terms)], terms, 1) + coef[len(terms) :, None])


def softmax(logits: np.ndarray) -> np.ndarray:
    """Turn (class, row) logits into probabilities, in place. None of them is zero."""
    logits -= logits.max(axis=0)
    np.exp(np.maximum(logits, -60, out=logits), out=logits)
    logits /= logits.sum(axis=0)
    return logits


def posterior_mode(
    problem: RegressionData, mean: np.ndarray, deviation: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the likeliest coefficients under a normal prior, and Laplace's log evidence."""
    precision = deviation**-2.0

    def energy(coef: np.ndarray) -> tuple[float, np.ndarray]:
        proba = predict(coef, problem.terms)
        misfit = -np.vdot(problem.counts, np.log(proba))
        return float(misfit + precision @ (coef - mean) ** 2 / 2), proba

    coef, (before, proba) = start, energy(start)
    # Newton's step within the bounds is non-negative least squares. Offsets are lifted clear of 0.
    lift = 100.0 * (np.arange(len(mean)) >= len(problem.terms))
    for _ in range(50):
        gradient, hessian = _derivatives(problem, proba)
        root = np.linalg.cholesky(hessian + np.diag(precision))
        pull = solve_triangular(root, gradient - precision * (coef - mean), lower=True)
        step = nnls(root.T, root.T @ (coef + lift) + pull, maxiter=50 * len(coef))[0] - lift - coef
        for size in 0.5 ** np.arange(12):
            after, proba = energy(coef + size * step)
            if after <= before:
                break
        coef, gain, before = coef + size * step, before - after, after
        if gain < 0.02 * len(coef):  # Far less than chance moves it: a half for each coefficient.
            break
    return coef, -before - np.log(root.diagonal() * deviation).sum()


def _derivatives(problem: RegressionData, proba: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log likelihood's gradient, and minus its Hessian."""
    terms, counts = problem
    expected, n_terms = proba * counts.sum(axis=0), len(terms)
    residuals = counts - expected
    roots = np.sqrt(expected)
    centred = terms - np.einsum("jkr,kr->jr", terms, proba)[:, None]
    centred *= roots
    mixed, flat = np.einsum("jkr,kr->jk", centred, roots), centred.reshape(n_terms, -1)
    offsets = np.diag(expected.sum(axis=1)) - expected @ proba.T
    gradient = np.r_[np.tensordot(terms, residuals, 2), residuals.sum(axis=1)]
    return gradient, np.block([[flat @ flat.T, mixed], [mixed.T, offsets]])
