"""Finding out whether a fitted model was trained on some labelled rows, by asking it.

A model that overfits serves its training rows better than the points around them. It cannot favour
rows that it never saw. So its answers for the real rows are compared with its answers for made-up
rows close by. The model is never refitted.

The constants were chosen on 29 real and synthetic tables and one set of texts.
`benchmarks/seen_rows.py` measures the result on others.
"""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sklearn_wuq._fitting._nesting import transform, unwrap
from sklearn_wuq._held_out._kept_rows import (
    fills_leaves,
    fills_vocabulary,
    is_own_kernel,
    keeps_rows,
    predictors,
)
from sklearn_wuq._held_out._nearby_rows import NearbyRows
from sklearn_wuq._held_out._rare_words import knows_rare_columns, knows_rare_words
from sklearn_wuq._tables._frames import is_table, is_texts
from sklearn_wuq._tables._hashing import hash_rows
from sklearn_wuq._tables._rows import positions_in, take_rows
from sklearn_wuq.sources._plain import probabilities

MOST_ROWS = 1000
# With fewer rows than this, no evidence could reach the bar.
FEWEST_ROWS = 10
# Made-up rows also cross true boundaries. A faultless model seems to err on up to this share of
# them, but stays as sure as it was.
STRAY_SHARE = 0.04
# Among more classes than this, made-up rows stray into another class more often, so more is asked
# in proportion, up to a limit. On new rows of the 26 letters of the UCI data, they multiplied a
# strong model's errors by five or more. No other table with so many classes helped to set this.
FEW_CLASSES, MOST_CAUTION = 10, 3
# A pipeline's steps may refuse made-up rows, such as an empty text or a total that does not add up.
# Its last step is then asked about the features.
REFUSALS = (ValueError, ArithmeticError)


def has_memorised(model: Any, X: Any, y: Any, rng: np.random.RandomState) -> bool:
    """Tell whether a fitted classifier shows that it was trained on many of these rows.

    False means that no sign was found, as for any model that does not overfit.
    """
    y = positions_in(np.asarray(model.classes_), y)
    rows = _balanced_sample(y, rng)
    if len(rows) >= FEWEST_ROWS:  # A copy of a row is no further evidence.
        rows = rows[np.sort(np.unique(hash_rows(take_rows(X, rows), 0), return_index=True)[1])]
    if len(rows) < FEWEST_ROWS:
        return False
    given, X, y = X, take_rows(X, rows), y[rows]
    # Whatever the model has to say about made-up rows does not concern the user.
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        if fills_vocabulary(model, given):
            return True
        is_precomputed = False
        for steps, part in predictors(model):
            if keeps_rows(steps, part, X) or fills_leaves(steps, part, given):
                return True
            kinds = getattr(part, "kernel", None), getattr(part, "metric", None)
            is_precomputed |= "precomputed" in kinds
        if is_precomputed:
            return is_own_kernel(given, rows)
        preprocessing, last = unwrap(model)
        features = transform(preprocessing, X)
        with suppress(*REFUSALS):
            if is_texts(X) and knows_rare_words(model, X, y, rng):
                return True
        with suppress(*REFUSALS):
            if sparse.issparse(features) and knows_rare_columns(last, features, y, rng):
                return True
        with suppress(*REFUSALS):
            if is_table(X):
                return _favours_rows(model, X, y, rng)
        return bool(preprocessing) and is_table(features) and _favours_rows(last, features, y, rng)


def _balanced_sample(y: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Take rows from each known class in turn, since a rare class is the first to be memorised."""
    rows = rng.permutation(np.flatnonzero(y >= 0))
    rows = rows[np.argsort(y[rows], kind="stable")]
    turn = np.arange(len(rows)) - np.searchsorted(y[rows], y[rows])
    return rows[np.argsort(turn, kind="stable")[:MOST_ROWS]]


def _favours_rows(model: Any, X: Any, y: np.ndarray, rng: np.random.RandomState) -> bool:
    """Tell whether the model does clearly better on these rows than on made-up ones close by."""
    # Few rows get more donors, so that enough of them meet a change in the model's answer. Their
    # donors are further off, so the bar, in standard errors, is higher.
    nearby = NearbyRows(X, y, int(np.clip(2400 // len(y), 3, 12)), rng)
    bar = 2.7 + 40 / len(y)
    caution = np.clip(len(model.classes_) / FEW_CLASSES, 1, MOST_CAUTION)
    real, crossed = _ask(model, [X], y), _ask(model, nearby.crossed(), y)

    # Smooth models, and any model of categories, show it only far from the row: their errors more
    # than double, and they are less sure. One tree is always sure, so it must err more still.
    excess = crossed.errors - 2 * caution * real.errors
    if (crossed.top == 1).mean() > 0.9:
        confirmation = excess - STRAY_SHARE
    else:
        confirmation = _net_fall((real.top - crossed.top).mean(axis=0), 2)
    if min(_z_score(excess), _z_score(confirmation)) > bar:
        return True
    if nearby.is_wide:
        return False

    # Models made of trees show it close to the row, even among many new rows: after a small step,
    # the true label's probability falls far more than it rises. Roots keep a few rows from ruling.
    stepped = _ask(model, nearby.stepped(), y)
    falls = np.sign(real.own - stepped.own) * np.sqrt(np.abs(real.own - stepped.own))
    is_peak = _z_score(_net_fall(falls, 0.5 + caution).mean(axis=0)) > bar
    is_less_sure = _z_score((real.top - stepped.top).mean(axis=0)) > bar / 2
    is_faulty = max(stepped.errors.mean(), crossed.errors.mean()) > STRAY_SHARE
    return is_peak and bool(is_less_sure or is_faulty)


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


def _net_fall(falls: np.ndarray, weight: float) -> np.ndarray:
    """Count rises `weight` times, so that a slight excess of falls never becomes significant."""
    return np.where(falls < 0, weight * falls, falls)


def _z_score(values: np.ndarray) -> float:
    """Return how many standard errors the mean lies above zero. Rounding noise gives about 0."""
    return float(values.sum() / np.sqrt(values @ values + 0.01))
