"""How often the validation report's verdicts are wrong, and its intervals miss, on known truth."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator

from benchmarks.report import table
from sklearn_wuq import Empirical, RejectionClassifier
from sklearn_wuq.inspection import validation_report
from sklearn_wuq.inspection._validation_checks import (
    CALIBRATION_ALPHA,
    TOLERANCE,
    LabelledRows,
    calibration_errors_and_limits,
    sum_by_subset_and_level,
)
from sklearn_wuq.metrics._calibration import LEVEL_EDGES

SIZES = [50, 200, 1000, 5000, 20_000]
SEGMENT_SIZES = [10, 40, 200, 1000]
# The mean and the deviation of the logit of the stated chance of an error.
MODELS = {"TU .25": (0, 1.5), "TU .11": (0, 4.5), "TU .01": (7, 2.5), "TU .12 on all rows": (2, 0)}
TRUTHS = {
    "as stated": lambda t: t,
    "off by the tolerance": lambda t: t + TOLERANCE * np.sqrt(t.mean() * (1 - t.mean())),
    "1.5 times the errors": lambda t: 1.5 * t,
    "twice the errors": lambda t: 2 * t,
    "half the errors": lambda t: t / 2,
}
N_TRIALS = 300
# The rows of the population, those that always get a label, and the chance of the others.
DESIGNS = [
    (200, "all", 1.0),
    (2000, "all", 1.0),
    (2000, "queue", 0.1),
    (20_000, "queue", 0.1),
    (20_000, "queue", 0.01),
    (2000, "frauds", 0.05),
    (20_000, "frauds", 0.05),
    (20_000, "frauds", 0.01),
    (20_000, "queue and frauds", 0.05),
    (4000, "groups of 10 copies", 1.0),
]
# The last four are of paired differences. The rates are those of errors, answers and risk.
INTERVALS = ["error", "promises", "log loss", "AURC", "coverage", "rates"]


class Stated(ClassifierMixin, BaseEstimator):
    """Reads the chance of class 1 from one column."""

    classes_ = np.array([0, 1])

    def __init__(self, column: int = 0) -> None:
        self.column = column

    def fit(self, X: Any, y: Any) -> "Stated":
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def predict_distribution(self, X: np.ndarray) -> Empirical:
        return Empirical(np.c_[1 - X[:, self.column], X[:, self.column]][:, None].repeat(2, axis=1))


def failures(
    truth: Callable[..., Any], model: Any, n_rows: int, n_groups: int, level: float
) -> np.ndarray:
    """Test many independent groups of rows in a single call."""
    rng, group = np.random.default_rng(0), np.arange(n_groups).repeat(n_rows)
    stated, ones = expit(-abs(rng.normal(*model, len(group)))), np.ones(len(group))
    wrong = 1.0 * (rng.random(len(group)) < truth(stated))
    rows = LabelledRows(ones[:0], ones[:0], n_votes=ones, weights=ones)
    return np.greater(
        *calibration_errors_and_limits(
            sum_by_subset_and_level(wrong, stated, rows, group, LEVEL_EDGES), level, rows
        )
    )


def verdicts() -> Iterator[list[Any]]:
    for name, truth in TRUTHS.items():
        for model, logits in MODELS.items():
            trials = (
                failures(truth, logits, n, min(2000, 4_000_000 // n), CALIBRATION_ALPHA)
                for n in SIZES
            )
            yield [name, model, *map(np.mean, trials)]


def segments() -> Iterator[list[Any]]:
    """Each run has 50 segments, which share one chance of a false alarm."""
    for name in list(TRUTHS)[:2]:
        for model, logits in MODELS.items():
            trials = (
                failures(
                    TRUTHS[name], logits, n, 50 * min(1000, 150_000 // n), CALIBRATION_ALPHA / 50
                )
                for n in SEGMENT_SIZES
            )
            yield [name, model, *(runs.reshape(-1, 50).any(axis=1).mean() for runs in trials)]


def bad_segments() -> Iterator[list[Any]]:
    truths = {"twice the errors": TRUTHS["twice the errors"], "labels at random": lambda t: 0.5}
    for name, truth in truths.items():
        for model, logits in MODELS.items():
            trials = (
                failures(truth, logits, n, 500, CALIBRATION_ALPHA / 50) for n in SEGMENT_SIZES
            )
            yield [name, model, *map(np.mean, trials)]


def payments(n_rows: int, rng: np.random.Generator, copies: int = 1) -> tuple[Any, Any]:
    """Return the true chance of a fraud beside a noisy one, and the labels. A tenth are frauds."""
    y = 1 * (rng.random(n_rows // copies) < 0.1)
    logits = logit(0.1) + 2 * rng.normal(2 * y) - 2
    return expit(np.c_[logits, rng.normal(logits, 0.7)]).repeat(copies, axis=0), y.repeat(copies)


def samples() -> Iterator[list[Any]]:
    """The model is calibrated, and the real figures are from two million rows."""
    rng = np.random.default_rng(0)
    model = RejectionClassifier(
        FrozenEstimator(Stated()), risk=0.03, precision={1: 0.8}, recall={1: 0.8}, seen=False
    ).fit(*payments(30_000, rng))
    report = partial(validation_report, model, baseline=Stated(1), seen=False)
    real = report(*payments(2_000_000, rng))

    def draw(n_rows: int, always: str, rate: float) -> tuple[Any, Any, dict[str, Any]]:
        if always == "groups of 10 copies":
            return *payments(n_rows, rng, copies=10), {"groups": np.arange(n_rows) // 10}
        X, y = payments(n_rows, rng)
        is_sure = ~model.accept(X) & ("queue" in always) | (y == 1) & ("frauds" in always)
        is_labelled = rng.random(n_rows) < (chance := np.where(is_sure, 1, rate))
        return X[is_labelled], y[is_labelled], {"label_probability": chance[is_labelled]}

    for design in DESIGNS:
        trials = [draw(*design) for _ in range(N_TRIALS)]
        reports = [report(X, y, **sampling) for X, y, sampling in trials]
        spoilt = [report(expit(2 * logit(X)), y, **sampling) for X, y, sampling in trials[:50]]
        ignored = [report(X, y) for X, y, _ in trials[:50]]
        yield [
            *design,
            np.mean([each.groups[0]["error"] for each in reports]) - real.groups[0]["error"],
            np.mean([not all(line["calibrated"] for line in each.groups) for each in reports]),
            np.mean([not each.calibrated for each in spoilt]),
            *map(intervals(reports, real).get, INTERVALS),
            intervals(ignored, real)["error"],
        ]


def intervals(reports: list[Any], real: Any) -> dict[str, float]:
    """Return how often the worst interval of each kind holds the real figure."""
    held: Any = defaultdict(lambda: defaultdict(list))
    changes = {line["figure"]: line["wrapped"] - line["bare"] for line in real.comparison}
    errors = {line["class"]: line["error"] for line in real.groups}
    for report in reports:
        for line in report.groups:
            error = errors[line["class"]]
            held["error"][line["class"]].append(line["error_low"] <= error <= line["error_high"])
        misses = [
            line["observed_low"] > truth["observed"] or line["observed_high"] < truth["observed"]
            for line, truth in zip(report.promises, real.promises, strict=True)
        ]
        held["promises"]["together"].append(not any(misses))
        for line in report.comparison:
            if (name := line["figure"]) in changes:
                kind = next((kind for kind in INTERVALS[2:] if name.startswith(kind)), "rates")
                held[kind][name].append(line["change_low"] <= changes[name] <= line["change_high"])
    return {kind: min(map(np.mean, each.values())) for kind, each in held.items()}


def run() -> None:
    sizes = [f"{n_rows:,} rows" for n_rows in SIZES]
    table("Share called not calibrated", ["truth", "model", *sizes], verdicts())
    sizes = [f"{n_rows:,} rows each" for n_rows in SEGMENT_SIZES]
    table("Share of runs in which one of 50 segments fails", ["truth", "model", *sizes], segments())
    table("Share of bad segments that fail, among 50", ["truth", "model", *sizes], bad_segments())
    header = ["rows", "always labelled", "chance of the rest", "bias of the error", "a group fails"]
    header += ["an overconfident model fails", *(f"holds: {name}" for name in INTERVALS)]
    header += ["holds: error, if the sampling is not given"]
    table("Sampling designs, with the worst 90% interval of each kind", header, samples())
