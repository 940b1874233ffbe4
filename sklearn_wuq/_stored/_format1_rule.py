"""The rule of a rejector that 0.1.0 fitted: thresholds for all rows, and its own hash for ties."""

from collections.abc import Collection
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from sklearn_wuq._fitting._nesting import reach
from sklearn_wuq._stored._format1_tables import fingerprints
from sklearn_wuq._tables._rows import count_rows, take_rows
from sklearn_wuq.estimators._functions import assess
from sklearn_wuq.measures._assessment import Assessment
from sklearn_wuq.measures._uncertainty import Uncertainty
from sklearn_wuq.rejection._targets import by_kind

DECIMALS = 12


@dataclass
class Format1Rule:
    """Stands in for `rejection._rule.Rule`."""

    threshold: Any
    kind: str
    #: Rows exactly at a threshold are answered if their fingerprint is at most this.
    tie_share: float
    stakes, segments, dropped, answer_shares, may_dispute = None, None, None, None, False

    def assess(self, model: Any, X: Any, kinds: Collection[str]) -> Assessment:
        """Format 1 gives the likeliest class, also where a user's own model would say another."""
        last, features = reach(model, X)
        if not hasattr(last, "assess"):
            names = ("classes_", "predict_distribution", "predict_uncertainty")
            last = SimpleNamespace(**{n: getattr(last, n) for n in names if hasattr(last, n)})
        return assess(last, features, {*kinds, *by_kind(self.threshold, self.kind)})

    def locate(self, X: Any) -> np.ndarray:
        return np.zeros(count_rows(X), dtype=int)

    def crossed(self, model: Any, X: Any, assessment: Assessment) -> np.ndarray:
        crossed = np.zeros((3, len(assessment.labels)), dtype=bool)
        for kind, limit in by_kind(self.threshold, self.kind).items():
            index = Uncertainty._fields.index(kind)
            scores = assessment.uncertainty[index].round(DECIMALS)
            crossed[index] = scores > limit
            if self.tie_share < 1 and len(tied := np.flatnonzero(scores == limit)):
                crossed[index, tied] = fingerprints(take_rows(X, tied)) > self.tie_share
        return crossed

    def find_uncertified(self, X: Any, assessment: Assessment) -> np.ndarray:
        return np.zeros(len(assessment.labels), dtype=bool)

    def readable_thresholds(self) -> Any:
        return self.threshold
