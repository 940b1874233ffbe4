"""Models with no members of their own, beside the bare model: LightGBM, and models of text."""

import pickle
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from benchmarks import datasets
from benchmarks.report import race, table
from benchmarks.scale import peak
from sklearn_wuq import UncertaintyClassifier

N_QUERIES = 10_000


def texts(n_texts: int, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return short texts that mix each class's own words with a long tail of common ones."""
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_texts)
    own = (y[:, None] * 8 + rng.integers(20, size=(n_texts, 3))) % (8 * n_classes)
    words = np.c_[own, 8 * n_classes + rng.zipf(1.5, (n_texts, 6))]
    return np.array([" ".join(f"w{word}" for word in row) for row in words], dtype=object), y


def sentence_vectors(n_rows: int, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return unit vectors of 384 numbers that, like embeddings, vary mostly in a few directions."""
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows)
    topics = 0.8 * rng.normal(size=(n_classes, 40))[y] + rng.normal(size=(n_rows, 40))
    X = topics @ rng.normal(size=(40, 384)) + 4 * rng.normal(size=(n_rows, 384))
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32), y


def problems() -> Iterator[tuple[str, Any, Any, np.ndarray, int]]:
    booster = LGBMClassifier(n_jobs=1, verbose=-1)
    for n, k in [(1000, 2), (50_000, 2), (5000, 5)]:
        X, y = make_classification(n + N_QUERIES, n_informative=8, n_classes=k, random_state=k)
        yield f"LightGBM, {n:,} x 20, {k} classes", booster, X, y, n
    X, y = datasets.load("magic")
    order = np.random.default_rng(0).permutation(len(y))
    frame = pd.DataFrame(X[order]).add_prefix("x")
    frame = frame.assign(
        **{name: pd.qcut(frame[name], 12).astype(str).astype("category") for name in ("x0", "x8")}
    )
    yield "LightGBM, frame with categories, 8,000 x 10", booster, frame, y[order], 8000
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression(C=10))
    yield "TF-IDF and logistic, 7,700 texts, 77 classes", pipeline, *texts(17_700, 77), 7700
    yield "TF-IDF and logistic, 15,000 texts, 150 classes", pipeline, *texts(25_000, 150), 15_000
    head, (X, y) = LogisticRegression(C=20), sentence_vectors(3000 + N_QUERIES, 30)
    yield "sentence vectors and logistic, 3,000 x 384, 30 classes", head, X, y, 3000


def rows() -> Iterator[list[Any]]:
    for label, template, X, y, n in problems():
        bare, model = clone(template), UncertaintyClassifier(template, random_state=0)
        frozen, new = UncertaintyClassifier(FrozenEstimator(bare), random_state=0), X[n:]
        fits = [partial(each.fit, X[:n], y[:n]) for each in (bare, model)]
        own_fit, *our_fits = race(*fits, partial(frozen.fit, new[: n // 2], y[n:][: n // 2]))
        ratios = [seconds / own_fit for seconds in our_fits]
        for batch in (new, new[:1]):
            calls = model.predict_uncertainty, bare.predict_proba
            ours, own = race(*(partial(call, batch) for call in calls), seconds=1)
            ratios.append(ours / own)
        ratios.append(len(pickle.dumps(model)) / len(pickle.dumps(bare)))
        yield [label, *(f"{ratio:.1f}x" for ratio in ratios), f"{peak(fits[1])[0]:.0f} MB"]


def run() -> None:
    header = ["model", "fit", "fit, frozen", "a batch", "one row", "pickle", "memory to fit"]
    table("Against the bare model", header, rows())
