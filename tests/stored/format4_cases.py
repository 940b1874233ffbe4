"""Stored objects that use what format 4 added."""

import copy
import warnings

import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer

import sklearn_wuq as wuq
from sklearn_wuq import inspection, measures, metrics
from tests.stored import parts
from tests.stored.unusual_cases import COST, columns_of, reject, wrap


def data():
    """Return enough rows for a learning curve, and new ones of which some have an odd cell."""
    X, y = make_classification(900, 5, n_informative=3, n_classes=3, random_state=0)
    X[:, 4] = np.arange(900) % 4
    X_new = X[800:].copy()
    X_new[::10, 0], X_new[5::10, 3], X_new[7] = 40, -30, 50
    return X[:800], y[:800], X_new, y[800:]


def objects():
    """Return everything to store by name. All of it takes the rows of `data`."""
    with warnings.catch_warnings(action="ignore"):  # Some promises fail on purpose.
        models = _models()
        return {name: (item, None) for name, item in (models | _reports(models)).items()}


def _models():
    X, y, *_ = data()
    linear, first, rest = LogisticRegression(), (X[:400], y[:400]), (X[400:], y[400:])
    frozen = FrozenEstimator(LogisticRegression().fit(*first))
    votes = np.random.RandomState(0).binomial(5, 0.1 + 0.6 * np.eye(3)[y]) + np.eye(3)[y]
    members = wuq.FunctionClassifier(parts.scaled_columns, [2, 0, 1], output="logit")
    rare = X.copy()
    rare[:3, 0], rare[500:503, 3] = 40, -30
    chances = np.where(rest[1] == 0, 0.5, 1)
    cost = measures.Wasserstein(cost=COST)
    return {
        "learning curve": wrap(RandomForestClassifier(30, max_depth=3)).fit(X, y),
        "bagged": wrap(BaggingClassifier(linear, 6)).fit(X, y),
        "posterior": wrap(wuq.BayesianLogisticRegression(n_members=16)).fit(X, y),
        "members": wrap(members, seen=False).fit(X, y),
        "votes": wrap(linear).fit(X, votes=votes),
        "costs": wrap(linear, measure=cost).fit(X, y),
        "assumption": wrap(frozen).fit(*rest),
        "training rows": wrap(frozen).fit(*rest, X_train=rare[:400], y_train=y[:400]),
        "rare cells": wrap(linear).fit(rare, y),
        "sampled": reject(frozen, risk=0.3).fit(*rest, label_probability=chances),
        "groups": reject(frozen, risk=0.4).fit(*rest, groups=np.arange(400) // 2),
        "uncertified": reject(frozen, risk={0: 0.45, 1: 0.45, 2: 0.45, 3: 0.01}, by=4).fit(*rest),
    }


def _reports(models):
    _, _, X, y = data()
    forest, sampled = models["learning curve"], models["sampled"]
    monitor = wuq.PromiseMonitor(sampled)
    return {
        "forecast": inspection.learning_forecast(forest, X, by=4),
        "forecast under costs": inspection.learning_forecast(models["costs"], X),
        "comparison": inspection.validation_report(sampled, X, y, baseline=models["groups"], by=4),
        "drift": inspection.drift_report(sampled, X[X[:, 1] > 0], data()[0]),
        "audit": forest.audit_,
        "distribution": forest.predict_distribution(X),
        "monitor": monitor.update(X, y, label_probability=1),
        "scorer of a metric": make_scorer(metrics.aurc),
    }


def answers(item, form, number):
    """Return what a user can get out of a stored object, as plain lists."""
    _, _, X, y = data()
    found = {}
    if hasattr(item, "fit"):
        found = {"labels": item.predict(X), "novelty": wuq.novelty_score(item, X)}
        found |= {"uncertainty": item.predict_uncertainty(X)}
        found |= {"interval": item.predict_distribution(X).interval(0.99)}
    if getattr(getattr(item, "audit_", None), "curve", None) is not None:
        found["forecast"] = inspection.learning_forecast(item, X).error
    if hasattr(item, "decide"):
        found["reasons"] = item.decide(X).reason
    if hasattr(item, "interval"):
        found["interval"] = item.interval(0.9)
    if isinstance(item, wuq.PromiseMonitor):
        item = copy.deepcopy(item).update(X, (y + 1) % 3, label_probability=1)
    if hasattr(item, "to_frame"):
        found |= {str(name): cells for name, cells in columns_of(item.to_frame()).items()}
    if hasattr(item, "spread"):
        found |= {"spread": item.spread, "errors": item.curve.errors}
    return {name: np.asarray(values).tolist() for name, values in found.items()}
