"""How often the validation report's verdict is wrong, and its intervals miss, on known truth."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import expit

from benchmarks.report import table
from sklearn_wuq.inspection._validation._comparison import compare
from sklearn_wuq.inspection._validation._report import LEVEL
from sklearn_wuq.metrics._calibration import TOLERANCE, sum_by_level

SIZES = [50, 200, 1000, 5000, 20_000]
# The mean and the deviation of the logit of the stated chance of an error.
MODELS = {"TU .25": (0, 1.5), "TU .11": (0, 4.5), "TU .01": (7, 2.5), "TU .12 on all rows": (2, 0)}
TRUTHS = {
    "as stated": lambda t: t,
    "off by the tolerance": lambda t: t + TOLERANCE * np.sqrt(t.mean() * (1 - t.mean())),
    "1.5 times the errors": lambda t: 1.5 * t,
    "twice the errors": lambda t: 2 * t,
    "half the errors": lambda t: t / 2,
}


def verdicts() -> Iterator[list[Any]]:
    """Each trial is one group of rows, so that a single call tests them all."""
    rng = np.random.default_rng(0)
    for name, truth in TRUTHS.items():
        for model, logit in MODELS.items():
            shares = []
            for n_rows in SIZES:
                group = np.arange(min(2000, 4_000_000 // n_rows)).repeat(n_rows)
                stated = expit(-abs(rng.normal(*logit, len(group))))
                wrong = rng.random(len(group)) < truth(stated)
                shares.append(
                    1 - sum_by_level(wrong, stated, group=group).is_calibrated(LEVEL).mean()
                )
            yield [name, model, *shares]


def intervals() -> Iterator[list[Any]]:
    """Set true probabilities beside noisy ones. The real differences are from a million rows."""
    rng = np.random.default_rng(0)

    def trial(n_rows: int) -> dict[str, dict[str, Any]]:
        logits = rng.normal(0, 3, n_rows)
        ours, bare = (expit(np.outer(z, [-1, 1])) for z in (logits, rng.normal(logits, 0.7)))
        shares = np.eye(2)[(rng.random(n_rows) < ours[:, 1]).astype(int)]
        return {line["figure"]: line for line in compare(ours, bare, ours.argmax(axis=1), shares)}

    real = {name: line["wrapped"] - line["bare"] for name, line in trial(1_000_000).items()}
    trials = [[trial(n_rows) for _ in range(300)] for n_rows in SIZES[1:4]]
    for name, change in real.items():
        lines = ([found[name] for found in size if name in found] for size in trials)
        held = ([x["change_low"] <= change <= x["change_high"] for x in size] for size in lines)
        yield [name, *map(np.mean, held)]


def run() -> None:
    sizes = [f"{n_rows:,} rows" for n_rows in SIZES]
    table("Share called not calibrated", ["truth", "model", *sizes], verdicts())
    table("Share of 90% intervals that hold the difference", ["figure", *sizes[1:4]], intervals())
