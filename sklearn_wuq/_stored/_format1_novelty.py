"""The predicting halves of format 1's novelty, which only ever moved the mean."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from sklearn_wuq._fitting._nesting import transform
from sklearn_wuq._prediction._predictor import Batch
from sklearn_wuq._stored._format1_tables import as_table, numbers
from sklearn_wuq._stored._format2_stages._chain import Chain, two_shares
from sklearn_wuq.sources._base import Part

# Format 1 does not hold this, so it can never change.
LARGEST_SHARE = 0.999


def _as_shares(strange: np.ndarray) -> np.ndarray:
    return np.c_[np.zeros(len(strange)), LARGEST_SHARE * strange]


class DistanceNovelty:
    """Distance beyond the training range, and to the nearest prototype, against thresholds."""

    columns: np.ndarray
    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    tails: np.ndarray
    prototypes: np.ndarray
    thresholds: np.ndarray

    def shares(self, features: Any) -> np.ndarray | None:
        if not len(self.columns):
            return None
        values = numbers(as_table(features), self.columns)
        inside = np.minimum(np.maximum(values, self.low), self.high)
        with np.errstate(over="ignore"):
            below = np.linalg.norm(np.fmin(values - inside, 0) / self.tails[0], axis=1)
            above = np.linalg.norm(np.fmax(values - inside, 0) / self.tails[1], axis=1)
        is_present = ~np.isnan(inside)
        points = np.where(is_present, (inside - self.centre) / self.scale, 0)
        nearest = (self.prototypes**2 @ is_present.T - 2 * self.prototypes @ points.T).min(axis=0)
        gap = np.sqrt(np.maximum(nearest + (points**2).sum(axis=1), 0))
        ratio = (np.array([below, above, gap]) / self.thresholds).max(axis=0)
        return _as_shares((ratio - 1).clip(0, 1) ** 2)


class DetectorNovelty:
    """A user's detector, on the features that the last step sees."""

    detector: Any
    start: float
    width: float

    def shares(self, features: Any) -> np.ndarray:
        X = features if isinstance(self.detector, Pipeline) else as_table(features)
        scores = -self.detector.decision_function(X)
        return _as_shares(((scores - self.start) / self.width).clip(0, 1))


class Format1Chain(Chain):
    """It has no audit, gives the likeliest class, and shows novelty the last step's features."""

    old_novelty: DistanceNovelty | DetectorNovelty | None = None

    def batch(self, rows: Any, *, with_labels: bool = False, same_members: bool = False) -> Batch:
        features = transform(self.preprocessing, rows)
        part = Part.of(self.source, self.source.encode(features))
        shares = None if self.old_novelty is None else self.old_novelty.shares(features)
        return Batch(two_shares(part, shares, same_members))
