"""Predictions for rows that a model did not see, wherever they come from."""

from typing import Any, NamedTuple

import numpy as np

from sklearn_wuq._fitting._blocks import BATCH_VALUES, map_blocks
from sklearn_wuq._fitting._nesting import transform
from sklearn_wuq.sources._base import Moments, Source


class HeldOut(NamedTuple):
    """Positions in the sample, and what the model makes of those rows without having seen them."""

    rows: np.ndarray
    proba: np.ndarray
    #: Where they came from, in words.
    origin: str
    #: The share of the model's training rows that the predicting models had.
    share: float = 1.0
    #: If those are copies: for each row, the two terms of their members' `hellinger_variance`.
    members: np.ndarray | None = None


def source_proba(preprocessing: list[Any], source: Source, X: Any) -> np.ndarray:
    """Return a fitted model's probabilities."""

    def batch(rows: Any) -> list[np.ndarray]:
        features = transform(preprocessing, rows)
        return [source.proba(features, source.encode(features))]

    return map_blocks(batch, X, values_per_row=source.batch_width, block_values=BATCH_VALUES)[0]


def source_answers(preprocessing: list[Any], source: Source, X: Any) -> np.ndarray:
    """Return a fitted model's probabilities, followed by its members' `hellinger_variance`."""

    def batch(rows: Any) -> list[np.ndarray]:
        features = transform(preprocessing, rows)
        proba = source.proba(features, codes := source.encode(features))
        moments = source.moments(codes) if source.has_members else Moments(proba, np.sqrt(proba))
        return [np.column_stack([proba, *moments.hellinger_variance()])]

    return map_blocks(batch, X, values_per_row=source.batch_width, block_values=BATCH_VALUES)[0]
