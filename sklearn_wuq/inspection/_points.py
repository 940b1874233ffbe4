"""Rows of any kind as points, between which a distance means something."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize

from sklearn_wuq._tables._frames import is_texts
from sklearn_wuq._tables._schema import Schema
from sklearn_wuq._tables._values import to_text

# Standard deviations beyond which a value counts as no farther, so that a wild one decides nothing.
FARTHEST = 3
# Up to this many coordinates, distances are quicker between dense points.
MOST_DENSE = 300


def to_points(X: Any, columns: np.ndarray | None = None) -> Any:
    """Return a point for each row, from all columns or some. Wide points may be sparse."""
    if sparse.issparse(X):
        chosen = sparse.csr_matrix(X if columns is None else X[:, columns], dtype=float, copy=True)
        chosen.data = np.nan_to_num(chosen.data, posinf=0, neginf=0)
        return normalize(chosen)
    if is_texts(X):
        return _count_words([to_text(text) for text in X])
    schema = Schema(X)
    numbers, codes, texts = (schema if columns is None else schema.select(columns)).read(X)
    if not codes.size and not texts:
        return standardise(numbers)
    parts = [sparse.csr_matrix(standardise(numbers)), *map(_count_words, texts)]
    for column in (codes - codes.min(axis=0)).T:
        parts.append(sparse.csr_matrix((np.ones(len(column)), column, np.arange(len(column) + 1))))
    points = sparse.hstack(parts, format="csr")
    return points.toarray() if points.shape[1] <= MOST_DENSE else points


def standardise(numbers: np.ndarray) -> np.ndarray:
    """Return each column in standard deviations from its mean, with 0 for what is missing."""
    known = np.isfinite(numbers)
    counts = np.maximum(known.sum(axis=0), 1)
    # Dividing by the largest value first keeps the squares finite.
    values = np.where(known, numbers, 0)
    values /= np.maximum(abs(values).max(axis=0), np.finfo(float).tiny)
    values = (values - values.sum(axis=0) / counts) * known
    spread = np.sqrt(np.square(values).sum(axis=0) / counts)
    return np.clip(values / np.where(spread > 1e-12, spread, np.inf), -FARTHEST, FARTHEST)


def _count_words(texts: list[str]) -> Any:
    return HashingVectorizer(n_features=2**14, binary=True, alternate_sign=False).transform(texts)
