"""Prediction, rejection and novelty on real data."""

import time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.utils.parallel import Parallel, delayed

from benchmarks import datasets
from benchmarks.contenders import contenders
from benchmarks.report import table
from sklearn_wuq import Empirical, quantify
from sklearn_wuq.metrics import aurc, ood_auroc

SEEDS = range(3)


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """Return the mean gap between confidence and accuracy, over ten bins of equal size."""
    bins = np.array_split(confidence.argsort(kind="stable"), 10)
    return float(np.mean([abs(confidence[rows].mean() - right[rows].mean()) for rows in bins]))


def separation(ordinary: np.ndarray, unusual: np.ndarray) -> float:
    flags = np.repeat([False, True], [len(ordinary), len(unusual)])
    return ood_auroc(flags, np.r_[ordinary, unusual])


def measure(name: str, seed: int) -> list[dict[str, Any]]:
    X, y = datasets.load(name)
    X, X_new, y, y_new = train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)
    outward = np.where(X_new < np.nanmean(X, axis=0), -8, 8) * np.nanstd(X, axis=0)
    one_column = np.arange(X.shape[1]) == np.random.default_rng(seed).choice(
        np.flatnonzero(np.nanstd(X, axis=0)), (len(X_new), 1)
    )
    rows = []
    for label, model in contenders(seed).items():
        start = time.perf_counter()
        model.fit(X, y)
        row = {"set": name, "model": label, "fit": time.perf_counter() - start}
        belief, said = model.predict_distribution(X_new), model.predict(X_new)
        total, _, epistemic = quantify(belief)
        row["accuracy"], row["log loss"] = np.mean(said == y_new), log_loss(y_new, belief.mean())
        row["calibration error"] = calibration_error(1 - total, said == y_new)
        row["AURC"] = aurc(y_new, said, total)
        row["AURC, entropy"] = aurc(y_new, said, quantify(belief, "entropy").total)
        for column, shift in (("far rows", outward), ("one far feature", outward * one_column)):
            row[column] = separation(epistemic, model.predict_uncertainty(X_new + shift).epistemic)
        if model.novelty is not None:
            n_classes = len(model.classes_)
            members = Empirical(belief.probabilities[:, :-n_classes])
            row["untouched"] = np.mean(belief.weights[:, -1] == 0)
            row["loss rise"] = row["log loss"] / log_loss(y_new, members.mean()) - 1
        if y.max() > 1:
            hidden = (y.max() - seed) % (y.max() + 1)
            belief = model.fit(X[y != hidden], y[y != hidden]).predict_distribution(X_new)
            for column, how in (("new class", "wasserstein"), ("new class, entropy", "entropy")):
                row[column] = ood_auroc(y_new == hidden, quantify(belief, how).epistemic)
        rows.append(row)
    return rows


def run(names: list[str] = datasets.REPORTED) -> None:
    tasks = (delayed(measure)(name, seed) for name in names for seed in SEEDS)
    results = pd.DataFrame([row for rows in Parallel(n_jobs=-1)(tasks) for row in rows])
    by_set = results.groupby(["set", "model"], sort=False).mean()
    means = (
        by_set.drop(columns=["fit", "untouched", "loss rise"]).groupby("model", sort=False).mean()
    )
    table("Means over real sets", ["model", *means], means.reset_index().values.tolist())

    ours, plain = (by_set.xs(name, level="model") for name in ("default", "plain forest"))
    versus = pd.DataFrame({"fit time ratio": (ours["fit"] / plain["fit"]).map("{:.1f}".format)})
    for column in ("log loss", "AURC"):
        versus[column], versus[f"forest's {column}"] = ours[column], plain[column]
    table(
        "The default beside a plain forest", ["set", *versus], versus.reset_index().values.tolist()
    )

    columns = ["far rows", "one far feature", "untouched", "loss rise"]
    novelty = ours[columns].combine(by_set.xs("wrapped forest", level="model")[columns], _pair)
    table(
        "Novelty: default / wrapped forest",
        ["set", *novelty],
        novelty.reset_index().values.tolist(),
    )


def _pair(first: pd.Series, second: pd.Series) -> pd.Series:
    return first.map("{:.3f} / ".format) + second.map("{:.3f}".format)
