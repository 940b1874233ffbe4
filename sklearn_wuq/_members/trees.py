"""Members of ensembles of trees, read from tables of their leaves, with hierarchical shrinkage.

Each tree is a member, and its probabilities for a row are the class fractions in the row's leaf.
`ForestSource` finds the leaves of a random forest or of extra trees. `TreesSource` keeps those as
its codes and looks the fractions up, for forests and for any other ensemble of plain trees.

A fully grown tree says only 0 or 1. Hierarchical shrinkage softens that by damping each step on the
path from the root. With m(node) the class fractions, N(node) the weighted number of training rows,
and s the strength, the root keeps f = m, and every other node gets

    f(node) = f(parent) + (m(node) - m(parent)) / (1 + s / N(parent))

The nodes of all trees are numbered in one sequence, so that one table serves the whole ensemble.
`base.py` explains sources, members and codes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import get_tags

from sklearn_wuq._members.base import MemberOptions, Moments, Source, validate_features
from sklearn_wuq._members.ensembles import EnsembleSource
from sklearn_wuq._utils.blocks import map_blocks
from sklearn_wuq._utils.lazy import lazy
from sklearn_wuq._utils.nesting import defined_in, last_step, unwrap
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.distributions import Empirical

# The number of leaves that are looked up at once: few enough to stay in the processor's cache, and
# enough to hide the fixed cost of SciPy's checks on a sparse matrix.
BLOCK_LEAVES = 2**17


@stored
@dataclass
class ForestSource(EnsembleSource):
    """The trees of a random forest or of extra trees, with a fast way to find their leaves.

    The features are validated once for all the trees, and not again by each.
    """

    #: Whether the forest accepts missing values in dense features.
    allows_nan: bool = False

    @classmethod
    def fit(cls, model: Estimator, options: MemberOptions) -> Self:
        return cls(model, model.classes_, allows_nan=get_tags(model).input_tags.allow_nan)

    @staticmethod
    def accepts(model: Estimator) -> bool:
        return isinstance(model, RandomForestClassifier | ExtraTreesClassifier)

    def leaves(self, X: Table) -> np.ndarray:
        """Return the (row, tree) node numbers of the rows' leaves."""
        if getattr(self.model, "is_categorical_", None) is not None:
            return self.model.apply(X)  # Only the forest can encode categories.
        finite_rule = "allow-nan" if self.allows_nan and not sparse.issparse(X) else True
        X = validate_features(
            self.model,
            X,
            dtype=np.float32,
            accept_sparse="csr",
            accept_large_sparse=False,
            ensure_all_finite=finite_rule,
        )
        trees = [member.tree_ for member in self.members]
        # Rows that share a leaf take similar paths in other trees. Walking them one after
        # another saves about a quarter of the time in mispredicted branches.
        order = trees[0].apply(X).argsort()
        X = X[order]
        by_tree = np.empty((len(trees), len(order)), dtype=np.int32)
        for out, tree in zip(by_tree, trees, strict=True):
            out[:] = tree.apply(X)
        by_row = np.empty(by_tree.shape[::-1], dtype=np.int32)
        by_row[order] = by_tree.T
        return by_row


@stored
@dataclass
class TreesSource(Source):
    """An ensemble of equally weighted trees, whose members are looked up in tables.

    The codes are the (row, tree) node numbers of the leaves. `expand` gives each leaf's class
    fractions, after hierarchical shrinkage if `shrinkage` is positive. `proba` and `moments`
    describe the model as it was fitted, without shrinkage, and never build the members.

    The tables can be as large as the trees, so they are built on first use and never stored.
    """

    #: The source that holds the trees and finds their leaves.
    ensemble: EnsembleSource
    #: The strength of hierarchical shrinkage, in rows. 0 leaves the fractions as they are.
    shrinkage: float
    #: The number of each tree's first node, in the sequence that runs through all the trees.
    roots: np.ndarray

    is_posterior = False

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cached tables out of a pickle."""
        return {name: value for name, value in vars(self).items() if not name.endswith("_table")}

    @property
    def code_size(self) -> int:
        return self.n_members + len(self.classes)

    def encode(self, X: Table) -> np.ndarray:
        return self.ensemble.leaves(X)

    def expand(self, codes: np.ndarray) -> Empirical:
        """Return the shrunk class fractions in each row's leaves, one member for each tree."""
        fractions = self._node_table.take(codes + self.roots, axis=0, mode="clip")
        # The axes stay (row, tree, class), but in memory each class's values lie together.
        values = np.ascontiguousarray(fractions.transpose(2, 0, 1))
        return Empirical._trusted(values.transpose(1, 2, 0), None, self.classes)

    def proba(self, X: Table, codes: np.ndarray) -> np.ndarray:
        return self.proba_among(codes, None)

    def proba_among(self, codes: np.ndarray, counted: np.ndarray | None) -> np.ndarray:
        """Return (row, class) means over the unshrunk trees in `counted`, a (row, tree) mask.

        None counts all the trees. Counting those that did not draw a row gives its out-of-bag
        prediction.
        """
        return self._average(self._leaf_table[1], codes, counted)

    def moments(self, codes: np.ndarray) -> Moments:
        """Return the moments of the unshrunk trees, both from one pass over the leaves."""
        means = self._average(self._root_table, codes, None)
        n_classes = len(self.classes)
        return Moments(means[:, n_classes:].copy(), means[:, :n_classes])

    def _average(
        self, entries: np.ndarray, codes: np.ndarray, counted: np.ndarray | None
    ) -> np.ndarray:
        """Return each row's mean, over the `counted` trees, of the values of its leaves.

        `entries` has a row of values for each entry of `_leaf_table`. The sum over the trees is
        the product of a sparse (row, entry) matrix of indicators with it.
        """
        entry_of_node = self._leaf_table[0]
        n_trees = self.n_members
        ones = np.ones(min(codes.size, max(BLOCK_LEAVES, n_trees)))

        def add_up(block: range) -> list[np.ndarray]:
            rows = slice(block.start, block.stop)
            reached = entry_of_node.take(codes[rows] + self.roots, mode="clip").ravel()
            weights = ones[: len(reached)] if counted is None else counted[rows].ravel() * 1.0
            starts = np.arange(0, len(reached) + 1, n_trees, dtype=np.int32)
            indicators = sparse.csr_array((weights, reached, starts), (len(block), len(entries)))
            return [indicators @ entries]

        [sums] = map_blocks(
            add_up, range(len(codes)), values_per_row=n_trees, block_values=BLOCK_LEAVES
        )
        sums /= n_trees if counted is None else counted.sum(axis=1, keepdims=True)
        return sums

    @lazy
    def _node_table(self) -> np.ndarray:
        """The (node, class) fractions of all the trees, after any shrinkage."""
        return shrunk_fractions(self._trees(), len(self.classes), self.shrinkage)

    @lazy
    def _leaf_table(self) -> tuple[np.ndarray, np.ndarray]:
        """The entry number of each node, and the (entry, class) table of unshrunk fractions.

        Only the numbers of leaves mean anything. All pure leaves of a class share one entry, which
        keeps the table in the processor's cache. Those entries come first, and each mixed leaf adds
        one of its own.
        """
        n_classes = n_entries = len(self.classes)
        entry_of_node, entries = [], [np.eye(n_classes)]
        for tree in self._trees():
            fractions, columns = tree.tree_.value[:, 0], class_columns(tree, n_classes)
            likeliest = fractions.argmax(axis=1)
            is_mixed = fractions[np.arange(len(fractions)), likeliest] < 1
            mixed = np.flatnonzero(is_mixed & (tree.tree_.children_left < 0))
            entry_of_node.append(np.arange(n_classes, dtype=np.int32)[columns][likeliest])
            entry_of_node[-1][mixed] = n_entries + np.arange(len(mixed))
            entries.append(np.zeros((len(mixed), n_classes)))
            entries[-1][:, columns] = fractions[mixed]
            n_entries += len(mixed)
        return np.concatenate(entry_of_node), np.concatenate(entries)

    @lazy
    def _root_table(self) -> np.ndarray:
        """Shape (entry, 2 * class): the square roots of the leaf fractions, then the fractions."""
        return np.hstack([np.sqrt(self._leaf_table[1]), self._leaf_table[1]])

    def _trees(self) -> list[Estimator]:
        """Return the fitted trees, taken out of any pipelines around them."""
        return [last_step(member) for member in self.ensemble.members]


def as_trees(ensemble: EnsembleSource, shrinkage: float) -> TreesSource | None:
    """Return a `TreesSource` for an ensemble, or None if its members are not plain trees.

    They must be equally weighted, have no preprocessing, and keep scikit-learn's `predict_proba`.
    """
    unwrapped = list(map(unwrap, ensemble.members))
    if ensemble.weights is not None or not all(
        not preprocessing
        and isinstance(last, DecisionTreeClassifier)
        and defined_in(last, "predict_proba").startswith("sklearn.")
        for preprocessing, last in unwrapped
    ):
        return None
    node_counts = [tree.tree_.node_count for _, tree in unwrapped]
    roots = np.cumsum([0, *node_counts[:-1]], dtype=np.int32)
    return TreesSource(
        ensemble.model, ensemble.classes, ensemble, shrinkage, roots, n_members=len(roots)
    )


def shrunk_fractions(trees: Sequence[Estimator], n_classes: int, strength: float) -> np.ndarray:
    """Return the (node, class) fractions of all the trees, after hierarchical shrinkage."""
    structures = [tree.tree_ for tree in trees]
    node_counts = [structure.node_count for structure in structures]
    roots = np.cumsum([0, *node_counts[:-1]])
    fractions = np.zeros((sum(node_counts), n_classes))
    for root, count, tree in zip(roots, node_counts, trees, strict=True):
        fractions[root : root + count, class_columns(tree, n_classes)] = tree.tree_.value[:, 0]
    if strength == 0:
        return fractions

    # Children are numbered within their own tree, and a leaf has -1 for them.
    left = np.concatenate([structure.children_left for structure in structures])
    right = np.concatenate([structure.children_right for structure in structures])
    sizes = np.concatenate([structure.weighted_n_node_samples for structure in structures])
    root_of_node = np.repeat(roots, node_counts)

    # Go down all the trees together, one level of depth at a time.
    shrunk = fractions.copy()
    level = roots
    while len(inner := level[left[level] >= 0]):
        parents = inner.repeat(2)
        level = np.column_stack([left[inner], right[inner]]).ravel() + root_of_node[parents]
        values = fractions.take(level, axis=0)
        values -= fractions.take(parents, axis=0)
        values *= 1 / (1 + strength / sizes[parents, None])
        values += shrunk.take(parents, axis=0)
        shrunk[level] = values
    return np.maximum(shrunk, 0, out=shrunk)


def class_columns(tree: Estimator, n_classes: int) -> slice | np.ndarray:
    """Return the positions of a tree's classes among its ensemble's, which may be more."""
    return slice(None) if len(tree.classes_) == n_classes else tree.classes_.astype(np.intp)
