"""Finding out whether a fitted model was trained on some labelled rows, by asking it.

A model that overfits serves its training rows better than the points around them. It cannot favour
rows that it never saw. So its answers for the real rows are compared with its answers for made-up
rows close by. The model is never refitted.

`benchmarks/seen_rows.py` measures the false alarms and the power.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sklearn_wuq._fitting._nesting import StepPath, reach, walk
from sklearn_wuq._fitting._outputs import probabilities
from sklearn_wuq._held_out._kept_rows import (
    fills_leaves,
    fills_vocabulary,
    is_own_kernel,
    keeps_rows,
)
from sklearn_wuq._held_out._nearby_rows import NearbyRows, find_nearby
from sklearn_wuq._held_out._rare_words import knows_rare_columns, knows_rare_words
from sklearn_wuq._labels._comparing import positions_in
from sklearn_wuq._tables._frames import is_table, is_texts
from sklearn_wuq._tables._hashing import hash_rows, tally_hashes
from sklearn_wuq._tables._rows import take_rows

MOST_ROWS = 1000
# With fewer rows than this, no evidence could reach the bar.
FEWEST_ROWS = 10
# In standard errors: the bar for a sign, for what confirms it, and for one that stands alone.
BAR, CONFIRMING_BAR, LONE_BAR = 3.0, 2.0, 5.0
# A model counts as all but faultless if it errs on a smaller share of the rows than this.
FEW_ERRORS = 0.05
# A model rightly favours a new row that equals a training row. So made-up rows show nothing if a
# second sample of this size is expected to hold each row more often than this.
MOST_RECURRENCE = 0.25
# Whole numbers are taken for codes if a small step does this much of what a leap does.
MOST_ROUGHNESS = 0.7


def has_memorised(model: Any, X: Any, y: Any, rng: np.random.RandomState) -> bool:
    """Tell whether a fitted classifier shows that it was trained on many of these rows.

    False means that no sign was found, as for any model that does not overfit.
    """
    y = positions_in(np.asarray(model.classes_), y)
    if np.count_nonzero(y >= 0) < FEWEST_ROWS:
        return False
    _, first, counts = tally_hashes(hash_rows(X, 0))
    # A copy of a row is no further evidence, and a popular row is likely among the training rows.
    distinct, single = (
        rows[_balanced_sample(y[rows], rng)] for rows in (first, first[counts == 1])
    )
    if len(distinct) < FEWEST_ROWS:
        return False
    # Whatever the model has to say about made-up rows does not concern the user.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        inner, some = list(_classifiers_of_whole_rows(model)), take_rows(X, distinct)
        if _shows(fills_vocabulary, model, X) or any(
            _shows(keeps_rows, *each, some) or _shows(fills_leaves, *each, X) for each in inner
        ):
            return True
        if any(_takes_pairs(part) for _, part in inner):
            return is_own_kernel(X, distinct)
        if len(single) < FEWEST_ROWS or _recurrence(counts) > MOST_RECURRENCE:
            return False
        return _shows(_prefers_real_rows, model, take_rows(X, single), y[single], rng)


def _classifiers_of_whole_rows(model: Any) -> Iterator[tuple[StepPath, Any]]:
    """A step that is given only some columns may rightly know those of a new row."""
    for path, step in walk(model):
        if hasattr(step, "classes_") and all(hasattr(each, "transform") for each in path):
            yield path, step


def _shows(sign: Callable[..., bool], *args: Any) -> bool:
    """Look for a sign. A model may refuse made-up rows, with an error of any class."""
    try:
        return sign(*args)
    except Exception:
        return False


def _takes_pairs(last: Any) -> bool:
    return "precomputed" in (getattr(last, "kernel", None), getattr(last, "metric", None))


def _recurrence(counts: np.ndarray) -> float:
    """Estimate how often a second sample would hold a row that this one holds once (Good, 1953).

    In independent draws, a row that is held twice recurs at least as often. Rows that were doubled
    by accident do not.
    """
    once, twice, thrice = np.bincount(counts.clip(max=4), minlength=4)[1:4]
    return float(min(2 * twice / once, 3 * (thrice + 1) / max(twice, 1)))


def _prefers_real_rows(model: Any, X: Any, y: np.ndarray, rng: np.random.RandomState) -> bool:
    """Ask the model about made-up rows or, if it takes none, its last step about features."""
    last, features = reach(model, X)
    if is_texts(X) and _shows(knows_rare_words, model, X, y, rng):
        return True
    if sparse.issparse(features) and _shows(knows_rare_columns, last, features, y, rng):
        return True
    if is_table(X):
        with suppress(Exception):
            return _favours_rows(model, X, y, rng)
    return features is not X and is_table(features) and _favours_rows(last, features, y, rng)


def _balanced_sample(y: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Take rows from each known class in turn, since a rare class is the first to be memorised."""
    rows = rng.permutation(np.flatnonzero(y >= 0))
    rows = rows[np.argsort(y[rows], kind="stable")]
    turn = np.arange(len(rows)) - np.searchsorted(y[rows], y[rows])
    return rows[np.argsort(turn, kind="stable")[:MOST_ROWS]]


def _favours_rows(model: Any, X: Any, y: np.ndarray, rng: np.random.RandomState) -> bool:
    """Tell whether the model does clearly better on these rows than on made-up ones close by."""
    # Few rows get more donors, so that enough of them meet a change in the model's answer.
    nearby = find_nearby(X, y, int(np.clip(2400 // len(y), 3, 12)))
    real, crossed, close = _ask(model, [X], y), _ask(model, nearby.crossed(rng), y), nearby.is_close

    # Smooth models, and any model of categories, show it only far from the row: their errors more
    # than double, and they are less sure.
    excess, doubt = crossed.errors - 2 * real.errors, (real.top - crossed.top).mean(axis=0)
    if min(_z_score(excess[close]), _z_score(_net_fall(doubt, 2)[close])) > BAR:
        return True
    if not nearby.numbers.size:
        return False

    # Models made of trees show it close to the row, even among many new rows: after a small step,
    # the true label's probability falls far more than it rises.
    peak = _peak(real, _ask(model, nearby.stepped(rng), y))
    if peak > BAR and _roughness(model, nearby, y, rng) > MOST_ROUGHNESS:
        peak = _peak(real, _ask(model, nearby.without_whole_steps().stepped(rng), y))
    # A step can also lead into the gap between two classes, and so accuse a faultless model. Then
    # crossing, which keeps out of the gap, must harm it too; or the peak be high, and it in doubt.
    is_harmed = _z_score((real.own - crossed.own).mean(axis=0)[close]) > CONFIRMING_BAR
    if is_harmed or real.errors.mean() > FEW_ERRORS:
        return peak > BAR
    return peak > LONE_BAR and bool(1 - real.own.mean() > FEW_ERRORS)


class _Answers(NamedTuple):
    own: np.ndarray
    """Shape (n_tables, n_rows): the probability of the row's label."""
    top: np.ndarray
    """Shape (n_tables, n_rows): the largest probability."""
    errors: np.ndarray
    """Shape (n_rows,): the share of tables in which another label is likelier."""


def _ask(model: Any, tables: Iterable[Any], y: np.ndarray) -> _Answers:
    answers = (probabilities(model, table) for table in tables)
    pairs = [(proba[np.arange(len(y)), y], proba.max(axis=1)) for proba in answers]
    own, top = np.nan_to_num(np.array(pairs, dtype=float)).swapaxes(0, 1)
    return _Answers(own, top, (own < top).mean(axis=0))


def _peak(real: _Answers, stepped: _Answers) -> float:
    """Return how clearly steps lower the label's probability. Roots keep few rows from ruling."""
    falls = real.own - stepped.own
    return _z_score(_net_fall(np.sign(falls) * np.sqrt(np.abs(falls)), 1.5).mean(axis=0))


def _roughness(model: Any, nearby: NearbyRows, y: np.ndarray, rng: np.random.RandomState) -> float:
    """Return how much steps in whole numbers change the answers, as a share of what leaps do.

    It is about 1 for codes, such as tokens, between which no step is small.
    """
    if not nearby.is_whole.any():
        return 0.0
    start, stepped, leapt = _ask(model, nearby.steps_and_leaps(y, rng), y).own
    return float(np.abs(stepped - start).sum() / (np.abs(leapt - start).sum() + 1e-9))


def _net_fall(falls: np.ndarray, weight: float) -> np.ndarray:
    """Count rises `weight` times, so that a slight excess of falls never becomes significant."""
    return np.where(falls < 0, weight * falls, falls)


def _z_score(values: np.ndarray) -> float:
    """Return how many standard errors the mean lies above zero. Rounding noise gives about 0."""
    return float(values.sum() / np.sqrt(values @ values + 0.01))
