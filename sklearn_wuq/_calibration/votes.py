"""Learning from several labels for each row, by the Dirichlet-multinomial likelihood.

One label for each row cannot tell noise from errors that vary from row to row. Votes can: they
agree more than chance explains where the true probabilities differ from the predicted ones. A
likelihood stays valid if a row's number of votes depends on its earlier votes, as when a
disagreement is sent to more annotators. Moments of the vote shares do not.

What the labels of a repeated row say about that row, should it come again.

Repeats may be popular items or accidents. Either way the audit speaks of new rows, and a row that
does come again has its earlier labels as evidence besides.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import digamma, expit, gammaln, softmax

from sklearn_wuq._calibration.dispersion import Dispersion, SpreadMembers, gini, remoteness_term
from sklearn_wuq._calibration.labels import RowLabels
from sklearn_wuq._utils.containers import column_names
from sklearn_wuq._utils.hashing import find_rows, hash_rows
from sklearn_wuq._utils.splitting import Sample
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Table


def independent_votes(labels: RowLabels, proba: np.ndarray) -> tuple[RowLabels, np.ndarray]:
    """Return labels and weights that may be fitted as if all votes were independent.

    This is the E-step for a Dirichlet-multinomial around (class, row) `proba`: a vote counts by
    the chance that it is a new draw from `proba`, and not a repeat of an earlier vote.
    """
    votes = labels.shares.T * labels.counts

    def misfit(log_odds: float) -> float:
        return float(-log_likelihood(votes, proba, expit(log_odds)).sum())

    correlation = expit(minimize_scalar(misfit, bounds=(-12, 6), options={"xatol": 0.01}).x)
    prior = (1 / correlation - 1) * (proba + 1e-6)
    draws = prior * (digamma(prior + votes) - digamma(prior))
    weights = labels.weights / labels.weights.max()
    weights *= weights.sum() / (weights @ weights) * draws.sum(axis=0)
    # In all, they are worth what correlated votes are.
    weights *= (labels.counts / (1 + (labels.counts - 1).clip(0) * correlation)).sum() / draws.sum()
    return labels._replace(shares=(draws / draws.sum(axis=0)).T), weights


def learn_from_votes(
    dispersion: Dispersion,
    proba: np.ndarray,
    surprise: np.ndarray,
    members: np.ndarray | None,
    votes: np.ndarray,
    ranks: np.ndarray,
) -> tuple[Dispersion, bool]:
    """Return the dispersion's posterior mode given (class, row) votes, and if they decided it.

    A priori the spread may be off by a factor of e, the slope in the remoteness by all that it
    is, and the weight of the members by a third.
    """
    uncertainty = gini(proba) + 1e-12

    def moved(steps: np.ndarray) -> Dispersion:
        slope = dispersion.remoteness_slope * (1 + steps[1])
        return replace(
            dispersion,
            scale=float(np.exp(2 * steps[0])),
            remoteness_slope=slope,
            usual_remoteness=np.average(remoteness_term(surprise, slope), weights=uncertainty),
            member_weight=float(np.clip(dispersion.member_weight + steps[2] / 3, 0, 1))
            * dispersion.reads_members,
        )

    def energy(steps: np.ndarray) -> float:
        candidate = moved(steps)
        correlation = correlation_of(candidate, proba, candidate(proba, surprise, members), ranks)
        return float(steps @ steps / 2 - log_likelihood(votes, proba, correlation).sum())

    # Where the dispersion is at a bound, a small step changes nothing.
    start = min((np.r_[step, 0.0, 0.0] for step in (0, -1, -2, 1, 2)), key=energy)
    mode = minimize(energy, start, bounds=[(-5, 5)] * 3, options={"ftol": 1e-6})
    # The prior gives the level a curvature of 1, so the votes outweigh it from 2.
    curvature = energy(mode.x + np.eye(3)[0]) + energy(mode.x - np.eye(3)[0]) - 2 * mode.fun
    return moved(mode.x), bool(curvature > 2)


def correlation_of(
    dispersion: Dispersion, proba: np.ndarray, spread: np.ndarray, ranks: np.ndarray
) -> np.ndarray:
    """Return the correlation between two votes of a row that this spread stands for."""
    members = SpreadMembers(proba.T, dispersion.logit_deviation(spread), ranks)
    variance = members.average(np.square(members.values - proba[..., None])).sum(axis=0)
    correlation = 1 - dispersion.kept(spread) * (1 - variance / (gini(proba) + 1e-12))
    return np.asarray(np.clip(correlation, 1e-7, 0.999))


def log_likelihood(votes: np.ndarray, proba: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """Return that of each row's votes, under a Dirichlet around its (class, row) probabilities."""
    strength = 1 / correlation - 1
    prior = strength * (proba + 1e-6)
    each = (gammaln(prior + votes) - gammaln(prior)).sum(axis=0)
    total = prior.sum(axis=0)
    return np.asarray(each - gammaln(total + votes.sum(axis=0)) + gammaln(total))


@stored
@dataclass
class RepeatedRows:
    """The belief about each row that occurred more than once, by hash."""

    names: list[Any] | None
    hashes: np.ndarray
    #: Shape (row, class).
    proba: np.ndarray
    #: What its labels add to the precision of a row's logits.
    information: np.ndarray

    def update(self, X: Table, codes: np.ndarray) -> np.ndarray:
        """Put these beliefs into an audit's codes. Return a mask of the rows that have one."""
        is_known, places = find_rows(self.hashes, X, self.names)
        codes[is_known, :-1] = self.proba[places]
        codes[is_known, -1] = (codes[is_known, -1] ** -2 + self.information[places]) ** -0.5
        return is_known


def fit_repeats(sample: Sample, labels: RowLabels, proba: np.ndarray) -> RepeatedRows | None:
    """Update the held-out `proba` of repeated rows with their labels, by Bayes' rule.

    The prior's strength is learnt from how far a row's labels agree beyond what it explains.
    """
    if sample.votes is not None or not (labels.counts > 1).any():
        return None
    hashes = hash_rows(sample.take(labels.rows), 0)
    rows = np.flatnonzero(labels.counts > 1)
    rows = rows[hashes[rows].argsort()]
    # Where some classes were thinned out and weighted up, a light label says little of the others.
    weights = np.bincount(sample.units, sample.weights)[sample.units[labels.rows[rows]]]
    sizes = weights / np.average(sample.weights, weights=sample.weights)
    sizes = np.minimum(sizes, labels.counts[rows])
    counts, prior = labels.shares[rows].T * sizes, proba[rows].T
    correlations = expit(np.arange(-9, 7, 0.5))
    likelihoods = [log_likelihood(counts, prior, each).sum() for each in correlations]
    strength = 1 / (softmax(likelihoods) @ correlations) - 1
    posterior = (strength * prior + counts) / (strength + sizes)
    information = sizes * (1 - (posterior**2).sum(axis=0)) / 2
    return RepeatedRows(column_names(sample.X), hashes[rows], posterior.T, information)
