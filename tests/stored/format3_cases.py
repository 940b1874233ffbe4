"""Stored objects that use what format 3 added."""

import copy

import numpy as np
from sklearn import naive_bayes
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import sklearn_wuq as wuq
from sklearn_wuq import inspection, measures
from tests.stored import parts, unusual_cases
from tests.stored.tables import table
from tests.stored.unusual_cases import COST, bare, columns_of, reject, small_default, wrap

CLASSES = [0, 1, 2]


def objects():
    """Return everything to store by name, with the form of its rows."""
    X, y, X_new, y_new, _ = table("numbers")
    linear = LogisticRegression()
    frozen = FrozenEstimator(LogisticRegression().fit(X_new, y_new))
    votes = np.random.RandomState(0).binomial(6, 0.1 + 0.6 * np.eye(3)[y]) + np.eye(3, dtype=int)[y]
    function = wuq.FunctionClassifier(parts.first_columns, CLASSES, output="logit")
    members = wuq.FunctionClassifier(parts.scaled_columns, [2, 0, 1], output="logit")
    promised = reject(FrozenEstimator(wrap(frozen).fit(X[:50], y[:50])), risk=0.4, recall={0: 0.4})
    promised.fit(X[50:], y[50:])
    chances = np.where(promised.accept(X[50:]), 0.8, 1)
    monitor = wuq.PromiseMonitor(promised).update(X_new, y_new, label_probability=1)
    on_numbers = {
        "votes": wrap(linear).fit(X, votes=votes),
        "training rows": wrap(frozen).fit(X, y, X_train=X_new, y_train=y_new),
        "function": wrap(function).fit(X, y),
        "function with members": bare(members).fit(X, y),
        "function, bare": members,
        "columns": wrap(wuq.PrecomputedClassifier([0, 1, 2], CLASSES, output="logit")).fit(X, y),
        "promised": promised,
        "recertified": copy.deepcopy(promised).recertify(X[50:], y[50:], label_probability=chances),
        "monitor": monitor,
        "validation": inspection.validation_report(promised, X_new, y_new),
    }
    found = {name: (item, "numbers") for name, item in on_numbers.items()}

    X, y, X_new, y_new, _ = table("payments")
    blind = FrozenEstimator(LogisticRegression().fit(X_new[list("abcd")], y_new))
    forest, cost = RandomForestClassifier(5, max_depth=3), measures.Wasserstein(cost=COST)
    amounts = table("amounts")
    narrow = FrozenEstimator(LogisticRegression().fit(amounts.X_new[:, :-1], amounts.y_new))
    checked = FunctionTransformer(parts.refuse_some)
    others = {
        "stakes": (reject(forest, threshold=2, stakes={0: "amount"}, measure=cost), "payments"),
        "hidden columns": (reject(blind, coverage=0.7, stakes="amount", by="region"), "payments"),
        "risk by segment": (reject(blind, risk={0: 0.4, 1: 0.5}, by="region"), "regions"),
        "stakes, two classes": (reject(linear, coverage=0.7, stakes={True: -1}), "amounts"),
        "hidden position": (reject(narrow, coverage=0.7, stakes=-1), "amounts"),
        "refused swaps": (wrap(make_pipeline(checked, linear)), "numbers"),
        "bernoulli": (bare(naive_bayes.BernoulliNB(), n_members=4), "numbers"),
        "categorical": (bare(naive_bayes.CategoricalNB(min_categories=9), n_members=4), "levels"),
        "repeats": (wrap(small_default()), "repeats"),
        "repeats, promised": (reject(linear, risk=0.5, calibration_size=0.6), "repeats"),
        "known rows only": (reject(linear, risk=0.2), "few_rows"),
        "polars swaps": (wrap(small_default()), "polars_gaps"),
        "unknown label": (wrap(frozen), "out_of_scope"),
        "unknown label, promised": (reject(frozen, recall={-1: 0.3}), "out_of_scope"),
        "novelty threshold": (reject(linear, threshold={"novelty": 0.9}), "numbers"),
    }
    return found | {name: (m.fit(*table(form)[:2]), form) for name, (m, form) in others.items()}


def answers(item, form, number):
    """Return what a user can get out of a stored object, as plain lists."""
    if hasattr(item, "fit"):
        return unusual_cases.answers(item, form, number)
    if isinstance(item, wuq.PromiseMonitor):
        _, _, X, y, _ = table(form)
        item = copy.deepcopy(item).update(X, (y + 1) % 3, label_probability=1)
    return {name: np.asarray(cells).tolist() for name, cells in columns_of(item.to_frame()).items()}
