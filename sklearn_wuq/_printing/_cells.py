"""Numbers and names as the cells of a printed table."""

from typing import Any

import numpy as np

# Stands for every class or segment.
ALL = "(all)"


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
