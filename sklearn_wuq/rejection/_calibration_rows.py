"""Choosing the rows that set the thresholds, so that they are like the rows to come.

Without `groups`, equal rows have two readings. As popular items they will come again, and the rows
to come are like a plain random sample of all rows. As accidental copies they will not, and the
rows to come are like the distinct rows that the model has not seen. Both samples are drawn here.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import binom

from sklearn_wuq._fitting._nesting import contains_frozen, is_unlabelled, needs_no_rows
from sklearn_wuq._fitting._splitting import Sample
from sklearn_wuq._labels._checks import check_not_empty

# A frozen model's audit only has to rank the rows, and gains little beyond a couple of thousand.
# Every other row narrows the margin of a promise.
AUDIT_SHARE, AUDIT_ROWS = 0.25, 2000
# Fewer groups than this are kinds of rows, such as sexes or sites, and no sample of groups. With
# two, a model would be fitted on one of them; ten could at best certify an error rate of 20%.
FEWEST_GROUPS, FEWEST_GROUPS_TO_PROMISE = 3, 10
# A table with fewer distinct rows, of which nearly all recur, is shown to the model whole. It may
# need each of them, and those kept from it would be too few to certify much.
FEW_DISTINCT, NEARLY_ALL = 1000, 0.9


@dataclass
class RowSplit:
    """Positions in a sample: the rows that fit the model, and those that calibrate it."""

    fitted: np.ndarray
    held: np.ndarray
    #: Two columns mark the held rows of the plain sample, and of the sample of distinct rows. None
    #: if no row is repeated, or if the user's groups say which belong together.
    samples: np.ndarray | None = None


def split_rows(
    model: Any, sample: Sample, share: float, shuffle: bool, to_promise: bool
) -> RowSplit:
    """Divide the rows between an unfitted model, or a frozen one's audit, and the thresholds."""
    unlabelled = is_unlabelled(model, sample.y)
    if not unlabelled.any():
        return _split_labelled(model, sample, share, shuffle, to_promise)
    # A semi-supervised model gets the rows without a label, but for those of held groups.
    rows = np.flatnonzero(~unlabelled)
    groups = None if sample.groups is None else sample.groups[rows]
    labelled = Sample(sample.take(rows), sample.y[rows], sample.weights[rows], groups, sample.rng)
    check_not_empty(labelled.y)
    split = _split_labelled(model, labelled, share, shuffle, to_promise)
    if sample.groups is not None:
        unlabelled &= ~np.isin(sample.groups, sample.groups[rows[split.held]])
    fitted = np.union1d(rows[split.fitted], np.flatnonzero(unlabelled))
    return RowSplit(fitted, rows[split.held], split.samples)


def _split_labelled(
    model: Any, sample: Sample, share: float, shuffle: bool, to_promise: bool
) -> RowSplit:
    if needs_no_rows(model):
        return hold_all(sample, to_promise)
    _check_groups(sample, FEWEST_GROUPS_TO_PROMISE if to_promise else FEWEST_GROUPS)
    if contains_frozen(model):
        share = 1 - min(AUDIT_SHARE, AUDIT_ROWS / len(sample.y))
    units = replace(sample, groups=np.arange(len(sample.y))) if sample.groups is None else sample
    fitted, held = units.hold_out(share, shuffle=shuffle, stratify=not to_promise)
    if not sample.weights[held].any():
        raise ValueError(
            "sample_weight is zero for every calibration row. Drop the rows of weight zero."
        )
    if not _has_repeats(sample):
        return RowSplit(fitted, held)

    kinds, is_held = sample.repeats, np.isin(np.arange(len(sample.y)), held)
    n_fitted = np.bincount(kinds[fitted], minlength=kinds.max() + 1)
    is_hidden = is_tested = n_fitted == 0
    # At random, the rows that escape the model are mostly those with few copies. That is good
    # enough for a warning about coverage, and not for a promise.
    if to_promise and shuffle:
        if len(n_fitted) < FEW_DISTINCT and recurs(sample).mean() > NEARLY_ALL:
            is_tested = np.zeros_like(is_hidden)
        else:
            is_hidden, is_tested = _hide_repeats(np.bincount(kinds), n_fitted, share, sample.rng)
    samples = np.c_[is_held, _representatives(sample, shuffle) & is_tested[kinds]]
    held = np.flatnonzero(samples.any(axis=1))
    return RowSplit(fitted[~is_hidden[kinds[fitted]]], held, samples[held])


def _hide_repeats(
    copies: np.ndarray, n_fitted: np.ndarray, share: float, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Return which distinct rows to keep from the model, and a plain random sample of those.

    The first depends on the copies among the fitted rows alone. If it looked at the held rows,
    those would be less familiar to the model than new rows are.
    """
    if share <= 0.5:
        # Over a binomial n_fitted the power has a mean of 0, so every row's chance is `share`.
        chance = share + (1 - share) * (share / (share - 1)) ** n_fitted
        is_hidden = (n_fitted == 0) | (rng.uniform(size=len(copies)) < chance)
        return is_hidden, is_hidden
    is_hidden = (n_fitted == 0) | ((n_fitted > 1) & (rng.uniform(size=len(copies)) < share))
    chance = share**copies + share * binom.sf(1, copies, 1 - share)
    # Evening out the chances down to those of the last hundredth would waste many rows on a few.
    is_kept = rng.uniform(size=len(copies)) * chance < np.quantile(chance, 0.01)
    return is_hidden, is_hidden & is_kept


def hold_all(sample: Sample, to_promise: bool) -> RowSplit:
    """Return the split in which every row calibrates."""
    rows = np.arange(len(sample.y))
    if to_promise:
        _check_groups(sample, FEWEST_GROUPS_TO_PROMISE)
    if to_promise and _has_repeats(sample):
        return RowSplit(rows[:0], rows, np.c_[rows >= 0, _representatives(sample, True)])
    return RowSplit(rows[:0], rows)


def _has_repeats(sample: Sample) -> bool:
    """Tell whether some rows are equal, and the user has not said what that means."""
    return sample.groups is None and sample.repeats.max() + 1 < len(sample.y)


def recurs(sample: Sample) -> np.ndarray:
    """Tell which rows are equal to another."""
    return np.asarray(np.bincount(sample.repeats)[sample.repeats] > 1)


def _representatives(sample: Sample, shuffle: bool) -> np.ndarray:
    """Mark one of each set of equal rows: a random one, or the first."""
    order = sample.rng.permutation(len(sample.y)) if shuffle else np.arange(len(sample.y))
    is_chosen = np.zeros(len(order), dtype=bool)
    is_chosen[order[np.unique(sample.repeats[order], return_index=True)[1]]] = True
    return is_chosen


def independent_rows(sample: Sample, rows: np.ndarray) -> np.ndarray:
    """Return positions within `rows` in random order: all, or one random row of each group."""
    order = sample.rng.permutation(len(rows))
    groups = rows if sample.groups is None else sample.groups[rows]
    firsts = np.unique(groups[order], return_index=True)[1]
    # Large groups tend to come first in `order`, so their rows are shuffled again.
    return np.asarray(sample.rng.permutation(order[firsts]))


def _check_groups(sample: Sample, fewest: int) -> None:
    if sample.groups is not None and (n_groups := len(np.unique(sample.groups))) < fewest:
        raise ValueError(
            f"groups has only {n_groups} values, and each is kept whole and counts as one row. It "
            "is for many small sets of dependent rows, such as patients. To hold the target within "
            "each of a few segments, make them a column of X and give by=<that column> instead."
        )
