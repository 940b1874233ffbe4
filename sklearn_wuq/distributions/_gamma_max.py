"""The expected maximum of independent Gamma variables, by quadrature."""

import math
from functools import cache

import numpy as np
from numpy.polynomial import legendre
from scipy.special import gammaln

from sklearn_wuq._fitting._blocks import map_blocks

# Standard deviations on each side of the largest variable; beyond them lies under 1e-12.
REACH = 7.2


def expected_gamma_max(alpha: np.ndarray) -> np.ndarray:
    """Return the integral over t of 1 - prod_k P(alpha_k, t), for each row of `alpha`."""
    n_classes = alpha.shape[1]
    # The more variables, the steeper the distribution function of their maximum.
    n_nodes = 8 * math.ceil(4.5 + 1.5 * math.log(n_classes))
    return map_blocks(
        lambda rows: [_integrate(rows, n_nodes)], alpha, values_per_row=n_classes * n_nodes
    )[0]


def _integrate(alpha: np.ndarray, n_nodes: int) -> np.ndarray:
    nodes, weights, to_the_end = _rule(n_nodes)
    largest = alpha.max(axis=1, keepdims=True)
    start, end = _rough_quantile(largest, -REACH), _rough_quantile(largest + 1, REACH)

    # Integrating over the fourth root of t smooths the powers t^alpha at zero.
    width = end**0.25 - start**0.25
    root = start**0.25 + width * nodes
    t, dt = (root * root) ** 2, 4 * width * root * root * root

    # With f the density of Gamma(alpha + 1), P(alpha, t) = 1 + f(t) - integral of f beyond t.
    # One exponential and a matrix product cost far less than the incomplete gamma function.
    terms = np.stack([alpha, -np.ones_like(alpha), -gammaln(alpha + 1)], axis=2)
    density = terms @ np.stack([np.log(t), t, np.ones_like(t)], axis=1)
    np.exp(np.maximum(density, -200, out=density), out=density)
    cdf = density - (density * dt[:, None]) @ to_the_end
    cdf += 1
    return start[:, 0] + np.einsum("rn,rn,n->r", 1 - cdf.prod(axis=1), dt, weights)


def _rough_quantile(alpha: np.ndarray, z: float) -> np.ndarray:
    """Return Wilson and Hilferty's approximation, which errs outwards in both far tails."""
    return alpha * np.maximum(1 - 1 / (9 * alpha) + z / (3 * np.sqrt(alpha)), 0) ** 3


@cache
def _rule(n_nodes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return Gauss-Legendre nodes and weights on [0, 1], and a matrix.

    The matrix takes a function's values at the nodes to its integrals from each node to 1.
    """
    nodes, weights = legendre.leggauss(n_nodes)
    coefficients = np.linalg.inv(legendre.legvander(nodes, n_nodes - 1))
    to_the_end = -legendre.legval(nodes, legendre.legint(coefficients, lbnd=1))
    return (nodes + 1) / 2, weights / 2, to_the_end / 2
