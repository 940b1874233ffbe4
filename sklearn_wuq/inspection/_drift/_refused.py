"""Setting aside the rows of a batch on which the model raises an error."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sklearn_wuq._fitting._blocks import by_halves
from sklearn_wuq._tables._rows import count_rows, take_rows
from sklearn_wuq.inspection._pool import pool_rows

# Each row that a model refuses takes several calls to find, so the search stops at this many.
MOST_REFUSED = 200


def without_refused(
    ask: Callable[[Any], Any], X: Any, reference: Any, rng: np.random.RandomState
) -> tuple[Any, float]:
    """Return the rows on which `ask` raises no error, and the share of the others.

    Rows are halved until each part passes or is one row. Where many fail, only a sample is tried.
    """

    def held_like_reference(rows: np.ndarray) -> Any:  # XGBoost refuses even an unused category.
        return take_rows(
            pool_rows(take_rows(reference, slice(1)), take_rows(X, rows)), slice(1, None)
        )

    def answer(rows: np.ndarray) -> Any:
        try:
            return ask(held_like_reference(rows))
        except Exception:  # Libraries have errors of their own for a cell that they cannot read.
            return None

    taken: list[int] = []
    n_refused = 0
    for rows, found in by_halves(answer, rng.permutation(count_rows(X))):
        if found is not None:
            taken.extend(rows)
        elif (n_refused := n_refused + 1) == MOST_REFUSED:
            break
    kept = held_like_reference(np.sort(taken)) if taken else None
    return kept, n_refused / (n_refused + len(taken))
