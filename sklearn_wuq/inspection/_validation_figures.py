"""The labelled rows of a validation report, with the weights that their sampling gives them.

What the two models of a comparison say of the rows.

TU beside the error rate, by level and by group of rows, and the test of their agreement.

A rejector's promises against what the labels show.

What several labels for each row say of aleatoric and epistemic uncertainty.

Two models on the same rows: paired differences, and the rows whose outcome changed.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammainccinv, stdtrit
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sklearn_wuq._estimators.functions import assess
from sklearn_wuq._utils.labels import chance_of_error, positions_in
from sklearn_wuq._utils.nesting import (
    has_several_outputs,
    is_wrapper,
    last_step,
    last_step_and_features,
    transform,
    unwrap,
)
from sklearn_wuq._utils.printing import ALL
from sklearn_wuq._utils.sampling import CONFIDENCE, Sampling, rate_interval
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.inspection._inputs import plain_probabilities
from sklearn_wuq.inspection._validation_report import OUTCOMES, Records
from sklearn_wuq.metrics._calibration import EDGES
from sklearn_wuq.metrics._ranking import tally

# The chance of a false alarm for all rows. The classes and segments share as much again.
LEVEL = 0.05
# A calibration error is too small to matter below this share of the standard deviation of one
# row's outcome. That is 0.005 at an error rate of 1%, 0.015 at 10% and 0.025 at 50%.
TOLERANCE = 0.05
# Rows pass only if they rule out a gap of this many tolerances, or else of this size.
LARGE_GAP, LEAST_LARGE_GAP = 5, 0.005

# Coverage is compared at risks of these shares of the other model's error rate.
ERROR_SHARES = (1 / 2, 1 / 4, 1 / 10)
# The bootstrap resamples random blocks of rows, counted in steps of rank. So it costs the same for
# any number of rows. Each of these numbers adds a few percent of noise to an interval's width.
N_BLOCKS, N_STEPS, N_RESAMPLES = 100, 100, 200
# The starts of the names of figures in which more is better.
GAINS = ("coverage", "share answered")


class LabelledRows(NamedTuple):
    """What is true of each row, and how many rows of the population it stands for."""

    #: The classes of all models that are judged.
    classes: np.ndarray
    #: Each row's share of labels in each class. What it lacks of 1 is in none of them.
    shares: np.ndarray
    #: The number of labels that each row has.
    n_votes: np.ndarray
    #: One over each row's chance of a label.
    weights: np.ndarray
    #: A number for each row, shared by rows that depend on each other. None if none do.
    group: np.ndarray | None = None

    def wrong(self, labels: Any) -> np.ndarray:
        """Return the share of each row's labels that differ from the predicted one."""
        return chance_of_error(self.shares, positions_in(self.classes, labels))


def sum_squares(
    values: np.ndarray, cells: np.ndarray, n_cells: int, group: np.ndarray | None
) -> np.ndarray:
    """Return the sum of squares in each cell, where a group's rows in it are one observation."""
    if group is None:
        return np.bincount(cells, values**2, n_cells)
    totals = sparse.csr_array((values, (cells, group)), shape=(n_cells, group.max() + 1))
    return np.asarray(totals.power(2).sum(axis=1))


class Answers(NamedTuple):
    """One model's labels before any rejection, and how sure it is of them."""

    classes: np.ndarray
    labels: np.ndarray
    proba: np.ndarray
    #: False if `proba` stands for scores or bare labels, and so only ranks the rows.
    has_probabilities: bool = True
    #: The rows that a rejector answers. None for other models.
    accepted: np.ndarray | None = None

    def stated_error(self) -> np.ndarray:
        """Return the chance that each label is wrong, by the model's own account."""
        return chance_of_error(self.proba, positions_in(self.classes, self.labels))

    def answered(self) -> np.ndarray:
        """Return a mask of the rows that are not passed on."""
        return np.ones(len(self.labels), dtype=bool) if self.accepted is None else self.accepted


def assessed_answers(model: Estimator, X: Table) -> Answers:
    """Ask a model with uncertainty, or a rejector."""
    last, features = last_step_and_features(model, X)
    found = assess(last, features, ("total",))
    accepted = last.accept(features, found) if hasattr(last, "decide") else None
    return Answers(np.asarray(last.classes_), found.labels, found.proba, accepted=accepted)


def baseline_answers(model: Estimator, X: Table) -> Answers:
    """Ask any fitted classifier."""
    last = last_step(model)
    if hasattr(last, "predict_distribution"):
        return assessed_answers(model, X)
    if isinstance(last, BaseEstimator) and not hasattr(last, "classes_"):
        check_is_fitted(last)
    if not hasattr(last, "classes_") or not hasattr(last, "predict") or has_several_outputs(last):
        raise TypeError(
            "baseline must be a fitted classifier of one output, with predict and classes_; got "
            f"{type(last).__name__}. For a function or for stored scores, pass a "
            "FunctionClassifier or a PrecomputedClassifier."
        )
    classes, labels = np.asarray(last.classes_), np.ravel(model.predict(X))
    if hasattr(model, "predict_proba") or hasattr(model, "decision_function"):
        proba = plain_probabilities(model, X)
    else:
        proba = np.eye(len(classes))[positions_in(classes, labels)]
    return Answers(classes, labels, proba, hasattr(model, "predict_proba"))


def bare_answers(model: Estimator, X: Table, ours: Answers) -> Answers | None:
    """Ask the model inside all of our wrappers, if there is one."""
    bare, (last, X) = None, last_step_and_features(model, X)
    while is_wrapper(last):
        if bare is not None:
            X = transform(unwrap(bare)[0], X)
        bare = last.estimator_
        last = unwrap(bare)[1]
    if bare is None:
        return None
    try:
        proba = plain_probabilities(bare, X)
    except ValueError:  # The wrappers adapt some input, such as the columns of a kernel.
        return None
    # Labels that follow a rule or a cost are the user's choice, and hold for both.
    are_likeliest = (ours.labels == ours.classes[ours.proba.argmax(axis=1)]).all()
    labels = ours.classes[proba.argmax(axis=1)] if are_likeliest else ours.labels
    return Answers(ours.classes, labels, proba, hasattr(bare, "predict_proba"))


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
) -> tuple[Records, Records]:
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


def judge_promises(
    certificate: Any,
    segment: np.ndarray,
    answers: Answers,
    rows: LabelledRows,
    chance_of: Callable[[Any], np.ndarray],
    sampling: Sampling,
    *,
    has_groups: bool,
) -> Iterator[dict[str, Any]]:
    """Yield a line for each promise. `chance_of(label)` is each row's share of that label."""
    if certificate.per_group:
        sampling.check_whole_groups()
    weights = sampling.weights(per_group=certificate.per_group)
    confidence = 1 - (1 - CONFIDENCE) / len(certificate.lines)
    given = segment, answers.labels, answers.accepted, rows.wrong(answers.labels), chance_of
    lines = certificate.lines, certificate.segment_positions(), certificate.observe(*given)
    for line, position, (counts, fails) in zip(*lines, strict=True):
        counted = np.flatnonzero(counts)
        sides = np.array([fails[counted], 1 - fails[counted]]) * (counts * weights)[counted]
        heaviest = _heaviest(line.promise, counted, sides[0], weights, rows)
        sides = sides if line.promise == "risk" else sides[::-1]
        sums, group = sides.sum(axis=1), sampling.take(counted).group if len(counted) else None
        squares = np.ravel([sum_squares(side, 0 * counted, 1, group) for side in sides])
        low, high = rate_interval(sums, confidence, squares, heaviest).tolist()
        if not line.certified:
            verdict = "not certified"
        elif certificate.per_group and not has_groups:
            verdict = "needs groups"
        elif line.promise == "recall" and _lacks_a_kind(
            line, answers.answered()[segment == position]
        ):
            verdict = "one-sided sample"
        else:
            verdict = _verdict(line, low, high)
        yield {
            "segment": line.segment if certificate.has_segments else ALL,
            "promise": line.promise,
            "class": ALL if line.promise == "risk" else line.label,
            "target": line.target,
            "rows": round(float(counts.sum())),
            "observed": float(sums[0] / sums.sum()) if len(counted) else np.nan,
            "observed_low": low,
            "observed_high": high,
            "verdict": verdict,
        }


def _verdict(line: Any, low: float, high: float) -> str:
    # How far the two ends of the interval are beyond the target, on its wrong side.
    excess = np.subtract([low, high], line.target) * (1 if line.promise == "risk" else -1)
    return "broken" if excess.min() > 0 else "kept" if excess.max() <= 0 else "unclear"


def _lacks_a_kind(line: Any, answered: np.ndarray) -> bool:
    """Tell whether the rows are all answered or all rejected, and too many for that to be chance.

    A review queue alone has a recall of 1, and spot checks alone have too low a one.
    """
    share = line.coverage if answered.any() else 1 - line.coverage
    return answered.all() == answered.any() and bool(share ** len(answered) < 1 - CONFIDENCE)


def _heaviest(
    promise: str, counted: np.ndarray, fails: np.ndarray, weights: np.ndarray, rows: LabelledRows
) -> float:
    """Return the weight that a row may have which the promise counts, and the sample missed.

    The chance of a label may depend on the true class and on the decision. So the counted rows
    tell the weight only if each kind of row that could fail is among them.
    """
    if promise == "recall":
        others = weights[: 0 if fails.any() else None]
    else:
        others = weights[rows.shares @ ~rows.shares[counted].any(axis=0) > 0]
    return float(max(weights[counted].max(initial=0), others.max(initial=0)))


def spread_ratio(
    variance: np.ndarray, proba: np.ndarray, counts: np.ndarray, weights: np.ndarray
) -> float:
    """Return the claimed distance of `proba` from the true probabilities, over the real one.

    The squared distance to the shares of the votes, less the part that their own noise explains,
    is unbiased for the squared distance to the truth. It takes two votes a row.
    """
    n_votes = counts.sum(axis=1, keepdims=True)
    shares = counts / n_votes
    real = (weights @ ((shares - proba) ** 2 - shares * (1 - shares) / (n_votes - 1))).sum()
    return float(np.sqrt(weights @ variance / real)) if real > 0 else np.inf


def aleatoric_bounds(counts: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, float]:
    """Return what the mean error would be at least and at most, if the truth were known.

    The majority of a row's votes fits those votes at least as well as the truly likeliest class
    does. The majority of the other votes predicts one that is left out at most as well.
    """
    most = counts.max(axis=1, keepdims=True)
    # A vote that is left out can be predicted only if its class led, and now at least ties.
    is_lead = (counts == most).sum(axis=1) == 1
    majority = most[:, 0] / counts.sum(axis=1)
    predicted = majority * is_lead / (1 + (counts == most - 1).sum(axis=1))
    low, high = 1 - np.average([majority, predicted], axis=1, weights=weights)
    return float(low), float(high)


def compare(ours: Answers, other: Answers, rows: LabelledRows, *, as_deciders: bool) -> Records:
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


def count_outcomes(ours: Answers, baseline: Answers, rows: LabelledRows) -> Records:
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
