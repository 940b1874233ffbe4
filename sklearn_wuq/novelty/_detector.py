"""A user's own outlier detector, in the place of our distance."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from sklearn_wuq._fitting._cloning import seed, unfitted_copy
from sklearn_wuq._tables._frames import as_table, is_table
from sklearn_wuq._tables._rows import some_rows, take_rows
from sklearn_wuq.audit._points import centre_and_spread
from sklearn_wuq.novelty._ramp import Ramp

SCORED_ROWS = 5000


class Detector:
    """Gives the detector the last step's features if those are plain numbers, and else our points.

    In sparse rows every direction is nearly empty, so no detector finds anything there. A pipeline
    can prepare its own input, and always gets the features.
    """

    def __init__(
        self, detector: Any, features: Any, points: np.ndarray, rng: np.random.RandomState
    ) -> None:
        self.detector = seed(unfitted_copy(detector), rng)
        # LocalOutlierFactor scores new rows only with this switch.
        names = [name for name in detector.get_params() if name.split("__")[-1] == "novelty"]
        self.detector.set_params(**dict.fromkeys(names, True))
        self.fill: np.ndarray | None = None
        if not isinstance(detector, Pipeline) and (numbers := _plain(features)) is not None:
            keeps_gaps = (
                hasattr(detector, "__sklearn_tags__") and get_tags(detector).input_tags.allow_nan
            )
            means, _ = centre_and_spread(numbers)
            self.fill = means * np.nan if keeps_gaps else means
        elif not isinstance(detector, Pipeline) and not points.shape[1]:
            raise ValueError(
                f"{type(detector).__name__} needs numeric features, and this model has none. Put "
                "it in a pipeline behind a step that makes some, or set novelty='auto'."
            )
        given = self._input(features, points)
        self.detector.fit(given, None)
        scored = some_rows(len(points), SCORED_ROWS, rng)
        typical, mild, rare = np.quantile(self._scores(take_rows(given, scored)), [0.5, 0.85, 0.99])
        # Detectors' own cut-offs flag up to half of the training rows.
        ordinary = max(rare, 0.0) + 1e-12
        self.ramp = Ramp(mild, ordinary, ordinary + (ordinary - typical) / 2)

    def shares(self, features: Any, points: np.ndarray) -> np.ndarray:
        return self.ramp(self._scores(self._input(features, points)))

    def _scores(self, given: Any) -> np.ndarray:
        return -self.detector.decision_function(given)

    def _input(self, features: Any, points: np.ndarray) -> Any:
        if self.fill is None:
            return features if isinstance(self.detector, Pipeline) else points
        numbers = np.asarray(features.toarray() if sparse.issparse(features) else features, float)
        return np.where(np.isfinite(numbers), numbers, self.fill)


def _plain(features: Any) -> np.ndarray | None:
    if sparse.issparse(features) or not is_table(features):
        return None
    numbers = np.asarray(as_table(features))
    return numbers.astype(np.float64) if numbers.dtype.kind in "biuf" else None
