"""Choosing the rows that set the thresholds, so that they are like the rows to come.

Without `groups`, equal rows have two readings. As popular items they will come again, and the rows
to come are like a plain random sample of all rows. As accidental copies they will not, and the
rows to come are like the distinct rows that the model has not seen. Both samples are drawn here.

Fitting a rejector's model, and making sure that it has not seen the calibration rows.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binom
from sklearn.utils.validation import has_fit_parameter

from sklearn_wuq._calibration.training_rows import were_seen
from sklearn_wuq._estimators.classifier import UncertaintyClassifier
from sklearn_wuq._estimators.samples import given_sample, training_sample, votes_for
from sklearn_wuq._utils.containers import column_names, count_columns, take_params, take_rows
from sklearn_wuq._utils.hidden_columns import ColumnHider, hide_unknown_columns, keep_only
from sklearn_wuq._utils.labels import check_not_empty
from sklearn_wuq._utils.nesting import (
    contains_frozen,
    ignores_fit,
    is_frozen,
    is_frozen_classifier,
    is_unlabelled,
    last_step,
    needs_no_rows,
    nested_estimators,
)
from sklearn_wuq._utils.routing import route
from sklearn_wuq._utils.sampling import Sampling
from sklearn_wuq._utils.splitting import Sample
from sklearn_wuq._utils.typing import Estimator, Labels, Table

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
    model: Estimator, sample: Sample, share: float, shuffle: bool, to_promise: bool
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
    model: Estimator, sample: Sample, share: float, shuffle: bool, to_promise: bool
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


@dataclass
class Votes:
    """The counts as the user gave them, and the classes of their columns."""

    counts: Any
    classes: np.ndarray
    #: Each row's commonest class, for the model's splitters.
    y: np.ndarray


class ModelInput(NamedTuple):
    """What the model gets of the rows that a rejector was given."""

    sample: Sample
    votes: Votes | None
    #: A frozen model's own training rows.
    training: Sample | None
    #: Keeps the other columns from it.
    hider: ColumnHider | None

    def hider_after(self, fitted: np.ndarray | None) -> ColumnHider | None:
        """Return the hider for a model that was fitted on these rows, or on all."""
        # Of a precomputed kernel, the model knows only the columns of its own rows.
        if self.sample.is_pairwise and fitted is not None:
            return keep_only(fitted, len(self.sample.y))
        return self.hider


def undo_sampling(
    model: Estimator, sample: Sample, sampling: Sampling
) -> tuple[Sample, np.ndarray]:
    """Return the sample with inverse-probability weights, and a mask of the rows to fit on.

    Those are all rows, unless the model takes no weights. Then they are a plain random sample.
    """
    chance, usable = sampling.chance, np.ones(len(sample.y), dtype=bool)
    if chance.min() == chance.max():
        return sample, usable
    # A mean of 1 leaves the strength of the model's penalty as it is.
    weights = sample.weights * sampling.weights() / sampling.weights().mean()
    if _takes_weights(model):
        params = sample.params | {"sample_weight": weights}
        return replace(sample, weights=weights, params=params), usable
    usable = chance * sample.rng.uniform(size=len(chance)) < chance.min()
    return replace(sample, weights=weights), usable


def _takes_weights(model: Estimator) -> bool:
    last = last_step(model)
    if is_frozen(model):
        return True
    if any(
        hasattr(part, "fit_resample") for part in nested_estimators(model)
    ):  # Weights are not resampled.
        return False
    if isinstance(last, UncertaintyClassifier):
        return last.estimator is None or _takes_weights(last.estimator)
    return bool(has_fit_parameter(last, "sample_weight"))


def model_input(
    model: Estimator,
    sample: Sample,
    votes: Votes | None,
    X_train: Table,
    y_train: Labels,
    keys: list[Any],
) -> ModelInput:
    """Leave out those of the columns `keys` that a frozen model was trained without."""
    core = model
    while core is not None and not ignores_fit(core):  # It may be inside our wrappers.
        core = getattr(core, "estimator", None)
    if hider := hide_unknown_columns(core, sample.X, keys):
        sample = replace(sample, X=hider.transform(sample.X))
        if X_train is not None and count_columns(X_train) == hider.n_features_in_:
            X_train = hider.transform(X_train)
    training = training_sample(model, sample.X, X_train, y_train, sample.rng)
    return ModelInput(sample, votes, training, hider)


def draw_votes(
    model: Estimator, X: Table, y: Labels, votes: Any, rng: Any
) -> tuple[Votes, np.ndarray]:
    """Return the votes, and a random one of each row's: the label that a promise is about."""
    frozen = next(filter(is_frozen_classifier, nested_estimators(model)), model)
    counts, classes = votes_for(frozen, X, y, votes)
    ends = counts.cumsum(axis=1)
    drawn = (rng.uniform(size=(len(ends), 1)) * ends[:, -1:] >= ends).sum(axis=1)
    given = counts if column_names(votes) is None else votes
    return Votes(given, classes, classes[counts.argmax(axis=1)]), classes[drawn]


def fit_on_rows(model: Estimator, given: ModelInput, rows: np.ndarray | None = None) -> None:
    """Fit `model` in place, on some of the rows or on all."""
    sample, votes, training, _ = given
    if votes is None and training is None:
        sample.fit(model, rows)
        return
    rows = np.arange(len(sample.y)) if rows is None else rows
    X, y = sample.take(rows, rows), sample.y[rows]
    params = take_params(sample.params, len(sample.y), rows)
    extra = {}
    if training is not None and isinstance(model, UncertaintyClassifier):
        extra = {"X_train": training.X, "y_train": training.y}
    if votes is not None and not is_frozen(model):
        counts, y = take_rows(votes.counts, rows), votes.y[rows]
        # An array's columns are named by the labels beside it, so none may be absent.
        if len(np.unique(y)) < len(votes.classes):
            y[: len(votes.classes)] = votes.classes
        if not isinstance(last_step(model), UncertaintyClassifier):
            weighted = given_sample(model, X, y, counts, params, sample.rng)
            assert weighted is not None
            weighted.fit(model)
            return
        params["votes"] = counts
    model.fit(X, y, **route(model, params), **extra)


def fit_before_calibrating(
    model: Estimator, given: ModelInput, split: RowSplit, seen: bool | str
) -> bool:
    """Fit `model` in place, and tell whether the held rows are known to be new to it."""
    wrapper, sample, training = last_step(model), given.sample, given.training
    is_open_wrapper = isinstance(wrapper, UncertaintyClassifier) and not is_frozen(model)
    if contains_frozen(model) and is_open_wrapper:
        # The question is settled here, once. If the answer is yes, the rows are refused.
        seen = wrapper.seen if isinstance(seen, str) else seen
        wrapper.set_params(seen=False)
    if needs_no_rows(model):
        model.fit(None, None)
    else:
        fit_on_rows(model, given, split.fitted)
    if not contains_frozen(model):
        return True
    if model is wrapper and is_open_wrapper and is_frozen(model.estimator):
        return check_unseen(model.estimator_, sample, seen, training)
    if len(split.fitted):
        sample = replace(sample, X=sample.take(split.held), y=sample.y[split.held])
    return check_unseen(model, sample, seen, training)


def check_unseen(
    model: Estimator, sample: Sample, seen: bool | str, training: Sample | None = None
) -> bool:
    """Refuse rows that a model has seen. Return False if there is merely no sign that it has."""
    if found := were_seen(seen, model, sample, training):
        raise ValueError(
            "These include rows that the model was trained on or audited on, where it looks "
            "better than it is, so they cannot set a threshold. Give held-out rows only, or fit "
            "with the model unfrozen. If this is a false alarm, set seen=False."
        )
    return found is not None
