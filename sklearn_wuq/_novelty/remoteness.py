"""How rare a score is among ordinary rows.

Distance to the known rows of the predicted class.

A user's own outlier detector, in the place of our distance.

How far a row is from the known ones: its distance, plus its unknown words.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from sklearn_wuq._calibration.labels import RowLabels
from sklearn_wuq._novelty.encoder import EncodedRows
from sklearn_wuq._utils.blocks import map_blocks
from sklearn_wuq._utils.cloning import set_seeds, unfitted_copy
from sklearn_wuq._utils.containers import subsample_rows, take_rows
from sklearn_wuq._utils.nesting import last_step
from sklearn_wuq._utils.points import (
    distance_terms,
    find_centroids,
    principal_axes,
    squared_distances,
)
from sklearn_wuq._utils.splitting import N_FOLDS, random_folds
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator

#: The surprise from which a row is among the remotest twentieth.
REMOTE = np.log(20)
# Beyond the largest ordinary score, it takes at least this much more to be e times as rare. For a
# log squared distance, that is the tail of Student's distribution with eight degrees of freedom.
LEAST_TAIL_LENGTH = 0.25

# These bound the time of a prediction, and the stored size at about 4 MB.
CENTROIDS_EACH, MOST_CENTROIDS, MOST_AXES = 96, 4096, 128
# More rows than so many for each centroid would hardly move it.
ROWS_PER_CENTROID = 10
# This share of the mean variance within a class is added in every direction.
VARIANCE_FLOOR = 0.05
# Squared distances well below this, one standard deviation, are all alike.
NEAR = 1.0


@stored
@dataclass
class TailProbability:
    """Gives the surprise of a score: minus the log of the share of ordinary rows that reach it."""

    scores: np.ndarray
    surprises: np.ndarray

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(scores, self.scores, self.surprises))


def fit_tail(scores: np.ndarray) -> TailProbability:
    """Tabulate some ordinary scores, and go on beyond them with an exponential tail."""
    ordered, n_rows = np.sort(scores), len(scores)
    ranks = np.r_[np.geomspace(1, n_rows, 40), np.linspace(1, n_rows, 40)].round().astype(int)
    knots = np.unique(ordered[-ranks])
    surprises = -np.log((n_rows - ordered.searchsorted(knots) + 1) / (n_rows + 1))
    top = ordered[-int(np.sqrt(n_rows)) :]
    length = max((top - top[0]).mean(), LEAST_TAIL_LENGTH)
    beyond = np.array([1e-6, 100])
    return TailProbability(
        np.r_[knots, knots[-1] + beyond * length], np.r_[surprises, np.log(n_rows + 1) + beyond]
    )


@stored
@dataclass
class Centroids:
    """Those of each class, in units of the spread within the classes."""

    #: Takes points into these units.
    whitening: np.ndarray
    #: The `distance_terms` of the centroids, class by class, and where each class starts.
    terms: np.ndarray
    starts: np.ndarray

    def __call__(self, encoded: EncodedRows, guesses: np.ndarray) -> np.ndarray:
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
    parts = [
        rows[subsample_rows(len(rows), ROWS_PER_CENTROID * most_each, rng)] for rows in by_class
    ]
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


@stored
@dataclass
class OwnDetector:
    """It gets points and shares of known words. A pipeline gets the last step's features."""

    detector: Estimator
    #: The standard deviation of its scores on the known rows.
    scale: float = 1.0

    def __call__(self, encoded: EncodedRows, guesses: np.ndarray) -> np.ndarray:
        """Return its scores in standard deviations. Higher is stranger."""
        return np.asarray(-self.detector.decision_function(self.input(encoded)) / self.scale)

    def input(self, encoded: EncodedRows) -> Any:
        if isinstance(self.detector, Pipeline):
            return encoded.features
        return np.hstack([encoded.points, np.nan_to_num(encoded.known.T)])


def fit_detector(
    detector: Estimator, encoded: EncodedRows, rows: np.ndarray, rng: np.random.RandomState
) -> OwnDetector:
    """Fit a copy on some of the rows."""
    if not (isinstance(detector, Pipeline) or encoded.points.shape[1] or len(encoded.known)):
        raise ValueError(
            f"{type(detector).__name__} needs numeric features, and this model has none. Put "
            "it in a pipeline behind a step that makes some, or set novelty='auto'."
        )
    # LocalOutlierFactor scores new rows only with this switch.
    switches = {name: True for name in detector.get_params() if name.split("__")[-1] == "novelty"}
    fitted = OwnDetector(set_seeds(unfitted_copy(detector), rng).set_params(**switches))
    given = take_rows(fitted.input(encoded), rows)
    fitted.scale = float(fitted.detector.fit(given, None).decision_function(given).std()) or 1.0
    return fitted


def check_novelty(novelty: Any) -> None:
    """Refuse anything but "auto", None and a detector that can score new rows."""
    # LocalOutlierFactor has its decision_function only once it is switched to novelty.
    last = last_step(novelty) if hasattr(novelty, "fit") else None
    can_score = hasattr(novelty, "decision_function") or hasattr(last, "novelty")
    if novelty not in ("auto", None) and not can_score:
        raise ValueError(
            "novelty must be 'auto', None or an outlier detector such as IsolationForest(); "
            f"got {novelty!r}."
        )


@stored
@dataclass
class Remoteness:
    """Adds up the distance and the unknown words, each as the logarithm of a ratio."""

    distance: Centroids | OwnDetector | None
    #: The median distance of the held-out rows, which stands in where a row has none.
    usual: float
    #: The remoteness of the held-out rows.
    tail: TailProbability

    def __call__(self, encoded: EncodedRows, guesses: np.ndarray) -> np.ndarray:
        distances = (
            np.zeros(len(guesses)) if self.distance is None else self.distance(encoded, guesses)
        )
        return _add_up(distances - self.usual, encoded.known)


def fit_remoteness(
    encoded: EncodedRows,
    known: np.ndarray,
    guesses: np.ndarray,
    labels: RowLabels,
    detector: Estimator,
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
    labels: RowLabels,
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
