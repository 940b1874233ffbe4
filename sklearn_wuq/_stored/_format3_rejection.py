"""Format 3, written by 0.3.0: its rejectors and monitors.

Its rejectors keep their reasons, so they call no row "uncertified" until they are recertified.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_wuq.rejection._betting import BettingTest, SmallestChance
from sklearn_wuq.rejection._classifier import RejectionClassifier
from sklearn_wuq.rejection._renewal import model_options
from sklearn_wuq.rejection._stakes import Stakes

State = dict[str, Any]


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


MIGRATIONS: dict[type, Callable[[State], State]] = {RejectionClassifier: _rejector}
PATHS: dict[str, type] = {"rejection._watch.Watch": Format3Watch}
