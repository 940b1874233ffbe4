"""Which columns tell the classes apart, and which of them the model relies on."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sklearn_wuq._fitting._nesting import transform, unwrap
from sklearn_wuq._tables._frames import count_columns, gather_cells
from sklearn_wuq._tables._hashing import hash_rows
from sklearn_wuq._tables._rows import count_rows
from sklearn_wuq.audit._columns import WIDE, Reading
from sklearn_wuq.audit._usage import dropped_columns

N_BINS = 8
# A column says something about the label if its statistic is this many deviations above chance.
SIGNIFICANT = 4.0
# Shuffling one column at a time costs a prediction of about this many rows in all.
PROBED_ROWS = 1500
# A column that moves predictions this much, against the one that moves them most, is relied on
# in full. That alone does not show that it matters: a model can lean as much on pure noise.
FULL_RELIANCE = 0.55
# So many of the columns that move predictions most are also tested in pairs.
N_PAIRED = 8


class Reliance(NamedTuple):
    """Three things about each column of a `Reading`."""

    #: The share of the labels' variance that it explains, plus a little for what it may do jointly.
    association: np.ndarray
    #: Whether the labels or the model show that there is anything in it.
    is_used: np.ndarray
    #: From 0 to 1: how much the model's answer depends on it; 0 unless it is used.
    weight: np.ndarray


def probe(
    model: Any, predict: Callable[[Any], np.ndarray], X: Any, rng: np.random.RandomState
) -> tuple[np.ndarray | None, np.ndarray]:
    """Shuffle each column of a table in turn, and see what happens.

    Return how far each moves the probabilities (None if that cannot be tried), and a mask of the
    columns that the model drops unread.
    """
    n_columns, is_dropped = count_columns(X), dropped_columns(model, X)
    if n_columns > WIDE:
        return None, is_dropped
    n_rows = int(np.clip(PROBED_ROWS // n_columns, 16, 100))
    rows, donors = rng.randint(count_rows(X), size=(2, n_rows))
    is_swapped = np.eye(n_columns + 1, n_columns, -1, dtype=bool)[:, None]
    shuffled = gather_cells(
        X, np.where(is_swapped, donors[:, None], rows[:, None]).reshape(-1, n_columns)
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            proba = predict(shuffled).reshape(n_columns + 1, n_rows, -1)
    except (
        Exception
    ):  # Shuffling can make a row impossible, such as one that ends before it starts.
        return None, is_dropped
    effects = np.abs(proba[1:] - proba[0]).sum(axis=2).mean(axis=1)
    is_inert = effects < 1e-12
    if is_inert.any() and (preprocessing := unwrap(model)[0]):
        with warnings.catch_warnings(action="ignore"):
            tables = shuffled, transform(preprocessing, shuffled)
        before, after = (hash_rows(table, 0).reshape(n_columns + 1, -1) for table in tables)
        was_tried = (before[1:] != before[0]).mean(axis=1) > 0.25
        is_dropped |= was_tried & (after[1:] == after[0]).all(axis=1)
    return effects, is_dropped & is_inert


def find_reliance(reading: Reading, labels: np.ndarray, effects: np.ndarray | None) -> Reliance:
    """Judge the columns by the labels and, if given, by the `effects` of shuffling them."""
    columns, n_texts = (
        [*_binned(reading.numbers, N_BINS).T, *(reading.codes + 2).T],
        len(reading.texts),
    )
    test = Association(labels)
    found = np.array([test(column) for column in columns]).reshape(-1, 2)
    association = np.r_[np.maximum(found[:, 0], 0), np.zeros(n_texts)]
    is_used = np.r_[
        found[:, 0] > SIGNIFICANT * np.sqrt(found[:, 1]) + 1e-12, np.ones(n_texts, bool)
    ]
    if effects is None:
        effects = np.sqrt(association)
        effects[len(columns) :] = effects.max(initial=0) or 1
    elif not is_used[strongest := np.argsort(-effects[: len(columns)])[:N_PAIRED]].all():
        coarse = [*_binned(reading.numbers, N_BINS // 2 + 1).T, *(reading.codes + 2).T]
        for column in strongest[~is_used[strongest]]:
            others = (coarse[other] for other in strongest if other != column)
            is_used[column] = any(test.adds_to(coarse[column], other) for other in others)
    if not is_used.any() and reading.counts is None:  # Then none is known to be worse than another.
        is_used[:] = True
    noise = (
        min(np.median(effects[~is_used]), effects[is_used].max(initial=0) / 2)
        if not is_used.all()
        else 0
    )
    effects = np.maximum(effects - noise, 0) * is_used
    weight = np.minimum(effects / (FULL_RELIANCE * effects.max(initial=0) + 1e-300), 1)
    return Reliance(association + 0.02 * association.max(initial=0) + 1e-12, is_used, weight)


def _binned(numbers: np.ndarray, n_bins: int) -> np.ndarray:
    """Cut each column at its quantiles. Its least value, and missing ones, get their own bins."""
    edges = np.sort(numbers[:: max(1, len(numbers) // 500)], axis=0)
    edges = edges[np.arange(n_bins - 1) * len(edges) // (n_bins - 1)]
    return np.asarray(np.isnan(numbers) * n_bins + sum(numbers > edge for edge in edges))


class Association:
    """The share of the one-hot labels' variance that lies between the levels of a column."""

    def __init__(self, labels: np.ndarray) -> None:
        self.labels, self.rates = labels, np.bincount(labels) / len(labels)
        squares = self.rates @ self.rates
        self.variance = 1 - squares + 1e-300
        # The labels' degrees of freedom: one less than the classes, if those are of equal size.
        spread = squares - 2 * (self.rates**3).sum() + squares**2
        self.freedom = float(np.maximum(self.variance**2 / (abs(spread) + 1e-300), 1))

    def __call__(self, levels: np.ndarray) -> tuple[float, float]:
        """Return the share beyond what chance gives, and its variance under chance alone."""
        n_rows, n_classes = len(levels), len(self.rates)
        counts = np.bincount(levels * n_classes + self.labels, None, (levels.max() + 1) * n_classes)
        counts = counts.reshape(-1, n_classes)
        sizes = counts.sum(axis=1)
        excess = ((counts - sizes[:, None] * self.rates) ** 2).sum(axis=1) / np.maximum(sizes, 1)
        chance = (np.count_nonzero(sizes) - 1) / n_rows
        return excess.sum() / (n_rows * self.variance) - chance, 2 * chance / (
            n_rows * self.freedom
        )

    def adds_to(self, levels: np.ndarray, others: np.ndarray) -> bool:
        """Tell whether two columns together explain more than the second does alone."""
        pairs = np.unique(levels * (others.max() + 1) + others, return_inverse=True)[1]
        (alone, _), (together, variance) = self(others), self(pairs)
        return bool(together - alone > SIGNIFICANT * np.sqrt(variance) + 1e-12)
