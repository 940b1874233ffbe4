"""Exact binomial bounds, and many tests under one error budget. These functions know no model."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr
from scipy.stats import binom


def p_value(errors: ArrayLike, rows: ArrayLike, rate: float) -> np.ndarray:
    """Return the chance of so few errors in so many rows, if their true rate were `rate`."""
    return np.asarray(bdtr(errors, rows, rate))


def fewest_rows(rate: float, level: float) -> int:
    """Return the number of rows on which a test at `level` passes, if none is an error."""
    return math.ceil(math.log(level) / math.log1p(-rate))


def most_errors(rows: np.ndarray, rate: float, level: float) -> np.ndarray:
    """Return the most errors with which a test at `level` passes, or -1 if it cannot."""
    return np.asarray(binom.ppf(level, rows, rate) - 1)


class Tests(NamedTuple):
    """Tests in a fixed order, and where among them the parts of an error budget start."""

    p_values: np.ndarray
    #: Positions in `p_values`, rising.
    starts: np.ndarray
    #: The share of the budget at each start. They sum to 1.
    shares: np.ndarray


def fall_back(tests: Tests, budget: float) -> tuple[np.ndarray, float]:
    """Return which tests pass, and the share of the budget that gets past the last one.

    This is the fallback procedure. A test passes if its p-value is at most the budget that has
    reached it, and then hands that budget to the next test. A test that fails keeps it.
    """
    passed, carried = np.zeros(len(tests.p_values), dtype=bool), 0.0
    ends = [*tests.starts[1:], len(passed)]
    for start, end, share in zip(tests.starts, ends, tests.shares, strict=True):
        carried += share
        passed[start:end] = np.logical_and.accumulate(tests.p_values[start:end] <= carried * budget)
        carried *= passed[start:end].all()
    return passed, carried


def share_budget(sequences: Sequence[Tests], budget: float) -> list[np.ndarray]:
    """Return which tests pass in each sequence. The chance of any false pass is at most `budget`.

    The sequences get equal parts. What gets past the end of one is dealt out equally again, as
    in Holm's procedure; dividing by the number of sequences less those shares sums that series.
    """
    finished = 0.0
    while True:
        results = [fall_back(tests, budget / (len(sequences) - finished)) for tests in sequences]
        before, finished = finished, sum(share for _, share in results)
        if finished <= before or math.isclose(finished, len(sequences)):
            return [passed for passed, _ in results]
