"""Target encoding for columns with too many levels or words to give each its own feature.

A ridge regression maps a column's sparse features to a few scores for the classes. For the
indicators of a category, the scores are its levels' class shares, shrunk towards the overall ones.
"""

from typing import Any

import numpy as np
from sklearn.linear_model import Ridge

from sklearn_wuq._fitting._splitting import shuffled_clusters

# The number of scores for a column does not grow past this with the number of classes.
MOST_SCORES = 8
N_FOLDS = 5
# A level starts as if it had this many rows with the overall class shares, so that a pure level of
# one row scores lower than a pure level of fifty.
PRIOR_ROWS = 2.0


class CrossFitting:
    """The targets, weights and folds that all the columns of one table share.

    Rows with the same number in `clusters` share a fold.
    """

    def __init__(
        self, y: np.ndarray, weights: np.ndarray, clusters: np.ndarray, rng: np.random.RandomState
    ) -> None:
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) > MOST_SCORES:  # Random points keep many classes apart in few dimensions.
            points = rng.normal(size=(len(classes), MOST_SCORES))
        else:
            points = np.eye(len(classes))[:, -1:] if len(classes) == 2 else np.eye(len(classes))
        self.targets = points[labels] - np.average(points[labels], axis=0, weights=weights)
        self.weights = weights / weights[weights > 0].mean()
        clusters = np.unique(clusters, return_inverse=True)[1]
        self.folds = shuffled_clusters(clusters, rng) % N_FOLDS

    def fit(self, features: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return coefficients for new rows, and scores for these that ignore their own labels."""
        coefficients = np.zeros((features.shape[1], self.targets.shape[1]))
        scores = np.zeros_like(self.targets)
        ridge = Ridge(PRIOR_ROWS, fit_intercept=False, solver="lsqr", tol=1e-6, max_iter=100)
        folds = np.unique(self.folds)
        for fold in folds:
            held = self.folds == fold
            if (rest := ~held & (self.weights > 0)).any():
                ridge.fit(features[rest], self.targets[rest], self.weights[rest])
                fitted = ridge.coef_.T.reshape(coefficients.shape)
                scores[held] = features[held] @ fitted
                coefficients += fitted / len(folds)
        return coefficients.astype(np.float32), scores
