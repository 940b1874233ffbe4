"""Models and functions of a user's own. Stored files name them by this path, so they stay here."""

import warnings

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from sklearn_wuq import Dirichlet, Empirical, RejectionClassifier


class Sharpened:
    def predict_proba(self, X):
        squares = (super().predict_proba(X) + 0.01) ** 2
        return squares / squares.sum(axis=1, keepdims=True)


class SharpForest(Sharpened, RandomForestClassifier):
    pass


class SharpNeighbours(Sharpened, KNeighborsClassifier):
    pass


class Centroids(ClassifierMixin, BaseEstimator):
    """Reads arrays of any shape by position, and takes `missing` for a gap as XGBoost does."""

    def __init__(self, missing=np.nan):
        self.missing = missing

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.means_ = np.array([np.nanmean(self._read(X)[y == c], axis=0) for c in self.classes_])
        return self

    def decision_function(self, X):
        return -np.nansum((self._read(X)[:, None] - self.means_) ** 2, axis=2) / 2

    def predict(self, X):
        return self.classes_[self.decision_function(X).argmax(axis=1)]

    def _read(self, X):
        X = np.asarray(X, dtype=float).reshape(len(X), -1)
        return np.where(self.missing == X, np.nan, X)


class OwnDirichlet(LogisticRegression):
    def predict_distribution(self, X):
        return Dirichlet(20 * self.predict_proba(X) + 0.1)


class OwnMembers(LogisticRegression):
    def predict_distribution(self, X):
        members = np.stack([self.predict_proba(np.asarray(X) * k) for k in (0.5, 1, 2)], axis=1)
        return Empirical(members.astype(np.float32), weights=[1, 2, 1])


class Costs:
    """Stands for a frame of costs, whose pickle would tie the files to one version of pandas."""

    index, columns = (2, 0, 1), (1, 2, 0)

    def __array__(self, dtype=None, copy=None):
        return np.array([[1, 0, 5], [1, 4, 0], [0, 1, 2]], dtype=dtype)


def gaussian_weights(distances):
    return np.exp(-distances.clip(max=9))


def sign_of_first(X):
    return np.sign(np.asarray(X)[:, 0]) / 2


def first_columns(X):
    return np.asarray(X)[:, :3]


def scaled_columns(X):
    return np.asarray(X)[:, None, [2, 0, 1]] * [[0.5], [1], [2]]


def refuse_some(X):
    """Refuse a batch that holds several copies of a row, as those with swapped cells are."""
    if np.unique(np.asarray(X)[:, 2], return_counts=True)[1].max() > 20:
        raise ValueError("Too many copies.")
    return X


def margin(distribution):
    total = 1 - np.ptp(distribution.mean(), axis=1)
    return total, total / 4, 3 * total / 4


def is_refused(model, X, y):
    """Tell whether a rejector takes these for rows that the model has seen."""
    try:
        with warnings.catch_warnings(action="ignore"):
            RejectionClassifier(FrozenEstimator(model), coverage=0.5, random_state=0).fit(X, y)
    except ValueError as error:
        if "trained on" not in str(error):
            raise
        return True
    return False


def as_numbers(X):
    """Read times of any kind as days, and leave other numbers as they are."""
    columns = (
        pd.Series(list(column)) for column in np.asarray(X, dtype=getattr(X, "dtype", object)).T
    )
    epoch, day = pd.Timestamp(0, tz="UTC"), pd.Timedelta(days=1)
    return np.column_stack(
        [c if c.dtype.kind == "f" else (pd.to_datetime(c, utc=True) - epoch) / day for c in columns]
    )


class Reluctant(OwnDirichlet):
    """Its own label is not always the likeliest."""

    def predict(self, X):
        return self.classes_[(self.predict_proba(X)[:, 1] > 0.9) * 1]
