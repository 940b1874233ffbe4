"""A user's own outlier detector, in the place of our distance."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from sklearn_wuq._fitting._cloning import seed, unfitted_copy
from sklearn_wuq._tables._rows import take_rows
from sklearn_wuq.novelty._reader import Signs


@dataclass
class OwnDetector:
    """It gets points and shares of known words. A pipeline gets the last step's features."""

    detector: Any
    #: The standard deviation of its scores on the known rows.
    scale: float = 1.0

    def __call__(self, signs: Signs, guesses: np.ndarray) -> np.ndarray:
        """Return its scores in standard deviations. Higher is stranger."""
        return np.asarray(-self.detector.decision_function(self.input(signs)) / self.scale)

    def input(self, signs: Signs) -> Any:
        if isinstance(self.detector, Pipeline):
            return signs.features
        return np.hstack([signs.points, np.nan_to_num(signs.known.T)])


def fit_detector(
    detector: Any, signs: Signs, rows: np.ndarray, rng: np.random.RandomState
) -> OwnDetector:
    """Fit a copy on some of the rows."""
    if not (isinstance(detector, Pipeline) or signs.points.shape[1] or len(signs.known)):
        raise ValueError(
            f"{type(detector).__name__} needs numeric features, and this model has none. Put "
            "it in a pipeline behind a step that makes some, or set novelty='auto'."
        )
    # LocalOutlierFactor scores new rows only with this switch.
    switches = {name: True for name in detector.get_params() if name.split("__")[-1] == "novelty"}
    fitted = OwnDetector(seed(unfitted_copy(detector), rng).set_params(**switches))
    given = take_rows(fitted.input(signs), rows)
    fitted.scale = float(fitted.detector.fit(given, None).decision_function(given).std()) or 1.0
    return fitted
