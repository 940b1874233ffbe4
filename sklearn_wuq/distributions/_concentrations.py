"""Formulas for Dirichlet distributions, on one block of rows."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, betaincinv, expit, poch

from sklearn_wuq.distributions._beta import Marginals
from sklearn_wuq.distributions._common_level import common_level_logits
from sklearn_wuq.distributions._gamma_max import expected_gamma_max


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
