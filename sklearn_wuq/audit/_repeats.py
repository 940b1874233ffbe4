"""What the labels of a repeated row say about that row, should it come again.

Repeats may be popular items or accidents. Either way the audit speaks of new rows, and a row that
does come again has its earlier labels as evidence besides.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from sklearn_wuq._fitting._splitting import Sample
from sklearn_wuq._tables._frames import column_names
from sklearn_wuq._tables._hashing import find_rows, hash_rows
from sklearn_wuq.audit._labels import Labels
from sklearn_wuq.audit._votes import log_likelihood


@dataclass
class Repeats:
    """The belief about each row that occurred more than once, by hash."""

    names: list[Any] | None
    hashes: np.ndarray
    #: Shape (row, class).
    proba: np.ndarray
    #: What its labels add to the precision of a row's logits.
    information: np.ndarray

    def update(self, X: Any, codes: np.ndarray) -> np.ndarray:
        """Put these beliefs into an audit's codes. Return a mask of the rows that have one."""
        is_known, places = find_rows(self.hashes, X, self.names)
        codes[is_known, :-1] = self.proba[places]
        codes[is_known, -1] = (codes[is_known, -1] ** -2 + self.information[places]) ** -0.5
        return is_known


def fit_repeats(sample: Sample, labels: Labels, proba: np.ndarray) -> Repeats | None:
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
    return Repeats(column_names(sample.X), hashes[rows], posterior.T, information)
