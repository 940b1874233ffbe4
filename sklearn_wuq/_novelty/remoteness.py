"""Class-conditional Mahalanobis distance to the nearest prototype, and its tail probability.

Each class is summarised by centroids of a few neighbouring rows, so that no single row is stored.
A row's squared distance d^2 is to the nearest centroid of the class that the model predicts, in the
metric of the pooled within-class covariance with a ridge. It is divided by the class's variance
relative to the others', where that is above 1. The row's remoteness is

    log(d^2 + 1) - the median of that on ordinary rows - sum over its texts of log(known + 0.1),

where `known` is the share of a text's words that are known. If the user gives an outlier detector,
its standardised score takes the place of log(d^2 + 1).

Remoteness has no natural scale, so it is ranked among that of ordinary rows, whose distances are
cross-fitted. `TailProbability` gives the result as a surprise: minus the log of the empirical
p-value, with an exponential tail beyond the largest ordinary value.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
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
from sklearn_wuq._utils.typing import Estimator, Table

# The surprise from which a row counts as remote: it is then among the remotest twentieth.
REMOTE_SURPRISE = np.log(20)
# The least scale of the exponential tail: the rise in a score that makes it e times as rare. For a
# log squared distance, this is the tail of Student's distribution with eight degrees of freedom.
LEAST_TAIL_SCALE = 0.25

# The most centroids for one class and for all classes, and the most dimensions that a point keeps.
# They bound the time of a prediction, and the stored size at about 4 MB.
CENTROIDS_PER_CLASS, MOST_CENTROIDS, MOST_AXES = 96, 4096, 128
# The most rows that are used for each centroid. More would hardly move it.
ROWS_PER_CENTROID = 10
# The least ridge on the covariance, as a share of its mean variance. It keeps a direction without
# any spread from deciding the distance.
VARIANCE_FLOOR = 0.05
# This is added to a squared distance before its logarithm is taken, so that all distances well
# below one standard deviation count alike.
DISTANCE_FLOOR = 1.0


@stored
@dataclass
class TailProbability:
    """Gives -log p, the surprise, where p is the share of ordinary rows that reach a score.

    It is piecewise linear in the score.
    """

    #: The knots: rising scores, and minus the log of the share of ordinary rows that reach each.
    scores: np.ndarray
    surprises: np.ndarray

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Return the surprise of each score."""
        return np.asarray(np.interp(scores, self.scores, self.surprises))


@stored
@dataclass
class Centroids:
    """The prototypes of each class, in a space where the within-class covariance is white."""

    #: Shape (dimension, axis): the linear map that takes points into that space.
    whitening: np.ndarray
    #: The `distance_terms` of the centroids, class after class.
    terms: np.ndarray
    #: Where each class starts in `terms`, followed by where the last one ends.
    starts: np.ndarray

    def __call__(self, encoded: EncodedRows, guesses: np.ndarray) -> np.ndarray:
        """Return the `distances` of encoded rows."""
        return self.distances(encoded.points, guesses)

    def distances(self, points: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        """Return each point's log squared distance to the nearest centroid of its guessed class.

        It is NaN if that class has no centroid.
        """
        points = points @ self.whitening
        squares = np.full(len(points), np.nan)
        for label in np.flatnonzero(np.bincount(guesses)):
            terms = self.terms[self.starts[label] : self.starts[label + 1]]
            if len(terms):
                rows = np.flatnonzero(guesses == label)
                squares[rows] = _least_squared_distances(terms, points.take(rows, axis=0))
        return np.log(squares + DISTANCE_FLOOR)


@stored
@dataclass
class OwnDetector:
    """A fitted copy of the user's own outlier detector, which takes the place of `Centroids`."""

    detector: Estimator
    #: The standard deviation of its scores on ordinary rows.
    scale: float = 1.0

    def __call__(self, encoded: EncodedRows, guesses: np.ndarray) -> np.ndarray:
        """Return its scores in standard deviations, with the sign by which higher is stranger."""
        return np.asarray(-self.detector.decision_function(self.input(encoded)) / self.scale)

    def input(self, encoded: EncodedRows) -> Table:
        """Return the table that the detector reads: the points and the shares of known words.

        A pipeline can prepare its own input, so it gets the features of the model's last step.
        """
        if isinstance(self.detector, Pipeline):
            return encoded.features
        return np.hstack([encoded.points, np.nan_to_num(encoded.known.T)])


@stored
@dataclass
class Remoteness:
    """A fitted measure of how far a row is from the known ones: distance plus unknown words."""

    #: None if rows have no points, as plain texts have none.
    distance: Centroids | OwnDetector | None
    #: The median distance of the held-out rows. It also stands in for a distance that is NaN.
    usual: float
    #: Turns a remoteness into its surprise among the held-out rows.
    tail: TailProbability

    def __call__(self, encoded: EncodedRows, guesses: np.ndarray) -> np.ndarray:
        """Return the remoteness of each row."""
        distances = (
            np.zeros(len(guesses)) if self.distance is None else self.distance(encoded, guesses)
        )
        return _add_unknown_words(distances - self.usual, encoded.known)


def fit_remoteness(
    encoded: EncodedRows,
    classes: np.ndarray,
    guesses: np.ndarray,
    labels: RowLabels,
    detector: Estimator | None,
    rng: np.random.RandomState,
) -> tuple[Remoteness, np.ndarray]:
    """Fit the measure of remoteness. Return it with that of the held-out rows, as if they were new.

    `classes` holds the position of each encoded row's class, or -1 if it is out of scope. The
    held-out rows come first, and only they have `guesses` and `labels`. The user's `detector`, if
    any, takes the place of the centroids.
    """
    n_held_out, n_classes = len(guesses), labels.shares.shape[1] - 1
    distance: Centroids | OwnDetector | None = None
    distances = np.zeros(n_held_out)
    if detector is not None:
        distance, distances = _cross_fit_detector(detector, encoded, classes, labels, rng)
    elif encoded.points.shape[1]:
        distance, distances = _cross_fit_centroids(
            encoded.points, classes, guesses, labels, n_classes, rng
        )

    ordinary = np.flatnonzero(classes[:n_held_out] >= 0)
    measured = ordinary[~np.isnan(distances[ordinary])]
    usual = float(np.median(distances[measured])) if len(measured) else np.nan
    remoteness = _add_unknown_words(distances - usual, encoded.known[:, :n_held_out])
    return Remoteness(distance, usual, fit_tail(remoteness[ordinary])), remoteness


def _cross_fit_centroids(
    points: np.ndarray,
    classes: np.ndarray,
    guesses: np.ndarray,
    labels: RowLabels,
    n_classes: int,
    rng: np.random.RandomState,
) -> tuple[Centroids, np.ndarray]:
    """Return the centroids for new rows, and each held-out row's distance to those of other folds.

    `classes` holds the class of each point, or -1. Points beyond the held-out rows are in no fold,
    so they are used in every fit.

    Centroids use only so many rows of each class. Where a fold can be spared without going short
    of those, the folds may be few and large, and the last fit is as good as one on all rows.
    """
    n_held_out = len(guesses)
    n_folds = _fewest_lossless_folds(classes, labels.clusters, n_classes)
    folds = np.full(len(points), -1)
    folds[:n_held_out] = random_folds(labels.clusters, rng, n_folds or N_FOLDS)
    is_binary = ((points == points.min(axis=0)) | (points == points.max(axis=0))).all(axis=0)

    distances = np.full(n_held_out, np.nan)
    for fold in np.unique(folds[:n_held_out]):
        rows = np.flatnonzero(folds == fold)
        classes_outside = np.where(folds == fold, -1, classes)
        if classes_outside.max() >= 0:
            centroids = _fit_centroids(points, classes_outside, n_classes, is_binary, rng)
            distances[rows] = centroids.distances(points[rows], guesses[rows])
    if n_folds is None:
        centroids = _fit_centroids(points, classes, n_classes, is_binary, rng)
    return centroids, distances


def _fewest_lossless_folds(classes: np.ndarray, clusters: np.ndarray, n_classes: int) -> int | None:
    """Return the fewest folds that leave every class all the rows that its centroids can use.

    The result is None if that would take more than `N_FOLDS`, or if rows come in clusters.
    """
    if np.bincount(clusters).max() > 1:  # Fewer groups would cover less, however many their rows.
        return None
    sizes = np.bincount(classes[classes >= 0], minlength=n_classes)
    spare_share = 1 - ROWS_PER_CENTROID * _centroids_per_class(n_classes) / max(sizes.min(), 1)
    return math.ceil(1 / spare_share) if spare_share >= 1 / N_FOLDS else None


def _centroids_per_class(n_classes: int) -> int:
    """Return the most centroids that one class may have."""
    return max(min(CENTROIDS_PER_CLASS, MOST_CENTROIDS // n_classes), 1)


def _fit_centroids(
    points: np.ndarray,
    classes: np.ndarray,
    n_classes: int,
    is_binary: np.ndarray,
    rng: np.random.RandomState,
) -> Centroids:
    """Estimate the metric and the centroids from (row, dimension) points.

    Points of the class -1 are ignored. `is_binary` marks the dimensions that take only two values,
    such as those of a category's levels.
    """
    # 1. Sample each class's rows, and put them in order of class.
    n_centroids = _centroids_per_class(n_classes)
    by_class = (np.flatnonzero(classes == label) for label in range(n_classes))
    samples = [
        rows[subsample_rows(len(rows), ROWS_PER_CENTROID * n_centroids, rng)] for rows in by_class
    ]
    rows = np.concatenate(samples)
    points, classes = points[rows], classes[rows]

    # 2. Pool the covariance within the classes. A binary dimension gets its squared range added, so
    # that having a level, however rare, is at most one standard deviation from lacking it.
    floors = np.ptp(points, axis=0) ** 2 * is_binary
    axes = principal_axes(points, MOST_AXES, rng)
    points = points if axes is None else points @ axes
    covariance = np.diag(floors) if axes is None else (axes.T * floors) @ axes
    for class_points in np.split(points, np.cumsum([len(sample) for sample in samples])[:-1]):
        if len(class_points):
            centred = class_points - class_points.mean(axis=0)
            covariance += centred.T @ centred / len(points)

    # 3. Add a ridge. Few rows for their dimensions underrate the narrow directions, so they get a
    # larger one. The trace has a floor too: the points have a total variance of 1, so classes
    # without any spread keep a sensible unit.
    n_axes = len(covariance)
    ridge_share = VARIANCE_FLOOR + n_axes / len(points)
    covariance += ridge_share * max(np.trace(covariance), VARIANCE_FLOOR) / n_axes * np.eye(n_axes)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T

    # 4. Find the centroids. A class that is more spread out than average gets units of its own.
    points = points @ whitening
    centroids, centroid_classes = find_centroids(points, classes, n_centroids)
    variances = np.array([_total_variance(points[classes == label]) for label in range(n_classes)])
    scales = np.maximum(variances / (variances[classes].mean() + DISTANCE_FLOOR), 1)
    terms = distance_terms(centroids) / scales[centroid_classes, None]
    starts = centroid_classes.searchsorted(np.arange(n_classes + 1))
    return Centroids(whitening if axes is None else axes @ whitening, terms, starts)


def _total_variance(points: np.ndarray) -> float:
    return float(points.var(axis=0, ddof=1).sum()) if len(points) > 1 else 0.0


def _least_squared_distances(terms: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return each point's squared distance to the nearest of the centroids with these terms."""
    return map_blocks(
        lambda part: [squared_distances(terms, part).min(axis=0)], points, values_per_row=len(terms)
    )[0]


def _add_unknown_words(distances: np.ndarray, known_shares: np.ndarray) -> np.ndarray:
    """Return the remoteness, from centred distances and (vocabulary, row) shares of known words.

    A NaN is no evidence: such a distance is set to 0, in place, and such a share counts as 1. The
    0.1 bounds what a text without any known word adds.
    """
    distances[np.isnan(distances)] = 0
    if not len(known_shares):
        return distances
    return distances - np.log(np.fmin(known_shares, 1) + 0.1).sum(axis=0)


def fit_tail(scores: np.ndarray) -> TailProbability:
    """Tabulate the tail probability of some ordinary scores, and extend it exponentially.

    Among n scores, the probability for a value that m of them reach is (m + 1) / (n + 1), as in a
    conformal p-value. The scale of the extension is the mean excess of the largest sqrt(n) scores.
    """
    ordered, n_rows = np.sort(scores), len(scores)
    # The knots are spaced both evenly and geometrically in rank, so the upper tail has many.
    ranks = np.r_[np.geomspace(1, n_rows, 40), np.linspace(1, n_rows, 40)].round().astype(int)
    knots = np.unique(ordered[-ranks])
    surprises = -np.log((n_rows - ordered.searchsorted(knots) + 1) / (n_rows + 1))

    # Two more knots make the extension: one just past the largest score, and one far beyond it.
    largest = ordered[-int(np.sqrt(n_rows)) :]
    scale = max((largest - largest[0]).mean(), LEAST_TAIL_SCALE)
    beyond = np.array([1e-6, 100])
    return TailProbability(
        np.r_[knots, knots[-1] + beyond * scale], np.r_[surprises, np.log(n_rows + 1) + beyond]
    )


# The user's own detector.


def check_novelty(novelty: Any) -> None:
    """Raise a ValueError unless `novelty` is "auto", None or a detector that can score new rows."""
    if isinstance(novelty, FrozenEstimator):
        raise ValueError(
            "novelty must be a detector that is not frozen: copies of it are fitted on the rows "
            "given to fit. Pass it without FrozenEstimator."
        )
    # LocalOutlierFactor has its decision_function only once it is switched to novelty.
    last = last_step(novelty) if hasattr(novelty, "fit") else None
    can_score = hasattr(novelty, "decision_function") or hasattr(last, "novelty")
    if novelty not in ("auto", None) and not can_score:
        raise ValueError(
            "novelty must be 'auto', None or an outlier detector such as IsolationForest(); "
            f"got {novelty!r}."
        )


def _cross_fit_detector(
    detector: Estimator,
    encoded: EncodedRows,
    classes: np.ndarray,
    labels: RowLabels,
    rng: np.random.RandomState,
) -> tuple[OwnDetector, np.ndarray]:
    """Return a copy of the user's detector, and each held-out row's score from the other folds.

    A detector may find its own training rows far more familiar than new ones. The copy that is
    kept gets as many rows as a fold's, since the scale of some detectors' scores grows with their
    rows. They are drawn from all clusters.
    """
    if not (isinstance(detector, Pipeline) or encoded.points.shape[1] or len(encoded.known)):
        raise ValueError(
            f"{type(detector).__name__} needs numeric features, and this model has none. Put "
            "it in a pipeline behind a step that makes some, or set novelty='auto'."
        )
    # LocalOutlierFactor scores new rows only with this switch.
    switches = {name: True for name in detector.get_params() if name.split("__")[-1] == "novelty"}
    template = set_seeds(unfitted_copy(detector), rng).set_params(**switches)
    table, n_held_out = OwnDetector(template).input(encoded), len(labels.rows)
    folds = np.full(len(classes), -1)
    folds[:n_held_out] = random_folds(labels.clusters, rng, N_FOLDS)
    if np.bincount(folds[:n_held_out]).max() > n_held_out / 2:  # The copies would differ in size.
        folds[:n_held_out] = random_folds(np.arange(n_held_out), rng, N_FOLDS)

    def fit_copy(rows: np.ndarray) -> Estimator:
        return unfitted_copy(template).fit(take_rows(table, rows), None)

    scores, in_scope = np.full(n_held_out, np.nan), np.flatnonzero(classes >= 0)
    for fold in np.unique(folds[:n_held_out]):
        test = np.flatnonzero(folds == fold)
        train = np.flatnonzero((folds != fold) & (classes >= 0))
        scores[test] = -fit_copy(train).decision_function(take_rows(table, test))
    scale = float(scores[classes[:n_held_out] >= 0].std()) or 1.0
    n_rows_per_copy = len(train)  # The last fold's, which is about that of every fold.
    kept = fit_copy(in_scope[subsample_rows(len(in_scope), n_rows_per_copy, rng)])
    return OwnDetector(kept, scale), scores / scale
