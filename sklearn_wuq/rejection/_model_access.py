"""How a rejector calls its model: which columns the model gets, and under which stakes."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_array

from sklearn_wuq.estimators._functions import assess
from sklearn_wuq.measures._assessment import Assessment
from sklearn_wuq.rejection._stakes import Stakes


@dataclass
class TrainingColumns:
    """In a precomputed kernel or distances, the columns of the model's training rows."""

    positions: np.ndarray
    n_columns: int

    def take(self, X: Any) -> Any:
        """Return those columns, out of one for each row that the rejector was given."""
        X = check_array(X, accept_sparse="csr", ensure_all_finite=False)
        if X.shape[1] != self.n_columns:
            raise ValueError(
                f"X has {X.shape[1]} features, but RejectionClassifier is expecting "
                f"{self.n_columns} features as input: one for each row that was given to fit."
            )
        return X[:, self.positions]


@dataclass
class ModelAccess:
    """Stands between the rows that a rejector is given and its model."""

    columns: TrainingColumns | None = None
    stakes: Stakes | None = None
    #: Whether a label that is not the likeliest is disputed. Under costs, it is merely cheaper.
    may_dispute: bool = False

    def take(self, X: Any) -> Any:
        """Return the model's input."""
        return X if self.columns is None else self.columns.take(X)

    def assess(self, model: Any, X: Any, kinds: Collection[str]) -> Assessment:
        """Return the labels, the probabilities and these kinds of uncertainty."""
        if self.stakes is None:
            return assess(model, self.take(X), kinds)
        return self.stakes.assess(model, self.take(X), self.stakes.read(X), kinds)
