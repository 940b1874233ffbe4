"""How far a row's true logits may be from the audit's.

One label for each row cannot tell noise from errors that vary from row to row, so their size
follows a rule. Several labels for a row can, and move the rule as far as they suffice.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaln, logit

from sklearn_wuq.audit._members import SpreadMembers

# The variance of the logits is exp(RULE[:-1] @ terms) + (RULE[-1] / rows)**2, where the terms are
# 1, the logarithms of the rows and of the smoother's freedom, the class's lead and the surprise.
# `python -m benchmarks spread_rule` fits these.
RULE = (-0.3, -1.0, 1.85, 0.14, 0.16, 170.0)
# A wider spread would put the mean itself outside the members' 90% interval.
LARGEST_SPREAD = 3.5


@dataclass
class SpreadRule:
    """Gives the standard deviation of the difference between two classes' logits, for each row."""

    coef: np.ndarray
    #: The effective number of labels, and of the smoother's parameters for each class.
    n_rows: float
    freedom: np.ndarray
    #: How far each class usually leads where it is the likeliest. Far means clean labels, where
    #: most doubt is ignorance.
    leads: np.ndarray

    def __call__(self, proba: np.ndarray, surprise: np.ndarray) -> np.ndarray:
        """Take corrected (class, row) probabilities."""
        by_class = self.coef[:2] @ [1, np.log(self.n_rows)] + self.coef[3] * self.leads
        by_class += self.coef[2] * np.log1p(self.freedom)
        logs = by_class @ proba + self.coef[4] * np.minimum(surprise, 20)
        variance = np.exp(logs) + (self.coef[5] / self.n_rows) ** 2
        return np.asarray(np.minimum(np.sqrt(variance), LARGEST_SPREAD))


def fit_spread(proba: np.ndarray, weights: np.ndarray, freedom: np.ndarray) -> SpreadRule:
    """Describe the problem to the rule, from held-out corrected (class, row) probabilities."""
    n_rows, top, likeliest = float(weights.sum()), proba.max(axis=0), proba.argmax(axis=0)
    # A class must lead its nearest rival, and also its own usual odds: being common is no lead.
    rates, second = (proba @ weights + 1) / (n_rows + len(proba)), np.sort(proba, axis=0)[-2]
    over_usual = np.abs(np.log(top / (1.001 - top)) - logit(rates) @ proba)
    leads = np.minimum(over_usual, np.log((top + 1e-4) / (second + 1e-4)))
    # A few rows of any class steady the figure of a rare one.
    of_any = np.quantile(leads, np.linspace(0.05, 0.95, 10))
    usual = [np.quantile(np.r_[leads[likeliest == k], of_any], 0.25) for k in range(len(proba))]
    return SpreadRule(np.array(RULE), n_rows, freedom, np.array(usual))


def learn_from_votes(
    rule: SpreadRule, proba: np.ndarray, surprise: np.ndarray, votes: np.ndarray, ranks: np.ndarray
) -> SpreadRule:
    """Move the rule to the posterior mode, given (class, row) votes.

    The spread may be off by a factor of e, and each slope by as much as it is itself.
    """

    def moved(steps: np.ndarray) -> SpreadRule:
        coef = rule.coef * [1, 1, 1, 1 + steps[1], 1 + steps[2], np.exp(steps[0])]
        coef[0] += 2 * steps[0]
        return replace(rule, coef=coef)

    def energy(steps: np.ndarray) -> float:
        correlation = correlation_of(proba, moved(steps)(proba, surprise), ranks)
        return float(steps @ steps / 2 - log_likelihood(votes, proba, correlation).sum())

    # Where the rule is at its largest, a small step changes nothing.
    start = min((np.r_[step, 0.0, 0.0] for step in (0, -1, -2)), key=energy)
    return moved(minimize(energy, start, bounds=[(-4, 4)] * 3, options={"ftol": 1e-6}).x)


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
