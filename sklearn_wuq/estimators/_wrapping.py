"""Accepting a plain classifier wherever a model with uncertainty is needed."""

from typing import Any

from sklearn.utils import check_random_state

from sklearn_wuq._fitting._cloning import seed, unfitted_copy, with_last_step
from sklearn_wuq._fitting._nesting import gives_uncertainty, is_frozen, is_search, last_step, layers
from sklearn_wuq._prediction._methods import DistributionClassifier
from sklearn_wuq.estimators._classifier import UncertaintyClassifier
from sklearn_wuq.measures._quantify import MeasureLike


def with_uncertainty(
    estimator: Any, measure: MeasureLike | None = None, seen: bool | str = "auto"
) -> Any:
    """Return a model that gives uncertainty under the measure wanted, wrapped only if need be."""
    if estimator is None or not gives_uncertainty(estimator):
        measure = "wasserstein" if measure is None else measure
        return UncertaintyClassifier(estimator, measure=measure, seen=seen)
    if measure is None:
        return estimator
    # A frozen model is never changed, and a search may choose a measure of its own.
    is_settled = is_frozen(estimator) or any(map(is_search, layers(estimator)))
    if isinstance(last_step(estimator), DistributionClassifier) and not is_settled:
        return with_last_step(
            unfitted_copy(estimator), lambda last: last.set_params(measure=measure)
        )
    return UncertaintyClassifier(
        estimator, measure=measure, smoothing=None, novelty=None, seen=seen
    )


def ready_to_fit(
    estimator: Any, measure: MeasureLike | None, random_state: Any, seen: bool | str = "auto"
) -> Any:
    """Return an unfitted, seeded copy of `with_uncertainty(estimator)`."""
    model = unfitted_copy(with_uncertainty(estimator, measure, seen))
    return model if random_state is None else seed(model, check_random_state(random_state))
