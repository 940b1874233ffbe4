"""Format 2, written by 0.2.0: migrating its estimators, and what its rejectors held."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import binom

from sklearn_wuq._calibration.training_rows import FEWEST_CHECKED, SIGNIFICANCE_LEVEL
from sklearn_wuq._estimators.bayesian_logistic import (
    BayesianLogisticRegression,
)
from sklearn_wuq._estimators.classifier import UncertaintyClassifier
from sklearn_wuq._estimators.predictor import Predictor
from sklearn_wuq._rejection.classifier import RejectionClassifier
from sklearn_wuq._stored.format2_audit import Format2NoReport
from sklearn_wuq._utils.hashing import hash_rows
from sklearn_wuq._utils.hidden_columns import hider_keeping, with_hider
from sklearn_wuq._utils.storage import State, stored
from sklearn_wuq._utils.typing import Table
from sklearn_wuq.measures._quantify import Assessment


def _classifier(state: State) -> State:
    if "_chain" in state:
        state |= {"_predictor": state.pop("_chain"), "audit_": Format2NoReport()}
    return state


def _logistic(state: State) -> State:
    if "_source" in state:
        state["_predictor"] = Predictor([], state.pop("_source"))
    return state


@stored
class Format2RowRecord:
    """Stands in for a `RowRecord`."""

    hashes: np.ndarray
    is_complete: bool
    names: list[Any] | None
    seed: int
    #: A bound on the share of the recorded rows that had a twin. Above one half it was cut off.
    chance: float

    def holds(self, X: Table) -> bool | None:
        hashes = np.unique(hash_rows(X, self.seed, names=self.names))
        checked = hashes if self.is_complete else hashes[hashes <= self.hashes[-1]]
        n_shared = np.count_nonzero(np.isin(checked, self.hashes))
        if not n_shared:
            return False if self.is_complete or len(checked) >= FEWEST_CHECKED else None
        if self.chance > 0.5:
            return None
        return bool(binom.sf(n_shared - 1, len(checked), self.chance) < SIGNIFICANCE_LEVEL) or None


@stored
@dataclass
class Format2NoveltyGuard:
    """Finds the rows of which the model knows next to nothing."""

    #: How far the likeliest class may be on the way from an equal share to certainty.
    most_preference: float = 0.1
    #: The highest share of the total uncertainty that may be aleatoric.
    most_aleatoric: float = 0.25
    #: The same two for a row whose doubt novelty has turned wholly into ignorance.
    most_preference_if_novel: float = 0.6
    most_aleatoric_if_novel: float = 0.02

    def finds(self, assessment: Assessment) -> np.ndarray:
        """Return a mask of those rows. It reads the total and the aleatoric uncertainty."""
        equal, (total, aleatoric, _) = 1 / assessment.proba.shape[1], assessment.uncertainty
        preference = (assessment.proba.max(axis=1) - equal) / (1 - equal)
        is_even = (preference <= self.most_preference) & (aleatoric < self.most_aleatoric * total)
        # Members that only vote have no aleatoric part on any row, which says nothing.
        is_novel = (aleatoric > 1e-12) & (aleatoric < self.most_aleatoric_if_novel * total)
        return np.asarray(is_even | (is_novel & (preference <= self.most_preference_if_novel)))


@stored
class Format2TrainingColumns:
    """In a precomputed kernel or distances, the columns of the model's training rows."""


def _rejector(state: State) -> State:
    if "_rule" in state:
        state["_rule"].__dict__.pop("keeps_labels", None)
        if (columns := state.pop("_columns")) is not None:
            hider = hider_keeping(columns.positions, columns.n_columns)
            state["estimator_"] = with_hider(hider, state["estimator_"])
    return state


MIGRATIONS: dict[type, Callable[[State], State]] = {
    UncertaintyClassifier: _classifier,
    BayesianLogisticRegression: _logistic,
    RejectionClassifier: _rejector,
}
