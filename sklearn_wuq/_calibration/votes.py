"""A Dirichlet-multinomial model for rows that have several labels.

With one label for each row, noise cannot be told from errors of the model that vary from row to
row. With several it can: where the true probabilities differ from the predicted ones, a row's
labels agree more than multinomial sampling explains. The model for this overdispersion is

    true probabilities ~ Dirichlet(concentration * predicted probabilities)
    labels             ~ Multinomial(true probabilities),

in which two labels of a row have the correlation 1 / (1 + concentration). It is fitted by its
likelihood, which stays valid if a row's number of votes depends on its earlier votes, as when a
disagreement is sent to more annotators. Moments of the vote shares would be biased by that.

It has three uses:

- `independent_votes` is the E-step with which the correction is fitted to votes.
- `fit_dispersion_to_votes` finds the posterior mode of the dispersion's parameters.
- `fit_repeats` does a conjugate update for each row that occurred more than once. Repeats may be
  popular items or accidents. Either way the audit speaks of new rows, and a row that does come
  again has its earlier labels as evidence besides.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import digamma, expit, gammaln, softmax

from sklearn_wuq._calibration.dispersion import (
    Dispersion,
    LogitNormalMembers,
    gini,
    remoteness_factor,
)
from sklearn_wuq._calibration.labels import RowLabels
from sklearn_wuq._utils.containers import column_names
from sklearn_wuq._utils.hashing import find_rows, hash_rows
from sklearn_wuq._utils.splitting import Sample
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Table


@stored
@dataclass
class RepeatedRows:
    """The posterior of each row that occurred more than once during `fit`, stored by hash."""

    #: The names of the columns, if the rows were a frame.
    names: list[Any] | None
    #: The hashes of the rows, sorted.
    hashes: np.ndarray
    #: Shape (row, class): the posterior mean.
    proba: np.ndarray
    #: The Fisher information of each row's labels, which adds to the precision of its log odds.
    information: np.ndarray

    def update(self, X: Table, codes: np.ndarray) -> np.ndarray:
        """Overwrite the mean and narrow the spread of the rows of `X` that are on record.

        `codes` comes from `Audit.encode`, and is changed in place. Return a mask of those rows.
        """
        is_known, places = find_rows(self.hashes, X, self.names)
        codes[is_known, :-1] = self.proba[places]
        codes[is_known, -1] = (codes[is_known, -1] ** -2 + self.information[places]) ** -0.5
        return is_known


def independent_votes(labels: RowLabels, proba: np.ndarray) -> tuple[RowLabels, np.ndarray]:
    """Return labels and effective weights that may be fitted as if all votes were independent.

    This is the E-step for a Dirichlet-multinomial around the (class, row) `proba`. Seen as a Pólya
    urn, each vote is either a fresh draw from `proba` or a copy of an earlier vote for its row.
    Only fresh draws say anything about `proba`, so the votes are replaced by the expected number
    of those.
    """
    votes = labels.shares.T * labels.counts

    # One correlation for all rows, by maximum likelihood.
    def loss(log_odds: float) -> float:
        return float(-_log_likelihood(votes, proba, expit(log_odds)).sum())

    correlation = expit(minimize_scalar(loss, bounds=(-12, 6), options={"xatol": 0.01}).x)
    alpha = (1 / correlation - 1) * (proba + 1e-6)
    fresh_draws = alpha * (digamma(alpha + votes) - digamma(alpha))

    # A row counts by its fresh draws, and by its sample weight as scaled by Kish's formula. The
    # total is then set to what correlated votes are worth: their number over the design effect.
    weights = labels.weights / labels.weights.max()
    weights *= weights.sum() / (weights @ weights) * fresh_draws.sum(axis=0)
    design_effects = 1 + (labels.counts - 1).clip(0) * correlation
    weights *= (labels.counts / design_effects).sum() / fresh_draws.sum()
    return labels._replace(shares=(fresh_draws / fresh_draws.sum(axis=0)).T), weights


def fit_dispersion_to_votes(
    dispersion: Dispersion,
    proba: np.ndarray,
    surprise: np.ndarray,
    members: np.ndarray | None,
    votes: np.ndarray,
    ranks: np.ndarray,
) -> tuple[Dispersion, bool]:
    """Return the dispersion's posterior mode given votes, and whether they outweighed the prior.

    `proba` and `votes` are (class, row). The prior is normal, and centred on the given
    `dispersion`. Three parameters are free. One standard deviation is a factor of e in the spread,
    the whole of the slope in remoteness, and a third in the weight of the model's own members.
    """
    uncertainty = gini(proba) + 1e-12

    def shifted(shifts: np.ndarray) -> Dispersion:
        """Return the dispersion whose parameters are so many standard deviations from the prior."""
        slope = dispersion.remoteness_slope * (1 + shifts[1])
        member_weight = float(np.clip(dispersion.member_weight + shifts[2] / 3, 0, 1))
        return replace(
            dispersion,
            scale=float(np.exp(2 * shifts[0])),  # The odds go with the square of the spread.
            remoteness_slope=slope,
            usual_remoteness=np.average(remoteness_factor(surprise, slope), weights=uncertainty),
            member_weight=member_weight * dispersion.reads_members,
        )

    def loss(shifts: np.ndarray) -> float:
        """Return minus the log posterior, up to a constant."""
        candidate = shifted(shifts)
        spread = candidate(proba, surprise, members)
        correlation = _vote_correlation(candidate, proba, spread, ranks)
        return float(shifts @ shifts / 2 - _log_likelihood(votes, proba, correlation).sum())

    # The likelihood is flat where the dispersion is at a bound, so a coarse search comes first.
    start = min((np.r_[shift, 0.0, 0.0] for shift in (0, -1, -2, 1, 2)), key=loss)
    mode = minimize(loss, start, bounds=[(-5, 5)] * 3, options={"ftol": 1e-6})
    # The second difference along the scale is its posterior precision. The prior gives 1 of that,
    # so the votes outweigh it from 2.
    along_scale = np.eye(3)[0]
    precision = loss(mode.x + along_scale) + loss(mode.x - along_scale) - 2 * mode.fun
    return shifted(mode.x), bool(precision > 2)


def _vote_correlation(
    dispersion: Dispersion, proba: np.ndarray, spread: np.ndarray, ranks: np.ndarray
) -> np.ndarray:
    """Return the correlation between two votes of each row that its spread implies.

    It is the variance of the second-order distribution over the Gini impurity of its mean. So the
    likelihood is that of the Dirichlet with the same two moments. On the vertices, the ratio is 1.
    """
    members = LogitNormalMembers(proba.T, dispersion.logit_deviation(spread), ranks)
    variance = members.average(np.square(members.values - proba[..., None])).sum(axis=0)
    correlation = 1 - dispersion.kept(spread) * (1 - variance / (gini(proba) + 1e-12))
    return np.asarray(np.clip(correlation, 1e-7, 0.999))


def fit_repeats(sample: Sample, labels: RowLabels, proba: np.ndarray) -> RepeatedRows | None:
    """Update the held-out (row, class) `proba` of repeated rows with their labels, by Bayes' rule.

    The prior is a Dirichlet around `proba`. Its concentration is shared by all rows, and estimated
    from them by empirical Bayes. The result is None if no row is repeated, or if there are votes.
    """
    if sample.votes is not None or not (labels.counts > 1).any():
        return None
    hashes = hash_rows(sample.take(labels.rows), 0)
    rows = np.flatnonzero(labels.counts > 1)
    rows = rows[hashes[rows].argsort()]

    # Where some classes were thinned out and weighted up, a light label says little of the others.
    # So labels count by their weight relative to the weighted mean, and at most by their number.
    total_weights = np.bincount(sample.units, sample.weights)[sample.units[labels.rows[rows]]]
    n_labels = total_weights / np.average(sample.weights, weights=sample.weights)
    n_labels = np.minimum(n_labels, labels.counts[rows])
    counts = labels.shares[rows].T * n_labels
    prior_mean = proba[rows].T

    # Take the correlation's posterior mean, on a grid that is uniform in its log odds.
    correlations = expit(np.arange(-9, 7, 0.5))
    log_likelihoods = [_log_likelihood(counts, prior_mean, each).sum() for each in correlations]
    concentration = 1 / (softmax(log_likelihoods) @ correlations) - 1

    posterior_mean = (concentration * prior_mean + counts) / (concentration + n_labels)
    # For two classes, this is the binomial's n p (1 - p).
    information = n_labels * (1 - (posterior_mean**2).sum(axis=0)) / 2
    return RepeatedRows(column_names(sample.X), hashes[rows], posterior_mean.T, information)


def _log_likelihood(votes: np.ndarray, proba: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """Return each row's Dirichlet-multinomial log likelihood, without the multinomial coefficient.

    `votes` and `proba` are (class, row). The `correlation` is one number, or one for each row.
    """
    concentration = 1 / correlation - 1
    alpha = concentration * (proba + 1e-6)
    class_terms = (gammaln(alpha + votes) - gammaln(alpha)).sum(axis=0)
    total = alpha.sum(axis=0)
    return np.asarray(class_terms - gammaln(total + votes.sum(axis=0)) + gammaln(total))
