"""How format 1 predicts: its smoothed trees and default model, and its novelty.

Only the predicting halves are kept. Their arithmetic must never change.
"""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.pipeline import Pipeline

from sklearn_wuq._estimators.predictor import Batch
from sklearn_wuq._members.base import LazyDistribution, Source, from_logits
from sklearn_wuq._members.ensembles import EnsembleSource
from sklearn_wuq._stored.format1_tables import as_table, numbers
from sklearn_wuq._stored.format2_audit import Format2Chain, two_shares
from sklearn_wuq._utils.nesting import transform
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.distributions import Empirical

# Format 1 does not hold these, so they can never change.
TICKS, TREES_PER_MEMBER, FLOOR = 2**24, 4, 0.01

# Format 1 does not hold this, so it can never change.
LARGEST_SHARE = 0.999


@stored
class Format1SmoothedTrees(Source):
    """A table of shrunk leaves. If it was tuned it holds integers, and `pull` more come from the
    trees' mean, raised to `power`."""

    ensemble: EnsembleSource
    roots: np.ndarray
    table: np.ndarray
    power: float
    pull: int

    @property
    def code_size(self) -> int:
        return len(self.roots)

    def encode(self, X: Table) -> np.ndarray:
        return self.ensemble.leaves(X) + self.roots

    def expand(self, codes: np.ndarray) -> Empirical:
        values = self.table[codes]
        if self.pull:
            raised = values.sum(axis=1, dtype=np.float64) ** self.power
            ticks = np.ceil(raised / raised.sum(axis=1, keepdims=True) * self.pull)
            ticks[np.arange(len(ticks)), ticks.argmax(axis=1)] += self.pull - ticks.sum(axis=1)
            values = values + ticks[:, None]
        whole = 1 if self.table.dtype == np.float64 else TICKS
        return Empirical._trusted(values / whole, None, self.classes)


@stored
class Format1Blend(Format1SmoothedTrees):
    """The default model: logits from groups of trees, plus draws from a Gaussian process."""

    columns: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    length: float
    landmarks: np.ndarray
    gamma: float
    draws: np.ndarray
    offsets: np.ndarray
    tree_factor: float

    @property
    def block_width(self) -> int:
        return len(self.roots) * len(self.classes) + len(self.landmarks)

    def encode(self, X: Table) -> np.ndarray:
        leaves = super().encode(X)
        scores = np.nan_to_num((numbers(as_table(X), self.columns) - self.centre) / self.scale)
        return np.hstack([leaves, np.arcsinh(scores / 2) * (2 / self.length)])

    def expand(self, codes: np.ndarray) -> Empirical:
        leaves, points = np.split(codes, [len(self.roots)], axis=1)
        groups = self.table[leaves.astype(np.intp).reshape(len(codes), TREES_PER_MEMBER, -1)]
        logits = np.exp(-self.gamma * cdist(points, self.landmarks, "sqeuclidean")) @ self.draws
        logits += self.tree_factor * np.log(groups.mean(axis=1) + FLOOR).transpose(2, 0, 1)
        return from_logits(logits + self.offsets[:, None, None], self.classes)


def _as_shares(strange: np.ndarray) -> np.ndarray:
    return np.c_[np.zeros(len(strange)), LARGEST_SHARE * strange]


@stored
class Format1DistanceNovelty:
    """Distance beyond the training range, and to the nearest prototype, against thresholds."""

    columns: np.ndarray
    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    tails: np.ndarray
    prototypes: np.ndarray
    thresholds: np.ndarray

    def shares(self, features: Table) -> np.ndarray | None:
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


@stored
class Format1DetectorNovelty:
    """A user's detector, on the features that the last step sees."""

    detector: Estimator
    start: float
    width: float

    def shares(self, features: Table) -> np.ndarray:
        X = features if isinstance(self.detector, Pipeline) else as_table(features)
        scores = -self.detector.decision_function(X)
        return _as_shares(((scores - self.start) / self.width).clip(0, 1))


@stored
class Format1Chain(Format2Chain):
    """It has no audit, gives the likeliest class, and shows novelty the last step's features."""

    old_novelty: Format1DistanceNovelty | Format1DetectorNovelty | None = None

    def batch(self, rows: Any, *, with_labels: bool = False, same_members: bool = False) -> Batch:
        features = transform(self.preprocessing, rows)
        part = LazyDistribution.of(self.source, self.source.encode(features))
        shares = None if self.old_novelty is None else self.old_novelty.shares(features)
        return Batch(two_shares(part, shares, same_members))
