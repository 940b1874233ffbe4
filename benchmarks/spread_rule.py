"""Fit the rule for the spread of an audit's members, which is `RULE` in audit/_spread.py.

Each world gives a wrapped model one label for each row. The best rule comes closest to the real
distance from the truth and to the real noise, and makes further votes likeliest. The worlds of
`known_truth` are not among these. Those of `votes` are, in other splits, if they are at hand.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator

from benchmarks import datasets
from benchmarks.contenders import families
from benchmarks.known_truth import labels_from
from benchmarks.report import gather, table
from benchmarks.synthetic import FAMILIES
from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq.audit._members import SpreadMembers
from sklearn_wuq.audit._spread import RULE, correlation_of, log_likelihood

N_WORLDS, N_TESTED, N_VOTES = 200, 300, 30
TAUGHT = ["ring", "spambase", "chess", "german", "contraceptive", "segment", "penbased"]
MODELS = [
    "booster",
    "forest",
    "logistic",
    "booster",
    "naive Bayes",
    "network",
    "forest",
    "one tree",
]


class World(NamedTuple):
    name: str
    audit: Any
    proba: np.ndarray
    surprise: np.ndarray
    votes: np.ndarray
    truth: np.ndarray


def draw_world(
    index: int, rng: np.random.Generator
) -> tuple[str, np.ndarray, np.ndarray, np.ndarray]:
    """Return a name, rows, their true probabilities, and votes on the last of them."""
    n, kind = int(np.exp(rng.uniform(np.log(100), np.log(25_000)))), index % 10
    if kind == 9 and (halves := datasets.votes(datasets.VOTES[index // 10 % 3], index)):
        tested = rng.permutation(len(halves[1][0]))[:N_TESTED]
        given = rng.permutation(len(halves[0][0]))
        X, votes = (np.r_[a[given], b[tested]] for a, b in zip(*halves, strict=True))
        kept = [
            rng.multivariate_hypergeometric(v, min(v.sum(), 4 * N_VOTES)) for v in votes[-N_TESTED:]
        ]
        return "real votes", X, votes / votes.sum(axis=1, keepdims=True), np.array(kept)
    if kind < len(FAMILIES):
        name, draw = list(FAMILIES.items())[kind]
        d, k = rng.choice([2, 4, 6, 10, 30]), rng.choice([2, 2, 3, 5, 8])
        X, truth = draw(d, k, rng)(n + N_TESTED)
    else:
        name, (X, y) = "taught", datasets.load(TAUGHT[index % len(TAUGHT)])
        rows = rng.permutation(len(y))[: n + N_TESTED]
        teacher = HistGradientBoostingClassifier(max_iter=40, max_depth=3).fit(X, y)
        X, truth = X[rows], teacher.predict_proba(X[rows])
    if truth.shape[1] > 2 and rng.random() < 0.3:
        name, truth = "clean but for one pair", np.eye(truth.shape[1])[truth.argmax(axis=1)]
        truth[:, :2] = truth[:, :2].mean(axis=1, keepdims=True)
    elif rng.random() < 0.15:
        name, truth = "clean", np.eye(truth.shape[1])[truth.argmax(axis=1)]
    return name, X, truth, rng.multinomial(N_VOTES, truth[-N_TESTED:])


def observe(index: int) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng([7, index])
    name, X, truth, votes = draw_world(index, rng)
    y, n = labels_from(truth, rng), len(X) - N_TESTED
    model, rows = families(index)[rng.choice(MODELS)], slice(n)
    if rng.random() < 0.5:
        n_trained = n - max(int(n * rng.uniform(0.08, 0.4)), 20)
        model = FrozenEstimator(clone(model).fit(X[:n_trained], y[:n_trained]))
        rows = slice(n_trained, n)
    wrapper = UncertaintyClassifier(model, seen=False, random_state=index).fit(X[rows], y[rows])
    stages = wrapper._predictor
    outputs = stages.outputs(*stages.read(X[n:]))
    is_new = np.ones(N_TESTED, dtype=bool)
    if (
        stages.audit.repeats is not None
    ):  # A row that repeats labelled ones is not left to the rule.
        is_new = ~stages.audit.repeats.update(X[n:], outputs.part.codes.copy())
    if is_new.mean() > 0.5:
        found = outputs.proba, outputs.surprise, votes, truth[n:]
        yield {"world": World(name, stages.audit, *(each[is_new].T for each in found))}


def miss(ratio: float) -> float:
    """Grows only in proportion, so that worlds which no rule could foresee do not set the level."""
    return float(np.hypot(np.log(ratio), 0.1))


def misfit(coef: np.ndarray, world: World) -> float:
    _, audit, proba, surprise, votes, truth = world
    spread = replace(audit.spread, coef=coef)(proba, surprise)
    correlation = correlation_of(proba, spread, audit.ranks)
    surprisal = -0.1 * log_likelihood(votes, proba, correlation).mean()
    if world.name != "real votes":
        members, distance = SpreadMembers(proba.T, spread, audit.ranks), np.abs(proba - truth) / 2
        aleatoric_error = np.hypot(members.expected_max() - truth.max(axis=0), 0.003).mean()
        ratio = members.deviation().mean() / distance.sum(axis=0).mean()
        return surprisal + miss(ratio) + np.log(aleatoric_error)
    shares, counts = votes / votes.sum(axis=0), np.maximum(votes.sum(axis=0) - 1, 1)
    real = ((shares - proba) ** 2 - shares * (1 - shares) / counts).sum(axis=0).mean()
    claimed = (correlation * (1 - (proba**2).sum(axis=0))).mean()
    # Real worlds are few, so each counts four times.
    return surprisal + 4 * miss(np.sqrt(claimed / real))


def run() -> None:
    worlds = gather(observe, [(index,) for index in range(N_WORLDS)])["world"].tolist()

    def total(coef: np.ndarray) -> float:
        return float(np.mean([misfit(coef, each) for each in worlds]))

    units = np.array([5, 1, 1, 0.1, 0.3, 0.3])
    found = minimize(lambda steps: total(RULE + steps * units), 0 * units, tol=2e-3).x
    rules = {"in use": np.array(RULE), "fitted": RULE + found * units}
    rows = ([name, each.round(2).tolist(), total(each)] for name, each in rules.items())
    table("The spread's rule", ["rule", "coefficients", "misfit"], rows)
