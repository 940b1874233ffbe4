"""The rejector, transformer and scorers beside the model calls that they need."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_validate

from benchmarks.report import duration, race, table
from sklearn_wuq import (
    PromiseMonitor,
    RejectionClassifier,
    UncertaintyClassifier,
    UncertaintyTransformer,
    cross_val_uncertainty,
)
from sklearn_wuq.metrics import make_uncertainty_scorer


def rows() -> Iterator[list[Any]]:
    X, y = make_classification(24_000, n_informative=6, n_classes=3, random_state=0)
    X, y, X_new, y_new = X[:4000], y[:4000], X[4000:], y[4000:]
    model = UncertaintyClassifier(RandomForestClassifier(random_state=0)).fit(X, y)
    frozen = FrozenEstimator(model)
    rejector = RejectionClassifier(frozen, risk=0.1).fit(X_new, y_new)
    detailed = RejectionClassifier(frozen, risk=0.1, recall=0.6, by=lambda X: X[:, -1] > 0)
    detailed.fit(X_new, y_new)
    amounts = np.c_[X_new, np.exp(X_new[:, 0])]
    staked = RejectionClassifier(frozen, threshold=0.2, stakes=-1).fit(amounts, y_new)
    binary = UncertaintyClassifier(RandomForestClassifier(random_state=0)).fit(X, y == 1)
    fraud = RejectionClassifier(FrozenEstimator(binary), threshold=0.2, stakes={True: -1})
    fraud.fit(amounts, y_new == 1)
    recertify = partial(clone(detailed).fit(X_new, y_new).recertify, label_probability=1)
    transformer = UncertaintyTransformer(frozen).fit(X, y)
    scorer = make_uncertainty_scorer(["neg_aurc", "error_auroc", "neg_mean_epistemic"])
    # Each feature, and the kinds of uncertainty that it needs.
    every, cheap = ("total", "aleatoric", "epistemic"), ("total", "aleatoric")
    features = {
        "`RejectionClassifier.decide`": (lambda X, y: rejector.decide(X), every),
        "`RejectionClassifier.predict`": (lambda X, y: rejector.predict(X), cheap),
        "the same, with `recall` and `by`": (lambda X, y: detailed.predict(X), cheap),
        "`RejectionClassifier.fit`, frozen model": (clone(rejector).fit, cheap),
        "the same, with `risk`, `recall` and `by`": (clone(detailed).fit, cheap),
        "`recertify`, with the same": (recertify, cheap),
        "`PromiseMonitor.update`, with the same": (
            partial(PromiseMonitor(detailed).update, label_probability=1),
            cheap,
        ),
        "`decide` with one column of `stakes`": (
            lambda X, y: staked.decide(amounts[: len(y)]),
            every,
        ),
        "`UncertaintyTransformer.transform`": (lambda X, y: transformer.transform(X), every),
        "a scorer of three metrics": (partial(scorer, model), every),
    }
    for name, (feature, kinds) in features.items():
        cells = []
        for n in (1000, 20_000):
            needed = partial(model.assess, X_new[:n], kinds)
            ours, own = race(partial(feature, X_new[:n], y_new[:n]), needed)
            cells.append(f"{ours / own - 1:+.0%}")
        yield [name, *cells]

    cells = []
    for n in (1000, 20_000):
        ours, own = race(partial(fraud.decide, amounts[:n]), partial(binary.assess, X_new[:n]))
        cells.append(f"{ours / own - 1:+.0%}")
    yield ["`decide` with `stakes` for one of two classes", *cells]

    def by_hand() -> None:
        for train, test in StratifiedKFold(3).split(X[:1000], y[:1000]):
            clone(model).fit(X[train], y[train]).predict_uncertainty(X[test])

    ours, own = race(partial(cross_val_uncertainty, model, X[:1000], y[:1000], cv=3), by_hand)
    yield ["`cross_val_uncertainty`", f"{ours / own - 1:+.0%}", ""]


def cross_validation() -> Iterator[list[Any]]:
    for n_rows, n_classes in [(500, 2), (5000, 2), (5000, 3), (50_000, 2)]:
        X, y = make_classification(n_rows, n_informative=8, n_classes=n_classes, random_state=0)
        models = UncertaintyClassifier(LogisticRegression(), random_state=0), LogisticRegression()
        ours, own = race(*(partial(cross_validate, model, X, y) for model in models))
        yield [f"{n_rows:,} rows, {n_classes} classes", duration(ours), f"{ours / own:.0f}x"]


def run() -> None:
    table("Time over the model calls needed", ["feature", "1,000 rows", "20,000 rows"], rows())
    header = ["data", "time", "against the bare model"]
    table("`cross_validate` around logistic regression", header, cross_validation())
