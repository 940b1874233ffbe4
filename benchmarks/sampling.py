"""Promises and their monitor, where labels are no plain random sample. Confidence is 0.9.

Each world has one feature, the model's stated probability, so true rates are exact sums on a grid.
"""

import copy
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator

from benchmarks.report import table
from sklearn_wuq import Empirical, PromiseMonitor, RejectionClassifier

N_TRIALS = 300
#: One trial gives whether it failed, and the share of rows answered or whether the alarm is on at
#: the end. It may be refused.
Trial = Callable[[np.random.Generator], tuple[bool, float]]


class Stated(ClassifierMixin, BaseEstimator):
    """The first column is the probability of class 1."""

    def fit(self, X: Any = None, y: Any = None) -> "Stated":
        self.classes_ = np.array([0, 1])
        return self

    def predict_distribution(self, X: np.ndarray) -> Empirical:
        return Empirical(np.stack([1 - X[:, :1], X[:, :1]], axis=2))


def rejector(**targets: Any) -> RejectionClassifier:
    return RejectionClassifier(FrozenEstimator(Stated().fit()), seen=False, **targets)


@dataclass
class World:
    """Two normal classes `gap` apart. A share `hidden` of all rows is of class 1 regardless."""

    prior: float
    gap: float
    hidden: float = 0.0

    def stated(self, x: np.ndarray) -> np.ndarray:
        return np.c_[expit(logit(self.prior) + self.gap * x - self.gap**2 / 2)]

    def draw(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        y = rng.random(n) < self.prior
        return self.stated(rng.normal(self.gap * y)), (y | (rng.random(n) < self.hidden)) * 1

    def judge(self, model: RejectionClassifier) -> tuple[bool, float]:
        """Return whether a promise is broken, and the share answered of the rows that it binds."""
        x = np.linspace(-5, 5 + self.gap, 3000)
        negative, positive = (1 - self.prior) * norm.pdf(x), self.prior * norm.pdf(x - self.gap)
        negative, positive = (1 - self.hidden) * negative, positive + self.hidden * negative
        label, mass = model.predict(self.stated(x)), negative + positive
        missed, false = positive[label == 0].sum(), negative[label == 1].sum()
        binds = self.stated(x)[:, 0] > (0.5 if model.precision else -1)
        answered = mass[binds & (label >= 0)].sum() / mass[binds].sum()
        if model.precision:
            return false > (1 - model.precision[1]) * mass[label == 1].sum(), answered
        if model.recall:
            return missed > (1 - model.recall[1]) * positive.sum(), answered
        return missed + false > model.risk * mass[label >= 0].sum(), answered


def labelled(
    X: np.ndarray, y: np.ndarray, chance: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    chosen = rng.random(len(y)) < chance
    return {"X": X[chosen], "y": y[chosen], "label_probability": chance[chosen]}


def by_label(world: World, n: int, targets: dict, rng: np.random.Generator) -> tuple[bool, float]:
    X, y = world.draw(n, rng)
    return world.judge(rejector(**targets).fit(**labelled(X, y, np.where(y, 1, 0.05), rng)))


def by_alarm(world: World, of_others: float, rng: np.random.Generator) -> tuple[bool, float]:
    """Every alarm is labelled and 1% of the rest; of class 0, only a share of those is kept."""
    X, y = world.draw(20_000, rng)
    chance = np.where(X[:, 0] > 0.5, 1, 0.01) * np.where(y, 1, of_others)
    return world.judge(rejector(precision={1: 0.8}).fit(**labelled(X, y, chance, rng)))


def by_queue(
    first: RejectionClassifier, world: World, n: int, checked: float, rng: np.random.Generator
) -> tuple[bool, float]:
    X, y = world.draw(n, rng)
    given = labelled(X, y, np.where(first.accept(X), checked, 1), rng)
    return world.judge(copy.copy(first).recertify(**given))


def by_customer(how: str, rng: np.random.Generator) -> tuple[bool, float]:
    """Seven customers in ten come once and are hard; the others come 30 times and are easy."""
    once = rng.random(3000) < 0.7
    group = np.repeat(np.arange(3000), np.where(once, 1, 30))
    X = rng.uniform(0, 0.2, (len(group), 1))
    y = (rng.random(len(X)) < X[:, 0] * np.where(once[group], 1.5, 0.3)) * 1
    chance = np.where(X[:, 0] < 0.07, 0.3, 1)
    is_offered = np.diff(group, prepend=-1) > 0 if how == "one row" else group >= 0
    chosen = is_offered & (rng.random(len(y)) < chance)
    model = rejector(threshold=0.07).fit(X[:9], y[:9]).set_params(threshold=None, risk=0.05)
    model.recertify(X[chosen], y[chosen], label_probability=chance[chosen], groups=group[chosen])
    grid = np.linspace(0, 0.2, 2001)
    answered = grid[model.accept(grid[:, None])]
    return answered.sum() * (0.7 * 1.5 + 0.3 * 0.3) > 0.05 * len(answered), len(answered) / 2001


def by_hidden_stratum(options: dict, rng: np.random.Generator) -> tuple[bool, float]:
    """A twentieth of the rows, all wrong, have a chance of 0.005. Most samples hold none."""
    is_hidden = rng.random(2000) < 0.05
    X, y = rng.uniform(0.01, 0.02, (2000, 1)), (is_hidden | (rng.random(2000) < 0.01)) * 1
    model = rejector(risk=0.05).fit(**labelled(X, y, np.where(is_hidden, 0.005, 1), rng), **options)
    answered = model.accept(X).mean()
    return answered > 0, answered


def certificates() -> dict[str, Trial]:
    rng, rare, drifted = np.random.default_rng(0), World(0.05, 2.5), World(0.3, 1.5, 0.2)
    recall = rejector(recall={1: 0.85}).fit(*World(0.3, 1.5).draw(1000, rng))
    risk = rejector(risk=0.02).fit(*rare.draw(5000, rng))
    return {
        "groups and unequal chances": partial(by_customer, "all rows"),
        "the same, one row of each group drawn first": partial(by_customer, "one row"),
        "recall, 0.5% spot checks of 300 rows, often none": partial(
            by_queue, recall, drifted, 300, 0.005
        ),
        "the same, of 3,000 rows": partial(by_queue, recall, drifted, 3000, 0.005),
        "recall, 10% spot checks": partial(by_queue, recall, drifted, 10_000, 0.1),
        "risk, 10% spot checks": partial(by_queue, risk, World(0.05, 2.5, 0.01), 20_000, 0.1),
        "case-control, precision .8": partial(by_label, rare, 60_000, {"precision": {1: 0.8}}),
        "case-control, precision .95": partial(
            by_label, World(0.05, 3.5), 60_000, {"precision": {1: 0.95}}
        ),
        "case-control, recall .85": partial(by_label, rare, 20_000, {"recall": {1: 0.85}}),
        "case-control, risk .015": partial(by_label, rare, 60_000, {"risk": 0.015}),
        "precision, every alarm and 1% of the rest": partial(by_alarm, rare, 1),
        "the same, and class 0 undersampled to 20%": partial(by_alarm, rare, 0.2),
        "the errors have a chance that most samples lack": partial(by_hidden_stratum, {}),
        "the same, declared": partial(by_hidden_stratum, {"min_label_probability": 0.005}),
    }


def answering_all(**targets: Any) -> RejectionClassifier:
    """Return a rejector that answers the rows 0.015 and 0.7, so that labels set its risk."""
    X = np.where(np.arange(2000) % 10, 0.015, 0.7)[:, None] + np.linspace(0, 1e-3, 2000)[:, None]
    return rejector(risk=0.05).fit(X, (X[:, 0] > 0.5) * 1, **targets)


def at_risk(n: int, risk: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return np.full((n, 1), 0.015), (rng.random(n) < risk) * 1


def visits(model: RejectionClassifier, size: int, rng: np.random.Generator) -> tuple[bool, float]:
    monitor, group = PromiseMonitor(model), np.arange(200).repeat(size)
    for _ in range(5):
        X, y = at_risk(200, 0.05, rng)
        monitor.update(X[group], y[group], label_probability=1, groups=group)
    return monitor.broken, monitor.broken


def long_run(
    model: RejectionClassifier, of_passes: float, rng: np.random.Generator
) -> tuple[bool, float]:
    """Forty updates of about 500 labels. Every error is labelled, and a share of the other rows."""
    monitor = PromiseMonitor(model)
    for _ in range(40):
        X, y = at_risk(int(500 / (0.05 + 0.95 * of_passes)), 0.05, rng)
        monitor.update(**labelled(X, y, np.where(y, 1, of_passes), rng))
    return monitor.broken, monitor.broken


def spot_checks(
    model: RejectionClassifier, period: int, options: dict, rng: np.random.Generator
) -> tuple[bool, float]:
    """A tenth of the rows are alarms, which are all labelled and err on 0.3. The risk is 0.05."""
    is_alarm = rng.random(2000 if period < 10 else 20_000) < 0.1
    p = np.where(is_alarm, 0.7, 0.02 / 0.9)
    given = labelled(
        np.where(is_alarm, 0.7, 0.015)[:, None],
        (rng.random(len(p)) < p) * 1,
        np.where(is_alarm, 1, 0.002),
        rng,
    )
    monitor, alarms = PromiseMonitor(model), []
    for start in range(0, len(given["y"]), period):
        monitor.update(**{k: v[start : start + period] for k, v in given.items()}, **options)
        alarms.append(monitor.broken)
    return any(alarms), monitor.broken


def queue_updates(
    model: RejectionClassifier, world: World, how: str, rng: np.random.Generator
) -> tuple[bool, float]:
    monitor = PromiseMonitor(model)
    for _ in range(3):
        X, y = world.draw(4000, rng)
        given = labelled(X, y, np.where(model.accept(X), 0.1, 1), rng)
        order, is_queue = given["X"][:, 0].argsort(), given["label_probability"] == 1
        for rows in [is_queue, ~is_queue] if how == "apart" else [order]:
            monitor.update(**{name: values[rows] for name, values in given.items()})
    return monitor.broken, monitor.broken


def false_alarms() -> dict[str, Trial]:
    """The true rates are at their limits, where false alarms are likeliest."""
    rng, world, plain = np.random.default_rng(0), World(0.05, 1.5), answering_all()
    grouped = answering_all(groups=np.arange(2000) // 2)
    recall = rejector(recall={1: 0.85}).fit(*world.draw(200_000, rng))
    declared = {"min_label_probability": 0.002}
    return {
        "a plain sample, 20,000 labels": partial(long_run, plain, 1.0),
        "every error and a tenth of the rest, 20,000 labels": partial(long_run, plain, 0.1),
        "three rows to a group": partial(visits, grouped, 3),
        "ten rows to a group": partial(visits, grouped, 10),
        "the same, certified without groups": partial(visits, plain, 10),
        "0.2% spot checks, in one update": partial(spot_checks, plain, 10**6, {}),
        "the same, 250 labels an update": partial(spot_checks, plain, 250, {}),
        "the same, 50 labels an update, chance declared": partial(spot_checks, plain, 50, declared),
        "the same, one label an update, declared": partial(spot_checks, plain, 1, declared),
        "the same, not declared": partial(spot_checks, plain, 1, {}),
        "the queue and the spot checks in two updates": partial(
            queue_updates, recall, world, "apart"
        ),
        "both in one update, sorted by score": partial(queue_updates, recall, world, "sorted"),
    }


def repeat(trials: dict[str, Trial]) -> Iterator[list[Any]]:
    for name, trial in trials.items():
        rng, found = np.random.default_rng(1), []
        for _ in range(N_TRIALS):
            try:
                found.append([False, *trial(rng)])
            except ValueError:
                found.append([True, False, np.nan])
        refused, failed, answered = np.array(found, dtype=float).T
        answered = answered[~np.isnan(answered)]
        yield [name, failed.mean(), refused.mean(), answered.mean() if len(answered) else ""]


def delays() -> Iterator[list[Any]]:
    """Good labels come in ten updates. Then the risk is 0.10, with 25 labels an update."""
    model = answering_all()
    for n_good, stray in [(0, None), (2000, None), (20_000, None), (100_000, None), (2000, 0.001)]:
        rng, found = np.random.default_rng(2), []
        for _ in range(N_TRIALS):
            monitor = PromiseMonitor(model)
            for _ in range(10):
                monitor.update(*at_risk(n_good // 10, 0.04, rng), label_probability=1)
            if stray:
                monitor.update(*at_risk(1, 0, rng), label_probability=stray)
            if not monitor.broken:
                steps = range(25, 5001, 25)
                update = partial(monitor.update, label_probability=1)
                found.append(
                    next((n for n in steps if update(*at_risk(25, 0.1, rng)).broken), 5000)
                )
        after = f"{n_good:,} at .04" + (f", and one with a chance of {stray}" if stray else "")
        yield [after, int(np.median(found)), int(np.mean(found))]


def run() -> None:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        header = ["sample", "promise broken", "refused", "answered"]
        table(f"Certificates, {N_TRIALS} trials each", header, repeat(certificates()))
        header = ["updates", "false alarm", "refused", "alarm on at the end"]
        table("The monitor", header, repeat(false_alarms()))
        table("Labels until an alarm, up to 5,000", ["after", "median", "mean"], delays())
