"""Format 1, written by 0.1.0: migrating its estimators, and the rule of its rejectors."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from sklearn_wuq._estimators.bayesian_logistic import BayesianLogisticRegression
from sklearn_wuq._estimators.classifier import UncertaintyClassifier
from sklearn_wuq._estimators.functions import assess
from sklearn_wuq._estimators.transformer import UncertaintyTransformer
from sklearn_wuq._members import FAMILIES
from sklearn_wuq._rejection.classifier import RejectionClassifier
from sklearn_wuq._rejection.targets import by_kind
from sklearn_wuq._stored.format1_members import (
    Format1Chain,
)
from sklearn_wuq._stored.format1_tables import fingerprints
from sklearn_wuq._utils.containers import count_rows, take_rows
from sklearn_wuq._utils.nesting import last_step, last_step_and_features
from sklearn_wuq._utils.storage import State, stored
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.measures._base import Uncertainty
from sklearn_wuq.measures._quantify import Assessment

DECIMALS = 12


def _classifier(state: State) -> State:
    """Format 1 has no audit, and always answers with the likeliest class."""
    if "_source" in state:
        chain = state["_chain"] = Format1Chain(state.pop("_front"), state.pop("_source"))
        chain.old_novelty = state.pop("_novelty")
        state |= {"_row_record": None, "seen_": True}
    elif _fitted_itself_on_first_use(state):
        options = {name: value for name, value in state.items() if not name.startswith("_")}
        state |= vars(UncertaintyClassifier(**options).fit())
        state["_predictor"].label_model = None
    return state


def _fitted_itself_on_first_use(state: State) -> bool:
    is_frozen = isinstance(state["estimator"], FrozenEstimator)
    has_members = is_frozen and any(f.accepts(last_step(state["estimator"])) for f in FAMILIES)
    is_untuned = state["novelty"] is None and state["smoothing"] != "auto"
    return has_members and is_untuned and state["method"] == "auto"


def _rejector(state: State) -> State:
    if "threshold_" in state:
        rule = Format1Rule(state.pop("threshold_"), state["kind"], state.pop("_tie_share"))
        state |= {"_rule": rule, "_columns": None, "certificate_": None}
    return state


@stored
@dataclass
class Format1Rule:
    """Stands in for a `RejectionRule`."""

    threshold: Any
    kind: str
    #: Rows exactly at a threshold are answered if their fingerprint is at most this.
    tie_share: float
    stakes, segments, dropped, answer_shares, may_dispute = None, None, None, None, False

    def assess(self, model: Estimator, X: Table, kinds: Collection[str]) -> Assessment:
        """Format 1 gives the likeliest class, also where a user's own model would say another."""
        last, features = last_step_and_features(model, X)
        if not hasattr(last, "assess"):
            names = ("classes_", "predict_distribution", "predict_uncertainty")
            last = SimpleNamespace(**{n: getattr(last, n) for n in names if hasattr(last, n)})
        return assess(last, features, {*kinds, *by_kind(self.threshold, self.kind)})

    def locate(self, X: Table) -> np.ndarray:
        return np.zeros(count_rows(X), dtype=int)

    def crossed(self, model: Estimator, X: Table, assessment: Assessment) -> np.ndarray:
        crossed = np.zeros((3, len(assessment.labels)), dtype=bool)
        for kind, limit in by_kind(self.threshold, self.kind).items():
            index = Uncertainty._fields.index(kind)
            scores = assessment.uncertainty[index].round(DECIMALS)
            crossed[index] = scores > limit
            if self.tie_share < 1 and len(tied := np.flatnonzero(scores == limit)):
                crossed[index, tied] = fingerprints(take_rows(X, tied)) > self.tie_share
        return crossed

    def find_uncertified(self, X: Table, assessment: Assessment) -> np.ndarray:
        return np.zeros(len(assessment.labels), dtype=bool)

    def readable_thresholds(self) -> Any:
        return self.threshold


MIGRATIONS: dict[type, Callable[[State], State]] = {
    UncertaintyClassifier: _classifier,
    BayesianLogisticRegression: dict,
    RejectionClassifier: _rejector,
    UncertaintyTransformer: dict,
}
