"""Is `learning_forecast` right? The rows are really added, and the model is refitted.

The peer is a power law, error = a * rows^-b + c, through four cross-validated sizes of the same
model. The sets of text need the files that `novelty` describes. The forecast's exponent was chosen
on the sets of `spread_rule` and on another split of these.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import nnls
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, learning_curve

from benchmarks import datasets
from benchmarks.contenders import families
from benchmarks.references import cached
from benchmarks.report import frame_table, gather
from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq.inspection import learning_forecast

TABLES = ["magic", "phoneme", "satimage", "marketing", "splice", "texture", "optdigits", "letter"]
TEXTS = ["domains as words", "domains as embeddings", "20 intents as embeddings"]
MODELS = ["forest", "booster", "logistic"]
STARTS, MOST_TESTED, SEEDS = (300, 2000), 3000, (1, 2, 3)


def load(name: str) -> tuple[Any, np.ndarray]:
    """Words and axes are found without labels, on all rows."""
    if name not in TEXTS:
        return datasets.load(name)
    frame = datasets.from_folder("clinc150").query("intent != 'oos'")
    vectors, intents, _ = datasets.embeddings()
    domains = np.unique(frame["domain"], return_inverse=True)[1]
    if name == "domains as words":
        return TfidfVectorizer(max_features=1000).fit_transform(frame["text"]), domains
    vectors = PCA(32, random_state=0).fit_transform(vectors)
    return (
        (vectors, domains) if "domains" in name else (vectors[intents < 20], intents[intents < 20])
    )


def model_for(name: str, family: str, seed: int) -> Any:
    is_words = (name, family) == ("domains as words", "logistic")
    return LogisticRegression(C=10, max_iter=300) if is_words else families(seed)[family]


def split(name: str, seed: int) -> tuple[Any, np.ndarray, Any, np.ndarray]:
    """Return shuffled rows to train on, and rows to test on."""
    X, y = load(name)
    order = np.random.default_rng(seed).permutation(len(y))
    test, train = np.split(order, [min(len(y) // 4, MOST_TESTED)])
    return X[train], y[train], X[test], y[test]


def labeller(name: str, family: str, seed: int) -> Any:
    """Return what gives the labels. Of the three, only a forest leaves them to the wrapper."""
    model = model_for(name, family, seed)
    return UncertaintyClassifier(model, random_state=seed) if family == "forest" else model


@cached
def later_errors(name: str, family: str, n: int, seed: int) -> np.ndarray:
    """Return a mask of the test rows that a model on so many rows gets wrong."""
    X, y, X_new, y_new = split(name, seed)
    return labeller(name, family, seed).fit(X[:n], y[:n]).predict(X_new) != y_new


@cached
def cross_validated(name: str, family: str, n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    X, y, _, _ = split(name, seed)
    options = {"train_sizes": [1 / 8, 1 / 4, 1 / 2, 1], "cv": StratifiedKFold(5)}
    sizes, _, scores = learning_curve(labeller(name, family, seed), X[:n], y[:n], **options)
    return sizes, 1 - np.nanmean(scores, axis=1)


def power_law(sizes: np.ndarray, errors: np.ndarray, n: float) -> float:
    """Fit by least squares, with a >= 0, c >= 0 and b from 0.05 to 1."""

    def fit(power: float) -> tuple[float, float]:
        (a, c), misfit = nnls(np.c_[sizes**-power, np.ones(len(sizes))], errors)
        return misfit, a * n**-power + c

    return min(map(fit, np.linspace(0.05, 1, 20)))[1]


def factors_for(n: int, available: int) -> list[float]:
    """Return two and ten, as far as a set allows."""
    most = min(available // n, 10)
    return sorted({2, most}) if most >= 2 else []


def one_case(name: str, family: str, n: int, seed: int) -> Iterator[dict[str, Any]]:
    X, y, X_new, _ = split(name, seed)
    if not (factors := factors_for(n, len(y))):
        return
    model = UncertaintyClassifier(clone(model_for(name, family, seed)), random_state=seed)
    forecast = learning_forecast(model.fit(X[:n], y[:n]), X_new, factors=factors)
    curve = cross_validated(name, family, n, seed)
    for factor, error, (low, high) in zip(
        factors, forecast.error, forecast.error_interval, strict=True
    ):
        real = later_errors(name, family, n * factor, seed).mean()
        yield {
            "set": name,
            "model": family,
            "from": f"{n:,} rows",
            "to": "twice the rows" if factor == 2 else "up to ten times",
            "our miss": abs(error - real),
            "power law's miss": abs(power_law(*curve, n * factor) - real),
            "interval holds": low <= real <= high,
            "its width": high - low,
        }


def mended(name: str, n: int, seed: int) -> Iterator[dict[str, Any]]:
    """What becomes of the errors among the least sure fifth of a forest's rows, by their reason?"""
    X, y, X_new, y_new = split(name, seed)
    if len(y) >= 5 * n:
        said, _, found, _ = labeller(name, "forest", seed).fit(X[:n], y[:n]).assess(X_new)
        later = later_errors(name, "forest", n * factors_for(n, len(y))[-1], seed)
        is_rejected = found.total > np.quantile(found.total, 0.8)
        is_epistemic = found.epistemic > found.aleatoric
        for reason, mask in {"aleatoric": ~is_epistemic, "epistemic": is_epistemic}.items():
            rows = mask & is_rejected
            counts = {"errors": (said != y_new)[rows].sum(), "later": later[rows].sum()}
            yield {"reason": reason, "rows": rows.sum(), **counts}


def summary(results: pd.DataFrame, key: str) -> pd.DataFrame:
    table = pd.concat([results, results.assign(**{key: "all"})])
    table = table.groupby(key, sort=False).mean(numeric_only=True)
    return table.assign(ratio=table["our miss"] / table["power law's miss"])


def run() -> None:
    names = TABLES + ["adult"] * (datasets.from_folder("adult") is not None)
    names += TEXTS * bool(datasets.embeddings())
    results = gather(one_case, product(names, MODELS, STARTS, SEEDS))
    for key in ("model", "from", "to", "set"):
        frame_table(f"The forecast, by {key}", summary(results, key))
    sums = gather(mended, product(names, STARTS, SEEDS)).groupby("reason").sum()
    sums["removed"] = 1 - sums["later"] / sums["errors"]
    frame_table("Errors of rejected rows, with five to ten times the rows", sums)
