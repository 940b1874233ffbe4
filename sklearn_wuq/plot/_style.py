"""Colours, text and axes shared by the displays."""

from typing import Any

# From Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE, ORANGE, VERMILION, GREY = "#0072B2", "#E69F00", "#D55E00", "#777777"
KIND_STYLES = {"total": ("black", "-"), "aleatoric": (ORANGE, "--"), "epistemic": (BLUE, "-.")}


def plain(text: Any) -> str:
    """Keep matplotlib from reading a name such as "$5-$10" as a formula."""
    return str(text).replace("$", r"\$")


def axes_or_new(ax: Any, n_columns: int = 1, **options: Any) -> Any:
    """Return the axes given, or those of a new figure."""
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("Plots need matplotlib: install it (the 'plot' extra).") from error
    return plt.subplots(1, n_columns, layout="constrained", **options)[1]
