"""Confidence intervals for an observed rate."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

# That of the intervals which reports print.
CONFIDENCE = 0.9


def rate_interval(
    sums: np.ndarray, confidence: float, squares: np.ndarray | None = None, heaviest: ArrayLike = 0
) -> np.ndarray:
    """Return the ends of an interval on a last axis; NaN where there are no rows.

    `sums[0]` is the weight of the rows with the event and `sums[1]` that of the others, and
    `squares` holds the same for the squares of the weights. Without those, the interval is
    Clopper and Pearson's. Otherwise each side counts as its own effective number of rows, since
    the event may come with the heavy ones. `heaviest` is the weight that a row may have, though
    none so heavy is among these.
    """
    squares = sums if squares is None else squares
    with np.errstate(invalid="ignore", divide="ignore"):
        heavier = np.maximum(np.fmax(*(squares / sums)), heaviest)
        # An exact interval asks what the rate could be, had the next row gone the other way.
        more, more_squares = (sums + heavier)[::-1], (squares + heavier**2)[::-1]
        least = betaincinv(sums**2 / squares, more**2 / more_squares, (1 - confidence) / 2)
        odds = least / (1 - least) * (squares / sums) / (more_squares / more)
        low, rest = np.where(sums > 0, odds / (1 + odds), 0)
    return np.where(np.isnan(heavier)[..., None], np.nan, np.stack([low, 1 - rest], axis=-1))
