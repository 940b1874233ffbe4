"""What models share whose posterior draws are linear scores."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sklearn_wuq.distributions import Empirical
from sklearn_wuq.sources._base import Source, from_logits


@dataclass
class LinearSource(Source):
    """`encode` gives features; each member's logits are linear in them."""

    #: Shapes (feature, class * member) and (class, member).
    coef: np.ndarray
    intercept: np.ndarray

    @classmethod
    def from_draws(cls, model: Any, coef: np.ndarray, intercept: np.ndarray) -> Self:
        """Take draws shaped (feature, class, member) and (class, member).

        Two classes may come as one: the log-odds of the second.
        """
        if len(intercept) == 2:
            coef, intercept = np.diff(coef, axis=1), np.diff(intercept, axis=0)
        coef = np.ascontiguousarray(coef).reshape(len(coef), -1)
        return cls(model, model.classes_, coef, intercept, n_members=intercept.shape[1])

    @property
    def code_size(self) -> int:
        return len(self.classes)

    def expand(self, codes: Any) -> Empirical:
        scores = (codes @ self.coef).reshape(-1, *self.intercept.shape).transpose(1, 0, 2)
        return from_logits(np.add(scores, self.intercept[:, None], order="C"), self.classes)
