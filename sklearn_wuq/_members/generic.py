"""Sources that rely on what a model outputs, and know nothing of how it works inside.

- `PlainSource`: a model that has no members, such as a booster, a linear model, an SVM or a
  network. Its probabilities are a single member.
- `OwnSource`: a model that has a `predict_distribution` method of its own.
- `ScoresSource`: a function or columns of stored scores, which may hold one member or several.
- `RecentredSource`: a subclass that overrides the `predict_proba` of a family that we can read.
  The family's members are moved so that their mean is the subclass's answer.

`base.py` explains sources, members and codes.
"""

import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_wuq._members.base import MemberOptions, Moments, Source
from sklearn_wuq._utils.containers import count_rows
from sklearn_wuq._utils.nesting import class_probabilities, is_trained_elsewhere
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.distributions import Dirichlet, Distribution, Empirical

# The threshold in both steps of `are_frequencies`. A class whose mean probability is below it may
# have been rounded to 0 by a member, and a smaller share of the rows than this proves nothing.
RARE_SHARE = 0.05


@stored
@dataclass
class PlainSource(Source):
    """A model as its own only member. The codes are its (row, class) probabilities.

    One member has no spread. That has to come from an audit, or from refitting the model on
    resamples.
    """

    #: The `working_size` that the model's own family reports, which limits the size of a batch.
    model_size: int = 0

    has_members = False

    @property
    def code_size(self) -> int:
        return max(len(self.classes), self.model_size)

    def encode(self, X: Table) -> np.ndarray:
        return class_probabilities(self.model, X)

    def expand(self, codes: np.ndarray) -> Empirical:
        return Empirical._trusted(codes[:, None], None, self.classes)

    def proba(self, X: Table, codes: np.ndarray) -> np.ndarray:
        return codes


@stored
class OwnSource(Source):
    """A model with its own `predict_distribution`. The codes are that distribution, unchanged."""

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
    """Call a model's `predict_distribution`, check the result, and label it with `classes_`."""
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
    """The members of a `FunctionClassifier` or a `PrecomputedClassifier`.

    The codes are their (row, member, class) probabilities. How many members there are, and whether
    there is more than one, shows only when scores arrive.
    """

    accepts = staticmethod(is_trained_elsewhere)

    @property
    def block_width(self) -> int:
        return 8 * len(self.classes)  # The number of members is a guess.

    def encode(self, X: Table) -> np.ndarray:
        return np.asarray(self.model._members(X))

    def expand(self, codes: np.ndarray) -> Empirical:
        return scores_as_distribution(codes, self.model)

    def proba(self, X: Table, codes: np.ndarray) -> np.ndarray:
        return np.asarray(codes.mean(axis=1))

    def moments(self, codes: np.ndarray) -> Moments:
        return Moments(codes.mean(axis=1), np.sqrt(codes).mean(axis=1))


def scores_as_distribution(members: np.ndarray, model: Estimator) -> Empirical:
    """Return a model's (row, member, class) probabilities as a distribution. Refuse one member."""
    if members.shape[1] == 1:
        raise ValueError(
            f"This {type(model).__name__} gives one set of scores for a row, which says nothing of "
            "its spread. Audit it with UncertaintyClassifier(model).fit(X, y), keeping "
            "smoothing='auto'; or give scores as (rows, members, classes)."
        )
    return Empirical._trusted(members, None, model.classes_)


def are_frequencies(members: np.ndarray) -> bool:
    """Tell whether (row, member, class) probabilities look like frequencies in the leaves of trees.

    Such members often give exactly 0 to a class that the others find plausible, which posterior
    draws never do. Their spread is mostly the noise of a few labels.
    """
    rules_out = (members.min(axis=1) == 0) & (members.mean(axis=1) > RARE_SHARE)
    return bool(rules_out.any(axis=1).mean() > RARE_SHARE)


@stored
@dataclass
class RecentredSource(Source):
    """The members of a subclass that overrides `predict_proba`, recentred on its probabilities.

    The members that the parent class would have are updated by Bayes' rule, with the likelihood
    ratio (the subclass's probabilities) / (the members' mean). Their mean is then the subclass's
    answer. A Dirichlet gets that mean directly, and keeps its total concentration. The codes are
    the finished distribution.
    """

    #: The source that reads the model as if it were of its parent class.
    parent: Source
    #: A probability that is added to every class, since Bayes' rule cannot raise one of 0.
    floor: float = 1e-12

    @property
    def block_width(self) -> int:
        return self.parent.block_width

    def encode(self, X: Table) -> Distribution:
        """Return the parent's distribution, moved to the model's own probabilities."""
        members = self.parent.expand(self.parent.encode(X))
        proba = class_probabilities(self.model, X)

        if isinstance(members, Dirichlet):
            return Dirichlet(proba * members.alpha.sum(axis=1, keepdims=True), classes=self.classes)
        assert isinstance(members, Empirical)
        values = (members.probabilities + self.floor) / (1 + self.floor * len(self.classes))
        members = Empirical._trusted(values, members.weights, self.classes)
        return members.update(proba / members.mean())

    def expand(self, codes: Distribution) -> Distribution:
        return codes
