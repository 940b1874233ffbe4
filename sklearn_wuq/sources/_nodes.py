"""Hierarchical shrinkage over the nodes of many trees, which are numbered across the trees."""

from collections.abc import Sequence
from typing import Any

import numpy as np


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
