"""Members with a given mean, and a given spread of their logits."""

from functools import cache

import numpy as np
from scipy.special import ndtri

from sklearn_wuq._lazy import lazy
from sklearn_wuq.distributions._members import Members

# Time grows with the members. So many even quantiles give EU to within 5% of its limit.
DEFAULT_MEMBERS = 16


def draw_ranks(n_classes: int, n_members: int | None, rng: np.random.RandomState) -> np.ndarray:
    """Return which normal quantile each (class, member) gets, with little correlation."""
    ranks = np.arange(n_members or DEFAULT_MEMBERS)
    if n_classes == 2:
        return np.array([ranks[::-1], ranks])
    tries = rng.uniform(size=(30, n_classes, len(ranks))).argsort(axis=2)
    noise = _quantiles(len(ranks))[tries]
    return np.asarray(tries[((noise @ noise.transpose(0, 2, 1)) ** 4).sum(axis=(1, 2)).argmin()])


class SpreadMembers(Members):
    """Logit-normal members whose mean is exactly `proba`, so the mean never has to make them.

    Two classes' logits differ with the standard deviation `spread`.
    """

    weights = None

    def __init__(self, proba: np.ndarray, spread: np.ndarray, ranks: np.ndarray) -> None:
        self.proba, self.spread, self.ranks = proba, spread, ranks

    @property
    def n_members(self) -> int:
        return int(self.ranks.shape[1])

    def take(self, rows: np.ndarray) -> Members:
        return SpreadMembers(self.proba[rows], self.spread[rows], self.ranks)

    def mean(self) -> np.ndarray:
        return self.proba

    @lazy
    def values(self) -> np.ndarray:
        """Noise drags the mean towards even odds; rescaling the classes brings it back.

        Rows lie along the last axis in memory, so that every sum is one of long vectors.
        """
        proba, (n_classes, n_members) = np.add(self.proba.T, 1e-30, order="C"), self.ranks.shape
        unit = 0.5 if n_classes == 2 else 0.5**0.5
        values = np.exp(unit * _quantiles(n_members)[:, None] * self.spread)[self.ranks]
        # The probit approximation starts close, and a step of Sinkhorn's scaling comes closer.
        factors = proba ** np.sqrt(1 + np.pi / 8 * self.spread**2)
        inverse = np.reciprocal(np.einsum("kr,kmr->mr", factors, values))
        factors = proba / np.einsum("kmr,mr->kr", values, inverse)
        values *= factors[:, None]
        values *= np.reciprocal(values.sum(axis=0))
        return with_mean(values.transpose(0, 2, 1), proba)

    def sorted_values(self, classes: slice) -> np.ndarray:
        is_in_order = len(self.ranks) == 2 and classes.start == -1
        return self.values[classes] if is_in_order else super().sorted_values(classes)


def with_mean(values: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Shift (class, row, member) values in place to a (class, row) mean.

    They are first shrunk as far as is needed to keep all of them positive.
    """
    found = np.einsum("krm->kr", values) / values.shape[2] + 1e-300
    kept = (mean / found).min(axis=0)
    values *= kept[:, None]
    values += np.maximum(mean - kept * found, 0)[..., None]
    return values


@cache
def _quantiles(n_members: int) -> np.ndarray:
    quantiles = ndtri((np.arange(n_members) + 0.5) / n_members)
    return np.asarray(quantiles / quantiles.std())
