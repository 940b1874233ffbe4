"""Which of the rows given an audit learns from, and how much each of them counts."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from sklearn_wuq._fitting._splitting import Sample
from sklearn_wuq._tables._frames import count_columns, is_table

# An audit has a few hundred parameters, so more rows than the first would only cost time.
MOST_ROWS, FEWEST_ROWS = 20_000, 2000
# Rows times classes, and rows times dense columns, which bound its memory at about 200 MB.
MOST_SCORES, MOST_CELLS = 1_500_000, 4_000_000


class Evidence(NamedTuple):
    """The labelled rows that the audit and novelty learn from."""

    #: Their positions in the sample, in order.
    rows: np.ndarray
    #: The positions of their labels among the classes.
    labels: np.ndarray
    weights: np.ndarray
    clusters: np.ndarray

    def take(self, places: np.ndarray) -> "Evidence":
        return Evidence(*(field[places] for field in self))

    def effective_weights(self, proba: np.ndarray) -> np.ndarray:
        """Scale the weights so that they sum to the number of independent rows they are worth.

        Unequal weights lower that number (Kish's formula), and so do clusters in whose rows the
        model, which gave `proba`, errs alike.
        """
        weights = self.weights / self.weights.max()
        weights *= weights.sum() / (weights @ weights)
        if len(np.unique(self.clusters)) == len(self.clusters):
            return weights
        residuals = np.eye(proba.shape[1])[self.labels] - proba
        scores = weights[:, None] * (residuals - np.average(residuals, axis=0, weights=weights))
        totals = np.zeros((self.clusters.max() + 1, scores.shape[1]))
        np.add.at(totals, self.clusters, scores)
        return weights / max((totals**2).sum() / ((scores**2).sum() + 1e-300), 1)


def choose_evidence(sample: Sample, labels: np.ndarray, n_classes: int) -> Evidence:
    """Leave out rows with no weight or no known label, and let others take on the rest's weight.

    A row stands for its copies. Of too many rows, the commonest classes are thinned out.
    """
    usable = np.flatnonzero((sample.weights > 0) & (labels >= 0))
    _, first, copy = np.unique(np.arange(len(usable)), return_index=True, return_inverse=True)
    rows, weights = usable[first], np.bincount(copy, sample.weights[usable])
    is_dense = is_table(sample.X) and not sparse.issparse(sample.X)
    most = min(MOST_SCORES // n_classes, MOST_CELLS // (count_columns(sample.X) if is_dense else 1))
    most = min(max(most, 5 * n_classes, FEWEST_ROWS), MOST_ROWS)
    if len(rows) > most:
        sizes = np.bincount(labels[rows])[labels[rows]]
        chances = np.clip(most / (10 * n_classes * sizes), most / len(rows), 1)
        kept = sample.rng.uniform(size=len(rows)) < chances
        rows, weights = rows[kept], (weights / chances)[kept]
    return Evidence(rows, labels[rows], weights, sample.clusters[rows])
