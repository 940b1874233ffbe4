"""Bagging, with or without subsets of the features."""

from collections.abc import Iterable
from typing import Any

from sklearn.ensemble import BaggingClassifier
from sklearn.utils.validation import validate_data

from sklearn_wuq.sources._ensemble import EnsembleSource


class BaggingSource(EnsembleSource):
    """Each member sees its own columns, which may be repeated or reordered."""

    @staticmethod
    def accepts(model: Any) -> bool:
        return isinstance(model, BaggingClassifier)

    def inputs(self, X: Any) -> Iterable[Any]:
        X = validate_data(
            self.model,
            X,
            reset=False,
            dtype=None,
            accept_sparse=["csr", "csc"],
            ensure_all_finite=False,
        )
        return (X[:, columns] for columns in self.model.estimators_features_)
