"""A model that knows the truth, and rows for it."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator

from sklearn_wuq import Empirical, RejectionClassifier


class Oracle(ClassifierMixin, BaseEstimator):
    """Reads the probability of the second class from the first column."""

    def fit(self, X, y):
        self.classes_, self.seen_ = np.unique(y), X
        return self

    def predict_distribution(self, X):
        p = np.asarray(X)[:, :1].astype(float)
        return Empirical(np.stack([1 - p, p], axis=2), classes=self.classes_)


def payments(n, seed=0, rate=0.06, labels=(0, 1)):
    """Return a frame of true probabilities and regions, and labels. The south is harder."""
    rng = np.random.default_rng(seed)
    y, is_south = rng.random(n) < rate, rng.random(n) < 0.5
    distance = np.where(is_south, 1.8, 3)
    logit = np.log(rate / (1 - rate)) + distance * (rng.normal(size=n) + distance * (y - 0.5))
    frame = pd.DataFrame({"p": expit(logit), "region": np.where(is_south, "south", "north")})
    return frame, np.array(labels)[y * 1]


def rejector(labels=(0, 1), **options):
    return RejectionClassifier(
        FrozenEstimator(Oracle().fit(None, labels)), **{"random_state": 0, "seen": False} | options
    )


def uniform(n, rng, flipped=0.0):
    """Return rows that hold an even spread of probabilities, and labels with a share flipped."""
    p = rng.random(n)
    return p[:, None], (rng.random(n) < p) ^ (rng.random(n) < flipped) * 1


def true_risk(model, flipped=0.0):
    """Return the risk and the coverage of a rejector over that spread."""
    p = (np.arange(4000) + 0.5) / 4000
    errors = np.minimum(p, 1 - p)[model.accept(p[:, None])] * (1 - 2 * flipped) + flipped
    return errors.sum() / max(len(errors), 1), len(errors) / len(p)


def queue(model, X, y, rng, checked=0.1):
    """Return every rejected row and a share of the others, with their labels and chances."""
    chances = np.where(model.accept(X), checked, 1)
    chosen = rng.random(len(y)) < chances
    return X[chosen], y[chosen], chances[chosen]
