"""Copies of a model that were refitted on resampled rows."""

from typing import Any

import numpy as np

from sklearn_wuq._fitting._bootstrap import Bootstrap
from sklearn_wuq._fitting._outputs import probabilities
from sklearn_wuq.sources._ensemble import EnsembleSource


class BootstrapSource(EnsembleSource):
    """Every copy has seen every class, and may have scores in place of probabilities."""

    keeps_likeliest = False

    @staticmethod
    def accepts(model: Any) -> bool:
        return isinstance(model, Bootstrap)

    def encode(self, X: Any) -> np.ndarray:
        return np.array([probabilities(member, X) for member in self.members]).transpose(1, 0, 2)
