"""Does the split between noise and ignorance follow the data, also at the extremes?

The EU ratio is mean EU over the real distance, in total variation, from `predict_proba` to the
truth. For real sets the truth is the blend of `references`. None of these problems played a part
in choosing the constants of `spread_rule`.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import BaggingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from benchmarks import datasets, synthetic
from benchmarks.contenders import families
from benchmarks.known_truth import labels_from
from benchmarks.references import N_TESTED, with_reference
from benchmarks.report import frame_table, gather
from sklearn_wuq import BayesianLogisticRegression, RejectionClassifier, UncertaintyClassifier

SEED, N_SPLITS = 2029, 3
REAL = ["magic", "phoneme", "satimage", "marketing", "splice", "texture", "optdigits", "letter"]
# Each takes a generator. The first two have no noise, and the next two are simple and noisy.
WORLDS = {
    "nearest centre": partial(synthetic.voronoi, 4, 6),
    "clean mixture": lambda rng: _clean(synthetic.mixtures(3, 3, rng, 3, 2.2)),
    "linear": partial(synthetic.dense_linear, 5, 2),
    "two blobs a class": lambda rng: synthetic.mixtures(2, 2, rng, 2, 2.2),
    "mixture": lambda rng: synthetic.mixtures(8, 4, rng, 3, 2.2),
    "rings": partial(synthetic.skewed_rings, 3, 3),
}
MODELS = ["forest", "booster", "logistic"]


def _clean(draw: synthetic.Draw) -> synthetic.Draw:
    def without_noise(n: int) -> tuple[np.ndarray, np.ndarray]:
        X, truth = draw(n)
        return X, np.eye(truth.shape[1])[truth.argmax(axis=1)]

    return without_noise


def problem(name: str, n: int, seed: int = 0) -> tuple[np.ndarray, ...]:
    """Return labelled rows, and test rows with their true probabilities."""
    if name not in WORLDS:
        X, y, truth = with_reference(name)
        rows = np.random.default_rng([SEED, seed]).permutation(len(y) - N_TESTED)[:n]
        return X[rows], y[rows], X[-N_TESTED:], truth
    rng = np.random.default_rng([SEED, list(WORLDS).index(name), seed])
    X, truth = WORLDS[name](rng)(n + N_TESTED)
    return X[:n], labels_from(truth[:n], rng), X[n:], truth[n:]


def figures(model: Any, X: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    said, proba, (_, aleatoric, epistemic), _ = model.assess(X)
    belief, cells = model.predict_distribution(X), (np.arange(len(X)), said)
    distance = np.abs(proba - truth).sum(axis=1).mean() / 2
    found = {
        "EU ratio": epistemic.mean() / distance,
        "ratio if all were EU": (1 - proba.max(axis=1).mean()) / distance,
        "AU miss": abs(aleatoric.mean() - 1 + truth.max(axis=1).mean()),
    }
    for level in (0.5, 0.9, 0.99):
        lower, upper = (end[cells] for end in belief.interval(level))
        found[f"{level:.0%}"] = np.mean((lower <= truth[cells]) & (truth[cells] <= upper))
    return found


def level(name: str, family: str, n: int, seed: int) -> Iterator[dict[str, Any]]:
    """A frozen model gets half as many new rows, with its training rows or without."""
    X, y, *new = problem(name, n * 3 // 2, seed)
    kind = "known worlds" if name in WORLDS else "real sets"
    kind, held = "no noise" if new[1].max(axis=1).min() == 1 else kind, (X[n:], y[n:])
    model = UncertaintyClassifier(families(SEED)[family], random_state=SEED).fit(X[:n], y[:n])
    case = {"problem": name, "model": family, "rows": n}
    yield {"case": f"{kind}, unfrozen", **case, **figures(model, *new)}
    model = UncertaintyClassifier(FrozenEstimator(model.estimator_), seen=False, random_state=SEED)
    yield {"case": f"{kind}, frozen", **case, **figures(model.fit(*held), *new)}
    model.fit(*held, X_train=X[:n], y_train=y[:n])
    yield {"case": f"{kind}, frozen with X_train", **case, **figures(model, *new)}


def level_summary(results: pd.DataFrame, key: str) -> pd.DataFrame:
    groups, ratios = results.groupby(key), results.groupby(key)["EU ratio"]
    return pd.DataFrame(
        {
            "cases": ratios.size(),
            "within .7 to 1.4": ratios.agg(lambda r: r.between(0.7, 1.4).mean()),
            "outside .5 to 2": ratios.agg(lambda r: (~r.between(0.5, 2)).sum()),
            "cannot reach .7": groups["ratio if all were EU"].agg(lambda r: (r < 0.7).sum()),
            "lowest": ratios.min(),
            "highest": ratios.max(),
            "largest AU miss": groups["AU miss"].max(),
            **{f"{name} interval": groups[name].mean() for name in ("50%", "90%", "99%")},
        }
    )


def posterior(n: int, seed: int) -> Iterator[dict[str, Any]]:
    """The coefficients are drawn from the model's own prior, so its posterior is correct."""
    rng = np.random.default_rng([SEED, n, seed])
    X = rng.normal(size=(n + N_TESTED, 6))
    truth = expit(np.c_[X, np.ones(len(X))] @ rng.normal(0, 1.5, 7))
    model = UncertaintyClassifier(BayesianLogisticRegression(), random_state=seed)
    _, proba, found, _ = model.fit(X[:n], rng.binomial(1, truth[:n])).assess(X[n:])
    distance = np.abs(proba[:, 1] - truth[n:]).mean()
    yield {"rows": n, "EU": found.epistemic.mean(), "real distance": distance}


def rare_level(name: str, seed: int) -> Iterator[dict[str, Any]]:
    """Five of ten categories are twenty times rarer than the others."""
    rng, is_rare = np.random.default_rng([SEED, seed]), np.arange(10) >= 5
    effects, chances = rng.normal(size=10), np.where(is_rare, 1, 20) / 105
    levels = np.r_[rng.choice(10, 2000, p=chances), np.arange(N_TESTED) % 10]
    X = np.c_[np.eye(10)[levels], rng.normal(size=len(levels))]
    truth = expit(effects[levels] + X[:, -1])
    bagged = BaggingClassifier(LogisticRegression(), n_estimators=20)
    model = BayesianLogisticRegression() if name == "posterior" else bagged
    model = UncertaintyClassifier(model, random_state=seed)
    _, proba, found, _ = model.fit(X[:2000], rng.binomial(1, truth[:2000])).assess(X[2000:])
    rare, distance = is_rare[levels[2000:]], np.abs(proba[:, 1] - truth[2000:])
    yield {
        "model": name,
        "EU, rare / common": found.epistemic[rare].mean() / found.epistemic[~rare].mean(),
        "real distance, the same": distance[rare].mean() / distance[~rare].mean(),
    }


def reasons(name: str, family: str, n: int) -> Iterator[dict[str, Any]]:
    """Rows whose label is disputed are left out: a linear model on a curved problem has many."""
    X, y, X_new, _ = problem(name, n)
    rejector = RejectionClassifier(families(SEED)[family], coverage=0.8, random_state=SEED)
    reason = rejector.fit(X, y).decide(X_new).reason
    share = np.mean(reason[np.isin(reason, ["aleatoric", "epistemic"])] == "epistemic")
    yield {"case": f"{name}, {n:,} rows", "model": family, "called epistemic": share}


def disentanglement(name: str) -> Iterator[dict[str, Any]]:
    """The error of de Jong, Sburlea and Valdenegro-Toro (arXiv 2408.12175), for the default model.

    With fewer rows, EU should follow the error and AU should not; with shuffled labels, the
    reverse. It is the mean distance of those four correlations from 1, 0, 0 and 1.
    """
    X, y, X_new, y_new = (*(parts := datasets.split(name, 2000, 1000))[0], *parts[1])
    rng, terms = np.random.default_rng(SEED), {}

    def measure(X: np.ndarray, y: np.ndarray, y_new: np.ndarray) -> list[float]:
        said, _, found, _ = UncertaintyClassifier(random_state=SEED).fit(X, y).assess(X_new)
        return [np.mean(said != y_new), found.aleatoric.mean(), found.epistemic.mean()]

    def shuffled(y: np.ndarray, share: float) -> np.ndarray:
        rows, y = np.flatnonzero(rng.random(len(y)) < share), y.copy()
        y[rows] = rng.permutation(y[rows])
        return y

    sizes = (np.array([0.05, 0.1, 0.25, 0.5, 0.75, 1]) * len(y)).astype(int)
    by_size = [measure(X[:n], y[:n], y_new) for n in sizes]
    by_noise = [measure(X, shuffled(y, s), shuffled(y_new, s)) for s in np.linspace(0, 1, 6)]
    for change, rows, ideal in (("rows", by_size, (0, 1)), ("noise", by_noise, (1, 0))):
        misses = np.abs(np.corrcoef(np.transpose(rows))[0, 1:] - ideal)
        terms |= {f"AU, {change}": misses[0], f"EU, {change}": misses[1]}
    yield {"set": name, **terms, "error": np.mean(list(terms.values()))}


def level_tasks() -> list[tuple[str, str, int]]:
    real = REAL + ["adult"] * (datasets.from_folder("adult") is not None)
    tasks = [(name, family, n) for name in real for family in MODELS for n in (300, 1400)]
    return tasks + [
        (w, family, n) for w in WORLDS for family in MODELS for n in (300, 3000, 30_000)
    ]


def run() -> None:
    tasks = [(*task, seed) for task in level_tasks() for seed in range(N_SPLITS)]
    results = gather(level, tasks)
    frame_table("The level of EU", level_summary(results, "case"))
    unfrozen = results[results["case"].str.endswith("unfrozen")]
    frame_table("Unfrozen, by problem", level_summary(unfrozen, "problem"))

    tasks = [(n, seed) for n in (50, 300, 3000, 30_000) for seed in range(20)]
    means = gather(posterior, tasks).groupby("rows").mean()
    frame_table("A correct posterior", means.assign(ratio=means["EU"] / means["real distance"]))
    tasks = [(name, seed) for name in ("posterior", "bagged linear") for seed in range(10)]
    frame_table("Rare categories", gather(rare_level, tasks).groupby("model").mean())

    sizes = {
        "nearest centre": 1000,
        "clean mixture": 1000,
        "linear": 5000,
        "two blobs a class": 5000,
    }
    tasks = [(name, family, n) for name, n in sizes.items() for family in MODELS]
    table = gather(reasons, tasks).pivot(index="case", columns="model", values="called epistemic")
    frame_table("Rejected rows that are called epistemic", table)

    table = gather(disentanglement, [(name,) for name in REAL]).set_index("set")
    table.loc["mean"] = table.mean()
    frame_table("Disentanglement", table)
