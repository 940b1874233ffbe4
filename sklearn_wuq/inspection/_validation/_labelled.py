"""The labelled rows of a validation report, with the weights that their sampling gives them."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sklearn_wuq._labels._comparing import chance_of_error, positions_in


class LabelledRows(NamedTuple):
    """What is true of each row, and how many rows of the population it stands for."""

    #: The classes of all models that are judged.
    classes: np.ndarray
    #: Each row's share of labels in each class. What it lacks of 1 is in none of them.
    shares: np.ndarray
    #: The number of labels that each row has.
    n_votes: np.ndarray
    #: One over each row's chance of a label.
    weights: np.ndarray
    #: A number for each row, shared by rows that depend on each other. None if none do.
    group: np.ndarray | None = None

    def wrong(self, labels: Any) -> np.ndarray:
        """Return the share of each row's labels that differ from the predicted one."""
        return chance_of_error(self.shares, positions_in(self.classes, labels))


def sum_squares(
    values: np.ndarray, cells: np.ndarray, n_cells: int, group: np.ndarray | None
) -> np.ndarray:
    """Return the sum of squares in each cell, where a group's rows in it are one observation."""
    if group is None:
        return np.bincount(cells, values**2, n_cells)
    totals = sparse.csr_array((values, (cells, group)), shape=(n_cells, group.max() + 1))
    return np.asarray(totals.power(2).sum(axis=1))
