"""Tables as plain text, and as HTML for notebooks.

Numbers and names as the cells of a printed table.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import islice
from typing import Any, TypeVar

import numpy as np

# As text, a long table or list stops after this many lines or items. HTML shows them all.
MOST_LINES = 10

# Stands for every class or segment.
ALL = "(all)"


@dataclass
class LongTable:
    """A table that text cuts short. Rows are made only as they are shown."""

    header: Sequence[Any]
    rows: Iterable[Sequence[Any]]
    n_rows: int


@dataclass
class LongList:
    """A cell with a list of items, which text cuts short."""

    items: Sequence[Any]

    def __str__(self) -> str:
        n_more = len(self.items) - MOST_LINES
        return ", ".join(map(str, self.items[:MOST_LINES])) + f" and {n_more:,} more" * (n_more > 0)


#: A caption, and a table whose first row is the header. Either may be empty.
Section = tuple[str, Sequence[Sequence[Any]] | LongTable]


T = TypeVar("T")


def printable(*, align_left: bool = True) -> Callable[[T], T]:
    """Make a class print, as text and in notebooks, the sections that its `_page` gives."""

    def decorate(cls: Any) -> Any:
        cls.__repr__ = lambda self: as_text(self._page(), align_left=align_left)
        cls._repr_html_ = lambda self: as_html(self._page())
        return cls

    return decorate


def first_lines(
    caption: str, header: Sequence[Any], rows: Iterable[Sequence[Any]], n_rows: int
) -> list[Section]:
    """Return a table of `n_rows` rows, of which text shows the first and HTML all."""
    return [(caption, LongTable(header, rows, n_rows))]


def as_text(sections: Iterable[Section], *, align_left: bool) -> str:
    """Return the sections with their cells aligned, and a blank line between them."""
    pad, parts = str.ljust if align_left else str.rjust, []
    for caption, table in sections:
        rows, note = _shortened(table) if isinstance(table, LongTable) else (table, "")
        cells = [[" ".join(str(cell).splitlines()) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(pad, row, widths)).rstrip() for row in cells]
        parts.append("\n".join(filter(None, [caption, *lines, note])))
    return "\n\n".join(parts)


def _shortened(table: LongTable) -> tuple[Sequence[Sequence[Any]], str]:
    n_more = table.n_rows - MOST_LINES
    note = f"... and {n_more:,} more" if n_more > 0 else ""
    return [table.header, *islice(table.rows, MOST_LINES)], note


def as_html(sections: Iterable[Section]) -> str:
    """Return the sections in full, for a notebook or a file. Every cell stays text."""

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
    """Return a percentage, or a dash for NaN."""
    return "-" if np.isnan(share) else f"{_percent(share)}%"


def format_rate(rate: float, low: float, high: float) -> str:
    """Return a percentage with its interval, or a dash for NaN."""
    return "-" if np.isnan(rate) else f"{_percent(rate)}% ({_percent(low)} to {_percent(high)})"


def _percent(share: float) -> str:
    """Take up to three decimals, where one would round a rare event to none."""
    rarer = 100 * min(share, 1 - share)
    decimals = next((n for n in (1, 2, 3) if round(rarer, n)), 1)
    return f"{100 * share:.{decimals}f}"


def format_segment(name: Any) -> str:
    """Return a segment's value or values."""
    values = name if isinstance(name, tuple) else (name,)
    return ", ".join("(missing)" if value is None else str(value) for value in values)
