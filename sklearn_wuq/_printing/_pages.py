"""Tables as plain text, and as HTML for notebooks."""

from collections.abc import Callable, Iterable, Sequence
from html import escape
from itertools import islice
from typing import Any, TypeVar

# A long result prints this many lines of its table; `to_frame` gives them all.
MOST_LINES = 10

#: A caption, and a table whose first row is the header. Either may be empty.
Section = tuple[str, Sequence[Sequence[Any]]]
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
    """Return a table of the first of `n_rows` rows, and a note of how many more there are."""
    table: list[Section] = [(caption, [header, *islice(rows, MOST_LINES)])]
    return [*table, (f"... and {n_rows - MOST_LINES:,} more", [])] if n_rows > MOST_LINES else table


def as_text(sections: Iterable[Section], *, align_left: bool) -> str:
    """Return the sections with their cells aligned, and a blank line between them."""
    pad, parts = str.ljust if align_left else str.rjust, []
    for caption, rows in sections:
        cells = [[" ".join(str(cell).splitlines()) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(pad, row, widths)).rstrip() for row in cells]
        parts.append("\n".join(filter(None, [caption, *lines])))
    return "\n\n".join(parts)


def as_html(sections: Iterable[Section]) -> str:
    """Return the same for a notebook. Every cell stays text."""

    def tagged(tag: str, cells: Iterable[Any]) -> str:
        # A notebook would read what stands between two dollar signs as a formula.
        texts = (escape(str(cell)).replace("$", "<span>$</span>") for cell in cells)
        return "".join(f"<{tag}>{text}</{tag}>" for text in texts)

    page = ""
    for caption, rows in sections:
        lines = "".join(
            f"<tr>{tagged('td' if i else 'th', row)}</tr>" for i, row in enumerate(rows)
        )
        page += tagged("p", caption.splitlines()) + (f"<table>{lines}</table>" if lines else "")
    return page
