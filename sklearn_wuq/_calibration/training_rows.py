"""Deciding whether a fitted model was trained on some rows: hash lookup with a binomial test.

A model's predictions for its own training rows are too good, so calibrating on them would make it
overconfident. `were_seen` is the one place that decides whether given rows are such rows. Unless
the user says, it has three sources of evidence:

- the training rows themselves, if they are given as `X_train`;
- the `RowRecord` of hashes that this package's estimators keep of their training rows;
- membership inference on the model (`membership_test.py`).

An equal row proves nothing by itself, since discrete rows recur by chance. So `RowRecord.holds`
tests the number of shared rows against the null hypothesis that both tables are independent samples
of one population. That test stays valid if both tables are made coarser in the same way, which can
only cost it power. So rows are also found in `X_train` if one of the two was rounded since.

A verdict has three values: True for training rows, False for rows that a record shows to be new,
and None if there is no evidence either way.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import binom
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.neural_network import MLPClassifier

from sklearn_wuq._calibration.membership_test import has_memorised
from sklearn_wuq._utils.boosters import BOOSTER_LIBRARIES, model_behind
from sklearn_wuq._utils.containers import as_table, column_at, column_names, count_columns, is_table
from sklearn_wuq._utils.hashing import hash_cells, hash_rows, tally_hashes
from sklearn_wuq._utils.hidden_columns import ColumnHider
from sklearn_wuq._utils.nesting import (
    OUTPUT_METHODS,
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

# The most hashes in a stored record, which bounds it at about 100 kB.
MOST_HASHES = 8192
# If a record is only a sample, at least this many of the given rows must fall within its range of
# hashes, all without a match, to show that the others are new too.
FEWEST_CHECKED = 30
# The significance level of the binomial test: its chance of taking new rows for training rows.
SIGNIFICANCE_LEVEL = 1e-3

# The most digits of rounding that are looked for. Hashes compare numbers in single precision, which
# holds no more.
MOST_DIGITS = 6
# The number of cells that are read to see how a column was rounded. Unrounded numbers give
# themselves away in far fewer.
CELLS_TO_DETECT_ROUNDING = 200
# A row's hash is multiplied by this before the next cell's is added. It is odd, so no bit is lost.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@stored
@dataclass
class RowRecord:
    """The hashes of a table's distinct rows, and how often each of those occurred.

    Of many rows it is a bottom-k sketch, which keeps only the smallest hashes. That is a random
    sample of the rows, and any other table can be sampled by the same rule.
    """

    #: Sorted.
    hashes: np.ndarray
    counts: np.ndarray
    #: False if the rows with larger hashes than these were left out.
    is_complete: bool
    #: The names of the columns, if the rows were a frame.
    names: list[Any] | None

    def holds(self, X: Table) -> bool | None:
        """Return True if more rows of `X` are on record than chance explains, and False if none is.

        The answer is None if chance explains the matches, or if too few rows could be checked.

        If `X` and the record are independent samples of one population, each occurrence of a row
        fell to `X` with the same chance s. A row that occurs t times in all is then in both with
        the chance 1 - s^t - (1 - s)^t, however popular it is in the population.
        """
        hashes = hash_rows(X, 0, names=self.names)
        checked = hashes if self.is_complete else hashes[hashes <= self.hashes[-1]]
        n_shared = np.count_nonzero(np.isin(self.hashes, checked))
        if not n_shared:
            return False if self.is_complete or len(checked) >= FEWEST_CHECKED else None

        # Pool the two tables, and count the occurrences of each distinct row.
        given_hashes, _, given_counts = tally_hashes(checked)
        _, row = np.unique(np.r_[self.hashes, given_hashes], return_inverse=True)
        totals = np.bincount(row, np.r_[self.counts, given_counts])
        share = given_counts.sum() / totals.sum()
        repeated = totals[totals > 1]
        chances = 1 - share**repeated - (1 - share) ** repeated
        # Unequal chances only make the tail thinner than the binomial's (Hoeffding, 1956).
        p_value = binom.sf(n_shared - 1, len(chances), chances.mean())
        return True if p_value < SIGNIFICANCE_LEVEL else None


def were_seen(
    seen: bool | str, model: Estimator, sample: Sample, training: Sample | None
) -> bool | None:
    """Resolve the parameter `seen`: take a bool as it is, and for "auto" ask `was_trained_on`."""
    if not isinstance(seen, str):
        return bool(seen)
    X_train = None if training is None else training.X
    return was_trained_on(model, sample.X, sample.y, sample.rng, X_train)


def was_trained_on(
    model: Estimator, X: Table, y: np.ndarray, rng: np.random.RandomState, X_train: Table = None
) -> bool | None:
    """Tell whether a fitted model, or a frozen one inside it, was fitted on some of these rows.

    False means that neither a record of its rows nor the membership test finds them. None means
    that the test found no sign, and that no record settles the question. `X_train` holds the frozen
    model's own training rows, if the user gave them.

    The test runs even where a record has no match, since the rows may have been changed after
    training, or be missing from the record.
    """
    preprocessing, last = unwrap(model)
    if X_train is not None:
        in_training = _shares_rows(X_train, X, ignored=stored_score_columns(model, X))
        return True if in_training or was_trained_on(model, X, y, rng) else in_training

    # A model from elsewhere has no record. Stored scores cannot even answer a made-up row.
    if not is_wrapper(last):
        can_predict = hasattr(last, "predict_proba") or hasattr(last, "decision_function")
        if not can_predict or any(map(is_precomputed, nested_estimators(model, fitted=True))):
            return None
        return True if has_memorised(model, X, y, rng) else None

    # One of our own wrappers: look in its record, and then ask the model inside it.
    features = transform(preprocessing, X)
    record = getattr(last, "_row_record", None)
    if record is None:
        return was_trained_on(last.estimator_, features, y, rng)
    if on_record := record.holds(features):
        return True
    if inner_verdict := was_trained_on(last.estimator_, features, y, rng):
        return True
    return on_record if inner_verdict is False or _record_covers_model(model) else None


def _record_covers_model(model: Estimator) -> bool:
    """Tell whether the record of the wrapper at the end of `model` would show any training row.

    It would not if a frozen model inside had other rows, or if steps in front may have shown the
    wrapper the same rows with other values, as TargetEncoder does.
    """
    preprocessing, last = unwrap(model)
    are_unchanged = all(isinstance(step, ColumnHider) for step in preprocessing)
    return are_unchanged and not contains_frozen(last.estimator)


def record_rows(
    X: Table, weights: np.ndarray | None = None, *, most: int | None = MOST_HASHES
) -> RowRecord:
    """Record the rows that have weight: at `most` so many distinct ones, or all for None."""
    hashes = hash_rows(X, 0)
    hashes, _, counts = tally_hashes(hashes if weights is None else hashes[weights > 0])
    kept = hashes[:most].copy()
    return RowRecord(kept, counts[:most].copy(), len(kept) == len(hashes), column_names(X))


def _shares_rows(X_train: Table, X: Table, ignored: np.ndarray) -> bool | None:
    """Tell, as `RowRecord.holds` does, whether rows of `X` are in `X_train`, up to rounding.

    Both have the same columns. Those at the positions `ignored` are no part of a row's identity,
    unless there are no others.
    """
    if not (is_table(X_train) and is_table(X)):
        return record_rows(X_train, most=None).holds(X)
    tables = as_table(X_train), as_table(X)
    columns = np.arange(count_columns(X))
    if len(ignored) < len(columns):
        columns = np.setdiff1d(columns, ignored)

    # The stored values of a sparse matrix are rounded together, as if they were one column.
    if any(map(sparse.issparse, tables)):
        training, given = (sparse.csr_array(table, dtype=float)[:, columns] for table in tables)
        training.data, given.data = _equally_rounded(training.data, given.data)
        return record_rows(training, most=None).holds(given)

    # Otherwise each row's key is built up a column at a time.
    keys = [np.zeros(table.shape[0], dtype=np.uint64) for table in tables]
    for position in columns.tolist():
        pair = _equally_rounded(*(column_at(table, position) for table in tables))
        keys = [
            key * HASH_MULTIPLIER + hash_cells(cells) for key, cells in zip(keys, pair, strict=True)
        ]
    return record_rows(keys[0], most=None).holds(keys[1])


def _equally_rounded(*columns: np.ndarray) -> list[np.ndarray]:
    """Round two columns of numbers as the coarser one is: to decimals or to significant digits.

    Columns of any other kind, and columns that are equally fine, are returned as they are.
    """
    if not all(column.dtype.kind not in "mM" and is_plain(column) for column in columns):
        return list(columns)
    numbers = [to_numbers(column) for column in columns]
    # Both ways can describe a rounded column. The one that was really used merges the most values.
    attempts = [_round_both(numbers, rounding) for rounding in (np.round, _round_significant)]
    pairs = [pair for pair in attempts if pair is not None]
    return min(pairs, key=lambda pair: len(np.unique(np.concatenate(pair))), default=list(columns))


def _round_both(
    numbers: list[np.ndarray], rounding: Callable[[np.ndarray, int], np.ndarray]
) -> list[np.ndarray] | None:
    """Round two columns to the fewest digits that leave one of them unchanged.

    The result is None if there are no such digits, or if they leave both unchanged.
    """
    samples = [each[np.isfinite(each) & (each != 0)] for each in numbers]
    samples = [each[:: 1 + len(each) // CELLS_TO_DETECT_ROUNDING] for each in samples]
    for digits in range(MOST_DIGITS + 1):
        are_unchanged = [
            (np.abs(rounding(each, digits) - each) <= 1e-7 * np.abs(each)).all() for each in samples
        ]
        if any(are_unchanged):
            return None if all(are_unchanged) else [rounding(each, digits) for each in numbers]
    return None


def _round_significant(numbers: np.ndarray, digits: int) -> np.ndarray:
    """Keep the leading digit of each number, and so many more."""
    magnitudes = np.where(np.isfinite(numbers) & (numbers != 0), np.abs(numbers), 1)
    units = 10 ** np.floor(np.log10(magnitudes)).clip(-300)
    return np.asarray(np.round(numbers / units, digits) * units)


def is_opaque(model: Estimator) -> bool:
    """Tell whether a fitted model is of a kind whose training rows `was_trained_on` often misses.

    A neural network or a Gaussian process can overfit without a peak at each training row. A
    function, or a class from an unknown library, may hide any model.
    """
    last = last_step(model)
    if is_wrapper(last):
        has_record = getattr(last, "_row_record", None) is not None and _record_covers_model(model)
        return not has_record and is_opaque(last.estimator_)
    return any(map(_is_opaque_part, nested_estimators(last, fitted=True)))


def _is_opaque_part(part: Estimator) -> bool:
    """Judge one estimator by its class and its library, without the estimators nested in it."""
    if is_trained_elsewhere(part):
        inner = model_behind(part)
        if hasattr(inner, "fit"):
            return inner is part or is_opaque(inner)
        return type(inner).__module__.split(".")[0] not in BOOSTER_LIBRARIES
    if isinstance(part, MLPClassifier | GaussianProcessClassifier):
        return True
    libraries = {defined_in(part, method).split(".")[0] for method in OUTPUT_METHODS}
    return not libraries <= {"", "imblearn", "sklearn", "sklearn_wuq", *BOOSTER_LIBRARIES}
