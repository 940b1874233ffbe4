"""Target encoding for columns with too many levels or words to give each its own feature.

A ridge regression maps a column's sparse features to a few scores for the classes. For the
indicators of a category, the scores are its levels' class shares, shrunk towards the overall ones.
"""

from typing import Any

import numpy as np
from sklearn.linear_model import Ridge

from sklearn_wuq._fitting._splitting import random_folds

# The number of scores for a column does not grow past this with the number of classes.
MOST_SCORES = 8
# A level starts as if it had this many rows with the overall class shares, so that a pure level of
# one row scores lower than a pure level of fifty.
PRIOR_ROWS = 2.0


def fit_label_scores(
    columns: list[Any],
    y: np.ndarray,
    weights: np.ndarray,
    clusters: np.ndarray,
    rng: np.random.RandomState,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each column's coefficients for new rows, and its cross-fitted scores for these.

    Rows with the same number in `clusters` share a fold.
    """
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) > MOST_SCORES:  # Random points keep many classes apart in few dimensions.
        points = rng.normal(size=(len(classes), MOST_SCORES))
    else:
        points = np.eye(len(classes))[:, -1:] if len(classes) == 2 else np.eye(len(classes))
    targets = points[labels] - np.average(points[labels], axis=0, weights=weights)
    weights = weights / weights[weights > 0].mean()
    folds = random_folds(clusters, rng)
    return [_cross_fit(features, targets, weights, folds) for features in columns]


def _cross_fit(
    features: Any, targets: np.ndarray, weights: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    coefficients = np.zeros((features.shape[1], targets.shape[1]))
    scores, distinct = np.zeros_like(targets), np.unique(folds)
    ridge = Ridge(PRIOR_ROWS, fit_intercept=False, solver="lsqr", tol=1e-6, max_iter=100)
    for fold in distinct:
        held = folds == fold
        if (rest := ~held & (weights > 0)).any():
            ridge.fit(features[rest], targets[rest], weights[rest])
            fitted = ridge.coef_.T.reshape(coefficients.shape)
            scores[held] = features[held] @ fitted
            coefficients += fitted / len(distinct)
    return coefficients.astype(np.float32), scores
