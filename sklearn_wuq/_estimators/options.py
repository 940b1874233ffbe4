"""The parameters of `UncertaintyClassifier`, checked once and resolved into a typed record.

`smoothing` and `novelty` each combine a switch with a setting. `FitOptions` holds these apart, so
that no later step of `fit` has to interpret the user's values again.
"""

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

    #: Whether to calibrate the model and estimate its dispersion, as ``smoothing="auto"`` asks.
    is_audited: bool
    #: The strength of hierarchical shrinkage for trees, if `smoothing` is a number.
    shrinkage: float | None
    #: Whether the members are bootstrap refits even if the model has members of its own.
    forces_bootstrap: bool
    #: Whether to detect unfamiliar rows.
    has_novelty: bool
    #: The user's outlier detector, if `novelty` is one.
    detector: Estimator | None
    #: The remaining fields are the parameters of the same names, as the user gave them.
    measure: MeasureLike
    n_members: int | None
    seen: bool | str
    n_jobs: int | None
    verbose: int

    @property
    def has_stages(self) -> bool:
        """Whether the audit or novelty is on. If neither is, the members are used as they are."""
        return self.is_audited or self.has_novelty


def resolve_options(params: dict[str, Any]) -> FitOptions:
    """Check the parameters, as `get_params` gives them, and return what they ask for."""
    resolve_measure(params["measure"])
    check_choice(params["method"], "method", ("auto", "bootstrap"))
    if params["n_members"] is not None:
        check_count(params["n_members"], "n_members", 2)
    shrinkage = _read_shrinkage(params["smoothing"])
    novelty = params["novelty"]
    check_novelty(novelty)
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
    """Check `smoothing`, and return it as a float if it is a number, or else None."""
    is_number = isinstance(smoothing, numbers.Real) and not isinstance(smoothing, bool)
    is_valid = 0 <= smoothing < np.inf if is_number else smoothing in ("auto", None)
    if not is_valid:
        raise ValueError(f"smoothing must be 'auto', None or a number >= 0, got {smoothing!r}.")
    return float(smoothing) if is_number else None
