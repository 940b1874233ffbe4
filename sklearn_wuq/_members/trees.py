"""Random forests and extra trees.

Ensembles of trees, by looking up each row's leaves in tables.

Hierarchical shrinkage over the nodes of many trees, which are numbered across the trees.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import get_tags

from sklearn_wuq._members.base import MemberOptions, Moments, Source, validated
from sklearn_wuq._members.ensembles import EnsembleSource
from sklearn_wuq._utils.blocks import map_blocks
from sklearn_wuq._utils.lazy import lazy
from sklearn_wuq._utils.nesting import defined_in, last_step, unwrap
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.distributions import Empirical

# Leaves looked up at once: few enough to stay in cache, enough to hide SciPy's checks.
BLOCK_LEAVES = 2**17


@stored
@dataclass
class ForestSource(EnsembleSource):
    """The trees of a forest, walked after one validation for all of them."""

    allows_nan: bool = False

    @classmethod
    def fit(cls, model: Estimator, options: MemberOptions) -> Self:
        return cls(model, model.classes_, allows_nan=get_tags(model).input_tags.allow_nan)

    @staticmethod
    def accepts(model: Estimator) -> bool:
        return isinstance(model, RandomForestClassifier | ExtraTreesClassifier)

    def leaves(self, X: Table) -> np.ndarray:
        if getattr(self.model, "is_categorical_", None) is not None:
            return self.model.apply(X)  # Only the forest can encode categories.
        finite = "allow-nan" if self.allows_nan and not sparse.issparse(X) else True
        X = validated(
            self.model,
            X,
            dtype=np.float32,
            accept_sparse="csr",
            accept_large_sparse=False,
            ensure_all_finite=finite,
        )
        trees = [member.tree_ for member in self.members]
        # Rows that share a leaf take similar paths in other trees. Walking them one after
        # another saves about a quarter of the time in mispredicted branches.
        order = trees[0].apply(X).argsort()
        X = X[order]
        walked = np.empty((len(trees), len(order)), dtype=np.int32)
        for out, tree in zip(walked, trees, strict=True):
            out[:] = tree.apply(X)
        by_row = np.empty(walked.shape[::-1], dtype=np.int32)
        by_row[order] = walked.T
        return by_row


@stored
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

    def encode(self, X: Table) -> np.ndarray:
        return self.ensemble.leaves(X)

    def expand(self, codes: np.ndarray) -> Empirical:
        found = self._node_table.take(codes + self.roots, axis=0, mode="clip")
        values = np.ascontiguousarray(found.transpose(2, 0, 1))
        return Empirical._trusted(values.transpose(1, 2, 0), None, self.classes)

    def proba(self, X: Table, codes: np.ndarray) -> np.ndarray:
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


def shrunk_fractions(trees: Sequence[Any], n_classes: int, strength: float) -> np.ndarray:
    """Return every node's probabilities, with each step from its parent damped."""
    structures = [tree.tree_ for tree in trees]
    counts = [structure.node_count for structure in structures]
    roots, fractions = np.cumsum([0, *counts[:-1]]), np.zeros((sum(counts), n_classes))
    for root, count, tree in zip(roots, counts, trees, strict=True):
        fractions[root : root + count, class_columns(tree, n_classes)] = tree.tree_.value[:, 0]
    if strength == 0:
        return fractions

    left = np.concatenate([structure.children_left for structure in structures])
    right = np.concatenate([structure.children_right for structure in structures])
    sizes = np.concatenate([structure.weighted_n_node_samples for structure in structures])
    first, table, level = np.repeat(roots, counts), fractions.copy(), roots
    while len(inner := level[left[level] >= 0]):
        parents = inner.repeat(2)
        level = np.column_stack([left[inner], right[inner]]).ravel() + first[parents]
        values = fractions.take(level, axis=0)
        values -= fractions.take(parents, axis=0)
        values *= 1 / (1 + strength / sizes[parents, None])
        values += table.take(parents, axis=0)
        table[level] = values
    return np.maximum(table, 0, out=table)


def class_columns(tree: Any, n_classes: int) -> slice | np.ndarray:
    """Return where a tree's classes are among its ensemble's: bagging can leave some out."""
    return slice(None) if len(tree.classes_) == n_classes else tree.classes_.astype(np.intp)
