"""Each model family's `predict_uncertainty` beside the bare model's `predict_proba`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from catboost import CatBoostClassifier
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    BaggingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from benchmarks.report import duration, race, table
from sklearn_wuq import BayesianLogisticRegression, UncertaintyClassifier

MODELS = {
    "bagged trees": BaggingClassifier(n_estimators=30),
    "20 bagged logistic models": BaggingClassifier(LogisticRegression(max_iter=999), 20),
    "20 bagged discriminants": BaggingClassifier(LinearDiscriminantAnalysis(), 20),
    "soft voting": VotingClassifier(
        [("a", LogisticRegression(max_iter=999)), ("b", GaussianNB())], voting="soft"
    ),
    "calibration": CalibratedClassifierCV(LogisticRegression(max_iter=999)),
    "histogram booster": HistGradientBoostingClassifier(),
    "logistic": LogisticRegression(max_iter=999),
    "CatBoost": CatBoostClassifier(
        iterations=200, posterior_sampling=True, verbose=0, allow_writing_files=False
    ),
    "Gaussian process": GaussianProcessClassifier(),
    "GaussianNB": GaussianNB(),
    "MultinomialNB": MultinomialNB(),
    "neighbours": KNeighborsClassifier(15),
    "one tree": DecisionTreeClassifier(min_samples_leaf=10),
    "Bayesian logistic": LogisticRegression(max_iter=999),
}


def problem(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return three classes over 20 small counts, which every family accepts."""
    X, y = make_classification(n_rows, n_informative=6, n_classes=3, random_state=0)
    return (X + 4).round().clip(0, 8), y


def fitted(name: str, X: np.ndarray, y: np.ndarray) -> Any:
    if name == "Bayesian logistic":
        return BayesianLogisticRegression(random_state=0).fit(X, y)
    return UncertaintyClassifier(MODELS[name], random_state=0).fit(X, y)


def predictions() -> Iterator[list[Any]]:
    X, y = problem(10_600)
    X, y, X_new = X[:600], y[:600], X[600:]
    for name, bare in MODELS.items():
        calls = fitted(name, X, y).predict_uncertainty, clone(bare).fit(X, y).predict_proba
        ours, own = race(*(partial(call, X_new) for call in calls), seconds=1)
        one, own_one = race(*(partial(call, X_new[:1]) for call in calls), seconds=0.3)
        yield [name, duration(ours), f"{ours / own:.1f}x", duration(one), f"{one / own_one:.1f}x"]


def logistic() -> Iterator[list[Any]]:
    sizes = [(300, 10, 2), (2000, 50, 2), (2000, 500, 2), (2000, 20, 10), (2000, 20, 26)]
    for n, d, k in [*sizes, (2000, 20, 100), (2000, 500, 5)]:
        X, y = make_classification(n + 10_000, d, n_informative=d // 2, n_classes=k, random_state=0)
        model, forest = BayesianLogisticRegression(random_state=0), RandomForestClassifier()
        fits = race(*(partial(each.fit, X[:n], y[:n]) for each in (model, forest)))
        calls = model.predict_uncertainty, forest.predict_proba
        predictions = race(*(partial(call, X[n:]) for call in calls), seconds=1)
        ratios = (f"{ours / own:.2f}x" for ours, own in (fits, predictions))
        yield [f"{n:,} x {d}, {k} classes", model.inference_, duration(fits[0]), *ratios]


def run() -> None:
    header = ["model", "10,000 rows", "/ `predict_proba`", "one row", "/ `predict_proba`"]
    table("Model families", header, predictions())
    header = ["data", "inference", "fit", "/ a forest's", "prediction / a forest's"]
    table("Bayesian logistic regression", header, logistic())
