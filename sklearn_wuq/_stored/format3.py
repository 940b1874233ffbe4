"""Format 3, written by 0.3.0: migrating its estimators, monitors and validation reports.

Its audit took the width of the distribution from a fixed rule. Its rejectors keep their reasons, so
they call no row "uncertified" until they are recertified.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_wuq._estimators.classifier import UncertaintyClassifier
from sklearn_wuq._novelty.score import NEGLIGIBLE_SHARE, Novelty
from sklearn_wuq._rejection.classifier import RejectionClassifier
from sklearn_wuq._rejection.monitor import BettingTest, SmallestChance
from sklearn_wuq._rejection.renewal import model_options
from sklearn_wuq._rejection.stakes import Stakes
from sklearn_wuq._utils.storage import State, stored
from sklearn_wuq.inspection._validation_checks import calibration_verdict
from sklearn_wuq.inspection._validation_report import ValidationReport


@stored
@dataclass
class Format3SpreadRule:
    """Takes the place of a `Dispersion`. Its arithmetic must never change."""

    coef: np.ndarray
    #: The effective number of labels, and of the smoother's parameters for each class.
    n_rows: float
    freedom: np.ndarray
    n_dimensions: int

    is_continuous = reads_members = False

    def __call__(self, proba: np.ndarray, surprise: np.ndarray, *unused: Any) -> np.ndarray:
        few, level = self.coef[:4].reshape(2, 2) @ [1, np.log(self.n_rows)]
        by_class = level + 1.5 * np.log1p(self.freedom) + self.coef[4] * np.log(self.n_dimensions)
        variance = np.exp(by_class @ proba + self.coef[5] * np.minimum(surprise, 20)) + np.exp(few)
        return np.asarray(np.minimum(np.sqrt(variance), 3.5))

    def logit_deviation(self, spread: np.ndarray) -> np.ndarray:
        return spread

    def kept(self, spread: np.ndarray) -> np.ndarray:
        return np.ones(len(spread))


@stored
class Format3Novelty(Novelty):
    """Drops a slight share also from the chance that out-of-scope labels gave."""

    def _learnt_shares(self, surprise: np.ndarray, proba: np.ndarray) -> np.ndarray:
        return (super()._learnt_shares(surprise, proba) - NEGLIGIBLE_SHARE) / (1 - NEGLIGIBLE_SHARE)


def _classifier(state: State) -> State:
    novelty = getattr(state.get("_predictor"), "novelty", None)
    if type(novelty) is Novelty and novelty.out_of_scope is not None:
        state["_predictor"].novelty = Format3Novelty(**vars(novelty))
    return state


@stored
class Format3Watch(BettingTest):
    """A monitor's test, which goes on from its capital. Its recent rate follows the row order."""

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        if (least := state.pop("least_chance", None)) is not None:
            state |= {
                "n_units": state["n_rows"],
                "smallest": SmallestChance(least),
                "n_until_settled": 0 if state["n_rows"] else BettingTest.n_until_settled,
                "capital": np.r_[state["capital"], -np.inf],
                "n_effective": float(state["totals"].sum() * least),
            }
        vars(self).update(state)

    def _recent_after(self, counts: np.ndarray, durations: np.ndarray) -> np.ndarray:
        ages = durations[::-1].cumsum()[::-1]
        return np.asarray(self.recent * np.exp(-ages[0]) + counts @ np.exp(-np.r_[ages[1:], 0]))


@stored
class Format3Stakes(Stakes):
    """It breaks no ties by probability, as when it was certified."""

    def choose(self, costs: np.ndarray, proba: np.ndarray) -> np.ndarray:
        return np.asarray(costs.argmin(axis=1))

    def rank(self, total: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        return total


def _rejector(state: State) -> State:
    if "_rule" not in state:
        return state
    state["_model_options"] = model_options(state["estimator"], state.get("measure"))
    if (stakes := state["_rule"].stakes) is not None:
        state["_rule"] = replace(state["_rule"], stakes=Format3Stakes(**vars(stakes)))
    if (certificate := state["certificate_"]) is not None:
        # It recorded each segment's coverage, but not how that is divided among the labels.
        coverage = list({line.segment: line.coverage for line in certificate.lines}.values())
        n_classes = len(state["classes_"])
        shares = np.repeat(np.c_[coverage] / n_classes, n_classes, axis=1)
        state["_rule"] = replace(state["_rule"], answer_shares=shares)
    return state


@stored
class Format3ValidationReport(tuple[Any, ...]):
    """Opens as today's report. A tuple has no state to migrate, so this is done as it is made."""

    _fields = ValidationReport._fields  # By this, skops knows a named tuple.

    def __new__(cls, *fields: Any) -> Any:
        report = ValidationReport(*fields)
        # The limits were not kept. Each group's outcome was, and it stands.
        groups = [
            line | {"limit": np.nan, "verdict": calibration_verdict(line)} for line in report.groups
        ]
        return report._replace(groups=groups)


MIGRATIONS: dict[type, Callable[[State], State]] = {
    UncertaintyClassifier: _classifier,
    RejectionClassifier: _rejector,
}
