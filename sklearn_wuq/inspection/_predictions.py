"""What the reports ask of a model, whatever its own measure is."""

from typing import Any

import numpy as np

from sklearn_wuq._fitting._blocks import BATCH_VALUES, map_blocks
from sklearn_wuq._fitting._nesting import last_step, transform, unwrap
from sklearn_wuq.estimators._functions import predict_distribution
from sklearn_wuq.measures._quantify import quantify


def epistemic_under(measure: str, model: Any, X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's probabilities, and its epistemic uncertainty under this measure."""
    preprocessing, last = unwrap(model)

    def batch(rows: Any) -> list[np.ndarray]:
        belief = predict_distribution(last, rows)
        return [belief.mean(), quantify(belief, measure).epistemic]

    width = 100 * len(last_step(model).classes_)  # A hundred members, as in a forest.
    proba, epistemic = map_blocks(
        batch, transform(preprocessing, X), values_per_row=width, block_values=BATCH_VALUES
    )
    return proba, epistemic
