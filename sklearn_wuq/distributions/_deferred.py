"""A block of rows whose members are made only if a formula asks for them."""

import numpy as np

from sklearn_wuq._lazy import lazy
from sklearn_wuq.distributions._empirical import Empirical
from sklearn_wuq.distributions._members import Members


class Deferred(Empirical):
    """Stands for the `Empirical` of a `Members` subclass that has shortcuts, such as its mean."""

    def __init__(self, rows: Members, classes: np.ndarray) -> None:
        self._rows, self.classes, self._rough = rows, classes, False

    @classmethod
    def _trusted(
        cls, probabilities: np.ndarray, weights: np.ndarray | None, classes: np.ndarray
    ) -> Empirical:
        return Empirical._trusted(probabilities, weights, classes)

    def __len__(self) -> int:
        return len(self._rows.mean())

    @lazy
    def probabilities(self) -> np.ndarray:
        return self._rows.values.transpose(1, 2, 0)

    @lazy
    def weights(self) -> np.ndarray | None:
        return self._rows.weights

    def _summary(self) -> Members:
        return self._rows
