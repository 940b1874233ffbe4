"""Models that come as a function or as columns of scores."""

from typing import Any

import numpy as np

from sklearn_wuq._fitting._nesting import is_trained_elsewhere
from sklearn_wuq.distributions import Empirical
from sklearn_wuq.sources._base import Moments, Source

# A probability below this may have been rounded to 0, and a smaller share of rows proves nothing.
RARE_SHARE = 0.05


class ScoresSource(Source):
    """Only the scores themselves show whether there are members."""

    accepts = staticmethod(is_trained_elsewhere)

    @property
    def block_width(self) -> int:
        return 8 * len(self.classes)  # The number of members is a guess.

    def encode(self, X: Any) -> np.ndarray:
        return np.asarray(self.model._members(X))

    def expand(self, codes: np.ndarray) -> Empirical:
        return as_distribution(codes, self.model)

    def proba(self, X: Any, codes: np.ndarray) -> np.ndarray:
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


def as_distribution(members: np.ndarray, model: Any) -> Empirical:
    """Return a model's (row, member, class) probabilities, unless it is its own only member."""
    if members.shape[1] == 1:
        raise ValueError(
            f"This {type(model).__name__} gives one set of scores for a row, which says nothing of "
            "its spread. Audit it with UncertaintyClassifier(model).fit(X, y), keeping "
            "smoothing='auto'; or give scores as (rows, members, classes)."
        )
    return Empirical._trusted(members, None, model.classes_)
