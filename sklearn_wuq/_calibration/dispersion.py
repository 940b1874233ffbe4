"""Each row's second-order distribution: a logit-normal with a given mean and dispersion.

The *dispersion* is the members' Hellinger variance, which is the summed variance of sqrt(p_k), as
a share of the largest value that their mean allows:

    u = (1 - sum_k (E sqrt(p_k))^2) / (1 - sum_k (E p_k)^2).

Unlike the plain variance, it hardly depends on the mean. Log odds with the standard deviation s
give u = (1 - exp(-s^2 / 4)) / 2 for a rare class, and nearly that at even odds. The audit passes it
on as the *spread*, sqrt(8 u / (1 - u)), which is s where u is small.

`Dispersion` is a multiplicative model for each row's odds u / (1 - u). They are the odds of its
classes' levels (see `level.py`), times a factor that averages 1 and grows with the row's remoteness
and with the dispersion of the model's own members. Where those members are a posterior that the
data do not contradict, their own dispersion is used as it is.

`LogitNormalMembers` represents the distribution by a Latin hypercube of normal quantiles, added to
the logits and adjusted so that the members have exactly the given mean.
"""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import ndtri

from sklearn_wuq._utils.lazy import lazy
from sklearn_wuq._utils.storage import stored
from sklearn_wuq.distributions._members import Members

# The largest dispersion that logit-normal members carry. Sixteen of them cannot show that a class
# of probability 0.01 may be certain, so what lies beyond goes to the vertices of the simplex.
MOST_LOGIT_NORMAL = 0.25
# Bounds on a row's odds, so that the members always differ, and always keep some weight.
LEAST_ODDS, MOST_ODDS = 1e-9, 99.0
# A row's odds grow as exp(REMOTENESS_SLOPE * surprise), so they double for a row that is 16 times
# as rare. The surprise is capped, which bounds that factor at about 150.
REMOTENESS_SLOPE, MOST_SURPRISE = 0.25, 20
# The odds of a uniform distribution over the probability of one of two classes. The level comes
# from labelled rows, so in a wide stretch without any, a row gets at least these.
UNIFORM_ODDS = 2 / 7
# The weight of the model's own members in a row's factor. Remoteness has the rest.
MEMBER_WEIGHT = 0.6
# The model's own members are ignored from this mean dispersion up. Members that are all but
# certain, as fully grown trees are, tell no more than their mean does.
MAX_USEFUL_DISPERSION = 0.9
# Ratios of the measured level to a posterior's dispersion. The posterior has its full weight up to
# the first, which three small copies can reach by chance, none from the second, and a part between.
CONTRADICTING_RATIOS = (5.0, 15.0)

# The number of members unless the user sets one. Time grows with it, and this many even quantiles
# give the epistemic uncertainty to within 5% of its limit.
DEFAULT_MEMBERS = 16


@stored
@dataclass
class Dispersion:
    """A fitted model of each row's spread, and the shape of the members that goes with a spread."""

    #: For each class, the log odds of its level. A row averages them by its probabilities.
    levels: np.ndarray
    #: The slope in `remoteness_factor`, and that factor's mean over the held-out rows.
    remoteness_slope: float
    usual_remoteness: float
    #: The weight of the model's own members in a row's factor, and their mean dispersion.
    member_weight: float = 0.0
    usual_members: float = 1.0
    #: The weight with which the dispersion of the model's own members is used as it is.
    posterior_weight: float = 0.0
    #: A multiplier of all odds. It differs from 1 only if it was fitted to votes.
    scale: float = 1.0

    #: The members are quantiles of a continuous distribution. Only the stand-in for an audit that
    #: was stored in an older format says otherwise.
    is_continuous: ClassVar = True

    @property
    def reads_members(self) -> bool:
        """Whether the spread depends on the model's own members."""
        return bool(self.member_weight or self.posterior_weight)

    def __call__(
        self,
        proba: np.ndarray,
        surprise: np.ndarray,
        own_dispersion: np.ndarray | None,
        depth: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return each row's spread, given its corrected (class, row) probabilities.

        `own_dispersion` is that of the model's own members for each row, if those are read.
        `depth`, from 0 to 1, says how far each row is inside a stretch that has no labelled rows.
        """
        factor = remoteness_factor(surprise, self.remoteness_slope) / self.usual_remoteness
        if own_dispersion is not None:
            factor += self.member_weight * (own_dispersion / self.usual_members - factor)
        odds = np.exp(self.levels @ proba) * factor
        if depth is not None:
            odds = np.maximum(odds, depth * UNIFORM_ODDS)
        if own_dispersion is not None and self.posterior_weight:
            dispersion = odds / (1 + odds)
            dispersion += self.posterior_weight * (own_dispersion - dispersion)
            odds = dispersion / np.maximum(1 - dispersion, 1e-9)
        return np.asarray(np.sqrt(8 * (self.scale * odds).clip(LEAST_ODDS, MOST_ODDS)))

    def logit_deviation(self, spread: np.ndarray) -> np.ndarray:
        """Return the standard deviation s of the members' log odds between two classes.

        This inverts u = (1 - exp(-s^2 / 4)) / 2, for the part of u that the members carry.
        """
        dispersion = np.minimum(_dispersion_of(spread), MOST_LOGIT_NORMAL)
        return np.asarray(np.sqrt(-4 * np.log1p(-2 * dispersion)))

    def kept(self, spread: np.ndarray) -> np.ndarray:
        """Return the total weight of the logit-normal members.

        The rest goes to the vertices, whose dispersion is 1. The weight is such that the weighted
        mean of the two dispersions is the row's.
        """
        return np.asarray(np.minimum((1 - _dispersion_of(spread)) / (1 - MOST_LOGIT_NORMAL), 1))


class MemberSummary(NamedTuple):
    """A summary of the model's own members on some held-out rows."""

    #: Their mean dispersion, in which a row counts in proportion to its uncertainty.
    dispersion: float
    #: Whether they are meant as draws from a posterior over the true probabilities.
    is_posterior: bool
    #: The number of rows that the model counted, over the independent labels that they are worth.
    #: It is measured and read only for a posterior.
    design_effect: float


class LogitNormalMembers(Members):
    """Equally weighted logit-normal members, which are computed only when they are needed.

    Their mean is exactly the (row, class) `proba`, so asking for the mean does not compute them.
    In each row, the log odds between two classes have the standard deviation `logit_deviation`.
    `ranks` comes from `draw_ranks`.
    """

    weights = None

    def __init__(self, proba: np.ndarray, logit_deviation: np.ndarray, ranks: np.ndarray) -> None:
        self.proba = proba
        self.logit_deviation = logit_deviation
        self.ranks = ranks

    @property
    def n_members(self) -> int:
        return int(self.ranks.shape[1])

    def take(self, rows: np.ndarray) -> Members:
        return LogitNormalMembers(self.proba[rows], self.logit_deviation[rows], self.ranks)

    def mean(self) -> np.ndarray:
        return self.proba

    @lazy
    def values(self) -> np.ndarray:
        """The members' probabilities, with the shape (class, row, member).

        Rows lie along the last axis in memory, so that every sum is one of long vectors.
        """
        proba = np.add(self.proba.T, 1e-30, order="C")
        n_classes, n_members = self.ranks.shape
        # The noise on the logits, exponentiated, as (class, member, row). Two classes get opposite
        # noise, so each needs half of the deviation. More get nearly independent noise, so each
        # needs half of the variance.
        per_class = 0.5 if n_classes == 2 else 0.5**0.5
        quantiles = _normal_quantiles(n_members)[:, None]
        values = np.exp(per_class * quantiles * self.logit_deviation)[self.ranks]

        # Noise drags the mean towards even odds, and a factor for each class brings it back. The
        # probit approximation starts close, and a step of Sinkhorn's scaling comes closer.
        factors = proba ** np.sqrt(1 + np.pi / 8 * self.logit_deviation**2)
        inverse_sums = np.reciprocal(np.einsum("kr,kmr->mr", factors, values))
        factors = proba / np.einsum("kmr,mr->kr", values, inverse_sums)
        values *= factors[:, None]
        values *= np.reciprocal(values.sum(axis=0))
        return with_mean(values.transpose(0, 2, 1), proba)

    def sorted_values(self, classes: slice) -> np.ndarray:
        # Of two classes, the second has its members in rising order already.
        is_in_order = len(self.ranks) == 2 and classes.start == -1
        return self.values[classes] if is_in_order else super().sorted_values(classes)


def fit_dispersion(
    levels: np.ndarray,
    proba: np.ndarray,
    surprise: np.ndarray,
    members: MemberSummary | None,
    correction_weight: float,
    is_measured: bool,
) -> Dispersion:
    """Scale the rows' factors to average 1, and decide how far to trust the model's posterior.

    `levels` holds each class's level, and `proba` the corrected (class, row) probabilities of the
    held-out rows. In averages, a row counts in proportion to its uncertainty.

    The labels contradict a posterior as far as they had to correct its mean. A level that
    `is_measured`, by the learning curve, also contradicts a posterior that is much narrower. A
    level that was only assumed is no evidence. A posterior takes its rows as independent and their
    weights as counts, so it is trusted the less, the further the design effect is from 1.
    """
    uncertainty = gini(proba) + 1e-12
    usual = np.average(remoteness_factor(surprise, REMOTENESS_SLOPE), weights=uncertainty)
    dispersion = Dispersion(np.log(levels / (1 - levels)), REMOTENESS_SLOPE, float(usual))
    if members is not None and 1e-12 < members.dispersion < MAX_USEFUL_DISPERSION:
        dispersion.member_weight = MEMBER_WEIGHT
        dispersion.usual_members = members.dispersion
        if members.is_posterior:
            level = np.average(levels @ proba, weights=uncertainty) if is_measured else 0.0
            agreement = np.interp(level / members.dispersion, CONTRADICTING_RATIOS, [1, 0])
            agreement *= min(members.design_effect, 1 / members.design_effect)
            dispersion.posterior_weight = float((1 - correction_weight) * agreement)
    return dispersion


def gini(proba: np.ndarray) -> np.ndarray:
    """Return the Gini impurity 1 - sum_k p_k^2 of (class, row) probabilities.

    It is their expected Brier score if they are right.
    """
    return np.asarray(np.maximum(1 - np.einsum("kr,kr->r", proba, proba), 0))


def remoteness_factor(surprise: np.ndarray, slope: float) -> np.ndarray:
    """Return the factor by which remoteness raises each row's odds, before it is normalised."""
    return np.asarray(np.exp(slope * np.minimum(surprise, MOST_SURPRISE)))


def member_dispersion(hellinger: np.ndarray, bound: np.ndarray, usual: float) -> np.ndarray:
    """Return each row's dispersion: its members' Hellinger variance over that variance's bound.

    Where all members are certain of the same class, the ratio is 0 / 0, and `usual` is returned.
    """
    return np.asarray(np.minimum((hellinger + 1e-9 * usual) / (bound + 1e-9), 1))


def _dispersion_of(spread: np.ndarray) -> np.ndarray:
    """Invert spread = sqrt(8 u / (1 - u))."""
    return np.asarray(spread * spread / (spread * spread + 8))


def draw_ranks(n_classes: int, n_members: int | None, rng: np.random.RandomState) -> np.ndarray:
    """Return a (class, member) Latin hypercube: each class gets every normal quantile once.

    Two classes get opposite orders. For more, the least correlated of 30 random designs is taken,
    as judged by the sum of the fourth powers of the correlations between classes.
    """
    ranks = np.arange(n_members or DEFAULT_MEMBERS)
    if n_classes == 2:
        return np.array([ranks[::-1], ranks])
    designs = rng.uniform(size=(30, n_classes, len(ranks))).argsort(axis=2)
    noise = _normal_quantiles(len(ranks))[designs]
    penalties = ((noise @ noise.transpose(0, 2, 1)) ** 4).sum(axis=(1, 2))
    return np.asarray(designs[penalties.argmin()])


@cache
def _normal_quantiles(n_members: int) -> np.ndarray:
    """Return normal quantiles at evenly spaced levels, rescaled to a variance of exactly 1."""
    quantiles = ndtri((np.arange(n_members) + 0.5) / n_members)
    return np.asarray(quantiles / quantiles.std())


def with_mean(values: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Give equally weighted (class, row, member) probabilities a (class, row) mean, in place.

    Each row's members are scaled down until no class's mean is too high, and then what each class
    lacks is added to all members. So no value becomes negative.
    """
    current_mean = np.einsum("krm->kr", values) / values.shape[2] + 1e-300
    shrinkage = (mean / current_mean).min(axis=0)
    values *= shrinkage[:, None]
    values += np.maximum(mean - shrinkage * current_mean, 0)[..., None]
    return values
