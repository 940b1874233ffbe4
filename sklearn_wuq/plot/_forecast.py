"""The measured learning curve, continued by its forecast."""

from typing import Any, Self

import numpy as np

from sklearn_wuq._labels._intervals import CONFIDENCE
from sklearn_wuq.inspection import LearningForecast, learning_forecast
from sklearn_wuq.plot._style import BLUE, ORANGE, axes_or_new


class LearningForecastDisplay:
    """The error against the number of training rows: as measured, as forecast, and its floor.

    Parameters
    ----------
    forecast : LearningForecast
        What :func:`~sklearn_wuq.inspection.learning_forecast` returned.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.
    line_ : matplotlib Line2D
        The forecast, from today's error on.

    See Also
    --------
    sklearn_wuq.inspection.learning_forecast : The same as a table, also by segment.
    """

    def __init__(self, forecast: LearningForecast) -> None:
        self.forecast = forecast

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, *, factors: Any = (2, 5, 10), ax: Any = None
    ) -> Self:
        """Plot a fitted model's forecast for the unlabelled rows `X`."""
        return cls(learning_forecast(estimator, X, factors=factors)).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        ax, forecast, curve = axes_or_new(ax), self.forecast, self.forecast.curve
        order = forecast.factors.argsort()
        sizes = curve.n_rows * np.r_[1, forecast.factors[order]]
        ticks = list(sizes)
        # The curve was measured under the costs of that time, which a rejector may have replaced.
        if np.array_equal(np.asarray(curve.costs), np.asarray(forecast.costs)):
            ax.plot(curve.sizes, curve.errors, "s-", color="black", label="measured")
            ticks.append(curve.sizes[0])
        errors = np.r_[forecast.error_now, forecast.error[order]]
        label = f"forecast, with {CONFIDENCE:.0%} intervals"
        (self.line_,) = ax.plot(sizes, errors, "o--", color=BLUE, label=label)
        ax.vlines(sizes[1:], *forecast.error_interval[order].T, color=BLUE, alpha=0.5)
        ax.axhline(forecast.floor, color=ORANGE, linestyle=":", label="floor")
        quantity = forecast.quantity.capitalize()
        ax.set(
            xscale="log", xlabel="Training rows", ylabel=quantity, ylim=(0, 1.05 * ax.get_ylim()[1])
        )
        ax.set_xticks(ticks, [f"{round(size):,}" for size in ticks])
        ax.minorticks_off()
        ax.legend()
        self.ax_, self.figure_ = ax, ax.figure
        return self
