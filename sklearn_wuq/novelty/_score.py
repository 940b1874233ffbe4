"""The novelty score of a row, and how likely it is to be of no known class."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import entr, expit

from sklearn_wuq._encoding._encoder import Encoded
from sklearn_wuq.audit._labels import Labels
from sklearn_wuq.audit._regression import Problem, posterior_mode
from sklearn_wuq.novelty._ignorance import Ignorance
from sklearn_wuq.novelty._inert import InertColumns
from sklearn_wuq.novelty._rarity import Rarity, fit_rarity
from sklearn_wuq.novelty._remoteness import Remoteness
from sklearn_wuq.novelty._swaps import Swaps
from sklearn_wuq.novelty._tail import REMOTE, Tail, fit_tail

# Something of the model always remains, so that the likeliest class never changes.
LARGEST_SHARE = 0.999
# So much of a guessed share is dropped, which leaves nearly all rows as they are.
SLIGHT = 0.01
# Without out-of-scope labels, ignorance adds at most this share to ordinary rows' chance of error.
MOST_ADDED = 0.04
# The weight of doubt beside remoteness, each standardised. Doubt alone also marks noise.
DOUBT_WEIGHT = 2 / 3
# The same for words. A text's few words are mostly chance, so its remoteness says little of its
# topic, and any more weight on it finds related topics worse than the model's probabilities do.
DOUBT_WEIGHT_FOR_WORDS = 10.0


@dataclass
class Novelty:
    """Ranks rows, and gives each the share of belief that goes to ignorance."""

    remoteness: Remoteness
    swaps: Swaps
    #: The score is these weights times remoteness and doubt.
    weights: np.ndarray
    tail: Tail
    #: The log odds that a row of no surprise is of no known class. They rise with the surprise.
    prior: float
    #: Slopes for surprise and doubt, and an offset: the log odds that out-of-scope labels gave.
    out_of_scope: np.ndarray | None
    #: From 0 to 1 for each class: how free of noise its labels are.
    cleanness: np.ndarray
    #: What odd cells add to the score. Without it, a row that has one scores 1.
    rarity: Rarity | None = None
    inert: InertColumns | None = None

    def score(self, remoteness: np.ndarray, proba: np.ndarray, encoded: Encoded) -> np.ndarray:
        """Return the share of ordinary rows that look more familiar."""
        surprise = self.surprise(remoteness, proba)
        if self.rarity is None:
            return np.where(encoded.is_odd.any(axis=1), 1.0, -np.expm1(-surprise))
        return np.asarray(-np.expm1(-self.rarity(surprise, encoded)))

    def surprise(self, remoteness: np.ndarray, proba: np.ndarray) -> np.ndarray:
        """Return how rare a row's remoteness and doubt are together."""
        return self.tail(self.weights @ [remoteness, _doubt(proba)])

    def guessed_shares(
        self, surprise: np.ndarray, encoded: Encoded, guesses: np.ndarray
    ) -> np.ndarray:
        """Return the share of belief that goes to even odds because a row is remote.

        It must be so in the columns that the model goes by.
        """
        shares = self._share(surprise)
        if self.inert is not None and len(rows := np.flatnonzero(shares)):
            rest = self.remoteness(self.inert.neutralised(encoded.take(rows)), guesses[rows])
            again = 0 if self.inert.leaves_nothing else self._share(self.remoteness.tail(rest))
            shares[rows] = np.minimum(shares[rows], again)
        return shares

    def are_mostly_odd(self, is_odd: np.ndarray) -> np.ndarray:
        """Tell from a (row, column) mask whether most columns that the model goes by are odd."""
        if self.inert is None:
            return np.asarray(is_odd.mean(axis=1) > 0.5)
        return self.inert.are_mostly_odd(is_odd)

    def ignorance(self, shares: np.ndarray, surprise: np.ndarray, proba: np.ndarray) -> Ignorance:
        """Return what goes to the vertices: the guessed `shares`, or more if labels say so.

        In clean classes, the doubt about the remotest twentieth of the rows is ignorance too,
        which leaves their mean as it is.
        """
        if self.out_of_scope is not None:
            shares = _within(np.maximum(shares, self._learnt_shares(surprise, proba)))
        unfamiliar = proba @ self.cleanness * _within(surprise - REMOTE)
        return Ignorance(shares, (1 - shares) * (1 - unfamiliar))

    def _share(self, surprise: np.ndarray) -> np.ndarray:
        return _within((expit(surprise + self.prior) - SLIGHT) / (1 - SLIGHT))

    def _learnt_shares(self, surprise: np.ndarray, proba: np.ndarray) -> np.ndarray:
        assert self.out_of_scope is not None
        chance = expit(self.out_of_scope[:2] @ [surprise, _doubt(proba)] + self.out_of_scope[2])
        # Every answer to such a row is wrong, but even odds count only most of that.
        return np.asarray(chance / (1 - 1 / proba.shape[1]))


def fit_novelty(
    remoteness: Remoteness,
    swaps: Swaps,
    held_out: np.ndarray,
    proba: np.ndarray,
    labels: Labels,
    doubt_weight: float,
    spares_ordinary: bool,
) -> Novelty:
    """Learn from some rows, of which a few may be under labels that the model does not know.

    `held_out` is the remoteness that they would have if new.
    """
    ordinary, known = labels.known()
    terms = np.array([held_out, _doubt(proba)])[:, ordinary]
    weights = np.array([1, doubt_weight]) / max(doubt_weight, 1) / (terms.std(axis=1) + 0.01)

    # After n rows of known classes, one of another has the chance 1 / (n + 2). Such rows are taken
    # to be spread evenly over all levels of surprise, which gives a row the share t / (t + tail).
    error = 1 - proba[ordinary].max(axis=1).mean()
    chance = min(1 / (len(known.counts) + 2), MOST_ADDED * error * (not spares_ordinary)) + 1e-6
    prior = brentq(lambda log_t: np.exp(log_t) * np.logaddexp(0, -log_t) - chance, -30, 30)

    out_of_scope = None
    if (foreign := labels.shares[:, -1]).any():
        by_class = np.array([remoteness.tail(held_out), _doubt(proba)])[:, None] * [[0], [1]]
        counts = np.array([1 - foreign, foreign]) * labels.weights / labels.weights.mean()
        mean, deviation = np.array([1, 0, 0, prior]), np.array([1, 1, 0.01, 10])
        coef, _ = posterior_mode(Problem(by_class, counts), mean, deviation, mean)
        out_of_scope = np.r_[coef[:2], coef[3] - coef[2]]
    tail, cleanness = fit_tail(weights @ terms), _cleanness(proba[ordinary])
    return Novelty(remoteness, swaps, weights, tail, prior, out_of_scope, cleanness)


def with_odd_cells(
    novelty: Novelty, encoded: Encoded, held_out: np.ndarray, proba: np.ndarray, labels: Labels
) -> Novelty:
    """Make the score allow for the odd cells that the same rows would have if new."""
    ordinary, _ = labels.known()
    surprise = novelty.surprise(held_out[ordinary], proba[ordinary])
    return replace(novelty, rarity=fit_rarity(surprise, encoded, ordinary))


def _cleanness(proba: np.ndarray) -> np.ndarray:
    """A class is clean if the model leaves a twentieth of a guess's errors, and not at a fifth."""
    sizes = proba.sum(axis=0) + 1
    errors = ((proba * (1 - proba)).sum(axis=0) + 1) / sizes
    return np.asarray(np.interp(errors / (1 - sizes / sizes.sum()), [0.05, 0.2], [1, 0]))


def _within(shares: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(shares, 0), LARGEST_SHARE)


def _doubt(proba: np.ndarray) -> np.ndarray:
    """Return the log entropy, with a floor so that all sure rows count alike."""
    return np.asarray(np.log(0.1 + entr(proba).sum(axis=1)))
