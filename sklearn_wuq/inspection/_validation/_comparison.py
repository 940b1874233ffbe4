"""Two models on the same rows: paired differences, and the rows whose outcome changed."""

import numpy as np
from scipy.special import stdtrit

from sklearn_wuq._labels._comparing import positions_in
from sklearn_wuq._labels._intervals import CONFIDENCE
from sklearn_wuq.inspection._validation._answers import Answers
from sklearn_wuq.inspection._validation._findings import OUTCOMES, Table
from sklearn_wuq.inspection._validation._labelled import LabelledRows
from sklearn_wuq.metrics._tally import tally

# Coverage is compared at risks of these shares of the other model's error rate.
ERROR_SHARES = (1 / 2, 1 / 4, 1 / 10)
# The bootstrap resamples random blocks of rows, counted in steps of rank. So it costs the same for
# any number of rows. Each of these numbers adds a few percent of noise to an interval's width.
N_BLOCKS, N_STEPS, N_RESAMPLES = 100, 100, 200
# The starts of the names of figures in which more is better.
GAINS = ("coverage", "share answered")


def compare(ours: Answers, other: Answers, rows: LabelledRows, *, as_deciders: bool) -> Table:
    """Return each figure for both models, with an interval for the difference.

    `as_deciders` adds the share of rows that each really answers, and its errors among those.
    """
    error = np.average(rows.wrong(other.labels), weights=rows.weights)
    risks = [float(f"{share * error:.1g}") for share in ERROR_SHARES if error > 0]
    units = np.arange(len(rows.weights)) if rows.group is None else rows.group
    rng, n_blocks = np.random.RandomState(0), min(N_BLOCKS, units.max() + 1)
    block = rng.permutation(units.max() + 1)[units] % n_blocks
    draws = rng.multinomial(n_blocks, np.full(n_blocks, 1 / n_blocks), N_RESAMPLES).astype(float)
    first, second = (
        _figures(each, rows, risks, block, draws, as_deciders) for each in (ours, other)
    )
    if not other.has_probabilities:
        del first["log loss"]

    # Resampling cannot show a heavy row that the sample missed, so shares allow for one.
    unseen = np.ptp(rows.weights) / rows.weights.sum()
    lines = []
    for name in first:
        changes = first[name] - second[name]
        change = round(float(changes[0]), 9)
        margin = _margin(changes[1:], n_blocks, unseen * (name not in ("log loss", "AURC")))
        is_better = (change > 0) == name.startswith(GAINS)
        verdict = ("better" if is_better else "worse") if abs(change) > margin else "unclear"
        figures = {"wrapped": float(first[name][0]), "bare": float(second[name][0])}
        ends = {"change_low": change - margin, "change_high": change + margin}
        lines.append({"figure": name, **figures, **ends, "verdict": verdict})
    return lines


def _margin(resampled: np.ndarray, n_blocks: int, unseen: float) -> float:
    """Return half the width of Student's interval. Resamples without a figure are left out."""
    resampled = resampled[~np.isnan(resampled)]
    if n_blocks < 2 or not len(resampled):
        return np.inf
    deviation = np.sqrt(resampled.var() * n_blocks / (n_blocks - 1) + unseen**2)
    return float(stdtrit(n_blocks - 1, 0.5 + CONFIDENCE / 2) * deviation)


def _figures(
    answers: Answers,
    rows: LabelledRows,
    risks: list[float],
    block: np.ndarray,
    draws: np.ndarray,
    as_decider: bool,
) -> dict[str, np.ndarray]:
    """Return one model's figures by name: first on the rows, and then in each resample."""
    doubt, wrong, weights = answers.stated_error(), rows.wrong(answers.labels), rows.weights
    totals = np.bincount(block, weights)

    def mean(values: np.ndarray, bottom: np.ndarray = totals) -> np.ndarray:
        top = np.bincount(block, weights * values)
        with np.errstate(invalid="ignore"):  # A rejector may answer nothing.
            return np.r_[top.sum(), draws @ top] / np.r_[bottom.sum(), draws @ bottom]

    whole = tally(wrong, doubt, weights)
    steps = np.arange(1, N_STEPS) * whole.rows[-1] / N_STEPS
    cells = block * N_STEPS + whole.scores[whole.rows[1:].searchsorted(steps)].searchsorted(doubt)
    sizes, errors = (
        draws @ np.bincount(cells, each, draws.shape[1] * N_STEPS).reshape(-1, N_STEPS).cumsum(1)
        for each in (weights, weights * wrong)
    )
    areas = (np.diff(sizes, prepend=0) * errors / np.maximum(sizes, 1)).sum(axis=1) / sizes[:, -1]
    figures = {
        "log loss": mean(_losses(answers, rows)),
        "AURC": np.r_[whole.aurc(), areas],
        **{
            f"coverage at risk {risk:g}": np.r_[
                _coverage(whole.rows, whole.errors, risk), _coverage(sizes, errors, risk)
            ]
            for risk in risks
        },
        "error rate": mean(wrong),
    }
    if as_decider:
        answered = answers.answered()
        figures["share answered"] = mean(answered)
        figures["risk"] = mean(wrong * answered, np.bincount(block, weights * answered))
    return figures


def _losses(answers: Answers, rows: LabelledRows) -> np.ndarray:
    """Return scikit-learn's log loss. A label that no model knows counts for each class alike."""
    proba = answers.proba
    if not np.array_equal(answers.classes, rows.classes):
        proba = np.zeros(rows.shares.shape)
        proba[:, positions_in(rows.classes, answers.classes)] = answers.proba
    targets = rows.shares + (1 - np.einsum("rk->r", rows.shares))[:, None] / len(rows.classes)
    logs = np.log(np.maximum(proba, np.finfo(float).eps))
    return np.asarray(-np.einsum("rk,rk->r", targets, logs))


def _coverage(rows: np.ndarray, errors: np.ndarray, risk: float) -> np.ndarray:
    """Return the largest share of rows whose error rate is within `risk`, from running totals."""
    return np.asarray(np.where(errors <= risk * rows, rows, 0).max(axis=-1) / rows[..., -1])


def count_outcomes(ours: Answers, baseline: Answers, rows: LabelledRows) -> Table:
    """Return the weight of the rows by the baseline's outcome and by the model's."""
    new, old = (1 - rows.wrong(each.labels) for each in (ours, baseline))
    agree = positions_in(rows.classes, ours.labels) == positions_in(rows.classes, baseline.labels)
    both = new * agree
    # The share of a row's labels on which the baseline and the model are right (0) or wrong (1).
    shares = {(0, 0): both, (0, 1): old - both, (1, 0): new - both, (1, 1): 1 - old - new + both}
    counts = np.zeros(9)
    for (before, now), share in shares.items():
        cells = 3 * np.where(baseline.answered(), before, 2) + np.where(ours.answered(), now, 2)
        counts += np.bincount(cells, rows.weights * share, 9)
    return [
        {"baseline": name, **dict(zip(OUTCOMES, line, strict=True))}
        for name, line in zip(OUTCOMES, counts.reshape(3, 3).round(6).tolist(), strict=True)
    ]
