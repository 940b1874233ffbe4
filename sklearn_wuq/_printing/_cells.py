"""Numbers and names as the cells of a printed table."""

from typing import Any

import numpy as np

# Stands for every class or segment.
ALL = "(all)"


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
