"""The Beta marginals of a Dirichlet, as functions of the logit of a probability.

Quantiles of Beta(0.001, b) are as small as exp(-700), so only their logits can be held.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, expit, gammaln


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
