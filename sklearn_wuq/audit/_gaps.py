"""Rows that no labelled row speaks for, where the correction may add doubt but no certainty.

The correction is a regression, and only extrapolates there. Such a row is either more remote than
nearly all labelled rows, or lies in a wide empty stretch in the middle of one column. A distance
over all columns would miss the second kind, since the other columns drown it.
"""

from dataclasses import dataclass

import numpy as np

# The labels speak fully for a row if this many labelled rows are at least as remote.
SUPPORTING_ROWS = 8
# A stretch counts if it is this many standard deviations wide, and has this share of the column's
# distinct values, and `SUPPORTING_ROWS`, on either side. Tails and codes have wide steps anyway.
LEAST_WIDTH, LEAST_SHARE = 0.5, 0.05
# So many rows are plenty to find such stretches.
MOST_ROWS = 2000


@dataclass
class Gaps:
    """Where the labelled rows end."""

    n_rows: int
    #: For each empty stretch: its dimension of the points, its middle and half of its width.
    dimensions: np.ndarray
    middles: np.ndarray
    half_widths: np.ndarray

    def hold_back(
        self, corrected: np.ndarray, own: np.ndarray, points: np.ndarray, surprise: np.ndarray
    ) -> None:
        """Move unsupported rows, in place, to the least sure mix of two (class, row) opinions."""
        lacking = np.maximum(1 - self.n_rows / SUPPORTING_ROWS * np.exp(-surprise), 0) ** 2
        if len(self.dimensions):
            depths = 1 - np.abs(points[:, self.dimensions] - self.middles) / self.half_widths
            # The support ends a quarter of the way to the middle.
            lacking = np.maximum(lacking, np.minimum(4 * depths.max(axis=1), 1))
        if len(rows := np.flatnonzero(lacking)):
            start, step = corrected[:, rows], own[:, rows] - corrected[:, rows]
            least_sure = -(start * step).sum(axis=0) / ((step * step).sum(axis=0) + 1e-300)
            corrected[:, rows] += lacking[rows] * least_sure.clip(0, 1) * step


def find_gaps(points: np.ndarray) -> Gaps:
    """Take the labelled rows as points."""
    ordered = np.sort(points[:: 1 + len(points) // MOST_ROWS].T, axis=1)
    steps = np.diff(ordered, axis=1)
    below = np.cumsum(steps > 0, axis=1)
    n_distinct = below[:, -1:] + 1
    is_inner = np.minimum(below, n_distinct - below) >= SUPPORTING_ROWS + LEAST_SHARE * n_distinct
    where = np.nonzero(is_inner & (steps > LEAST_WIDTH * ordered.std(axis=1, keepdims=True)))
    return Gaps(len(points), where[0], ordered[where] + steps[where] / 2, steps[where] / 2)
