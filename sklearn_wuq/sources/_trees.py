"""Ensembles of trees, by looking up each row's leaves in tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.tree import DecisionTreeClassifier

from sklearn_wuq._fitting._blocks import map_blocks
from sklearn_wuq._fitting._nesting import defined_in, last_step, unwrap
from sklearn_wuq._lazy import lazy
from sklearn_wuq.distributions import Empirical
from sklearn_wuq.sources._base import Moments, Source
from sklearn_wuq.sources._ensemble import EnsembleSource
from sklearn_wuq.sources._nodes import class_columns, shrunk_fractions

# Leaves looked up at once: few enough to stay in cache, enough to hide SciPy's checks.
BLOCK_LEAVES = 2**17


@dataclass
class TreesSource(Source):
    """Each tree's leaf fractions, shrunk towards its root if `shrinkage` is positive.

    The tables can be as large as the trees, so they are built on first use and never stored.
    """

    ensemble: EnsembleSource
    shrinkage: float
    #: Where each tree's nodes start, when they are numbered across the trees.
    roots: np.ndarray

    is_posterior = False

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.endswith("_table")}

    @property
    def code_size(self) -> int:
        return self.n_members + len(self.classes)

    def encode(self, X: Any) -> np.ndarray:
        return self.ensemble.leaves(X)

    def expand(self, codes: np.ndarray) -> Empirical:
        found = self._node_table.take(codes + self.roots, axis=0, mode="clip")
        values = np.ascontiguousarray(found.transpose(2, 0, 1))
        return Empirical._trusted(values.transpose(1, 2, 0), None, self.classes)

    def proba(self, X: Any, codes: np.ndarray) -> np.ndarray:
        return self.proba_among(codes, None)

    def proba_among(self, codes: np.ndarray, counted: np.ndarray | None) -> np.ndarray:
        """Average the unshrunk trees, or those that are `counted`, a mask like `codes`."""
        return self._average(self._leaf_table[1], codes, counted)

    def moments(self, codes: np.ndarray) -> Moments:
        """Read the unshrunk trees."""
        both, n_classes = self._average(self._root_table, codes, None), len(self.classes)
        return Moments(both[:, n_classes:].copy(), both[:, :n_classes])

    def _average(
        self, entries: np.ndarray, codes: np.ndarray, counted: np.ndarray | None
    ) -> np.ndarray:
        """Average over the trees a table that has a row for each entry of the leaf table."""
        entry_of_node, width = self._leaf_table[0], self.n_members
        ones = np.ones(min(codes.size, max(BLOCK_LEAVES, width)))

        def add_up(block: range) -> list[np.ndarray]:
            rows = slice(block.start, block.stop)
            found = entry_of_node.take(codes[rows] + self.roots, mode="clip").ravel()
            weights = ones[: len(found)] if counted is None else counted[rows].ravel() * 1.0
            starts = np.arange(0, len(found) + 1, width, dtype=np.int32)
            return [
                sparse.csr_array((weights, found, starts), (len(block), len(entries))) @ entries
            ]

        [sums] = map_blocks(
            add_up, range(len(codes)), values_per_row=width, block_values=BLOCK_LEAVES
        )
        sums /= width if counted is None else counted.sum(axis=1, keepdims=True)
        return sums

    @lazy
    def _node_table(self) -> np.ndarray:
        return shrunk_fractions(self._trees(), len(self.classes), self.shrinkage)

    @lazy
    def _leaf_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each leaf's entry, and the entries, which are class fractions.

        Pure leaves share one entry per class, which keeps the table in the processor's cache.
        """
        n_classes = n_entries = len(self.classes)
        places, entries = [], [np.eye(n_classes)]
        for tree in self._trees():
            fractions, columns = tree.tree_.value[:, 0], class_columns(tree, n_classes)
            likeliest = fractions.argmax(axis=1)
            is_mixed = fractions[np.arange(len(fractions)), likeliest] < 1
            mixed = np.flatnonzero(is_mixed & (tree.tree_.children_left < 0))
            places.append(np.arange(n_classes, dtype=np.int32)[columns][likeliest])
            places[-1][mixed] = n_entries + np.arange(len(mixed))
            entries.append(np.zeros((len(mixed), n_classes)))
            entries[-1][:, columns] = fractions[mixed]
            n_entries += len(mixed)
        return np.concatenate(places), np.concatenate(entries)

    @lazy
    def _root_table(self) -> np.ndarray:
        """Return the square roots of the entries, followed by the entries."""
        return np.hstack([np.sqrt(self._leaf_table[1]), self._leaf_table[1]])

    def _trees(self) -> list[Any]:
        return [last_step(member) for member in self.ensemble.members]


def as_trees(ensemble: EnsembleSource, shrinkage: float) -> TreesSource | None:
    """Return None unless the members are equally weighted trees with no steps before them."""
    unwrapped = list(map(unwrap, ensemble.members))
    if ensemble.weights is not None or not all(
        not preprocessing
        and isinstance(last, DecisionTreeClassifier)
        and defined_in(last, "predict_proba").startswith("sklearn.")
        for preprocessing, last in unwrapped
    ):
        return None
    counts = [tree.tree_.node_count for _, tree in unwrapped]
    roots = np.cumsum([0, *counts[:-1]], dtype=np.int32)
    return TreesSource(
        ensemble.model, ensemble.classes, ensemble, shrinkage, roots, n_members=len(roots)
    )
