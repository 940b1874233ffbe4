"""Exact binomial tests, and fixed-sequence testing with control of the family-wise error rate.

With k errors among n rows, the hypothesis that the true error rate is above r has the p-value

    p = P(Binomial(n, r) <= k).

It is at most a level exactly when the one-sided Clopper-Pearson upper bound, at the confidence 1 -
level, is at most r.

Many such tests share one error budget. Within a sequence they follow the fallback procedure, which
is fixed-sequence testing with several starting points. Between sequences, unspent budget is passed
on as in Holm's procedure. docs/rejection.md has the proof. Nothing here knows of a model.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr
from scipy.stats import binom


class HypothesisSequence(NamedTuple):
    """The p-values of hypotheses in a fixed order, and where parts of an error budget start."""

    p_values: np.ndarray
    #: The positions in `p_values` at which testing starts, in rising order.
    starts: np.ndarray
    #: The share of the budget at each start. They sum to 1.
    shares: np.ndarray


def share_budget(sequences: Sequence[HypothesisSequence], budget: float) -> list[np.ndarray]:
    """Return which tests pass in each sequence. The chance of any false pass is at most `budget`.

    Each of the m sequences starts with budget / m. Budget that survives a sequence's last test is
    shared out equally again, as in Holm's procedure. If the surviving shares of the sequences sum
    to R, that comes to budget / (m - R) for each. The tests are repeated until R stops growing.
    """
    returned = 0.0
    while True:
        level = budget / (len(sequences) - returned)
        results = [fallback_procedure(tests, level) for tests in sequences]
        returned_before = returned
        returned = sum(share for _, share in results)
        if returned <= returned_before or math.isclose(returned, len(sequences)):
            return [passed for passed, _ in results]


def fallback_procedure(tests: HypothesisSequence, budget: float) -> tuple[np.ndarray, float]:
    """Return a mask of the tests that pass, and the share of the budget that gets past the last.

    A test passes, which means that its null hypothesis is rejected, if its p-value is at most the
    budget that has reached it. It then hands that budget to the next test. A test that fails uses
    it up, and testing resumes at the next start, with that start's own share.
    """
    passed = np.zeros(len(tests.p_values), dtype=bool)
    carried = 0.0
    ends = [*tests.starts[1:], len(passed)]
    for start, end, share in zip(tests.starts, ends, tests.shares, strict=True):
        carried += share
        passed[start:end] = np.logical_and.accumulate(tests.p_values[start:end] <= carried * budget)
        carried *= passed[start:end].all()
    return passed, carried


def binomial_p_value(errors: ArrayLike, rows: ArrayLike, rate: float) -> np.ndarray:
    """Return the one-sided p-value P(Binomial(`rows`, `rate`) <= `errors`), elementwise."""
    return np.asarray(bdtr(errors, rows, rate))


def fewest_rows(rate: float, level: float) -> int:
    """Return the smallest number of rows on which a test at `level` passes, if none is an error.

    That is the smallest n with (1 - rate)^n <= level.
    """
    return math.ceil(math.log(level) / math.log1p(-rate))


def most_errors(rows: np.ndarray, rate: float, level: float) -> np.ndarray:
    """Return the most errors with which a test at `level` passes, or -1 if it cannot."""
    return np.asarray(binom.ppf(level, rows, rate) - 1)
