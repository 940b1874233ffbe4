"""The Wasserstein measures of total, aleatoric and epistemic uncertainty.

They are from Sale, Bengs, Caprio and Hüllermeier, "Second-Order Uncertainty Quantification: A
Distance-Based Approach" (2024). Each kind is the Wasserstein distance to the nearest second-order
distribution that is free of it. With d(k, y) the cost of the label y when the truth is k, and W_d
the least cost of transporting one probability vector to another:

    TU = min_y E sum_k p_k d(k, y)     AU = E min_y sum_k p_k d(k, y)     EU = min_q E W_d(p, q)

The form of the costs decides how they are computed:

    equal costs          `_equal_costs`   the formulas of the distribution itself
    labels on a line     `_on_a_line`     a sum of two-class problems
    costs by true class  `_under_stakes`  an integral of quantiles, in `_transport.py`
    any other matrix     `_under_cost`    a linear programme, in `_transport.py`
"""

from collections.abc import Collection, Mapping, Sequence, Set
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_wuq.measures._base import KINDS, BlockSummary, Formula, Measure
from sklearn_wuq.measures._transport import (
    check_size,
    class_stakes,
    largest_uncertainty,
    parts_under_costs,
    parts_under_stakes,
)


class Wasserstein(Measure):
    """Distance-based measure of uncertainty, and the default of this package.

    Each kind of uncertainty is the Wasserstein distance to the nearest second-order distribution
    that is free of it. With every mistake costing 1, and p a member's probabilities:

    - total is ``1 - max_k E p_k``, the chance that the prediction is wrong;
    - aleatoric is ``1 - E max_k p_k``, the chance of error if the right member were known;
    - epistemic is ``min_q E|p - q| / 2``, the members' spread about their centre.

    The parts do not add up to the total. With `cost` or `order`, all three are in the units given,
    and an estimator predicts the label of least expected cost, which can differ from the most
    likely one.

    Parameters
    ----------
    cost : array-like or data frame of shape (n_classes, n_classes), default=None
        ``cost[i, j]`` is the cost of saying class j when the truth is i: non-negative, with
        a zero diagonal. An array follows ``classes_``; a frame is matched by label. Beyond two
        classes EU needs a linear programme, and ``n_members * n_classes**2`` may not
        exceed 50,000, unless all errors on one true class cost the same. Under any cost, a
        Dirichlet counts as 256 members.
    order : sequence or mapping, default=None
        The labels from lowest to highest, one step apart, or each label's position. A mistake
        costs the distance between the labels. Labels absent from the data may be listed.
    normalize : bool, default=False
        Divide by the largest possible value, so that results lie in [0, 1].

    See Also
    --------
    sklearn_wuq.quantify : Apply a measure to a distribution.
    Entropy : The information-theoretic split, whose parts add up to the total.

    References
    ----------
    Y. Sale, V. Bengs, M. Caprio and E. Hüllermeier, "Second-Order Uncertainty Quantification:
    A Distance-Based Approach", 2024.

    Examples
    --------
    A toss-up between "low" and "high" is worse than one between neighbours:

    >>> from sklearn_wuq import Empirical
    >>> from sklearn_wuq.measures import Wasserstein
    >>> belief = Empirical([[[0.5, 0.5, 0]], [[0, 0.5, 0.5]]], classes=["high", "low", "mid"])
    >>> Wasserstein(order=["low", "mid", "high"])(belief).total
    array([1. , 0.5])
    """

    def __init__(
        self,
        *,
        cost: ArrayLike | None = None,
        order: Sequence[Any] | Mapping[Any, float] | None = None,
        normalize: bool = False,
    ) -> None:
        self.cost = cost
        self.order = order
        self.normalize = normalize

    def _formula(self, classes: np.ndarray) -> Formula:
        return self._partial_formula(classes, KINDS)

    def _partial_formula(self, classes: np.ndarray, kinds: Collection[str]) -> Formula:
        """Check the options against the classes, and choose the formula for this form of costs."""
        formula: Formula
        if self.cost is not None and self.order is not None:
            raise ValueError("Give either cost or order: an order already sets every cost.")
        if self.order is not None:
            positions, span = read_order(self.order, classes)
            formula, largest = partial(_on_a_line, positions, kinds), span / 2
        elif self.cost is not None:
            cost = read_cost(self.cost, classes)
            stakes = class_stakes(cost)
            if stakes is not None:
                formula = partial(_under_stakes, stakes, kinds)
            else:
                check_size(1, len(classes))
                formula = partial(_under_cost, cost, kinds)
            largest = largest_uncertainty(cost) if self.normalize else 1.0
        else:
            formula, largest = partial(_equal_costs, kinds), 1 - 1 / len(classes)
        if not self.normalize:
            return formula
        if largest <= 0:
            raise ValueError(
                "Cannot normalize: some label costs nothing to say whatever the truth, so every "
                "uncertainty is 0. Give mistakes a positive cost, or set normalize=False."
            )
        return lambda rows: [np.minimum(part / largest, 1) for part in formula(rows)]

    def costs(self, classes: np.ndarray) -> np.ndarray | None:
        if self.order is not None:
            positions, _ = read_order(self.order, classes)
            return np.abs(positions[:, None] - positions)
        return None if self.cost is None else read_cost(self.cost, classes)

    def _error_cost(self, classes: np.ndarray) -> float:
        """Return the cost of one error at equal costs: 1, over the largest TU if normalised."""
        return len(classes) / (len(classes) - 1) if self.normalize else 1.0


def _equal_costs(kinds: Collection[str], rows: BlockSummary) -> list[np.ndarray]:
    """Return TU, AU and EU where every error costs 1. Parts that are not among `kinds` are NaN."""
    total = 1 - rows.mean().max(axis=1)
    return [
        total,
        1 - rows.expected_max() if "aleatoric" in kinds else total * np.nan,
        rows.deviation() if "epistemic" in kinds else total * np.nan,
    ]


def _on_a_line(
    positions: np.ndarray, kinds: Collection[str], rows: BlockSummary
) -> list[np.ndarray]:
    """Return TU, AU and EU where an error costs the distance between the classes' `positions`.

    Each gap between neighbouring classes adds its length times the two-class uncertainty about
    which side of it the label is on.
    """
    order = positions.argsort(kind="stable")
    gaps = np.diff(positions[order])[:, None]
    parts = _equal_costs(kinds, rows.split(order))
    return [(gaps * part.reshape(len(gaps), -1)).sum(axis=0) for part in parts]


def _under_stakes(
    stakes: np.ndarray, kinds: Collection[str], rows: BlockSummary
) -> list[np.ndarray]:
    """Return TU, AU and EU where every error on the true class k costs `stakes[k]`."""
    losses = rows.mean() * stakes
    by_row = np.broadcast_to(stakes, losses.shape)
    return [losses.sum(axis=1) - losses.max(axis=1), *parts_under_stakes(by_row, kinds, rows)]


def _under_cost(cost: np.ndarray, kinds: Collection[str], rows: BlockSummary) -> list[np.ndarray]:
    """Return TU, AU and EU under one cost matrix (truth, label) for all rows."""
    total = np.einsum("rk,ky->ry", rows.mean(), cost).min(axis=1)
    by_row = np.broadcast_to(cost[..., None], (*cost.shape, len(total)))
    return [total, *parts_under_costs(by_row, kinds, rows)]


def read_order(order: Any, classes: np.ndarray) -> tuple[np.ndarray, float]:
    """Check the option `order`, and return each class's position and the span of all positions."""
    if isinstance(order, str | Set) or not hasattr(order, "__len__"):
        raise TypeError(
            "order must be a list of labels from lowest to highest, or a mapping from label "
            f"to position; got {order!r}."
        )
    if hasattr(order, "keys"):
        labels, positions = list(order.keys()), np.array([v for _, v in order.items()])
    else:
        labels, positions = list(order), np.arange(len(order))
    if positions.dtype.kind not in "biuf" or not np.isfinite(positions).all():
        raise ValueError(f"The positions in order must be finite numbers, got {order!r}.")
    positions = positions.astype(np.float64)
    return positions[_find_labels(classes.tolist(), labels, "order")], float(np.ptp(positions))


def read_cost(cost: Any, classes: np.ndarray) -> np.ndarray:
    """Check the option `cost`, and return it as (truth, label) in the order of `classes`."""
    matrix = np.asarray(cost, dtype=np.float64)
    if hasattr(cost, "columns") and matrix.shape[0] == matrix.shape[1]:
        if hasattr(cost, "index"):
            rows = _find_labels(classes.tolist(), list(cost.index), "the index of cost")
            columns = _find_labels(classes.tolist(), list(cost.columns), "the columns of cost")
        else:  # polars: the names are text, and the rows follow the columns.
            rows = columns = _find_labels(
                list(map(str, classes)), cost.columns, "the columns of cost"
            )
        matrix = matrix[np.ix_(rows, columns)]
    if matrix.shape != (len(classes), len(classes)):
        raise ValueError(
            f"cost has shape {matrix.shape}, but needs a row and a column for each of the classes "
            f"{classes.tolist()}. A square data frame is matched by label and may list more."
        )
    if not (np.isfinite(matrix) & (matrix >= 0)).all():
        raise ValueError("cost must be finite and non-negative. Use a large number for 'never'.")
    if matrix.diagonal().any():
        raise ValueError(
            "cost must have a zero diagonal: the right answer is free. Subtract from each row "
            "its diagonal entry."
        )
    return matrix


def _find_labels(wanted: list[Any], labels: list[Any], name: str) -> list[int]:
    """Return the position of each wanted label among `labels`, which messages call `name`."""
    place = {label: index for index, label in enumerate(labels)}
    if len(place) < len(labels):
        raise ValueError(f"A label is repeated in {name}: {labels}. List each once.")
    if missing := [label for label in wanted if label not in place]:
        raise ValueError(
            f"The classes {missing} are missing from {name}, which has {labels}. List every "
            "class; a distribution built by hand takes its labels from classes=."
        )
    return [place[label] for label in wanted]
