"""The paired comparison of two models on the same labelled rows, by a cluster bootstrap.

Each model gets its log loss, its AURC, its coverage at some risks and its error rate. The rows are
dealt into random blocks, which keep groups whole, and the blocks are resampled. Both models get the
same resamples, so the spread of their difference gives its standard error, and from that Student's
interval. A table of the two models' right, wrong and rejected rows shows which outcomes changed.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from sklearn_wuq._utils.labels import positions_in
from sklearn_wuq._utils.sampling import REPORT_CONFIDENCE
from sklearn_wuq.inspection._validation_checks import Answers, LabelledRows
from sklearn_wuq.inspection._validation_report import Records
from sklearn_wuq.metrics._ranking import CumulativeCounts, cumulative_counts

# Coverage is compared at risks of these shares of the other model's error rate, so that they suit
# both easy and hard problems.
RISK_SHARES = (1 / 2, 1 / 4, 1 / 10)
# The numbers of blocks, of steps in a resampled risk-coverage curve, and of resamples. As resamples
# are made of sums over blocks and steps, they cost the same for any number of rows. Each of these
# limits adds a few percent of noise to an interval's width.
N_BLOCKS, N_STEPS, N_RESAMPLES = 100, 100, 200
# A metric is better when it is higher if its name starts with one of these, and else when lower.
HIGHER_IS_BETTER = ("coverage", "share answered")
# What can become of a row, in the order of the rows and columns of the table of outcomes.
OUTCOMES = ("right", "wrong", "rejected")


class BlockResamples(NamedTuple):
    """The bootstrap resamples, which both models share."""

    #: The block of each row.
    block: np.ndarray
    #: Shape (resample, block): how often each block is drawn.
    draws: np.ndarray

    def ratios(self, numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
        """Return the ratio of two sums over the rows: as they are, and then in each resample."""
        top, bottom = np.bincount(self.block, numerators), np.bincount(self.block, denominators)
        with np.errstate(invalid="ignore"):  # A rejector may answer nothing.
            return np.r_[top.sum(), self.draws @ top] / np.r_[bottom.sum(), self.draws @ bottom]

    def running_totals(self, step: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the sum of the rows' values up to each step, with shape (resample, step)."""
        n_cells = self.draws.shape[1] * N_STEPS
        by_block = np.bincount(self.block * N_STEPS + step, values, n_cells).reshape(-1, N_STEPS)
        return np.asarray(self.draws @ by_block.cumsum(axis=1))


def compare_models(
    ours: Answers, other: Answers, rows: LabelledRows, *, with_rejections: bool
) -> Records:
    """Return the report's `comparison`: each metric of both models, and an interval for the change.

    `with_rejections` adds the share of rows that each model really answers, and its risk on those.
    """
    other_error = np.average(rows.wrong(other.labels), weights=rows.weights)
    risks = [float(f"{share * other_error:.1g}") for share in RISK_SHARES if other_error > 0]
    resamples = _resample_blocks(rows)
    our_metrics = _metrics(ours, rows, risks, resamples, with_rejections)
    other_metrics = _metrics(other, rows, risks, resamples, with_rejections)
    if not other.has_probabilities:
        del our_metrics["log loss"]

    # Resampling cannot show a heavy row that the sample missed. The metrics that are shares of the
    # rows allow for one.
    missed_share = np.ptp(rows.weights) / rows.weights.sum()
    n_blocks = resamples.draws.shape[1]
    lines = []
    for name in our_metrics:
        changes = our_metrics[name] - other_metrics[name]
        change = round(float(changes[0]), 9)
        is_share = name not in ("log loss", "AURC")
        margin = _half_width(changes[1:], n_blocks, missed_share if is_share else 0.0)
        is_better = (change > 0) == name.startswith(HIGHER_IS_BETTER)
        direction = "better" if is_better else "worse"
        lines.append(
            {
                "figure": name,
                "wrapped": float(our_metrics[name][0]),
                "bare": float(other_metrics[name][0]),
                "change_low": change - margin,
                "change_high": change + margin,
                "verdict": direction if abs(change) > margin else "unclear",
            }
        )
    return lines


def _resample_blocks(rows: LabelledRows) -> BlockResamples:
    """Deal the rows, or their groups, into blocks at random, and draw blocks with replacement."""
    rng = np.random.RandomState(0)  # A report has no random_state, and must be repeatable.
    unit = np.arange(len(rows.weights)) if rows.group is None else rows.group
    n_units = unit.max() + 1
    n_blocks = min(N_BLOCKS, n_units)
    block = rng.permutation(n_units)[unit] % n_blocks
    draws = rng.multinomial(n_blocks, np.full(n_blocks, 1 / n_blocks), N_RESAMPLES)
    return BlockResamples(block, draws.astype(float))


def _metrics(
    answers: Answers,
    rows: LabelledRows,
    risks: list[float],
    resamples: BlockResamples,
    with_rejections: bool,
) -> dict[str, np.ndarray]:
    """Return one model's metrics by name, each first on the rows and then in every resample."""
    weights = rows.weights
    wrong = rows.wrong(answers.labels)
    stated = answers.stated_error()

    # The risk-coverage curve is exact on the rows, and has `N_STEPS` steps in the resamples.
    curve = cumulative_counts(wrong, stated, weights)
    step = _coverage_steps(curve, stated)
    accepted = resamples.running_totals(step, weights)
    errors = resamples.running_totals(step, weights * wrong)
    step_areas = np.diff(accepted, prepend=0) * errors / np.maximum(accepted, 1)

    metrics = {
        "log loss": resamples.ratios(weights * _log_losses(answers, rows), weights),
        "AURC": np.r_[curve.aurc(), step_areas.sum(axis=1) / accepted[:, -1]],
    }
    for risk in risks:
        metrics[f"coverage at risk {risk:g}"] = np.r_[
            _coverage_at_risk(curve.weight, curve.errors, risk),
            _coverage_at_risk(accepted, errors, risk),
        ]
    metrics["error rate"] = resamples.ratios(weights * wrong, weights)
    if with_rejections:
        answered_weights = weights * answers.answered()
        metrics["share answered"] = resamples.ratios(answered_weights, weights)
        metrics["risk"] = resamples.ratios(answered_weights * wrong, answered_weights)
    return metrics


def _coverage_steps(curve: CumulativeCounts, scores: np.ndarray) -> np.ndarray:
    """Return which of `N_STEPS` equal steps of coverage each row is in. Ties share a step."""
    step_ends = np.arange(1, N_STEPS) * curve.weight[-1] / N_STEPS
    thresholds = curve.thresholds[curve.weight[1:].searchsorted(step_ends)]
    return np.asarray(thresholds.searchsorted(scores))


def _log_losses(answers: Answers, rows: LabelledRows) -> np.ndarray:
    """Return each row's log loss, with probabilities clipped as in scikit-learn.

    A class that only the other model knows has probability 0. A label that neither knows counts for
    each class alike.
    """
    proba = answers.proba
    if not np.array_equal(answers.classes, rows.classes):
        proba = np.zeros(rows.shares.shape)
        proba[:, positions_in(rows.classes, answers.classes)] = answers.proba
    unknown_share = 1 - np.einsum("rk->r", rows.shares)
    targets = rows.shares + unknown_share[:, None] / len(rows.classes)
    logs = np.log(np.maximum(proba, np.finfo(float).eps))
    return np.asarray(-np.einsum("rk,rk->r", targets, logs))


def _coverage_at_risk(accepted: np.ndarray, errors: np.ndarray, risk: float) -> np.ndarray:
    """Return the largest coverage whose error rate is at most `risk`.

    `accepted` and `errors` are running totals of weight along their last axis.
    """
    within_risk = np.where(errors <= risk * accepted, accepted, 0)
    return np.asarray(within_risk.max(axis=-1) / accepted[..., -1])


def _half_width(resampled: np.ndarray, n_blocks: int, missed_share: float) -> float:
    """Return half the width of Student's interval, from the resampled values of a difference.

    Resamples in which it is undefined are left out. `missed_share` adds to the standard error.
    """
    resampled = resampled[~np.isnan(resampled)]
    if n_blocks < 2 or not len(resampled):
        return np.inf
    standard_error = np.sqrt(resampled.var() * n_blocks / (n_blocks - 1) + missed_share**2)
    return float(stdtrit(n_blocks - 1, 0.5 + REPORT_CONFIDENCE / 2) * standard_error)


def count_outcomes(ours: Answers, baseline: Answers, rows: LabelledRows) -> Records:
    """Return the report's `outcomes`: the weight of the rows, by each model's outcome."""
    right, wrong, rejected = range(len(OUTCOMES))
    # With votes, a label is right for a share of a row. Two labels are both right only if equal.
    ours_right = 1 - rows.wrong(ours.labels)
    baseline_right = 1 - rows.wrong(baseline.labels)
    agree = positions_in(rows.classes, ours.labels) == positions_in(rows.classes, baseline.labels)
    both_right = ours_right * agree
    shares = {
        (right, right): both_right,
        (right, wrong): baseline_right - both_right,
        (wrong, right): ours_right - both_right,
        (wrong, wrong): 1 - baseline_right - ours_right + both_right,
    }

    counts = np.zeros(9)
    for (baseline_outcome, our_outcome), share in shares.items():
        table_row = np.where(baseline.answered(), baseline_outcome, rejected)
        table_column = np.where(ours.answered(), our_outcome, rejected)
        counts += np.bincount(3 * table_row + table_column, rows.weights * share, 9)
    return [
        {"baseline": name, **dict(zip(OUTCOMES, line, strict=True))}
        for name, line in zip(OUTCOMES, counts.reshape(3, 3).round(6).tolist(), strict=True)
    ]
