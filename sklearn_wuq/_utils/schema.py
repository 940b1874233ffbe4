"""Reading the columns of a table as numbers, categories and sentences.

Telling which columns of a table hold numbers, times, categories and sentences.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from sklearn_wuq._utils.containers import (
    FEW_ROWS,
    as_table,
    column_at,
    column_names,
    is_categorical,
    to_objects,
)
from sklearn_wuq._utils.lazy import lazy
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Table
from sklearn_wuq._utils.values import (
    is_missing,
    is_time,
    map_cells,
    to_number,
    to_numbers,
    to_text,
)

MISSING, UNSEEN = -1, -2

# This bounds the size of a stored model. Rarer levels are read as unseen.
MOST_LEVELS = 10_000
# Up to this many whole numbers held as text are codes, of which the next may be "4+".
MOST_CODES = 64
# Markers such as "?" and "n/a" are few; a column with more of them is not one of numbers.
MOST_MARKERS = 5


class Cells(NamedTuple):
    """The cells of a table, by kind of column."""

    numbers: np.ndarray
    """Shape (n_rows, n_numeric), NaN where missing. It may be the caller's array: never write."""
    codes: np.ndarray
    """Shape (n_rows, n_categorical): positions in the column's levels, MISSING or UNSEEN."""
    texts: list[list[str]]
    """For each text column, a string per row; "" where missing."""

    def take(self, rows: np.ndarray | slice) -> "Cells":
        """Return the numbers and categories of some rows."""
        return Cells(self.numbers[rows], self.codes[rows], [])


@stored
@dataclass
class Schema:
    """The kinds of a table's columns."""

    #: The names of all the columns, if the table was a frame, and their number.
    names: list[Any] | None
    n_columns: int
    #: The positions of the columns of each kind. Booleans are numeric, and so are the temporal
    #: columns, which are read as seconds.
    numeric: np.ndarray
    temporal: np.ndarray
    categorical: np.ndarray
    text: np.ndarray
    #: For each categorical column, its values as text, sorted.
    levels: list[list[str]]
    #: By position, the text that a numeric column held in place of a number, such as "unknown".
    markers: dict[int, list[str]]

    def select(self, positions: ArrayLike) -> "Schema":
        """Return a schema that reads only these columns. They keep their positions and order."""
        kinds = ("numeric", "temporal", "categorical", "text")
        kept = {kind: vars(self)[kind][np.isin(vars(self)[kind], positions)] for kind in kinds}
        levels = list(compress(self.levels, np.isin(self.categorical, positions)))
        return replace(self, levels=levels, **kept)

    def name(self, position: Any) -> str:
        """Return what to call a column in a message."""
        if self.names is None:
            return f"column at position {position}"
        return f"column {self.names[position]!r}"

    def read(self, X: Table, *, strict: bool = False) -> Cells:
        """Return the cells of `X`. A frame is read by name, and anything else by position.

        A cell of a numeric column that is not a number is read as NaN. With `strict`, that is an
        error, unless the cell is blank or one of the column's markers.
        """
        table = checked_table(X)
        where = self.locate(column_names(X), table.shape[1])
        quick = table if isinstance(table, np.ndarray) else self._convert_at_once(table)
        numbers = self._read_numbers(table, quick, where)
        if strict:
            self._check_numbers(quick, where, numbers)
        codes = np.empty((len(numbers), len(self.categorical)), dtype=np.intp)
        for place, position in enumerate(self.categorical):
            codes[:, place] = _to_codes(column_at(quick, where[position]), self._lookups[place])
        texts = [map_cells(to_text, column_at(quick, where[p]), object).tolist() for p in self.text]
        return Cells(numbers, codes, texts)

    def locate(self, names: list[Any] | None, n_columns: int) -> np.ndarray:
        """Return where each of the fitted columns is in a new table."""
        absent = []
        if names is not None and self.names is not None and names != self.names:
            found = {name: position for position, name in enumerate(names)}
            where = np.array([found.get(name, -1) for name in self.names], dtype=np.intp)
            needed = np.concatenate([self.numeric, self.categorical, self.text])
            absent = [self.names[position] for position in needed if where[position] < 0]
            if not absent:
                return where
        if n_columns == self.n_columns:
            return np.arange(n_columns)
        if absent:
            raise ValueError(f"X lacks the columns {absent}, which it had during fit.")
        raise ValueError(f"X has {n_columns} features, but had {self.n_columns} during fit.")

    @lazy
    def _lookups(self) -> list[dict[str, int]]:
        """The code of each level, also under the spelling that a file reader may give it."""
        by_level = ({level: code for code, level in enumerate(each)} for each in self.levels)
        return [{_respell(level): code for level, code in own.items()} | own for own in by_level]

    def _convert_at_once(self, table: Table) -> Any:
        """Return the table as one array, if that is quicker than reading each column."""
        if sparse.issparse(table):
            return table
        if len(self.numeric) - len(self.temporal) == self.n_columns == table.shape[1]:
            try:
                return np.asarray(table.to_native(), dtype=np.float64)
            except (TypeError, ValueError):
                return table
        return to_objects(table) if len(table) <= FEW_ROWS else table

    def _read_numbers(self, table: Table, quick: Any, where: np.ndarray) -> np.ndarray:
        columns = where[self.numeric]
        if not len(columns):
            return np.empty((table.shape[0], 0))
        if sparse.issparse(table):
            return np.asarray(table[:, columns].toarray(), dtype=np.float64)
        if isinstance(quick, np.ndarray) and quick.dtype.kind in "biufO" and not self.temporal.size:
            is_whole = len(columns) == quick.shape[1] and (columns == self.numeric).all()
            try:
                block = quick if is_whole else quick[:, columns]
                return block.astype(np.float64, copy=False)
            except (TypeError, ValueError):
                pass
        numbers = np.empty((table.shape[0], len(columns)), order="F")
        temporal = set(self.temporal.tolist())  # As objects, they would lose their nanoseconds.
        for place, position in enumerate(self.numeric):
            source = table if position in temporal else quick
            numbers[:, place] = to_numbers(column_at(source, where[position]))
        return numbers

    def _check_numbers(self, table: Table, where: np.ndarray, numbers: np.ndarray) -> None:
        if isinstance(table, np.ndarray) and table.dtype.kind in "biuf":
            return
        gaps = np.isnan(numbers)
        for place in np.flatnonzero(gaps.any(axis=0)):
            position = int(self.numeric[place])
            cells = column_at(table, where[position])[gaps[:, place]]
            texts = set(map_cells(to_text, cells, object)) - set(self.markers.get(position, []))
            if words := sorted(filter(is_word, texts)):
                raise ValueError(
                    f"The {self.name(position)} held numbers during fit, but now holds text, such "
                    f"as {words[0]!r}. Convert it to numbers, with NaN for missing values."
                )


def checked_table(X: Table) -> Any:
    """Do what `as_table` does, and refuse what has no rows and columns."""
    table = as_table(X)
    if len(table.shape) != 2:
        raise ValueError(
            f"Expected a table of rows and columns, got shape {table.shape}. Reshape your data: "
            "a single row goes in a list."
        )
    return table


def is_word(text: str) -> bool:
    """Tell text that says something from the usual ways to leave a cell blank."""
    return text.strip(" ?-.").lower() not in ("", "na", "n/a", "nan", "nat", "none", "null")


def _respell(text: str) -> str:
    """Return the text as it reads once a file reader has taken it for a number or a boolean."""
    try:
        return str(int(text))
    except ValueError:
        number = {"true": 1.0, "false": 0.0}.get(text.lower(), to_number(text))
        return text if np.isnan(number) else to_text(number)


def _to_codes(column: np.ndarray, lookup: dict[str, int]) -> np.ndarray:
    def code(cell: Any) -> int:
        if not (text := to_text(cell)):
            return MISSING
        return lookup[text] if text in lookup else lookup.get(_respell(text), UNSEEN)

    return map_cells(code, column, np.intp)


def fit_schema(X: Table, text: ArrayLike = (), levels: Mapping[int, Any] | None = None) -> Schema:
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
