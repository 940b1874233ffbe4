"""`quantify`, checks included, beside probly and beside the plain measure."""

from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np

from benchmarks import peer
from benchmarks.report import duration, race, table
from sklearn_wuq import Dirichlet, Empirical, quantify
from sklearn_wuq.measures import Wasserstein

SHAPES = [
    (1, 5, 2),
    (1, 100, 10),
    (1, 1000, 100),
    (100, 30, 4),
    (100, 1000, 100),
    (1000, 1000, 2),
    (2000, 5, 100),
    (10_000, 100, 10),
    (100_000, 5, 2),
    (100_000, 20, 3),
]
rng = np.random.default_rng(0)


def of_members(P: np.ndarray, weights: Any = None, measure: Any = "wasserstein") -> Any:
    return quantify(Empirical(P, weights=weights), measure)


def members() -> Iterator[list[Any]]:
    gains = []
    for n, m, k in SHAPES:
        P = rng.dirichlet(np.ones(k), (n, m))
        np.testing.assert_allclose(of_members(P), peer.of_members(P), atol=1e-8)
        ours, theirs = race(partial(of_members, P), partial(peer.of_members, P), seconds=1)
        gains.append(theirs / ours)
        yield [f"{n:,} x {m:,} x {k}", duration(ours), duration(theirs), f"{gains[-1]:.1f}x"]
    yield ["geometric mean", "", "", f"{geometric_mean(gains):.1f}x"]


def dirichlets() -> Iterator[list[Any]]:
    for n, k in [(1, 3), (2000, 2), (2000, 3), (1000, 10), (100, 100)]:
        alpha = 0.5 + rng.gamma(1.0, 10.0, (n, k))
        ours, theirs = race(
            lambda a=alpha: quantify(Dirichlet(a)), partial(peer.of_dirichlet, alpha)
        )
        yield [f"{n:,} x {k}", duration(ours), duration(theirs), f"{theirs / ours:.1f}x"]


def variants() -> Iterator[list[Any]]:
    for n, m, k in [(10_000, 100, 2), (2000, 100, 10), (20_000, 10, 5)]:
        run = partial(of_members, rng.dirichlet(np.ones(k), (n, m)))
        measures = [
            Wasserstein(order=range(k)),
            "entropy",
            "pairwise_entropy",
            "variance",
            "zero_one",
        ]
        others = [partial(run, rng.random(m)), *(partial(run, None, each) for each in measures)]
        plain, *times = race(run, *others)
        yield [f"{n:,} x {m} x {k}", *(f"{time / plain:.1f}x" for time in times)]


def run() -> None:
    table("Members", ["rows x members x classes", "ours", "probly", "gain"], members())
    table("Dirichlet", ["rows x classes", "ours", "probly", "gain"], dirichlets())
    names = ["weighted", "ordered", "entropy", "pairwise entropy", "variance", "zero-one"]
    table("Time against plain Wasserstein", ["rows x members x classes", *names], variants())
