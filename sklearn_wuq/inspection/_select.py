"""Batch active learning: margin sampling, made diverse by greedy facility location.

The candidates are the rows with the smallest margin between their two likeliest classes, and each
has the weight (1 - margin)^2. The facility location objective of a chosen set is

    sum over candidates i of weight_i * max over chosen j of similarity(i, j),

with a Gaussian kernel for the similarity. Rows are chosen one at a time, each by its gain in that
objective times its own weight.
"""

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.preprocessing import normalize
from sklearn.utils import check_random_state

from sklearn_wuq._utils.containers import count_rows, is_table, is_texts, take_rows
from sklearn_wuq._utils.hashing import hash_rows
from sklearn_wuq._utils.points import fit_points
from sklearn_wuq._utils.profile import fit_profile, nonzero_cells
from sklearn_wuq._utils.typing import Estimator, Seed, Table
from sklearn_wuq._utils.validation import check_count
from sklearn_wuq._utils.values import to_text
from sklearn_wuq.inspection._inputs import plain_probabilities

# For each row to choose, this many of the rows with the smallest margins are candidates. More would
# give a more varied batch, of less uncertain rows.
CANDIDATES_PER_ROW = 20
# Rows are chosen in rounds of at most this many, each from its own share of the candidates. That
# bounds the matrix of similarities at 8 MB.
ROUND_SIZE = 50
# The kernel's bandwidth is this quantile of the squared distances between candidates. It is low, so
# that a chosen row stands only for its near neighbours.
BANDWIDTH_QUANTILE = 0.05
# The quantile is taken over the distances from this many candidates to all others, to save time.
BANDWIDTH_ROWS = 50


def select_to_label(model: Estimator, X: Table, n: int, *, random_state: Seed = 0) -> np.ndarray:
    """Select a batch of rows to label next, by margin sampling with diversity.

    The candidates are the close calls: rows with a small margin between their two likeliest
    classes. Each row chosen is the one that best represents the close calls that no earlier choice
    represents. So the batch avoids both copies of one case and lone outliers.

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

    # 1. Take the distinct rows with the smallest margins. Ties must not follow the order of the
    # rows, so they are shuffled.
    proba = plain_probabilities(model, X)
    ordered = np.sort(np.c_[np.zeros(len(proba)), proba])  # The 0 is a lone class's runner-up.
    margins = (ordered[:, -1] - ordered[:, -2]).round(9)
    shuffled = check_random_state(random_state).permutation(len(margins))
    by_margin = shuffled[margins[shuffled].argsort(kind="stable")]
    candidates, duplicates = _first_distinct(X, by_margin, CANDIDATES_PER_ROW * n)
    if len(candidates) <= n:
        return np.r_[candidates, duplicates][:n]

    # 2. Place and weight them. The small constant keeps the batch varied when the model is sure of
    # every row.
    points = _embed(take_rows(X, candidates), proba[candidates])
    weights = (1 - margins[candidates]) ** 2 + 1e-6

    # 3. Choose among them. The candidates are dealt out to the rounds in turn, and so is `n`.
    n_rounds = -(-n // ROUND_SIZE)
    chosen = np.empty(0, dtype=np.intp)
    for turn in range(n_rounds):
        offered = np.arange(turn, len(candidates), n_rounds)
        n_wanted = len(range(turn, n, n_rounds))
        picks = _facility_location(points[offered], weights[offered], points[chosen], n_wanted)
        chosen = np.r_[chosen, offered[picks]]
    return np.asarray(candidates[chosen])


def _first_distinct(X: Table, order: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `n` distinct rows from the start of `order`, and the duplicates passed over.

    Only the start is hashed, and it is doubled until it holds enough distinct rows.
    """
    head = order[:n]
    while True:
        hashes = hash_rows(take_rows(X, head), 0)
        firsts = np.sort(np.unique(hashes, return_index=True)[1])
        if len(firsts) >= n or len(head) == len(order):
            return head[firsts[:n]], np.delete(head, firsts)
        head = order[: 2 * len(head)]


def _embed(rows: Table, proba: np.ndarray) -> Table:
    """Return a (row, coordinate) matrix, dense or sparse, in which similar rows lie close.

    It joins blocks that each count about alike: the square roots of the probabilities (which give
    the Hellinger distance), the standardised cells, the pattern of entries in a wide sparse table,
    and the hashed words of each column of texts.
    """
    blocks = [np.sqrt(proba)]
    text_columns = [[to_text(text) for text in rows]] if is_texts(rows) else []
    if is_table(rows):
        profile, cells = fit_profile(rows)
        blocks.append(fit_points(profile, cells)(cells))
        text_columns = cells.texts
        if profile.bag is not None:
            blocks.append(normalize(nonzero_cells(profile.bag, rows)))
    vectorizer = HashingVectorizer(n_features=2**14, binary=True, alternate_sign=False)
    blocks += map(vectorizer.transform, text_columns)
    if not any(map(sparse.issparse, blocks)):
        return np.hstack(blocks)
    return sparse.hstack(list(map(sparse.csr_matrix, blocks)), format="csr")


def _facility_location(points: Table, weights: np.ndarray, earlier: Table, n: int) -> list[int]:
    """Return the positions of `n` of the `points`, chosen greedily as the module describes.

    `earlier` holds the points that earlier rounds chose, which already cover their neighbours.
    """
    distances = euclidean_distances(points, squared=True)
    sampled = distances[:BANDWIDTH_ROWS]
    sampled = sampled[sampled > 1e-9]
    bandwidth = np.quantile(sampled, BANDWIDTH_QUANTILE) if len(sampled) else 1.0
    similarity = np.exp(distances / -bandwidth)

    # `covered` is each point's similarity to the nearest chosen one, and `gains` what choosing each
    # point would add to the objective.
    covered = np.zeros(len(weights))
    if earlier.shape[0]:
        to_earlier = euclidean_distances(points, earlier, squared=True).min(axis=1)
        covered = np.exp(to_earlier / -bandwidth)
    gains = weights @ np.maximum(similarity - covered[:, None], 0)

    chosen = []
    for _ in range(n):
        best = int((weights * gains).argmax())
        chosen.append(best)
        # Only the points that `best` covers better than before change the gains of the others.
        improved = np.flatnonzero(similarity[best] > covered)
        old, new = covered[improved, None], similarity[best, improved, None]
        gains -= weights[improved] @ (np.clip(similarity[improved], old, new) - old)
        gains[best] = -np.inf
        covered[improved] = new[:, 0]
    return chosen
