"""Fitting a rejector's model on its side of the split, and checking the other side for leakage.

Unequal chances of a label are undone by inverse-probability weighting, or by subsampling for a
model that takes no weights. A frozen model may have been trained on the calibration rows, which
would void every promise. `check_unseen` refuses such rows, as found by a record of the training
rows or by a membership-inference test (`_calibration/training_rows.py`).
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from sklearn_wuq._calibration.training_rows import were_seen
from sklearn_wuq._estimators.classifier import UncertaintyClassifier
from sklearn_wuq._estimators.samples import given_sample, training_sample, vote_counts_and_classes
from sklearn_wuq._rejection.split import RowSplit
from sklearn_wuq._utils.containers import column_names, count_columns, take_params, take_rows
from sklearn_wuq._utils.hidden_columns import ColumnHider, hide_unknown_columns, hider_keeping
from sklearn_wuq._utils.nesting import (
    contains_frozen,
    ignores_fit,
    is_frozen,
    is_frozen_classifier,
    last_step,
    needs_no_rows,
    nested_estimators,
)
from sklearn_wuq._utils.routing import route_fit_params
from sklearn_wuq._utils.sampling import Sampling
from sklearn_wuq._utils.splitting import Sample
from sklearn_wuq._utils.typing import Estimator, Labels, Table


@dataclass
class VoteCounts:
    """Labels from several annotators for each row, as counts for each class."""

    #: An array or the user's frame, as (row, class).
    counts: Table
    #: The class of each column.
    classes: np.ndarray
    #: Each row's commonest class, for the model's splitters.
    y: np.ndarray


class ModelInput(NamedTuple):
    """The rows that were given to a rejector's `fit`, in the form in which its model gets them."""

    sample: Sample
    votes: VoteCounts | None
    #: A frozen model's own training rows, if the user gave them.
    training: Sample | None
    #: Drops the columns of `by` and `stakes` that a frozen model does not know, if there are any.
    hider: ColumnHider | None

    def hider_after(self, fitted: np.ndarray | None) -> ColumnHider | None:
        """Return the column hider for a model fitted on the rows `fitted`, or on all if None."""
        # Of a precomputed kernel, the model knows only the columns of its own rows.
        if self.sample.is_pairwise and fitted is not None:
            return hider_keeping(fitted, len(self.sample.y))
        return self.hider


def draw_votes(
    model: Estimator, X: Table, y: Labels, votes: Table, rng: np.random.RandomState
) -> tuple[VoteCounts, np.ndarray]:
    """Return the checked votes, and one random vote of each row, which a promise is about."""
    frozen = next(filter(is_frozen_classifier, nested_estimators(model)), model)
    counts, classes = vote_counts_and_classes(frozen, X, y, votes)
    cumulative = counts.cumsum(axis=1)
    drawn = (rng.uniform(size=(len(counts), 1)) * cumulative[:, -1:] >= cumulative).sum(axis=1)
    given = counts if column_names(votes) is None else votes
    return VoteCounts(given, classes, classes[counts.argmax(axis=1)]), classes[drawn]


def undo_sampling(
    model: Estimator, sample: Sample, sampling: Sampling
) -> tuple[Sample, np.ndarray]:
    """Return the sample with inverse-probability weights, and a mask of the rows to fit on.

    The mask holds all rows, unless the model takes no weights. Then it is a plain random sample,
    made by thinning every row to the smallest chance.
    """
    chance = sampling.chance
    usable = np.ones(len(sample.y), dtype=bool)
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
    """Tell whether `sample_weight` can be passed to the model's `fit`."""
    last = last_step(model)
    if is_frozen(model):
        return True
    # A sampler would resample the rows, and not their weights.
    if any(hasattr(part, "fit_resample") for part in nested_estimators(model)):
        return False
    if isinstance(last, UncertaintyClassifier):
        return last.estimator is None or _takes_weights(last.estimator)
    return bool(has_fit_parameter(last, "sample_weight"))


def model_input(
    model: Estimator,
    sample: Sample,
    votes: VoteCounts | None,
    X_train: Table,
    y_train: Labels,
    keys: list[Any],
) -> ModelInput:
    """Return the model's input, without the columns that only the rejector should read.

    `keys` names the columns of `by` and `stakes`. Those that a frozen model was trained without are
    dropped, from `X_train` too.
    """
    core = model
    while core is not None and not ignores_fit(core):  # The frozen model may be inside wrappers.
        core = getattr(core, "estimator", None)
    if hider := hide_unknown_columns(core, sample.X, keys):
        sample = replace(sample, X=hider.transform(sample.X))
        if X_train is not None and count_columns(X_train) == hider.n_features_in_:
            X_train = hider.transform(X_train)
    training = training_sample(model, sample.X, X_train, y_train, sample.rng)
    return ModelInput(sample, votes, training, hider)


def fit_before_calibrating(
    model: Estimator, given: ModelInput, split: RowSplit, seen: bool | str
) -> bool:
    """Fit `model` in place on its side of the split, and refuse rows that it has seen before.

    Return True if the held rows are known to be new to it, and False if that rests on a test.
    """
    sample, training = given.sample, given.training
    wrapper = last_step(model)
    is_unfrozen_wrapper = isinstance(wrapper, UncertaintyClassifier) and not is_frozen(model)
    if contains_frozen(model) and is_unfrozen_wrapper:
        # Whether the frozen model has seen the rows is settled once, below, and if so they are
        # refused. So the wrapper need not ask again.
        seen = wrapper.seen if isinstance(seen, str) else seen
        wrapper.set_params(seen=False)
    if needs_no_rows(model):
        model.fit(None, None)
    else:
        fit_on_rows(model, given, split.fitted)
    if not contains_frozen(model):
        return True
    # A frozen model directly inside the wrapper is checked on all rows. Any other may have a part
    # that was just fitted, so it is checked on the held rows alone.
    if model is wrapper and is_unfrozen_wrapper and is_frozen(model.estimator):
        return check_unseen(model.estimator_, sample, seen, training)
    if len(split.fitted):
        sample = replace(sample, X=sample.take(split.held), y=sample.y[split.held])
    return check_unseen(model, sample, seen, training)


def fit_on_rows(model: Estimator, given: ModelInput, rows: np.ndarray | None = None) -> None:
    """Fit `model` in place on these rows, or on all if None, with any votes and training rows."""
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
        # Only our classifier takes votes. Others get one weighted entry for each row and class.
        if not isinstance(last_step(model), UncertaintyClassifier):
            weighted = given_sample(model, X, y, counts, params, sample.rng)
            assert weighted is not None
            weighted.fit(model)
            return
        params["votes"] = counts
    model.fit(X, y, **route_fit_params(model, params), **extra)


def check_unseen(
    model: Estimator, sample: Sample, seen: bool | str, training: Sample | None = None
) -> bool:
    """Refuse rows that the model was trained on.

    Return True if they are known to be new, and False if a test has merely found no sign that they
    are not.
    """
    if found := were_seen(seen, model, sample, training):
        raise ValueError(
            "Some of these rows appear to equal rows that the model was trained on or audited on. "
            "It looks better on those than it is, so they cannot set a threshold. Give held-out "
            "rows only, or fit with the model unfrozen. If they are accidental duplicates, drop "
            "them. If such repeats will also occur in use, or this is a false alarm, set "
            "seen=False."
        )
    return found is not None
