"""The rows that are most worth labelling next."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.preprocessing import normalize
from sklearn.utils import check_random_state

from sklearn_wuq._utils.containers import count_rows, is_table, is_texts, take_rows
from sklearn_wuq._utils.hashing import hash_rows
from sklearn_wuq._utils.points import fit_points
from sklearn_wuq._utils.profile import filled_cells, fit_profile
from sklearn_wuq._utils.typing import Estimator, Seed, Table
from sklearn_wuq._utils.validation import check_count
from sklearn_wuq._utils.values import to_text
from sklearn_wuq.inspection._inputs import plain_probabilities

# For each row to choose, this many of the closest calls are candidates.
CANDIDATES_PER_ROW = 20
# Rows are chosen in rounds of this many, which bounds the table of similarities at 8 MB.
ROUND_SIZE = 50
# Candidates count as alike up to about the distance of the nearest 5% of their pairs.
ALIKE = 0.05


def select_to_label(model: Estimator, X: Table, n: int, *, random_state: Seed = 0) -> np.ndarray:
    """Return the positions of the `n` rows most worth labelling, as a varied batch.

    Candidates are the close calls: rows with a small margin between their two likeliest classes.
    Each row chosen is the one that stands for the most close calls that no earlier choice stands
    for. So the batch avoids copies of one case, and lone outliers.

    Parameters
    ----------
    model : fitted classifier
        Any classifier with `predict_proba` or `decision_function`, or a model with uncertainty,
        inside any nesting of pipelines, searches and frozen estimators.
    X : array-like, frame, sparse matrix or list of texts
        The rows that have no label yet, as `model.predict` takes them.
    n : int
        The number of rows to choose.
    random_state : int, RandomState or None, default=0
        Seed of the order among rows whose margins are tied.

    Returns
    -------
    ndarray of int, of shape (n,)
        Distinct positions in `X`, in the order in which they were chosen.

    See Also
    --------
    find_label_issues : Choose labels to check, among those that you have.

    Examples
    --------
    No iris of species 0 is a close call:

    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_wuq.inspection import select_to_label
    >>> X, y = load_iris(return_X_y=True)
    >>> chosen = select_to_label(GaussianNB().fit(X[::3], y[::3]), X, 4)
    >>> print(0 in y[chosen])
    False
    """
    check_count(n, "n", 1)
    if n > count_rows(X):
        raise ValueError(f"Cannot choose n={n} of {count_rows(X)} rows. Ask for at most that many.")
    if model is None:
        raise TypeError("With no model yet, label some rows at random, and fit one on those.")
    proba = plain_probabilities(model, X)
    ordered = np.sort(np.c_[np.zeros(len(proba)), proba])
    margins = (ordered[:, -1] - ordered[:, -2]).round(9)
    # Ties must not follow the order of the rows.
    shuffled = check_random_state(random_state).permutation(len(margins))
    order = shuffled[margins[shuffled].argsort(kind="stable")]
    candidates, copies = _first_distinct(X, order, CANDIDATES_PER_ROW * n)
    if len(candidates) <= n:
        return np.r_[candidates, copies][:n]
    points = _locate(take_rows(X, candidates), proba[candidates])
    # The small constant keeps the batch varied when the model is sure of every row.
    weights = (1 - margins[candidates]) ** 2 + 1e-6

    n_rounds, chosen = -(-n // ROUND_SIZE), np.empty(0, dtype=np.intp)
    for start in range(n_rounds):
        rows = np.arange(start, len(candidates), n_rounds)
        count = len(range(start, n, n_rounds))
        chosen = np.r_[chosen, rows[_cover(points[rows], weights[rows], points[chosen], count)]]
    return np.asarray(candidates[chosen])


def _first_distinct(X: Table, order: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `n` distinct rows from the start of `order`, and the copies passed over."""
    head = order[:n]
    while True:
        first = np.sort(np.unique(hash_rows(take_rows(X, head), 0), return_index=True)[1])
        if len(first) >= n or len(head) == len(order):
            return head[first[:n]], np.delete(head, first)
        head = order[: 2 * len(head)]


def _locate(rows: Any, proba: np.ndarray) -> Any:
    """Place rows by the model's opinion, and by their cells and words. Each part counts alike."""
    parts, texts = [np.sqrt(proba)], [[to_text(text) for text in rows]] if is_texts(rows) else []
    if is_table(rows):
        profile, cells = fit_profile(rows)
        parts.append(fit_points(profile, cells)(cells))
        texts = cells.texts
        if profile.bag is not None:
            parts.append(normalize(filled_cells(profile.bag, rows)))
    words = HashingVectorizer(n_features=2**14, binary=True, alternate_sign=False)
    parts += map(words.transform, texts)
    if not any(map(sparse.issparse, parts)):
        return np.hstack(parts)
    return sparse.hstack(list(map(sparse.csr_matrix, parts)), format="csr")


def _cover(points: Any, weights: np.ndarray, earlier: Any, count: int) -> list[int]:
    """Choose, one by one, the point that most raises the weighted similarity to a chosen one."""
    distances = euclidean_distances(points, squared=True)
    apart = distances[:50][distances[:50] > 1e-9]
    width = np.quantile(apart, ALIKE) if len(apart) else 1.0
    alike, covered = np.exp(distances / -width), np.zeros(len(weights))
    if earlier.shape[0]:
        covered = np.exp(euclidean_distances(points, earlier, squared=True).min(axis=1) / -width)
    gains, chosen = weights @ np.maximum(alike - covered[:, None], 0), []
    for _ in range(count):
        chosen.append(best := int((weights * gains).argmax()))
        nearer = np.flatnonzero(alike[best] > covered)
        old, new = covered[nearer, None], alike[best, nearer, None]
        gains -= weights[nearer] @ (np.clip(alike[nearer], old, new) - old)
        covered[nearer], gains[best] = new[:, 0], -np.inf
    return chosen
