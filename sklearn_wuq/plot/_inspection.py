"""Displays of the results of `sklearn_wuq.inspection`.

Each display holds the result of one function: `learning_forecast`, `explain_uncertainty` or
`drift_report`. Its `from_estimator` calls that function, and its `plot` only draws the result.
"""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sklearn_wuq._utils.sampling import REPORT_CONFIDENCE
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq._utils.validation import check_count
from sklearn_wuq.inspection import (
    DriftReport,
    Explanation,
    LearningForecast,
    drift_report,
    explain_uncertainty,
    learning_forecast,
)
from sklearn_wuq.plot._style import BLUE, GREY, ORANGE, VERMILION, Axes, axes_or_new, escaped


class LearningForecastDisplay:
    """Learning curve with its forecast: the error against the number of training rows.

    It shows the measured errors, the forecast with its 90% intervals, and the floor that no number
    of rows would take the error below.

    Parameters
    ----------
    forecast : LearningForecast
        The result of :func:`~sklearn_wuq.inspection.learning_forecast`.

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

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_wuq import UncertaintyClassifier
    >>> from sklearn_wuq.plot import LearningForecastDisplay
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = UncertaintyClassifier(GaussianNB(), random_state=0).fit(X[::2], y[::2])
    >>> display = LearningForecastDisplay.from_estimator(model, X[1::2])
    """

    def __init__(self, forecast: LearningForecast) -> None:
        self.forecast = forecast

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Table,
        *,
        factors: ArrayLike = (2, 5, 10),
        ax: Axes | None = None,
    ) -> Self:
        """Forecast a fitted model's error with more training rows, and plot the forecast.

        Parameters
        ----------
        estimator : fitted estimator
            An :class:`~sklearn_wuq.UncertaintyClassifier`, inside any nesting of pipelines,
            searches, frozen estimators and rejectors.
        X : array-like, frame, sparse matrix or list of texts
            Unlabelled rows like those that the model will be used on, and not its training rows.
        factors : sequence of float, default=(2, 5, 10)
            Multiples of today's training rows, each at least 1.
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, a new figure is made.

        Returns
        -------
        LearningForecastDisplay
            The display, with the axes in `ax_`.
        """
        return cls(learning_forecast(estimator, X, factors=factors)).plot(ax=ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the learning curve and its forecast.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, a new figure is made.

        Returns
        -------
        LearningForecastDisplay
            The display, with the axes in `ax_`.
        """
        ax = axes_or_new(ax)
        forecast, curve = self.forecast, self.forecast.curve
        order = forecast.factors.argsort()
        sizes = curve.n_rows * np.r_[1, forecast.factors[order]]
        ticks = list(sizes)

        # The measured errors are shown only if they are in the forecast's units. They are under
        # the costs that the model was fitted with, which a rejector may have replaced.
        if np.array_equal(np.asarray(curve.costs), np.asarray(forecast.costs)):
            ax.plot(
                curve.sizes,
                curve.errors,
                "s-",
                color="black",
                label="measured on held-out training rows",
            )
            ticks.append(curve.sizes[0])

        errors = np.r_[forecast.error_now, forecast.error[order]]
        label = f"forecast for the given rows, with {REPORT_CONFIDENCE:.0%} intervals"
        (self.line_,) = ax.plot(sizes, errors, "o--", color=BLUE, label=label)
        ax.vlines(sizes[1:], *forecast.error_interval[order].T, color=BLUE, alpha=0.5)
        ax.axhline(forecast.floor, color=ORANGE, linestyle=":", label="floor (unlimited rows)")

        quantity = forecast.quantity.capitalize()
        ax.set(
            xscale="log", xlabel="Training rows", ylabel=quantity, ylim=(0, 1.05 * ax.get_ylim()[1])
        )
        ax.set_xticks(ticks, [f"{round(size):,}" for size in ticks])
        ax.minorticks_off()
        # Below the axes, since "best" does not avoid the intervals, and a title may go above.
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), frameon=False)
        self.ax_, self.figure_ = ax, ax.figure
        return self


class ExplanationDisplay:
    """Bar chart of Shapley values: what each column adds to a row's uncertainty.

    The columns are sorted by the size of their values. For several rows, a bar is the mean and a
    dot is one row.

    Parameters
    ----------
    explanation : Explanation
        The result of :func:`~sklearn_wuq.inspection.explain_uncertainty`.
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

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_wuq import UncertaintyClassifier
    >>> from sklearn_wuq.plot import ExplanationDisplay
    >>> X, y = load_iris(return_X_y=True)
    >>> model = UncertaintyClassifier(GaussianNB(), random_state=0).fit(X, y)
    >>> display = ExplanationDisplay.from_estimator(model, X[[70]], X, kind="total")
    """

    def __init__(self, explanation: Explanation, *, max_columns: int = 10) -> None:
        self.explanation = explanation
        self.max_columns = max_columns

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Table,
        reference: Table,
        *,
        kind: str = "epistemic",
        max_columns: int = 10,
        ax: Axes | None = None,
    ) -> Self:
        """Explain the uncertainty of some rows, and plot the Shapley values.

        Parameters
        ----------
        estimator : fitted estimator
            A model with uncertainty, inside any nesting of pipelines, searches and frozen
            estimators.
        X : array-like, frame, sparse matrix or list of texts
            The rows to explain, as `estimator.predict` takes them.
        reference : array-like, frame, sparse matrix or list of texts
            Ordinary rows, without labels.
        kind : {"epistemic", "aleatoric", "total", "novelty"}, default="epistemic"
            The uncertainty to explain, or the novelty score.
        max_columns : int, default=10
            The number of bars. The last one sums the columns that do not fit.
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, a new figure is made.

        Returns
        -------
        ExplanationDisplay
            The display, with the axes in `ax_`.
        """
        explanation = explain_uncertainty(estimator, X, reference, kind=kind)
        return cls(explanation, max_columns=max_columns).plot(ax=ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the bars.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, a new figure is made.

        Returns
        -------
        ExplanationDisplay
            The display, with the axes in `ax_`.
        """
        check_count(self.max_columns, "max_columns", 2)
        shown, names = _largest_columns(self.explanation, self.max_columns)
        baseline, kind = self.explanation.baseline, self.explanation.kind
        ax = axes_or_new(ax)
        means = shown.mean(axis=0)
        places = np.arange(len(names))
        ax.barh(places, means, color=[VERMILION if mean > 0 else BLUE for mean in means])
        if len(shown) > 1:
            ax.scatter(shown, np.tile(places, (len(shown), 1)), s=8, color="black", alpha=0.5)
        ax.axvline(0, color=GREY, linewidth=0.8)
        ax.set_yticks(places, names)
        subject = "this row" if len(shown) == 1 else f"mean of {len(shown):,} rows"
        quantity = f"{kind} {'score' if kind == 'novelty' else 'uncertainty'}"
        values = f"{subject}: {baseline + means.sum():.2f}; ordinary rows: {baseline:.2f}"
        ax.set(
            ylim=(len(names) - 0.5, -0.5),
            xlabel=f"Added to {quantity}",
            title=f"{quantity.capitalize()}\n{values}",
        )
        self.ax_, self.figure_ = ax, ax.figure
        return self


class DriftDisplay:
    """Chart of a drift report: the estimated error, and the harm of each drifted column.

    The top line is the batch's estimated error rate with its interval. Below it, each bar is the
    share of labels that one column's drift changes. The title gives the verdict and any warnings.

    Parameters
    ----------
    report : DriftReport
        The result of :func:`~sklearn_wuq.inspection.drift_report`.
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

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_wuq import UncertaintyClassifier
    >>> from sklearn_wuq.plot import DriftDisplay
    >>> X, y = load_iris(return_X_y=True)
    >>> model = UncertaintyClassifier(GaussianNB(), random_state=0).fit(X[::2], y[::2])
    >>> display = DriftDisplay.from_estimator(model, X[1::2] / [1, 1, 2.54, 1], X[::2])
    >>> display.ax_.get_title()
    'Drift in 1 column'
    """

    def __init__(self, report: DriftReport, *, max_columns: int = 10) -> None:
        self.report = report
        self.max_columns = max_columns

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Table,
        reference: Table,
        *,
        max_columns: int = 10,
        ax: Axes | None = None,
    ) -> Self:
        """Compare a batch with the reference, and plot the drift report.

        Parameters
        ----------
        estimator : fitted estimator
            A model with uncertainty or a rejector, inside any nesting of pipelines, searches and
            frozen estimators.
        X : array-like, frame, sparse matrix or list of texts
            The batch, as `estimator.predict` takes it.
        reference : array-like, frame, sparse matrix or list of texts
            Ordinary rows, without labels.
        max_columns : int, default=10
            The number of columns to show, the most harmful first.
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, a new figure is made.

        Returns
        -------
        DriftDisplay
            The display, with the axes in `ax_`.
        """
        return cls(drift_report(estimator, X, reference), max_columns=max_columns).plot(ax=ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the report.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, a new figure is made.

        Returns
        -------
        DriftDisplay
            The display, with the axes in `ax_`.
        """
        check_count(self.max_columns, "max_columns", 1)
        ax = axes_or_new(ax)
        report = self.report
        ax.plot(100 * np.array(report.error_interval), [0, 0], "|-", color="black", markersize=10)
        ax.plot(100 * report.error, 0, "o", color="black")

        harm = 100 * report.harm[: self.max_columns]
        harm = harm[~np.isnan(harm)]  # The columns whose harm was not measured come last.
        places = 1 + np.arange(len(harm))
        if len(harm):
            bars = ax.barh(places, harm, 0.6, color=VERMILION, label="labels changed")
            ax.bar_label(bars, fmt="%.1f", padding=3)
            ax.legend(loc="lower right")

        names = map(escaped, report.columns[: len(harm)])
        ax.set_yticks([0, *places], ["estimated error", *names])
        ax.set(
            xlim=(0, 1.15 * harm.max(initial=100 * report.error_interval[1])),
            ylim=(len(harm) + 0.5, -0.5),
            xlabel="Share of the batch (%)",
            title=_drift_title(report),
        )
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _largest_columns(explanation: Explanation, n_bars: int) -> tuple[np.ndarray, list[str]]:
    """Return the (row, bar) values to draw, the largest in size first, and the bars' names.

    If there are more columns than bars, the last bar is the sum of those that are left.
    """
    values, columns = explanation.values, explanation.columns
    order = np.argsort(-abs(values).mean(axis=0), kind="stable")
    if len(order) <= n_bars:
        return values[:, order], [escaped(columns[j]) for j in order]
    largest, rest = np.split(order, [n_bars - 1])
    names = [*(escaped(columns[j]) for j in largest), f"{len(rest):,} others"]
    return np.c_[values[:, largest], values[:, rest].sum(axis=1)], names


def _drift_title(report: DriftReport) -> str:
    """Return the verdict of a drift report, with a further line for each warning."""
    n_columns = len(report.columns)
    if n_columns:
        title = f"Drift in {n_columns:,} column{'s' if n_columns > 1 else ''}"
    else:
        title = "Drift in no single column" if report.drifted else "No column drifted"
    if report.coverage is not None:
        title += f"; {report.coverage:.0%} answered"
    if report.promise_applies is False:
        title += "\nThe rejector's promise is in danger"
    if report.unknown_share:
        title += f"\nAbout {report.unknown_share:.0%} may be of no known class"
    if report.refused_share:
        title += f"\nThe model raises an error on {100 * report.refused_share:.2g}% of the rows"
    return title
