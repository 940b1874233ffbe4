"""Fitting the wrapped model, and finding its members."""

from dataclasses import replace
from typing import Any, NamedTuple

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

DEFAULT_RESAMPLES = 20


class FittedModel(NamedTuple):
    """The user's model after fitting, and what it takes to fit it again."""

    estimator: Estimator
    predictor: Predictor
    #: The model that gives the members, which is another if they are refits, and an unfitted copy.
    with_members: Any
    template: Estimator


def seeded_template(options: FitOptions, estimator: Estimator, rng: np.random.RandomState) -> Any:
    """Return an unfitted copy with a seed in every part, and the number of draws asked for."""
    template = set_seeds(unfitted_copy(estimator), rng)
    last = last_step(template)
    draws_its_own = hasattr(last, "predict_distribution") and hasattr(last, "n_members")
    is_taken_as_it_is = not (options.forces_bootstrap or options.is_audited)
    if options.n_members and is_taken_as_it_is and draws_its_own and not contains_frozen(template):
        last.set_params(n_members=options.n_members)
    return template


def fit_model(
    options: FitOptions,
    template: Estimator,
    X: Table,
    sample: Sample | None,
    rng: np.random.RandomState,
) -> FittedModel:
    """Fit a copy of the template, and find its members or refit it to make some."""
    estimator, is_audited = unfitted_copy(template), options.is_audited
    if sample is None:
        check_is_fitted(estimator)
    else:
        _fit(estimator, sample)
    _, last = unwrap(estimator)
    check_fitted_step(last)
    check_several_classes(classes_of(last))
    classes = fitted_classes(estimator, None if sample is None else sample.y)

    wanted = MemberOptions(options.n_members, rng, options.shrinkage or 0.0, is_audited)
    with_members, is_ensemble = estimator, has_members(last, is_audited)
    keeps_labels = hasattr(last, "predict") and not (
        is_ensemble and _leaves_labels_open(estimator, classes)
    )
    if not contains_frozen(template):
        template = settled_copy(template, estimator)
    if options.forces_bootstrap or not (is_ensemble or is_audited):
        template = _resampling(options, template, rng)
        assert sample is not None
        with_members = sample.fit(unfitted_copy(template))
    preprocessing, inner = unwrap(with_members)
    source = replace(find_source(inner, wanted), classes=classes)
    if options.shrinkage is not None:
        _check_shrinkable(source, last)
    label_model = estimator if keeps_labels else None
    predictor = Predictor(
        preprocessing, source, label_model, predicts_likeliest(source), column_names(X)
    )
    return FittedModel(estimator, predictor, with_members, template)


def _fit(estimator: Estimator, sample: Sample) -> None:
    try:
        sample.fit(estimator)
    except TypeError as error:
        if sample.votes is None or "sample_weight" not in str(error):
            raise
        raise TypeError(
            f"{type(last_step(estimator)).__name__} takes no sample_weight, so it cannot learn "
            "from votes. Fit it on other rows, and pass it in a FrozenEstimator."
        ) from error


def _check_shrinkable(source: Source, last: Estimator) -> None:
    if not isinstance(getattr(source, "parent", source), TreesSource):
        raise ValueError(
            "A number as smoothing shrinks the leaves of a forest or of bagged trees, and this "
            f"{type(last).__name__} is neither. Keep smoothing='auto' to calibrate it, or set "
            "smoothing=None to take its members as they are."
        )


def _leaves_labels_open(estimator: Estimator, classes: np.ndarray) -> bool:
    """Tell whether the user has left the choice of labels to the probabilities."""
    last = last_step(estimator)
    if contains_frozen(estimator) or is_wrapper(last) or has_class_bias(estimator):
        return False
    return not hasattr(last, "assess") or label_costs(last.measure, classes) is None


def _resampling(options: FitOptions, template: Estimator, rng: np.random.RandomState) -> Any:
    """Return the model with its last step refitted on resamples, behind one fit of the rest.

    Refitting the rest too would lose rare categories, and put copies of a row on both sides of
    every split inside a search or a TargetEncoder.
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
    n_members, state = options.n_members or DEFAULT_RESAMPLES, rng.randint(2**31 - 1)
    return with_last_step(
        template, lambda last: Bootstrap(last, n_members, options.n_jobs, state, options.verbose)
    )
