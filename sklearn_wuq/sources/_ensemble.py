"""What ensembles of fitted classifiers share."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np

from sklearn_wuq._fitting._nesting import unwrap
from sklearn_wuq._tables._rows import count_rows
from sklearn_wuq.distributions import Empirical
from sklearn_wuq.sources._base import Source


class EnsembleSource(Source):
    """Each member's own `predict_proba`, as it is."""

    weights: np.ndarray | None = None

    @property
    def members(self) -> list[Any]:
        return list(self.model.estimators_)

    @property
    def n_members(self) -> int:  # type: ignore[override]
        return len(self.members)

    def inputs(self, X: Any) -> Iterable[Any]:
        """Return what each member should be shown of `X`."""
        return repeat(X)

    def encode(self, X: Any) -> np.ndarray:
        n_classes = len(self.classes)
        stacked = np.zeros((self.n_members, count_rows(X), n_classes))
        for out, member, features in zip(stacked, self.members, self.inputs(X), strict=False):
            if not hasattr(member, "predict_proba"):
                out[np.arange(len(out)), member.predict(features)] = 1
            elif (proba := np.asarray(member.predict_proba(features))).shape[1] == n_classes:
                out[:] = proba
            else:  # The member missed a class. Its labels are positions in the parent's.
                out[:, member.classes_] = proba[:, : len(member.classes_)]
        return stacked.transpose(1, 0, 2)

    def expand(self, codes: np.ndarray) -> Empirical:
        return Empirical(codes, weights=self.weights, classes=self.classes)

    def proba_among(self, codes: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """Average only the members that are `counted`, a mask of shape (row, member)."""
        return Empirical(codes, weights=counted).mean()

    def leaves(self, X: Any) -> np.ndarray:
        """If the members are trees, return the leaf of each row in each, as (row, tree)."""
        pairs = zip(self.members, self.inputs(X), strict=False)
        return np.array([unwrap(member)[1].apply(features) for member, features in pairs]).T
