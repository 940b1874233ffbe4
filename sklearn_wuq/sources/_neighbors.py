"""Nearest neighbours."""

from typing import Any

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from sklearn_wuq.sources._counts import CountSource


class NeighborsSource(CountSource):
    """The neighbours' labels are the counts."""

    @staticmethod
    def accepts(model: Any) -> bool:
        return isinstance(model, KNeighborsClassifier)

    @property
    def code_size(self) -> int:
        return self.model.n_neighbors + len(self.classes)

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
