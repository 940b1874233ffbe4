"""The labels of each distinct row, and their effective sample size.

The repeats of a row, or its votes, are joined into one row with a share of labels for each class.
A large sample is thinned by Poisson sampling, and the rows that stay get inverse-probability
weights.

A likelihood needs to know how many independent labels those are worth. Two corrections from survey
sampling give that: Kish's effective sample size (sum w)^2 / sum w^2 for unequal weights w, and the
design effect 1 + (m - 1) * rho for clusters of m labels with the intraclass correlation rho.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from sklearn_wuq._utils.containers import count_columns, is_table
from sklearn_wuq._utils.splitting import Sample

# A sample is thinned to about this many distinct rows. An audit has few parameters, so more would
# only cost time.
MOST_ROWS = 20_000
# Further limits, on rows times classes and on rows times dense columns. They keep the audit's
# memory to about 200 MB.
MOST_SCORES, MOST_CELLS = 1_000_000, 4_000_000
# Those two limits never thin a sample below this many rows, or below five for each class.
FEWEST_ROWS = 2000


class RowLabels(NamedTuple):
    """Some distinct rows of a sample, each with its labels: those of its repeats, or its votes."""

    #: The position in the sample at which each row first occurs. `gather_labels` gives them sorted.
    rows: np.ndarray
    #: Shape (row, class + 1): each class's weighted share of a row's labels. The last column is for
    #: labels that are not among the model's classes. `known` drops it.
    shares: np.ndarray
    #: The number of each row's labels.
    counts: np.ndarray
    #: The mean sample weight of each row's labels, divided by the row's chance of being kept.
    weights: np.ndarray
    #: The number of each row's cluster.
    clusters: np.ndarray

    def take(self, places: np.ndarray) -> "RowLabels":
        """Return the rows at these positions among its own."""
        return RowLabels(*(field[places] for field in self))

    def commonest(self) -> np.ndarray:
        """Return the position of each row's commonest known class, or -1 if it has none."""
        known_shares = self.shares[:, :-1]
        return np.where(known_shares.any(axis=1), known_shares.argmax(axis=1), -1)

    def in_scope(self) -> tuple[np.ndarray, "RowLabels"]:
        """Drop the labels that the model does not know, and the rows that have no others.

        Return the positions of the remaining rows, and their labels with (row, class) shares.
        """
        places = np.flatnonzero(self.commonest() >= 0)
        labels = self.take(places)
        known_share = labels.shares[:, :-1].sum(axis=1)
        shares = labels.shares[:, :-1] / known_share[:, None]
        return places, labels._replace(shares=shares, counts=labels.counts * known_share)

    def effective_weights(self, proba: np.ndarray) -> np.ndarray:
        """Return the number of independent labels that each row is worth.

        The weights are scaled to add up to Kish's effective sample size, and then divided by the
        design effect of the row's cluster. The correlation in that is estimated from the residuals
        of the model's (row, class) `proba`. So copies of a label count once, and independent draws
        count in full.
        """
        weights = self.weights / self.weights.max()
        weights *= self.counts * (self.counts @ weights) / (self.counts @ weights**2)
        n_others = np.maximum(np.bincount(self.clusters, self.counts)[self.clusters] - 1, 0)
        if not n_others.any():
            return weights
        # A model that errs alike on a whole cluster correlates its residuals too. So the estimate
        # is capped at the correlation of the labels themselves, around the base rates.
        correlation = min(
            self._intraclass_correlation(self.shares - proba),
            self._intraclass_correlation(self.shares),
        )
        return weights / (1 + n_others * correlation)

    def _intraclass_correlation(self, residuals: np.ndarray) -> float:
        """Estimate the correlation between two labels of one cluster, by the method of moments.

        `residuals` is (row, class), and holds the mean residual of each row's labels. The estimate
        is the mean product of two different labels' residuals over the mean square of one. Each
        cluster with several labels counts equally.
        """
        residuals = residuals - residuals.mean(axis=0)
        sizes = np.bincount(self.clusters, self.counts)
        has_pairs = sizes > 1
        # A label's mean square is the variance within its row, plus the square of the row's mean.
        mean_squares = 1 - (self.shares**2).sum(axis=1) + (residuals**2).sum(axis=1)
        squares = np.bincount(self.clusters, self.counts * mean_squares)[has_pairs]
        # The square of a cluster's sum, less its squares, is the sum of products over its pairs.
        sum_by_cluster = sparse.csr_array((self.counts, (self.clusters, np.arange(len(residuals)))))
        products = ((sum_by_cluster @ residuals)[has_pairs] ** 2).sum(axis=1) - squares
        n_labels = sizes[has_pairs]
        covariance = (products / n_labels / (n_labels - 1)).sum()
        variance = (squares / n_labels).sum()
        return float(np.clip(covariance / (variance + 1e-300), 0, 1))


def gather_labels(sample: Sample, labels: np.ndarray, n_classes: int) -> RowLabels:
    """Join the labels of each distinct row, and thin the rows out if they are too many.

    `labels` holds the position of each entry's label among the model's classes, or -1 if it is not
    one of them. Entries without weight are ignored.
    """
    # Number the distinct rows in the order in which they first occur.
    usable = np.flatnonzero(sample.weights > 0)
    _, first, row_of_entry = np.unique(sample.units[usable], return_index=True, return_inverse=True)
    row_of_entry = first.argsort().argsort()[row_of_entry]
    first = np.sort(first)

    # Add up each row's labels.
    labels = labels[usable] % (n_classes + 1)  # This sends -1 to the last column.
    weights = sample.weights[usable]
    counts = np.bincount(row_of_entry, None if sample.votes is None else sample.votes[usable]) * 1.0
    total_weights = np.bincount(row_of_entry, weights)
    shares = sparse.csr_array(
        (weights / total_weights[row_of_entry], (row_of_entry, labels)), (len(first), n_classes + 1)
    )

    # Thin out mainly the common classes: each class keeps at least a tenth of an equal share of the
    # rows. A repeated row gets a chance for each of its occurrences.
    most_rows = _row_limit(sample, n_classes)
    chances = np.ones(len(first))
    if len(first) > most_rows:
        class_sizes = np.bincount(labels[first])[labels[first]]
        chances = np.clip(most_rows / (10 * n_classes * class_sizes), most_rows / len(first), 1)
        chances = np.minimum(chances * (counts if sample.votes is None else 1), 1)
    kept = np.flatnonzero(sample.rng.uniform(size=len(first)) < chances)

    rows = usable[first[kept]]
    mean_weights = (total_weights / counts / chances)[kept]
    return RowLabels(
        rows, shares[kept].toarray(), counts[kept], mean_weights, sample.clusters[rows]
    )


def _row_limit(sample: Sample, n_classes: int) -> int:
    """Return the number of distinct rows beyond which a sample is thinned."""
    is_dense = is_table(sample.X) and not sparse.issparse(sample.X)
    n_columns = count_columns(sample.X) if is_dense else 1
    by_memory = min(MOST_SCORES // n_classes, MOST_CELLS // n_columns)
    return min(max(by_memory, 5 * n_classes, FEWEST_ROWS), MOST_ROWS)
