"""Fit the `LevelConstants`, which turn a learning curve into the level of EU.

The best constants bring mean EU closest to the real distance from the truth, with the curve and,
for frozen models, without it. None of these problems is among those that `split`, `known_truth` and
`forecast` report. The sets of `votes` are, in other splits.
"""

from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from benchmarks import datasets
from benchmarks.contenders import families, tuned
from benchmarks.known_truth import labels_from
from benchmarks.references import N_TESTED, with_reference
from benchmarks.report import gather, table
from benchmarks.synthetic import FAMILIES
from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq._calibration.level import LevelConstants, levels

REAL = ["ring", "spambase", "chess", "banana", "twonorm", "penbased", "segment", "census"]
MODELS = ["forest", "booster", "logistic", "tuned booster", "network"]
N_SYNTHETIC = 180
#: Mean EU is tabulated at these levels, which makes the fit fast.
GRID = np.geomspace(1e-5, 0.98, 16)


def problems() -> Iterator[tuple[str, int, str, int]]:
    """Yield a problem, the number of rows, a model and a seed."""
    rng, names = np.random.default_rng(7), list(FAMILIES)
    real = [name for name in REAL if name != "census" or datasets.from_folder("adult") is not None]
    real += [name for name in datasets.VOTES if datasets.votes(name, 0)]
    for name in real:
        for model in MODELS:
            for n in (300, 1500):
                yield name, round(n * rng.uniform(0.7, 1.4)), model, rng.integers(1000)
    for index in range(N_SYNTHETIC):
        model = MODELS[index % len(MODELS)]
        most = 8000 if model in ("forest", "network") else 30_000
        n = round(np.exp(rng.uniform(np.log(150), np.log(most))))
        yield names[index % len(names)], n, model, index


def draw(name: str, n: int, seed: int) -> tuple[np.ndarray, ...]:
    """Return labelled rows, and test rows with their truth and the variance of its own error."""
    rng, n = np.random.default_rng([7, seed]), n * 3 // 2
    if name in REAL:
        X, y, truth = with_reference(name)
        rows = rng.permutation(len(y) - N_TESTED)[: min(n, len(y) // 3)]
        return X[rows], y[rows], X[-N_TESTED:], truth, 0 * truth
    if name in datasets.VOTES:
        (X, votes), (X_new, new) = datasets.votes(name, seed)
        rows, tested = rng.permutation(len(X))[:n], np.flatnonzero(new.sum(axis=1) >= 40)[:N_TESTED]
        y = labels_from(votes[rows] / votes[rows].sum(axis=1, keepdims=True), rng)
        truth = new[tested] / (counts := new[tested].sum(axis=1, keepdims=True))
        return X[rows], y, X_new[tested], truth, truth * (1 - truth) / (counts - 1)
    sizes = {"voronoi": [2, 3, 5, 8], "discrete": [10, 30]}.get(name, [2, 4, 6, 10, 30])
    k = rng.choice([2, 2, 3, 5, 8])
    X, truth = FAMILIES[name](rng.choice(sizes), k, rng)(n + N_TESTED)
    truth = np.eye(k)[truth.argmax(axis=1)] if rng.random() < 0.12 else truth
    return X[:n], labels_from(truth[:n], rng), X[n:], truth[n:], 0 * truth[n:]


def observe(name: str, n: int, family: str, seed: int) -> Iterator[dict[str, Any]]:
    X, y, X_new, truth, noise = draw(name, n, seed)
    n = len(y) * 2 // 3
    model = tuned("booster", X[:n], y[:n]) if family == "tuned booster" else families(seed)[family]
    unfrozen = UncertaintyClassifier(clone(model), random_state=seed)
    frozen = UncertaintyClassifier(seen=False, random_state=seed)
    for wrapper, rows in ((unfrozen, slice(n)), (frozen, slice(n, None))):
        with patch("sklearn_wuq._calibration.audit.levels", wraps=levels) as spy:
            wrapper.fit(X[rows], y[rows])
        frozen.set_params(estimator=FrozenEstimator(unfrozen.estimator_))
        errors = wrapper.predict_proba(X_new) - truth
        distance = np.abs(errors).sum(axis=1).mean() / 2
        distance *= np.sqrt(1 - noise.sum() / np.square(errors).sum())
        by_level, spread = [], wrapper._predictor.audit.spread
        for level in GRID:
            spread.levels[:] = np.log(level / (1 - level))
            by_level.append(wrapper.predict_uncertainty(X_new[:500]).epistemic.mean())
        proba = wrapper.predict_proba(X_new)
        yield {
            "problem": name,
            "rows": n,
            "model": family,
            "evidence": spy.call_args.args,
            "classes": (proba * (1 - proba)).sum(axis=0) + 1e-9,
            "log ratios": np.log(np.array(by_level) / distance),
        }


def log_ratios(cases: pd.DataFrame, constants: LevelConstants) -> np.ndarray:
    """Return the log of each case's mean EU over its real distance."""

    def one(evidence: tuple, classes: np.ndarray, by_level: np.ndarray) -> float:
        level = np.average(np.log(levels(*evidence, constants)), weights=classes)
        return float(np.interp(level, np.log(GRID), by_level))

    return np.array(list(map(one, cases["evidence"], cases["classes"], cases["log ratios"])))


def misfit(cases: pd.DataFrame, constants: LevelConstants) -> float:
    """Real problems are fewer, and count twice."""
    weights = np.where(cases["problem"].isin(FAMILIES), 1, 2)
    return float(np.average(log_ratios(cases, constants) ** 2, weights=weights))


def run() -> None:
    cases, used = gather(observe, problems()), np.array(LevelConstants())
    steps = minimize(
        lambda s: misfit(cases, LevelConstants(*used * np.exp(s))), 0 * used, tol=1e-3
    ).x
    found = {
        "in use": LevelConstants(),
        "fitted": LevelConstants(*(used * np.exp(steps)).round(2).tolist()),
    }
    rows = ([name, list(each), misfit(cases, each)] for name, each in found.items())
    table("The level's constants", ["constants", ", ".join(LevelConstants._fields), "misfit"], rows)
