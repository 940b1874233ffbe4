"""Reading a user's order or cost matrix, matched to the classes by label."""

from collections.abc import Set
from typing import Any

import numpy as np


def read_order(order: Any, classes: np.ndarray) -> tuple[np.ndarray, float]:
    """Return each class's position, and the distance between the two ends of the order."""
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
    return positions[_find(classes.tolist(), labels, "order")], float(np.ptp(positions))


def read_cost(cost: Any, classes: np.ndarray) -> np.ndarray:
    """Return the cost of saying each class (column) for each true class (row)."""
    matrix = np.asarray(cost, dtype=np.float64)
    if hasattr(cost, "columns") and matrix.shape[0] == matrix.shape[1]:
        if hasattr(cost, "index"):
            rows = _find(classes.tolist(), list(cost.index), "the index of cost")
            columns = _find(classes.tolist(), list(cost.columns), "the columns of cost")
        else:  # polars: the names are text, and the rows follow the columns.
            rows = columns = _find(list(map(str, classes)), cost.columns, "the columns of cost")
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


def _find(wanted: list[Any], labels: list[Any], name: str) -> list[int]:
    place = {label: index for index, label in enumerate(labels)}
    if len(place) < len(labels):
        raise ValueError(f"A label is repeated in {name}: {labels}. List each once.")
    if missing := [label for label in wanted if label not in place]:
        raise ValueError(
            f"The classes {missing} are missing from {name}, which has {labels}. List every "
            "class; a distribution built by hand takes its labels from classes=."
        )
    return [place[label] for label in wanted]
