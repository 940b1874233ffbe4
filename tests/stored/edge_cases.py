"""Stored objects for the containers, dtypes and rules that the other suites do not reach.

Every release can fit all of them, so each format has a file.
"""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import sklearn_wuq as wuq
from tests.stored import parts

N_FITTED = 200


@cache
def data(form):
    """Return rows to fit on with their labels, and rows to ask about.

    The third column says nothing of the labels, and is far out in the last rows.
    """
    rng = np.random.RandomState(0)
    y = rng.randint(2, size=230)
    X = (rng.normal(size=(230, 3)) + 2 * np.outer(y, [1, 1, 0])).round(2)
    X[-6:, 2] = [40, -40, 90, 300, -300, 1000]
    times = pd.Timestamp("2020-06-01") + pd.to_timedelta((X[:, 2] * 999).round(), unit="h")
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1]})
    wide = sparse.random(230, 400, 0.01, random_state=rng).toarray()
    with_gap = np.where((np.arange(230) == 220)[:, None], [np.nan, 1, 1], X)
    rows = {
        "sparse": sparse.csr_matrix(X),
        "sparse with a gap": sparse.csr_matrix(with_gap),
        "wide": sparse.csr_matrix(np.c_[X, wide]),
        "wide and dense": np.c_[X, wide],
        "wide and filled": sparse.csr_matrix(np.c_[X, rng.poisson(0.5, (230, 260))]),
        "nullable": frame.astype("Float64").mask(np.isnan(with_gap[:, :2])),
        "dicts": [dict(zip("abc", row, strict=True)) for row in X],
        "lists": X.tolist(),
        "objects": X.astype(object),
        "texts": [f"w{a:.0f} v{b:.0f}" for a, b, _ in X],
        "levels": frame.round().astype(str),
        "repeats": X[:, :2].round(),
        "times": frame.assign(c=times),
        "zoned times": frame.assign(c=times.tz_localize("UTC").tz_convert("Asia/Tokyo")),
        "dates": frame.assign(c=times.date),
        "months": np.array(X[:, 1:] * 3, dtype=int).astype("M8[M]"),
        "polars": pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": times.to_numpy("M8[us]")}),
    }.get(form, X)
    labels = {"object labels": np.array(["no", "yes"], dtype=object)[y], "float labels": y * 1.0}
    y = (labels | {"unsigned labels": y.astype(np.uint64)}).get(form, y)
    return rows[:N_FITTED], y[:N_FITTED], rows[N_FITTED:]


def objects():
    """Return everything to store by name, with the form of its data."""

    def wrap(*steps, **options):
        model = make_pipeline(*steps) if steps else None
        return wuq.UncertaintyClassifier(model, n_members=4, random_state=0, **options)

    def reject(model, **options):
        return wuq.RejectionClassifier(model, random_state=0, **options)

    linear, forest = LogisticRegression(), RandomForestClassifier(3, max_depth=2, random_state=0)
    coarse = wrap(forest, smoothing=None, novelty=None)
    seconds = FunctionTransformer(parts.as_numbers)
    models = {
        **{
            f"default, {form}": (wrap(), form)
            for form in (
                "sparse",
                "sparse with a gap",
                "objects",
                "lists",
                "nullable",
                "levels",
                "polars",
            )
        },
        **{
            f"linear, {form}": (wrap(seconds, StandardScaler(), linear), form)
            for form in ("times", "zoned times", "dates", "months", "polars")
        },
        **{
            f"rejector, {form}": (reject(coarse, coverage=0.45), form)
            for form in ("sparse", "object labels", "float labels", "unsigned labels")
        },
        **{form: (wrap(linear), form) for form in ("wide", "wide and dense", "wide and filled")},
        "dicts": (wrap(DictVectorizer(), linear), "dicts"),
        "levels": (wrap(OneHotEncoder(handle_unknown="ignore"), linear), "levels"),
        "texts": (wrap(CountVectorizer(), linear, novelty="auto"), "texts"),
        "tied texts": (reject(make_pipeline(CountVectorizer(), coarse), coverage=0.45), "texts"),
        "repeats": (wrap(linear), "repeats"),
        "own labels": (reject(parts.Reluctant(), threshold=0.4), "numbers"),
    }
    with warnings.catch_warnings(action="ignore"):
        found = {name: (clone(m).fit(*data(form)[:2]), form) for name, (m, form) in models.items()}
    frozen = FrozenEstimator(clone(forest).fit(*data("numbers")[:2]))
    bare = wuq.UncertaintyClassifier(frozen, smoothing=None, novelty=None)
    # The first release needed no call to fit here.
    return found | {"frozen": (bare if wuq.__version__ == "0.1.0" else bare.fit(), "numbers")}


def answers(item, form, number):
    """Return what a user can get out of a stored object, as plain lists."""
    fitted, y, X = data(form)
    found = {"labels": item.predict(X), "uncertainty": wuq.predict_uncertainty(item, X)}
    if hasattr(item, "threshold_"):
        found |= item.decide(X)._asdict()
    if number > 1 and form == "repeats":
        found["refuses"] = parts.is_refused(item, fitted, y)
    return {name: np.asarray(values).tolist() for name, values in found.items()}
