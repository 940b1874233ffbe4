"""Models that have no members: boosters, linear models, SVMs, networks and all the rest."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_wuq._fitting._outputs import probabilities
from sklearn_wuq.distributions import Empirical
from sklearn_wuq.sources._base import Source


@dataclass
class PlainSource(Source):
    """The model as its own only member. It takes an audit or refits to give that any spread."""

    #: What the model's own family gives as its `working_size`.
    model_size: int = 0

    has_members = False

    @property
    def code_size(self) -> int:
        return max(len(self.classes), self.model_size)

    def encode(self, X: Any) -> np.ndarray:
        return probabilities(self.model, X)

    def expand(self, codes: np.ndarray) -> Empirical:
        return Empirical._trusted(codes[:, None], None, self.classes)

    def proba(self, X: Any, codes: np.ndarray) -> np.ndarray:
        return codes
