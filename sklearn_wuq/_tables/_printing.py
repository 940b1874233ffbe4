"""Tables as plain text, and as HTML for notebooks."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import islice
from typing import Any

import numpy as np

# A long result prints this many lines of its table; `to_frame` gives them all.
MOST_LINES = 10
# Stands for every class or segment.
ALL = "(all)"

#: A caption, and a table whose first row is the header. Either may be empty.
Section = tuple[str, Sequence[Sequence[Any]]]


def format_table(rows: Iterable[Sequence[Any]], *, align_left: bool = False) -> str:
    """Return the rows with their cells aligned, each on one line."""
    cells = [[" ".join(str(cell).splitlines()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pad = str.ljust if align_left else str.rjust
    return "\n".join("  ".join(map(pad, row, widths)).rstrip() for row in cells)


def format_html(rows: Iterable[Sequence[Any]], caption: str = "") -> str:
    """Return a caption and a table whose first row is the header. Every cell stays text."""

    def text(cell: Any) -> str:
        # A notebook would read what stands between two dollar signs as a formula.
        return escape(str(cell)).replace("$", "<span>$</span>")

    lines = (
        "".join(f"<td>{text(cell)}</td>" if index else f"<th>{text(cell)}</th>" for cell in row)
        for index, row in enumerate(rows)
    )
    table = "".join(f"<tr>{line}</tr>" for line in lines)
    return "".join(f"<p>{text(line)}</p>" for line in caption.splitlines()) + (
        f"<table>{table}</table>" if table else ""
    )


def first_lines(
    caption: str, header: Sequence[Any], rows: Iterable[Sequence[Any]], n_rows: int
) -> list[Section]:
    """Return a table of the first of `n_rows` rows, and a note of how many more there are."""
    table: list[Section] = [(caption, [header, *islice(rows, MOST_LINES)])]
    return [*table, (f"... and {n_rows - MOST_LINES:,} more", [])] if n_rows > MOST_LINES else table


def page_as_text(sections: Iterable[Section], *, align_left: bool = True) -> str:
    """Return the sections with a blank line between them."""
    parts = ([caption, format_table(rows, align_left=align_left)] for caption, rows in sections)
    return "\n\n".join("\n".join(filter(None, part)) for part in parts)


def page_as_html(sections: Iterable[Section]) -> str:
    """Return the same for a notebook."""
    return "".join(format_html(rows, caption) for caption, rows in sections)


def format_share(share: float) -> str:
    """Return a percentage, or a dash for NaN."""
    return "-" if np.isnan(share) else f"{share:.1%}"


def format_rate(rate: float, low: float, high: float) -> str:
    """Return a percentage with its interval, or a dash for NaN."""
    return "-" if np.isnan(rate) else f"{rate:.1%} ({100 * low:.1f} to {100 * high:.1f})"


def format_segment(name: Any) -> str:
    """Return a segment's value or values."""
    values = name if isinstance(name, tuple) else (name,)
    return ", ".join("(missing)" if value is None else str(value) for value in values)
