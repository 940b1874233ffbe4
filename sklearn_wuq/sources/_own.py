"""Models that bring their own `predict_distribution`."""

import copy
from typing import Any, Self

import numpy as np

from sklearn_wuq._tables._rows import count_rows
from sklearn_wuq.distributions import Distribution
from sklearn_wuq.sources._base import Options, Source


class OwnSource(Source):
    """The model's distribution, as it is."""

    @classmethod
    def fit(cls, model: Any, options: Options) -> Self:
        n_members = getattr(model, "n_members", None) or 64  # A guess, for block sizes.
        return cls(model, np.asarray(model.classes_), n_members=n_members)

    @staticmethod
    def accepts(model: Any) -> bool:
        return hasattr(model, "predict_distribution")

    def encode(self, X: Any) -> Distribution:
        return own_distribution(self.model, X)

    def expand(self, codes: Distribution) -> Distribution:
        return codes


def own_distribution(model: Any, X: Any) -> Distribution:
    """Call a user's `predict_distribution`, check the result and label its columns."""
    result = model.predict_distribution(X)
    name = f"{type(model).__name__}.predict_distribution"
    if not isinstance(result, Distribution) or len(result) != count_rows(X):
        raise TypeError(f"{name} must return an Empirical or a Dirichlet with one row per row.")
    classes = np.asarray(getattr(model, "classes_", result.classes))
    if result.classes.tolist() not in (classes.tolist(), list(range(len(classes)))):
        raise ValueError(
            f"{name} gave the classes {result.classes.tolist()}; its columns must follow "
            f"classes_, {classes.tolist()}."
        )
    result = copy.copy(result)
    result.classes = classes
    return result
