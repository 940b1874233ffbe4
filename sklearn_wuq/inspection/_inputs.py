"""How the inspection functions read their arguments: the model, the option `by`, and the rows.

The file holds no statistical method. Its three parts are shared by several reports:

1. Asking a model for probabilities, uncertainty and novelty, through public methods only.
2. Reading the segments that `by` stands for.
3. Stacking new rows and reference rows in one container, called the pool, so that cells can be
   copied between them and the model still gets the type of table that it expects.
"""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sklearn_wuq._estimators.functions import assess, novelty_score, predict_distribution
from sklearn_wuq._utils.blocks import BATCH_VALUES, map_blocks
from sklearn_wuq._utils.containers import (
    are_column_keys,
    column_names,
    count_columns,
    count_rows,
    is_table,
    is_texts,
    take_rows,
)
from sklearn_wuq._utils.editing import gather_cells, stack_rows
from sklearn_wuq._utils.nesting import (
    check_fitted_step,
    class_probabilities,
    has_several_outputs,
    is_precomputed,
    last_step,
    last_step_and_features,
    nested_estimators,
    score_columns,
)
from sklearn_wuq._utils.segments import as_columns, as_list, find_segments, segment_columns
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.measures._base import Uncertainty
from sklearn_wuq.measures._quantify import quantify


def probabilities_and_uncertainty(
    model: Estimator, X: Table, measures: tuple[str, ...]
) -> tuple[np.ndarray, list[Uncertainty]]:
    """Return the (row, class) probabilities, and the uncertainty under each of the named measures.

    The model's own measure plays no part. The rows are predicted in blocks, to bound the memory.
    """
    last, features = last_step_and_features(model, X)

    def predict_block(rows: Table) -> list[np.ndarray]:
        distribution = predict_distribution(last, rows)
        by_measure = (np.column_stack(quantify(distribution, name)) for name in measures)
        return [distribution.mean(), *by_measure]

    values_per_row = 100 * len(last.classes_)  # Allow for a hundred members, as in a forest.
    proba, *by_measure = map_blocks(
        predict_block, features, values_per_row=values_per_row, block_values=BATCH_VALUES
    )
    return proba, [Uncertainty(*kinds.T) for kinds in by_measure]


def plain_probabilities(model: Estimator, X: Table) -> np.ndarray:
    """Return the (row, class) probabilities of any fitted classifier.

    They come from `predict_proba`, or else the softmax of `decision_function`, or else the mean of
    `predict_distribution`.
    """
    if not hasattr(model, "classes_"):
        check_is_fitted(model)
        if hasattr(model, "predict_proba"):
            return np.asarray(model.predict_proba(X), dtype=float)
    last = last_step(model)
    if has_several_outputs(last):
        raise ValueError("The model has several outputs. Pass the model of one of them.")
    check_fitted_step(last)
    has_scores = hasattr(model, "predict_proba") or hasattr(model, "decision_function")
    return class_probabilities(model, X) if has_scores else assess(model, X, ()).proba


def novelty_of(model: Estimator, X: Table) -> tuple[np.ndarray, bool]:
    """Return how unfamiliar each row is, and whether that is the model's novelty score.

    A novelty score is spread evenly from 0 to 1 on ordinary new rows. For a model without one,
    epistemic uncertainty stands in, which has no such scale.
    """
    try:
        return novelty_score(model, X), True
    except (TypeError, ValueError):
        return assess(model, X, ("epistemic",)).uncertainty.epistemic, False


def named_columns(by: Any, n_rows: int) -> list[Any]:
    """Return the columns of X that `by` names, or an empty list if it is values or a function.

    Unlike a rejector's `by`, a report's may be the values themselves. So a list of several strings
    or integers names columns only if it is shorter than X.
    """
    keys = as_list(by)
    return keys if are_column_keys(keys) and (len(keys) < n_rows or len(keys) == 1) else []


def segments_of(X: Table, by: Any) -> tuple[list[Any], np.ndarray]:
    """Return the distinct segments, and the position of each row's segment among them."""
    n_rows = count_rows(X)
    is_from_X = named_columns(by, n_rows) or callable(by)
    return find_segments(segment_columns(X, by) if is_from_X else as_columns(by), n_rows)


def check_comparable(X: Table, reference: Table) -> list[Any]:
    """Check that `X` and `reference` hold the same kind of rows, and return their columns' names.

    Columns without names go by their positions. A list of texts is the one column "text".
    """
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


def pandas_index(*containers: Any) -> Any:
    """Return the index of the first of these that is a pandas object, or None."""
    indexes = (getattr(rows, "index", None) for rows in containers)
    # A list has an `index` too, but that is a method.
    return next((index for index in indexes if index is not None and not callable(index)), None)


def pool_rows(X: Table, reference: Table) -> Table:
    """Return the rows of `X` and then those of `reference`, in a container like that of `X`."""
    return stack_rows([X, reference]) if is_table(X) else [*X, *reference]


def tied_columns(model: Estimator, X: Table) -> np.ndarray:
    """Return the positions of the columns that must always be copied together.

    These are the scores that a `PrecomputedClassifier` reads from X. A mix of two rows' scores
    would be no valid prediction. Other models have no tied columns.
    """
    parts = list(nested_estimators(model, fitted=True))
    if any(isinstance(part, Pipeline) for part in parts):  # Its steps may have made the scores.
        return np.arange(0)
    return score_columns(next(filter(is_precomputed, parts), None), X)


def reported_name(names: list[Any], tied: np.ndarray, position: int) -> Any:
    """Return a column's name, or "(scores)" if it stands for several tied columns."""
    return "(scores)" if len(tied) > 1 and position in tied else names[position]


def swap_cells(
    pool: Table, rows: np.ndarray, columns: np.ndarray, donors: np.ndarray, tied: np.ndarray
) -> Table:
    """Return some rows of the pool, with the cells of some columns copied from other rows.

    `donors` has shape (len(rows), len(columns)): `rows[i]` gets its cell of `columns[j]` from the
    pool's row `donors[i, j]`. The `tied` columns all follow the first of them in `columns`.
    """
    is_tied = np.isin(columns, tied)
    if is_tied.any():
        tied_donors = donors[:, [is_tied.argmax()] * len(tied)]
        columns = np.r_[columns[~is_tied], tied]
        donors = np.c_[donors[:, ~is_tied], tied_donors]
    if not is_table(pool):  # A text is a single cell.
        return take_rows(pool, donors[:, 0])
    if not sparse.issparse(pool):
        source_rows = np.repeat(rows[:, None], count_columns(pool), axis=1)
        source_rows[:, columns] = donors
        return gather_cells(pool, source_rows)

    # A sparse table may have very many columns, so only the swapped ones are gathered. They are
    # zeroed in the rows, and the donors' cells are added in their place.
    kept = pool[rows]
    copied = gather_cells(pool[:, columns], donors)
    kept.data[np.isin(kept.indices, columns)] = 0
    positions = columns[copied.indices].astype(copied.indptr.dtype)
    return kept + type(pool)((copied.data, positions, copied.indptr), shape=kept.shape)
