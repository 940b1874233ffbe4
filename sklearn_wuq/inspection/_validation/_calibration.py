"""TU beside the error rate, by level and by group of rows, and the test of their agreement."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammainccinv

from sklearn_wuq._labels._intervals import CONFIDENCE, rate_interval
from sklearn_wuq.inspection._validation._findings import Table
from sklearn_wuq.inspection._validation._labelled import LabelledRows, sum_squares
from sklearn_wuq.metrics._calibration import EDGES

# The chance of a false alarm for all rows. The classes and segments share as much again.
LEVEL = 0.05
# A calibration error is too small to matter below this share of the standard deviation of one
# row's outcome. That is 0.005 at an error rate of 1%, 0.015 at 10% and 0.025 at 50%.
TOLERANCE = 0.05
# Rows pass only if they rule out a gap of this many tolerances, or else of this size.
LARGE_GAP, LEAST_LARGE_GAP = 5, 0.005


class Sums(NamedTuple):
    """Sums over the rows in each cell of a table of groups by levels."""

    n_rows: np.ndarray
    #: The weight of the rows, and the weighted sums of the stated chances and of the errors.
    weight: np.ndarray
    stated: np.ndarray
    errors: np.ndarray
    #: Sums of squares over independent observations: of the weight, and of the weight times the
    #: error, its complement, and the residual.
    squares: np.ndarray
    wrong_squares: np.ndarray
    right_squares: np.ndarray
    residual_squares: np.ndarray
    #: What the last would be at least, if the stated chances were right.
    noise: np.ndarray


def sum_cells(
    wrong: np.ndarray, stated: np.ndarray, rows: LabelledRows, part: np.ndarray, edges: np.ndarray
) -> Sums:
    """Return the sums for each `part` of the rows, at each level between the `edges`."""
    n_levels, weights = len(edges) - 1, rows.weights
    cells, size = edges[1:-1].searchsorted(stated) + part * n_levels, (part.max() + 1) * n_levels
    noise = weights**2 * stated * (1 - stated) / rows.n_votes
    terms = (None, weights, weights * stated, weights * wrong)
    sums = [np.bincount(cells, term, size) for term in terms]
    for term in (1, wrong, 1 - wrong, wrong - stated):
        sums.append(sum_squares(weights * term, cells, size, rows.group))
    return Sums(
        *np.reshape([*sums, np.bincount(cells, noise, size)], (-1, size // n_levels, n_levels))
    )


def calibration_tables(
    wrong: np.ndarray,
    stated: np.ndarray,
    rows: LabelledRows,
    partitions: list[np.ndarray],
    keys: list[tuple[Any, Any]],
) -> tuple[Table, Table]:
    """Return the lines by level and by group.

    Each partition numbers the rows' groups from 0, and the first has all rows in one. `keys` has
    the segment and the class of each group.
    """

    def sum_parts(edges: np.ndarray) -> Sums:
        return Sums(
            *np.hstack([sum_cells(wrong, stated, rows, part, edges) for part in partitions])
        )

    by_level = sum_parts(EDGES)
    # The squares add up over the levels, unless a group has rows at several.
    is_additive = rows.group is None
    whole = Sums(*np.sum(by_level, 2, keepdims=True)) if is_additive else sum_parts(EDGES[[0, -1]])
    starts = [{"segment": segment, "class": label} for segment, label in keys]
    names = [f"{low:.0%} to {high:.0%}" for low, high in pairwise(EDGES)]
    levels = [
        starts[group] | {"level": names[level]} | line
        for group, level, line in _rates(by_level, rows.weights.max())
    ]
    alarms = np.r_[LEVEL, np.full(len(keys) - 1, LEVEL / max(len(keys) - 1, 1))]
    errors, limits = errors_and_limits(by_level, alarms, rows)
    groups = []
    for group, _, line in _rates(whole, rows.weights.max()):
        error, limit = float(errors[group]), float(limits[group])
        line |= {"calibration_error": error, "calibrated": error <= limit, "limit": limit}
        groups.append(starts[group] | line | {"verdict": verdict_of(line)})
    return levels, groups


def verdict_of(line: dict[str, Any]) -> str:
    """Return "failed", "passed", or "unclear" where the rows leave room for a large gap."""
    if not line["calibrated"]:
        return "failed"
    total = line["total"]
    gap = max(total - line["error_low"], line["error_high"] - total, line["calibration_error"])
    large = max(LARGE_GAP * TOLERANCE * abs(total * (1 - total)) ** 0.5, LEAST_LARGE_GAP)
    return "passed" if gap <= large else "unclear"


def errors_and_limits(
    sums: Sums, level: np.ndarray | float, rows: LabelledRows
) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's calibration error, and the limit above which it fails.

    A group that is within the tolerance exceeds its limit with a chance of about `level`.

    The estimate of the squared error is a weighted sum of squares of the levels' gaps, less their
    variances. Its upper tail is far longer than a normal one, so it is matched with a shifted
    gamma distribution of the same three cumulants (Pearson's approximation).
    """
    weight, gaps = sums.weight.sum(axis=1), sums.errors - sums.stated
    pairs = sums.weight**2 - sums.squares
    has_pairs = pairs > 1e-9 * sums.squares
    products = (gaps**2 - sums.residual_squares) / np.where(has_pairs, pairs, np.inf)
    squared_error = (sums.weight * products).sum(axis=1) / weight

    scales = _variances(sums, rows) / np.where(has_pairs, sums.weight, np.inf) / weight[:, None]

    mean = sums.stated.sum(axis=1) / weight
    allowed = TOLERANCE**2 * abs(mean * (1 - mean))
    # The estimate varies most if all of the allowed gap is at the noisiest level.
    largest = np.maximum(scales.max(axis=1), 1e-30)
    variance = 2 * (scales**2).sum(axis=1) + 4 * allowed * largest + 1e-60
    third = 8 * (scales**3).sum(axis=1) + 24 * allowed * largest**2 + 1e-90
    shape = np.minimum(4 * variance**3 / third**2, 1e6)
    margin = (gammainccinv(shape, level) - shape) * np.sqrt(variance / shape)
    return np.sqrt(np.maximum(squared_error, 0)), np.sqrt(allowed + margin)


def _variances(sums: Sums, rows: LabelledRows) -> np.ndarray:
    """Return the variance of each cell's sum of residuals, where the stated chances are right."""
    extra_weight = np.ptp(rows.weights)
    if not extra_weight and rows.group is None and (rows.n_votes == 1).all():
        # The variance is known. A third of the way to the observed one allows for the long tail
        # of rare errors, as in Bernstein's inequality.
        return np.asarray(sums.noise + np.maximum(sums.residual_squares - sums.noise, 0) / 3)
    # A gap may be the absence of a few heavy rows, which are then absent from the squares too.
    gaps, stated = sums.errors - sums.stated, sums.stated / np.maximum(sums.weight, 1)
    unseen = extra_weight * abs(gaps) * np.where(gaps < 0, 1 - stated, stated) ** 2
    return np.asarray(np.maximum(sums.residual_squares + unseen, sums.noise))


def _rates(sums: Sums, heaviest: float) -> Iterator[tuple[Any, ...]]:
    """Yield the group and the level of each cell with rows, and its figures."""
    counts = np.array([sums.errors, np.maximum(sums.weight - sums.errors, 0)])
    squares = np.array([sums.wrong_squares, sums.right_squares])
    intervals = rate_interval(counts, CONFIDENCE, squares, heaviest)
    for cell in zip(*sums.n_rows.nonzero(), strict=True):
        weight, (low, high) = sums.weight[cell], intervals[cell]
        means = {"total": sums.stated[cell] / weight, "error": sums.errors[cell] / weight}
        yield *cell, {"rows": int(sums.n_rows[cell]), **means, "error_low": low, "error_high": high}
