"""The checks of one model's claims against held-out labels: its TU, its promises and its split.

1. Calibration. The debiased, binned calibration error of `metrics._calibration` is tested against a
   tolerance, with Pearson's three-moment approximation to its distribution. The test is made on
   several subsets of the rows: all of them, each predicted class and each segment. (The report
   calls these subsets `groups`. In this file, a group is a set of rows that depend on each other.)
2. A rejector's promises. Each promised rate is compared with a Clopper-Pearson interval of the
   observed one, with Bonferroni's correction over the promises.
3. The split into AU and EU. Several votes for each row give an unbiased estimate of the squared
   distance from the true probabilities, and a lower and an upper bound on the Bayes error.

Rows are weighted by the inverse of their chance of a label. Variances count each group as one
observation, and allow for a heavy row that the sample happened to miss.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammainccinv

from sklearn_wuq._utils.labels import chance_of_error, positions_in
from sklearn_wuq._utils.printing import ALL_LABEL
from sklearn_wuq._utils.sampling import REPORT_CONFIDENCE, Sampling, rate_interval
from sklearn_wuq._utils.typing import Labels
from sklearn_wuq.inspection._validation_report import Record, Records
from sklearn_wuq.metrics._calibration import LEVEL_EDGES, unbiased_squared_gaps

# The significance level of the calibration test on all rows. The classes and segments share as much
# again, so that at most a tenth of the models within the tolerance fail anywhere.
CALIBRATION_ALPHA = 0.05
# A calibration error is too small to matter below this share of the standard deviation of one
# row's outcome. That is 0.005 at an error rate of 1%, 0.015 at 10% and 0.025 at 50%.
TOLERANCE = 0.05
# A subset that does not fail passes only if its rows rule out a gap of this many tolerances.
LARGE_GAP_TOLERANCES = 5
# That gap is at least this wide. As TU nears 0 so does the tolerance, and no subset could pass.
SMALLEST_LARGE_GAP = 0.005


class LabelledRows(NamedTuple):
    """The true labels of the rows, and how the rows were sampled."""

    #: The classes of all models that are judged.
    classes: np.ndarray
    #: Shape (row, class): the share of each row's labels in each class. What a row's shares lack of
    #: 1 is in a class that no model knows.
    shares: np.ndarray
    #: The number of labels that each row has.
    n_votes: np.ndarray
    #: How many rows of the population each row stands for: one over its chance of a label.
    weights: np.ndarray
    #: A number for each row, shared by rows that depend on each other. None if none do.
    group: np.ndarray | None = None

    def wrong(self, predicted: Labels) -> np.ndarray:
        """Return the share of each row's labels that differ from the predicted one."""
        return chance_of_error(self.shares, positions_in(self.classes, predicted))


class Answers(NamedTuple):
    """What one model says of the rows."""

    classes: np.ndarray
    #: The predicted labels, before any rejection.
    labels: np.ndarray
    #: Shape (row, class).
    proba: np.ndarray
    #: False if `proba` was made from scores or from the labels alone, and so only ranks the rows.
    has_probabilities: bool = True
    #: A mask of the rows that a rejector answers. None for other models.
    accepted: np.ndarray | None = None

    def stated_error(self) -> np.ndarray:
        """Return the chance that each label is wrong, by the model's own probabilities."""
        return chance_of_error(self.proba, positions_in(self.classes, self.labels))

    def answered(self) -> np.ndarray:
        """Return a mask of the rows that are not rejected: all, for a model that is no rejector."""
        return np.ones(len(self.labels), dtype=bool) if self.accepted is None else self.accepted


class CellSums(NamedTuple):
    """Sums over the rows in each cell of a table. Each field has shape (subset, level of TU).

    A row's residual is its error less its stated chance of one.
    """

    #: The number of labelled rows, and their weight.
    n_rows: np.ndarray
    weight: np.ndarray
    #: The weighted sums of the stated chances, and of the errors.
    stated: np.ndarray
    errors: np.ndarray
    #: Sums of squares over independent observations: of the weight, and of the weight times the
    #: error, times its complement, and times the residual.
    weight_squares: np.ndarray
    wrong_squares: np.ndarray
    right_squares: np.ndarray
    residual_squares: np.ndarray
    #: The expectation of `residual_squares` if the stated chances were right and all labels
    #: independent. Dependence adds to it.
    null_variance: np.ndarray


def calibration_tables(
    wrong: np.ndarray,
    stated: np.ndarray,
    rows: LabelledRows,
    partitions: list[np.ndarray],
    subsets: list[tuple[Any, Any]],
) -> tuple[Records, Records]:
    """Test the calibration of each subset, and return the report's `levels` and `groups`.

    Each of the `partitions` gives every row the number of its subset, from 0. The first has all
    rows in one. `subsets` holds the segment and the class that name each subset, in that order.
    """

    def sum_all_subsets(edges: np.ndarray) -> CellSums:
        sums = [
            sum_by_subset_and_level(wrong, stated, rows, subset, edges) for subset in partitions
        ]
        return CellSums(*np.hstack(sums))

    by_level = sum_all_subsets(LEVEL_EDGES)
    if rows.group is None:
        over_levels = CellSums(*np.sum(by_level, 2, keepdims=True))
    else:  # A group may have rows at several levels, so the squares do not add up over those.
        over_levels = sum_all_subsets(LEVEL_EDGES[[0, -1]])

    keys = [{"segment": segment, "class": label} for segment, label in subsets]
    level_names = [f"{low:.0%} to {high:.0%}" for low, high in pairwise(LEVEL_EDGES)]
    heaviest = rows.weights.max()
    level_lines = [
        keys[subset] | {"level": level_names[level]} | rates
        for subset, level, rates in _cell_rates(by_level, heaviest)
    ]

    # All rows get a test of their own. The other subsets share one, by Bonferroni's correction.
    n_others = len(subsets) - 1
    alphas = np.r_[CALIBRATION_ALPHA, np.full(n_others, CALIBRATION_ALPHA / max(n_others, 1))]
    errors, limits = calibration_errors_and_limits(by_level, alphas, rows)
    subset_lines = []
    for subset, _, line in _cell_rates(over_levels, heaviest):
        error, limit = float(errors[subset]), float(limits[subset])
        line |= {"calibration_error": error, "calibrated": error <= limit, "limit": limit}
        subset_lines.append(keys[subset] | line | {"verdict": calibration_verdict(line)})
    return level_lines, subset_lines


def sum_by_subset_and_level(
    wrong: np.ndarray, stated: np.ndarray, rows: LabelledRows, subset: np.ndarray, edges: np.ndarray
) -> CellSums:
    """Sum the rows by their `subset`, and by the level between `edges` of their stated chance."""
    weights = rows.weights
    n_levels = len(edges) - 1
    n_cells = (subset.max() + 1) * n_levels
    cells = edges[1:-1].searchsorted(stated) + subset * n_levels

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(cells, values, n_cells).reshape(-1, n_levels)

    def squares(values: np.ndarray) -> np.ndarray:
        return _sum_squares(values, cells, n_cells, rows.group).reshape(-1, n_levels)

    return CellSums(
        n_rows=total(np.ones(len(cells))),
        weight=total(weights),
        stated=total(weights * stated),
        errors=total(weights * wrong),
        weight_squares=squares(weights),
        wrong_squares=squares(weights * wrong),
        right_squares=squares(weights * (1 - wrong)),
        residual_squares=squares(weights * (wrong - stated)),
        null_variance=total(weights**2 * stated * (1 - stated) / rows.n_votes),
    )


def _sum_squares(
    values: np.ndarray, cells: np.ndarray, n_cells: int, group: np.ndarray | None
) -> np.ndarray:
    """Return the sum of squares in each cell, as in a cluster-robust variance.

    The values of one group in one cell are added up before they are squared.
    """
    if group is None:
        return np.bincount(cells, values**2, n_cells)
    totals = sparse.csr_array((values, (cells, group)), shape=(n_cells, group.max() + 1))
    return np.asarray(totals.power(2).sum(axis=1))


def _cell_rates(sums: CellSums, heaviest: float) -> Iterator[tuple[int, int, Record]]:
    """Yield the subset and the level of each cell that has rows, with its mean TU and error rate.

    The error rate's interval allows for an unseen row with the weight `heaviest`.
    """
    counts = np.array([sums.errors, np.maximum(sums.weight - sums.errors, 0)])
    squares = np.array([sums.wrong_squares, sums.right_squares])
    intervals = rate_interval(counts, REPORT_CONFIDENCE, squares, heaviest)
    for subset, level in zip(*sums.n_rows.nonzero(), strict=True):
        cell = subset, level
        rates = {
            "rows": int(sums.n_rows[cell]),
            "total": sums.stated[cell] / sums.weight[cell],
            "error": sums.errors[cell] / sums.weight[cell],
            "error_low": intervals[cell][0],
            "error_high": intervals[cell][1],
        }
        yield subset, level, rates


def calibration_errors_and_limits(
    sums: CellSums, alpha: np.ndarray | float, rows: LabelledRows
) -> tuple[np.ndarray, np.ndarray]:
    """Return each subset's calibration error, and the critical value above which it fails.

    The null hypothesis is that the true calibration error is within the tolerance. Such a subset
    exceeds its limit with a chance of at most about `alpha`.

    The estimate of the squared error is a weighted sum of the levels' squared gaps, less their
    variances: a sum of scaled chi-squared variables. Its upper tail is far longer than a normal
    one, so it is matched with a shifted gamma distribution that has the same first three cumulants
    (Pearson's approximation).
    """
    # The statistic: at each level, the mean product of residuals over pairs of observations.
    subset_weight = sums.weight.sum(axis=1)
    squared_gaps, has_pairs = unbiased_squared_gaps(
        sums.weight, sums.errors - sums.stated, sums.weight_squares, sums.residual_squares
    )
    squared_error = (sums.weight * squared_gaps).sum(axis=1) / subset_weight

    # The scale of each level's chi-squared variable, and the statistic's mean at the tolerance.
    level_weight = np.where(has_pairs, sums.weight, np.inf)
    scales = _gap_variances(sums, rows) / level_weight / subset_weight[:, None]
    mean_stated = sums.stated.sum(axis=1) / subset_weight
    null_mean = TOLERANCE**2 * abs(mean_stated * (1 - mean_stated))

    # Its second and third cumulants. They are largest if all of the tolerated gap is at the
    # noisiest level. The tiny terms keep the ratios finite where nothing varies.
    largest = np.maximum(scales.max(axis=1), 1e-30)
    variance = 2 * (scales**2).sum(axis=1) + 4 * null_mean * largest + 1e-60
    third_cumulant = 8 * (scales**3).sum(axis=1) + 24 * null_mean * largest**2 + 1e-90

    # How far the matching gamma distribution's upper quantile lies above its mean.
    shape = np.minimum(4 * variance**3 / third_cumulant**2, 1e6)
    margin = (gammainccinv(shape, alpha) - shape) * np.sqrt(variance / shape)
    return np.sqrt(np.maximum(squared_error, 0)), np.sqrt(null_mean + margin)


def _gap_variances(sums: CellSums, rows: LabelledRows) -> np.ndarray:
    """Return the variance of each cell's sum of residuals, if the stated chances are right."""
    weight_range = np.ptp(rows.weights)
    if not weight_range and rows.group is None and (rows.n_votes == 1).all():
        # In a plain random sample the variance is known. Going a third of the way up to the
        # observed one allows for the long tail of rare errors, as in Bernstein's inequality.
        excess = np.maximum(sums.residual_squares - sums.null_variance, 0)
        return np.asarray(sums.null_variance + excess / 3)

    # Otherwise it is estimated from the residuals. But a gap may be the absence of a few heavy
    # rows, which are then absent from the squares too, so their share is added.
    gaps = sums.errors - sums.stated
    mean_stated = sums.stated / np.maximum(sums.weight, 1)
    missed_residual = np.where(gaps < 0, 1 - mean_stated, mean_stated)
    missed_squares = weight_range * abs(gaps) * missed_residual**2
    return np.asarray(np.maximum(sums.residual_squares + missed_squares, sums.null_variance))


def calibration_verdict(line: Record) -> str:
    """Return the verdict on one line of the report's `groups`: "failed", "passed" or "unclear".

    Passing is an equivalence test: the error rate's interval and the calibration error must both
    rule out a large gap.
    """
    if not line["calibrated"]:
        return "failed"
    total = line["total"]
    gap = max(total - line["error_low"], line["error_high"] - total, line["calibration_error"])
    large_gap = LARGE_GAP_TOLERANCES * TOLERANCE * abs(total * (1 - total)) ** 0.5
    return "passed" if gap <= max(large_gap, SMALLEST_LARGE_GAP) else "unclear"


def judge_promises(
    certificate: Any,
    segment: np.ndarray,
    answers: Answers,
    rows: LabelledRows,
    chance_of: Callable[[Any], np.ndarray],
    sampling: Sampling,
    *,
    has_groups: bool,
) -> Iterator[Record]:
    """Yield the report's line for each promise of a rejector's `certificate_`.

    `segment` is the position of each row's segment in the certificate, and `chance_of(label)` the
    share of each row's labels that are that label.
    """
    if certificate.per_group:
        sampling.check_whole_groups()
    weights = sampling.weights(per_group=certificate.per_group)
    confidence = 1 - (1 - REPORT_CONFIDENCE) / len(certificate.lines)  # Bonferroni's correction.
    observations = certificate.observe(
        segment, answers.labels, answers.accepted, rows.wrong(answers.labels), chance_of
    )
    for line, position, (counts, fails) in zip(
        certificate.lines, certificate.segment_positions(), observations, strict=True
    ):
        # The weight with which each counted row fails, and with which it passes. A risk is the
        # rate of the first, and a precision or a recall that of the second.
        counted = np.flatnonzero(counts)
        counted_weights = (counts * weights)[counted]
        failing = fails[counted] * counted_weights
        passing = (1 - fails[counted]) * counted_weights
        sides = np.array([failing, passing] if line.promise == "risk" else [passing, failing])

        sums = sides.sum(axis=1)
        group = sampling.take(counted).group if len(counted) else None
        squares = np.ravel([_sum_squares(side, np.zeros_like(counted), 1, group) for side in sides])
        heaviest = _heaviest_missed_row(line.promise, counted, failing, weights, rows)
        low, high = rate_interval(sums, confidence, squares, heaviest).tolist()

        if not line.certified:
            verdict = "not certified"
        elif certificate.per_group and not has_groups:
            verdict = "needs groups"
        elif line.promise == "recall" and _is_one_sided(
            answers.answered()[segment == position], line.coverage
        ):
            verdict = "one-sided sample"
        else:
            verdict = _promise_verdict(line.promise, line.target, low, high)
        yield {
            "segment": line.segment if certificate.has_segments else ALL_LABEL,
            "promise": line.promise,
            "class": ALL_LABEL if line.promise == "risk" else line.label,
            "target": line.target,
            "rows": round(float(counts.sum())),
            "observed": float(sums[0] / sums.sum()) if len(counted) else np.nan,
            "observed_low": low,
            "observed_high": high,
            "verdict": verdict,
        }


def _heaviest_missed_row(
    promise: str, counted: np.ndarray, failing: np.ndarray, weights: np.ndarray, rows: LabelledRows
) -> float:
    """Return the largest weight of a row that the promise would count, had it been sampled.

    The chance of a label may depend on the true class and on the decision. So the counted rows
    tell that weight only if each kind of row that could fail is among them. Otherwise the rows of
    the absent kinds tell it too.
    """
    if promise == "recall":  # Until a failure is seen, one may weigh as much as any row.
        absent = np.full(len(weights), not failing.any())
    else:  # The rows of the classes of which none is counted.
        is_absent_class = ~rows.shares[counted].any(axis=0)
        absent = rows.shares @ is_absent_class > 0
    return float(max(weights[counted].max(initial=0), weights[absent].max(initial=0)))


def _is_one_sided(answered: np.ndarray, coverage: float) -> bool:
    """Tell whether the rows are all answered or all rejected, and too many for that to be chance.

    Such a sample cannot judge a recall. A review queue alone has a recall of 1, and spot checks
    alone have too low a one. `coverage` is the share of rows that a random sample would have
    answered.
    """
    are_all_alike = answered.all() == answered.any()
    chance_of_each = coverage if answered.any() else 1 - coverage
    return bool(are_all_alike and chance_of_each ** len(answered) < 1 - REPORT_CONFIDENCE)


def _promise_verdict(promise: str, target: float, low: float, high: float) -> str:
    """Return "broken" or "kept" if the interval is on one side of the target, else "unclear"."""
    # How far each end is on the wrong side: above the target for a risk, and below it otherwise.
    excess = np.subtract([low, high], target) * (1 if promise == "risk" else -1)
    if excess.min() > 0:
        return "broken"
    return "kept" if excess.max() <= 0 else "unclear"


def spread_ratio(
    variance: np.ndarray, proba: np.ndarray, counts: np.ndarray, weights: np.ndarray
) -> float:
    """Return the claimed distance of `proba` from the true probabilities, over the real one.

    Both are root mean squares. The claim is `variance`, each row's EU under the variance measure.
    The real squared distance is estimated without bias by that to the shares of the votes, less
    their multinomial variance. `counts` holds the votes as (row, class), at least two in each row.
    """
    n_votes = counts.sum(axis=1, keepdims=True)
    shares = counts / n_votes
    squared_distances = (shares - proba) ** 2 - shares * (1 - shares) / (n_votes - 1)
    real = (weights @ squared_distances).sum()
    return float(np.sqrt(weights @ variance / real)) if real > 0 else np.inf


def aleatoric_bounds(counts: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, float]:
    """Return a lower and an upper bound on the Bayes error, from the (row, class) counts of votes.

    The lower one is the resubstitution error of the majority vote: a row's majority fits its votes
    at least as well as its truly likeliest class does. The upper one is the leave-one-out error:
    the majority of the other votes predicts one that is left out at most as well as that class.
    """
    most = counts.max(axis=1, keepdims=True)
    resubstitution_accuracy = most[:, 0] / counts.sum(axis=1)
    # A vote that is left out can be predicted only if its class led alone. That class then ties
    # with those that were one vote behind, and the tie is broken at random.
    leads_alone = (counts == most).sum(axis=1) == 1
    n_tied = 1 + (counts == most - 1).sum(axis=1)
    left_out_accuracy = resubstitution_accuracy * leads_alone / n_tied
    accuracies = [resubstitution_accuracy, left_out_accuracy]
    low, high = 1 - np.average(accuracies, axis=1, weights=weights)
    return float(low), float(high)
