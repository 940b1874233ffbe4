"""The real error rate against the stated one."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sklearn_wuq._fitting._nesting import classes_of
from sklearn_wuq._labels._comparing import chance_of_error, positions_in
from sklearn_wuq._labels._intervals import CONFIDENCE
from sklearn_wuq.estimators._functions import assess
from sklearn_wuq.metrics._calibration import checked_levels
from sklearn_wuq.plot._style import GREY, axes_or_new, plain


class ReliabilityDisplay:
    """The error rate at each level of total uncertainty. A truthful model is on the diagonal.

    Parameters
    ----------
    stated, observed : ndarray of shape (n_levels,)
        The mean uncertainty and the error rate at each level.
    intervals : ndarray of shape (n_levels, 2)
        An interval for each error rate. The class methods give 90% intervals.
    calibration_error : float
        The figure for the legend.
    name : str, default="total uncertainty"
        The name of the curve, for axes that hold several.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.
    line_ : matplotlib Line2D
        The curve.

    See Also
    --------
    sklearn_wuq.metrics.calibration_error : The distance from the diagonal.
    sklearn_wuq.inspection.validation_report : The same levels as a table, with a verdict.
    """

    def __init__(
        self,
        stated: np.ndarray,
        observed: np.ndarray,
        intervals: np.ndarray,
        calibration_error: float,
        *,
        name: str = "total uncertainty",
    ) -> None:
        self.stated, self.observed, self.intervals = stated, observed, intervals
        self.calibration_error, self.name = calibration_error, name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: ArrayLike,
        *,
        sample_weight: Any = None,
        name: str = "total uncertainty",
        ax: Any = None,
    ) -> Self:
        """Plot a fitted model's chance of an error on held-out rows `X` with labels `y`."""
        labels, proba, *_ = assess(estimator, X, ("total",))
        classes = classes_of(estimator)
        stated = chance_of_error(proba, positions_in(classes, labels))
        return cls.from_predictions(
            y, labels, stated, sample_weight=sample_weight, name=name, ax=ax
        )

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        uncertainty: ArrayLike,
        *,
        sample_weight: Any = None,
        name: str = "total uncertainty",
        ax: Any = None,
    ) -> Self:
        """Plot any stated chances that the labels `y_pred` are wrong."""
        levels = checked_levels(y_true, y_pred, uncertainty, sample_weight)
        used = levels.rows > 0
        stated, observed = (
            sums[used] / levels.rows[used] for sums in (levels.stated, levels.errors)
        )
        error = float(levels.calibration_error()[0])
        intervals = levels.interval(CONFIDENCE)[used]
        return cls(stated, observed, intervals, error, name=name).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        ax = axes_or_new(ax)
        if not ax.lines:
            ax.axline((0, 0), slope=1, color=GREY, linestyle=":", label="truthful")
        label = f"{plain(self.name)} (calibration error {self.calibration_error:.3f})"
        (self.line_,) = ax.plot(self.stated, self.observed, "o-", markersize=4, label=label)
        ax.vlines(self.stated, *self.intervals.T, color=self.line_.get_color(), alpha=0.5)
        ax.set(xlabel="Stated chance of an error", ylabel="Real error rate")
        ax.legend(loc="upper left")
        self.ax_, self.figure_ = ax, ax.figure
        return self
