"""The inspection functions beside the model calls that they make."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from benchmarks.report import duration, race, table
from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq.inspection import (
    drift_report,
    explain_uncertainty,
    find_label_issues,
    learning_forecast,
    select_to_label,
    validation_report,
)


def timed(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **options: Any) -> Any:
        start, before = time.process_time(), Timed.seconds
        result = method(*args, **options)
        Timed.seconds = before + time.process_time() - start
        return result

    return call


class Timed(UncertaintyClassifier):
    """Adds up the time spent in its own methods, and in those of its copies."""

    seconds: ClassVar = 0.0
    fit = timed(UncertaintyClassifier.fit)
    assess = timed(UncertaintyClassifier.assess)
    novelty_score = timed(UncertaintyClassifier.novelty_score)
    predict_distribution = timed(UncertaintyClassifier.predict_distribution)
    predict_proba = timed(UncertaintyClassifier.predict_proba)


def cost(function: Callable[..., Any], *args: Any) -> str:
    runs = []
    for _ in range(5):
        Timed.seconds, start = 0.0, time.process_time()
        function(*args)
        runs.append((time.process_time() - start, Timed.seconds))
    whole, in_model = min(runs)
    return f"{duration(whole)}, {whole / in_model - 1:+.0%}"


def costs(X: Any, broken: Any, y: np.ndarray) -> Iterator[tuple[str, str]]:
    model, reference = Timed(random_state=0).fit(X[:2000], y[:2000]), X[:2000]
    X, broken, y = X[2000:], broken[2000:], y[2000:]
    for n in (1, 20):
        yield (
            f"`explain_uncertainty`, {n} of the rows",
            cost(explain_uncertainty, model, X[:n], reference),
        )
    for n in (1000, 100_000):
        yield f"`drift_report`, {n:,} clean rows", cost(drift_report, model, X[:n], reference)
        yield (
            f"`drift_report`, {n:,} rows with a fault",
            cost(drift_report, model, broken[:n], reference),
        )
    yield "`find_label_issues`, 1,000 rows", cost(find_label_issues, model, X[:1000], y[:1000])
    for n, n_rows in [(25, 2000), (25, 100_000), (500, 100_000)]:
        yield f"`select_to_label`, {n} of {n_rows:,}", cost(select_to_label, model, X[:n_rows], n)


def validation_costs(X: np.ndarray, y: np.ndarray) -> Iterator[list[str]]:
    """The report needs one pass through the wrapped model, and one through the bare one."""

    def bare_calls(model: Any, rows: np.ndarray) -> Any:
        return model.assess(rows, ("total",)), model.estimator_.predict_proba(rows)

    models = {
        "default": None,
        "boosting": HistGradientBoostingClassifier(random_state=0),
        "logistic regression": LogisticRegression(),
    }
    for name, inner in models.items():
        model, cells = UncertaintyClassifier(inner, random_state=0).fit(X[:2000], y[:2000]), []
        for rows in (slice(2000, 22_000), slice(2000, None)):
            whole, calls = race(
                partial(validation_report, model, X[rows], y[rows]),
                partial(bare_calls, model, X[rows]),
            )
            cells.append(f"{duration(whole)}, {whole / calls - 1:+.0%}")
        yield [name, *cells]


def option_costs(X: np.ndarray, y: np.ndarray) -> Iterator[list[str]]:
    """Each call beside one `predict_uncertainty` for the same rows."""
    model = UncertaintyClassifier(LogisticRegression(), random_state=0).fit(X[:2000], y[:2000])
    baseline, X, y = LogisticRegression(C=0.001).fit(X[:2000], y[:2000]), X[2000:], y[2000:]
    chances = np.random.default_rng(0).uniform(0.2, 1, len(y))
    calls: dict[str, Callable[[int], Any]] = {
        "`learning_forecast`": lambda n: learning_forecast(model, X[:n]),
        "`validation_report`": lambda n: validation_report(model, X[:n], y[:n]),
        "the same, with `baseline`": lambda n: validation_report(
            model, X[:n], y[:n], baseline=baseline
        ),
        "the same, with `label_probability`": lambda n: validation_report(
            model, X[:n], y[:n], label_probability=chances[:n]
        ),
        "`predict_distribution` and `interval`": lambda n: model.predict_distribution(
            X[:n]
        ).interval(),
    }
    for name, call in calls.items():
        cells = []
        for n in (1000, 100_000):
            ours, own = race(
                partial(call, n), partial(model.predict_uncertainty, X[:n]), seconds=0.3
            )
            cells.append(f"{duration(ours)}, {ours / own:.1f}x")
        yield [name, *cells]


def run() -> None:
    X, y = make_classification(102_000, n_informative=6, n_classes=3, random_state=0)
    broken = X * np.r_[np.ones(19), 5]
    frame = pd.DataFrame(X).add_prefix("x")
    frame[["x0", "x1", "x2", "x3"]] = np.array(list("abcd"))[np.digitize(X[:, :4], [-1, 0, 1])]
    pairs = zip(costs(X, broken, y), costs(frame, frame.assign(x19=broken[:, 19]), y), strict=True)
    header = ["call", "array of 20 columns", "frame, 4 of them strings"]
    rows = ([name, first, second] for (name, first), (_, second) in pairs)
    table("Time, and its excess over the model's calls", header, rows)
    header = ["model", "20,000 rows", "100,000 rows"]
    table("The same for `validation_report`", header, validation_costs(X, y))
    header = ["call", "1,000 rows", "100,000 rows"]
    table("Against `predict_uncertainty`, around logistic regression", header, option_costs(X, y))
