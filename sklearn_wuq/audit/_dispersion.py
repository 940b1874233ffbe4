"""How widely each row's second-order distribution is spread around its mean.

The scale is the *dispersion*: the members' Hellinger variance as a share of its largest value,

    u = (1 - sum_k (E sqrt(p_k))^2) / (1 - sum_k (E p_k)^2).

It is 0 where the members agree, so that all uncertainty is noise, and 1 where each of them is
certain of some class, so that all of it is ignorance. Unlike the plain variance, it hardly depends
on the mean: logits with the standard deviation s give u = (1 - exp(-s^2 / 4)) / 2 for a rare class,
and nearly that at even odds. The audit passes it on as the `spread`, sqrt(8 u / (1 - u)), which is
s where u is small.

A row's odds u / (1 - u) are its class's level (see `_level.py`), times a factor that averages 1
and grows with the row's remoteness and with the dispersion of the model's own members. Where those
members are a posterior that the data do not contradict, their own dispersion is used as it is.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

# Up to this dispersion the members are logit-normal. Sixteen of them cannot show that a class of
# probability 0.01 may be certain, so what lies beyond goes to the vertices of the simplex.
MOST_LOGIT_NORMAL = 0.25
# The odds stay within these, so that the members always differ, and always keep some weight.
LEAST_ODDS, MOST_ODDS = 1e-9, 99.0
# The odds grow by this power of how rare a row's remoteness is, up to the surprise that follows.
REMOTENESS_SLOPE, MOST_SURPRISE = 0.25, 20
# The weight of the members' dispersion in a row's factor. Remoteness has the rest.
MEMBER_WEIGHT = 0.6
# Members that are all but certain, as fully grown trees are, tell no more than their mean does.
MOST_TELLING = 0.9
# A posterior is kept if the learning curve finds up to the first multiple of its dispersion, which
# three copies can do by chance, and is dropped from the second.
CONTRADICTION = (5.0, 15.0)


@dataclass
class Dispersion:
    """Gives each row's spread, and the members' shape that goes with it."""

    #: For each class, the log odds of the dispersion of a usual row.
    levels: np.ndarray
    #: The power of a row's rarity in its factor, and the mean of that term.
    remoteness_slope: float
    usual_remoteness: float
    #: The weight of the members' dispersion in the factor, and its mean.
    member_weight: float = 0.0
    usual_members: float = 1.0
    #: The weight with which the members' dispersion is used as it is.
    posterior_weight: float = 0.0
    #: Votes may show that all odds are too high or too low by this factor.
    scale: float = 1.0

    #: The members are quantiles of a continuous distribution.
    is_continuous: ClassVar = True

    @property
    def reads_members(self) -> bool:
        return bool(self.member_weight or self.posterior_weight)

    def __call__(
        self, proba: np.ndarray, surprise: np.ndarray, members: np.ndarray | None
    ) -> np.ndarray:
        """Take corrected (class, row) probabilities, and the dispersion of the model's members."""
        factor = remoteness_term(surprise, self.remoteness_slope) / self.usual_remoteness
        if members is not None:
            factor += self.member_weight * (members / self.usual_members - factor)
        odds = np.exp(self.levels @ proba) * factor
        if members is not None and self.posterior_weight:
            dispersion = odds / (1 + odds)
            dispersion += self.posterior_weight * (members - dispersion)
            odds = dispersion / np.maximum(1 - dispersion, 1e-9)
        return np.asarray(np.sqrt(8 * (self.scale * odds).clip(LEAST_ODDS, MOST_ODDS)))

    def logit_deviation(self, spread: np.ndarray) -> np.ndarray:
        """Return the standard deviation of the difference between two classes' logits."""
        dispersion = np.minimum(_from_spread(spread), MOST_LOGIT_NORMAL)
        return np.asarray(np.sqrt(-4 * np.log1p(-2 * dispersion)))

    def kept(self, spread: np.ndarray) -> np.ndarray:
        """Return the weight of the logit-normal members. The vertices have the rest."""
        return np.asarray(np.minimum((1 - _from_spread(spread)) / (1 - MOST_LOGIT_NORMAL), 1))


class OwnMembers(NamedTuple):
    """What the model's own members say of some ordinary rows."""

    #: Their mean dispersion, in which a row counts by its uncertainty.
    dispersion: float
    #: Whether they are meant as draws from the distribution of the true probabilities.
    is_posterior: bool


def fit_dispersion(
    levels: np.ndarray,
    proba: np.ndarray,
    surprise: np.ndarray,
    members: OwnMembers | None,
    correction_weight: float,
    is_measured: bool,
) -> Dispersion:
    """Scale the rows' factors on held-out (class, row) probabilities, and weigh a posterior.

    Labels contradict a posterior as far as they had to correct its mean. A measured level
    contradicts one that is much narrower, but a level that was only assumed is no evidence.
    """
    uncertainty = gini(proba) + 1e-12
    usual = np.average(remoteness_term(surprise, REMOTENESS_SLOPE), weights=uncertainty)
    dispersion = Dispersion(np.log(levels / (1 - levels)), REMOTENESS_SLOPE, float(usual))
    if members is not None and 1e-12 < members.dispersion < MOST_TELLING:
        dispersion.member_weight, dispersion.usual_members = MEMBER_WEIGHT, members.dispersion
        if members.is_posterior:
            level = np.average(levels @ proba, weights=uncertainty) if is_measured else 0.0
            agreement = np.interp(level / members.dispersion, CONTRADICTION, [1, 0])
            dispersion.posterior_weight = float((1 - correction_weight) * agreement)
    return dispersion


def member_dispersion(hellinger: np.ndarray, largest: np.ndarray, usual: float) -> np.ndarray:
    """Take members' `hellinger_variance`. Return `usual` where all are certain of one class."""
    return np.asarray(np.minimum((hellinger + 1e-9 * usual) / (largest + 1e-9), 1))


def gini(proba: np.ndarray) -> np.ndarray:
    """Return the Brier score that (class, row) probabilities expect of themselves."""
    return np.asarray(np.maximum(1 - np.einsum("kr,kr->r", proba, proba), 0))


def remoteness_term(surprise: np.ndarray, slope: float) -> np.ndarray:
    return np.asarray(np.exp(slope * np.minimum(surprise, MOST_SURPRISE)))


def _from_spread(spread: np.ndarray) -> np.ndarray:
    return np.asarray(spread * spread / (spread * spread + 8))
