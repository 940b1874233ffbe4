"""A user's own outlier detector, in the place of our distance."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from sklearn_wuq._encoding._encoder import Encoded
from sklearn_wuq._fitting._cloning import seed, unfitted_copy
from sklearn_wuq._fitting._nesting import last_step
from sklearn_wuq._tables._rows import take_rows


@dataclass
class OwnDetector:
    """It gets points and shares of known words. A pipeline gets the last step's features."""

    detector: Any
    #: The standard deviation of its scores on the known rows.
    scale: float = 1.0

    def __call__(self, encoded: Encoded, guesses: np.ndarray) -> np.ndarray:
        """Return its scores in standard deviations. Higher is stranger."""
        return np.asarray(-self.detector.decision_function(self.input(encoded)) / self.scale)

    def input(self, encoded: Encoded) -> Any:
        if isinstance(self.detector, Pipeline):
            return encoded.features
        return np.hstack([encoded.points, np.nan_to_num(encoded.known.T)])


def fit_detector(
    detector: Any, encoded: Encoded, rows: np.ndarray, rng: np.random.RandomState
) -> OwnDetector:
    """Fit a copy on some of the rows."""
    if not (isinstance(detector, Pipeline) or encoded.points.shape[1] or len(encoded.known)):
        raise ValueError(
            f"{type(detector).__name__} needs numeric features, and this model has none. Put "
            "it in a pipeline behind a step that makes some, or set novelty='auto'."
        )
    # LocalOutlierFactor scores new rows only with this switch.
    switches = {name: True for name in detector.get_params() if name.split("__")[-1] == "novelty"}
    fitted = OwnDetector(seed(unfitted_copy(detector), rng).set_params(**switches))
    given = take_rows(fitted.input(encoded), rows)
    fitted.scale = float(fitted.detector.fit(given, None).decision_function(given).std()) or 1.0
    return fitted


def check_novelty(novelty: Any) -> None:
    """Refuse anything but "auto", None and a detector that can score new rows."""
    # LocalOutlierFactor has its decision_function only once it is switched to novelty.
    last = last_step(novelty) if hasattr(novelty, "fit") else None
    can_score = hasattr(novelty, "decision_function") or hasattr(last, "novelty")
    if novelty not in ("auto", None) and not can_score:
        raise ValueError(
            "novelty must be 'auto', None or an outlier detector such as IsolationForest(); "
            f"got {novelty!r}."
        )
