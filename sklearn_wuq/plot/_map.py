"""The three kinds of uncertainty over two features."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from sklearn_wuq._tables._column_kinds import fit_schema
from sklearn_wuq._tables._editing import with_numbers
from sklearn_wuq._tables._schema import Cells, Schema
from sklearn_wuq._tables._stacking import gather_cells
from sklearn_wuq.estimators._functions import predict_uncertainty
from sklearn_wuq.measures._uncertainty import Uncertainty
from sklearn_wuq.plot._style import axes_or_new, plain


class UncertaintyMapDisplay:
    """Total, aleatoric and epistemic uncertainty over a plane, on one colour scale.

    Parameters
    ----------
    xx, yy : ndarray of shape (n_rows, n_columns)
        The grid, as from :func:`numpy.meshgrid`.
    uncertainty : Uncertainty
        The values at the flattened grid.
    names : pair of str, default=("x0", "x1")
        The two features.
    points : ndarray of shape (n_samples, 2), default=None
        Rows to draw on top.
    labels : array-like of shape (n_samples,), default=None
        Their classes.

    Attributes
    ----------
    ax_ : ndarray of three matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.
    meshes_ : list of three matplotlib QuadMesh
        The maps.

    See Also
    --------
    UncertaintyScatterDisplay : The uncertainty of given rows, with any number of columns.
    """

    def __init__(
        self,
        xx: np.ndarray,
        yy: np.ndarray,
        uncertainty: Uncertainty,
        *,
        names: Sequence[str] = ("x0", "x1"),
        points: np.ndarray | None = None,
        labels: ArrayLike | None = None,
    ) -> None:
        self.xx, self.yy, self.uncertainty = xx, yy, uncertainty
        self.names, self.points, self.labels = names, points, labels

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: ArrayLike | None = None,
        *,
        features: Sequence[int | str] = (0, 1),
        grid_resolution: int = 120,
        margin: float = 0.5,
        ax: Any = None,
    ) -> Self:
        """Map a fitted model around the rows `X`, and draw them, by class if `y` is given.

        `features` picks two numeric columns by name or position; any others are held at their
        median or commonest value. `margin` extends each side by that share of the range.
        """
        X = X.toarray() if sparse.issparse(X) else X
        schema = fit_schema(X)
        names = schema.names or [f"x{index}" for index in range(schema.n_columns)]
        pair = [names.index(f) if f in names else f for f in features]
        if len(set(pair)) != 2 or any(f not in range(len(names)) for f in pair):
            raise ValueError(f"features must pick two of the columns {names}, got {features!r}.")
        columns = np.array(pair)
        if len(others := np.setdiff1d(columns, schema.numeric)):
            raise ValueError(
                f"The {schema.name(others[0])} does not hold numbers. features must pick two of "
                f"{[names[index] for index in schema.numeric]}."
            )
        cells = schema.read(X)
        points = cells.numbers[:, np.searchsorted(schema.numeric, columns)]
        low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
        ends = low - margin * (high - low), high + margin * (high - low)
        xx, yy = np.meshgrid(*np.linspace(*ends, grid_resolution).T)

        index = np.tile(_typical_rows(schema, cells), (xx.size, 1))
        # Periods and the like cannot be made from a number, so the grid needs some to choose from.
        index[:, columns] = np.linspace(0, len(points) - 1, xx.size, dtype=np.intp)[:, None]
        grid = with_numbers(
            gather_cells(X, index), {columns[0]: xx.ravel(), columns[1]: yy.ravel()}
        )
        uncertainty = predict_uncertainty(estimator, grid)
        shown = [names[index] for index in columns]
        return cls(xx, yy, uncertainty, names=shown, points=points, labels=y).plot(ax=ax)

    @classmethod
    def from_predictions(
        cls, xx: np.ndarray, yy: np.ndarray, uncertainty: Uncertainty, *, ax: Any = None
    ) -> Self:
        """Map uncertainty that was computed at the flattened grid `xx`, `yy`."""
        return cls(xx, yy, uncertainty).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, a sequence of three axes, or on a new figure."""
        axes = np.ravel(axes_or_new(ax, 3, figsize=(11, 3.9), sharex=True, sharey=True))
        if len(axes) != 3:
            raise ValueError(f"ax must hold three axes, one per kind; got {len(axes)}.")
        values = np.array(self.uncertainty)
        top = values[np.isfinite(values)].max(initial=0) or 1
        self.meshes_ = []
        for axis, kind, surface in zip(axes, Uncertainty._fields, values, strict=True):
            surface = np.minimum(surface, top).reshape(self.xx.shape)
            self.meshes_.append(
                axis.pcolormesh(self.xx, self.yy, surface, vmin=0, vmax=top, cmap="cividis")
            )
            self._draw_points(axis)
            axis.set(title=kind.capitalize(), xlabel=plain(self.names[0]))
        axes[0].set_ylabel(plain(self.names[1]))
        if self.points is not None and self.labels is not None:
            axes[0].legend(loc="upper left", fontsize="small", markerscale=1.4)
        self.ax_, self.figure_ = axes, axes[0].figure
        self.figure_.colorbar(self.meshes_[0], ax=list(axes), label="Uncertainty")
        return self

    def _draw_points(self, axis: Any) -> None:
        if self.points is None:
            return
        labels = np.zeros(len(self.points)) if self.labels is None else np.asarray(self.labels)
        looks = zip(cycle("o^sDvP*"), cycle(["white", "#D55E00", "#56B4E9"]))
        for label, (marker, colour) in zip(np.unique(labels), looks, strict=False):
            style = {"marker": marker, "c": colour, "s": 12, "edgecolors": "k", "linewidths": 0.3}
            # A legend drops labels that start with an underscore.
            axis.scatter(*self.points[labels == label].T, label=f" {plain(label)}", **style)


def _typical_rows(schema: Schema, cells: Cells) -> np.ndarray:
    """Return, for each column, a row that holds its median, commonest level or a middling text."""
    rows = np.zeros(schema.n_columns, dtype=np.intp)
    for position, numbers in zip(schema.numeric, cells.numbers.T, strict=True):
        rows[position] = np.argsort(numbers)[np.count_nonzero(~np.isnan(numbers)) // 2]
    for position, codes in zip(schema.categorical, cells.codes.T, strict=True):
        commonest = np.bincount(codes[codes >= 0], minlength=1).argmax()
        rows[position] = np.argmax(codes == commonest)
    for position, texts in zip(schema.text, cells.texts, strict=True):
        rows[position] = np.argsort([len(text) for text in texts])[len(texts) // 2]
    return rows
