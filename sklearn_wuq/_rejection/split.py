"""The hold-out split of a rejector's rows into those that fit the model and those that calibrate.

Risk control needs calibration rows that are an independent sample of the rows to come. So the split
keeps groups whole, and for a promise it is not stratified.

Without `groups`, equal rows have two readings:

- As popular items they will come again. The rows to come are then like a plain random sample of all
  rows, some of which the model has seen.
- As accidental copies they will not. The rows to come are then like the distinct rows that the
  model has not seen.

The data cannot tell which is true. So a sample is drawn for each, and a promise is tested on both.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import binom

from sklearn_wuq._utils.labels import check_not_empty
from sklearn_wuq._utils.nesting import (
    contains_frozen,
    is_unlabelled,
    needs_no_rows,
)
from sklearn_wuq._utils.splitting import Sample
from sklearn_wuq._utils.typing import Estimator

# The audit of a frozen model gets this share of the rows, up to this number. It only has to rank
# the rows, and gains little beyond a couple of thousand, while every calibration row narrows the
# margin of a promise.
AUDIT_SHARE, AUDIT_ROWS = 0.25, 2000
# The fewest groups that are accepted, for a coverage and for a promise. Fewer are kinds of rows,
# such as sexes or sites, and not a sample of groups. With two, a model would be fitted on one of
# them; ten could at best certify an error rate of 20%.
FEWEST_GROUPS, FEWEST_GROUPS_TO_PROMISE = 3, 10
# No distinct rows are hidden from the model if there are fewer than this many, and more than this
# share of all rows are repeated. The model may need each of them, and those kept from it would be
# too few to certify much.
FEW_DISTINCT, NEARLY_ALL = 1000, 0.9


@dataclass
class RowSplit:
    """The positions of the rows that fit the model, and of the held rows that calibrate it."""

    fitted: np.ndarray
    held: np.ndarray
    #: Masks as (held row, 2): the plain sample, and the sample of distinct rows. None if no row is
    #: repeated, or if the user's groups say which belong together.
    reading_masks: np.ndarray | None = None


def split_rows(
    model: Estimator, sample: Sample, share: float, shuffle: bool, has_promise: bool
) -> RowSplit:
    """Hold out a `share` of the labelled rows for calibration: at random, or else the last ones.

    The other rows fit the model or, if it is frozen, its audit. `share` does not apply to a frozen
    model, which leaves all the rows that it does not need.
    """
    unlabelled = is_unlabelled(model, sample.y)
    if not unlabelled.any():
        return _split_labelled(model, sample, share, shuffle, has_promise)
    # A semi-supervised model gets the rows without a label, but for those of held groups.
    rows = np.flatnonzero(~unlabelled)
    groups = None if sample.groups is None else sample.groups[rows]
    labelled = Sample(sample.take(rows), sample.y[rows], sample.weights[rows], groups, sample.rng)
    check_not_empty(labelled.y)
    split = _split_labelled(model, labelled, share, shuffle, has_promise)
    if sample.groups is not None:
        unlabelled &= ~np.isin(sample.groups, sample.groups[rows[split.held]])
    fitted = np.union1d(rows[split.fitted], np.flatnonzero(unlabelled))
    return RowSplit(fitted, rows[split.held], split.reading_masks)


def _split_labelled(
    model: Estimator, sample: Sample, share: float, shuffle: bool, has_promise: bool
) -> RowSplit:
    """Do `split_rows` for rows that all have a label."""
    if needs_no_rows(model):
        return hold_all(sample, has_promise)
    _check_enough_groups(sample, FEWEST_GROUPS_TO_PROMISE if has_promise else FEWEST_GROUPS)
    if contains_frozen(model):
        share = 1 - min(AUDIT_SHARE, AUDIT_ROWS / len(sample.y))
    # Without groups, each row is drawn on its own, so that equal rows may fall on both sides.
    units = replace(sample, groups=np.arange(len(sample.y))) if sample.groups is None else sample
    fitted, held = units.hold_out(share, shuffle=shuffle, stratify=not has_promise)
    if not sample.weights[held].any():
        raise ValueError(
            "sample_weight is zero for every calibration row. Drop the rows of weight zero."
        )
    if not _has_repeats(sample):
        return RowSplit(fitted, held)

    # The held rows are the plain sample. The sample of distinct rows needs rows of which the model
    # sees no copy. The next three arrays have one entry for each distinct row.
    distinct = sample.repeats
    n_fitted = np.bincount(distinct[fitted], minlength=distinct.max() + 1)
    is_hidden = is_tested = n_fitted == 0
    # The rows that escape the model by chance are mostly those with few copies. That is good
    # enough for a warning about coverage, and not for a promise.
    if has_promise and shuffle:
        if len(n_fitted) < FEW_DISTINCT and is_repeated(sample).mean() > NEARLY_ALL:
            is_tested = np.zeros_like(is_hidden)
        else:
            is_hidden, is_tested = _hide_repeats(np.bincount(distinct), n_fitted, share, sample.rng)
    in_plain_sample = np.isin(np.arange(len(sample.y)), held)
    in_distinct_sample = _representatives(sample, shuffle) & is_tested[distinct]
    masks = np.c_[in_plain_sample, in_distinct_sample]
    held = np.flatnonzero(masks.any(axis=1))
    return RowSplit(fitted[~is_hidden[distinct[fitted]]], held, masks[held])


def hold_all(sample: Sample, has_promise: bool) -> RowSplit:
    """Return the split in which every row is a calibration row, for a model that needs none."""
    rows = np.arange(len(sample.y))
    if has_promise:
        _check_enough_groups(sample, FEWEST_GROUPS_TO_PROMISE)
    if has_promise and _has_repeats(sample):
        return RowSplit(rows[:0], rows, np.c_[rows >= 0, _representatives(sample, True)])
    return RowSplit(rows[:0], rows)


def _check_enough_groups(sample: Sample, fewest: int) -> None:
    """Refuse `groups` with fewer than `fewest` values, which were probably meant as `by`."""
    if sample.groups is not None and (n_groups := len(np.unique(sample.groups))) < fewest:
        raise ValueError(
            f"groups has only {n_groups} values, and each is kept whole and counts as one row. It "
            "is for many small sets of dependent rows, such as patients. To hold the target within "
            "each of a few segments, make them a column of X and give by=<that column> instead."
        )


def _has_repeats(sample: Sample) -> bool:
    """Tell whether some rows are equal, and the user has not said what that means."""
    return sample.groups is None and sample.repeats.max() + 1 < len(sample.y)


def is_repeated(sample: Sample) -> np.ndarray:
    """Tell which rows are equal to another row."""
    return np.asarray(np.bincount(sample.repeats)[sample.repeats] > 1)


def _hide_repeats(
    copies: np.ndarray, n_fitted: np.ndarray, share: float, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the distinct rows to hide from the model, and of a uniform sample of those.

    For each distinct row, `copies` counts all its copies and `n_fitted` those among the fitted
    rows. Every distinct row should have the same chance of being in the sample, however many copies
    it has.

    Whether a row is hidden depends on `n_fitted` alone. If it depended on the held rows, those
    would be less familiar to the model than new rows are.
    """
    if share <= 0.5:
        # With s = share and n_fitted ~ Binomial(copies, 1 - s), E (s / (s - 1))^n_fitted = 0. So
        # every row is hidden with the chance s.
        chance = share + (1 - share) * (share / (share - 1)) ** n_fitted
        is_hidden = (n_fitted == 0) | (rng.uniform(size=len(copies)) < chance)
        return is_hidden, is_hidden
    # Above one half, that formula gives no probability. Rows are hidden with unequal chances, and
    # then thinned to an equal one.
    is_hidden = (n_fitted == 0) | ((n_fitted > 1) & (rng.uniform(size=len(copies)) < share))
    chance = share**copies + share * binom.sf(1, copies, 1 - share)
    # Evening out the chances down to those of the last hundredth would waste many rows on a few.
    is_kept = rng.uniform(size=len(copies)) * chance < np.quantile(chance, 0.01)
    return is_hidden, is_hidden & is_kept


def _representatives(sample: Sample, shuffle: bool) -> np.ndarray:
    """Mark one of each set of equal rows: a random one, or the first."""
    order = sample.rng.permutation(len(sample.y)) if shuffle else np.arange(len(sample.y))
    is_chosen = np.zeros(len(order), dtype=bool)
    is_chosen[order[np.unique(sample.repeats[order], return_index=True)[1]]] = True
    return is_chosen


def independent_rows(sample: Sample, rows: np.ndarray) -> np.ndarray:
    """Return an independent sample of `rows`: all of them, or one random row of each group.

    The result holds positions within `rows`, in random order.
    """
    order = sample.rng.permutation(len(rows))
    groups = rows if sample.groups is None else sample.groups[rows]
    firsts = np.unique(groups[order], return_index=True)[1]
    # Large groups tend to come first in `order`, so their rows are shuffled again.
    return np.asarray(sample.rng.permutation(order[firsts]))
