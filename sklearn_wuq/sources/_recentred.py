"""Subclasses that replace their parent's `predict_proba`."""

from dataclasses import dataclass
from typing import Any

from sklearn_wuq._fitting._outputs import probabilities
from sklearn_wuq.distributions import Dirichlet, Distribution, Empirical
from sklearn_wuq.sources._base import Source


@dataclass
class RecentredSource(Source):
    """The parent's members, moved by Bayes' rule until their mean is the subclass's answer."""

    parent: Source
    #: Mixed into every member, since Bayes' rule cannot raise a probability of 0.
    floor: float = 1e-12

    @property
    def block_width(self) -> int:
        return self.parent.block_width

    def encode(self, X: Any) -> Distribution:
        members, proba = self.parent.expand(self.parent.encode(X)), probabilities(self.model, X)
        if isinstance(members, Dirichlet):
            return Dirichlet(proba * members.alpha.sum(axis=1, keepdims=True), classes=self.classes)
        assert isinstance(members, Empirical)
        values = (members.probabilities + self.floor) / (1 + self.floor * len(self.classes))
        members = Empirical._trusted(values, members.weights, self.classes)
        return members.update(proba / members.mean())

    def expand(self, codes: Distribution) -> Distribution:
        return codes
