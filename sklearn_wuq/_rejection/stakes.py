"""Example-dependent costs: the Bayes decision and its uncertainty when each row has its own costs.

A row's stakes, one for each true class, multiply the rows of one cost matrix. Its label is the one
of least expected cost,

    argmin_y  sum_k  p_k * stake_k * cost[k, y],

and its total uncertainty is that cost. AU and EU are the Wasserstein measures under the same costs,
from `measures/_transport.py`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sklearn_wuq._estimators.base import DistributionClassifier
from sklearn_wuq._estimators.functions import assess, predict_distribution
from sklearn_wuq._members.base import LazyDistribution
from sklearn_wuq._utils.blocks import BATCH_VALUES, map_blocks
from sklearn_wuq._utils.containers import (
    are_column_keys,
    count_rows,
    get_column,
    stable_key,
    take_rows,
)
from sklearn_wuq._utils.nesting import last_step_and_features
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq._utils.values import to_numbers
from sklearn_wuq.distributions import Distribution
from sklearn_wuq.distributions._members import MembersWithVertices
from sklearn_wuq.measures._base import KINDS, Uncertainty
from sklearn_wuq.measures._quantify import Assessment, MeasureLike, label_costs, resolve_measure
from sklearn_wuq.measures._transport import class_stakes, parts_under_costs, parts_under_stakes
from sklearn_wuq.measures._wasserstein import Wasserstein

# Rows with nothing at stake get scores between minus this and 0, to order them by confidence. That
# is still 0 to the eye, but survives a rule's rounding to 12 decimals.
TIE_BREAK = 1e-9

#: Takes a block of a distribution and values for its rows, and gives arrays for those rows.
Reduction = Callable[[Distribution, np.ndarray], Sequence[np.ndarray]]


@stored
@dataclass
class Stakes:
    """The columns of X that say what is at stake in each row, and the costs that they multiply."""

    classes: np.ndarray
    #: For each true class, the name or position of its column; None where the stake is 1.
    keys: list[Any]
    #: The cost of each (truth, label) at a stake of 1.
    cost: np.ndarray

    def read(self, X: Table) -> np.ndarray:
        """Return the stakes as (row, true class)."""
        columns = {key: read_stake(X, key) for key in set(self.keys) - {None}}
        stakes = np.ones((len(self.keys), count_rows(X)))
        for position, key in enumerate(self.keys):
            stakes[position] = columns.get(key, 1)
        return stakes.T

    def assess(self, model: Estimator, X: Table, kinds: Collection[str]) -> Assessment:
        """Return each row's cheapest label, and its Wasserstein uncertainty under its own costs."""
        stakes = self.read(X)
        per_class = class_stakes(self.cost)

        # 1. The probabilities, and the two parts AU and EU.
        if len(set(self.keys)) == 1:
            # One stake for all classes scales the model's own figures.
            _, proba, (_, *parts), _ = assess(model, X, kinds)
            parts = [part * stakes[:, 0] for part in parts]
        else:
            measure = partial(_measure_block, self.cost, per_class, kinds)
            proba, *parts = _reduce_with_rows(model, X, stakes, measure)

        # 2. The label of least expected cost. That cost is TU.
        at_stake = proba * stakes
        if per_class is None:
            costs = np.einsum("rk,ky->ry", at_stake, self.cost)
        else:  # Up to a constant for each row, a label costs minus what it saves.
            costs = at_stake * -per_class
        chosen = self.choose(costs, proba)
        total = np.einsum("rk,rk->r", at_stake, self.cost.T[chosen])
        uncertainty = Uncertainty(total, *(part.clip(0, total) for part in parts))
        doubt = self.rank(total, proba[np.arange(len(proba)), chosen])
        return Assessment(self.classes[chosen], proba, uncertainty, doubt)

    def choose(self, costs: np.ndarray, proba: np.ndarray) -> np.ndarray:
        """Return the position of each row's cheapest label; of several, the likeliest."""
        return np.where(costs == costs.min(axis=1, keepdims=True), proba, -1).argmax(axis=1)

    def rank(self, total: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        """Return the score to reject by, which is TU.

        Rows with nothing at stake all have a TU of 0. They are ordered by `confidence`, the
        probability of their label, so that the surest are answered first.
        """
        return np.where(total > 0, total, -TIE_BREAK * confidence)

    def check_size(self, model: Estimator, X: Table) -> None:
        """Try out EU on a few rows, so that `fit` refuses a linear programme that is too large."""
        if len(set(self.keys)) > 1 and class_stakes(self.cost) is None:
            _measure_block(self.cost, None, KINDS, predict_distribution(model, X), self.read(X))


def find_stakes(stakes: Any, X: Table, classes: np.ndarray, measure: MeasureLike) -> Stakes:
    """Match the option `stakes` to the columns of X and to a model's classes and measure."""
    resolved = resolve_measure(measure)
    labels = classes.tolist()
    if not isinstance(resolved, Wasserstein) or resolved.normalize:
        raise ValueError(
            f"stakes multiply costs, and the measure {measure!r} is not in units of cost. Use the "
            "default measure, or Wasserstein(cost=...) without normalize."
        )
    by_label = stakes if isinstance(stakes, Mapping) else dict.fromkeys(labels, stakes)
    if unknown := [label for label in by_label if label not in labels]:
        raise ValueError(
            f"stakes names {unknown}, but the classes are {labels}. Use those as keys, in the same "
            "type, and columns as values."
        )
    keys = [stable_key(X, by_label[label]) if label in by_label else None for label in labels]
    cost = label_costs(measure, classes)
    return Stakes(classes, keys, 1 - np.eye(len(labels)) if cost is None else cost)


def stake_keys(stakes: Any) -> list[Any]:
    """Return the columns that the option `stakes` names."""
    if stakes is None:
        return []
    keys = list(stakes.values()) if isinstance(stakes, Mapping) else [stakes]
    if not keys or not are_column_keys(keys):
        raise ValueError(
            "stakes must be a column's name or position, or a dict from true label to column. It "
            "cannot be the values themselves, because new rows need theirs too: make them a "
            "column of X."
        )
    return keys


def read_stake(X: Table, key: Any) -> np.ndarray:
    """Return one column of stakes, and refuse values that are negative or not finite."""
    column = get_column(X, key)
    values = to_numbers(column)
    is_bad = ~((values >= 0) & (values < np.inf))
    if is_bad.any():
        raise ValueError(
            f"The stakes in column {key!r} must be finite numbers from 0 up, but row "
            f"{is_bad.argmax()} has {column[is_bad.argmax()]}. Put in what an error would cost."
        )
    return values


def _measure_block(
    cost: np.ndarray,
    per_class: np.ndarray | None,
    kinds: Collection[str],
    block: Distribution,
    stakes: np.ndarray,
) -> list[np.ndarray]:
    """Return the mean, AU and EU of a block of rows, whose `stakes` are (row, true class).

    `per_class` is `class_stakes(cost)`. Unless it is None, no linear programme is needed.
    """
    rows = block._summary()
    if per_class is None:
        parts = parts_under_costs(stakes.T[:, None] * cost[..., None], kinds, rows)
    elif isinstance(rows, MembersWithVertices):
        parts = parts_under_stakes(stakes * per_class, kinds, rows.inner, rows.vertex_weights)
    else:
        parts = parts_under_stakes(stakes * per_class, kinds, rows)
    return [rows.mean(), *parts]


def _reduce_with_rows(
    model: Estimator, X: Table, values: np.ndarray, reduce: Reduction
) -> Sequence[np.ndarray]:
    """Apply `reduce` to blocks of a model's distribution, each with the `values` of its rows.

    The model is called on large batches, and each batch is reduced in small blocks, so that the
    members of all rows never exist at once.
    """
    last, features = last_step_and_features(model, X)
    is_ours = isinstance(last, DistributionClassifier)

    def batch(rows: np.ndarray) -> Sequence[np.ndarray]:
        span = slice(rows[0], rows[-1] + 1) if len(rows) else slice(0)
        given = take_rows(features, span) if len(rows) < len(values) else features
        if is_ours:  # Its parts make the members of one block at a time.
            first, *others = last._predictor.batch(given).parts
        else:
            distribution = predict_distribution(last, given)
            width = distribution._values_per_row
            first = LazyDistribution(distribution, lambda block: block, width)
            others = []
        # The first part covers all rows of the batch, and each other part replaces some of them.
        results = [np.array(each) for each in _reduce_part(first, values[span], reduce)]
        for part in others:
            found = _reduce_part(part, values[span][part.rows], reduce)
            for whole, some in zip(results, found, strict=True):
                whole[part.rows] = some
        return results

    # Another library's model does not say how many members it has, so 64 are assumed.
    width = last._predictor.batch_width if is_ours else 64 * values.shape[1]
    n_jobs = (last.n_jobs or 1) if is_ours else 1
    rows = np.arange(len(values))
    return map_blocks(batch, rows, values_per_row=width, block_values=BATCH_VALUES, n_jobs=n_jobs)


def _reduce_part(
    part: LazyDistribution, values: np.ndarray, reduce: Reduction
) -> Sequence[np.ndarray]:
    """Expand one part of a batch a block at a time, and apply `reduce` to each block."""

    def block(rows: np.ndarray) -> Sequence[np.ndarray]:
        span = slice(rows[0], rows[-1] + 1) if len(rows) else slice(0)
        return reduce(part.expand(take_rows(part.codes, span)), values[span])

    return map_blocks(block, np.arange(len(values)), values_per_row=part.width)
