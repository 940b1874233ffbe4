"""The explanations of a batch that its cells cannot tell apart, and what each expects of labels.

A batch may hold real rows from another part of the population, rows with a fault in some columns,
new shares of the classes, or rows of unknown classes. If a selection along one column accounts for
every change, the rows are real and no fault is entertained.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from sklearn_wuq._tables._rows import take_rows
from sklearn_wuq.inspection._drift._column_tests import Change
from sklearn_wuq.inspection._drift._columns import PooledColumns
from sklearn_wuq.inspection._drift._mapping import QuantileMapping
from sklearn_wuq.inspection._drift._mixtures import chance_of_unknown, class_ratios
from sklearn_wuq.inspection._drift._selection import explains, find_selection
from sklearn_wuq.inspection._predictions import (
    Predictions,
    count_labelled,
    novelty_of,
    predictions_of,
)

# The chance of a false alarm on independent rows. It leaves room, below the 5% that the manual
# promises, for rows that repeat or depend a little on each other.
LEVEL = 0.01


class Scenarios(NamedTuple):
    """What may be true of the rows of a sample."""

    #: The chances of the true classes under each explanation, the likeliest first. What a row's
    #: chances lack of 1 is that of an unknown class.
    beliefs: list[np.ndarray]
    unknown_share: float


def find_scenarios(
    model: Any,
    columns: PooledColumns,
    changes: dict[int, Change],
    mapping: QuantileMapping,
    sample: Predictions,
    usual: Predictions,
    rng: np.random.RandomState,
) -> Scenarios:
    """Explain the `sample` of the batch that `mapping` holds. `usual` is of the reference."""
    beliefs, weights = [sample.proba], np.ones(columns.n_reference)
    is_class_shift = False
    if (ratios := class_ratios(sample.proba, usual.proba, LEVEL)) is not None:
        weights = usual.proba @ ratios
        is_class_shift = explains(weights, columns, LEVEL, rng)
    selection = find_selection(columns, changes, LEVEL, rng)
    if ratios is not None and (is_class_shift or selection is None):
        beliefs.insert(not is_class_shift, sample.proba * ratios / (sample.proba @ ratios)[:, None])
    if selection is not None and not is_class_shift:
        weights = selection

    novelty, is_score = novelty_of(model, mapping.apply([]))
    known, _ = novelty_of(model, take_rows(columns.pool, slice(columns.n_batch, None)))
    if is_score:  # Training rows look too familiar. New rows' scores are spread evenly.
        known = np.maximum(known, rankdata(known, "min") / (len(known) + 1))
    if changes and selection is None and (not is_class_shift or len(changes) == 1):
        beliefs.append(predictions_of(model, mapping.apply(list(changes))).proba)
        if broken := [j for j in changes if changes[j].shifts_support and j not in columns.text]:
            # A real change moves other columns too, and leaves the rows odd once these are undone.
            without_fault, _ = novelty_of(model, rows := mapping.apply(broken))
            before, after = (abs(each.mean() - known.mean()) for each in (novelty, without_fault))
            if len(changes) == 1 or after < before / 2:
                beliefs.insert(0, predictions_of(model, rows).proba)
                novelty = without_fault

    # Some classes look less familiar than others. And the score is only as exact as its audit.
    n_known = min(len(known), count_labelled(model) or len(known))
    known = _weighted_quantiles(known, weights, n_known)
    unknown = chance_of_unknown(novelty, known, LEVEL) * (is_score or bool(changes))
    if unknown.any():
        beliefs.append(beliefs[0] * (1 - unknown[:, None]))
    return Scenarios(beliefs, float(unknown.mean()))


def _weighted_quantiles(values: np.ndarray, weights: np.ndarray, n: int) -> np.ndarray:
    order = values.argsort()
    places = weights[order].cumsum().searchsorted((np.arange(n) + 0.5) / n * weights.sum())
    return values[order[places]]
