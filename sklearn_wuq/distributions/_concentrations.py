"""The Beta marginals of a Dirichlet, as functions of the logit of a probability.

Quantiles of Beta(0.001, b) are as small as exp(-700), so only their logits can be held.

Formulas for Dirichlet distributions, on one block of rows.

The point of the simplex that lies at one quantile level in every class of a Dirichlet.

The expected maximum of independent Gamma variables, by quadrature.

Random and quasi-random draws.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy.special import betainc, betaincinv, expit, gammaln, poch
from scipy.stats import qmc

from sklearn_wuq._utils.blocks import map_blocks

MAX_STEPS = 200
# Newton's method squares the error, so the last step taken leaves about 1e-11.
LAST_STEP = 3e-6

# Standard deviations on each side of the largest variable; beyond them lies under 1e-12.
REACH = 7.2


class Marginals(NamedTuple):
    """Beta(a, b) for each row and class, with terms that depend on nothing else."""

    a: np.ndarray
    b: np.ndarray
    total: np.ndarray
    log_mean: np.ndarray
    log_rest: np.ndarray
    log_peak: np.ndarray

    @classmethod
    def of(cls, a: np.ndarray) -> "Marginals":
        total = a.sum(axis=1, keepdims=True)
        # total - a would lose the small classes beside a dominant one.
        dominant = a > 0.75 * total
        b = np.where(dominant, np.where(dominant, 0, a).sum(axis=1, keepdims=True), total - a)
        # Stirling's form of the Beta function: its large terms cancel on paper, not in floats.
        log_peak = np.log(a * b / (2 * np.pi * total)) / 2
        log_peak += _stirling_error(total) - _stirling_error(a) - _stirling_error(b)
        return cls(a, b, total, -np.log1p(b / a), -np.log1p(a / b), log_peak)

    def take(self, rows: np.ndarray) -> "Marginals":
        return Marginals(*(field[rows] for field in self))

    def density(self, logits: np.ndarray) -> np.ndarray:
        """Return the density of logit(p), which is q^a (1 - q)^b / B(a, b)."""
        log_q, log_rest = log_sigmoids(logits)
        return np.exp(
            self.log_peak + self.a * (log_q - self.log_mean) + self.b * (log_rest - self.log_rest)
        )

    def cdf(self, logits: np.ndarray, density: np.ndarray) -> np.ndarray:
        """Return the distribution function, working from the nearer end of [0, 1]."""
        upper = logits > 0
        near, far = np.where(upper, self.b, self.a), np.where(upper, self.a, self.b)
        distance = np.abs(logits)
        # Far out, where q underflows, the first term of the series is exact.
        tail = np.where(distance > 100, density / near, betainc(near, far, expit(-distance)))
        return np.where(upper, 1 - tail, tail)


def log_sigmoids(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return log q and log(1 - q)."""
    shared = np.log1p(np.exp(-np.abs(logits)))
    return np.minimum(logits, 0) - shared, -np.maximum(logits, 0) - shared


def _stirling_error(x: np.ndarray) -> np.ndarray:
    direct = gammaln(x) - (x - 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2
    return np.where(x < 500, direct, (1 - 1 / (30 * x * x)) / (12 * x))


@dataclass
class Concentrations:
    """Dirichlet parameters, laid out (row, class). The methods mirror those of `Members`."""

    alpha: np.ndarray

    def mean(self) -> np.ndarray:
        scaled = self.alpha / self.alpha.max(axis=1, keepdims=True)  # The sum could overflow.
        return scaled / scaled.sum(axis=1, keepdims=True)

    def mean_root(self) -> np.ndarray:
        alpha = self.bounded()
        return poch(alpha, 0.5) / poch(alpha.sum(axis=1, keepdims=True), 0.5)

    def expected_max(self) -> np.ndarray:
        """p is G / sum(G) for independent gamma variables G, and is independent of that sum."""
        alpha = self.bounded()
        total = alpha.sum(axis=1)
        if alpha.shape[1] > 2:
            return expected_gamma_max(alpha) / total
        a, b = alpha.T
        return (a * betainc(b, a + 1, 0.5) + b * betainc(a, b + 1, 0.5)) / total

    def deviation(self) -> np.ndarray:
        """Return min over q of E|p - q| / 2.

        By parts, E(p_k - q_k)+ is (E p_k - q_k)(1 - level) plus a density term, and the first
        terms cancel over the classes.
        """
        marginals = Marginals.of(self.bounded())
        return marginals.density(common_level_logits(marginals)).sum(axis=1) / marginals.total[:, 0]

    def median(self) -> np.ndarray:
        return expit(common_level_logits(Marginals.of(self.bounded())))

    def deviation_by_class(self) -> np.ndarray:
        marginals = Marginals.of(self.bounded())
        logits = common_level_logits(marginals)
        density = marginals.density(logits)
        gap = marginals.a / marginals.total - expit(logits)
        parts = density / marginals.total + gap * (0.5 - marginals.cdf(logits, density))
        return np.maximum(parts, 0)

    def interval(self, tail: float) -> tuple[np.ndarray, np.ndarray]:
        marginals = Marginals.of(self.bounded())
        a, b = marginals.a, marginals.b
        return betaincinv(a, b, tail), betaincinv(a, b, 1 - tail)

    def split(self, order: np.ndarray) -> "Concentrations":
        """Return one two-class row per cut of the ordered classes and row, cut by cut."""
        ordered = self.bounded().T[order]
        below, above = ordered.cumsum(axis=0)[:-1], ordered[::-1].cumsum(axis=0)[-2::-1]
        return Concentrations(np.column_stack([below.ravel(), above.ravel()]))

    def bounded(self) -> np.ndarray:
        """Bring extreme rows to where the special functions work, keeping their mean.

        The results at these bounds are within 1e-5 of their limits.
        """
        largest = self.alpha.max(axis=1, keepdims=True)
        target = largest.clip(1e-6, 1e10)
        alpha = np.where(target == largest, self.alpha, self.alpha / largest * target)
        return np.maximum(alpha, 1e-12 * np.minimum(target, 1))


def common_level_logits(marginals: Marginals) -> np.ndarray:
    """Solve F_k(q_k) = u for all k, and sum(q) = 1, by Newton's method on logit(q) and log u.

    Each row stops on its own, so that its answer does not depend on the other rows.
    """
    top = np.arange(marginals.a.shape[1]) == marginals.a.argmax(axis=1)[:, None]
    logits = _first_guess(marginals.a)
    rows = np.arange(len(logits))
    for _ in range(MAX_STEPS):
        current = logits[rows]
        # About the standard deviation of logit(p): the natural unit of a step.
        unit = np.sqrt((1 + 1 / marginals.a) / marginals.a + (1 + 1 / marginals.b) / marginals.b)
        step = _newton_step(marginals, current, top).clip(-2 * unit, 2 * unit)
        logits[rows] = current + step
        scale = np.minimum(unit, 1 + np.abs(current))
        moving = (np.abs(step) > LAST_STEP * scale).any(axis=1)
        if not moving.any():
            break
        if not moving.all():
            rows, marginals, top = rows[moving], marginals.take(moving), top[moving]
    return logits


def _first_guess(alpha: np.ndarray) -> np.ndarray:
    """Take Gamma quantiles, roughly, at the level where they add up to the sum of the means."""
    lag, spread = alpha / (1 + 3 * alpha), alpha / np.sqrt(alpha + 0.4)
    level = lag.sum(axis=1, keepdims=True) / spread.sum(axis=1, keepdims=True)
    guess = alpha - lag + level * spread
    rest = guess.sum(axis=1, keepdims=True) - guess
    return np.log(guess / np.maximum(rest, guess.min(axis=1, keepdims=True)))


def _newton_step(marginals: Marginals, logits: np.ndarray, top: np.ndarray) -> np.ndarray:
    n_classes = logits.shape[1]
    density = marginals.density(logits)
    cdf = np.maximum(marginals.cdf(logits, density), 1e-100)
    # log F is concave in the logit, so a step never carries a class above the level.
    # Mills' ratio of the lower tail, F / f, is the inverse of the slope of log F.
    log_cdf, mills_ratio = np.log(cdf), cdf / np.maximum(density, 1e-100)

    # The constraint, in a form that survives underflow: log(sum of the others) = log(1 - top).
    log_q, log_rest = log_sigmoids(logits)
    others = np.where(top, -np.inf, log_q)
    shift = others.max(axis=1, keepdims=True)
    shares = np.exp(others - shift)
    total = shares.sum(axis=1, keepdims=True)
    excess = (np.log(total) + shift)[:, 0] - log_rest[top]
    slopes = shares / total * np.exp(log_rest)
    slopes[top] = np.exp(log_q[top])
    slopes *= mills_ratio

    log_level = ((slopes * log_cdf).sum(axis=1) - excess) / slopes.sum(axis=1)
    # Some class is always above its q and some class below, which bounds the level.
    log_level = log_level.clip(-np.log(n_classes), np.log1p(-1 / n_classes))
    return (log_level[:, None] - log_cdf) * mills_ratio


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


def sobol(n_draws: int, n_dimensions: int, seed: int | np.random.Generator) -> np.ndarray:
    """Return points that fill the open unit cube evenly, as (draw, dimension)."""
    engine = qmc.Sobol(n_dimensions, bits=30, seed=seed)
    # Half a grid step keeps every point away from 0, where quantiles are infinite.
    return engine.random_base2(int(n_draws - 1).bit_length())[:n_draws] + 2.0**-31


def log_gamma(alpha: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return logarithms of Gamma(alpha) draws, which for small alpha would underflow to 0."""
    draws = np.log(rng.standard_gamma(alpha + 1))
    draws -= rng.standard_exponential(alpha.shape) / np.maximum(alpha, 1e-300)
    return draws
