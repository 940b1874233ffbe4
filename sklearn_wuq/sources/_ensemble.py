"""Bagging, soft voting, the folds of a calibrator, and our own refits on resampled rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Self

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.utils.validation import validate_data

from sklearn_wuq._fitting._bootstrap import Bootstrap
from sklearn_wuq._fitting._nesting import last_step, unwrap
from sklearn_wuq._fitting._outputs import probabilities
from sklearn_wuq._tables._rows import count_rows
from sklearn_wuq.distributions import Empirical
from sklearn_wuq.sources._bagged_logistic import is_bagged_logistic, logistic_members
from sklearn_wuq.sources._base import Options, Source


@dataclass
class EnsembleSource(Source):
    """Each member's own probabilities, as they are."""

    weights: np.ndarray | None = None

    @staticmethod
    def accepts(model: Any) -> bool:
        if isinstance(model, VotingClassifier | CalibratedClassifierCV):
            return len(_members_of(model)) > 1
        return isinstance(model, BaggingClassifier | Bootstrap)

    @classmethod
    def fit(cls, model: Any, options: Options) -> Self:
        weights = None
        if isinstance(model, VotingClassifier) and model.weights is not None:
            # The weights still list the voters that were dropped.
            kept = [voter != "drop" for _, voter in model.estimators]
            weights = np.asarray(model.weights, dtype=np.float64)[kept]
        return cls(model, np.asarray(model.classes_), weights)

    @property
    def members(self) -> list[Any]:
        return _members_of(self.model)

    @property
    def block_width(self) -> int:
        return len(self.members) * len(self.classes)

    @property
    def is_linear(self) -> bool:
        return all(hasattr(last_step(member), "coef_") for member in self.members)

    @property
    def is_posterior(self) -> bool:
        """The bootstrap distribution of a linear model approximates its posterior."""
        model = self.model
        is_bootstrap = isinstance(model, Bootstrap)
        if isinstance(model, BaggingClassifier) and model.bootstrap:
            sizes = model.max_samples, model.max_features  # An integer is a count, not a share.
            is_whole = all(
                size is None or (size == 1 and isinstance(size, float)) for size in sizes
            )
            is_bootstrap = is_whole and not model.bootstrap_features
        return is_bootstrap and self.is_linear

    def inputs(self, X: Any) -> Iterable[Any]:
        """Return what each member is shown of `X`. In bagging, it has its own columns."""
        if not isinstance(self.model, BaggingClassifier):
            return repeat(X)
        X = _bagging_features(self.model, X)
        if isinstance(X, np.ndarray):
            X = np.asfortranarray(X)  # Each member's columns are then copied whole.
        return (X[:, columns] for columns in self.model.estimators_features_)

    def encode(self, X: Any) -> np.ndarray:
        if is_bagged_logistic(self.model):
            found = logistic_members(self.model, _bagging_features(self.model, X))
            if found is not None:
                return found
        members, n_classes = self.members, len(self.classes)
        stacked = np.zeros((len(members), count_rows(X), n_classes))
        for out, member, features in zip(stacked, members, self.inputs(X), strict=False):
            if isinstance(self.model, Bootstrap):  # Each has every class, and may give only scores.
                out[:] = probabilities(member, features)
            elif not hasattr(member, "predict_proba"):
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


def _bagging_features(model: Any, X: Any) -> Any:
    options = {"dtype": None, "accept_sparse": ["csr", "csc"], "ensure_all_finite": False}
    return validate_data(model, X, reset=False, **options)


def _members_of(model: Any) -> list[Any]:
    return list(getattr(model, "calibrated_classifiers_", None) or model.estimators_)
