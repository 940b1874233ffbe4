"""An odd cell may decide the label, or be a fault. Is the answer right under both readings?

In the first part, 1 row in 1,000 has a kind of cell that nearly always means fraud, and the model
has learnt that. In the second, the same kinds of cell are faults in a column of a real set.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import datasets
from benchmarks.contenders import families
from benchmarks.report import frame_table, gather
from sklearn_wuq import FunctionClassifier, UncertaintyClassifier

KINDS = ["gap", "count", "amount", "level"]
N_TRAINING, N_RARE = 60_000, 60
# From this chance of an error, we count as sure that a label is wrong.
SURE = 0.6


def payments(
    n_rows: int, n_rare: int, kind: str, is_linear: bool, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    """Unless the truth `is_linear`, a logistic model leaves its audit much to correct."""
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["score", "age", "hour"])
    X["count"], X["amount"] = rng.poisson(1, n_rows), rng.lognormal(3, 0.5, n_rows)
    is_rare = rng.permutation(n_rows) < n_rare
    shops = np.where(is_rare & (kind == "level"), "rare", rng.choice(list("abc"), n_rows))
    X["shop"] = pd.Categorical(shops)  # Its dtype lists only the levels that occur.
    logits = 1.5 * X["score"] - 4 + (0 if is_linear else X["hour"] ** 2)
    if kind == "gap":
        X.loc[is_rare, "age"] = np.nan
    elif kind == "count":
        X.loc[is_rare, "count"] = rng.integers(30, 80, n_rare)
    elif kind == "amount":
        X.loc[is_rare, "amount"] = rng.lognormal(10, 0.5, n_rare)
    return X, rng.random(n_rows) < expit(np.where(is_rare, 3, logits))


def template(family: str) -> Any:
    levels = (OneHotEncoder(handle_unknown="ignore"), ["shop"])
    if family == "booster":
        fine = {"max_bin": 2000, "reg_lambda": 1, "n_jobs": 1, "verbose": -1}
        booster = LGBMClassifier(n_estimators=60, num_leaves=8, **fine)
        return make_pipeline(make_column_transformer(levels, remainder="passthrough"), booster)
    columns = make_column_transformer(levels, remainder=SimpleImputer(add_indicator=True))
    return make_pipeline(columns, StandardScaler(), LogisticRegression(solver="newton-cholesky"))


def decisive(kind: str, family: str, is_linear: bool) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(0)
    X, y = payments(N_TRAINING, N_RARE, kind, is_linear, rng)
    rare, y_rare = payments(300, 300, kind, is_linear, rng)
    few, many = (payments(n_rows, 0, kind, is_linear, rng) for n_rows in (500, 3000))
    unfrozen = UncertaintyClassifier(template(family), random_state=0).fit(X, y)
    bare = unfrozen.estimator_
    frozen = UncertaintyClassifier(FrozenEstimator(bare), seen=False, random_state=0)
    function = FunctionClassifier(lambda rows: bare.predict_proba(rows), [False, True])
    models = {
        "unfrozen": unfrozen,
        "frozen, with X_train": clone(frozen).fit(*many, X_train=X, y_train=y),
        "frozen, 500 rows": clone(frozen).fit(*few),
        "frozen, 3,000 rows": clone(frozen).fit(*many),
        "a function, 500 rows": clone(frozen).set_params(estimator=function).fit(*few),
    }
    own = bare.predict_proba(rare)[:, 1]
    is_right = y_rare & (own > 0.5)
    for name, model in models.items():
        _, proba, uncertainty, _ = model.assess(rare)
        yield {
            "model": name,
            "cell": kind,
            "case": f"{family}, {'linear' if is_linear else 'curved'}",
            "its own P": own.mean(),
            "our P": proba[:, 1].mean(),
            "EU": uncertainty.epistemic.mean(),
            "overruled": np.sum(is_right & (proba[:, 0] > SURE)) / max(is_right.sum(), 1),
        }


def broken(name: str) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(0)
    (X, y), held, (X_new, y_new) = datasets.split(name, 1500, 750, 500)
    for family in ("forest", "booster", "logistic"):
        frozen = FrozenEstimator(families(0)[family].fit(X, y))
        models = {
            model: UncertaintyClassifier(frozen, seen=False, random_state=0).fit(*held, **known)
            for model, known in {
                "with X_train": {"X_train": X, "y_train": y},
                "without": {},
            }.items()
        }
        for column, value in product(rng.permutation(X.shape[1])[:4], (-999, 1e6)):
            rows, misses = np.where(np.arange(X.shape[1]) == column, value, X_new), {}
            for model, fitted in models.items():
                found = fitted.assess(rows)
                misses[model] = abs(found.uncertainty.total.mean() - np.mean(found.labels != y_new))
            yield {"set": name, "family": family, **misses}


def run() -> None:
    results = gather(decisive, product(KINDS, ("booster", "logistic"), (True, False)))
    results["model and cell"] = results["model"] + "; " + results["cell"]
    summary = results.groupby("model and cell").agg(
        **{
            "its own P": ("its own P", "mean"),
            "our P": ("our P", "mean"),
            "our lowest P": ("our P", "min"),
            "EU": ("EU", "mean"),
            "right labels overruled, worst case": ("overruled", "max"),
        }
    )
    frame_table("Rare cells that mean fraud: two families, two truths", summary)
    results = gather(broken, [(name,) for name in datasets.REPORTED]).drop(columns="family")
    frame_table("A broken column in a frozen model: TU's miss", results.groupby("set").mean())
