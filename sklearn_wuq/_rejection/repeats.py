"""Thresholds from rows of which some are equal, and the user has not said why.

`_calibration_rows.py` describes the two readings. Here `run` certifies a list of segments' rows.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sklearn_wuq._rejection.advice import NOTABLE
from sklearn_wuq._rejection.bounds import fewest_rows
from sklearn_wuq._rejection.certification import SegmentState
from sklearn_wuq._rejection.fit_model import RowSplit, recurs
from sklearn_wuq._rejection.promises import Rows
from sklearn_wuq._utils.splitting import Sample

Certify = Callable[..., list[SegmentState]]
REMEDY = (
    "If equal rows are popular items that will come again, say that each row counts: "
    "groups=np.arange(len(y)). If they are accidental copies, drop them, or give the copies of "
    "a row one group."
)


def certify_with_repeats(
    run: Certify, samples: list[Rows], is_known: list[np.ndarray], confidence: float
) -> tuple[list[SegmentState], bool]:
    """Return thresholds that are safe under both readings, and whether for known rows only.

    Where most rows recur, the distinct ones may be too few to certify anything. A rule that answers
    only rows equal to one of these needs no second test: after accidental copies, none will come.
    """
    if np.concatenate(is_known).mean() <= 0.5:
        return run(samples, confidence=confidence), False
    known = [
        replace(rows, scores=np.where(mask, rows.scores, np.nan)).readings()[0]
        for rows, mask in zip(samples, is_known, strict=True)
    ]
    if not any(rows.n_distinct for rows in samples):
        return run(known, confidence=confidence), True
    # Either rule may be chosen, so they share the budget.
    for_all, for_known = (run(rows, confidence=(1 + confidence) / 2) for rows in (samples, known))
    # The first answers rows under both readings, and the second under one.
    is_known_only = _coverage(for_known) > 2 * _coverage(for_all)
    return for_known if is_known_only else for_all, is_known_only


def advise_on_readings(
    run: Certify,
    samples: list[Rows],
    confidence: float,
    results: list[SegmentState],
    sample: Sample,
    is_known_only: bool,
) -> list[str]:
    """Warn if the promises would answer more rows under either reading alone."""
    share, n_distinct = recurs(sample).mean(), sample.repeats.max() + 1
    rate = max(outcome.promise.rate for each in results for outcome in each.outcomes)
    # Fewer distinct rows could certify nothing, even if they were known to be copies.
    if is_known_only and n_distinct >= fewest_rows(rate, 1 - confidence):
        return [
            f"{share:.0%} of the rows are equal to another, so the promises are certified for "
            f"these {n_distinct:,} distinct rows, and any other row will be rejected. {REMEDY}"
        ]
    readings = zip(*(rows.readings() for rows in samples), strict=True)
    alone = max(_coverage(run(list(rows), confidence=confidence)) for rows in readings)
    if alone - _coverage(results) <= NOTABLE:
        return []
    return [
        f"{share:.0%} of the rows are equal to another. Keeping the promises whatever the cause "
        f"lowers coverage to {_coverage(results):.0%}, from up to {alone:.0%}. {REMEDY}"
    ]


def advise_on_copies(
    coverage: float, answered: np.ndarray, sample: Sample, split: RowSplit
) -> list[str]:
    """Warn if a coverage rests on calibration rows that repeat those that fitted the model."""
    if split.samples is None:
        return []
    seen = np.isin(sample.repeats[split.held], sample.repeats[split.fitted]).mean()
    new = answered[split.samples[:, 1]]
    on_new = new.sum() / max(len(new), 1)
    # Fewer distinct rows could set no such threshold, even if they were known to be copies.
    n_distinct = (sample.repeats.max() + 1) * len(split.held) / len(sample.y)
    if min(seen, coverage - on_new) <= 2 * NOTABLE or n_distinct * (1 - coverage) < 1:
        return []
    return [
        f"{seen:.0%} of the calibration rows are equal to rows that the model was fitted on, so "
        f"coverage={coverage:g} holds only if new rows repeat those as often. {REMEDY}"
    ]


def _coverage(results: list[SegmentState]) -> float:
    weight = sum(each.rows.weights.sum() for each in results)
    return float(sum(each.answered_weight for each in results) / max(weight, 1))
