"""`decide` with stakes by class, beside `decide` without stakes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from benchmarks.report import race, table
from sklearn_wuq import RejectionClassifier, UncertaintyClassifier

N_FEATURES, N_ROWS = 12, 5000
MODELS = {
    "logistic": UncertaintyClassifier(LogisticRegression(max_iter=300)),
    "forest": UncertaintyClassifier(RandomForestClassifier(random_state=0)),
    "forest, its trees as members": UncertaintyClassifier(
        RandomForestClassifier(random_state=0), smoothing=None, novelty=None
    ),
}


def rows() -> Iterator[list[Any]]:
    rng = np.random.default_rng(0)
    for n_classes in (2, 3, 20, 40, 150):
        y = rng.integers(n_classes, size=1500 + N_ROWS)
        X = rng.normal(size=(n_classes, N_FEATURES))[y] + rng.normal(size=(len(y), N_FEATURES))
        new = np.c_[X[1500:], rng.lognormal(size=(N_ROWS, n_classes))]
        for name, model in MODELS.items():
            frozen = FrozenEstimator(clone(model).fit(X[:1500], y[:1500]))
            plain = RejectionClassifier(frozen, threshold=0.2).fit(X[1500:], y[1500:])
            ratios = []
            for n_columns in (1, n_classes):
                stakes = {label: N_FEATURES + label for label in range(n_columns)}
                given = new[:, : N_FEATURES + n_columns]
                staked = clone(plain).set_params(stakes=stakes).fit(given, y[1500:])
                for n in (N_ROWS, 1):
                    without, with_stakes = race(
                        lambda plain=plain, X=X[-n:]: plain.decide(X),
                        lambda staked=staked, X=given[-n:]: staked.decide(X),
                        seconds=0.3,
                    )
                    ratios.append(f"{with_stakes / without:.2f}")
            yield [n_classes, name, *ratios]


def run() -> None:
    header = ["classes", "model", "one class has stakes: 5,000 rows", "one row"]
    table("Time of decide ÷ that without stakes", [*header, "each its own", "one row"], rows())
