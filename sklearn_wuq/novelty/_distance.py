"""Distance to the known rows of the predicted class."""

from dataclasses import dataclass

import numpy as np

from sklearn_wuq._encoding._encoder import Encoded
from sklearn_wuq._fitting._blocks import map_blocks
from sklearn_wuq._tables._centroids import distance_terms, find_centroids, squared_distances
from sklearn_wuq._tables._points import principal_axes
from sklearn_wuq._tables._rows import some_rows

# These bound the time of a prediction, and the stored size at about 4 MB.
CENTROIDS_EACH, MOST_CENTROIDS, MOST_AXES = 96, 4096, 128
# More rows than so many for each centroid would hardly move it.
ROWS_PER_CENTROID = 10
# This share of the mean variance within a class is added in every direction.
VARIANCE_FLOOR = 0.05
# Squared distances well below this, one standard deviation, are all alike.
NEAR = 1.0


@dataclass
class Centroids:
    """Those of each class, in units of the spread within the classes."""

    #: Takes points into these units.
    whitening: np.ndarray
    #: The `distance_terms` of the centroids, class by class, and where each class starts.
    terms: np.ndarray
    starts: np.ndarray

    def __call__(self, encoded: Encoded, guesses: np.ndarray) -> np.ndarray:
        return self.distances(encoded.points, guesses)

    def distances(self, points: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        """Return the log squared distance to the nearest; NaN if the guessed class has none."""
        points, squares = points @ self.whitening, np.full(len(points), np.nan)
        for label in np.flatnonzero(np.bincount(guesses)):
            if len(terms := self.terms[self.starts[label] : self.starts[label + 1]]):
                rows = np.flatnonzero(guesses == label)
                squares[rows] = _nearest(terms, points.take(rows, axis=0))
        return np.log(squares + NEAR)


def fit_centroids(
    points: np.ndarray,
    labels: np.ndarray,
    n_classes: int,
    is_level: np.ndarray,
    rng: np.random.RandomState,
) -> Centroids:
    """Summarise the known rows. `is_level` marks the dimensions that take only two values."""
    most_each = most_rows_each(n_classes) // ROWS_PER_CENTROID
    by_class = (np.flatnonzero(labels == label) for label in range(n_classes))
    parts = [rows[some_rows(len(rows), ROWS_PER_CENTROID * most_each, rng)] for rows in by_class]
    rows = np.concatenate(parts)
    points, labels = points[rows], labels[rows]
    # However rare a level is, having it is no more than one standard deviation from lacking it.
    floors = np.ptp(points, axis=0) ** 2 * is_level
    axes = principal_axes(points, MOST_AXES, rng)
    points = points if axes is None else points @ axes
    covariance = np.diag(floors) if axes is None else (axes.T * floors) @ axes
    for own in np.split(points, np.cumsum([len(part) for part in parts])[:-1]):
        if len(own):
            centred = own - own.mean(axis=0)
            covariance += centred.T @ centred / len(points)
    # Few rows for their dimensions underrate the narrow directions, and get a higher floor. The
    # points have a total variance of 1, so classes without any spread keep a sensible unit.
    share, size = VARIANCE_FLOOR + len(covariance) / len(points), len(covariance)
    covariance += share * max(np.trace(covariance), VARIANCE_FLOOR) / size * np.eye(size)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
    centroids, owners = find_centroids(points := points @ whitening, labels, most_each)
    # A class that is more spread out than the others is measured in its own units.
    spreads = np.array([_variance(points[labels == label]) for label in range(n_classes)])
    scales = np.maximum(spreads / (spreads[labels].mean() + NEAR), 1)
    terms = distance_terms(centroids) / scales[owners, None]
    starts = owners.searchsorted(np.arange(n_classes + 1))
    return Centroids(whitening if axes is None else axes @ whitening, terms, starts)


def most_rows_each(n_classes: int) -> int:
    """Return the most rows of one class that `fit_centroids` uses."""
    return ROWS_PER_CENTROID * max(min(CENTROIDS_EACH, MOST_CENTROIDS // n_classes), 1)


def _variance(points: np.ndarray) -> float:
    return float(points.var(axis=0, ddof=1).sum()) if len(points) > 1 else 0.0


def _nearest(terms: np.ndarray, points: np.ndarray) -> np.ndarray:
    return map_blocks(
        lambda part: [squared_distances(terms, part).min(axis=0)], points, values_per_row=len(terms)
    )[0]
