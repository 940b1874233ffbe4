"""Distance to the known rows of the predicted class, in that class's own metric."""

import numpy as np

from sklearn_wuq._fitting._blocks import map_blocks

# Rows kept of each class and of all together, which caps the stored size at about 2 MB.
ROWS_EACH, MOST_ROWS = 192, 4096
# They are picked from so many of each class.
MOST_CANDIDATES = 4000
# A class's covariance leans on the pooled one as on this many rows, and has this share of its
# mean variance added in every direction.
POOLED_ROWS, VARIANCE_FLOOR = 10, 0.05
# Beyond this many classes they share one metric, which caps its size too.
MOST_METRICS = 40
# Distances well under half a standard deviation are all alike.
NEAR = 0.25
N_FOLDS, SCORED_ROWS = 6, 3000


class Distance:
    """Finds gaps between clusters, new classes and strange combinations of ordinary values.

    A distance is the logarithm of a ratio, and 0 for a typical row of its class.
    """

    def fit(
        self,
        points: np.ndarray,
        labels: np.ndarray,
        guesses: np.ndarray,
        folds: np.ndarray,
        n_classes: int,
        rng: np.random.RandomState,
    ) -> np.ndarray:
        """Return the distances that some of the rows would have if they were new, and else NaN."""
        order = rng.permutation(len(points))
        found, folds = np.full(len(points), np.nan), folds[order] % N_FOLDS
        for fold in range(N_FOLDS):
            held, rest = order[folds == fold][: SCORED_ROWS // N_FOLDS], order[folds != fold]
            if len(held) and len(rest):
                known = KnownRows(points[rest], labels[rest], n_classes)
                found[held] = known.log_distance(points[held], guesses[held])
        self.known = KnownRows(points[order], labels[order], n_classes)
        if np.isnan(found).all():  # All rows are in one cluster, so none can test another.
            found = self.known.log_distance(points, guesses)
        # Some classes are tighter than others. Five typical rows steady the estimate of that.
        is_scored, typical = ~np.isnan(found), np.full(5, np.nanmedian(found))
        by_class = (found[is_scored & (guesses == label)] for label in range(n_classes))
        self.usual = np.array([np.median(np.r_[each, typical]) for each in by_class])
        return found - self.usual[guesses]

    def __call__(self, points: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        return self.known.log_distance(points, guesses) - self.usual[guesses]


class KnownRows:
    """Some rows of each class, whitened by the covariance within it."""

    def __init__(self, points: np.ndarray, labels: np.ndarray, n_classes: int) -> None:
        """The rows must come in random order."""
        by_class = [points[labels == label] for label in range(n_classes)]
        centred = [rows - rows.mean(axis=0) if len(rows) else rows for rows in by_class]
        pooled = np.sum([rows.T @ rows for rows in centred], axis=0) / len(points)
        if n_classes > MOST_METRICS:
            self.metrics = [_whitening(pooled)] * n_classes
        else:
            self.metrics = [
                _whitening((rows.T @ rows + POOLED_ROWS * pooled) / (len(rows) + POOLED_ROWS))
                for rows in centred
            ]
        self.rows, self.near = [], NEAR
        n_each = max(min(ROWS_EACH, MOST_ROWS // n_classes), 2)
        for rows, metric in zip(by_class, self.metrics, strict=True):
            rows = (rows if len(rows) > 1 else points)[:MOST_CANDIDATES] @ metric
            if len(rows) > n_each:
                # A random sample would lack a class's small branches, so some go to outlying rows.
                n_random = n_each - n_each // 4
                gaps = _squared_gaps(rows[n_random:], _extended(rows[:n_random]))
                outlying = n_random + np.argsort(-gaps, kind="stable")[: n_each // 4]
                rows = rows[np.r_[:n_random, outlying]]
            self.rows.append(_extended(rows))

    def log_distance(self, points: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        squares = np.empty(len(points))
        for label in np.flatnonzero(np.bincount(guesses)):
            rows = np.flatnonzero(guesses == label)
            squares[rows] = _squared_gaps(points[rows] @ self.metrics[label], self.rows[label])
        return np.log(np.maximum(squares, 0) + self.near) / 2


def _extended(known: np.ndarray) -> np.ndarray:
    """With a 1 appended to a point, one product with this gives its distances, less its length."""
    return np.c_[-2 * known, np.einsum("rd,rd->r", known, known)]


def _squared_gaps(points: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return each point's squared distance to the nearest of the `_extended` rows."""
    with_ones = np.ones((len(points), known.shape[1]))
    with_ones[:, :-1] = points
    [nearest] = map_blocks(
        lambda part: [(known @ part.T).min(axis=0)], with_ones, values_per_row=len(known)
    )
    return nearest + np.einsum("rd,rd->r", points, points)


def _whitening(covariance: np.ndarray) -> np.ndarray:
    # The points have a total variance of 1, so classes without any spread keep a sensible unit.
    floor = VARIANCE_FLOOR * max(np.trace(covariance), 0.05) / len(covariance)
    return np.linalg.inv(np.linalg.cholesky(covariance + floor * np.eye(len(covariance)))).T
