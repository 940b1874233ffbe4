"""The nodes of many trees in shared arrays, and hierarchical shrinkage over them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse


class Nodes:
    """Class fractions, sizes and parents of every node, numbered across the trees."""

    def __init__(self, trees: Sequence[Any], n_classes: int) -> None:
        structures = [tree.tree_ for tree in trees]
        counts = [structure.node_count for structure in structures]
        self.roots = np.cumsum([0, *counts[:-1]])
        self.fractions = np.zeros((sum(counts), n_classes))
        for root, count, tree in zip(self.roots, counts, trees, strict=True):
            complete = len(tree.classes_) == n_classes
            columns = slice(None) if complete else tree.classes_.astype(np.intp)
            self.fractions[root : root + count, columns] = tree.tree_.value[:, 0]

        left = np.concatenate([structure.children_left for structure in structures])
        right = np.concatenate([structure.children_right for structure in structures])
        first = np.repeat(self.roots, counts)
        self.parent = np.full(len(left), -1)
        self.levels: list[np.ndarray] = []
        level = self.roots
        while len(inner := level[left[level] >= 0]):
            level = np.stack([left[inner], right[inner]], axis=1) + first[inner, None]
            self.parent[level] = inner[:, None]
            level = level.ravel()
            self.levels.append(level)

        sizes = np.concatenate([structure.weighted_n_node_samples for structure in structures])
        # A root's parent counts as infinitely large, which leaves the root as it is.
        self.parent_size = np.append(sizes, np.inf)[self.parent]
        # The weight of a typical row, to the nearest power of ten.
        self.row_weight = 10.0 ** np.round(np.log10(sizes[0] / structures[0].n_node_samples[0]))

    def shrunk(self, strength: float) -> np.ndarray:
        """Return every node's probabilities, with each step from its parent damped."""
        if strength == 0:
            return self.fractions
        table = self.fractions.copy()
        for level in self.levels:
            parents = self.parent[level]
            values = self.fractions.take(level, axis=0)
            values -= self.fractions.take(parents, axis=0)
            values *= _damping(self.parent_size[level], strength)[:, None]
            values += table.take(parents, axis=0)
            table[level] = values
        return np.maximum(table, 0, out=table)

    def shrunk_means(
        self, leaves: np.ndarray, counted: np.ndarray, strengths: Sequence[float]
    ) -> Iterator[np.ndarray]:
        """Yield, per strength, each row's mean over the counted trees, without building tables.

        A shrunk leaf is a mixture of the nodes on its path, so only those paths are read.
        """
        row, node = np.nonzero(counted)[0].astype(np.int16), leaves[counted]
        own_size = np.zeros(len(node))
        steps = []
        while len(node):
            size = self.parent_size[node]
            steps.append((row, node, own_size, size))
            goes_on = np.isfinite(size)
            row, node, own_size = row[goes_on], self.parent[node[goes_on]], size[goes_on]
        row, node, own_size, size = map(np.concatenate, zip(*steps, strict=True))
        order = row.argsort(kind="stable")
        own_size, size = own_size[order], size[order]
        paths = sparse.csr_array(
            (size, node[order], np.r_[0, np.bincount(row).cumsum()]),
            shape=(len(leaves), len(self.parent)),
        )
        for strength in strengths:
            paths.data = _damping(size, strength) - _damping(own_size, strength)
            yield paths @ self.fractions / counted.sum(axis=1, keepdims=True)


def _damping(parent_size: np.ndarray, strength: float) -> np.ndarray:
    """Return 1 / (1 + strength / size), in a form that takes sizes of 0 and infinity."""
    return 1 - strength / (parent_size + strength)
