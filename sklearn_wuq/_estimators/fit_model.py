"""Fitting the wrapped model and finding its members, by the bootstrap if need be.

A member is one opinion on a row's class probabilities: a tree of a forest, a draw from a posterior,
or a refit on a resample of the rows. A `Source`, from `_members/`, reads them from the model's last
step. Which members are used depends on the model and on the options:

    the model                   method="auto"                     method="bootstrap"
    has members                 its own                           bootstrap refits
    has none, and is audited    none: the audit supplies spread   bootstrap refits
    has none, with no audit     bootstrap refits                  bootstrap refits
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_wuq._estimators.options import FitOptions
from sklearn_wuq._estimators.predictor import Predictor
from sklearn_wuq._members import find_source, has_members
from sklearn_wuq._members.base import MemberOptions, Source
from sklearn_wuq._members.ensembles import Bootstrap
from sklearn_wuq._members.labels import has_class_bias, predicts_likeliest
from sklearn_wuq._members.trees import TreesSource
from sklearn_wuq._utils.cloning import set_seeds, settled_copy, unfitted_copy, with_last_step
from sklearn_wuq._utils.containers import column_names
from sklearn_wuq._utils.labels import check_several_classes
from sklearn_wuq._utils.nesting import (
    check_fitted_step,
    classes_of,
    contains_frozen,
    is_wrapper,
    last_step,
    unwrap,
)
from sklearn_wuq._utils.splitting import Sample, fitted_classes, is_pairwise
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.measures._quantify import label_costs

# The number of bootstrap refits if `n_members` is None. Each costs a full fit. A row is left out of
# 37% of the resamples, so 20 are just enough for the seven that an out-of-bag prediction needs.
DEFAULT_RESAMPLES = 20


class FittedModel(NamedTuple):
    """The user's model after fitting, and what the later steps need in order to refit it."""

    #: The model fitted on all rows, or the frozen model. It becomes `estimator_`.
    estimator: Estimator
    #: It gives the members as they are, with no audit and no novelty detection.
    predictor: Predictor
    #: The fitted model that holds the members: `estimator` itself, or its bootstrap ensemble.
    member_model: Estimator
    #: An unfitted copy of `member_model`. Unless the model is frozen, a search in it is replaced by
    #: the candidate that it chose, so that refits do not search again.
    template: Estimator


def seeded_template(
    options: FitOptions, estimator: Estimator, rng: np.random.RandomState
) -> Estimator:
    """Return an unfitted copy of the model, with a seed in every part that had none.

    If the model draws its own members, as `BayesianLogisticRegression` does, and those are to be
    returned as they are, the copy also gets the `n_members` that was asked for.
    """
    template = set_seeds(unfitted_copy(estimator), rng)
    last = last_step(template)
    draws_members = hasattr(last, "predict_distribution") and hasattr(last, "n_members")
    returns_members = not (options.forces_bootstrap or options.is_audited)
    if options.n_members and returns_members and draws_members and not contains_frozen(template):
        last.set_params(n_members=options.n_members)
    return template


def fit_model(
    options: FitOptions,
    template: Estimator,
    X: Table,
    sample: Sample | None,
    rng: np.random.RandomState,
) -> FittedModel:
    """Fit a copy of the template, and find its members or make some by the bootstrap.

    `sample` is None for a frozen model that was given no labels. `X` only supplies column names.
    """
    # 1. Fit the model, which leaves its frozen parts as they are, and check its last step.
    estimator = unfitted_copy(template)
    if sample is None:
        check_is_fitted(estimator)
    else:
        _fit_on_sample(estimator, sample)
    _, last = unwrap(estimator)
    check_fitted_step(last)
    check_several_classes(classes_of(last))
    classes = fitted_classes(estimator, None if sample is None else sample.y)

    # 2. Decide whose labels `predict` returns. The model keeps its own, unless it is an ensemble or
    # a Bayesian model whose labels only follow its probabilities.
    has_own_members = has_members(last, options.is_audited)
    keeps_labels = hasattr(last, "predict") and not (
        has_own_members and _labels_may_follow_proba(estimator, classes)
    )

    # 3. Refit it on resamples, if that was asked for or nothing else would give any spread.
    if not contains_frozen(template):
        template = settled_copy(template, estimator)
    member_model = estimator
    if options.forces_bootstrap or not (has_own_members or options.is_audited):
        template = _bootstrap_template(options, template, rng)
        assert sample is not None  # Only a frozen model has none, and that was just refused.
        member_model = sample.fit(unfitted_copy(template))

    # 4. Find the source that reads the members from the last step.
    preprocessing, member_step = unwrap(member_model)
    shrinkage = options.shrinkage or 0.0
    member_options = MemberOptions(options.n_members, rng, shrinkage, options.is_audited)
    source = replace(find_source(member_step, member_options), classes=classes)
    if options.shrinkage is not None:
        _check_shrinkable(source, last)

    predictor = Predictor(
        preprocessing,
        source,
        label_model=estimator if keeps_labels else None,
        labels_are_likeliest=predicts_likeliest(source),
        names=column_names(X),
    )
    return FittedModel(estimator, predictor, member_model, template)


def _fit_on_sample(estimator: Estimator, sample: Sample) -> None:
    """Fit the model in place, and explain the error if it cannot take votes as weights."""
    try:
        sample.fit(estimator)
    except TypeError as error:
        if sample.votes is None or "sample_weight" not in str(error):
            raise
        raise TypeError(
            f"{type(last_step(estimator)).__name__} takes no sample_weight, so it cannot learn "
            "from votes. Fit it on other rows, and pass it in a FrozenEstimator."
        ) from error


def _labels_may_follow_proba(estimator: Estimator, classes: np.ndarray) -> bool:
    """Tell whether the likeliest class under `predict_proba` may replace the model's own label.

    It may not if the model's labels express a choice of the user's: if the model is frozen, is one
    of this package's wrappers, favours some classes as class weights do, or minimises a cost.
    """
    last = last_step(estimator)
    if contains_frozen(estimator) or is_wrapper(last) or has_class_bias(estimator):
        return False
    return not hasattr(last, "assess") or label_costs(last.measure, classes) is None


def _bootstrap_template(
    options: FitOptions, template: Estimator, rng: np.random.RandomState
) -> Estimator:
    """Return the unfitted model with its last step replaced by a bootstrap ensemble of that step.

    The steps in front are fitted once, on all rows. Refitting them on resamples would lose rare
    categories, and put copies of a row on both sides of every split inside a search or a
    TargetEncoder.
    """
    name = type(last_step(template)).__name__
    if contains_frozen(template):
        raise ValueError(
            f"This {name} would have to be refitted on resamples to get members, but it is "
            "frozen. Keep smoothing='auto' and method='auto', which audit it as it is; or pass "
            "it without FrozenEstimator, with its training rows."
        )
    if is_pairwise(template):
        raise ValueError(
            f"{name} takes a precomputed kernel or distances, which cannot be resampled by "
            "row. Keep smoothing='auto' and method='auto', or pass it the features."
        )
    n_resamples = options.n_members or DEFAULT_RESAMPLES
    seed = rng.randint(2**31 - 1)
    return with_last_step(
        template, lambda last: Bootstrap(last, n_resamples, options.n_jobs, seed, options.verbose)
    )


def _check_shrinkable(source: Source, last: Estimator) -> None:
    """Refuse a number as `smoothing` unless the members are trees."""
    if not isinstance(getattr(source, "parent", source), TreesSource):
        raise ValueError(
            "A number as smoothing shrinks the leaves of a forest or of bagged trees, and this "
            f"{type(last).__name__} is neither. Keep smoothing='auto' to calibrate it, or set "
            "smoothing=None to take its members as they are."
        )
