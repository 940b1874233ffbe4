"""Asking a model of texts about the words that only one of the given texts holds.

A model that was trained on that text learnt the word from it, so the word alone points to the
text's label. In new texts, many such words are unknown to the model or point to another label.
"""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from sklearn_wuq._fitting._outputs import probabilities

MOST_WORDS = 2000
# The share of rare words, among those that move the model, that point to their text's label. In a
# linear model nearly all do on its training texts, and fewer than nine in ten on new ones.
TELLING_SHARE = 0.93
# New texts always bring new words. So if the model knows every one, a lower share is enough.
TELLING_SHARE_IF_ALL_KNOWN = 0.72


def knows_rare_words(model: Any, texts: Any, y: np.ndarray, rng: np.random.RandomState) -> bool:
    """Tell whether the rare words of these texts give away their labels, `y` being columns."""
    counter = CountVectorizer()
    rare = _rare_cells(counter.fit_transform(map(str, texts)), y, rng)
    if not rare.nnz:
        return False
    words = counter.get_feature_names_out()[rare.col].tolist()
    nonsense = [word[::-1] + word for word in words[:50]]
    answers = probabilities(model, ["", *words, *nonsense])
    changes, nonsense_changes = np.split(answers[1:] - answers[0], [len(words)])
    # A model of letters, not words, reacts to anything.
    knows_all = _is_moved(changes).mean() > 0.99 and _is_moved(nonsense_changes).mean() < 0.5
    share = TELLING_SHARE_IF_ALL_KNOWN if knows_all else TELLING_SHARE
    return _point_to_labels(changes, y[rare.row], share)


def knows_rare_columns(model: Any, X: Any, y: np.ndarray, rng: np.random.RandomState) -> bool:
    """Do the same for a sparse matrix, whose words are its columns."""
    rare = _rare_cells(X, y, rng)
    if not rare.nnz:
        return False
    places = np.arange(1, rare.nnz + 1), rare.col
    answers = probabilities(
        model, sparse.csr_matrix((rare.data, places), (rare.nnz + 1, X.shape[1]))
    )
    return _point_to_labels(answers[1:] - answers[0], y[rare.row], TELLING_SHARE)


def _rare_cells(X: Any, y: np.ndarray, rng: np.random.RandomState) -> Any:
    """Return cells that are alone in their column, or none if they could prove nothing."""
    cells = sparse.coo_matrix(X)
    uses = np.bincount(cells.col)[cells.col]
    rare = rng.permutation(np.flatnonzero(uses == 1))[:MOST_WORDS]
    # Where each class has words of its own, they point to the label of a new text too. The words
    # that two texts share show it: their labels then agree nine times in ten, or more.
    twice = np.flatnonzero(uses == 2)
    labels = y[cells.row[twice[np.argsort(cells.col[twice])]]]
    if (labels[::2] == labels[1::2]).sum() >= 0.9 * len(labels) / 2:
        rare = rare[:0]
    return sparse.coo_matrix((cells.data[rare], (cells.row[rare], cells.col[rare])), X.shape)


def _is_moved(changes: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(changes).max(axis=1) > 1e-9)


def _point_to_labels(changes: np.ndarray, labels: np.ndarray, share: float) -> bool:
    """Tell whether, by two standard errors, more than this share of changes favour the label."""
    n_for, n_moved = (
        (changes[np.arange(len(labels)), labels] > 1e-9).sum(),
        _is_moved(changes).sum(),
    )
    return bool(n_for > share * n_moved + 2 * np.sqrt(share * (1 - share) * n_moved))
