"""How far a row is from the known ones: its distance, plus its unknown words."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_wuq._encoding._encoder import Encoded
from sklearn_wuq._fitting._splitting import N_FOLDS, random_folds
from sklearn_wuq.audit._labels import Labels
from sklearn_wuq.novelty._detector import OwnDetector, fit_detector
from sklearn_wuq.novelty._distance import Centroids, fit_centroids, most_rows_each
from sklearn_wuq.novelty._tail import Tail, fit_tail


@dataclass
class Remoteness:
    """Adds up the distance and the unknown words, each as the logarithm of a ratio."""

    distance: Centroids | OwnDetector | None
    #: The median distance of the held-out rows, which stands in where a row has none.
    usual: float
    #: The remoteness of the held-out rows.
    tail: Tail

    def __call__(self, encoded: Encoded, guesses: np.ndarray) -> np.ndarray:
        distances = (
            np.zeros(len(guesses)) if self.distance is None else self.distance(encoded, guesses)
        )
        return _add_up(distances - self.usual, encoded.known)


def fit_remoteness(
    encoded: Encoded,
    known: np.ndarray,
    guesses: np.ndarray,
    labels: Labels,
    detector: Any,
    rng: np.random.RandomState,
) -> tuple[Remoteness, np.ndarray]:
    """Return the remoteness of new rows, and that which the first of these would have if new.

    `known` holds the class of each row, or -1. Only the first rows have guesses and labels.
    """
    n_rows, n_classes = len(guesses), labels.shares.shape[1] - 1
    distance: Centroids | OwnDetector | None = None
    distances = np.zeros(n_rows)
    if detector is not None:
        distance = fit_detector(detector, encoded, np.flatnonzero(known >= 0), rng)
        distances = distance(encoded, guesses)[:n_rows]
    elif encoded.points.shape[1]:
        distance, distances = _cross_fit(encoded.points, known, guesses, labels, n_classes, rng)
    ordinary = np.flatnonzero(known[:n_rows] >= 0)
    scored = ordinary[~np.isnan(distances[ordinary])]
    usual = float(np.median(distances[scored])) if len(scored) else np.nan
    found = _add_up(distances - usual, encoded.known[:, :n_rows])
    return Remoteness(distance, usual, fit_tail(found[ordinary])), found


def _cross_fit(
    points: np.ndarray,
    known: np.ndarray,
    guesses: np.ndarray,
    labels: Labels,
    n_classes: int,
    rng: np.random.RandomState,
) -> tuple[Centroids, np.ndarray]:
    """Return the centroids of all rows, and each fold's distances to those of the other folds.

    Centroids use only so many rows. Where a fold can be spared without going short of those, it
    may be a large one, and the centroids of the other folds are as good as those of all rows.
    """
    n_folds = _ample_folds(known, labels.clusters, n_classes)
    folds, distances = np.full(len(points), -1), np.full(len(guesses), np.nan)
    folds[: len(guesses)] = random_folds(labels.clusters, rng, n_folds or N_FOLDS)
    is_level = ((points == points.min(axis=0)) | (points == points.max(axis=0))).all(axis=0)
    for fold in np.unique(folds[: len(guesses)]):
        rows, others = np.flatnonzero(folds == fold), np.where(folds == fold, -1, known)
        if others.max() >= 0:
            centroids = fit_centroids(points, others, n_classes, is_level, rng)
            distances[rows] = centroids.distances(points[rows], guesses[rows])
    if n_folds is None:
        centroids = fit_centroids(points, known, n_classes, is_level, rng)
    return centroids, distances


def _ample_folds(known: np.ndarray, clusters: np.ndarray, n_classes: int) -> int | None:
    """Return the fewest folds that leave every class all the rows that its centroids use."""
    if np.bincount(clusters).max() > 1:  # Fewer groups would cover less, however many their rows.
        return None
    sizes = np.bincount(known[known >= 0], minlength=n_classes)
    spare = 1 - most_rows_each(n_classes) / max(sizes.min(), 1)
    return math.ceil(1 / spare) if spare >= 1 / N_FOLDS else None


def _add_up(distances: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A term that is NaN says nothing. The 0.1 bounds what a text without a known word adds."""
    distances[np.isnan(distances)] = 0
    return distances - np.log(np.fmin(known, 1) + 0.1).sum(axis=0) if len(known) else distances
