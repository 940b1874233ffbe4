"""What novelty does to a distribution: it moves belief onto the vertices of the simplex.

A vertex says that some class is certain. Belief that is split between vertices is pure ignorance:
it has no aleatoric uncertainty, and as much epistemic uncertainty as its mean allows.

What odd cells add to the novelty score, on data whose ordinary rows have some too.

The novelty score of a row, and how likely it is to be of no known class.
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
from sklearn_wuq._novelty.remoteness import REMOTE, Remoteness, TailProbability, fit_tail
from sklearn_wuq._utils.profile import find_gaps
from sklearn_wuq._utils.storage import stored
from sklearn_wuq.distributions import Dirichlet, Distribution, Empirical
from sklearn_wuq.distributions._empirical import Deferred
from sklearn_wuq.distributions._members import WithVertices

# The surprise of a kind of cell that no ordinary row has. It makes the score 1.
UNHEARD_OF = 100.0

# Something of the model always remains, so that the likeliest class never changes.
LARGEST_SHARE = 0.999
# So much of a guessed share is dropped, which leaves nearly all rows as they are.
SLIGHT = 0.01
# Without out-of-scope labels, ignorance adds at most this share to ordinary rows' chance of error.
MOST_ADDED = 0.04
# The weight of doubt beside remoteness, each standardised. Doubt alone also marks noise.
ENTROPY_WEIGHT = 2 / 3
# The same for words. A text's few words are mostly chance, so its remoteness says little of its
# topic, and any more weight on it finds related topics worse than the model's probabilities do.
ENTROPY_WEIGHT_FOR_WORDS = 10.0


def with_ignorance(distribution: Distribution, share: np.ndarray, kept: np.ndarray) -> Distribution:
    """Move each row's mean by a `share` towards even odds, which keeps the likeliest class.

    The members keep the share `kept` of the belief, which must be positive and at most the rest.
    The vertices make up the mean. Both shares are columns.
    """
    rows = distribution._summary()
    mean = (1 - share) * rows.mean() + share / len(distribution.classes)
    if isinstance(distribution, Empirical):
        return Deferred(WithVertices(rows, kept, mean), distribution.classes)
    # A Dirichlet stays one: the mixture's mean, at a concentration that falls to 0 likewise.
    total = rows.alpha.sum(axis=1, keepdims=True)
    return Dirichlet(mean * total * kept / (1 + (1 - kept) * total), classes=distribution.classes)


class Ignorance(NamedTuple):
    """What the vertices get of each row's belief."""

    #: The share that goes to them in equal parts, and the share that the members keep.
    shares: np.ndarray
    kept: np.ndarray

    def parts(self, part: LazyDistribution, same_members: bool) -> list[LazyDistribution]:
        """Return the rows of a part with their ignorance. Only those that have any pay for it."""

        def expand(rows: np.ndarray) -> Distribution:
            distribution = part.expand(part.codes[rows])
            return with_ignorance(distribution, self.shares[rows, None], self.kept[rows, None])

        rows = np.flatnonzero((self.kept < 1) | same_members)
        if 2 * len(rows) >= len(self.kept):  # A second pass would cost more than it saves.
            return [LazyDistribution(np.arange(len(self.kept)), expand, part.width, part.rows)]
        places = rows if part.rows is None else part.rows[rows]
        return [part, LazyDistribution(rows, expand, part.width, places)] if len(rows) else [part]


@stored
@dataclass
class CellRarity:
    """Adds the surprise of a row's odd cells to that of the rest, and ranks the sum."""

    #: For each kind of odd cell, minus the log of the share of ordinary rows that have one.
    surprises: np.ndarray
    tail: TailProbability

    def __call__(self, surprise: np.ndarray, encoded: EncodedRows) -> np.ndarray:
        rows, total = np.flatnonzero(encoded.is_odd.any(axis=1)), surprise.copy()
        total[rows] += _count_kinds(encoded, rows) @ self.surprises
        return self.tail(total)


def fit_rarity(surprise: np.ndarray, encoded: EncodedRows, rows: np.ndarray) -> CellRarity | None:
    """Learn from ordinary rows, encoded as if they were new. None, if none has an odd cell."""
    counts = _count_kinds(encoded, rows)
    if not counts.any():
        return None
    shares = (counts > 0).mean(axis=0)
    surprises = np.where(shares > 0, -np.log(shares + 1e-300), UNHEARD_OF)
    return CellRarity(surprises, fit_tail(surprise + counts @ surprises))


def _count_kinds(encoded: EncodedRows, rows: np.ndarray) -> np.ndarray:
    """Count each row's odd cells by kind: gaps, far numbers, and each other column's new values."""
    cells, is_odd = encoded.cells, encoded.is_odd[rows]
    is_gap = np.zeros_like(is_odd)
    gaps = find_gaps(cells.take(rows))
    is_gap[:, : gaps.shape[1]] = gaps
    far, new = np.hsplit(is_odd & ~is_gap, [cells.numbers.shape[1]])
    return np.column_stack([(is_odd & is_gap).sum(axis=1), far.sum(axis=1), new])


@stored
@dataclass
class Novelty:
    """Ranks rows, and gives each the share of belief that goes to ignorance."""

    remoteness: Remoteness
    swaps: Swaps
    #: The score is these weights times remoteness and doubt.
    weights: np.ndarray
    tail: TailProbability
    #: The log odds that a row of no surprise is of no known class. They rise with the surprise.
    prior: float
    #: Slopes for surprise and doubt, and an offset: the log odds that out-of-scope labels gave.
    out_of_scope: np.ndarray | None
    #: From 0 to 1 for each class: how free of noise its labels are.
    cleanness: np.ndarray
    #: What odd cells add to the score. Without it, a row that has one scores 1.
    rarity: CellRarity | None = None
    inert: InertColumns | None = None

    def score(self, remoteness: np.ndarray, proba: np.ndarray, encoded: EncodedRows) -> np.ndarray:
        """Return the share of ordinary rows that look more familiar."""
        surprise = self.surprise(remoteness, proba)
        if self.rarity is None:
            return np.where(encoded.is_odd.any(axis=1), 1.0, -np.expm1(-surprise))
        return np.asarray(-np.expm1(-self.rarity(surprise, encoded)))

    def surprise(self, remoteness: np.ndarray, proba: np.ndarray) -> np.ndarray:
        """Return how rare a row's remoteness and doubt are together."""
        return self.tail(self.weights @ [remoteness, _log_entropy(proba)])

    def guessed_shares(
        self, surprise: np.ndarray, encoded: EncodedRows, guesses: np.ndarray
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
        chance = expit(
            self.out_of_scope[:2] @ [surprise, _log_entropy(proba)] + self.out_of_scope[2]
        )
        # Every answer to such a row is wrong, but even odds count only most of that.
        return np.asarray(chance / (1 - 1 / proba.shape[1]))


def fit_novelty(
    remoteness: Remoteness,
    swaps: Swaps,
    held_out: np.ndarray,
    proba: np.ndarray,
    labels: RowLabels,
    doubt_weight: float,
    spares_ordinary: bool,
) -> Novelty:
    """Learn from some rows, of which a few may be under labels that the model does not know.

    `held_out` is the remoteness that they would have if new.
    """
    ordinary, known = labels.known()
    terms = np.array([held_out, _log_entropy(proba)])[:, ordinary]
    weights = np.array([1, doubt_weight]) / max(doubt_weight, 1) / (terms.std(axis=1) + 0.01)

    # After n rows of known classes, one of another has the chance 1 / (n + 2). Such rows are taken
    # to be spread evenly over all levels of surprise, which gives a row the share t / (t + tail).
    error = 1 - proba[ordinary].max(axis=1).mean()
    chance = min(1 / (len(known.counts) + 2), MOST_ADDED * error * (not spares_ordinary)) + 1e-6
    prior = brentq(lambda log_t: np.exp(log_t) * np.logaddexp(0, -log_t) - chance, -30, 30)

    out_of_scope = None
    if (foreign := labels.shares[:, -1]).any():
        by_class = np.array([remoteness.tail(held_out), _log_entropy(proba)])[:, None] * [[0], [1]]
        counts = np.array([1 - foreign, foreign]) * labels.weights / labels.weights.mean()
        mean, deviation = np.array([1, 0, 0, prior]), np.array([1, 1, 0.01, 10])
        coef, _ = posterior_mode(RegressionData(by_class, counts), mean, deviation, mean)
        out_of_scope = np.r_[coef[:2], coef[3] - coef[2]]
    tail, cleanness = fit_tail(weights @ terms), _cleanness(proba[ordinary])
    return Novelty(remoteness, swaps, weights, tail, prior, out_of_scope, cleanness)


def with_odd_cells(
    novelty: Novelty,
    encoded: EncodedRows,
    held_out: np.ndarray,
    proba: np.ndarray,
    labels: RowLabels,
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


def _log_entropy(proba: np.ndarray) -> np.ndarray:
    """Return the log entropy, with a floor so that all sure rows count alike."""
    return np.asarray(np.log(0.1 + entr(proba).sum(axis=1)))
