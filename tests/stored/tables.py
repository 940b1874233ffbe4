"""Rows in the less usual forms, each with odd rows to ask about."""

import datetime
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

N_FITTED, N_NEW = 150, 40


class Table(NamedTuple):
    X: Any
    y: np.ndarray
    X_new: Any
    y_new: np.ndarray
    #: Further rows to ask about, by name.
    odd: dict[str, Any]


def table(form):
    """Return the rows of a form: one of the functions below, by name."""
    rng = np.random.RandomState(1)  # Its stream is the same in every NumPy.
    y = rng.randint(3, size=N_FITTED + N_NEW)
    values = (rng.normal(size=(len(y), 4)) + 2 * np.eye(4)[y]).round(3)
    X, y, odd = globals()[form](values, y, rng)
    return Table(X[:N_FITTED], y[:N_FITTED], X[N_FITTED:], y[N_FITTED:], odd)


def _far(X):
    """Return rows in which one column at a time, and then all, go further and further out."""
    columns = np.r_[np.eye(X.shape[1])[[0, 1, -1]], np.ones((1, X.shape[1]))]
    return np.concatenate([X[-4:] + size * columns for size in (2, -5, 9, 300)])


def numbers(values, y, rng):
    far = _far(values)
    odd = {"far": far, "lists": far[:6].tolist(), "arrays": list(far[:3]), "one": far[-1:]}
    return values, y, odd | {"single precision": far.astype(np.float32)}


def two_classes(values, y, rng):
    return values, y == 0, {"far": _far(values)}


def rare_class(values, y, rng):
    return values, np.where(np.arange(len(y)) == 7, -1, y), {"far": _far(values)}


def many_classes(values, y, rng):
    y = np.arange(len(y)) % 42
    X = values + 3 * rng.normal(size=(42, 4))[y].round(3)
    return X, y, {"far": _far(X)[::4]}


def gaps(values, y, rng):
    values[::7, 1] = np.nan
    missing = np.where(np.tri(4), np.nan, values[-4:])
    return values, y, {"missing": missing, "sparse": sparse.csr_array(missing), "far": _far(values)}


def markers(values, y, rng):
    values[::7, 1] = -999
    return values, y, {"marked": np.where(np.tri(4), -999, values[-4:])}


def codes(values, y, rng):
    X = np.c_[values, 10 * ((y + rng.randint(2, size=len(y))) % 4)][:, ::-1]
    return X, y, {"far": _far(X)}


def vectors(values, y, rng):
    X = (rng.normal(size=(len(y), 80)) + 2 * (np.arange(80) % 3 == y[:, None])).round(3)
    return X, y, {"far": _far(X), "noise": 3 * rng.normal(size=(4, 80))}


def columns(values, y, rng, n_columns=12):
    X = np.c_[values, rng.normal(size=(len(y), n_columns - 4)).round(3)] / 4
    return X, y, {"far": _far(X), "sparse": sparse.csr_array(X[-3:])}


def columns_of_two_classes(values, y, rng):
    return columns(values, y == 0, rng, 20)


def images(values, y, rng):
    return values.reshape(-1, 2, 2), y, {"far": _far(values).reshape(-1, 2, 2)}


def kernel(values, y, rng):
    return rbf_kernel(values, values[:N_FITTED], gamma=0.2).round(6), y, {}


def narrow_sparse(values, y, rng):
    X = np.where(values > 0, values, 0) * [1, 1e-9, 1, 1] + [0, 0, 1e6, 0]
    return sparse.csr_array(X), y, {"far": sparse.csr_array(_far(X)), "dense": X[-4:]}


def wide_sparse(values, y, rng):
    X = np.zeros((len(y), 400))
    for _ in range(5):
        X[np.arange(len(y)), 1 + 30 * y + rng.randint(60, size=len(y))] += 1
    X[:, 0], X[:, -1] = values[:, 0], values[:, 3]
    unknown = X[-8:].copy()
    unknown[:, 300:308] = np.tri(8)
    odd = {"unknown": unknown, "empty": 0 * X[:1], "far": _far(X)[-8:]}
    return sparse.csr_array(X), y, {k: sparse.csr_array(v) for k, v in odd.items()}


def wide_dense(values, y, rng):
    X, y, odd = wide_sparse(values, y, rng)
    return X.toarray(), y, odd | {"dense": odd["unknown"].toarray()}


def texts(values, y, rng):
    X = [" ".join(["the", *(f"w{k}" for k in 90 * c + rng.zipf(1.3, 7) % 150)]) for c in y]
    odd = ["", "the", *(" ".join(X[0].split()[n:] + ["unheard"] * n) for n in range(1, 9))]
    return X, y, {"unknown": odd, "series": pd.Series(odd, dtype=object)}


def records(values, y, rng):
    X = [{"a": a, "b": b, "kind": [f"k{int(c)}"]} for a, b, c, _ in values.tolist()]
    return X, y, {"unknown": [{}, {"a": 50.0, "kind": "new"}, {"other": 1}]}


def named(values, y, rng):
    X = pd.DataFrame(values, columns=list("abcd"))
    far = pd.DataFrame(_far(values), columns=X.columns)
    return X, y, {"far": far, "reordered": far[list("dcba")], "polars": _polars(far)}


def regions(values, y, rng):
    X = pd.DataFrame(values, columns=list("abcd")).assign(region=rng.randint(2, size=len(y)))
    return X, y, {"new region": X[-3:].assign(region=7), "far": X[-3:].assign(a=99.0)}


def payments(values, y, rng):
    X, y, odd = regions(values, y, rng)
    X["amount"] = rng.lognormal(1, 1, len(y)).round(2)
    return X, y, {name: rows.assign(amount=[0, 1, 1e4]) for name, rows in odd.items()}


def amounts(values, y, rng):
    X = np.c_[values, rng.lognormal(1, 1, len(y)).round(2)]
    return X, y == 0, {"far": np.abs(_far(X))}


def levels(values, y, rng):
    return (values + 2).round().clip(0, 5), y, {"new levels": np.tri(4) * 8}


def repeats(values, y, rng):
    drawn = np.where(rng.rand(len(y)) < 0.5, rng.randint(20, size=len(y)), np.arange(len(y)))
    return values[drawn], np.where(rng.rand(len(y)) < 0.8, y[drawn], y), {"far": _far(values)}


def few_rows(values, y, rng):
    drawn = rng.randint(9, size=len(y))
    return values[drawn], y[drawn], {"far": _far(values)}


def out_of_scope(values, y, rng):
    is_outside = np.arange(len(y)) % 6 == 0
    values[is_outside, 3] += 4
    return values, np.where(is_outside, -1, y), {"far": _far(values)}


def some_named(values, y, rng):
    X, y, odd = named(values, y, rng)
    far = odd["far"]
    nullable = far.astype("Float64").mask(far > 200)
    return X, y, {"fewer": far[["b", "a"]], "more": far.assign(e=1), "nullable": nullable}


def mixed(values, y, rng):
    """A column of every kind that the default model reads."""
    n_rows, steps = len(y), (values * 1000).astype(np.int64)
    start = datetime.datetime(2021, 1, 1)
    cells = {
        "note": texts(values, y, rng)[0],
        "shop": [f"s{k}" for k in 30 * y + rng.randint(36, size=n_rows)],
        "serial": [f"{'xyz'[c]}q{k}z" for k, c in enumerate(y)],
        "age": [f"{k}" for k in 5 * y + rng.randint(12, size=n_rows)],
        "amount": ["?" if k % 11 == 0 else f"{v}" for k, v in enumerate(values[:, 1])],
        "price": [Decimal(int(k)) / 8 for k in steps[:, 2]],
        "day": [start.date() + datetime.timedelta(int(k) // 50) for k in steps[:, 3]],
        "clock": [datetime.time(int(k) % 24, 30) for k in steps[:, 0]],
        "written": [(start + datetime.timedelta(hours=int(k))).isoformat() for k in steps[:, 1]],
        "colour": [("red", "green", "blue", None)[k] for k in (y + steps[:, 0] % 2) % 4],
    }
    X = pd.DataFrame({name: pd.Series(column, dtype=object) for name, column in cells.items()})
    X["a"], X["tiny"], X["noise"] = values[:, 0], values[:, 2] * 1e-9, steps[:, 3]
    X["key"] = pd.array(2**60 + steps[:, 1], dtype="Int64")
    X.loc[::13, "key"] = pd.NA
    X["instant"] = pd.to_datetime(1_600_000_000 * 10**9 + steps[:, 0], utc=True)
    X["wait"] = pd.to_timedelta(steps[:, 2], unit="s")
    X["month"] = pd.PeriodIndex.from_ordinals(600 + steps[:, 0] // 500, freq="M")
    X["size"] = pd.Categorical(np.array(["S", "M", "L"])[steps[:, 1].clip(0, 2999) // 1000])

    rows = X[-3:]
    changes = {
        "note": ["", "w1 unheard of", "quite unheard of"],
        "shop": ["s999", None, "s1"],
        "serial": ["xq", None, b"zq1z"],
        "age": [7, 7.0, "99"],
        "amount": ["n/a", "1e6", None],
        "colour": ["mauve", "mauve", None],
        "a": [40, -9, np.nan],
        "noise": [10**6, -(10**5), 0],
    }
    odd = {name: rows.assign(**{name: column}) for name, column in changes.items()}
    return X, y, odd | {"many": X[:120], "one": X[-1:]}


def typed(values, y, rng):
    """A polars frame."""
    import polars as pl

    steps = (values * 1000).astype(np.int64)
    X = pl.DataFrame({"a": values[:, 0], "b": values[:, 1], "noise": steps[:, 3]}).with_columns(
        colour=pl.Series(np.array(["red", "green", "blue"])[(y + steps[:, 0] % 2) % 3]),
        big=pl.Series(steps[:, 2]).cast(pl.Int128),
        tags=pl.Series([[[int(k) // 2000], [1]] for k in steps[:, 2]]),
    )
    odd = {"far": X[-3:].with_columns(noise=10**6), "new": X[-3:].with_columns(colour=pl.lit("x"))}
    return X, y, odd | {"many": X[:120]}


def polars_gaps(values, y, rng):
    import polars as pl

    colour = np.array(["red", "green", "blue"])[(y + rng.randint(2, size=len(y))) % 3]
    X = _polars(pd.DataFrame(values)[[0, 1]].add_prefix("x"))
    X = X.with_columns(colour=pl.Series(colour).cast(pl.Categorical))
    new = X[-3:].with_columns(colour=pl.lit("x").cast(pl.Categorical))
    return X, y, {"new": new, "null": X[-3:].with_columns(x0=None)}


def _polars(frame):
    import polars as pl

    return pl.DataFrame({name: column.to_numpy() for name, column in frame.items()})
