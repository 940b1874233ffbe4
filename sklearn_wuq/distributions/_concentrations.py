"""The Wasserstein uncertainty of Dirichlet distributions, without sampling, for a block of rows.

With a_k = alpha_k, alpha_0 their sum and b_k = alpha_0 - a_k, each p_k is Beta(a_k, b_k). Then

    EU = sum_k q_k^a_k (1 - q_k)^b_k / (alpha_0 B(a_k, b_k))
    AU = 1 - (1 / alpha_0) * integral over t > 0 of (1 - prod_k P(alpha_k, t))

In the first, q is the probability vector that lies at one quantile level in every class, and
Newton's method finds it (`common_level_logits`). Quantiles of Beta(0.001, b) are as small as
exp(-700), so they are held as logits. In the second, P is the regularised lower incomplete gamma
function. The integral is the expected maximum of independent Gamma variables, and is taken by
Gauss-Legendre quadrature (`expected_gamma_max`). docs/measures.md states the accuracy.

The file ends with the two sources of draws that a Dirichlet shares with the Bayesian models:
scrambled Sobol points, and Gamma draws in logarithms.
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

# A cap on Newton's steps, which only makes sure that the loop ends. Rows stop by `LAST_STEP`.
MAX_STEPS = 200
# A row stops after a step of this relative size. Newton's method squares the error, so that leaves
# about 1e-11.
LAST_STEP = 3e-6

# The quadrature covers this many standard deviations on each side of the Gamma variable with the
# largest shape. Less than 1e-12 of its probability lies beyond them.
REACH = 7.2


@dataclass
class Concentrations:
    """A block of Dirichlet distributions, with the formulas that the measures need.

    `alpha` is (row, class). The methods mirror those of `Members`, so a measure can take either.
    """

    alpha: np.ndarray

    def mean(self) -> np.ndarray:
        """Return E p, as (row, class)."""
        scaled = self.alpha / self.alpha.max(axis=1, keepdims=True)  # The sum could overflow.
        return scaled / scaled.sum(axis=1, keepdims=True)

    def mean_root(self) -> np.ndarray:
        """Return E sqrt(p), as (row, class)."""
        alpha = self.bounded()
        return poch(alpha, 0.5) / poch(alpha.sum(axis=1, keepdims=True), 0.5)

    def expected_max(self) -> np.ndarray:
        """Return E max_k p_k for each row, which is 1 - AU.

        p is G / sum(G) for independent Gamma variables G, and is independent of that sum. So this
        is E max_k G_k over the sum of `alpha`. Two classes have a closed form.
        """
        alpha = self.bounded()
        total = alpha.sum(axis=1)
        if alpha.shape[1] > 2:
            return expected_gamma_max(alpha) / total
        a, b = alpha.T
        return (a * betainc(b, a + 1, 0.5) + b * betainc(a, b + 1, 0.5)) / total

    def deviation(self) -> np.ndarray:
        """Return EU for each row: the minimum over q of E|p - q| / 2.

        Integrating by parts, E(p_k - q_k)+ is (E p_k - q_k)(1 - level) plus a density term. The
        level is the same in all classes, so the first terms cancel and the density terms are left.
        """
        marginals = BetaMarginals.of(self.bounded())
        return marginals.density(common_level_logits(marginals)).sum(axis=1) / marginals.total[:, 0]

    def median(self) -> np.ndarray:
        """Return the q that attains `deviation`, as (row, class)."""
        return expit(common_level_logits(BetaMarginals.of(self.bounded())))

    def deviation_by_class(self) -> np.ndarray:
        """Return E|p_k - q_k| / 2 about the median q, as (row, class)."""
        marginals = BetaMarginals.of(self.bounded())
        logits = common_level_logits(marginals)
        density = marginals.density(logits)
        gap = marginals.a / marginals.total - expit(logits)
        parts = density / marginals.total + gap * (0.5 - marginals.cdf(logits, density))
        return np.maximum(parts, 0)

    def interval(self, tail: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the quantiles at the levels `tail` and 1 - `tail`, each as (row, class)."""
        marginals = BetaMarginals.of(self.bounded())
        a, b = marginals.a, marginals.b
        return betaincinv(a, b, tail), betaincinv(a, b, 1 - tail)

    def split(self, order: np.ndarray) -> "Concentrations":
        """Return the two-class distributions of "below or above" each cut of the ordered classes.

        Merging the classes of a Dirichlet adds their concentrations. The result has (n_classes - 1)
        * n_rows rows: all rows for the first cut, then for the second, and so on.
        """
        ordered = self.bounded().T[order]
        below, above = ordered.cumsum(axis=0)[:-1], ordered[::-1].cumsum(axis=0)[-2::-1]
        return Concentrations(np.column_stack([below.ravel(), above.ravel()]))

    def bounded(self) -> np.ndarray:
        """Return `alpha`, with extreme rows scaled to where the special functions work.

        Scaling keeps a row's mean. The results at these bounds are within 1e-5 of their limits.
        """
        largest = self.alpha.max(axis=1, keepdims=True)
        target = largest.clip(1e-6, 1e10)
        alpha = np.where(target == largest, self.alpha, self.alpha / largest * target)
        return np.maximum(alpha, 1e-12 * np.minimum(target, 1))


class BetaMarginals(NamedTuple):
    """The Beta(a, b) marginals of Dirichlet distributions, as functions of logit(p).

    Arrays are (row, class). Terms that depend on the parameters alone are computed once.
    """

    a: np.ndarray
    b: np.ndarray
    #: a + b, which is the same for all classes, as (row, 1).
    total: np.ndarray
    #: The logs of the mean a / (a + b), and of 1 less the mean.
    log_mean: np.ndarray
    log_rest: np.ndarray
    #: The log of the highest density of logit(p), which lies at the logit of the mean.
    log_peak: np.ndarray

    @classmethod
    def of(cls, a: np.ndarray) -> "BetaMarginals":
        """Return the marginals for the concentrations `a`, as (row, class)."""
        total = a.sum(axis=1, keepdims=True)
        # total - a would lose the small classes beside a dominant one.
        dominant = a > 0.75 * total
        b = np.where(dominant, np.where(dominant, 0, a).sum(axis=1, keepdims=True), total - a)
        # Stirling's form of the Beta function: its large terms cancel on paper, not in floats.
        log_peak = np.log(a * b / (2 * np.pi * total)) / 2
        log_peak += _stirling_error(total) - _stirling_error(a) - _stirling_error(b)
        return cls(a, b, total, -np.log1p(b / a), -np.log1p(a / b), log_peak)

    def take(self, rows: np.ndarray) -> "BetaMarginals":
        """Return the marginals of some rows."""
        return BetaMarginals(*(field[rows] for field in self))

    def density(self, logits: np.ndarray) -> np.ndarray:
        """Return the density of logit(p), which is q^a (1 - q)^b / B(a, b)."""
        log_q, log_rest = log_sigmoids(logits)
        return np.exp(
            self.log_peak + self.a * (log_q - self.log_mean) + self.b * (log_rest - self.log_rest)
        )

    def cdf(self, logits: np.ndarray, density: np.ndarray) -> np.ndarray:
        """Return the distribution function at these logits, given the `density` there.

        It is computed from the nearer end of [0, 1], where the digits are.
        """
        upper = logits > 0
        near, far = np.where(upper, self.b, self.a), np.where(upper, self.a, self.b)
        distance = np.abs(logits)
        # Far out, where q underflows, the first term of the series is exact.
        tail = np.where(distance > 100, density / near, betainc(near, far, expit(-distance)))
        return np.where(upper, 1 - tail, tail)


def log_sigmoids(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return log q and log(1 - q) for q = expit(logits), without underflow."""
    shared = np.log1p(np.exp(-np.abs(logits)))
    return np.minimum(logits, 0) - shared, -np.maximum(logits, 0) - shared


def _stirling_error(x: np.ndarray) -> np.ndarray:
    """Return log Gamma(x) less Stirling's approximation; for large x, by its asymptotic series."""
    direct = gammaln(x) - (x - 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2
    return np.where(x < 500, direct, (1 - 1 / (30 * x * x)) / (12 * x))


def common_level_logits(marginals: BetaMarginals) -> np.ndarray:
    """Return logit(q) as (row, class), for the probability vector q at one level in every class.

    With F_k the marginal distribution functions, it solves F_k(q_k) = u for all k and sum(q) = 1,
    by Newton's method on logit(q) and log u. Each row stops on its own, so that its answer does not
    depend on the other rows.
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
    """Return starting logits: rough Gamma quantiles, at the level where they sum to alpha_0."""
    lag, spread = alpha / (1 + 3 * alpha), alpha / np.sqrt(alpha + 0.4)
    level = lag.sum(axis=1, keepdims=True) / spread.sum(axis=1, keepdims=True)
    guess = alpha - lag + level * spread
    rest = guess.sum(axis=1, keepdims=True) - guess
    return np.log(guess / np.maximum(rest, guess.min(axis=1, keepdims=True)))


def _newton_step(marginals: BetaMarginals, logits: np.ndarray, top: np.ndarray) -> np.ndarray:
    """Return Newton's step in the logits. `top` marks each row's class of the largest alpha.

    Each class's step follows from the new level, and that from the linearised constraint.
    """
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
    """Return the expected maximum of independent Gamma(alpha_k) variables, for each row of `alpha`.

    It is the integral over t of 1 - prod_k P(alpha_k, t), the chance that the maximum exceeds t.
    """
    n_classes = alpha.shape[1]
    # The more variables, the steeper the distribution function of their maximum.
    n_nodes = 8 * math.ceil(4.5 + 1.5 * math.log(n_classes))
    return map_blocks(
        lambda rows: [_integrate(rows, n_nodes)], alpha, values_per_row=n_classes * n_nodes
    )[0]


def _integrate(alpha: np.ndarray, n_nodes: int) -> np.ndarray:
    """Do `expected_gamma_max` for one block of rows, by Gauss-Legendre quadrature."""
    nodes, weights, to_the_end = _gauss_legendre(n_nodes)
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
    # Below `start` the integrand is 1, and beyond `end` it is 0.
    return start[:, 0] + np.einsum("rn,rn,n->r", 1 - cdf.prod(axis=1), dt, weights)


def _rough_quantile(alpha: np.ndarray, z: float) -> np.ndarray:
    """Return the Wilson-Hilferty approximation to the Gamma quantile at the normal score `z`.

    It errs outwards in both far tails, which is the safe side for the ends of an integral.
    """
    return alpha * np.maximum(1 - 1 / (9 * alpha) + z / (3 * np.sqrt(alpha)), 0) ** 3


@cache
def _gauss_legendre(n_nodes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return Gauss-Legendre nodes and weights on [0, 1], and an integration matrix.

    The matrix takes a function's values at the nodes to its integrals from each node to 1.
    """
    nodes, weights = legendre.leggauss(n_nodes)
    coefficients = np.linalg.inv(legendre.legvander(nodes, n_nodes - 1))
    to_the_end = -legendre.legval(nodes, legendre.legint(coefficients, lbnd=1))
    return (nodes + 1) / 2, weights / 2, to_the_end / 2


def sobol(n_draws: int, n_dimensions: int, seed: int | np.random.Generator) -> np.ndarray:
    """Return scrambled Sobol points, which fill the open unit cube evenly, as (draw, dimension)."""
    engine = qmc.Sobol(n_dimensions, bits=30, seed=seed)
    # Half a grid step keeps every point away from 0, where quantiles are infinite.
    return engine.random_base2(int(n_draws - 1).bit_length())[:n_draws] + 2.0**-31


def log_gamma_draws(alpha: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the logarithms of Gamma(alpha) draws, which for small alpha would underflow to 0.

    A Gamma(alpha) variable is a Gamma(alpha + 1) variable times U^(1 / alpha), for a uniform U.
    """
    draws = np.log(rng.standard_gamma(alpha + 1))
    draws -= rng.standard_exponential(alpha.shape) / np.maximum(alpha, 1e-300)
    return draws
