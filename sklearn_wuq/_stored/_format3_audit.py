"""Format 3, written by 0.3.0: its audit's spread followed a fixed rule, and ignored the members."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class SpreadRule:
    """Takes the place of a `Dispersion`. Its arithmetic must never change."""

    coef: np.ndarray
    #: The effective number of labels, and of the smoother's parameters for each class.
    n_rows: float
    freedom: np.ndarray
    n_dimensions: int

    is_continuous = reads_members = False

    def __call__(self, proba: np.ndarray, surprise: np.ndarray, members: Any) -> np.ndarray:
        few, level = self.coef[:4].reshape(2, 2) @ [1, np.log(self.n_rows)]
        by_class = level + 1.5 * np.log1p(self.freedom) + self.coef[4] * np.log(self.n_dimensions)
        variance = np.exp(by_class @ proba + self.coef[5] * np.minimum(surprise, 20)) + np.exp(few)
        return np.asarray(np.minimum(np.sqrt(variance), 3.5))

    def logit_deviation(self, spread: np.ndarray) -> np.ndarray:
        return spread

    def kept(self, spread: np.ndarray) -> np.ndarray:
        return np.ones(len(spread))


PATHS: dict[str, type] = {"audit._spread.SpreadRule": SpreadRule}
