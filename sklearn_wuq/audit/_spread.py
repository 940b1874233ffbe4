"""How far a row's true logits may be from the audit's.

One label for each row cannot tell noise from errors that vary from row to row, so their size
follows a rule. Several labels for a row can, and move the rule as far as they suffice.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaln

from sklearn_wuq.audit._members import SpreadMembers
from sklearn_wuq.audit._smoother import MOST_AXES

# The variance of the logits is exp(RULE[:2] @ [1, log rows]), which counts where rows are few, plus
# freedom**1.5 * exp(RULE[2:] @ [1, log rows, log dimensions, surprise]). `python -m benchmarks
# spread_rule` fits these. A fitted power of the freedom overshoots on noisy labels.
RULE = (23.5, -4.7, -1.78, -0.75, 0.35, 0.25)
# Where there are no columns to tell how complex a problem is, it is taken for a middling one.
USUAL_FREEDOM, USUAL_DIMENSIONS = 40.0, 16
# A wider spread would put the mean itself outside the members' 90% interval.
LARGEST_SPREAD = 3.5


@dataclass
class SpreadRule:
    """Gives the standard deviation of the difference between two classes' logits, for each row."""

    coef: np.ndarray
    #: The effective number of labels, and of the smoother's parameters for each class.
    n_rows: float
    freedom: np.ndarray
    n_dimensions: int

    def __call__(self, proba: np.ndarray, surprise: np.ndarray) -> np.ndarray:
        """Take corrected (class, row) probabilities."""
        few, level = self.coef[:4].reshape(2, 2) @ [1, np.log(self.n_rows)]
        by_class = level + 1.5 * np.log1p(self.freedom) + self.coef[4] * np.log(self.n_dimensions)
        variance = np.exp(by_class @ proba + self.coef[5] * np.minimum(surprise, 20)) + np.exp(few)
        return np.asarray(np.minimum(np.sqrt(variance), LARGEST_SPREAD))


def by_rule(n_rows: float, freedom: np.ndarray, n_dimensions: int) -> SpreadRule:
    """Return the rule for a problem. The freedom is NaN where no smoother could be fitted."""
    n_dimensions = min(n_dimensions, MOST_AXES) or USUAL_DIMENSIONS
    return SpreadRule(
        np.array(RULE), n_rows, np.nan_to_num(freedom, nan=USUAL_FREEDOM), n_dimensions
    )


def learn_from_votes(
    rule: SpreadRule, proba: np.ndarray, surprise: np.ndarray, votes: np.ndarray, ranks: np.ndarray
) -> SpreadRule:
    """Move the rule to the posterior mode, given (class, row) votes.

    The spread may be off by a factor of e, and its slope in the surprise by all that it is.
    """

    def moved(steps: np.ndarray) -> SpreadRule:
        coef = rule.coef.copy()
        coef[[0, 2]] += 2 * steps[0]
        coef[5] *= 1 + steps[1]
        return replace(rule, coef=coef)

    def energy(steps: np.ndarray) -> float:
        correlation = correlation_of(proba, moved(steps)(proba, surprise), ranks)
        return float(steps @ steps / 2 - log_likelihood(votes, proba, correlation).sum())

    # Where the rule is at its largest, a small step changes nothing.
    start = min((np.r_[step, 0.0] for step in (0, -1, -2)), key=energy)
    return moved(minimize(energy, start, bounds=[(-4, 4)] * 2, options={"ftol": 1e-6}).x)


def correlation_of(proba: np.ndarray, spread: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return the correlation between two votes of a row that this spread stands for."""
    members, purity = SpreadMembers(proba.T, spread, ranks), (proba * proba).sum(axis=0)
    variance = members.average(np.square(members.values)).sum(axis=0) - purity
    return np.asarray(np.clip(variance / (1 - purity + 1e-12), 1e-7, 0.99))


def log_likelihood(votes: np.ndarray, proba: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """Return that of each row's votes, under a Dirichlet around its (class, row) probabilities."""
    strength = 1 / correlation - 1
    prior = strength * (proba + 1e-6)
    each = (gammaln(prior + votes) - gammaln(prior)).sum(axis=0)
    return np.asarray(each - gammaln(strength + votes.sum(axis=0)) + gammaln(strength))
