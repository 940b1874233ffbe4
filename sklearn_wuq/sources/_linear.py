"""What models share whose posterior draws are linear scores."""

from typing import Any

import numpy as np

from sklearn_wuq.distributions import Empirical
from sklearn_wuq.sources._base import Source, from_logits


class LinearSource(Source):
    """`encode` gives features; each member's logits are linear in them."""

    def set_draws(self, coef: np.ndarray, intercept: np.ndarray) -> None:
        """Keep draws shaped (feature, class, member) and (class, member).

        Two classes may come as one: the log-odds of the second.
        """
        if len(intercept) == 2:
            coef, intercept = np.diff(coef, axis=1), np.diff(intercept, axis=0)
        self.coef = np.ascontiguousarray(coef).reshape(len(coef), -1)
        self.intercept = intercept
        self.n_members = intercept.shape[1]

    @property
    def code_size(self) -> int:
        return len(self.classes)

    def expand(self, codes: Any) -> Empirical:
        scores = (codes @ self.coef).reshape(-1, *self.intercept.shape).transpose(1, 0, 2)
        return from_logits(np.add(scores, self.intercept[:, None], order="C"), self.classes)
