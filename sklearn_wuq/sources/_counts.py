"""Models that count nearby training rows: nearest neighbours, and a single tree."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from sklearn_wuq.distributions import Dirichlet
from sklearn_wuq.sources._base import Options, Source


class CountSource(Source):
    """`encode` gives class counts; a prior worth one row, split evenly, makes a Dirichlet."""

    is_posterior = False  # The counts know nothing of how the truth varies among the counted rows.

    def expand(self, codes: np.ndarray) -> Dirichlet:
        return Dirichlet(codes + 1 / len(self.classes), classes=self.classes)


class NeighborsSource(CountSource):
    """The neighbours' labels are the counts."""

    @staticmethod
    def accepts(model: Any) -> bool:
        return isinstance(model, KNeighborsClassifier)

    @staticmethod
    def working_size(model: Any) -> int:
        return int(model.n_neighbors)

    def encode(self, X: Any) -> np.ndarray:
        return self.model.predict_proba(X) * self._evidence(X)

    def _evidence(self, X: Any) -> np.ndarray | int:
        """Return how many equal neighbours the weighted ones are worth (Kish's formula)."""
        if self.model.weights in (None, "uniform"):
            return self.model.n_neighbors
        distances, _ = self.model.kneighbors(X)
        if callable(self.model.weights):
            weights = self.model.weights(distances)
        else:  # Inverse distances, relative to the nearest; exact matches take all the weight.
            ones = np.ones_like(distances)
            weights = np.divide(distances[:, :1], distances, out=ones, where=distances > 0)
        return weights.sum(axis=1, keepdims=True) ** 2 / (weights**2).sum(axis=1, keepdims=True)


@dataclass
class SingleTreeSource(CountSource):
    """The training rows in a leaf are the counts."""

    #: Shape (node, class).
    counts: np.ndarray

    @classmethod
    def fit(cls, model: Any, options: Options) -> Self:
        sizes = model.tree_.weighted_n_node_samples
        # Whole-number weights stand for repeated rows. Others shift the fractions, but their
        # scale says nothing about the amount of evidence.
        if model.class_weight is not None or (sizes % 1).any():
            sizes = model.tree_.n_node_samples
        return cls(model, model.classes_, model.tree_.value[:, 0] * sizes[:, None])

    @staticmethod
    def accepts(model: Any) -> bool:
        return isinstance(model, DecisionTreeClassifier)

    def encode(self, X: Any) -> np.ndarray:
        return self.counts[self.model.apply(X)]
