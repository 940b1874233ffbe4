"""The measures built on Shannon entropy.

The measure built on variance.

The measure built on the zero-one loss.
"""

import numpy as np
from scipy.special import digamma

from sklearn_wuq.distributions._members import Members
from sklearn_wuq.measures._base import Formula, Measure, Rows

TINY = np.finfo(np.float64).smallest_subnormal


class Entropy(Measure):
    """Entropy of the mean, mean entropy and mutual information, in bits.

    The two parts add up to the total.

    Examples
    --------
    >>> from sklearn_wuq import Empirical
    >>> from sklearn_wuq.measures import Entropy
    >>> Entropy()(Empirical([[[1, 0], [0, 1]]]))
    Uncertainty(total=array([1.]), aleatoric=array([0.]), epistemic=array([1.]))
    """

    def _formula(self, classes: np.ndarray) -> Formula:
        return _entropy


class PairwiseEntropy(Measure):
    """Expected cross-entropy between two members, mean entropy and the difference, in bits.

    Total and epistemic uncertainty are infinite where one member rules out a class that
    another allows.

    Examples
    --------
    >>> from sklearn_wuq import Empirical
    >>> from sklearn_wuq.measures import PairwiseEntropy
    >>> PairwiseEntropy()(Empirical([[[1, 0], [0.5, 0.5]]]))
    Uncertainty(total=array([inf]), aleatoric=array([0.5]), epistemic=array([inf]))
    """

    def _formula(self, classes: np.ndarray) -> Formula:
        return _pairwise_entropy


def _entropy(rows: Rows) -> tuple[np.ndarray, ...]:
    mean = rows.mean()
    total = -(mean * _log2(mean)).sum(axis=1)
    if isinstance(rows, Members):
        aleatoric = rows.expected_impurity(lambda values: _each_entropy(values, _log2(values)))
    else:
        aleatoric = _dirichlet_entropy(rows.bounded(), mean)
    return total, aleatoric, total - aleatoric


def _pairwise_entropy(rows: Rows) -> tuple[np.ndarray, ...]:
    mean = rows.mean()
    if isinstance(rows, Members):
        logs = _log2(rows.values)
        aleatoric = rows.average(_each_entropy(rows.values, logs))
        total = -(mean * rows.average(logs).T).sum(axis=1)
        ruled_out = rows.average((rows.values == 0).astype(np.float64)).T > 0
        total[(ruled_out & (mean > 0)).any(axis=1)] = np.inf
        return total, aleatoric, total - aleatoric
    aleatoric = _dirichlet_entropy(rows.bounded(), mean)
    with np.errstate(over="ignore"):
        epistemic = (mean.shape[1] - 1) / (rows.alpha.sum(axis=1) * np.log(2))
    return aleatoric + epistemic, aleatoric, epistemic


def _log2(values: np.ndarray) -> np.ndarray:
    """Return logarithms that stay finite at zero, so that 0 log 0 comes out as 0."""
    logs = np.maximum(values, TINY)
    return np.log2(logs, out=logs)


def _each_entropy(values: np.ndarray, logs: np.ndarray) -> np.ndarray:
    return np.asarray(-np.einsum("krm,krm->rm", values, logs))


def _dirichlet_entropy(alpha: np.ndarray, mean: np.ndarray) -> np.ndarray:
    logs = digamma(alpha.sum(axis=1, keepdims=True) + 1) - digamma(alpha + 1)
    return (mean * logs).sum(axis=1) / np.log(2)


class Variance(Measure):
    """Gini impurity of the mean, mean impurity, and the variance summed over classes.

    The two parts add up to the total.

    Examples
    --------
    >>> from sklearn_wuq import Dirichlet
    >>> from sklearn_wuq.measures import Variance
    >>> Variance()(Dirichlet([[2, 2]]))
    Uncertainty(total=array([0.5]), aleatoric=array([0.4]), epistemic=array([0.1]))
    """

    def _formula(self, classes: np.ndarray) -> Formula:
        return _variance


def _variance(rows: Rows) -> tuple[np.ndarray, ...]:
    mean = rows.mean()
    total = 1 - (mean * mean).sum(axis=1)
    if isinstance(rows, Members):
        epistemic = rows.variance()
    else:
        with np.errstate(over="ignore"):
            epistemic = total / (rows.alpha.sum(axis=1) + 1)
    return total, total - epistemic, epistemic


class ZeroOne(Measure):
    """Expected error of the prediction, of each member's own choice, and the difference.

    Total and aleatoric uncertainty are those of :class:`Wasserstein`. The epistemic part is
    zero whenever the members agree on the label, however far apart their probabilities are.

    Examples
    --------
    >>> from sklearn_wuq import Empirical
    >>> from sklearn_wuq.measures import ZeroOne
    >>> ZeroOne()(Empirical([[[1, 0], [0.5, 0.5]]]))
    Uncertainty(total=array([0.25]), aleatoric=array([0.25]), epistemic=array([0.]))
    """

    def _formula(self, classes: np.ndarray) -> Formula:
        return _zero_one


def _zero_one(rows: Rows) -> tuple[np.ndarray, ...]:
    total, aleatoric = 1 - rows.mean().max(axis=1), 1 - rows.expected_max()
    return total, aleatoric, total - aleatoric
