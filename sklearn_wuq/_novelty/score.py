"""The novelty score as an empirical p-value, and the posterior chance that a row is of a new class.

**The score** ranks rows. It is a weighted sum of a row's remoteness and the log entropy of its
probabilities, both standardised, and is reported as the share of ordinary rows with a lower sum:
1 minus the p-value. Each odd cell adds the surprise of its kind (`CellRarity`).

**The effect on the distribution** is to move belief onto the vertices of the simplex, where it
counts as ignorance. There are two cases.

- *The row may be of no known class.* That chance comes from Bayes' rule in a mixture of two kinds
  of row. The surprise s of ordinary rows has the density exp(-s). The prior odds of a new class,
  times the density of s in such a class, are taken to be a constant t. So the chance is
  t / (t + exp(-s)), and about that share of the belief goes to all vertices equally, which moves
  the mean towards even odds. If `fit` was given rows that are out of scope, a logistic regression
  on those may raise the share.
- *The row is remote, in a class whose labels are nearly free of noise.* Its uncertainty cannot then
  be noise. Belief moves to the vertices in proportion to the probabilities, so the mean stays.

Neither changes the likeliest class.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import entr, expit

from sklearn_wuq._calibration.labels import RowLabels
from sklearn_wuq._calibration.regression import RegressionData, posterior_mode
from sklearn_wuq._members.base import LazyDistribution
from sklearn_wuq._novelty.encoder import EncodedRows
from sklearn_wuq._novelty.odd_cells import InertColumns, Swaps
from sklearn_wuq._novelty.remoteness import REMOTE_SURPRISE, Remoteness, TailProbability, fit_tail
from sklearn_wuq._utils.profile import find_gaps
from sklearn_wuq._utils.storage import stored
from sklearn_wuq.distributions import Dirichlet, Distribution, Empirical
from sklearn_wuq.distributions._empirical import DeferredEmpirical
from sklearn_wuq.distributions._members import MembersWithVertices

# The weight of the log entropy in the score, where remoteness has the weight 1. It is the smaller,
# since entropy is also high on familiar rows with noisy labels.
ENTROPY_WEIGHT = 2 / 3
# The same for texts and word counts. A text's few words are mostly chance, so its remoteness says
# little of its topic. With any more weight on that, related topics are found worse than by the
# model's probabilities alone.
ENTROPY_WEIGHT_FOR_WORDS = 10.0
# The surprise of a kind of odd cell that no ordinary row has. It is large enough for a score of 1.
UNSEEN_KIND_SURPRISE = 100.0

# The largest share of belief that goes to the vertices. Something of the model always remains, so
# that the likeliest class never changes.
LARGEST_SHARE = 0.999
# This much is taken off the chance of a new class, which leaves nearly all rows as they are.
NEGLIGIBLE_SHARE = 0.01
# Without out-of-scope labels, the mean chance of a new class is at most this share of the model's
# error rate. That limits what the move to even odds adds to the uncertainty of ordinary rows.
MOST_ADDED_ERROR = 0.04
# A class's labels count as wholly clean up to the first share of the chance error rate, and as not
# clean at all from the second.
CLEAN_ERROR_RATIOS = (0.05, 0.2)


@stored
@dataclass
class CellRarity:
    """The part of the novelty score for odd cells, on data whose ordinary rows have some too.

    Surprises add up as those of independent events do, and the sum is ranked among ordinary rows.
    """

    #: For each kind of odd cell (see `_count_kinds`), minus the log of the share of ordinary rows
    #: that have one.
    surprises: np.ndarray
    #: Turns the sum into its own surprise.
    tail: TailProbability

    def __call__(self, surprise: np.ndarray, encoded: EncodedRows) -> np.ndarray:
        """Return each row's surprise with its odd cells, given its `Novelty.surprise` without."""
        rows = np.flatnonzero(encoded.is_odd.any(axis=1))
        total = surprise.copy()
        total[rows] += _count_kinds(encoded, rows) @ self.surprises
        return self.tail(total)


class Ignorance(NamedTuple):
    """How each row's belief is divided between its members and the vertices.

    What is in neither share goes to the vertices in proportion to the row's probabilities.
    """

    #: The share that goes to all vertices equally.
    shares: np.ndarray
    #: The share that the members keep.
    kept: np.ndarray

    def parts(self, part: LazyDistribution, same_members: bool) -> list[LazyDistribution]:
        """Apply this to the rows of a part of a batch. A later part replaces rows of an earlier.

        If few rows have any ignorance, only those get vertices, in a second part. With
        `same_members` all rows get them, so that all have the same number of members.
        """

        def expand(rows: np.ndarray) -> Distribution:
            distribution = part.expand(part.codes[rows])
            return with_ignorance(distribution, self.shares[rows, None], self.kept[rows, None])

        n_rows = len(self.kept)
        rows = np.flatnonzero((self.kept < 1) | same_members)
        if 2 * len(rows) >= n_rows:  # A second pass would cost more than it saves.
            return [LazyDistribution(np.arange(n_rows), expand, part.width, part.rows)]
        if not len(rows):
            return [part]
        places_in_batch = rows if part.rows is None else part.rows[rows]
        return [part, LazyDistribution(rows, expand, part.width, places_in_batch)]


@stored
@dataclass
class Novelty:
    """The fitted novelty model, which scores rows and says how much of their belief is ignorance.

    Where a method takes `surprise`, it is that of the remoteness alone: `remoteness.tail` gives it.
    """

    remoteness: Remoteness
    #: The cells that are imputed for odd ones.
    swaps: Swaps
    #: The weights of remoteness and of log entropy in the score, with their standardisation.
    weights: np.ndarray
    #: Turns that weighted sum into its surprise.
    tail: TailProbability
    #: log t: the log odds that a row with a surprise of 0 is of no known class.
    prior: float
    #: If out-of-scope rows were given, the logistic regression that tells them from the others: its
    #: slopes for surprise and for log entropy, and its intercept.
    out_of_scope: np.ndarray | None
    #: For each class, how free of noise its labels are, from 0 to 1.
    cleanness: np.ndarray
    #: What odd cells add to the score. If it is None, any row that has one scores 1.
    rarity: CellRarity | None = None
    inert: InertColumns | None = None

    def score(self, remoteness: np.ndarray, proba: np.ndarray, encoded: EncodedRows) -> np.ndarray:
        """Return each row's novelty score: the share of ordinary rows that look more familiar."""
        surprise = self.combined_surprise(remoteness, proba)
        if self.rarity is None:
            return np.where(encoded.is_odd.any(axis=1), 1.0, -np.expm1(-surprise))
        return np.asarray(-np.expm1(-self.rarity(surprise, encoded)))

    def combined_surprise(self, remoteness: np.ndarray, proba: np.ndarray) -> np.ndarray:
        """Return the surprise of the weighted sum of each row's remoteness and log entropy."""
        return self.tail(self.weights @ [remoteness, _log_entropy(proba)])

    def shares_from_prior(
        self, surprise: np.ndarray, encoded: EncodedRows, guesses: np.ndarray
    ) -> np.ndarray:
        """Return the share of each row's belief that goes to even odds because it is remote.

        It rests on the prior, and not on out-of-scope labels. If some columns are inert, it is
        found again without them, and the smaller one is taken.
        """
        shares = self._prior_shares(surprise)
        if self.inert is None:
            return shares
        rows = np.flatnonzero(shares)
        if len(rows):
            remoteness = self.remoteness(self.inert.neutralised(encoded.take(rows)), guesses[rows])
            if self.inert.leaves_nothing:
                shares[rows] = 0
            else:
                without_inert = self._prior_shares(self.remoteness.tail(remoteness))
                shares[rows] = np.minimum(shares[rows], without_inert)
        return shares

    def are_mostly_odd(self, is_odd: np.ndarray) -> np.ndarray:
        """Tell for each row of a (row, column) mask whether most columns that matter are odd."""
        if self.inert is None:
            return np.asarray(is_odd.mean(axis=1) > 0.5)
        return self.inert.are_mostly_odd(is_odd)

    def ignorance(self, shares: np.ndarray, surprise: np.ndarray, proba: np.ndarray) -> Ignorance:
        """Return all that goes to the vertices, given the `shares_from_prior`.

        The share for even odds is raised where out-of-scope labels call for more. The members keep

            (1 - share) * (1 - cleanness * clip(surprise - log 20, 0, 1)),

        where the classes' cleanness is averaged by the row's probabilities.
        """
        if self.out_of_scope is not None:
            shares = _clip_shares(np.maximum(shares, self._learnt_shares(surprise, proba)))
        unfamiliar = proba @ self.cleanness * _clip_shares(surprise - REMOTE_SURPRISE)
        return Ignorance(shares, (1 - shares) * (1 - unfamiliar))

    def _prior_shares(self, surprise: np.ndarray) -> np.ndarray:
        """Return the chance t / (t + exp(-surprise)) of a new class, less a negligible part."""
        return _clip_shares(
            (expit(surprise + self.prior) - NEGLIGIBLE_SHARE) / (1 - NEGLIGIBLE_SHARE)
        )

    def _learnt_shares(self, surprise: np.ndarray, proba: np.ndarray) -> np.ndarray:
        """Return the share for even odds that the regression on out-of-scope labels calls for."""
        assert self.out_of_scope is not None
        slopes, intercept = self.out_of_scope[:2], self.out_of_scope[2]
        chance = expit(slopes @ [surprise, _log_entropy(proba)] + intercept)
        # Every answer to such a row is wrong, but even odds claim an error rate of only 1 - 1 / K.
        return np.asarray(chance / (1 - 1 / proba.shape[1]))


def fit_novelty(
    remoteness: Remoteness,
    swaps: Swaps,
    held_out: np.ndarray,
    proba: np.ndarray,
    labels: RowLabels,
    entropy_weight: float,
    spares_ordinary: bool,
) -> Novelty:
    """Fit the novelty model to the held-out rows, of which some may be out of scope.

    `held_out` is their remoteness as if new, and `proba` their (row, class) probabilities. If
    `spares_ordinary` is true, the prior chance of a new class is made negligible. A model with
    monotonic constraints needs that, since a move to even odds could break them.
    """
    ordinary, known = labels.in_scope()
    terms = np.array([held_out, _log_entropy(proba)])[:, ordinary]
    weights = np.array([1, entropy_weight]) / max(entropy_weight, 1) / (terms.std(axis=1) + 0.01)

    prior = _prior_log_odds(proba[ordinary], len(known.counts), spares_ordinary)
    out_of_scope = None
    if labels.shares[:, -1].any():
        out_of_scope = _fit_out_of_scope(remoteness.tail(held_out), proba, labels, prior)
    tail = fit_tail(weights @ terms)
    cleanness = _cleanness(proba[ordinary])
    return Novelty(remoteness, swaps, weights, tail, prior, out_of_scope, cleanness)


def _log_entropy(proba: np.ndarray) -> np.ndarray:
    """Return each row's log entropy, with a floor so that all confident rows count alike."""
    return np.asarray(np.log(0.1 + entr(proba).sum(axis=1)))


def _prior_log_odds(proba: np.ndarray, n_rows: int, spares_ordinary: bool) -> float:
    """Return log t, such that ordinary rows get the right chance of a new class on average.

    After n rows of known classes, Laplace's rule of succession puts that chance at 1 / (n + 2). It
    is capped at a small share of the error rate that the (row, class) `proba` expect.

    An ordinary row's tail probability p is uniform, so its mean t / (t + p) is t log(1 + 1 / t).
    """
    error_rate = 1 - proba.max(axis=1).mean()
    cap = 0.0 if spares_ordinary else MOST_ADDED_ERROR * error_rate
    chance = min(1 / (n_rows + 2), cap) + 1e-6
    return brentq(lambda log_t: np.exp(log_t) * np.logaddexp(0, -log_t) - chance, -30, 30)


def _fit_out_of_scope(
    surprise: np.ndarray, proba: np.ndarray, labels: RowLabels, prior: float
) -> np.ndarray:
    """Fit a Bayesian logistic regression of being out of scope on surprise and log entropy.

    Return the two slopes and the intercept. The prior is centred on the rule without such labels,
    whose log odds are the surprise plus `prior`.
    """
    # It is written as a multinomial regression on the classes (in scope, out of scope). The first
    # class has terms of 0, and a narrow prior holds its offset at 0.
    terms = np.array([surprise, _log_entropy(proba)])[:, None] * [[0], [1]]
    shares = labels.shares[:, -1]
    counts = np.array([1 - shares, shares]) * labels.weights / labels.weights.mean()
    prior_mean, prior_deviation = np.array([1, 0, 0, prior]), np.array([1, 1, 0.01, 10])
    coef, _ = posterior_mode(RegressionData(terms, counts), prior_mean, prior_deviation, prior_mean)
    return np.r_[coef[:2], coef[3] - coef[2]]


def _cleanness(proba: np.ndarray) -> np.ndarray:
    """Return a weight for each class: 1 below 5% of the chance error rate, falling to 0 at 20%.

    A class's error rate is the chance that a label drawn from the (row, class) `proba` misses a row
    of that class. By chance, the label would be drawn from the base rates. Each class is given one
    more row, and one more error, so that a few lucky rows cannot make it clean.
    """
    sizes = proba.sum(axis=0) + 1
    error_rates = ((proba * (1 - proba)).sum(axis=0) + 1) / sizes
    chance_error_rates = 1 - sizes / sizes.sum()
    return np.asarray(np.interp(error_rates / chance_error_rates, CLEAN_ERROR_RATIOS, [1, 0]))


def with_cell_rarity(
    novelty: Novelty,
    encoded: EncodedRows,
    held_out: np.ndarray,
    proba: np.ndarray,
    labels: RowLabels,
) -> Novelty:
    """Return the novelty model with its `CellRarity`, if any ordinary row has an odd cell.

    The rows are those that `fit_novelty` was given, and `encoded` holds them as if new.
    """
    ordinary, _ = labels.in_scope()
    surprise = novelty.combined_surprise(held_out[ordinary], proba[ordinary])
    return replace(novelty, rarity=_fit_rarity(surprise, encoded, ordinary))


def _fit_rarity(surprise: np.ndarray, encoded: EncodedRows, rows: np.ndarray) -> CellRarity | None:
    """Find how rare each kind of odd cell is among some ordinary rows. None if they have none."""
    counts = _count_kinds(encoded, rows)
    if not counts.any():
        return None
    shares = (counts > 0).mean(axis=0)
    surprises = np.where(shares > 0, -np.log(shares + 1e-300), UNSEEN_KIND_SURPRISE)
    return CellRarity(surprises, fit_tail(surprise + counts @ surprises))


def _count_kinds(encoded: EncodedRows, rows: np.ndarray) -> np.ndarray:
    """Return (row, kind) counts of the odd cells of some rows.

    The first kind is gaps, and the second far numbers, each in any column. After those, each
    categorical column and each vocabulary is a kind of its own, for its new values.
    """
    cells, is_odd = encoded.cells, encoded.is_odd[rows]
    gaps = find_gaps(cells.take(rows))
    is_gap = np.zeros_like(is_odd)
    is_gap[:, : gaps.shape[1]] = gaps
    is_far, is_new = np.hsplit(is_odd & ~is_gap, [cells.numbers.shape[1]])
    return np.column_stack([(is_odd & is_gap).sum(axis=1), is_far.sum(axis=1), is_new])


def with_ignorance(distribution: Distribution, share: np.ndarray, kept: np.ndarray) -> Distribution:
    """Mix each row's distribution with the vertices of the simplex.

    The mean moves by the `share` towards even odds, which keeps the likeliest class. The members
    keep the weight `kept`, which must be positive and at most 1 - share. The vertices get the
    weights that make up the new mean. Both arguments have the shape (row, 1).
    """
    summary = distribution._summary()
    mean = (1 - share) * summary.mean() + share / len(distribution.classes)
    if isinstance(distribution, Empirical):
        return DeferredEmpirical(MembersWithVertices(summary, kept, mean), distribution.classes)
    # A Dirichlet stays one, with the mixture's mean. Its concentration falls to 0 with `kept`, such
    # that it has the mixture's variance if the mean has not moved.
    concentration = summary.alpha.sum(axis=1, keepdims=True)
    alpha = mean * concentration * kept / (1 + (1 - kept) * concentration)
    return Dirichlet(alpha, classes=distribution.classes)


def _clip_shares(shares: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(shares, 0), LARGEST_SHARE)
