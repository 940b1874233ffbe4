"""Accepting a plain classifier wherever a model with uncertainty is needed."""

from typing import Any

from sklearn.utils import check_random_state

from sklearn_wuq._fitting._cloning import seed, unfitted_copy
from sklearn_wuq._fitting._nesting import gives_uncertainty
from sklearn_wuq.estimators._classifier import UncertaintyClassifier
from sklearn_wuq.measures._quantify import MeasureLike


def with_uncertainty(
    estimator: Any, measure: MeasureLike | None = None, seen: bool | str = "auto"
) -> Any:
    """Return the estimator if it gives uncertainty under the measure wanted, else a wrapper."""
    if estimator is None or not gives_uncertainty(estimator):
        measure = "wasserstein" if measure is None else measure
        return UncertaintyClassifier(estimator, measure=measure, seen=seen)
    if measure is None:
        return estimator
    return UncertaintyClassifier(estimator, measure=measure, smoothing=None, novelty=None)


def ready_to_fit(
    estimator: Any, measure: MeasureLike | None, random_state: Any, seen: bool | str = "auto"
) -> Any:
    """Return an unfitted, seeded copy of `with_uncertainty(estimator)`."""
    model = unfitted_copy(with_uncertainty(estimator, measure, seen))
    return model if random_state is None else seed(model, check_random_state(random_state))
