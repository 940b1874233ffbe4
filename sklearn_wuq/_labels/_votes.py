"""Several labels for each row, given as counts."""

from typing import Any

import numpy as np

from sklearn_wuq._tables._frames import column_names
from sklearn_wuq._tables._values import to_text


def read_votes(
    votes: Any, n_rows: int, classes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the counts as (row, class), and the classes of their columns.

    A frame's columns are named by class, and an array's follow `classes`. Where the model has no
    classes yet, they are the sorted names of the columns, or their positions.
    """
    counts, names = np.asarray(votes), column_names(votes)
    if counts.ndim != 2 or len(counts) != n_rows or counts.shape[1] < 2:
        raise ValueError(
            f"votes has shape {counts.shape}; give a row of counts for each of the {n_rows} rows, "
            "with a column for each class. pandas.crosstab makes that from a list of votes."
        )
    counts = counts.astype(np.float64)
    if not (np.isfinite(counts) & (counts >= 0) & (counts == counts.round())).all():
        raise ValueError(
            "votes must hold counts: whole numbers from 0 up, with no NaN. Multiply shares by each "
            "row's number of votes, which says how far they can be trusted."
        )
    if not counts.any(axis=1).all():
        raise ValueError(f"Row {counts.any(axis=1).argmin()} has no votes. Drop such rows.")
    if classes is None:
        classes = np.arange(counts.shape[1]) if names is None else np.unique(names)
    wanted = [to_text(label) for label in classes]
    given = wanted if names is None else [to_text(name) for name in names]
    if counts.shape[1] != len(wanted) or set(given) != set(wanted):
        raise ValueError(
            f"votes has the columns {names or counts.shape[1]}, but the classes are "
            f"{classes.tolist()}. Give one column for each class, under its label."
        )
    return counts[:, [given.index(label) for label in wanted]], classes
