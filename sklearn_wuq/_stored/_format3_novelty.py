"""Format 3, written by 0.3.0: its novelty."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sklearn_wuq.estimators._classifier import UncertaintyClassifier
from sklearn_wuq.novelty._score import SLIGHT, Novelty

State = dict[str, Any]


class LoweredNovelty(Novelty):
    """Drops a slight share also from the chance that out-of-scope labels gave."""

    def _learnt_shares(self, surprise: np.ndarray, proba: np.ndarray) -> np.ndarray:
        return (super()._learnt_shares(surprise, proba) - SLIGHT) / (1 - SLIGHT)


def _classifier(state: State) -> State:
    novelty = getattr(state.get("_predictor"), "novelty", None)
    if type(novelty) is Novelty and novelty.out_of_scope is not None:
        state["_predictor"].novelty = LoweredNovelty(**vars(novelty))
    return state


MIGRATIONS: dict[type, Callable[[State], State]] = {UncertaintyClassifier: _classifier}
PATHS: dict[str, type] = {}
