"""What the labels of a repeated row say about that row, should it come again.

Repeats may be popular items or accidents. Either way the audit speaks of new rows, and a row that
does come again has its earlier labels as evidence besides.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax

from sklearn_wuq._fitting._splitting import Sample
from sklearn_wuq._tables._frames import column_names
from sklearn_wuq._tables._hashing import hash_rows
from sklearn_wuq.audit._labels import MOST_ROWS, Labels
from sklearn_wuq.audit._spread import log_likelihood


@dataclass
class Repeats:
    """Label counts for the rows that occurred more than once, by hash."""

    names: list[Any] | None
    hashes: np.ndarray
    #: Shape (row, class).
    counts: sparse.csr_array
    #: The number of labels that the audit's own belief is worth beside them.
    strength: float

    def update(self, X: Any, codes: np.ndarray) -> np.ndarray:
        """Apply Bayes' rule in place to an audit's codes. Return a mask of the known rows."""
        hashes = hash_rows(X, 0, names=self.names)
        places = np.minimum(self.hashes.searchsorted(hashes), len(self.hashes) - 1)
        is_known = self.hashes[places] == hashes
        if len(rows := np.flatnonzero(is_known)):
            counts = self.counts[places[rows]].toarray()
            n_labels = counts.sum(axis=1)
            proba = (self.strength * codes[rows, :-1] + counts) / (
                self.strength + n_labels[:, None]
            )
            information = n_labels * (1 - (proba * proba).sum(axis=1)) / 2
            codes[rows, :-1], codes[rows, -1] = proba, (codes[rows, -1] ** -2 + information) ** -0.5
        return np.asarray(is_known)


def fit_repeats(
    sample: Sample, positions: np.ndarray, labels: Labels, proba: np.ndarray
) -> Repeats | None:
    """Count the labels of repeated rows, and learn how far they agree beyond what `proba` explains.

    `positions` are those of the sample's labels among the classes. `proba` is held out, for the
    rows of `labels`.
    """
    if sample.votes is not None or not len(rows := np.flatnonzero(labels.counts > 1)):
        return None
    counts, correlations = labels.shares[rows].T * labels.counts[rows], expit(np.arange(-9, 7, 0.5))
    likelihoods = [log_likelihood(counts, proba[rows].T, each).sum() for each in correlations]
    strength = float(1 / (softmax(likelihoods) @ correlations) - 1)

    usable = np.flatnonzero((sample.weights > 0) & (positions >= 0))
    usable = usable[np.bincount(sample.units[usable])[sample.units[usable]] > 1]
    hashes, row = np.unique(hash_rows(sample.take(usable), 0), return_inverse=True)
    sizes, weights = np.bincount(row), sample.weights[usable]
    weights = weights * (sizes / np.bincount(row, weights))[row]
    table = sparse.csr_array((weights, (row, positions[usable])), (len(hashes), proba.shape[1]))
    kept = np.sort(np.argsort(-sizes, kind="stable")[:MOST_ROWS])
    return Repeats(column_names(sample.X), hashes[kept], table[kept], strength)
