"""The `Source` interface, through which the members of any fitted model are read.

A *member* is one of several plausible predictors, such as a tree of a forest or a draw from a
posterior. It gives each row a vector of class probabilities. A *source* is an adapter around a
fitted model that produces those vectors.

The members of all rows would fill an array of shape (row, member, class), which is often too large
to hold. Yet a call to a model has a high fixed cost, so the model should get many rows at once. A
source therefore predicts in two passes:

    codes = source.encode(features)             # A batch: thousands of rows, one call to the model.
    distribution = source.expand(codes[block])  # A block: few enough rows to stay in the cache.

The *codes* are whatever a source needs to keep for each row between the stages. Callers may rely
only on being able to take rows of them. (They have nothing to do with the integer codes of
categories in `_utils/schema.py`.)

    model                   the codes of a row                `expand` gives
    ----------------------  --------------------------------  ----------------------------------
    forest, bagged trees    its leaf in each tree             the class fractions of those leaves
    Gaussian process        its latent mean and variance      sigmoids of normal quantiles
    naive Bayes             its features                      a softmax for each parameter draw
    nearest neighbours      its neighbours' class counts      a Dirichlet distribution
    other bagging, voting   each member's probabilities       the same, as an `Empirical`
    model without members   its probabilities                 a single member

A measure reduces each block to a few numbers for each row, and the block is then discarded.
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


class MemberOptions(NamedTuple):
    """The options that decide how a source makes its members."""

    #: The number of members to draw, or None for the family's default. An ensemble keeps its own.
    n_members: int | None
    #: The generator of any posterior draws. They are all made during `fit`.
    rng: np.random.RandomState
    #: The strength of hierarchical shrinkage, for ensembles of trees. 0 leaves them as they are.
    shrinkage: float = 0.0
    #: Whether an audit follows. It reads only the members' `Moments`, so a few draws are enough.
    is_audited: bool = False


class Moments(NamedTuple):
    """Two averages over the members, which are all that an audit reads of them."""

    #: Shape (row, class): the mean probability, E p.
    mean: np.ndarray
    #: Shape (row, class): the mean square root of the probability, E sqrt(p).
    mean_root: np.ndarray

    def hellinger_variance(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's variance of the members in Hellinger geometry, and its upper bound.

        The variance is sum_k Var sqrt(p_k) = 1 - sum_k (E sqrt(p_k))^2, which is 0 if all members
        agree. The bound is the Gini impurity of the mean, 1 - sum_k (E p_k)^2, which is reached if
        each member is certain of some class.
        """
        return _one_minus_sum_of_squares(self.mean_root), _one_minus_sum_of_squares(self.mean)


class LazyDistribution(NamedTuple):
    """The distribution of some rows, held as their codes and the function that expands those."""

    #: What `encode` gave, with one entry for each row.
    codes: Any
    #: Turns any block of the codes into the distribution of those rows.
    expand: Callable[[Any], Distribution]
    #: The number of values that `expand` makes for one row, which sets the size of a block.
    width: int
    #: The positions of these rows in their batch, or None if they are the whole batch.
    rows: np.ndarray | None = None

    @classmethod
    def of(cls, stage: Any, codes: Any) -> "LazyDistribution":
        """Pair codes with the `expand` of the source or audit that encoded them."""
        return cls(codes, stage.expand, stage.block_width)


@dataclass
class Source(ABC):
    """An adapter that reads the members of one fitted model.

    `encode` calls the model on a batch of rows and returns their codes, a compact result for each
    row. `expand` turns a block of the codes into a distribution. So the members never exist for all
    rows at once.

    A family of models subclasses this with `accepts`, `encode` and `expand`, and is listed in
    `FAMILIES`. Any state of its own goes into dataclass fields, which the class method `fit` fills.
    """

    #: The fitted last step. It takes features, which have been through any preprocessing.
    model: Estimator
    #: The label of each column of probabilities.
    classes: np.ndarray
    #: The number of members, which sets the size of blocks. A Dirichlet counts as two members.
    n_members: int = field(default=2, kw_only=True)

    #: False if the model is its own only member.
    has_members: ClassVar = True
    #: Whether `proba` equals the mean in `moments`, so that a caller who has that can skip it.
    #: False if `proba` may come from elsewhere, such as the model's own `predict_proba`.
    answers_with_mean: ClassVar = True

    @classmethod
    def fit(cls, model: Estimator, options: MemberOptions) -> Self:
        """Build the source for a fitted model of this family, making any random draws.

        The model itself is not fitted again.
        """
        return cls(model, np.asarray(model.classes_))

    @staticmethod
    def accepts(model: Estimator) -> bool:
        """Tell whether a fitted model belongs to this family. Only `FAMILIES` are asked."""
        return False

    @staticmethod
    def suits_audit(model: Estimator) -> bool:
        """Tell whether the model's members are cheap enough for an audit to read."""
        return True

    @staticmethod
    def working_size(model: Estimator) -> int:
        """Return how many values the model itself allocates for each row that it predicts.

        A family needs to say so only if they can be many, since they then limit the size of a
        batch.
        """
        return 0

    @abstractmethod
    def encode(self, X: Table) -> Any:
        """Validate a batch of features, call the model, and return the codes of the rows.

        The codes may be of any type from which `take_rows` can take rows.
        """

    @abstractmethod
    def expand(self, codes: Any) -> Distribution:
        """Return the second-order distribution of a block of rows, given their codes."""

    def proba(self, X: Table, codes: Any) -> np.ndarray:
        """Return the model's (row, class) probabilities: by default, the mean of the members.

        `X` holds the features from which `encode` made `codes`. A source uses whichever it needs.
        """
        return map_blocks(
            lambda part: [self.expand(part)._summary().mean()],
            codes,
            values_per_row=self.block_width,
        )[0]

    def moments(self, codes: Any) -> Moments:
        """Return the members' moments for the rows with these codes, expanding each row once."""

        def summarise(block_codes: Any) -> list[np.ndarray]:
            members = self.expand(block_codes)._summary()
            return [members.mean(), members.mean_root()]

        return Moments(*map_blocks(summarise, codes, values_per_row=self.block_width))

    @property
    def is_posterior(self) -> bool:
        """Whether the members can be read as posterior draws of the true probabilities.

        Their spread is then evidence of how much epistemic uncertainty there is. That of trees, for
        example, is mostly label noise, and only shows which rows have more than others.
        """
        return True

    @property
    def is_linear(self) -> bool:
        """Whether the model has one coefficient for each feature, and so learns from few rows."""
        return hasattr(self.model, "coef_")

    @property
    def code_size(self) -> int:
        """The number of values that `encode` keeps for one row."""
        return self.block_width

    @property
    def block_width(self) -> int:
        """The number of float64 values that `expand` makes for one row. It sizes the blocks."""
        return self.n_members * len(self.classes)

    @property
    def batch_width(self) -> int:
        """The number of values that one row takes up during `encode`. It sizes the batches."""
        # Features beyond a thousand are not counted, since such wide tables are usually sparse.
        n_features = min(getattr(self.model, "n_features_in_", 1), 1000)
        return max(self.code_size, self.working_size(self.model), n_features)


def _one_minus_sum_of_squares(values: np.ndarray) -> np.ndarray:
    """Return 1 - sum_k v_k^2 for each row of (row, class) values, and never less than 0."""
    return np.asarray(np.maximum(1 - np.einsum("rk,rk->r", values, values), 0))


def from_logits(logits: np.ndarray, classes: np.ndarray) -> Empirical:
    """Return the distribution whose members are the softmax of these logits.

    `logits` has the shape (class, row, member), and may be overwritten. If its first axis has
    length 1, it holds the log-odds of the second of two classes.
    """
    if len(logits) == 1:
        values = np.empty((2, *logits.shape[1:]))
        odds = np.exp(logits[0].clip(-700, 700), out=values[1])
        np.reciprocal(odds + 1, out=values[0])
        values[1] *= values[0]
    else:
        values = np.ascontiguousarray(logits)
        values -= values.max(axis=0)
        # Below about -700, exp gives subnormal numbers and slows down tenfold.
        np.exp(np.maximum(values, -700, out=values), out=values)
        values /= values.sum(axis=0)
    if np.isnan(values[0].sum()):
        raise ValueError(
            f"Member {np.isnan(values[0]).any(axis=0).argmax()} returned NaN. Look for extreme "
            "feature values, and for features that were constant during fit."
        )
    return Empirical._trusted(values.transpose(1, 2, 0), None, classes)


def validate_features(model: Estimator, X: Table, dtype: Any, **options: Any) -> Table:
    """Check and convert the features for a fitted model, as `validate_data` does.

    On a few rows, that function costs more than the prediction. So it is skipped for a small array
    of finite floats that has the right number of columns, if the model expects no column names.
    `options` are passed on to it.
    """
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
