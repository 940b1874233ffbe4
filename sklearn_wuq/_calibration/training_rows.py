"""Whether a fitted model has seen some rows: the one place that answers this.

Recognising the rows that a model was fitted on by their hashes.

Finding the rows of one table in another, also if one of the two was rounded since.

The test of `RowRecord` allows for rows that recur by chance. So it stays valid when both tables
are made coarser in the same way, which can only cost it power.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import binom
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.neural_network import MLPClassifier

from sklearn_wuq._calibration.membership_test import has_memorised
from sklearn_wuq._utils.boosters import LIBRARIES, model_behind
from sklearn_wuq._utils.containers import as_table, column_at, column_names, count_columns, is_table
from sklearn_wuq._utils.hashing import hash_cells, hash_rows, tally_hashes
from sklearn_wuq._utils.hidden_columns import ColumnHider
from sklearn_wuq._utils.nesting import (
    OUTPUTS,
    contains_frozen,
    defined_in,
    is_precomputed,
    is_trained_elsewhere,
    is_wrapper,
    last_step,
    nested_estimators,
    stored_score_columns,
    transform,
    unwrap,
)
from sklearn_wuq._utils.splitting import Sample
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq._utils.values import is_plain, to_numbers

# This bounds a stored record at about 100 kB. Of more rows, it keeps those with the smallest
# hashes: a random sample that is the same whichever rows are looked up.
MOST_HASHES = 8192
# Where a record is a sample, so many rows must fall within it to show that the others are new too.
FEWEST_CHECKED = 30
#: The chance with which one test for training rows may mistake new rows for them.
FALSE_ALARMS = 1e-3

# Hashes compare numbers in single precision, which holds no more digits than this.
MOST_DIGITS = 6
# So many cells show to how many digits a column was rounded.
ENOUGH_CELLS = 200
# An odd number, by which a row's hash is multiplied before the next cell's is added.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def were_seen(
    seen: bool | str, model: Estimator, sample: Sample, training: Sample | None
) -> bool | None:
    """Tell whether a model was trained on the sample: as stated, or as `has_seen` finds."""
    if not isinstance(seen, str):
        return bool(seen)
    return was_trained_on(
        model, sample.X, sample.y, sample.rng, None if training is None else training.X
    )


def was_trained_on(
    model: Estimator, X: Table, y: np.ndarray, rng: np.random.RandomState, X_train: Table = None
) -> bool | None:
    """Tell whether a fitted model, or a frozen one inside it, was fitted on some of these rows.

    False means that neither a record of its rows nor the test of the model finds them, and None
    that there is only the test, which found no sign. `X_train` holds the frozen model's own
    training rows, if the user gave them.

    A record alone cannot clear rows: they may have been changed since, or be missing from it.
    """
    preprocessing, last = unwrap(model)
    if X_train is not None:
        found = share_rows(X_train, X, ignored=stored_score_columns(model, X))
        return found or was_trained_on(model, X, y, rng) or found
    if not is_wrapper(last):
        can_predict = hasattr(last, "predict_proba") or hasattr(last, "decision_function")
        # Stored scores are no answer to a made-up row.
        can_ask = can_predict and not any(
            map(is_precomputed, nested_estimators(model, fitted=True))
        )
        return (can_ask and has_memorised(model, X, y, rng)) or None
    features, record = transform(preprocessing, X), getattr(last, "_row_record", None)
    if record is None:
        return was_trained_on(last.estimator_, features, y, rng)
    if (found := record.holds(features)) or (
        inner := was_trained_on(last.estimator_, features, y, rng)
    ):
        return True
    return found if inner is False or _is_whole_story(model) else None


def is_opaque(model: Estimator) -> bool:
    """Tell whether a fitted model is of a kind whose training rows the test often misses.

    A network can overfit without a peak at each row, and a function may hide any model.
    """
    last = last_step(model)
    if is_wrapper(last):
        has_record = getattr(last, "_row_record", None) is not None and _is_whole_story(model)
        return not has_record and is_opaque(last.estimator_)
    return any(map(_is_opaque_part, nested_estimators(last, fitted=True)))


def _is_opaque_part(part: Any) -> bool:
    if is_trained_elsewhere(part):
        inner = model_behind(part)
        if hasattr(inner, "fit"):
            return inner is part or is_opaque(inner)
        return type(inner).__module__.split(".")[0] not in LIBRARIES
    if isinstance(part, MLPClassifier | GaussianProcessClassifier):
        return True
    libraries = {defined_in(part, method).split(".")[0] for method in OUTPUTS}
    return not libraries <= {"", "imblearn", "sklearn", "sklearn_wuq", *LIBRARIES}


def _is_whole_story(model: Estimator) -> bool:
    """Tell whether the record of our own estimator, at the end of `model`, is of all its rows.

    Steps in front may have shown it the same rows with other values, as TargetEncoder does.
    """
    preprocessing, last = unwrap(model)
    are_unchanged = all(isinstance(step, ColumnHider) for step in preprocessing)
    return are_unchanged and not contains_frozen(last.estimator)


@stored
@dataclass
class RowRecord:
    """The sorted hashes of some distinct rows, and how often each of them occurred."""

    hashes: np.ndarray
    counts: np.ndarray
    #: False if the rows with larger hashes than these were left out.
    is_complete: bool
    #: The names of the columns, if the rows were a frame.
    names: list[Any] | None

    def holds(self, X: Table) -> bool | None:
        """Return True if more rows are on record than chance explains, and False if none is.

        If `X` and the record are independent draws from one population, each occurrence of a row
        fell to one or the other at random. That gives every row a known chance to be in both,
        however popular it is. The answer is None where this explains the rows that are.
        """
        hashes = hash_rows(X, 0, names=self.names)
        checked = hashes if self.is_complete else hashes[hashes <= self.hashes[-1]]
        n_shared = np.count_nonzero(np.isin(self.hashes, checked))
        if not n_shared:
            return False if self.is_complete or len(checked) >= FEWEST_CHECKED else None
        given, _, counts = tally_hashes(checked)
        _, row = np.unique(np.r_[self.hashes, given], return_inverse=True)
        totals = np.bincount(row, np.r_[self.counts, counts])
        repeated, share = totals[totals > 1], counts.sum() / totals.sum()
        chances = 1 - share**repeated - (1 - share) ** repeated
        # Unequal chances only make the tail thinner than the binomial's (Hoeffding, 1956).
        return bool(binom.sf(n_shared - 1, len(chances), chances.mean()) < FALSE_ALARMS) or None


def record_rows(
    X: Table, weights: np.ndarray | None = None, *, most: int | None = MOST_HASHES
) -> RowRecord:
    """Record the rows that have weight: `most` distinct ones, or all of them for None."""
    hashes = hash_rows(X, 0)
    hashes, _, counts = tally_hashes(hashes if weights is None else hashes[weights > 0])
    kept = hashes[:most].copy()
    return RowRecord(kept, counts[:most].copy(), len(kept) == len(hashes), column_names(X))


def share_rows(known: Any, X: Table, ignored: np.ndarray) -> bool | None:
    """Tell, as `RowRecord.holds` does, whether rows of `X` are among the `known` ones.

    Both have the same columns. Those at the positions `ignored` are no part of a row's identity,
    unless there are no others.
    """
    if not (is_table(known) and is_table(X)):
        return record_rows(known, most=None).holds(X)
    tables = as_table(known), as_table(X)
    columns = np.arange(count_columns(X))
    columns = np.setdiff1d(columns, ignored) if len(ignored) < len(columns) else columns
    if any(map(sparse.issparse, tables)):
        first, second = (sparse.csr_array(table, dtype=float)[:, columns] for table in tables)
        first.data, second.data = _equally_rounded(first.data, second.data)
        return record_rows(first, most=None).holds(second)
    keys = [np.zeros(table.shape[0], dtype=np.uint64) for table in tables]
    for position in columns.tolist():
        pair = _equally_rounded(*(column_at(table, position) for table in tables))
        keys = [key * _MULTIPLIER + hash_cells(each) for key, each in zip(keys, pair, strict=True)]
    return record_rows(keys[0], most=None).holds(keys[1])


def _equally_rounded(*columns: np.ndarray) -> list[np.ndarray]:
    """Round two columns of numbers as the coarser one is: to decimals or to significant digits."""
    if not all(column.dtype.kind not in "mM" and is_plain(column) for column in columns):
        return list(columns)
    numbers = [to_numbers(column) for column in columns]
    # Both ways describe a rounded column. The one that was used merges the most values.
    found = [_round_both(numbers, rounded) for rounded in (np.round, _to_significant)]
    pairs = [pair for pair in found if pair is not None]
    return min(pairs, key=lambda pair: len(np.unique(np.concatenate(pair))), default=list(columns))


def _round_both(numbers: list[np.ndarray], rounded: Any) -> list[np.ndarray] | None:
    """Round to the fewest digits that leave just one of two columns as it is, if there are any."""
    samples = [each[np.isfinite(each) & (each != 0)] for each in numbers]
    samples = [each[:: 1 + len(each) // ENOUGH_CELLS] for each in samples]
    for digits in range(MOST_DIGITS + 1):
        first, second = (
            (np.abs(rounded(each, digits) - each) <= 1e-7 * np.abs(each)).all() for each in samples
        )
        if first or second:
            return None if first and second else [rounded(each, digits) for each in numbers]
    return None


def _to_significant(numbers: np.ndarray, digits: int) -> np.ndarray:
    """Keep the leading digit of each number, and so many more."""
    sizes = np.where(np.isfinite(numbers) & (numbers != 0), np.abs(numbers), 1)
    units = 10 ** np.floor(np.log10(sizes)).clip(-300)
    return np.asarray(np.round(numbers / units, digits) * units)
