"""Telling which columns of a table hold numbers, times, categories and sentences."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from sklearn_wuq._tables._frames import column_at, column_names, is_categorical
from sklearn_wuq._tables._schema import Schema, checked_table, is_word
from sklearn_wuq._tables._values import (
    is_missing,
    is_time,
    map_cells,
    to_number,
    to_numbers,
    to_text,
)

# This bounds the size of a stored model. Rarer levels are read as unseen.
MOST_LEVELS = 10_000
# Up to this many whole numbers held as text are codes, of which the next may be "4+".
MOST_CODES = 64
# Markers such as "?" and "n/a" are few; a column with more of them is not one of numbers.
MOST_MARKERS = 5


def fit_schema(X: Any, text: ArrayLike = (), levels: Mapping[int, Any] | None = None) -> Schema:
    """Learn the kinds of a table's columns from its rows. A sparse matrix holds numbers.

    The columns at the positions `text` are read as text, whatever they hold, and those in `levels`
    as categories that have at least those levels.
    """
    table = checked_table(np.empty((0, X.shape[1])) if sparse.issparse(X) else X)
    words: dict[int, list[str]] = {}
    kinds = np.full(table.shape[1], "numeric", dtype=object)
    if not (isinstance(table, np.ndarray) and table.dtype.kind in "biuf"):
        for position in range(len(kinds)):
            column, is_declared = column_at(table, position), is_categorical(table, position)
            kinds[position], words[position] = _describe(column, is_declared)
    for position, known in (levels or {}).items():
        given = _describe(column_at(table, position), True)[1]
        kinds[position] = "categorical"
        words[position] = sorted({*given, *map(to_text, known[:MOST_LEVELS])} - {""})
    for position in np.asarray(text, dtype=np.intp).tolist():
        kinds[position], words[position] = "text", []
    return Schema(
        names=column_names(X),
        n_columns=len(kinds),
        numeric=np.flatnonzero((kinds == "numeric") | (kinds == "temporal")),
        temporal=np.flatnonzero(kinds == "temporal"),
        categorical=np.flatnonzero(kinds == "categorical"),
        text=np.flatnonzero(kinds == "text"),
        levels=[words[position] for position in np.flatnonzero(kinds == "categorical").tolist()],
        markers={p: words[p] for p in words if words[p] and kinds[p] != "categorical"},
    )


def _describe(column: np.ndarray, is_declared_categorical: bool) -> tuple[str, list[str]]:
    """Return the kind of a column, and its levels or markers."""
    if not is_declared_categorical and column.dtype.kind in "biufmM":
        return "temporal" if column.dtype.kind in "mM" else "numeric", []
    cells = column.tolist()
    samples = dict(zip(map(type, cells), cells, strict=True)).values()
    numeric = "temporal" if any(map(is_time, samples)) else "numeric"
    present = [cell for cell in samples if not is_missing(cell)]
    is_text = any(isinstance(cell, str | bytes) or np.isnan(to_number(cell)) for cell in present)
    if not (is_text or is_declared_categorical) and not np.isnan(to_numbers(column)).all():
        return numeric, []
    counts = Counter(map_cells(to_text, column, object).tolist())
    del counts[""]
    if counts and not is_declared_categorical:
        if _holds_numbers(counts):
            markers = sorted(text for text in counts if np.isnan(to_number(text)) and is_word(text))
            return numeric, markers[:MOST_LEVELS]
        if _holds_sentences(counts):
            return "text", []
    commonest = sorted(sorted(counts), key=counts.__getitem__, reverse=True)[:MOST_LEVELS]
    return "categorical", sorted(commonest)


def _holds_numbers(counts: Counter[str]) -> bool:
    """Tell numbers and times that are held as text from codes and names."""
    numbers, markers, n_marked, n_rows = [], 0, 0, counts.total()
    for text, count in counts.items():
        if not np.isnan(to_number(text)):
            numbers.append(text)
            continue
        markers, n_marked = markers + 1, n_marked + count
        if markers > MOST_MARKERS and n_marked > 0.01 * n_rows:
            return False
    if len(numbers) <= 4 * markers:
        return False
    if not all(text.lstrip("-").isdigit() for text in numbers):
        return True
    # Whole numbers are codes if they keep recurring, as postcodes do, unless they are many and
    # only a marker made text of them.
    n_single = sum(counts[text] == 1 for text in numbers)
    return (n_single > 10 and n_single > 0.05 * n_rows) or (
        markers > 0 and len(numbers) > MOST_CODES
    )


def _holds_sentences(counts: Counter[str]) -> bool:
    """Tell sentences from categories, which are short or recur ten times each on average."""
    is_varied = len(counts) > max(10, counts.total() / 10)
    return is_varied and sum(len(text.split()) for text in counts) >= 3 * len(counts)
