"""New rows and reference rows in one container, so that cells can pass between them."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline

from sklearn_wuq._fitting._nesting import is_precomputed, parts, score_columns
from sklearn_wuq._tables._frames import column_names, count_columns, is_table, is_texts
from sklearn_wuq._tables._rows import count_rows, take_rows
from sklearn_wuq._tables._stacking import gather_cells, stack_rows


def check_rows(X: Any, reference: Any) -> list[Any]:
    """Return the names of the columns, or their positions. Texts are the one column "text"."""
    for name, rows in [("X", X), ("reference", reference)]:
        if not count_rows(rows):
            raise ValueError(f"{name} has no rows. Give at least one.")
        if not (is_table(rows) or is_texts(rows)):
            raise ValueError(
                f"{name} must be a table of rows and columns, or a list of texts. Keep a single "
                "row two-dimensional, as X[[0]] and X.iloc[[0]] do. For other rows, such as dicts, "
                "pass the model's last step, and the rows as that step gets them."
            )
    if is_table(X) != is_table(reference):
        raise ValueError("X and reference must both be tables, or both be lists of texts.")
    if not is_table(X):
        return ["text"]
    names, other_names = column_names(X), column_names(reference)
    if (names is None or other_names is None) and count_columns(X) != count_columns(reference):
        raise ValueError(
            f"X has {count_columns(X)} columns and reference has {count_columns(reference)}. "
            "Give both as the model takes them, without labels."
        )
    return names or other_names or list(range(count_columns(X)))


def index_of(*containers: Any) -> Any:
    """Return the first pandas index that these have, or None. A list's `index` is a method."""
    found = (getattr(rows, "index", None) for rows in containers)
    return next((index for index in found if index is not None and not callable(index)), None)


def pool_rows(X: Any, reference: Any) -> Any:
    """Return the rows of `X` and then those of `reference`, held as `X` is."""
    return stack_rows([X, reference]) if is_table(X) else [*X, *reference]


def tied_columns(model: Any, X: Any) -> np.ndarray:
    """Return the columns that make sense only together: the scores that a model reads from X."""
    inner = list(parts(model, fitted=True))
    if any(isinstance(part, Pipeline) for part in inner):  # Its steps may have made the scores.
        return np.arange(0)
    return score_columns(next(filter(is_precomputed, inner), None), X)


def name_tied(names: list[Any], tied: np.ndarray, position: int) -> Any:
    """Return a column's name, or that of the scores if it stands for several."""
    return "(scores)" if len(tied) > 1 and position in tied else names[position]


def swap_cells(
    pool: Any, rows: np.ndarray, columns: np.ndarray, donors: np.ndarray, tied: np.ndarray
) -> Any:
    """Return these rows of the pool, with `columns[j]` of the i-th taken from `donors[i, j]`.

    The `tied` columns all follow the first of them that is among `columns`.
    """
    if (is_tied := np.isin(columns, tied)).any():
        leader = donors[:, [is_tied.argmax()] * len(tied)]
        columns, donors = np.r_[columns[~is_tied], tied], np.c_[donors[:, ~is_tied], leader]
    if not is_table(pool):
        return take_rows(pool, donors[:, 0])
    if not sparse.issparse(pool):
        index = np.repeat(rows[:, None], count_columns(pool), axis=1)
        index[:, columns] = donors
        return gather_cells(pool, index)
    # The work follows the columns that are swapped, which may be few of very many.
    kept, taken = pool[rows], gather_cells(pool[:, columns], donors)
    kept.data[np.isin(kept.indices, columns)] = 0
    positions = columns[taken.indices].astype(taken.indptr.dtype)
    return kept + type(pool)((taken.data, positions, taken.indptr), shape=kept.shape)
