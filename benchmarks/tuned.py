"""Does wrapping ever make a well-tuned model worse? Set by set, divided by the bare model's figure.

The part on sentence embeddings needs the files that `novelty` describes.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from benchmarks import datasets
from benchmarks.contenders import tuned
from benchmarks.report import frame_table, gather
from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq.metrics import aurc

# The audit was designed on the second list, among others.
SETS = [*datasets.REPORTED, "chess", "optdigits", "vowel", "tic-tac-toe"]
SETS += ["banana", "ring", "twonorm", "spambase", "segment", "penbased", "letter", "german"]
N_SPLITS, MOST_TRAINING, MOST_TESTED = 8, 2000, 4000
# A ratio of rankings, or of error rates, means little with fewer errors than this in a split.
FEWEST_ERRORS = 50


def figures(model: Any, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the log loss, the AURC, the mean chance of an error and the error rate."""
    proba, said, rows = model.predict_proba(X), model.predict(X), np.arange(len(y))
    doubt = 1 - proba[rows, said]
    loss = -np.log(np.maximum(proba[rows, y], 1e-15)).mean()
    return np.array([loss, aurc(y, said, doubt), doubt.mean(), np.mean(said != y)])


def one_split(name: str, family: str, seed: int) -> Iterator[dict[str, Any]]:
    X, y = datasets.embeddings()[:2] if name == "embeddings" else datasets.load(name)
    order, n = np.random.default_rng(seed).permutation(len(y)), len(y)
    train, rest = np.split(order, [min(n * 2 // 5, MOST_TRAINING)])
    held, test = np.split(rest, [max(len(rest) // 2, len(rest) - MOST_TESTED)])
    is_linear = name == "embeddings"
    template = LogisticRegression(C=100) if is_linear else tuned(family, X[train], y[train])
    unfrozen = UncertaintyClassifier(template, random_state=seed).fit(X[train], y[train])
    frozen, new = FrozenEstimator(unfrozen.estimator_), (X[test], y[test])
    bare, models = figures(frozen, *new), {"not frozen": unfrozen}
    sizes = {"250 rows": 250, "15% of the set": n * 15 // 100}
    for case, size in (sizes | ({"thousands of rows": 4000} if len(held) > 1500 else {})).items():
        models[case] = UncertaintyClassifier(frozen, seen=False, random_state=seed)
        models[case].fit(X[held[:size]], y[held[:size]])
    for case, model in models.items():
        ours, peer = figures(model, *new), np.nan
        if case == "thousands of rows":
            scaled = CalibratedClassifierCV(frozen, method="temperature")
            peer = figures(scaled.fit(X[held[:4000]], y[held[:4000]]), *new)[0]
        names = ["loss", "AURC", "TU", "error", "bare loss", "bare AURC", "scaled", "errors"]
        found = dict(zip(names, [*ours, *bare[:2], peer, bare[3] * len(test)], strict=True))
        yield {"case": case, "model": "logistic" if is_linear else family, "set": name, **found}


def ratios(results: pd.DataFrame) -> pd.DataFrame:
    means = results.groupby(["case", "model", "set"], sort=False).mean()
    has_errors = means["errors"] >= FEWEST_ERRORS
    return pd.DataFrame(
        {
            "log loss": means["loss"] / means["bare loss"],
            "AURC": (means["AURC"] / means["bare AURC"]).where(has_errors),
            "log loss / temperature scaling's": means["loss"] / means["scaled"],
            "TU / error": (means["TU"] / means["error"]).where(has_errors),
        }
    )


def summary(values: pd.Series) -> str:
    if (values := values.dropna()).empty:
        return ""
    if values.name == "TU / error":
        return f"{values.min():.2f} to {values.max():.2f}"
    return f"{np.exp(np.log(values).mean()):.2f} / {values.max():.2f} ({values.idxmax()[-1]})"


def run() -> None:
    tasks = [(name, family) for name in SETS for family in ("booster", "network", "SVM")]
    tasks += [("embeddings", "")] * bool(datasets.embeddings())
    found = ratios(gather(one_split, [(*task, seed) for task in tasks for seed in range(N_SPLITS)]))
    groups = found.groupby(["case", "model"], sort=False)
    lines = {", ".join(key): [summary(part[name]) for name in part] for key, part in groups}
    table = pd.DataFrame(lines.values(), pd.Index(lines, name="audited on"), found.columns)
    frame_table("Geometric mean / worst set", table)
    found.index = pd.Index(map(", ".join, found.index), name="case")
    frame_table("Every set", found)
