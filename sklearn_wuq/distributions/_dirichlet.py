"""The Dirichlet distribution over class probabilities.

This file has the public class. Its formulas, which need no sampling, are in `_concentrations.py`.
Where there is no formula, as after `update` or under a cost matrix, quasi-Monte Carlo draws stand
in for it.
"""

import copy
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincinv, softmax

from sklearn_wuq._utils.blocks import check_memory
from sklearn_wuq.distributions._base import Distribution, as_numbers, check_classes
from sklearn_wuq.distributions._concentrations import Concentrations, log_gamma_draws, sobol
from sklearn_wuq.distributions._empirical import Empirical


class Dirichlet(Distribution):
    """Dirichlet distribution over the class probabilities of each row.

    The shares of `alpha` are the mean, and the larger its sum, the tighter the distribution. With
    two classes it is a Beta distribution.

    Uncertainty is computed without sampling, to 1e-9 for `alpha` from 1e-3 to 1e6 and up to 1,000
    classes. Beyond that it stays finite and in range.

    Parameters
    ----------
    alpha : array-like of shape (n_samples, n_classes)
        Positive concentrations, such as class counts plus a prior, or an evidential
        network's evidence plus one. An array is neither copied nor changed.
    classes : array-like of shape (n_classes,), default=None
        The label of each column: 0, 1, ... by default.

    Attributes
    ----------
    alpha : ndarray of shape (n_samples, n_classes)
        The concentrations.
    classes : ndarray of shape (n_classes,)
        The label of each column.

    See Also
    --------
    Empirical : A distribution given by members or draws.
    quantify : Split each row's uncertainty into its kinds.

    References
    ----------
    Y. Sale, V. Bengs, M. Caprio and E. Hüllermeier, "Second-Order Uncertainty Quantification:
    A Distance-Based Approach", 2024.

    Examples
    --------
    The same mean, from little evidence and from much:

    >>> from sklearn_wuq import Dirichlet, quantify
    >>> belief = Dirichlet([[1, 1, 1], [50, 50, 50]])
    >>> quantify(belief).epistemic.round(3)
    array([0.296, 0.046])
    """

    def __init__(self, alpha: ArrayLike, *, classes: ArrayLike | None = None) -> None:
        self.alpha = as_numbers(alpha, "alpha")
        if self.alpha.ndim != 2:
            raise ValueError(
                f"alpha must have shape (n_samples, n_classes), got {self.alpha.shape}. "
                "For one row, pass [alpha]."
            )
        self.classes = check_classes(classes, self.alpha.shape[1])
        if not (self.alpha.min(initial=1) > 0 and np.isfinite(self.alpha.max(initial=1))):
            raise ValueError(
                "alpha must be positive and finite, with no NaN. Add a prior to counts or "
                "evidence, as in evidence + 1; exponentiate logits."
            )

    def __len__(self) -> int:
        return len(self.alpha)

    def __repr__(self) -> str:
        return f"Dirichlet(n_samples={len(self)}, n_classes={len(self.classes)})"

    @property
    def _values_per_row(self) -> int:
        return 2 * len(self.classes)

    def _take(self, index: slice | np.ndarray) -> Self:
        rows = copy.copy(self)
        rows.alpha = self.alpha[index]
        return rows

    def _summary(self) -> Concentrations:
        return Concentrations(np.ascontiguousarray(self.alpha, dtype=np.float64))

    def _sample(self, size: int, rng: np.random.Generator) -> np.ndarray:
        alpha = self._summary().alpha[:, None].repeat(size, axis=1)
        return softmax(log_gamma_draws(alpha, rng), axis=2)

    def _as_members(self, n_members: int, seed: int | np.random.Generator = 0) -> Empirical:
        """Return quasi-Monte Carlo draws, reweighted and shifted to have the exact mean.

        All rows use the same Sobol points, so a row's draws do not depend on the other rows.
        """
        check_memory((len(self), n_members, 4 * len(self.classes)))
        alpha = self._summary().alpha[:, None]
        # A Dirichlet draw is a vector of Gamma draws over its sum. These are taken in logarithms as
        # Gamma(alpha + 1) * U^(1 / alpha), as in `log_gamma_draws`.
        gamma_levels, uniforms = np.split(sobol(n_members, 2 * len(self.classes), seed), 2, axis=1)
        logs = np.log(gammaincinv(alpha + 1, gamma_levels)) + np.log(uniforms) / np.maximum(
            alpha, 1e-300
        )
        draws = Empirical._trusted(np.maximum(softmax(logs, axis=2), 1e-200), None, self.classes)
        # Bayes' rule with this ratio as the likelihood moves the draws' mean onto the exact one.
        return draws.update(self.mean() / draws.mean())

    def update(
        self, likelihood: ArrayLike, *, n_members: int = 1024, random_state: int = 0
    ) -> Empirical:
        """Apply Bayes' rule for new evidence about the outcome.

        The result is not a Dirichlet distribution, so it is held as weighted quasi-Monte Carlo
        draws. Its mean is exact.

        Parameters
        ----------
        likelihood : array-like of shape (n_classes,) or (n_samples, n_classes)
            How probable the evidence is under each class; see :meth:`Empirical.update`.
        n_members : int, default=1024
            Number of draws.
        random_state : int, default=0
            Seed of the draws.

        Returns
        -------
        Empirical
            The updated draws and their weights.
        """
        return self._as_members(n_members, random_state).update(likelihood)
