"""Rendering reports as plain text and as HTML, and formatting the numbers in them.

A report is a list of *sections*, each a caption and a table. A class that returns such a list from
its `_page` method gets both forms from the decorator `printable`. Text cuts long tables and lists
short, while HTML shows everything.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import islice
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

# In text, a long table or list stops after this many lines or items, to keep a report on a screen.
MOST_LINES = 10
# The name of the line that stands for all classes or all segments together.
ALL_LABEL = "(all)"


@dataclass
class LongTable:
    """A table of which text shows only the first `MOST_LINES` rows."""

    header: Sequence[Any]
    #: The rows below the header. With a generator, only those that are shown are ever made.
    rows: Iterable[Sequence[Any]]
    #: Their number, from which text tells how many it leaves out.
    n_rows: int


@dataclass
class LongList:
    """A cell that holds a list, of which text shows only the first `MOST_LINES` items."""

    items: Sequence[Any]

    def __str__(self) -> str:
        n_more = len(self.items) - MOST_LINES
        return ", ".join(map(str, self.items[:MOST_LINES])) + f" and {n_more:,} more" * (n_more > 0)


#: A caption and a table, which is a `LongTable` or a list of rows that starts with the header.
#: Either may be empty.
Section = tuple[str, Sequence[Sequence[Any]] | LongTable]


def printable(*, align_left: bool = True) -> Callable[[T], T]:
    """Return a class decorator that adds `__repr__` and `_repr_html_`, for text and notebooks.

    Both render the sections that the class's `_page` method returns.
    """

    def decorate(cls: Any) -> Any:
        cls.__repr__ = lambda self: as_text(self._page(), align_left=align_left)
        cls._repr_html_ = lambda self: as_html(self._page())
        return cls

    return decorate


def long_table_section(
    caption: str, header: Sequence[Any], rows: Iterable[Sequence[Any]], n_rows: int
) -> list[Section]:
    """Return a list of one section, whose table of `n_rows` rows is cut short in text."""
    return [(caption, LongTable(header, rows, n_rows))]


def as_text(sections: Iterable[Section], *, align_left: bool) -> str:
    """Render sections as text, with the columns aligned and a blank line between the sections."""
    pad = str.ljust if align_left else str.rjust
    parts = []
    for caption, table in sections:
        rows, note = _shortened(table) if isinstance(table, LongTable) else (table, "")
        cells = [[" ".join(str(cell).splitlines()) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(pad, row, widths)).rstrip() for row in cells]
        parts.append("\n".join(filter(None, [caption, *lines, note])))
    return "\n\n".join(parts)


def _shortened(table: LongTable) -> tuple[Sequence[Sequence[Any]], str]:
    """Return the header and first rows of a long table, and a note on how many are left out."""
    n_more = table.n_rows - MOST_LINES
    note = f"... and {n_more:,} more" if n_more > 0 else ""
    return [table.header, *islice(table.rows, MOST_LINES)], note


def as_html(sections: Iterable[Section]) -> str:
    """Render sections in full as HTML. Every cell is escaped, so none is read as markup."""

    def tagged(tag: str, cells: Iterable[Any]) -> str:
        cells = (", ".join(map(str, c.items)) if isinstance(c, LongList) else c for c in cells)
        # A notebook would read what stands between two dollar signs as a formula.
        texts = (escape(str(cell)).replace("$", "<span>$</span>") for cell in cells)
        return "".join(f"<{tag}>{text}</{tag}>" for text in texts)

    page = ""
    for caption, table in sections:
        rows = [table.header, *table.rows] if isinstance(table, LongTable) else table
        lines = "".join(
            f"<tr>{tagged('td' if i else 'th', row)}</tr>" for i, row in enumerate(rows)
        )
        page += tagged("p", caption.splitlines()) + (f"<table>{lines}</table>" if lines else "")
    return page


def format_share(share: float) -> str:
    """Format a share from 0 to 1 as a percentage, such as "12.5%", or as a dash if it is NaN."""
    return "-" if np.isnan(share) else f"{_percent(share)}%"


def format_rate(rate: float, low: float, high: float) -> str:
    """Format a rate with its interval, such as "12.5% (9.1 to 16.8)", or as a dash if it is NaN."""
    return "-" if np.isnan(rate) else f"{_percent(rate)}% ({_percent(low)} to {_percent(high)})"


def _percent(share: float) -> str:
    """Format 100 times a share with one decimal, or up to three where one would give 0 or 100."""
    rarer = 100 * min(share, 1 - share)
    decimals = next((n for n in (1, 2, 3) if round(rarer, n)), 1)
    return f"{100 * share:.{decimals}f}"


def format_segment(name: Any) -> str:
    """Format a segment's value, or its tuple of values, with "(missing)" for None."""
    values = name if isinstance(name, tuple) else (name,)
    return ", ".join("(missing)" if value is None else str(value) for value in values)
