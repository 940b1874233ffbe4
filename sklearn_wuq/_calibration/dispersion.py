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

Members with a given mean, and a given spread of their logits.
"""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import ndtri

from sklearn_wuq._utils.lazy import lazy
from sklearn_wuq._utils.storage import stored
from sklearn_wuq.distributions._members import Members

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

# Time grows with the members. So many even quantiles give EU to within 5% of its limit.
DEFAULT_MEMBERS = 16


@stored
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


def draw_ranks(n_classes: int, n_members: int | None, rng: np.random.RandomState) -> np.ndarray:
    """Return which normal quantile each (class, member) gets, with little correlation."""
    ranks = np.arange(n_members or DEFAULT_MEMBERS)
    if n_classes == 2:
        return np.array([ranks[::-1], ranks])
    tries = rng.uniform(size=(30, n_classes, len(ranks))).argsort(axis=2)
    noise = _quantiles(len(ranks))[tries]
    return np.asarray(tries[((noise @ noise.transpose(0, 2, 1)) ** 4).sum(axis=(1, 2)).argmin()])


class SpreadMembers(Members):
    """Logit-normal members whose mean is exactly `proba`, so the mean never has to make them.

    Two classes' logits differ with the standard deviation `spread`.
    """

    weights = None

    def __init__(self, proba: np.ndarray, spread: np.ndarray, ranks: np.ndarray) -> None:
        self.proba, self.spread, self.ranks = proba, spread, ranks

    @property
    def n_members(self) -> int:
        return int(self.ranks.shape[1])

    def take(self, rows: np.ndarray) -> Members:
        return SpreadMembers(self.proba[rows], self.spread[rows], self.ranks)

    def mean(self) -> np.ndarray:
        return self.proba

    @lazy
    def values(self) -> np.ndarray:
        """Noise drags the mean towards even odds; rescaling the classes brings it back.

        Rows lie along the last axis in memory, so that every sum is one of long vectors.
        """
        proba, (n_classes, n_members) = np.add(self.proba.T, 1e-30, order="C"), self.ranks.shape
        unit = 0.5 if n_classes == 2 else 0.5**0.5
        values = np.exp(unit * _quantiles(n_members)[:, None] * self.spread)[self.ranks]
        # The probit approximation starts close, and a step of Sinkhorn's scaling comes closer.
        factors = proba ** np.sqrt(1 + np.pi / 8 * self.spread**2)
        inverse = np.reciprocal(np.einsum("kr,kmr->mr", factors, values))
        factors = proba / np.einsum("kmr,mr->kr", values, inverse)
        values *= factors[:, None]
        values *= np.reciprocal(values.sum(axis=0))
        return with_mean(values.transpose(0, 2, 1), proba)

    def sorted_values(self, classes: slice) -> np.ndarray:
        is_in_order = len(self.ranks) == 2 and classes.start == -1
        return self.values[classes] if is_in_order else super().sorted_values(classes)


def with_mean(values: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Shift (class, row, member) values in place to a (class, row) mean.

    They are first shrunk as far as is needed to keep all of them positive.
    """
    found = np.einsum("krm->kr", values) / values.shape[2] + 1e-300
    kept = (mean / found).min(axis=0)
    values *= kept[:, None]
    values += np.maximum(mean - kept * found, 0)[..., None]
    return values


@cache
def _quantiles(n_members: int) -> np.ndarray:
    quantiles = ndtri((np.arange(n_members) + 0.5) / n_members)
    return np.asarray(quantiles / quantiles.std())
