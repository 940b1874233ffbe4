"""What a model family must provide.

Validating a model's features, with no fixed cost to speak of where they are plainly valid.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import validate_data

from sklearn_wuq._utils.blocks import map_blocks
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.distributions import Distribution, Empirical

#: The number of posterior draws that an audit reads.
AUDITED_DRAWS = 32


class MemberOptions(NamedTuple):
    """What the user has asked of the members."""

    n_members: int | None
    rng: np.random.RandomState
    #: The strength of hierarchical shrinkage, for trees.
    shrinkage: float = 0.0
    #: An audit reads only the members' mean and dispersion, for which a few draws are enough.
    is_audited: bool = False


class Moments(NamedTuple):
    """The members' mean of each (row, class) probability, and that of its square root."""

    mean: np.ndarray
    mean_root: np.ndarray

    def hellinger_variance(self) -> tuple[np.ndarray, np.ndarray]:
        """Return 1 - sum (E sqrt p)^2 for each row, and 1 - sum (E p)^2, which bounds it."""
        return _impurity(self.mean_root), _impurity(self.mean)


class LazyDistribution(NamedTuple):
    """Rows whose distribution is made a block at a time, by `expand` of some of their `codes`."""

    codes: Any
    expand: Callable[[Any], Distribution]
    #: The number of values that it makes of one row.
    width: int
    #: Their positions in the batch, if they are not all of it.
    rows: np.ndarray | None = None

    @classmethod
    def of(cls, stage: Any, codes: Any) -> "LazyDistribution":
        """Return the part for what a source or an audit has encoded."""
        return cls(codes, stage.expand, stage.block_width)


@dataclass
class Source(ABC):
    """A fitted model as a source of distributions, in two stages.

    `encode` calls the model on thousands of rows at once and keeps a compact result. `expand`
    turns a cache-sized slice of that into a distribution, so members never exist for all rows.
    """

    model: Estimator
    classes: np.ndarray
    #: Sets the size of blocks. A Dirichlet row counts as two members.
    n_members: int = field(default=2, kw_only=True)

    #: False if the model is its own only member.
    has_members: ClassVar = True
    #: False if `proba` is the model's own answer, which differs from the mean of `moments`.
    answers_with_mean: ClassVar = True

    @classmethod
    def fit(cls, model: Estimator, options: MemberOptions) -> Self:
        """Return the source of a model that this family accepts, with any draws made."""
        return cls(model, np.asarray(model.classes_))

    @staticmethod
    def accepts(model: Estimator) -> bool:
        """Tell whether a fitted model belongs to this family, if it is a registered one."""
        return False

    @staticmethod
    def suits_audit(model: Estimator) -> bool:
        """Tell whether the members are cheap enough for an audit to read."""
        return True

    @staticmethod
    def working_size(model: Estimator) -> int:
        """Return the values that the model itself holds for each row, if they can be many."""
        return 0

    @abstractmethod
    def encode(self, X: Table) -> Any:
        """Validate the features, and return something that can be indexed by row."""

    @abstractmethod
    def expand(self, codes: Any) -> Distribution:
        """Return the distribution for some rows of what `encode` gave."""

    def proba(self, X: Table, codes: Any) -> np.ndarray:
        """Return the probabilities of the rows `X`, for which `encode` gave `codes`."""
        return map_blocks(
            lambda part: [self.expand(part)._summary().mean()],
            codes,
            values_per_row=self.block_width,
        )[0]

    def moments(self, codes: Any) -> Moments:
        """Read the members of the rows for which `encode` gave `codes`, in one pass."""

        def block(part: Any) -> list[np.ndarray]:
            members = self.expand(part)._summary()
            return [members.mean(), members.mean_root()]

        return Moments(*map_blocks(block, codes, values_per_row=self.block_width))

    @property
    def is_posterior(self) -> bool:
        """Whether the members are meant as draws of the true probabilities, as trees are not."""
        return True

    @property
    def is_linear(self) -> bool:
        """Whether the model has one coefficient for each feature, and so learns fast."""
        return hasattr(self.model, "coef_")

    @property
    def code_size(self) -> int:
        """Values that `encode` holds for one row."""
        return self.block_width

    @property
    def block_width(self) -> int:
        """Float64 values that `expand` makes of one row."""
        return self.n_members * len(self.classes)

    @property
    def batch_width(self) -> int:
        """Values that one row takes up in a batch. Very wide features are usually sparse."""
        n_features = min(getattr(self.model, "n_features_in_", 1), 1000)
        return max(self.code_size, self.working_size(self.model), n_features)


def _impurity(values: np.ndarray) -> np.ndarray:
    """Return 1 less the sum of squares of each row."""
    return np.asarray(np.maximum(1 - np.einsum("rk,rk->r", values, values), 0))


def from_logits(logits: np.ndarray, classes: np.ndarray) -> Empirical:
    """Return the members with these (class, row, member) logits, which it may overwrite.

    A single slice holds the log-odds of the second of two classes.
    """
    if len(logits) == 1:
        values = np.empty((2, *logits.shape[1:]))
        odds = np.exp(logits[0].clip(-700, 700), out=values[1])
        np.reciprocal(odds + 1, out=values[0])
        values[1] *= values[0]
    else:
        values = np.ascontiguousarray(logits)
        values -= values.max(axis=0)
        # Below this, exp slows down tenfold on subnormal numbers.
        np.exp(np.maximum(values, -700, out=values), out=values)
        values /= values.sum(axis=0)
    if np.isnan(values[0].sum()):
        raise ValueError(
            f"Member {np.isnan(values[0]).any(axis=0).argmax()} returned NaN. Look for extreme "
            "feature values, and for features that were constant during fit."
        )
    return Empirical._trusted(values.transpose(1, 2, 0), None, classes)


def validated(model: Estimator, X: Table, dtype: Any, **options: Any) -> Any:
    """Do what `validate_data` does for a fitted model. With few rows, its checks dominate."""
    if (
        type(X) is np.ndarray
        and X.dtype.kind == "f"
        and X.shape[1:] == (model.n_features_in_,)
        and 0 < X.size <= 10_000
        and not hasattr(model, "feature_names_in_")
        and float(np.abs(X).max()) < 1e38  # No NaN, and finite in single precision too.
    ):
        return X if dtype == "numeric" else X.astype(dtype, copy=False)
    return validate_data(model, X, reset=False, dtype=dtype, **options)
