"""How far rows lie from the training rows: the detector behind novelty="auto"."""

from typing import Any

import numpy as np

from sklearn_wuq._blocks import map_blocks
from sklearn_wuq._rows import some_rows
from sklearn_wuq._tables import as_table, numbers
from sklearn_wuq.sources._columns import (
    centre_and_spread,
    column_ranges,
    finite_numbers,
    varied_columns,
)

SAMPLE_ROWS = 2000
N_PROTOTYPES = 48
# Share of ordinary rows that stay below each threshold.
ORDINARY = 0.998


class DistanceNovelty:
    """Two distances, each against a threshold set by how far ordinary rows stray.

    Distance beyond the range of the training values catches one wild feature among many.
    Distance to the nearest of a few prototypes catches gaps and strange combinations.
    """

    def __init__(self, X: Any) -> None:
        table = as_table(X)
        self.columns = varied_columns(table) if table.ndim == 2 else np.arange(0)
        if not len(self.columns):
            return
        low, high = column_ranges(table, self.columns)
        rows = np.random.default_rng(0).permutation(some_rows(table.shape[0], SAMPLE_ROWS))
        sample = finite_numbers(table[rows], self.columns)
        self.centre, spread = centre_and_spread(sample)
        # The range keeps heavy tails and rare indicators from looking many deviations away.
        self.scale = np.maximum(spread, (high - low) / 6)
        self.low, self.high = (low - self.centre) / self.scale, (high - self.centre) / self.scale
        points = (sample - self.centre) / self.scale

        # Each half of the sample stands in for new rows against the other half.
        first, second = np.array_split(points, 2)
        self.prototypes = _spread_out(np.nan_to_num(first))
        gaps = _gap(second, self.prototypes)
        self.thresholds = np.array([_range_threshold(points), _gap_threshold(gaps)])
        self.prototypes = _spread_out(np.nan_to_num(points))

    def shares(self, X: Any) -> np.ndarray | None:
        """Return each row's share of ignorance: 0 up to a threshold, 1 from twice as far."""
        if not len(self.columns):
            return None
        width = len(self.columns) + N_PROTOTYPES
        return map_blocks(self._shares, as_table(X), values_per_row=width)[0]

    def _shares(self, table: Any) -> list[np.ndarray]:
        points = numbers(table, self.columns)
        points -= self.centre
        points /= self.scale
        points.clip(-1e100, 1e100, out=points)
        distances = np.array([_beyond(points, self.low, self.high), _gap(points, self.prototypes)])
        ratio = (distances / self.thresholds[:, None]).max(axis=0)
        return [(ratio - 1).clip(0, 1) ** 2]


def _beyond(points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    outside = np.fmax(np.maximum(low - points, points - high), 0)  # fmax drops NaN.
    return np.sqrt(np.einsum("rd,rd->r", outside, outside))


def _gap(points: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    """Return the distance to the nearest prototype, over the features that a row has."""
    missing = np.isnan(points)
    squares = prototypes**2
    if missing.any():
        points = np.where(missing, 0, points)
        lengths = squares @ ~missing.T
    else:
        lengths = squares.sum(axis=1)[:, None]
    nearest = (lengths - (2 * prototypes) @ points.T).min(axis=0)
    return np.sqrt(np.maximum(nearest + np.einsum("rd,rd->r", points, points), 0))


def _spread_out(points: np.ndarray) -> np.ndarray:
    """Pick typical rows, then repeatedly the row farthest from all picked so far."""
    chosen = list(range(min(len(points), N_PROTOTYPES // 3)))
    lengths = np.einsum("rd,rd->r", points, points)
    squares = _gap(points, points[chosen]) ** 2
    while len(chosen) < min(len(points), N_PROTOTYPES):
        chosen.append(far := int(squares.argmax()))
        np.minimum(squares, lengths + lengths[far] - 2 * points @ points[far], out=squares)
    return points[chosen]


def _range_threshold(points: np.ndarray) -> float:
    """Return how far rows fall outside the range of the other rows, but at least 1.5."""
    ordered = np.sort(points, axis=0)  # NaN goes last.
    present = (~np.isnan(points)).sum(axis=0)
    low, high = ordered[1], ordered[np.maximum(present - 2, 0), np.arange(len(present))]
    # A column in which a single row differs is constant without it, and would be ignored.
    varies = high > low
    strays = _beyond(points[:, varies], low[varies], high[varies])
    return max(float(np.quantile(strays, ORDINARY)), 1.5)


def _gap_threshold(gaps: np.ndarray) -> float:
    # With few rows, the largest gap seen says little about the next one.
    margin = 1 + 2 / np.sqrt(len(gaps))
    return max(float(np.quantile(gaps, ORDINARY) * margin), 1.5)
