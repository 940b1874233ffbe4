"""Fitting a rejector's model, and making sure that it has not seen the calibration rows."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from sklearn_wuq._fitting._hidden_columns import ColumnHider, hide_unknown_columns, keep_only
from sklearn_wuq._fitting._nesting import (
    contains_frozen,
    ignores_fit,
    is_frozen,
    is_frozen_classifier,
    last_step,
    needs_no_rows,
    parts,
)
from sklearn_wuq._fitting._routing import route
from sklearn_wuq._fitting._splitting import Sample
from sklearn_wuq._held_out._seen import were_seen
from sklearn_wuq._labels._sampling import Sampling
from sklearn_wuq._tables._frames import column_names, count_columns
from sklearn_wuq._tables._rows import take_params, take_rows
from sklearn_wuq.estimators._classifier import UncertaintyClassifier
from sklearn_wuq.estimators._samples import given_sample, training_sample, votes_for
from sklearn_wuq.rejection._calibration_rows import RowSplit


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


def undo_sampling(model: Any, sample: Sample, sampling: Sampling) -> tuple[Sample, np.ndarray]:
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


def _takes_weights(model: Any) -> bool:
    last = last_step(model)
    if is_frozen(model):
        return True
    if any(hasattr(part, "fit_resample") for part in parts(model)):  # Weights are not resampled.
        return False
    if isinstance(last, UncertaintyClassifier):
        return last.estimator is None or _takes_weights(last.estimator)
    return bool(has_fit_parameter(last, "sample_weight"))


def model_input(
    model: Any, sample: Sample, votes: Votes | None, X_train: Any, y_train: Any, keys: list[Any]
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


def draw_votes(model: Any, X: Any, y: Any, votes: Any, rng: Any) -> tuple[Votes, np.ndarray]:
    """Return the votes, and a random one of each row's: the label that a promise is about."""
    frozen = next(filter(is_frozen_classifier, parts(model)), model)
    counts, classes = votes_for(frozen, X, y, votes)
    ends = counts.cumsum(axis=1)
    drawn = (rng.uniform(size=(len(ends), 1)) * ends[:, -1:] >= ends).sum(axis=1)
    given = counts if column_names(votes) is None else votes
    return Votes(given, classes, classes[counts.argmax(axis=1)]), classes[drawn]


def fit_on_rows(model: Any, given: ModelInput, rows: np.ndarray | None = None) -> None:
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
    model: Any, given: ModelInput, split: RowSplit, seen: bool | str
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
    model: Any, sample: Sample, seen: bool | str, training: Sample | None = None
) -> bool:
    """Refuse rows that a model has seen. Return False if there is merely no sign that it has."""
    if found := were_seen(seen, model, sample, training):
        raise ValueError(
            "These include rows that the model was trained on or audited on, where it looks "
            "better than it is, so they cannot set a threshold. Give held-out rows only, or fit "
            "with the model unfrozen. If this is a false alarm, set seen=False."
        )
    return found is not None
