"""Promises per class and per segment: coverage kept and promises broken, against known truth."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from mapie.risk_control import BinaryClassificationController, BinaryRisk
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator

from benchmarks.report import table
from sklearn_wuq import Empirical, RejectionClassifier

N_POPULATION, N_TRIALS, N_MAPIE_TRIALS = 40_000, 300, 40


class Given(ClassifierMixin, BaseEstimator):
    """Reads its probabilities from the features, whose last column is the segment."""

    def fit(self, X: np.ndarray, y: Any = None) -> "Given":
        self.classes_ = np.arange(X.shape[1] - 1)
        return self

    def predict_distribution(self, X: np.ndarray) -> Empirical:
        return Empirical(X[:, None, :-1])


@dataclass
class World:
    """Gaussian classes, and a model that knows them but may boast or have a blind spot."""

    prior: tuple[float, ...]
    #: The distance between two classes' centres, in each segment.
    distances: tuple[float, ...]
    boast: float = 1.0
    #: Between these probabilities of the model's, a third of the labels are drawn at random.
    blind: tuple[float, float] = (0, 0)

    def draw(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return rows, and the true probabilities of their classes."""
        corners, segment = np.eye(len(self.prior)), rng.integers(len(self.distances), size=n)
        reach = np.array(self.distances)[segment, None] / np.sqrt(2)
        points = reach * corners[rng.choice(len(corners), n, p=self.prior)]
        logits = np.log(self.prior) + reach * (points + rng.normal(size=points.shape))
        truth, proba = softmax(logits, axis=1), softmax(self.boast * logits, axis=1)
        is_blind = (self.blind[0] < proba.max(axis=1)) & (proba.max(axis=1) <= self.blind[1])
        truth[is_blind] = (2 * truth[is_blind] + 1 / len(corners)) / 3
        return np.c_[proba, segment], truth


RARE, EVEN = World((0.94, 0.06), (2.3,)), World((0.5, 0.5), (2.0,))
FIVE = World((0.3, 0.3, 0.2, 0.15, 0.05), (3.0,))
CASES: list[tuple[str, World, int, dict[str, Any]]] = [
    ("6% class", RARE, 5000, {"recall": 0.8}),
    ("6% class", RARE, 5000, {"recall": 0.8, "precision": 0.65}),
    ("6% class", RARE, 5000, {"recall": 0.8, "risk": 0.05}),
    ("6% class", RARE, 5000, {"recall": 0.8, "precision": 0.65, "risk": 0.02}),
    ("even classes", EVEN, 3000, {"precision": 0.92}),
    ("too sure", World((0.5, 0.5), (2.0,), boast=3), 3000, {"risk": 0.08}),
    ("too timid", World((0.5, 0.5), (2.0,), boast=0.5), 3000, {"risk": 0.08}),
    ("wrong where surest", World((0.5, 0.5), (2.0,), blind=(0.995, 1)), 3000, {"risk": 0.1}),
    ("wrong in a band", World((0.5, 0.5), (2.0,), blind=(0.97, 0.985)), 3000, {"risk": 0.08}),
    ("3 segments", World((0.7, 0.3), (1.5, 2, 3)), 9000, {"risk": 0.08, "by": -1}),
    ("3 segments", World((0.7, 0.3), (1.5, 2, 3)), 9000, {"risk": 0.1, "recall": 0.8, "by": -1}),
    ("5 classes", FIVE, 5000, {"precision": 0.9}),
    ("5 classes", FIVE, 5000, {"recall": 0.9}),
    ("5 classes", FIVE, 5000, {"recall": 0.8, "precision": 0.8, "risk": 0.1}),
]


def draw_labels(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (rng.random((len(chances), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)


def is_broken(X: np.ndarray, truth: np.ndarray, answered: np.ndarray, targets: dict) -> bool:
    """Judge a rule by the true probabilities of a whole population."""
    given = np.eye(truth.shape[1])[X[:, :-1].argmax(axis=1)] * answered[:, None]
    for segment in np.unique(X[:, -1]):
        rows = X[:, -1] == segment
        confusion = truth[rows].T @ given[rows]
        wrong = confusion - np.diag(confusion.diagonal())
        limits = [
            (wrong.sum(), targets.get("risk", 1) * confusion.sum()),
            (wrong.sum(axis=0), (1 - targets.get("precision", 0)) * confusion.sum(axis=0)),
            (wrong.sum(axis=1), (1 - targets.get("recall", 0)) * truth[rows].sum(axis=0)),
        ]
        if any(np.any(errors > limit) for errors, limit in limits):
            return True
    return False


def label_or_abstain(X: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.select([X[:, 1] <= low, X[:, 1] >= high], [0, 1], np.nan)


def mapie_coverage(X: np.ndarray, y: np.ndarray, population: np.ndarray, targets: dict) -> float:
    """Return the coverage of MAPIE's best valid pair of thresholds, out of 15 by 15."""
    conditions = {
        "risk": [lambda y, said: said >= 0],
        "precision": [lambda y, said, k=k: said == k for k in (0, 1)],
        "recall": [lambda y, said, k=k: y == k for k in (0, 1)],
    }
    risks, levels = [], []
    for name, target in targets.items():
        for condition in conditions[name]:
            risks.append(BinaryRisk(lambda y, said: (said >= 0) & (said != y), condition, False))
            levels.append(target if name == "risk" else 1 - target)
    p, shares = population[:, 1], np.linspace(0.3, 1, 15)
    lows, highs = np.quantile(p[p < 0.5], shares), np.quantile(p[p >= 0.5], 1 - shares)
    controller = BinaryClassificationController(
        label_or_abstain,
        risks,
        levels,
        best_predict_param_choice=risks[0],
        list_predict_params=np.array([(low, high) for low in lows for high in highs]),
    )
    valid = controller.calibrate(X, y).valid_predict_params
    return max((np.mean((p <= low) | (p >= high)) for low, high in valid), default=0.0)


def rows() -> Iterator[list[Any]]:
    for name, world, n_rows, targets in CASES:
        rng = np.random.default_rng(0)
        population, truth = world.draw(N_POPULATION, rng)
        model, ours, theirs = FrozenEstimator(Given().fit(population)), [], []
        assessment = None
        for trial in range(N_TRIALS):
            X, chances = world.draw(n_rows, rng)
            y = draw_labels(chances, rng)
            rejector = RejectionClassifier(model, **targets, seen=False, random_state=trial)
            rejector.fit(X, y)
            assessment = assessment or rejector.assess(population)
            answered = rejector.accept(population, assessment)
            ours.append([answered.mean(), is_broken(population, truth, answered, targets)])
            if trial < N_MAPIE_TRIALS and len(world.prior) == 2 and "by" not in targets:
                theirs.append(mapie_coverage(X, y, population, targets))
        asked = ", ".join("by" if key == "by" else f"{key} {targets[key]}" for key in targets)
        coverage, broken = np.mean(ours, axis=0)
        yield [name, f"{n_rows:,}", asked, coverage, np.mean(theirs) if theirs else "", broken]


def run() -> None:
    header = ["world", "rows", "promises", "coverage", "MAPIE's", "any promise broken"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Both warn if nothing can be certified.
        table("Promises at confidence 0.9", header, rows())
