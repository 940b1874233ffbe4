"""Finding rows that are copies of one another, exactly, nearly, or but for an identifier.

Oversampling, duplicated records and repeat visits of one patient make such rows. A model that has
seen one of them has seen them all, so they must stay on the same side of any split. Rows that are
equal by chance, because the features are discrete, are separate observations and not copies.
"""

from typing import Any

import numpy as np

from sklearn_wuq._tables._frames import drop_columns
from sklearn_wuq._tables._hashing import hash_rows
from sklearn_wuq._tables._identifiers import suspect_identifiers
from sklearn_wuq._tables._near_copies import LARGEST_CLUSTER, first_occurrences, near_clusters
from sklearn_wuq._tables._recurrence import as_columns, unlikely_to_recur
from sklearn_wuq._tables._rows import take_rows

# A table with fewer distinct rows than this lists the cases that there are.
FEWEST_ORIGINALS = 20
# Copies carry their original's label. Suspects are cleared if their sets hold mixed labels more
# than a tenth as often as sets of unrelated rows would.
MOST_CONFLICTS = 0.1


def find_copies(X: Any, y: Any, rng: Any) -> np.ndarray:
    """Return, for each row, the position of the first row of which it is a copy, or its own.

    `y` may be None. `rng` is a NumPy `Generator` or `RandomState`.
    """
    table, originals = as_columns(X), _find_exact_copies(X, y)
    for columns in suspect_identifiers(table, np.flatnonzero(np.bincount(originals))):
        originals = _join_copies(drop_columns(table, columns), y, originals)
    rows = np.flatnonzero(np.bincount(originals))
    if (clusters := near_clusters(table, rows, rng)) is not None:
        first, position = first_occurrences(clusters)
        suspected = rows[first[position]][np.searchsorted(rows, originals)]
        originals = suspected if _labels_agree(y, suspected) else originals
    return originals


def _join_copies(table: Any, y: Any, originals: np.ndarray) -> np.ndarray:
    """Join the originals that are copies of one another in these columns."""
    rows = np.flatnonzero(np.bincount(originals))
    found = _find_exact_copies(take_rows(table, rows), None if y is None else take_rows(y, rows))
    found = rows[found][np.searchsorted(rows, originals)]
    # A large set shares a site or a product, which new rows will share too.
    return np.where(np.bincount(found)[found] <= LARGEST_CLUSTER, found, originals)


def _find_exact_copies(X: Any, y: Any) -> np.ndarray:
    hashes = hash_rows(X, 0, exact=True)
    first, position = first_occurrences(hashes)
    own = np.arange(len(hashes))
    if not FEWEST_ORIGINALS <= len(first) < len(own):
        return own
    counts = np.bincount(position)
    is_copied = counts > 1
    is_copied[is_copied] = unlikely_to_recur(X, first[is_copied], counts[is_copied])
    originals = np.where(is_copied[position], first[position], own)
    if not _labels_agree(y, originals):
        return own
    if np.count_nonzero(is_copied) < FEWEST_ORIGINALS or (is_copied == (counts > 1)).all():
        return originals
    # Where most of a class's unlikely rows were copied, its other rows were too, except for those
    # that recur far more often than the copying explains.
    labels = np.zeros_like(hashes) if y is None else hash_rows(y, 0, exact=True)
    classes = np.unique(labels, return_inverse=True)[1]
    unlikely = np.flatnonzero(unlikely_to_recur(X, first, counts))
    n_unlikely, n_copied, n_rows = (
        np.bincount(classes[first[unlikely]], weights, classes.max() + 1)
        for weights in (None, is_copied[unlikely], counts[unlikely])
    )
    is_resampled = (n_copied >= FEWEST_ORIGINALS) & (n_copied > n_unlikely / 2)
    most_repeats = np.where(is_resampled, 3 * n_rows / np.maximum(n_unlikely, 1), 0)
    first, position = first_occurrences(hashes + labels)
    is_copy = (np.bincount(position)[position] <= most_repeats[classes]) & (originals == own)
    return np.asarray(originals[np.where(is_copy, first[position], own)])


def _labels_agree(y: Any, originals: np.ndarray) -> bool:
    if y is None:
        return True
    labels = hash_rows(y, 0, exact=True)
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    sizes, n_sets = np.unique(np.bincount(originals), return_counts=True)
    n_expected = n_sets[sizes > 1] @ (1 - (shares ** sizes[sizes > 1, None]).sum(axis=1))
    return bool(
        len(np.unique(originals[labels != labels[originals]])) <= MOST_CONFLICTS * n_expected
    )
