"""Random forests and extra trees."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.utils import get_tags

from sklearn_wuq.sources._base import Options
from sklearn_wuq.sources._ensemble import EnsembleSource
from sklearn_wuq.sources._features import validated


@dataclass
class ForestSource(EnsembleSource):
    """The trees of a forest, walked after one validation for all of them."""

    allows_nan: bool = False

    @classmethod
    def fit(cls, model: Any, options: Options) -> Self:
        return cls(model, model.classes_, allows_nan=get_tags(model).input_tags.allow_nan)

    @staticmethod
    def accepts(model: Any) -> bool:
        return isinstance(model, RandomForestClassifier | ExtraTreesClassifier)

    def leaves(self, X: Any) -> np.ndarray:
        if getattr(self.model, "is_categorical_", None) is not None:
            return self.model.apply(X)  # Only the forest can encode categories.
        finite = "allow-nan" if self.allows_nan and not sparse.issparse(X) else True
        X = validated(
            self.model,
            X,
            dtype=np.float32,
            accept_sparse="csr",
            accept_large_sparse=False,
            ensure_all_finite=finite,
        )
        trees = [member.tree_ for member in self.members]
        # Rows that share a leaf take similar paths in other trees. Walking them one after
        # another saves about a quarter of the time in mispredicted branches.
        order = trees[0].apply(X).argsort()
        X = X[order]
        walked = np.empty((len(trees), len(order)), dtype=np.int32)
        for out, tree in zip(walked, trees, strict=True):
            out[:] = tree.apply(X)
        by_row = np.empty(walked.shape[::-1], dtype=np.int32)
        by_row[order] = walked.T
        return by_row
