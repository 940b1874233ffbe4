"""Explanations, wrong labels and the choice of rows to label, beside the usual alternatives."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from cleanlab.filter import find_label_issues as cleanlab_flags
from cleanlab.rank import get_label_quality_scores
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict

from benchmarks.datasets import load
from benchmarks.drift import relied_on
from benchmarks.report import table
from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq.inspection import explain_uncertainty, find_label_issues, select_to_label

# The last four played no part in choosing the score or the rule for flagging.
SETS = ["breast_cancer", "contraceptive", "segment", "vehicle", "phoneme", "splice", "german"]
SETS += ["digits", "spambase", "satimage", "letter", "penbased", "magic", "texture", "pima"]
# The rule for choosing rows never saw the last four while it was developed.
LABELLING_SETS = ["segment", "vehicle", "phoneme", "digits", "spambase", "satimage"]
LABELLING_SETS += ["german", "penbased", "magic", "letter"]
BATCH, N_BATCHES, N_RUNS = 25, 8, 5


def shuffled(name: str, n_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    X, y = load(name)
    rows = rng.permutation(len(y))[:n_rows]
    return X[rows], y[rows]


def with_mean(rows: Iterator[list[Any]]) -> Iterator[list[Any]]:
    figures = []
    for row in rows:
        figures.append(row[1:])
        yield row
    yield ["**mean**", *np.nanmean(figures, axis=0)]


def explanations(kind: str) -> Iterator[list[Any]]:
    """Corrupt one of the three columns most relied on, in each of 30 rows."""
    for name in ["breast_cancer", "segment", "vehicle", "phoneme", "spambase", "penbased", "magic"]:
        rng = np.random.default_rng(0)
        X, y = shuffled(name, 2000, rng)
        half = len(y) // 2
        model = UncertaintyClassifier(random_state=0).fit(X[:half], y[:half])
        columns = np.resize(relied_on(model, X[half:], rng)[:3], 30)
        cells, shares = (np.arange(30), columns), []
        for value in (X.max(axis=0) + 3 * X.std(axis=0), 100 * X.max(axis=0), X[0] * np.nan):
            rows = X[half : half + 30].copy()
            rows[cells] = value[columns]
            values = explain_uncertainty(model, rows, X[:half], kind=kind).values
            shares.append(np.mean(values.argmax(axis=1) == columns))
        yield [name, *shares]


def wrong_labels(flags: list[list[float]]) -> Iterator[list[Any]]:
    """Yield average precisions, and add each set's figures on flagged rows to `flags`."""
    for name in SETS:
        rng, forest = np.random.default_rng(1), RandomForestClassifier(random_state=0)
        X, y = shuffled(name, 2000, rng)
        flipped, n_classes = rng.random(len(y)) < 0.08, y.max() + 1
        noisy = (y + flipped * rng.integers(1, n_classes, len(y))) % n_classes
        clean, proba = (cross_val_predict(forest, X, v, method="predict_proba") for v in (y, noisy))
        ours = find_label_issues(None, X, noisy)
        for on_clean, on_noisy in [
            (find_label_issues(None, X, y).flagged, ours.flagged),
            (cleanlab_flags(y, clean, n_jobs=1), cleanlab_flags(noisy, proba, n_jobs=1)),
        ]:
            precision = flipped[on_noisy].mean() if on_noisy.any() else np.nan
            flags.append([on_clean.mean(), precision, on_noisy[flipped].mean()])
        scores = [ours.score, find_label_issues(forest, X, noisy).score]
        for method in ("self_confidence", "normalized_margin"):
            scores.append(-get_label_quality_scores(noisy, proba, method=method))
        yield [name, *(average_precision_score(flipped, score) for score in scores)]


def by_margin(model: Any, X: np.ndarray, n: int) -> np.ndarray:
    proba = np.sort(model.predict_proba(X))
    return (proba[:, -1] - proba[:, -2]).argsort()[:n]


def learning_curve(name: str, choose: Callable[..., np.ndarray], seed: int) -> Iterator[float]:
    """Yield the accuracy after each batch, starting from 20 rows and one of each class."""
    X, y = shuffled(name, 3000, np.random.default_rng(100 + seed))
    n_pool, model = len(y) * 6 // 10, UncertaintyClassifier(random_state=seed)
    known = np.union1d(np.arange(20), np.unique(y[:n_pool], return_index=True)[1])
    with warnings.catch_warnings():  # So few rows of 26 letters look like a regression target.
        warnings.filterwarnings("ignore", "The number of unique classes")
        model.fit(X[known], y[known])
    for _ in range(N_BATCHES):
        pool = np.setdiff1d(np.arange(n_pool), known)
        known = np.r_[known, pool[choose(model, X[pool], BATCH)]]
        yield model.fit(X[known], y[known]).score(X[n_pool:], y[n_pool:])


def labelling() -> Iterator[list[Any]]:
    for name in LABELLING_SETS:
        ours, margin, random = (
            np.array([list(learning_curve(name, choose, seed)) for seed in range(N_RUNS)])
            for choose in (select_to_label, by_margin, lambda model, X, n: np.arange(n))
        )
        standard_error = (ours - margin).mean(axis=1).std(ddof=1) / np.sqrt(N_RUNS)
        means = ours.mean(), margin.mean(), random.mean(), standard_error
        yield [name, *means, ours[:, N_BATCHES * 3 // 4 - 1].mean(), margin[:, -1].mean()]


def run() -> None:
    header = ["set", "3 deviations above the maximum", "100 times the maximum", "missing"]
    for kind in ("novelty", "epistemic"):
        table(
            f"Rows whose corrupted column comes first: {kind}",
            header,
            with_mean(explanations(kind)),
        )

    flags: list[list[float]] = []
    header = ["set", "default", "around a forest", "cleanlab: self-confidence", "cleanlab: margin"]
    table("Average precision, 8% of labels flipped", header, with_mean(wrong_labels(flags)))
    rows = [
        [name, *np.nanmean(flags[start::2], axis=0)]
        for start, name in enumerate(["`find_label_issues`", "cleanlab, on a forest"])
    ]
    table("Flagged rows", ["", "flagged without flips", "precision", "recall"], rows)

    header = ["set", "`select_to_label`", "margin", "random", "standard error of the lead"]
    header += ["ours, 150 chosen", "margin, 200 chosen"]
    table("Mean accuracy over 8 batches of 25 labels", header, with_mean(labelling()))
