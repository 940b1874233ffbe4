"""Models that have no members: boosters, linear models, SVMs, networks and all the rest.

Models that bring their own `predict_distribution`.

Models that come as a function or as columns of scores.

Subclasses that replace their parent's `predict_proba`.
"""

import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_wuq._members.base import MemberOptions, Moments, Source
from sklearn_wuq._utils.containers import count_rows
from sklearn_wuq._utils.nesting import is_trained_elsewhere, probabilities
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.distributions import Dirichlet, Distribution, Empirical

# A probability below this may have been rounded to 0, and a smaller share of rows proves nothing.
RARE_SHARE = 0.05


@stored
@dataclass
class PlainSource(Source):
    """The model as its own only member. It takes an audit or refits to give that any spread."""

    #: What the model's own family gives as its `working_size`.
    model_size: int = 0

    has_members = False

    @property
    def code_size(self) -> int:
        return max(len(self.classes), self.model_size)

    def encode(self, X: Table) -> np.ndarray:
        return probabilities(self.model, X)

    def expand(self, codes: np.ndarray) -> Empirical:
        return Empirical._trusted(codes[:, None], None, self.classes)

    def proba(self, X: Table, codes: np.ndarray) -> np.ndarray:
        return codes


@stored
class OwnSource(Source):
    """The model's distribution, as it is."""

    @classmethod
    def fit(cls, model: Estimator, options: MemberOptions) -> Self:
        n_members = getattr(model, "n_members", None) or 64  # A guess, for block sizes.
        return cls(model, np.asarray(model.classes_), n_members=n_members)

    @staticmethod
    def accepts(model: Estimator) -> bool:
        return hasattr(model, "predict_distribution")

    def encode(self, X: Table) -> Distribution:
        return own_distribution(self.model, X)

    def expand(self, codes: Distribution) -> Distribution:
        return codes


def own_distribution(model: Estimator, X: Table) -> Distribution:
    """Call a user's `predict_distribution`, check the result and label its columns."""
    result = model.predict_distribution(X)
    name = f"{type(model).__name__}.predict_distribution"
    if not isinstance(result, Distribution) or len(result) != count_rows(X):
        raise TypeError(f"{name} must return an Empirical or a Dirichlet with one row per row.")
    classes = np.asarray(getattr(model, "classes_", result.classes))
    if result.classes.tolist() not in (classes.tolist(), list(range(len(classes)))):
        raise ValueError(
            f"{name} gave the classes {result.classes.tolist()}; its columns must follow "
            f"classes_, {classes.tolist()}."
        )
    result = copy.copy(result)
    result.classes = classes
    return result


@stored
class ScoresSource(Source):
    """Only the scores themselves show whether there are members."""

    accepts = staticmethod(is_trained_elsewhere)

    @property
    def block_width(self) -> int:
        return 8 * len(self.classes)  # The number of members is a guess.

    def encode(self, X: Table) -> np.ndarray:
        return np.asarray(self.model._members(X))

    def expand(self, codes: np.ndarray) -> Empirical:
        return as_distribution(codes, self.model)

    def proba(self, X: Table, codes: np.ndarray) -> np.ndarray:
        return np.asarray(codes.mean(axis=1))

    def moments(self, codes: np.ndarray) -> Moments:
        return Moments(codes.mean(axis=1), np.sqrt(codes).mean(axis=1))


def are_frequencies(members: np.ndarray) -> bool:
    """Tell whether (row, member, class) scores are class counts, as in the leaves of trees.

    Those often rule out a class that other members find plausible, which posterior draws never do.
    Their spread is mostly the noise of a few labels.
    """
    rules_out = (members.min(axis=1) == 0) & (members.mean(axis=1) > RARE_SHARE)
    return bool(rules_out.any(axis=1).mean() > RARE_SHARE)


def as_distribution(members: np.ndarray, model: Estimator) -> Empirical:
    """Return a model's (row, member, class) probabilities, unless it is its own only member."""
    if members.shape[1] == 1:
        raise ValueError(
            f"This {type(model).__name__} gives one set of scores for a row, which says nothing of "
            "its spread. Audit it with UncertaintyClassifier(model).fit(X, y), keeping "
            "smoothing='auto'; or give scores as (rows, members, classes)."
        )
    return Empirical._trusted(members, None, model.classes_)


@stored
@dataclass
class RecentredSource(Source):
    """The parent's members, moved by Bayes' rule until their mean is the subclass's answer."""

    parent: Source
    #: Mixed into every member, since Bayes' rule cannot raise a probability of 0.
    floor: float = 1e-12

    @property
    def block_width(self) -> int:
        return self.parent.block_width

    def encode(self, X: Table) -> Distribution:
        members, proba = self.parent.expand(self.parent.encode(X)), probabilities(self.model, X)
        if isinstance(members, Dirichlet):
            return Dirichlet(proba * members.alpha.sum(axis=1, keepdims=True), classes=self.classes)
        assert isinstance(members, Empirical)
        values = (members.probabilities + self.floor) / (1 + self.floor * len(self.classes))
        members = Empirical._trusted(values, members.weights, self.classes)
        return members.update(proba / members.mean())

    def expand(self, codes: Distribution) -> Distribution:
        return codes
