"""Whether a fitted model has seen some rows: the one place that answers this."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import binom

from sklearn_wuq._fitting._nesting import (
    defined_in,
    is_frozen_classifier,
    is_wrapper,
    parts,
    transform,
    unwrap,
)
from sklearn_wuq._fitting._splitting import Sample
from sklearn_wuq._held_out._memorised import has_memorised
from sklearn_wuq._tables._frames import as_table, column_at, column_names, count_columns, is_table
from sklearn_wuq._tables._hashing import hash_rows
from sklearn_wuq._tables._recurrence import unlikely_to_recur

# This bounds a record at 64 kB. Of more rows, it keeps those with the smallest hashes: a random
# sample that is the same whichever rows are looked up.
MOST_HASHES = 8192
# Fewer rows than this cannot show by their hashes that the others are new.
FEWEST_CHECKED = 30


class RowRecord:
    """Hashes of the rows that one of our estimators was fitted on."""

    def __init__(self, sample: Sample) -> None:
        self.names, self.seed = column_names(sample.X), int(sample.rng.randint(2**31 - 1))
        hashes = hash_rows(sample.X, self.seed)[sample.weights > 0]
        hashes, counts = np.unique(hashes, return_counts=True)
        self.hashes, self.is_complete = hashes[:MOST_HASHES].copy(), len(hashes) <= MOST_HASHES
        # New rows match by chance about as often as these rows match each other, give or take three
        # standard errors of a count of pairs. If most do, that is resampling and no chance.
        n_matched = counts[counts > 1].sum()
        share = (n_matched + 3 * np.sqrt(2 * n_matched)) / counts.sum()
        self.chance = min(float(share), 0.5) + 0.005

    def holds(self, X: Any) -> bool | None:
        """Tell whether more of these rows are on record than chance explains; None if unclear."""
        hashes = hash_rows(X, self.seed, names=self.names)
        checked = np.flatnonzero(self.is_complete | (hashes <= self.hashes[-1]))
        checked = checked[unlikely_to_recur(X, checked)]
        n_found = np.count_nonzero(np.isin(hashes[checked], self.hashes))
        if binom.sf(n_found - 1, len(checked), self.chance) < 1e-4:
            return True
        is_clear = len(checked) >= FEWEST_CHECKED and n_found <= 2 * self.chance * len(checked)
        return False if is_clear else None


def has_seen(model: Any, X: Any, y: np.ndarray, rng: np.random.RandomState) -> bool:
    """Tell whether a fitted model, or a frozen one inside it, was fitted on some of these rows."""
    preprocessing, last = unwrap(model)
    record = getattr(last, "_row_record", None)
    if not is_wrapper(last):
        can_predict = hasattr(last, "predict_proba") or hasattr(last, "decision_function")
        return can_predict and not _looks_up(last, X) and has_memorised(model, X, y, rng)
    features = transform(preprocessing, X)
    found = None if record is None else record.holds(features)
    # Steps in front may have shown it the same rows with other values, as TargetEncoder does.
    if found or (found is False and not preprocessing and not is_prefitted(last.estimator)):
        return found
    return has_seen(last.estimator_, features, y, rng)


def is_prefitted(model: Any) -> bool:
    """Tell whether a frozen classifier is at the heart of a model, so that `fit` leaves it be."""
    return any(map(is_frozen_classifier, parts(model)))


def _looks_up(last: Any, X: Any) -> bool:
    """Tell whether a model of the user's own is given row numbers, to look up stored answers.

    Such a model is right about these rows and not about the numbers next to them, so any test
    would take it for one that has memorised them.
    """
    package = defined_in(last, "predict_distribution").partition(".")[0]
    if package in ("", "sklearn_wuq") or not is_table(X) or sparse.issparse(X):
        return False
    table = as_table(X)
    return any(
        column.dtype.kind in "iuf"
        and (column == column.round()).all()
        and len(np.unique(column)) > len(column) / 2
        for column in (column_at(table, position) for position in range(count_columns(X)))
    )
