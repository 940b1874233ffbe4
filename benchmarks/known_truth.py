"""Do AU and EU mean what they say, where the true probabilities are known?"""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import entropy
from sklearn.utils.parallel import Parallel, delayed

from benchmarks.contenders import contenders
from benchmarks.report import table
from benchmarks.synthetic import FAMILIES, draw_labels
from sklearn_wuq import quantify

SEED = 2027  # The defaults were chosen on other seeds.
SHAPES = [(2, 2), (2, 5), (5, 3), (10, 2), (10, 5)]
SIZES = [200, 1000, 5000]
FLIPPED = 0.2


def measure(family: str, shape: tuple[int, int], n: int) -> list[dict[str, Any]]:
    rng = np.random.default_rng([SEED, list(FAMILIES).index(family), *shape])
    draw, k = FAMILIES[family](*shape, rng), shape[1]
    (X_new, truth), (X, proba) = draw(1000), draw(n)
    noisy, clean = draw_labels(proba, rng), proba.argmax(axis=1)
    noisy[:k] = clean[:k] = np.arange(k)  # Every class must occur.
    flipped = np.where(rng.random(n) < FLIPPED, (noisy + rng.integers(1, k, n)) % k, noisy)
    rows = []
    for name, model in contenders(SEED).items():
        belief = model.fit(X, noisy).predict_distribution(X_new)
        _, aleatoric, epistemic = quantify(belief)
        after_flips = model.fit(X, flipped).predict_uncertainty(X_new)
        bits = quantify(belief, "entropy").aleatoric
        rows.append(
            {
                "family": family,
                "model": name,
                "n": n,
                "AU error": np.abs(aleatoric - (1 - truth.max(axis=1))).mean(),
                "entropy AU error": np.abs(bits - entropy(truth, base=2, axis=1)).mean(),
                "clean AU": model.fit(X, clean).predict_uncertainty(X_new).aleatoric.mean(),
                "EU": epistemic.mean(),
                "real error": belief.distance_from(truth).mean(),
                "flips: AU": after_flips.aleatoric.mean() - aleatoric.mean(),
                "flips: EU": after_flips.epistemic.mean() - epistemic.mean(),
            }
        )
    return rows


def run() -> None:
    tasks = (delayed(measure)(*task) for task in product(FAMILIES, SHAPES, SIZES))
    results = pd.DataFrame([row for rows in Parallel(n_jobs=-1)(tasks) for row in rows])
    means = results.groupby(["family", "model"], sort=False).mean()
    means["EU ratio"] = means["EU"] / means["real error"]
    shown = means[
        ["AU error", "clean AU", "EU ratio", "flips: AU", "flips: EU", "entropy AU error"]
    ]
    table("Known truth", ["family", "model", *shown], shown.reset_index().values.tolist())

    hard = results[results["family"] == "hard mixtures"]
    curve = hard.pivot_table(["EU", "real error"], "model", "n", sort=False)
    header = ["model", *(f"{name}, n = {n:,}" for name, n in curve.columns)]
    table("EU as rows are added, on hard mixtures", header, curve.reset_index().values.tolist())
