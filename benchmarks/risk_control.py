"""Coverage kept under a promised error rate, and how often the promise breaks, beside MAPIE."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from mapie.risk_control import BinaryRisk, MultiClassificationLTTController, abstention_rate
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator

from benchmarks.report import table
from sklearn_wuq import Empirical, RejectionClassifier, UncertaintyClassifier

N_CALIBRATION, N_POPULATION, N_MODELS, N_TRIALS = 2000, 100_000, 10, 50
RISKS = (0.01, 0.03, 0.05, 0.1, 0.14, 0.3)
MAPIE_TESTS = ("bonferroni_holm", "fixed_sequence")
SELECTIVE_ERROR = BinaryRisk(
    risk_occurrence=lambda y, said: said != y,
    risk_condition=lambda y, said: ~np.isnan(said),
    higher_is_better=False,
)


class Lookup(ClassifierMixin, BaseEstimator):
    """A model's answers on the whole population, so that a trial only picks row numbers."""

    def fit(self, proba: np.ndarray, y: Any = None) -> "Lookup":
        self.proba_, self.classes_ = proba, np.arange(2)
        return self

    def predict_distribution(self, X: np.ndarray) -> Empirical:
        return Empirical(self.proba_[X])

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self.proba_[X[:, 0]]


def two_gaussians(n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return two classes whose Bayes error is 0.16."""
    y = rng.integers(2, size=n)
    return rng.normal(size=(n, 2)) + np.c_[2 * y - 1, 0 * y], y


def mapie_threshold(model: Lookup, X: np.ndarray, y: np.ndarray, risk: float, test: str) -> float:
    """Return MAPIE's threshold on TU, from 50 candidates between 10% and full coverage."""
    controller = MultiClassificationLTTController(
        model.predict_proba,
        [SELECTIVE_ERROR],
        [risk],
        best_predict_param_choice=abstention_rate,
        list_predict_params=np.quantile(
            model.predict_proba(X).max(axis=1), np.linspace(0, 0.9, 50)
        ),
        fwer_method=test,
    )
    best = controller.calibrate(X, y).best_predict_param
    return -1.0 if best is None else 1 - best


def trials(seed: int, n_trees: int) -> Iterator[list[float]]:
    rng = np.random.default_rng(seed)
    forest = UncertaintyClassifier(RandomForestClassifier(n_trees), random_state=seed)
    X, y = two_gaussians(N_POPULATION, rng)
    proba = forest.fit(*two_gaussians(4000, rng)).predict_proba(X)
    model, order = Lookup().fit(proba), proba.min(axis=1).argsort()
    total = proba.min(axis=1)[order]
    risks = np.r_[0, (proba.argmax(axis=1) != y)[order].cumsum() / np.arange(1, len(y) + 1)]
    for risk in RISKS:
        for trial in range(N_TRIALS):
            rows = rng.integers(len(y), size=(N_CALIBRATION, 1))
            labels = y[rows[:, 0]]
            rejector = RejectionClassifier(
                FrozenEstimator(model), risk=risk, seen=False, random_state=trial
            )
            theirs = (mapie_threshold(model, rows, labels, risk, test) for test in MAPIE_TESTS)
            thresholds = [
                rejector.fit(rows, labels, groups=np.arange(len(rows))).threshold_,
                *theirs,
            ]
            counts = total.searchsorted(thresholds, side="right")
            best = np.flatnonzero(risks <= risk).max()
            yield [risk, best / len(y), *(counts / len(y)), *(risks[counts] > risk)]


def run() -> None:
    header = ["risk", "best possible coverage", "ours", "MAPIE, Holm", "MAPIE, sequence"]
    header += ["broken: ours", "Holm", "sequence"]
    for n_trees in (100, 30):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # Both warn if nothing can be certified.
            results = np.array([row for seed in range(N_MODELS) for row in trials(seed, n_trees)])
        means = (results[results[:, 0] == risk].mean(axis=0) for risk in RISKS)
        title = f"Risk control at confidence 0.9, {n_trees} trees"
        table(title, header, ([f"{m[0]:.2f}", *m[1:]] for m in means))
