"""Whether a column is distributed in a batch as it is in the reference.

Each column is cut into events, such as "missing", "at most 3.5" or "has the word 'refund'". The
events are chosen from the pooled rows, without regard to which of them are the batch. So if
nothing changed, the batch's count of each event is hypergeometric, whatever the column holds.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from sklearn_wuq._tables._column_kinds import MOST_CODES

# The cuts crowd into the tails, where a change of unit or a few wild values show first.
TAIL = np.array([0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35])
QUANTILES = np.r_[TAIL, 0.5, 1 - TAIL[::-1]]
# Single values that are tested: enough for integer codes, and for a filler such as 0 or -999.
MOST_VALUES = 20
# Values or words that occur in fewer pooled rows than this are too rare to test one by one.
FEWEST_ROWS = 5
# A new mix of the same population seldom makes an event ten times as common or as rare. A fault
# does: it fills ranges that were empty, or empties full ones. Under 2% of rows matter little.
SUPPORT_RATIO, SUPPORT_GAP = 10, 0.02
# A category or a code may simply die out, so a quarter of the rows must be gone from those.
SUPPORT_GAP_OF_CODES = 0.25


class Events(NamedTuple):
    """How often some events occur in one column."""

    in_batch: np.ndarray
    in_pool: np.ndarray
    #: Gives the words for the event at a position.
    describe: Callable[[int], str]
    #: How many of the first events are single values, such as a level or a gap.
    n_values: int = 0
    #: Whether the values are too many to be codes.
    is_continuous: bool = False


# The sign of a column whose own values are as they were.
DETACHED = "at odds with other columns"


class Change(NamedTuple):
    """The event that speaks most clearly of a change in a column."""

    #: The log of its p-value, corrected for the number of tests.
    log_p: float
    event: str
    reference_share: float
    batch_share: float
    #: Whether values fill a range that was empty, or leave one that was full, as after a fault.
    shifts_support: bool


def number_events(
    values: np.ndarray, n_batch: int, *, are_dates: bool = False, style: str = ".5g"
) -> Events:
    """Return the events of a column of numbers, whose first `n_batch` are the batch."""
    pool, batch = np.sort(values), np.sort(values[:n_batch])  # NaN sorts last.
    present = pool[: pool.searchsorted(np.nan)]
    starts = np.flatnonzero(np.concatenate([[True], present[1:] != present[:-1], [True]]))
    counts = np.diff(starts)
    recurring = np.flatnonzero(counts >= FEWEST_ROWS)
    common = recurring[np.argsort(-counts[recurring], kind="stable")[:MOST_VALUES]]
    cuts = np.unique(present[(QUANTILES * len(present)).astype(int)]) if len(present) else present
    single = np.concatenate([[np.nan], present[starts[common]]])

    def count(ordered: np.ndarray) -> np.ndarray:
        equal = ordered.searchsorted(single, "right") - ordered.searchsorted(single)
        above = ordered.searchsorted(np.nan) - ordered.searchsorted(cuts, "right")
        return np.concatenate([equal, ordered.searchsorted(cuts), above])

    def show(value: float) -> str:
        return str(np.datetime64(int(value), "s")) if are_dates else format(value, style)

    def describe(event: int) -> str:
        if event < len(single):
            return f"equal to {show(single[event])}" if event else "missing"
        side, cut = divmod(event - len(single), len(cuts))
        return f"{['below', 'above'][side]} {show(cuts[cut])}"

    return Events(count(batch), count(pool), describe, len(single), len(counts) > MOST_CODES)


def category_events(codes: np.ndarray, levels: list[Any], n_batch: int) -> Events:
    """Return the events of a column of positions in `levels`, where None stands for missing."""
    pool = np.bincount(codes, minlength=len(levels))
    batch = np.bincount(codes[:n_batch], minlength=len(levels))
    common, rare = np.flatnonzero(pool >= FEWEST_ROWS), pool < FEWEST_ROWS

    def describe(event: int) -> str:
        if event == len(common):
            return "a rare or new value"
        return "missing" if (level := levels[common[event]]) is None else f"equal to {level!r}"

    in_batch, in_pool = (np.r_[counts[common], counts[rare].sum()] for counts in (batch, pool))
    return Events(in_batch, in_pool, describe, len(common))


def split_words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def common_words(texts: list[set[str]], start: int = 0) -> tuple[dict[str, int], np.ndarray]:
    """Count the words that are common from `start` on, and give each text's share of others."""
    counts = Counter(word for text in texts[start:] for word in text)
    common = {word: counts[word] for word in sorted(counts) if counts[word] >= FEWEST_ROWS}
    rare = [sum(word not in common for word in text) / len(text) if text else 1 for text in texts]
    return common, np.array(rare, dtype=float)


def text_events(texts: list[set[str]], n_batch: int) -> Events:
    """Return the events of texts: each common word, their length, and their share of rare words."""
    pool, rarity = common_words(texts)
    words, batch = list(pool), Counter(word for text in texts[:n_batch] for word in text)
    by_length = number_events(np.array([len(text) for text in texts], dtype=float), n_batch)
    by_rarity = number_events(rarity, n_batch, style=".0%")

    def describe(event: int) -> str:
        if event < len(words):
            return f"has the word {words[event]!r}"
        if (event := event - len(words)) < len(by_length.in_pool):
            return f"number of words {by_length.describe(event)}"
        return f"share of rare words {by_rarity.describe(event - len(by_length.in_pool))}"

    return Events(
        np.r_[[batch[word] for word in words], by_length.in_batch, by_rarity.in_batch],
        np.r_[[pool[word] for word in words], by_length.in_pool, by_rarity.in_pool],
        describe,
    )


def find_changes(
    columns: dict[int, Events], n_batch: int, n_reference: int, level: float
) -> dict[int, Change]:
    """Return the columns that changed. If none did, any is returned with at most chance `level`."""
    sizes = np.array([len(events.in_pool) for events in columns.values()])
    in_batch = np.concatenate([events.in_batch for events in columns.values()])
    in_pool = np.concatenate([events.in_pool for events in columns.values()])
    log_p = log_tail(in_batch, in_pool, n_batch, n_reference)
    # Bonferroni's correction, for two tails, a column's events, and the columns.
    log_p += np.log(2 * len(columns) * np.repeat(sizes, sizes))
    now, before = in_batch / n_batch, (in_pool - in_batch) / n_reference
    is_continuous = np.repeat([events.is_continuous for events in columns.values()], sizes)
    is_emptied = (before > SUPPORT_RATIO * now) | (1 - before > SUPPORT_RATIO * (1 - now))
    is_emptied &= abs(now - before) > np.where(is_continuous, SUPPORT_GAP, SUPPORT_GAP_OF_CODES)
    shifts_support = is_emptied | ((now > SUPPORT_RATIO * before) & (now - before > SUPPORT_GAP))
    changes = {}
    for (position, events), stop, size in zip(columns.items(), sizes.cumsum(), sizes, strict=True):
        certain = stop - size + np.flatnonzero(log_p[stop - size : stop] <= np.log(level))
        if len(certain):
            # What has grown reads more easily than what has shrunk, but for a value that is gone.
            is_gone = (now[certain] == 0) & (certain < stop - size + events.n_values)
            has_shrunk = (now[certain] < before[certain]) & ~is_gone
            best = certain[np.lexsort([~is_gone, log_p[certain].round(6), has_shrunk])[0]]
            changes[position] = Change(
                float(log_p[certain].min()),
                events.describe(int(best - stop + size)),
                float(before[best]),
                float(now[best]),
                bool(shifts_support[certain].any()),
            )
    return changes


def log_tail(
    in_batch: np.ndarray, in_pool: np.ndarray, n_batch: int, n_reference: int
) -> np.ndarray:
    """Bound the log of the hypergeometric tail, on the side of the mean where the count lies.

    The terms of a tail fall faster than a geometric series, whose sum is nearly exact far out.
    SciPy's own sum is too slow for thousands of events.
    """
    n_pool = n_batch + n_reference
    is_high = in_batch * float(n_pool) >= in_pool * float(n_batch)
    k = np.where(is_high, in_batch, n_batch - in_batch).astype(float)
    total = np.where(is_high, in_pool, n_pool - in_pool)

    def log_choose(n: np.ndarray | int, r: np.ndarray | int) -> np.ndarray:
        return np.asarray(gammaln(n + 1) - gammaln(r + 1) - gammaln(n - r + 1))

    log_first = log_choose(n_batch, k) + log_choose(n_reference, total - k)
    ratio = (total - k) * (n_batch - k) / ((k + 1) * (n_reference - total + k + 1))
    return np.asarray(log_first - log_choose(n_pool, total) - np.log1p(-ratio))
