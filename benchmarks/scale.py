"""Memory, growth with the number of rows, threads and pickles."""

import copy
import pickle
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from benchmarks import families
from benchmarks.report import duration, race, table
from sklearn_wuq import UncertaintyClassifier


def peak(call: Callable[[], Any]) -> tuple[float, float]:
    """Return the most megabytes allocated at once, and the seconds of an untraced call."""
    tracemalloc.start()
    call()
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    start = time.perf_counter()
    call()
    return megabytes, time.perf_counter() - start


def forest() -> Iterator[list[Any]]:
    X, y = make_classification(1_005_000, n_informative=10, n_classes=10, random_state=0)
    model = UncertaintyClassifier(RandomForestClassifier(random_state=0)).fit(X[:5000], y[:5000])
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "X.npy"), X[5000:])
        mapped = np.load(Path(folder, "X.npy"), mmap_mode="r")
        for method in ("predict_uncertainty", "predict_proba"):
            megabytes, seconds = peak(partial(getattr(model, method), mapped))
            label = f"`{method}`, a million memory-mapped rows, 10 classes, output included"
            yield [label, f"{megabytes:.0f} MB, {seconds:.1f} s"]

    models = model, copy.copy(model).set_params(n_jobs=2)
    one, two = race(*(partial(each.predict_uncertainty, X[:200_000]) for each in models))
    np.testing.assert_array_equal(*(each.predict_uncertainty(X[:50_000]) for each in models))
    yield ["`n_jobs=2` on 200,000 rows, same result", f"{one / two:.2f}x as fast"]

    X, y = make_classification(3000, n_informative=15, n_classes=100, random_state=0)
    model = UncertaintyClassifier(random_state=0).fit(X, y)
    ratio = len(pickle.dumps(model)) / len(pickle.dumps(model.estimator_))
    yield ["the default model's pickle with 100 classes, against its forest's", f"{ratio:.2f}x"]


def growth() -> Iterator[list[Any]]:
    X, y = families.problem(500_000)
    for name in ["default", *families.MODELS]:
        if name == "default":
            model = UncertaintyClassifier(random_state=0).fit(X[:300], y[:300])
        else:
            model = families.fitted(name, X[:300], y[:300])
        small, large = (peak(partial(model.predict_uncertainty, X[:n])) for n in (50_000, 500_000))
        yield [name, f"{small[0] - 1.2:.0f}", f"{large[0] - 12:.0f}", f"{large[1] / small[1]:.1f}x"]


def frozen_fits() -> Iterator[list[Any]]:
    """The model stays the same, so that only the number of training rows given to `fit` grows."""
    X, y = make_classification(502_000, n_informative=8, n_classes=3, random_state=0)
    X_held_out, y_held_out, X, y = X[:2000], y[:2000], X[2000:], y[2000:]
    models = {
        "logistic regression": LogisticRegression(),
        "boosting": HistGradientBoostingClassifier(max_iter=30, random_state=0),
    }
    for name, inner in models.items():
        model = UncertaintyClassifier(
            FrozenEstimator(inner.fit(X[:5000], y[:5000])), random_state=0
        )
        fit = partial(model.fit, X_held_out, y_held_out)
        with_rows = (partial(fit, X_train=X[:n], y_train=y[:n]) for n in (5000, 50_000, 500_000))
        yield [name, *map(duration, race(fit, *with_rows))]


def run() -> None:
    table("A forest at scale", ["work", "result"], forest())
    header = ["model", "MB at 50,000 rows", "MB at 500,000", "time for 10x the rows"]
    table("Memory beyond input and output", header, growth())
    header = ["model", "no `X_train`", "5,000 rows", "50,000", "500,000"]
    table("A frozen model's fit on 2,000 rows", header, frozen_fits())
