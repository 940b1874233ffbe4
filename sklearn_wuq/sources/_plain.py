"""Models that have no members: boosters, linear models, SVMs, networks and all the rest."""

from typing import Any

import numpy as np

from sklearn_wuq._fitting._outputs import probabilities
from sklearn_wuq.distributions import Empirical
from sklearn_wuq.sources._base import Source


class PlainSource(Source):
    """The model as its own only member. It takes an audit or refits to give that any spread."""

    n_members = 1

    @property
    def code_size(self) -> int:
        """A Gaussian process holds a kernel value for each of its training rows."""
        inner = getattr(self.model, "base_estimator_", None)
        first = getattr(inner, "estimators_", [inner])[0]
        return max(self.block_width, len(getattr(first, "X_train_", ())))

    def encode(self, X: Any) -> np.ndarray:
        return probabilities(self.model, X)

    def expand(self, codes: np.ndarray) -> Empirical:
        return Empirical._trusted(codes[:, None], None, self.classes)

    def proba(self, X: Any, codes: np.ndarray) -> np.ndarray:
        return codes
