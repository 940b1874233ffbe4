"""Data and independent solvers that several test modules use."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linprog
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from sklearn_wuq import Empirical, UncertaintyClassifier, quantify


def reference(name):
    return json.loads((Path(__file__).parent / "reference" / f"{name}.json").read_text())


def of_one_row(members, weights=None, measure="wasserstein"):
    return np.ravel(quantify(Empirical([members], weights=weights), measure))


def random_members(rng, n_classes=None):
    """Return members and weights of one row, with ties and zeros now and then."""
    k, m = n_classes or rng.integers(2, 6), rng.integers(1, 9)
    members = rng.dirichlet(np.full(k, rng.choice([0.1, 1, 10])), m)
    if rng.random() < 0.4:
        members = np.array([rng.multinomial(4, member) / 4 for member in members])
    weights = rng.integers(0, 4, m) + np.eye(m)[0] if rng.random() < 0.5 else None
    return members, weights


def by_definition(members, weights=None, cost=None):
    """Return TU, AU and EU, the last as a programme over couplings of each member with q."""
    m, k = members.shape
    weights = np.ones(m) / m if weights is None else np.divide(weights, np.sum(weights))
    cost = 1 - np.eye(k) if cost is None else np.asarray(cost, dtype=float)
    plan = np.arange(m * k * k).reshape(m, k, k)
    rows, sums = [], []
    for j, c in np.ndindex(m, k):
        leaving, arriving = np.zeros((2, plan.size + k))
        leaving[plan[j, c]] = arriving[plan[j, :, c]] = 1
        arriving[plan.size + c] = -1
        rows += [leaving, arriving]
        sums += [members[j, c], 0]
    prices = np.r_[(weights[:, None, None] * cost).ravel(), np.zeros(k)]
    options = {"primal_feasibility_tolerance": 1e-10, "presolve": False}
    losses = members @ cost
    spread = linprog(prices, A_eq=rows, b_eq=sums, options=options).fun
    return (weights @ losses).min(), weights @ losses.min(axis=1), spread


def classes_data(n_rows=300, n_classes=3, seed=0):
    return make_classification(
        n_rows, 6, n_informative=4, n_classes=n_classes, flip_y=0.1, random_state=seed
    )


def two_gaussians(n_rows, seed=0):
    """Return rows, labels and the true probability of class 1. The Bayes error is 0.16."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n_rows)
    X = rng.normal(size=(n_rows, 2)) + np.c_[2 * y - 1, 0 * y]
    return X, y, expit(2 * X[:, 0])


def nearest_centres(n_rows):
    """Return rows, and the class of the nearest of 20 centres: a hard problem without noise."""
    rng = np.random.default_rng(1)
    centres, X = rng.normal(size=(20, 4)), rng.normal(size=(n_rows, 4))
    return X, np.square(X[:, None] - centres).sum(axis=2).argmin(axis=1) % 4


def mixed_frame(n_rows=300, seed=0):
    """Return a frame with text, missing values and a shuffled index, and text labels."""
    rng = np.random.default_rng(seed)
    size, colour = rng.normal(size=n_rows), rng.choice(["red", "green", "blue"], n_rows)
    score = 2 * size + 2 * (colour == "red") + rng.logistic(size=n_rows) / 2
    X = pd.DataFrame(
        {"size": size, "colour": colour, "count": rng.poisson(3, n_rows)},
        index=rng.permutation(n_rows),
    )
    X.loc[rng.random(n_rows) < 0.05, "size"] = np.nan
    X.loc[rng.random(n_rows) < 0.05, "colour"] = np.nan
    return X, pd.Series(np.array(["low", "mid", "high"])[np.digitize(score, [-0.5, 1.5])], X.index)


def preprocess():
    return make_column_transformer((OneHotEncoder(), ["colour"]), remainder=SimpleImputer())


def forest(n_trees=30, **params):
    return RandomForestClassifier(n_trees, random_state=0, **params)


def unaudited(model, **options):
    """Wrap a model so that its members are used as they are."""
    return UncertaintyClassifier(model, **{"smoothing": None, "novelty": None} | options)
