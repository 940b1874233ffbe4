"""Type inference for the columns of a table, and reading tables by the inferred types.

`fit_schema` decides for each column whether it holds numbers, times, categories or free text. It
goes by the values as well as the dtype, since numbers often arrive as text. `Schema.read` then
turns any table with those columns into `Cells`: floats, integer codes and strings.

A *level* is one of the values of a categorical column, and its *code* is its position among the
column's levels. A *marker* is text that stands in for a number, such as "unknown".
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
    SMALL_FRAME_ROWS,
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

# The codes of a categorical cell that is missing, and of one whose level is not known.
MISSING = -1
UNSEEN = -2

# A column keeps at most this many of its commonest levels, which bounds the size of a stored model.
# Rarer levels are read as unseen.
MOST_LEVELS = 10_000
# Up to this many distinct, recurring whole numbers with a marker among them are taken for the
# levels of a category, such as "1", "2", "3" and "4+". More than that are taken for numbers.
MOST_NUMERIC_LEVELS = 64
# A numeric column has few distinct markers, such as "?" and "n/a". One with more than this many is
# not numeric, unless they fill at most 1% of its cells.
MOST_MARKERS = 5


class Cells(NamedTuple):
    """The cells of a table, grouped by the kind of their column."""

    #: Shape (row, numeric column), with NaN where missing. It may be the caller's own array, so it
    #: must never be written to.
    numbers: np.ndarray
    #: Shape (row, categorical column): the code of each cell's level, or `MISSING` or `UNSEEN`.
    codes: np.ndarray
    #: For each text column, a string for each row, which is "" where missing.
    texts: list[list[str]]

    def take(self, rows: np.ndarray | slice) -> "Cells":
        """Return the numbers and codes of some rows. The texts are left out."""
        return Cells(self.numbers[rows], self.codes[rows], [])


@stored
@dataclass
class Schema:
    """The fitted kind of each column of a table, with the levels of the categorical ones.

    A column's *position* is always the one that it had in the table given to `fit_schema`.
    """

    #: The names of all the columns, or None if the table was no frame.
    names: list[Any] | None
    #: The number of all the columns, including any that `select` has left out.
    n_columns: int
    #: The positions of the numeric columns. They include booleans and the temporal columns.
    numeric: np.ndarray
    #: The positions of the columns of times, which are read as seconds.
    temporal: np.ndarray
    #: The positions of the categorical columns, and of those that hold free text.
    categorical: np.ndarray
    text: np.ndarray
    #: For each categorical column, its levels as text, sorted.
    levels: list[list[str]]
    #: The markers of each numeric column that had any, by its position.
    markers: dict[int, list[str]]

    def select(self, positions: ArrayLike) -> "Schema":
        """Return a schema that reads only the columns at these positions of the same tables.

        The columns keep their positions and their order.
        """
        kinds = ("numeric", "temporal", "categorical", "text")
        kept = {kind: vars(self)[kind][np.isin(vars(self)[kind], positions)] for kind in kinds}
        levels = list(compress(self.levels, np.isin(self.categorical, positions)))
        return replace(self, levels=levels, **kept)

    def name(self, position: Any) -> str:
        """Return the words by which an error message refers to a column."""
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
        converted = table if isinstance(table, np.ndarray) else self._convert_at_once(table)
        numbers = self._read_numbers(table, converted, where)
        if strict:
            self._check_numbers(converted, where, numbers)
        codes = np.empty((len(numbers), len(self.categorical)), dtype=np.intp)
        for place, position in enumerate(self.categorical):
            codes[:, place] = _to_codes(column_at(converted, where[position]), self._lookups[place])
        texts = [
            map_cells(to_text, column_at(converted, where[p]), object).tolist() for p in self.text
        ]
        return Cells(numbers, codes, texts)

    def locate(self, names: list[Any] | None, n_columns: int) -> np.ndarray:
        """Return, for each fitted position, that column's position in a table with these columns.

        Names decide if the table has all those that are read; a column that is not read may be
        absent, and gets -1. Otherwise a table with the fitted number of columns is read by
        position.
        """
        absent = []
        if names is not None and self.names is not None and names != self.names:
            position_of = {name: position for position, name in enumerate(names)}
            where = np.array([position_of.get(name, -1) for name in self.names], dtype=np.intp)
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
        """For each categorical column, a dict from level to code.

        It also has each level under the spelling that a file reader may give it, such as "7" for
        "007".
        """
        by_level = ({level: code for code, level in enumerate(each)} for each in self.levels)
        return [{_respell(level): code for level, code in own.items()} | own for own in by_level]

    def _convert_at_once(self, table: Table) -> Table:
        """Return a frame as one array if that is quicker to read, and otherwise unchanged."""
        if sparse.issparse(table):
            return table
        if len(self.numeric) - len(self.temporal) == self.n_columns == table.shape[1]:
            try:
                return np.asarray(table.to_native(), dtype=np.float64)
            except (TypeError, ValueError):
                return table
        return to_objects(table) if len(table) <= SMALL_FRAME_ROWS else table

    def _read_numbers(self, table: Table, converted: Table, where: np.ndarray) -> np.ndarray:
        """Return the (row, numeric column) floats, in one conversion if the cells allow it.

        `converted` is what `_convert_at_once` made of `table`, and `where` is what `locate` gave.
        """
        columns = where[self.numeric]
        if not len(columns):
            return np.empty((table.shape[0], 0))
        if sparse.issparse(table):
            return np.asarray(table[:, columns].toarray(), dtype=np.float64)
        if (
            isinstance(converted, np.ndarray)
            and converted.dtype.kind in "biufO"
            and not self.temporal.size
        ):
            is_whole = len(columns) == converted.shape[1] and (columns == self.numeric).all()
            try:
                block = converted if is_whole else converted[:, columns]
                return block.astype(np.float64, copy=False)
            except (TypeError, ValueError):
                pass
        numbers = np.empty((table.shape[0], len(columns)), order="F")
        temporal = set(self.temporal.tolist())  # As objects, they would lose their nanoseconds.
        for place, position in enumerate(self.numeric):
            source = table if position in temporal else converted
            numbers[:, place] = to_numbers(column_at(source, where[position]))
        return numbers

    def _check_numbers(self, table: Table, where: np.ndarray, numbers: np.ndarray) -> None:
        """Refuse text in a numeric column, unless it is blank or one of the column's markers."""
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


# Inferring the kinds of the columns


def fit_schema(X: Table, text: ArrayLike = (), levels: Mapping[int, Any] | None = None) -> Schema:
    """Infer the kind of each column of a table. All columns of a sparse matrix are numeric.

    The columns at the positions `text` are read as text, whatever they hold. `levels` maps the
    positions of columns that must be read as categories to levels that they have besides those in
    `X`.
    """
    table = checked_table(np.empty((0, X.shape[1])) if sparse.issparse(X) else X)
    levels_or_markers: dict[int, list[str]] = {}
    kinds = np.full(table.shape[1], "numeric", dtype=object)
    if not (isinstance(table, np.ndarray) and table.dtype.kind in "biuf"):
        for position in range(len(kinds)):
            column, is_declared = column_at(table, position), is_categorical(table, position)
            kinds[position], levels_or_markers[position] = _infer_kind(column, is_declared)
    # What the caller declares overrides what was inferred.
    for position, known in (levels or {}).items():
        given = _infer_kind(column_at(table, position), True)[1]
        kinds[position] = "categorical"
        levels_or_markers[position] = sorted({*given, *map(to_text, known[:MOST_LEVELS])} - {""})
    for position in np.asarray(text, dtype=np.intp).tolist():
        kinds[position], levels_or_markers[position] = "text", []
    return Schema(
        names=column_names(X),
        n_columns=len(kinds),
        numeric=np.flatnonzero((kinds == "numeric") | (kinds == "temporal")),
        temporal=np.flatnonzero(kinds == "temporal"),
        categorical=np.flatnonzero(kinds == "categorical"),
        text=np.flatnonzero(kinds == "text"),
        levels=[
            levels_or_markers[position]
            for position in np.flatnonzero(kinds == "categorical").tolist()
        ],
        markers={
            p: levels_or_markers[p]
            for p in levels_or_markers
            if levels_or_markers[p] and kinds[p] != "categorical"
        },
    )


def _infer_kind(column: np.ndarray, is_declared_categorical: bool) -> tuple[str, list[str]]:
    """Return the kind of a column, with its levels if it is categorical and its markers if not.

    The kind is "numeric", "temporal", "categorical" or "text".
    """
    # A dtype of numbers or times settles it.
    if not is_declared_categorical and column.dtype.kind in "biufmM":
        return "temporal" if column.dtype.kind in "mM" else "numeric", []

    # So do objects that are all numbers or times. One cell of each type is enough to tell.
    cells = column.tolist()
    samples = dict(zip(map(type, cells), cells, strict=True)).values()
    numeric_kind = "temporal" if any(map(is_time, samples)) else "numeric"
    present = [cell for cell in samples if not is_missing(cell)]
    is_text = any(isinstance(cell, str | bytes) or np.isnan(to_number(cell)) for cell in present)
    if not (is_text or is_declared_categorical) and not np.isnan(to_numbers(column)).all():
        return numeric_kind, []

    # Otherwise the distinct texts and their counts decide.
    counts = Counter(map_cells(to_text, column, object).tolist())
    del counts[""]
    if counts and not is_declared_categorical:
        if _holds_numbers(counts):
            markers = sorted(text for text in counts if np.isnan(to_number(text)) and is_word(text))
            return numeric_kind, markers[:MOST_LEVELS]
        if _holds_sentences(counts):
            return "text", []
    commonest = sorted(sorted(counts), key=counts.__getitem__, reverse=True)[:MOST_LEVELS]
    return "categorical", sorted(commonest)


def _holds_numbers(counts: Counter[str]) -> bool:
    """Tell whether a column of text holds numbers or times, and not the levels of a category.

    `counts` gives the number of cells with each distinct text.
    """
    n_rows = counts.total()
    numbers = []
    n_markers = n_marked = 0  # Distinct texts that are no numbers, and the cells that hold them.
    for text, count in counts.items():
        if not np.isnan(to_number(text)):
            numbers.append(text)
            continue
        n_markers += 1
        n_marked += count
        if n_markers > MOST_MARKERS and n_marked > 0.01 * n_rows:
            return False
    if len(numbers) <= 4 * n_markers:
        return False
    if not all(text.lstrip("-").isdigit() for text in numbers):
        return True
    # Whole numbers are levels if they keep recurring, as postcodes do. They are numbers if many
    # occur only once, or if there are many and a marker explains why they are held as text.
    n_single = sum(counts[text] == 1 for text in numbers)
    return (n_single > 10 and n_single > 0.05 * n_rows) or (
        n_markers > 0 and len(numbers) > MOST_NUMERIC_LEVELS
    )


def _holds_sentences(counts: Counter[str]) -> bool:
    """Tell whether a column holds free text, given the number of cells with each distinct text.

    Free text has over ten distinct values, which on average recur fewer than ten times and have at
    least three words.
    """
    is_varied = len(counts) > max(10, counts.total() / 10)
    return is_varied and sum(len(text.split()) for text in counts) >= 3 * len(counts)


# Reading cells


def checked_table(X: Table) -> Table:
    """Return `as_table(X)`, and refuse anything that does not have two dimensions."""
    table = as_table(X)
    if len(table.shape) != 2:
        raise ValueError(
            f"Expected a table of rows and columns, got shape {table.shape}. Reshape your data: "
            "a single row goes in a list."
        )
    return table


def _to_codes(column: np.ndarray, lookup: dict[str, int]) -> np.ndarray:
    """Return the code of each cell of a categorical column, or `MISSING` or `UNSEEN`."""

    def code(cell: Any) -> int:
        if not (text := to_text(cell)):
            return MISSING
        return lookup[text] if text in lookup else lookup.get(_respell(text), UNSEEN)

    return map_cells(code, column, np.intp)


def _respell(text: str) -> str:
    """Return text as it would read after a file reader had parsed it as a number or a boolean.

    For example, "007" and "7.0" become "7", and "True" becomes "1". Other text stays as it is.
    """
    try:
        return str(int(text))
    except ValueError:
        number = {"true": 1.0, "false": 0.0}.get(text.lower(), to_number(text))
        return text if np.isnan(number) else to_text(number)


def is_word(text: str) -> bool:
    """Tell whether text says something, unlike "", "?", "n/a" and other ways to leave a blank."""
    return text.strip(" ?-.").lower() not in ("", "na", "n/a", "nan", "nat", "none", "null")
