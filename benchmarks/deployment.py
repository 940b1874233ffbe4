"""Promises from a review queue, on repeated rows, and for groups of people."""

import copy
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.datasets import from_folder
from benchmarks.promises import CASES, EVEN, N_POPULATION, Given, draw_labels, is_broken
from benchmarks.report import table
from sklearn_wuq import Empirical, RejectionClassifier
from sklearn_wuq.metrics import rejection_report

N_TRIALS, SPOT_CHECKS = 200, 0.1
TWO_CLASSES = FrozenEstimator(Given().fit(np.empty((0, 3))))


def recertified() -> Iterator[list[Any]]:
    """The queue holds every rejected row and a tenth of the others, out of 20,000."""
    for name, world, n_rows, targets in (CASES[k] for k in (0, 3, 4, 5, 7, 10, 13)):
        rng = np.random.default_rng(0)
        population, truth = world.draw(N_POPULATION, rng)
        first = RejectionClassifier(FrozenEstimator(Given().fit(population)), **targets, seen=False)
        first.fit(population[:n_rows], draw_labels(truth[:n_rows], rng))
        assessment, figures = first.assess(population), []
        chances = np.where(first.accept(population, assessment), SPOT_CHECKS, 1)
        for trial in range(N_TRIALS):
            rows = rng.integers(N_POPULATION, size=20_000)
            rows = rows[rng.random(len(rows)) < chances[rows]]
            X, y, groups = population[rows], draw_labels(truth[rows], rng), np.arange(len(rows))
            model = copy.copy(first).set_params(random_state=trial)
            model.recertify(X, y, label_probability=chances[rows], groups=groups)
            answered = model.accept(population, assessment)
            figures.append([answered.mean(), is_broken(population, truth, answered, targets)])
        yield [name, ", ".join(f"{k} {v}" for k, v in targets.items()), *np.mean(figures, axis=0)]


def by_sex() -> Iterator[list[Any]]:
    """Half of the adult data fits and calibrates, and half tests. Means of five splits."""
    if (people := from_folder("adult")) is None:
        return
    X, y = people.drop(columns="target"), people["target"]
    for name, by in (("one risk for all rows", None), ("the same risk for each sex", "sex")):
        figures = []
        for seed in range(5):
            X_fit, X_new, y_fit, y_new = train_test_split(X, y, test_size=0.5, random_state=seed)
            model = RejectionClassifier(risk=0.08, by=by, random_state=seed).fit(X_fit, y_fit)
            parts = rejection_report(y_new, model.decide(X_new), by=X_new["sex"]).segments
            pairs = [(1 - each.overall_coverage, each.overall_error) for each in parts.values()]
            figures.append(np.transpose(pairs).ravel())
        yield [name, *np.mean(figures, axis=0)]


class Memoriser(Given):
    """Gives a row that it was fitted on its label, with 97% certainty, and knows the others."""

    def fit(self, X: np.ndarray, y: Any = None) -> "Memoriser":
        self.nearest_ = KNeighborsClassifier(1).fit(X[:, :1], y)
        self.rows_ = X[:, 0]
        return super().fit(X)

    def predict_distribution(self, X: np.ndarray) -> Empirical:
        proba, is_seen = X[:, :-1].copy(), np.isin(X[:, 0], self.rows_)
        if is_seen.any():
            proba[is_seen] = 0.03 + 0.94 * self.nearest_.predict_proba(X[is_seen, :1])
        return Empirical(proba[:, None])


def items(n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return rows that are never equal by chance, and their true probabilities."""
    X, truth = EVEN.draw(n, rng)
    return np.c_[X[:, :-1], rng.random(n)], truth


def repeated() -> Iterator[list[Any]]:
    """Each case draws rows from a pool of items, each time with a new label or with its one."""
    rng = np.random.default_rng(0)
    pool, truth = items(10_000, rng)
    fixed, ranks = np.eye(2)[draw_labels(truth, rng)], np.arange(1, len(pool) + 1)

    def traffic(weights: np.ndarray, chances: np.ndarray) -> Callable[[], tuple]:
        def draw() -> tuple:
            rows, new = (
                rng.choice(len(pool), n, p=weights / weights.sum()) for n in (4000, 20_000)
            )
            return pool[rows], draw_labels(chances[rows], rng), pool[new], chances[new]

        return draw

    def copies(counts: Callable[[np.ndarray], Any]) -> Callable[[], tuple]:
        def draw() -> tuple:
            X, chances = items(1500, rng)
            rows = np.arange(len(X)).repeat(counts(y := draw_labels(chances, rng)))
            return X[rows], y[rows], pool, truth

        return draw

    cases = {
        "traffic: 200 items, one label each": traffic(1.0 * (ranks <= 200), fixed),
        "traffic: Zipf, one label each": traffic(1 / ranks, fixed),
        "traffic: Zipf, noisy labels": traffic(1 / ranks, truth),
        "traffic: 4,000 items, noisy labels": traffic(1.0 * (ranks <= 4000), truth),
        "copies: a tenth of the rows twice": copies(lambda y: 1 + (rng.random(len(y)) < 0.1)),
        "copies: one class three times": copies(lambda y: 1 + 2 * y),
        "copies: all four times": copies(lambda y: 4),
    }
    for name, draw in cases.items():
        figures = []
        for trial in range(N_TRIALS // 2):
            X, y, new, chances = draw()
            for inner, share in [(TWO_CLASSES, 0.3), (Memoriser(), 0.3), (Memoriser(), 0.75)]:
                model = RejectionClassifier(inner, risk=0.12, seen=False, random_state=trial)
                model.set_params(calibration_size=share)
                found = model.fit(X, y).assess(new, ())
                answered = model.accept(new, found)
                errors = 1 - chances[np.arange(len(new)), found.labels][answered]
                figures += [answered.mean(), errors.sum() > 0.12 * len(errors)]
        yield [name, *np.reshape(figures, (-1, 6)).mean(axis=0)]


def run() -> None:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        header = ["world", "promises", "coverage", "any promise broken"]
        table("Recertified from a review queue, at confidence 0.9", header, recertified())
        header = ["promise", "women rejected", "men rejected", "women's risk", "men's risk"]
        table("A risk of .08 on the adult data", header, by_sex())
        header = ["rows", "frozen: coverage", "broken", "memorising: coverage", "broken"]
        header += ["the same, 75% held out: coverage", "broken"]
        table("A risk of .12 from repeated rows without groups", header, repeated())
