"""Monitoring without labels: false alarms, faults, new mixes of rows, and real series.

The census is the US Census Bureau's American Community Survey for Massachusetts, by way of
folktables and of NannyML's `load_us_census_ma_employment_data`. Set CENSUS_CSV to a file with its
features, `employed` and `year`, in time order. Set CLINC150 to S. Larson and others' CLINC150,
with `text`, `intent` and `split`. A table whose file is not given is skipped.
"""

import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from benchmarks.datasets import load
from benchmarks.report import frame_table
from sklearn_wuq import RejectionClassifier
from sklearn_wuq.inspection import drift_report

SETS = ["segment", "phoneme", "spambase", "satimage", "penbased", "magic", "marketing"]
FAULTS = {
    "a column times 5": lambda x, rng: x * 5,
    "a column divided by 5": lambda x, rng: x / 5,
    "30% of a column missing": lambda x, rng: np.where(rng.random(len(x)) < 0.3, np.nan, x),
    "a column stuck at 0": lambda x, rng: 0 * x,
    "a column shuffled": lambda x, rng: rng.permutation(x),
}
BATCH = 500


def relied_on(model: Any, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Order the columns by how many labels change when each is shuffled."""
    labels, changed = model.predict(X), []
    for column in range(X.shape[1]):
        shuffled = X.copy()
        shuffled[:, column] = rng.permutation(X[:, column])
        changed.append(np.mean(model.predict(shuffled) != labels))
    return np.argsort(changed)[::-1]


def watch(model: Any, X: Any, y: np.ndarray, reference: Any, column: Any = None) -> dict[str, Any]:
    """Set a rejector's report on one batch against the batch's labels."""
    report, found = drift_report(model, X, reference), model.assess(X)
    wrong, accepted = found.labels != y, model.accept(X, found)
    risk, (low, high) = wrong[accepted].sum() / max(accepted.sum(), 1), report.error_interval
    return {
        "drifted": report.drifted,
        "column first": np.nan if column is None else report.columns[:1] == [column],
        "real error": wrong.mean(),
        "miss of `error`": abs(report.error - wrong.mean()),
        "miss of mean TU": abs(found.uncertainty.total.mean() - wrong.mean()),
        "interval holds": low <= wrong.mean() <= high,
        "width": high - low,
        "kept": np.nan if risk > model.risk else not report.promise_applies,
        "doubled": np.nan if risk < 2 * model.risk else not report.promise_applies,
    }


def show(title: str, results: Iterator[tuple[str, dict[str, Any]]]) -> None:
    frame = pd.DataFrame([{"batch": case, **figures} for case, figures in results])
    groups = frame.set_index("batch").astype(float).groupby("batch", sort=False)
    means = (
        groups.mean()
        .drop(columns=["kept", "doubled"])
        .map(lambda mean: "" if np.isnan(mean) else mean)
    )
    means.insert(0, "batches", groups.size())
    for name in ("kept", "doubled"):
        counts = zip(groups[name].sum(), groups[name].count(), strict=True)
        means[f"alarms where the risk is {name}"] = [f"{a:.0f} of {b}" for a, b in counts]
    frame_table(title, means)


def rejector(X: np.ndarray, y: np.ndarray) -> RejectionClassifier:
    """Promise half of a forest's error rate, or the least that these rows can certify."""
    error = 1 - RandomForestClassifier(50, oob_score=True, random_state=0).fit(X, y).oob_score_
    with warnings.catch_warnings(action="ignore"):
        return RejectionClassifier(risk=max(error / 2, 0.03), random_state=0).fit(X, y)


def simulated(name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The reference is the training rows. Of three classes or more, the last is left unknown."""
    (X, y), rng = load(name), np.random.default_rng(0)
    is_known = y < max(y.max(), 2)
    is_new = rng.permutation(len(y)) >= min(3000, len(y) // 2)

    def draw(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size = min(BATCH, int((weights * is_new).sum() / weights.max()))
        rows = rng.choice(len(y), size, replace=False, p=weights * is_new / (weights @ is_new))
        return X[rows], y[rows]

    def with_share(is_chosen: np.ndarray, share: float) -> np.ndarray:
        others = is_known & ~is_chosen
        return share * is_chosen / is_chosen.sum() + (1 - share) * others / others.sum()

    train = is_known & ~is_new
    model, ordinary = rejector(X[train], y[train]), 1.0 * is_known
    for _ in range(12):
        yield "clean", watch(model, *draw(ordinary), X[train])
    for column in relied_on(model.estimator_, draw(ordinary)[0], rng)[:3]:
        for case, fault in FAULTS.items():
            rows, labels = draw(ordinary)
            rows[:, column] = fault(rows[:, column], rng)
            yield case, watch(model, rows, labels, X[train], column)
        is_chosen, is_high = (
            y == rng.choice(y[train]),
            X[:, column] >= np.quantile(X[:, column], 0.6),
        )
        mixes = {
            "one class 4 times as likely": ordinary + 3 * is_chosen,
            "one class only": 1.0 * is_chosen,
            "only rows high in a column": ordinary * is_high,
            "only rows low in a column": ordinary
            * (X[:, column] <= np.quantile(X[:, column], 0.4)),
            "rows tilted along a column": ordinary * np.exp(3 * rankdata(X[:, column]) / len(y)),
        }
        if not is_known.all():
            mixes |= {f"{s:.0%} of an unknown class": with_share(~is_known, s) for s in (0.1, 0.2)}
        for case, weights in mixes.items():
            yield case, watch(model, *draw(weights), X[train])

    weights = with_share(y == 0, 0.05)
    train = ~is_new & (rng.random(len(y)) * weights.max() < weights)
    model = rejector(X[train], y[train])
    for _ in range(4):
        yield "a 5% class grows to 30%", watch(model, *draw(with_share(y == 0, 0.3)), X[train])


def census(path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Train on the first half of the first year, calibrate on the second, and watch the rest."""
    frame = pd.read_csv(path)
    X, y = frame.loc[:, "AGEP":"RAC1P"], frame["employed"].to_numpy()
    X = X.astype(dict.fromkeys(X.columns.drop("AGEP"), "category"))
    train, held = np.array_split(np.flatnonzero(frame["year"] == frame["year"].min()), 2)
    booster = HistGradientBoostingClassifier(random_state=0).fit(X.iloc[train], y[train])
    model = RejectionClassifier(FrozenEstimator(booster), risk=0.1, random_state=0)
    model.fit(reference := X.iloc[held], y[held])
    for size in (1000, 3500):
        for start in range(held[-1] + 1, len(y) - size + 1, 3500):
            batch = slice(start, start + size)
            yield f"{size:,} rows", watch(model, X.iloc[batch], y[batch], reference)


def requests(path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Fit on the training split, promise on the validation split, and watch the test split."""
    frame, rng = pd.read_csv(path), np.random.default_rng(0)
    known, others = frame[frame["intent"] != "oos"], frame[frame["intent"] == "oos"]
    train, held, test = (known[known["split"] == name] for name in ("train", "val", "test"))
    bayes = make_pipeline(TfidfVectorizer(), MultinomialNB(alpha=0.1))
    bayes.fit(train["text"], train["intent"])
    model = RejectionClassifier(FrozenEstimator(bayes), risk=0.03, seen=False, random_state=0)
    model.fit(held["text"], held["intent"])
    for share in np.repeat([0, 0.05, 0.18, 0.4], 4):
        parts = [(test, 1 - share), (others, share)]
        batch = pd.concat(rows.sample(round(1000 * part), random_state=rng) for rows, part in parts)
        figures = watch(model, batch["text"], batch["intent"].to_numpy(), held["text"])
        yield f"{share:.0%} out of scope", figures


def run() -> None:
    results = (result for name in SETS for result in simulated(name))
    show(f"Drift reports on {len(SETS)} sets, with the default model", results)
    if path := os.environ.get("CENSUS_CSV"):
        show("The census, with a frozen booster and a promised risk of 0.1", census(path))
    if path := os.environ.get("CLINC150"):
        show("CLINC150, with naive Bayes and a promised risk of 0.03", requests(path))
