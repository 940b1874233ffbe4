"""The labels that an audit learns from, and how much each of them counts."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from sklearn_wuq._utils.containers import count_columns, is_table
from sklearn_wuq._utils.splitting import Sample

# An audit has few parameters, so more rows than the first would only cost time.
MOST_ROWS, FEWEST_ROWS = 20_000, 2000
# Rows times classes, and rows times dense columns, which bound its memory at about 200 MB.
MOST_SCORES, MOST_CELLS = 1_000_000, 4_000_000


class RowLabels(NamedTuple):
    """Some distinct rows of a sample, each with its labels: those of its repeats, or its votes."""

    #: Their positions in the sample, in order.
    rows: np.ndarray
    #: Each class's share of a row's labels. A last column is for labels that the model lacks.
    shares: np.ndarray
    #: The number of a row's labels, and their mean weight.
    counts: np.ndarray
    weights: np.ndarray
    clusters: np.ndarray

    def take(self, places: np.ndarray) -> "RowLabels":
        return RowLabels(*(field[places] for field in self))

    def commonest(self) -> np.ndarray:
        """Return the position of each row's commonest known label, or -1 if it has none."""
        return np.where(self.shares[:, :-1].any(axis=1), self.shares[:, :-1].argmax(axis=1), -1)

    def known(self) -> tuple[np.ndarray, "RowLabels"]:
        """Return the places of the rows with a label that the model knows, and those labels."""
        places = np.flatnonzero(self.commonest() >= 0)
        labels = self.take(places)
        kept = labels.shares[:, :-1].sum(axis=1)
        shares = labels.shares[:, :-1] / kept[:, None]
        return places, labels._replace(shares=shares, counts=labels.counts * kept)

    def effective_weights(self, proba: np.ndarray) -> np.ndarray:
        """Return the number of independent labels that each row is worth.

        Unequal weights lower their sum (Kish's formula). So do clusters in whose labels the model,
        which gave `proba`, errs alike: copies count once, and independent draws count in full.
        """
        weights = self.weights / self.weights.max()
        weights *= self.counts * (self.counts @ weights) / (self.counts @ weights**2)
        others = np.maximum(np.bincount(self.clusters, self.counts)[self.clusters] - 1, 0)
        if not others.any():
            return weights
        # What even the base rates explain is no dependence, but a bias of the model.
        correlation = min(self._correlation(self.shares - proba), self._correlation(self.shares))
        return weights / (1 + others * correlation)

    def _correlation(self, residuals: np.ndarray) -> float:
        """Return that between two labels of a cluster, from each row's mean residuals."""
        residuals = residuals - residuals.mean(axis=0)
        sizes = np.bincount(self.clusters, self.counts)
        each = 1 - (self.shares**2).sum(axis=1) + (residuals**2).sum(axis=1)
        squares, n = np.bincount(self.clusters, self.counts * each)[sizes > 1], sizes[sizes > 1]
        members = sparse.csr_array((self.counts, (self.clusters, np.arange(len(each)))))
        products = ((members @ residuals)[sizes > 1] ** 2).sum(axis=1) - squares
        return float(np.clip((products / n / (n - 1)).sum() / ((squares / n).sum() + 1e-300), 0, 1))


def gather_labels(sample: Sample, labels: np.ndarray, n_classes: int) -> RowLabels:
    """Join the labels of each distinct row. `labels` are positions among the classes, or -1.

    Of too many rows, the commonest classes are thinned out, and the others take on their weight.
    """
    usable = np.flatnonzero(sample.weights > 0)
    _, first, row = np.unique(sample.units[usable], return_index=True, return_inverse=True)
    first, row = np.sort(first), first.argsort().argsort()[row]
    labels, weights = labels[usable] % (n_classes + 1), sample.weights[usable]
    counts = np.bincount(row, None if sample.votes is None else sample.votes[usable]) * 1.0
    totals = np.bincount(row, weights)

    is_dense = is_table(sample.X) and not sparse.issparse(sample.X)
    most = min(MOST_SCORES // n_classes, MOST_CELLS // (count_columns(sample.X) if is_dense else 1))
    most, chances = min(max(most, 5 * n_classes, FEWEST_ROWS), MOST_ROWS), np.ones(len(first))
    if len(first) > most:
        sizes = np.bincount(labels[first])[labels[first]]
        chances = np.clip(most / (10 * n_classes * sizes), most / len(first), 1)
        chances = np.minimum(chances * (counts if sample.votes is None else 1), 1)
    kept = np.flatnonzero(sample.rng.uniform(size=len(first)) < chances)
    shares = sparse.csr_array((weights / totals[row], (row, labels)), (len(first), n_classes + 1))
    rows, weights = usable[first[kept]], (totals / counts / chances)[kept]
    return RowLabels(rows, shares[kept].toarray(), counts[kept], weights, sample.clusters[rows])
