"""The colours, text and axes that all displays share."""

from typing import Any, TypeAlias

#: A matplotlib `Axes`. That class is not imported, as matplotlib is optional.
Axes: TypeAlias = Any

# The colours are from Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE = "#0072B2"
SKY_BLUE = "#56B4E9"
ORANGE = "#E69F00"
VERMILION = "#D55E00"
# For lines of reference, such as a diagonal or a prior.
GREY = "#777777"
# The colour and the line style of each kind of uncertainty. Either alone tells the kinds apart.
KIND_STYLES = {"total": ("black", "-"), "aleatoric": (ORANGE, "--"), "epistemic": (BLUE, "-.")}


def escaped(name: Any) -> str:
    """Return a name as text that matplotlib will not read as a formula, as it would "$5-$10"."""
    return str(name).replace("$", r"\$")


def axes_or_new(ax: Axes | None, n_columns: int = 1, **options: Any) -> Axes:
    """Return the axes given or, for None, those of a new figure with `n_columns` side by side.

    The `options` go to `matplotlib.pyplot.subplots`.
    """
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("Plots need matplotlib: install it (the 'plot' extra).") from error
    return plt.subplots(1, n_columns, layout="constrained", **options)[1]
