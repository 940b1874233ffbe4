"""The additive measures of uncertainty, in which EU = TU - AU.

With p a member's probabilities and H the Shannon entropy in bits:

    measure          TU                        AU               EU
    Entropy          H(E p)                    E H(p)           mutual information
    PairwiseEntropy  -sum_k E p_k E log p_k    E H(p)           expected pairwise KL divergence
    Variance         1 - sum_k (E p_k)^2       1 - E sum p_k^2  sum_k Var p_k
    ZeroOne          1 - max_k E p_k           1 - E max_k p_k  expected regret of the prediction

None needs a loop over pairs of members, or draws from a Dirichlet.
"""

import numpy as np
from scipy.special import digamma

from sklearn_wuq.distributions._members import Members
from sklearn_wuq.measures._base import BlockSummary, Formula, Measure

# Takes the place of 0 in a logarithm. As the smallest positive float, it alters no other value.
TINY = np.finfo(np.float64).smallest_subnormal


class Entropy(Measure):
    """Entropy decomposition of uncertainty, in bits.

    Total uncertainty is the Shannon entropy of the mean probabilities, and aleatoric uncertainty
    the members' mean entropy. Epistemic uncertainty is their difference: the mutual information
    between the label and the member.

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
    """Pairwise cross-entropy decomposition of uncertainty, in bits.

    Total uncertainty is the expected cross-entropy between two members that are drawn
    independently, and aleatoric uncertainty the members' mean entropy. Epistemic uncertainty is
    their difference: the expected Kullback-Leibler divergence between the two.

    Total and epistemic uncertainty are infinite where one member rules out a class that another
    allows.

    Examples
    --------
    >>> from sklearn_wuq import Empirical
    >>> from sklearn_wuq.measures import PairwiseEntropy
    >>> PairwiseEntropy()(Empirical([[[1, 0], [0.5, 0.5]]]))
    Uncertainty(total=array([inf]), aleatoric=array([0.5]), epistemic=array([inf]))
    """

    def _formula(self, classes: np.ndarray) -> Formula:
        return _pairwise_entropy


class Variance(Measure):
    """Variance decomposition of uncertainty, by the law of total variance.

    Total uncertainty is the Gini impurity of the mean probabilities, and aleatoric uncertainty the
    members' mean impurity. Epistemic uncertainty is their difference: the variance of the members'
    probabilities, summed over the classes.

    Examples
    --------
    >>> from sklearn_wuq import Dirichlet
    >>> from sklearn_wuq.measures import Variance
    >>> Variance()(Dirichlet([[2, 2]]))
    Uncertainty(total=array([0.5]), aleatoric=array([0.4]), epistemic=array([0.1]))
    """

    def _formula(self, classes: np.ndarray) -> Formula:
        return _variance


class ZeroOne(Measure):
    """Decomposition of uncertainty under the zero-one loss.

    Total uncertainty is the expected error of the prediction, and aleatoric uncertainty that of
    each member's own choice. Both are those of :class:`Wasserstein`. Epistemic uncertainty is their
    difference. It is zero whenever the members agree on the label, however far apart their
    probabilities are.

    Examples
    --------
    >>> from sklearn_wuq import Empirical
    >>> from sklearn_wuq.measures import ZeroOne
    >>> ZeroOne()(Empirical([[[1, 0], [0.5, 0.5]]]))
    Uncertainty(total=array([0.25]), aleatoric=array([0.25]), epistemic=array([0.]))
    """

    def _formula(self, classes: np.ndarray) -> Formula:
        return _zero_one


def _entropy(rows: BlockSummary) -> tuple[np.ndarray, ...]:
    """Return TU, AU and EU under `Entropy`."""
    mean = rows.mean()
    total = -(mean * _log2(mean)).sum(axis=1)
    if isinstance(rows, Members):
        aleatoric = rows.expected_impurity(lambda values: _member_entropies(values, _log2(values)))
    else:
        aleatoric = _dirichlet_entropy(rows.bounded(), mean)
    return total, aleatoric, total - aleatoric


def _pairwise_entropy(rows: BlockSummary) -> tuple[np.ndarray, ...]:
    """Return TU, AU and EU under `PairwiseEntropy`. A Dirichlet has EU = (K - 1) / alpha_0 nats."""
    mean = rows.mean()
    if isinstance(rows, Members):
        logs = _log2(rows.values)
        aleatoric = rows.average(_member_entropies(rows.values, logs))
        total = -(mean * rows.average(logs).T).sum(axis=1)
        ruled_out = rows.average((rows.values == 0).astype(np.float64)).T > 0
        total[(ruled_out & (mean > 0)).any(axis=1)] = np.inf
        return total, aleatoric, total - aleatoric
    aleatoric = _dirichlet_entropy(rows.bounded(), mean)
    with np.errstate(over="ignore"):
        epistemic = (mean.shape[1] - 1) / (rows.alpha.sum(axis=1) * np.log(2))
    return aleatoric + epistemic, aleatoric, epistemic


def _variance(rows: BlockSummary) -> tuple[np.ndarray, ...]:
    """Return TU, AU and EU under `Variance`. A Dirichlet has EU = TU / (alpha_0 + 1)."""
    mean = rows.mean()
    total = 1 - (mean * mean).sum(axis=1)
    if isinstance(rows, Members):
        epistemic = rows.variance()
    else:
        with np.errstate(over="ignore"):
            epistemic = total / (rows.alpha.sum(axis=1) + 1)
    return total, total - epistemic, epistemic


def _zero_one(rows: BlockSummary) -> tuple[np.ndarray, ...]:
    """Return TU, AU and EU under `ZeroOne`."""
    total, aleatoric = 1 - rows.mean().max(axis=1), 1 - rows.expected_max()
    return total, aleatoric, total - aleatoric


def _log2(values: np.ndarray) -> np.ndarray:
    """Return logarithms that stay finite at zero, so that 0 log 0 comes out as 0."""
    logs = np.maximum(values, TINY)
    return np.log2(logs, out=logs)


def _member_entropies(values: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """Return the entropy of each (row, member), from (class, row, member) values and their logs."""
    return np.asarray(-np.einsum("krm,krm->rm", values, logs))


def _dirichlet_entropy(alpha: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return E H(p) in bits for each row, by the Dirichlet's closed form in digamma functions."""
    logs = digamma(alpha.sum(axis=1, keepdims=True) + 1) - digamma(alpha + 1)
    return (mean * logs).sum(axis=1) / np.log(2)
