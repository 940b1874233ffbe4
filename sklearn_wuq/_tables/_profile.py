"""What is ordinary in each column of a table, and which cells are not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_wuq._tables._column_kinds import fit_schema
from sklearn_wuq._tables._schema import MISSING, UNSEEN, Cells, Schema

# A model learns nothing about a kind of cell, such as a gap, from fewer rows than this.
FEW_CELLS = 5
# Where more than this share of the rows bring a new level, that is what the column is like.
OFTEN_NEW = 0.05
# With more numeric columns than this, mostly zero, a table is a bag of words or of indicators.
WIDE = 256


@dataclass
class Profile:
    """The kinds of a table's columns, and the cells that are ordinary in each."""

    #: Reads the columns that are described one by one.
    schema: Schema
    #: Reads the numeric columns of a wide table that is mostly zero, if it is one.
    bag: Schema | None
    #: A number that the model reads as missing, or NaN.
    marker: float
    #: For each numeric column, the fences between which values are ordinary.
    low: np.ndarray
    high: np.ndarray
    #: For each numeric and then each categorical column, whether a gap is ordinary.
    may_be_missing: np.ndarray
    #: For each categorical column, whether a new level is.
    may_be_new: np.ndarray
    #: In a row with more gaps than this, none of them is.
    most_gaps: float
    #: Shape (2, class, numeric column): wider fences, for the rows that a model puts in each class.
    class_fences: np.ndarray | None = None

    def read(self, X: Any) -> Cells:
        """Return the cells of some rows."""
        return _without_marker(self.schema.read(X), self.marker)

    def odd_cells(self, cells: Cells, guesses: np.ndarray) -> np.ndarray:
        """Return a mask of the cells that are not ordinary: the numbers, then the categories."""
        is_odd = (cells.numbers < self.low) | (cells.numbers > self.high)
        if self.class_fences is not None and is_odd.any():
            low, high = self.class_fences[:, guesses]
            is_odd &= (cells.numbers < low) | (cells.numbers > high)
        if cells.codes.shape[1]:
            is_odd = np.hstack([is_odd, (cells.codes == UNSEEN) & ~self.may_be_new])
        if (is_gap := _gaps(cells)).any():
            has_many = is_gap.sum(axis=1, keepdims=True) > self.most_gaps
            is_odd |= is_gap & (has_many | ~self.may_be_missing)
        return is_odd


def fit_profile(
    X: Any,
    *,
    text: Sequence[int] = (),
    ignored: Sequence[int] = (),
    levels: Mapping[int, np.ndarray] | None = None,
    marker: float = np.nan,
    is_complete: bool = True,
    counts: np.ndarray | None = None,
) -> tuple[Profile, Cells]:
    """Return the profile of a table, and its cells.

    The columns at the positions `text` are read as text, and those in `levels` as categories that
    have at least those levels. Unless the table `is_complete`, the model was trained on other
    rows, and may know rare cells that these rows lack. `counts` says how often each row occurred.
    """
    levels = levels or {}
    schema = fit_schema(X, text, levels)
    schema, bag = _set_bag_apart(schema.select(np.setdiff1d(range(schema.n_columns), ignored)), X)
    cells = _without_marker(schema.read(X), marker)

    low, high = _fences(cells.numbers)
    is_open = np.isnan(low) | ((low == high) & (not is_complete))
    # The margin lets the same values pass in float32.
    low = np.where(is_open, -np.inf, low - 1e-6 * np.abs(low))
    is_open |= np.isin(schema.numeric, schema.temporal) | _are_growing(cells.numbers)
    high = np.where(is_open, np.inf, high + 1e-6 * np.abs(high))
    is_gap, counts = _gaps(cells), np.ones(len(cells.codes)) if counts is None else counts
    most_gaps = (is_gap.sum(axis=1).max() + is_gap.shape[1]) / 2
    # Among few rows, one gap already shows that gaps are common.
    fewest = min(FEW_CELLS, max(len(cells.codes) / 100, 1)) if is_complete else 1
    is_known = is_complete | np.isin(schema.categorical, [p for p in levels if len(levels[p])])
    new_rates = np.array([_new_rate(codes, counts) for codes in cells.codes.T])
    may_be_new = (new_rates > OFTEN_NEW) | ~is_known
    may_be_missing = counts @ is_gap >= fewest
    return Profile(schema, bag, marker, low, high, may_be_missing, may_be_new, most_gaps), cells


def fences_by_class(
    profile: Profile, numbers: np.ndarray, labels: np.ndarray, n_classes: int
) -> np.ndarray:
    """Widen the fences for each class, the more so the fewer its rows and the further out they lie.

    A model that was trained on other rows knows more of a rare class than these few show.
    """
    fences = np.tile(np.array([profile.low, profile.high])[:, None], (1, n_classes, 1))
    for place in np.flatnonzero(np.isfinite(profile.low)):
        is_finite = np.isfinite(numbers[:, place])
        values, own = numbers[is_finite, place], labels[is_finite]
        middle, sizes = np.median(values), np.bincount(own, minlength=n_classes)
        deviations = np.abs(values - middle)
        spreads = np.bincount(own, deviations / (deviations.mean() or 1), n_classes)
        widening = FEW_CELLS * (spreads + 1) / (sizes + 1) / (sizes + 0.5)
        with np.errstate(over="ignore"):
            fences[:, :, place] += widening * (fences[:, :, place] - middle)
    return fences


def filled_cells(bag: Schema, X: Any) -> sparse.csr_array:
    """Return which cells of a bag's columns are not zero, as ones in the table's own shape."""
    if sparse.issparse(X):
        return sparse.csr_array(X != 0, dtype=np.float64)
    rows, places = np.nonzero(bag.read(X).numbers)
    shape = np.shape(X)[0], bag.n_columns
    return sparse.csr_array((np.ones(len(rows)), (rows, bag.numeric[places])), shape)


def _set_bag_apart(schema: Schema, X: Any) -> tuple[Schema, Schema | None]:
    """Leave the columns of a wide table that are mostly zero to its bag, in any container."""
    if len(schema.numeric) <= WIDE:
        return schema, None
    if sparse.issparse(X):
        filled = np.ravel(filled_cells(schema, X).mean(axis=0))[schema.numeric]
    else:
        filled = (schema.read(X).numbers != 0).mean(axis=0)
    if filled.mean() > 0.1:
        return schema, None
    kept = np.r_[schema.numeric[filled > 0.5], schema.categorical, schema.text]
    return schema.select(kept), schema.select(schema.numeric)


def _gaps(cells: Cells) -> np.ndarray:
    return np.hstack([np.isnan(cells.numbers), cells.codes == MISSING])


def _without_marker(cells: Cells, marker: float) -> Cells:
    if np.isnan(marker):
        return cells
    return cells._replace(numbers=np.where(cells.numbers == marker, np.nan, cells.numbers))


def _fences(numbers: np.ndarray) -> np.ndarray:
    """Return the least and the greatest ordinary value of each column: NaN if it has none.

    Each side is judged on its own scale, so that a large amount is not taken for a fault, while an
    age of -1 is.
    """
    fences = np.full((2, numbers.shape[1]), np.nan)
    for place, column in enumerate(numbers.T):
        if len(values := np.sort(column[np.isfinite(column)])):
            middle = len(values) // 2
            below, above = values[middle] - values[middle::-1], values[middle:] - values[middle]
            fences[:, place] = values[middle] - _reach(below), values[middle] + _reach(above)
    return fences


def _reach(deviations: np.ndarray) -> float:
    """Extend rising deviations past the last, the more so the further that is from the median.

    Even values get a tenth more, normal ones as much again, and amounts ten times as much or more.
    Few values leave more open.
    """
    deviations = deviations[deviations.searchsorted(0, "right") :]
    if not len(deviations):
        return 0.0
    median, last = np.log(deviations[[len(deviations) // 2, -1]])
    return float(np.exp(min(last + (last - median) ** 2 / 3 + FEW_CELLS / len(deviations), 700)))


def _are_growing(numbers: np.ndarray) -> np.ndarray:
    """Tell which columns rise from row to row, as years and serial numbers do."""
    rises, falls = (numbers[1:] > numbers[:-1]).sum(0), (numbers[1:] < numbers[:-1]).sum(0)
    return np.asarray(rises > 1 + FEW_CELLS * falls)


def _new_rate(codes: np.ndarray, counts: np.ndarray) -> float:
    """The share of rows whose level occurs once estimates how often a new one will come."""
    n_single = np.count_nonzero(np.bincount(codes[codes >= 0], counts[codes >= 0]) == 1)
    return float((n_single + counts[codes == UNSEEN].sum()) / counts.sum())
