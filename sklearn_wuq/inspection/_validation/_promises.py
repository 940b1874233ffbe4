"""A rejector's promises against what the labels show."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from sklearn_wuq._labels._intervals import CONFIDENCE, rate_interval
from sklearn_wuq._labels._sampling import Sampling
from sklearn_wuq._printing._cells import ALL
from sklearn_wuq.inspection._validation._answers import Answers
from sklearn_wuq.inspection._validation._labelled import LabelledRows, sum_squares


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
