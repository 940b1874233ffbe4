"""The measured learning curve, continued by its forecast.

The columns that add most to the uncertainty of some rows.

A batch's estimated error, and the harm of each column that drifted.
"""

from typing import Any, Self

import numpy as np

from sklearn_wuq._utils.sampling import CONFIDENCE
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq._utils.validation import check_count
from sklearn_wuq.inspection import LearningForecast, learning_forecast
from sklearn_wuq.inspection._drift import DriftReport, drift_report
from sklearn_wuq.inspection._explain import Explanation, explain_uncertainty
from sklearn_wuq.plot._style import BLUE, GREY, ORANGE, VERMILION, axes_or_new, plain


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
        cls, estimator: Estimator, X: Table, *, factors: Any = (2, 5, 10), ax: Any = None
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


class ExplanationDisplay:
    """What each column adds to a row's uncertainty, largest first.

    For several rows, a bar is the mean and a dot is one row.

    Parameters
    ----------
    explanation : Explanation
        From :func:`~sklearn_wuq.inspection.explain_uncertainty`.
    max_columns : int, default=10
        The number of bars. The last one sums the columns that do not fit.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.

    See Also
    --------
    sklearn_wuq.inspection.explain_uncertainty : Compute the values.
    DriftDisplay : The columns that changed in a batch.
    """

    def __init__(self, explanation: Explanation, *, max_columns: int = 10) -> None:
        self.explanation, self.max_columns = explanation, max_columns

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Table,
        reference: Any,
        *,
        kind: str = "epistemic",
        max_columns: int = 10,
        ax: Any = None,
    ) -> Self:
        """Explain the rows `X` against the ordinary rows `reference`, and plot the result."""
        explanation = explain_uncertainty(estimator, X, reference, kind=kind)
        return cls(explanation, max_columns=max_columns).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        check_count(self.max_columns, "max_columns", 2)
        values, baseline, columns, kind, _ = self.explanation
        order = np.argsort(-abs(values).mean(axis=0), kind="stable")
        if len(order) > self.max_columns:
            order, rest = np.split(order, [self.max_columns - 1])
            shown = np.c_[values[:, order], values[:, rest].sum(axis=1)]
            names = [*(plain(columns[j]) for j in order), f"{len(rest):,} others"]
        else:
            shown, names = values[:, order], [plain(columns[j]) for j in order]
        ax = axes_or_new(ax)
        means, places = shown.mean(axis=0), np.arange(len(names))
        ax.barh(places, means, color=[VERMILION if mean > 0 else BLUE for mean in means])
        if len(shown) > 1:
            ax.scatter(shown, np.tile(places, (len(shown), 1)), s=8, color="black", alpha=0.5)
        ax.axvline(0, color=GREY, linewidth=0.8)
        ax.set_yticks(places, names)
        subject = "This row" if len(shown) == 1 else f"Mean of {len(shown):,} rows"
        ax.set(
            ylim=(len(names) - 0.5, -0.5),
            xlabel=f"Added to {kind} {'score' if kind == 'novelty' else 'uncertainty'}",
            title=f"{subject}: {baseline + means.sum():.2f}; ordinary rows: {baseline:.2f}",
        )
        self.ax_, self.figure_ = ax, ax.figure
        return self


class DriftDisplay:
    """The estimated error with its interval, above the labels that each drifted column changes.

    Parameters
    ----------
    report : DriftReport
        From :func:`~sklearn_wuq.inspection.drift_report`.
    max_columns : int, default=10
        The number of columns to show, the most harmful first.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.

    See Also
    --------
    sklearn_wuq.inspection.drift_report : Compute the report.
    ExplanationDisplay : The columns that make a row uncertain.
    """

    def __init__(self, report: DriftReport, *, max_columns: int = 10) -> None:
        self.report, self.max_columns = report, max_columns

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Table,
        reference: Any,
        *,
        max_columns: int = 10,
        ax: Any = None,
    ) -> Self:
        """Compare the batch `X` with the ordinary rows `reference`, and plot the report."""
        return cls(drift_report(estimator, X, reference), max_columns=max_columns).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        check_count(self.max_columns, "max_columns", 1)
        report, ax = self.report, axes_or_new(ax)
        harm = 100 * report.harm[: self.max_columns]
        harm = harm[~np.isnan(harm)]
        ax.plot(100 * np.array(report.error_interval), [0, 0], "|-", color="black", markersize=10)
        ax.plot(100 * report.error, 0, "o", color="black")
        places = 1 + np.arange(len(harm))
        if len(harm):
            bars = ax.barh(places, harm, 0.6, color=VERMILION, label="labels changed")
            ax.bar_label(bars, fmt="%.1f", padding=3)
            ax.legend(loc="lower right")
        names = map(plain, report.columns[: len(harm)])
        ax.set_yticks([0, *places], ["estimated error", *names])
        count = len(report.columns)
        title = f"Drift in {count:,} column{'s' * (count > 1)}" if count else "No column drifted"
        if report.drifted and not count:
            title = "Drift in no single column"
        if report.coverage is not None:
            title += f"; {report.coverage:.0%} answered"
        if report.promise_applies is False:
            title += "\nThe rejector's promise is in danger"
        if report.unknown_share:
            title += f"\nAbout {report.unknown_share:.0%} may be of no known class"
        if report.refused_share:
            title += f"\nThe model raises an error on {100 * report.refused_share:.2g}% of the rows"
        ax.set(
            xlim=(0, 1.15 * harm.max(initial=100 * report.error_interval[1])),
            ylim=(len(harm) + 0.5, -0.5),
            xlabel="Share of the batch (%)",
            title=title,
        )
        self.ax_, self.figure_ = ax, ax.figure
        return self
