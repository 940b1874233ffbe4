"""Checking rows against what a model keeps of its own, where its answers do not give them away.

Nearest neighbours and support vector machines have no peak at a training row. Nor have trees, when
features are discrete and the rows close by are training rows too.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import poisson
from sklearn.neighbors import NearestNeighbors

from sklearn_wuq._fitting._nesting import StepPath, transform, unwrap
from sklearn_wuq._tables._rows import count_rows, take_rows

# This bounds the cost of the checks that need every row.
MOST_ROWS = 20_000
# Such a check counts only if new rows would pass it less often than this.
LOG_CHANCE = np.log(1e-4)
# A booster's trees have too few leaves to prove anything alone, so this many are read.
MOST_STAGES = 30


def keeps_rows(path: StepPath, last: Any, X: Any) -> bool:
    """Tell whether a model keeps more of these rows than chance explains.

    Rows recur by chance when features are discrete. But however common a new row is, the chance
    that the training set holds it exactly once is at most 1/e, the peak of Poisson's law at 1.
    """
    if hasattr(last, "kneighbors"):
        index, share_kept = last, 1.0
    elif np.prod(np.shape(getattr(last, "support_vectors_", []))) and hasattr(last, "shape_fit_"):
        index = NearestNeighbors(algorithm="brute").fit(last.support_vectors_)
        share_kept = index.n_samples_fit_ / last.shape_fit_[0]
    else:
        return False
    if index.n_samples_fit_ < 2:
        return False
    nearest, second = index.kneighbors(transform(path, X), n_neighbors=2)[0].T
    # Distances come with rounding errors, so zero is judged against the usual distance.
    zero = 1e-3 * second.mean()
    is_kept_once = (nearest <= zero) & (second > zero)
    if (second <= zero).mean() > 0.02:  # Where rows recur, the kept ones may be the common ones.
        share_kept = 1.0
    n_rows, chance = len(nearest), share_kept / np.e
    return bool(is_kept_once.mean() > chance + 2.5 * np.sqrt(chance * (1 - chance) / n_rows))


def fills_leaves(path: StepPath, last: Any, X: Any) -> bool:
    """Tell whether the rows bring every leaf of the first trees as many as it was grown from.

    The training rows do, in any order and among others. New rows do only if they are many times as
    numerous or the leaves are few, and then it counts for nothing.
    """
    members: Any = getattr(last, "estimators_", [last])
    is_booster = isinstance(members, np.ndarray)
    trees = list(members.flat[:MOST_STAGES] if is_booster else members[:1])
    n_rows = count_rows(X)
    if not (trees and hasattr(trees[0], "tree_") and hasattr(last, "apply")) or n_rows > MOST_ROWS:
        return False
    grown = [tree.tree_.n_node_samples * (tree.tree_.children_left < 0) for tree in trees]
    # Later trees repeat leaves, so they add only those of a new size.
    sizes = np.r_[grown[0], np.setdiff1d(np.concatenate(grown), grown[0])]
    log_chance = poisson.logsf(sizes - 1, n_rows * sizes / grown[0].sum()).sum()
    if n_rows < grown[0].sum() or log_chance > LOG_CHANCE:
        return False
    features = transform(path, X)
    # A forest may encode columns for its trees, so it is asked itself.
    leaves = (
        m.apply(features).reshape(n_rows, -1)[:, 0] for m in (trees if is_booster else [last])
    )
    return all(
        (np.bincount(found, minlength=len(needed)) >= needed).all()
        for found, needed in zip(leaves, grown, strict=True)
    )


def is_own_kernel(X: Any, rows: np.ndarray) -> bool:
    """Tell from some rows whether a precomputed kernel or distances are square and symmetric.

    The columns stand for the training rows, so the rows then do too.
    """
    if np.shape(X) != (count_rows(X),) * 2:
        return False
    block = take_rows(X, rows)
    block = (block.tocsr() if sparse.issparse(block) else np.asarray(block, dtype=float))[:, rows]
    return bool(abs(block - block.T).max() < 1e-4 * abs(block).max())


def fills_vocabulary(model: Any, X: Any) -> bool:
    """Tell whether the rows use every word or category that a pipeline learnt, however rare."""
    preprocessing, _ = unwrap(model)
    if not preprocessing or count_rows(X) > MOST_ROWS:
        return False
    features = transform(preprocessing, X)
    if not sparse.issparse(features) or sparse.issparse(X):
        return False
    uses = np.bincount(features.nonzero()[1], minlength=features.shape[1])
    return bool(uses.all() and poisson.logsf(0, uses).sum() < LOG_CHANCE)
