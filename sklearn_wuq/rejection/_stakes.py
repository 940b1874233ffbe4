"""Costs that differ from row to row: each row's stakes multiply the rows of one cost matrix."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_wuq._fitting._blocks import BATCH_VALUES, map_blocks
from sklearn_wuq._tables._frames import are_column_keys, get_column, stable_key
from sklearn_wuq._tables._rows import count_rows, take_rows
from sklearn_wuq._tables._values import to_numbers
from sklearn_wuq.estimators._functions import assess, predict_distribution
from sklearn_wuq.measures._assessment import Assessment, cheapest, label_costs
from sklearn_wuq.measures._quantify import MeasureLike, resolve_measure
from sklearn_wuq.measures._transport import parts_under_costs
from sklearn_wuq.measures._uncertainty import Uncertainty
from sklearn_wuq.measures._wasserstein import Wasserstein


@dataclass
class Stakes:
    """The columns that say what is at stake in each row."""

    classes: np.ndarray
    #: For each true class, the name or position of its column; None where the stake is 1.
    keys: list[Any]
    #: The cost of each (truth, label) at a stake of 1.
    cost: np.ndarray

    def read(self, X: Any) -> np.ndarray:
        """Return the stakes as (row, true class)."""
        columns = {key: read_stake(X, key) for key in set(self.keys) - {None}}
        return np.column_stack([columns.get(key, np.ones(count_rows(X))) for key in self.keys])

    def assess(self, model: Any, X: Any, kinds: Collection[str]) -> Assessment:
        """Return each row's cheapest label, and its Wasserstein uncertainty under its own costs."""
        stakes = self.read(X)
        if len(set(self.keys)) == 1:
            # One stake for all classes scales the model's own figures.
            _, proba, (_, *parts), _ = assess(model, X, kinds)
            parts = [part * stakes[:, 0] for part in parts]
        else:
            proba, *parts = self._in_batches(model, X, stakes, kinds)
        chosen = cheapest(proba * stakes, self.cost)
        total = np.einsum("rk,rk,kr->r", proba, stakes, self.cost[:, chosen])
        uncertainty = Uncertainty(total, *(part.clip(0, total) for part in parts))
        return Assessment(self.classes[chosen], proba, uncertainty, total)

    def _in_batches(self, model: Any, X: Any, stakes: np.ndarray, kinds: Collection[str]) -> Any:
        def batch(rows: np.ndarray) -> Any:
            span = slice(rows[0], rows[-1] + 1)
            belief, own = predict_distribution(model, take_rows(X, span)), stakes[span]

            def block(part: np.ndarray) -> list[np.ndarray]:
                summary, costs = (
                    belief[part]._summary(),
                    own[part].T[:, None] * self.cost[..., None],
                )
                return [summary.mean(), *parts_under_costs(costs, kinds, summary)]

            return map_blocks(block, rows - rows[0], values_per_row=belief._values_per_row)

        rows, width = np.arange(len(stakes)), 64 * len(self.classes)
        return map_blocks(batch, rows, values_per_row=width, block_values=BATCH_VALUES)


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


def read_stake(X: Any, key: Any) -> np.ndarray:
    """Return one column of stakes."""
    values = to_numbers(column := get_column(X, key))
    if (is_bad := ~((values >= 0) & (values < np.inf))).any():
        raise ValueError(
            f"The stakes in column {key!r} must be finite numbers from 0 up, but row "
            f"{is_bad.argmax()} has {column[is_bad.argmax()]}. Put in what an error would cost."
        )
    return values


def find_stakes(stakes: Any, X: Any, classes: np.ndarray, measure: MeasureLike) -> Stakes:
    """Match the option `stakes` to the columns of X and to a model's classes and measure."""
    resolved, labels = resolve_measure(measure), classes.tolist()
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
