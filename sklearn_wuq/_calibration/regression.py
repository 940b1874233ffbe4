"""Bayesian multinomial logistic regression on a few terms, with non-negative slopes.

This is the conditional logit model. A *term* has a value for each class and row, all classes share
its slope, and each class has an offset:

    logits[k, i] = offsets[k] + sum_j slopes[j] * terms[j, k, i],    slopes[j] >= 0.

The coefficients have independent normal priors. The posterior mode is found by Newton's method,
with each bounded step solved as a non-negative least-squares problem. The marginal likelihood, or
evidence, comes from the Laplace approximation at the mode.

A vector of coefficients, `coef`, always holds the slopes first and then the offsets.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

# Limits on Newton's steps, and on the lengths that the line search tries, each half of the last.
# They only end a fit that does not converge.
MOST_NEWTON_STEPS, MOST_STEP_SIZES = 50, 12
# The fit stops once a step gains less log posterior than this for each coefficient. That is far
# less than sampling noise, which is about a half for each coefficient.
TOLERANCE = 0.02
# The solver bounds every variable at 0, so offsets are shifted by this much while it runs. No
# offset comes near -100 on the scale of logits.
OFFSET_SHIFT = 100.0


class RegressionData(NamedTuple):
    """The predictors and the responses of a regression."""

    #: Shape (term, class, row).
    terms: np.ndarray
    #: Shape (class, row): the number of labels, which may be fractional.
    counts: np.ndarray

    def take(self, rows: np.ndarray) -> "RegressionData":
        """Return the rows for which a boolean mask is true."""
        return RegressionData(*(field.compress(rows, axis=-1) for field in self))


def posterior_mode(
    data: RegressionData, prior_mean: np.ndarray, prior_deviation: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the coefficients of greatest posterior density, and the log evidence.

    The search begins at the coefficients `start`. The evidence is the Laplace approximation, which
    takes no account of the bounds on the slopes.
    """
    prior_precision = prior_deviation**-2.0

    def loss_and_proba(coef: np.ndarray) -> tuple[float, np.ndarray]:
        """Return minus the log posterior, up to a constant, and the fitted probabilities."""
        proba = predict(coef, data.terms)
        log_loss = -np.vdot(data.counts, np.log(proba))
        return float(log_loss + prior_precision @ (coef - prior_mean) ** 2 / 2), proba

    coef = start
    loss, proba = loss_and_proba(coef)
    shift = OFFSET_SHIFT * (np.arange(len(coef)) >= len(data.terms))
    for _ in range(MOST_NEWTON_STEPS):
        # With the posterior's Hessian -L L' and its gradient g, Newton's step leads to the x that
        # minimises |L'(x - coef) - inv(L) g|^2. Within the bounds, that is a job for `nnls`.
        gradient, information = _gradient_and_information(data, proba)
        cholesky = np.linalg.cholesky(information + np.diag(prior_precision))
        gradient = gradient - prior_precision * (coef - prior_mean)
        target = cholesky.T @ (coef + shift) + solve_triangular(cholesky, gradient, lower=True)
        step = nnls(cholesky.T, target, maxiter=50 * len(coef))[0] - shift - coef

        # Halve the step until the loss does not rise.
        for size in 0.5 ** np.arange(MOST_STEP_SIZES):
            new_loss, proba = loss_and_proba(coef + size * step)
            if new_loss <= loss:
                break
        coef = coef + size * step
        gain, loss = loss - new_loss, new_loss
        if gain < TOLERANCE * len(coef):
            break
    return coef, -loss - np.log(cholesky.diagonal() * prior_deviation).sum()


def predict(coef: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Return the (class, row) probabilities for (term, class, row) terms."""
    slopes, offsets = coef[: len(terms)], coef[len(terms) :, None]
    return softmax(np.tensordot(slopes, terms, 1) + offsets)


def softmax(logits: np.ndarray) -> np.ndarray:
    """Turn (class, row) logits into probabilities, in place. None of them is exactly zero."""
    logits -= logits.max(axis=0)
    np.exp(np.maximum(logits, -60, out=logits), out=logits)
    logits /= logits.sum(axis=0)
    return logits


def _gradient_and_information(
    data: RegressionData, proba: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log likelihood's gradient and minus its Hessian, given the fitted `proba`."""
    terms, counts = data
    expected = proba * counts.sum(axis=0)
    residuals = counts - expected
    gradient = np.r_[np.tensordot(terms, residuals, 2), residuals.sum(axis=1)]

    # The information is the covariance of the predictors over the classes, summed over the rows.
    roots = np.sqrt(expected)
    centred = terms - np.einsum("jkr,kr->jr", terms, proba)[:, None]
    centred *= roots
    flat = centred.reshape(len(terms), -1)
    slope_block = flat @ flat.T
    cross_block = np.einsum("jkr,kr->jk", centred, roots)
    offset_block = np.diag(expected.sum(axis=1)) - expected @ proba.T
    return gradient, np.block([[slope_block, cross_block], [cross_block.T, offset_block]])
