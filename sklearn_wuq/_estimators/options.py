"""The parameters of `UncertaintyClassifier`, checked once and resolved into what they ask for."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_wuq._novelty.remoteness import check_novelty
from sklearn_wuq._utils.nesting import check_classifier
from sklearn_wuq._utils.typing import Estimator
from sklearn_wuq._utils.validation import check_choice, check_count, check_seen
from sklearn_wuq.measures._quantify import MeasureLike, resolve_measure


@dataclass(frozen=True)
class FitOptions:
    """What the steps of `fit` need to know of the user's parameters."""

    #: Whether to calibrate the model and measure its split, as ``smoothing="auto"`` asks.
    is_audited: bool
    #: The strength of hierarchical shrinkage for trees, if `smoothing` is a number.
    shrinkage: float | None
    #: Whether the members are bootstrap refits even if the model has members of its own.
    forces_bootstrap: bool
    #: Whether to detect unfamiliar rows, and the user's outlier detector if they gave one.
    has_novelty: bool
    detector: Estimator | None
    #: These are as the user gave them.
    measure: MeasureLike
    n_members: int | None
    seen: bool | str
    n_jobs: int | None
    verbose: int

    @property
    def has_stages(self) -> bool:
        """Whether anything is fitted behind the model. If not, its members are used as they are."""
        return self.is_audited or self.has_novelty


def resolve_options(params: dict[str, Any]) -> FitOptions:
    """Check the estimator's parameters, given by name, and return what they ask for."""
    resolve_measure(params["measure"])
    check_choice(params["method"], "method", ("auto", "bootstrap"))
    if params["n_members"] is not None:
        check_count(params["n_members"], "n_members", 2)
    shrinkage = _read_shrinkage(params["smoothing"])
    check_novelty(novelty := params["novelty"])
    check_seen(params["seen"])
    if params["estimator"] is not None:
        check_classifier(params["estimator"])
    return FitOptions(
        is_audited=params["smoothing"] == "auto",
        shrinkage=shrinkage,
        forces_bootstrap=params["method"] == "bootstrap",
        has_novelty=novelty is not None,
        detector=None if isinstance(novelty, str) else novelty,
        measure=params["measure"],
        n_members=params["n_members"],
        seen=params["seen"],
        n_jobs=params["n_jobs"],
        verbose=params["verbose"],
    )


def _read_shrinkage(smoothing: Any) -> float | None:
    is_number = isinstance(smoothing, numbers.Real) and not isinstance(smoothing, bool)
    if not (0 <= smoothing < np.inf if is_number else smoothing in ("auto", None)):
        raise ValueError(f"smoothing must be 'auto', None or a number >= 0, got {smoothing!r}.")
    return float(smoothing) if is_number else None
