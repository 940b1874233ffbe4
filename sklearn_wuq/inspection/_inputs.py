"""What the reports ask of a model, whatever its own measure is.

Reading the option `by` of a report. Unlike a rejector's, it may be the values themselves.

New rows and reference rows in one container, so that cells can pass between them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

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
from sklearn_wuq._utils.labels import chance_of_error, positions_in
from sklearn_wuq._utils.nesting import (
    check_fitted_step,
    classes_of,
    has_several_outputs,
    is_precomputed,
    last_step,
    last_step_and_features,
    nested_estimators,
    probabilities,
    score_columns,
    wrappers,
)
from sklearn_wuq._utils.segments import as_columns, as_list, find_segments, segment_columns
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.measures._base import Uncertainty
from sklearn_wuq.measures._quantify import quantify


def measured_by(measures: tuple[str, ...], model: Estimator, X: Table) -> tuple[Any, ...]:
    """Return the probabilities of the rows, and their uncertainty under each of these measures."""
    last, features = last_step_and_features(model, X)

    def batch(rows: Any) -> list[np.ndarray]:
        belief = predict_distribution(last, rows)
        return [belief.mean(), *(np.column_stack(quantify(belief, name)) for name in measures)]

    width = 100 * len(last.classes_)  # A hundred members, as in a forest.
    proba, *results = map_blocks(batch, features, values_per_row=width, block_values=BATCH_VALUES)
    return proba, *(Uncertainty(*parts.T) for parts in results)


def plain_probabilities(model: Estimator, X: Table) -> np.ndarray:
    """Return any classifier's probabilities, or the softmax of its scores."""
    if not hasattr(model, "classes_"):
        check_is_fitted(model)
        if hasattr(model, "predict_proba"):
            return np.asarray(model.predict_proba(X), dtype=float)
    if has_several_outputs(last := last_step(model)):
        raise ValueError("The model has several outputs. Pass the model of one of them.")
    check_fitted_step(last)
    has_scores = hasattr(model, "predict_proba") or hasattr(model, "decision_function")
    return probabilities(model, X) if has_scores else assess(model, X, ()).proba


class Predictions(NamedTuple):
    """The class probabilities of some rows, and the positions of the labels that they got."""

    proba: np.ndarray
    said: np.ndarray

    def error(self) -> float:
        """Return the expected share of wrong labels."""
        return float(chance_of_error(self.proba, self.said).mean())

    def predicted_shares(self) -> np.ndarray:
        """Return the share of rows that got each label."""
        return np.bincount(self.said, minlength=self.proba.shape[1]) / len(self.said)

    def confusion(self) -> np.ndarray:
        """Return the expected shares of the rows, true classes by labels."""
        sums = [np.bincount(self.said, column, self.proba.shape[1]) for column in self.proba.T]
        return np.array(sums) / len(self.said)


def predictions_of(model: Estimator, X: Table) -> Predictions:
    """Return what a model with uncertainty says of these rows, before any rejection."""
    labels, proba, *_ = assess(model, X, ("total",))
    return Predictions(proba, positions_in(classes_of(model), labels))


def novelty_of(model: Estimator, X: Table) -> tuple[np.ndarray, bool]:
    """Return the novelty score and True or, from a model that has none, its EU and False."""
    try:
        return novelty_score(model, X), True
    except (TypeError, ValueError):
        return assess(model, X, ("epistemic",)).uncertainty.epistemic, False


def count_labelled(model: Estimator) -> int | None:
    """Return the number of labelled rows that the model was audited on, if it says."""
    counts = (getattr(getattr(each, "audit_", None), "n_rows", None) for each in wrappers(model))
    return next(filter(None, counts), None)


def tally_promises(
    rejector: Estimator,
    X: Table,
    found: Any,
    wrong: np.ndarray,
    chance_of: Callable[[Any], np.ndarray],
) -> np.ndarray:
    """Return, for each line of the certificate, the numbers of rows that fail and that pass.

    `found` is the rejector's assessment of `X`, `wrong` each row's chance of a wrong label, and
    `chance_of(label)` its chance of being of that class.
    """
    given = rejector.read_segments(X), found.labels, rejector.accept(X, found), wrong, chance_of
    pairs = ((counted * 1.0, fails) for counted, fails in rejector.certificate_.observe(*given))
    return np.array([[counted @ fails, counted @ (1 - fails)] for counted, fails in pairs])


def named_columns(by: Any, n_rows: int) -> list[Any]:
    """Return the columns of X that `by` names, if it names any."""
    keys = as_list(by)
    return keys if are_column_keys(keys) and (len(keys) < n_rows or len(keys) == 1) else []


def segments_of(X: Table, by: Any) -> tuple[list[Any], np.ndarray]:
    """Return the distinct segments, and the position of each row's among them."""
    n_rows = count_rows(X)
    is_from_X = named_columns(by, n_rows) or callable(by)
    return find_segments(segment_columns(X, by) if is_from_X else as_columns(by), n_rows)


def check_rows(X: Table, reference: Any) -> list[Any]:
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


def pool_rows(X: Table, reference: Any) -> Any:
    """Return the rows of `X` and then those of `reference`, held as `X` is."""
    return stack_rows([X, reference]) if is_table(X) else [*X, *reference]


def tied_columns(model: Estimator, X: Table) -> np.ndarray:
    """Return the columns that make sense only together: the scores that a model reads from X."""
    inner = list(nested_estimators(model, fitted=True))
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
