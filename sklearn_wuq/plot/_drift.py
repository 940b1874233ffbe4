"""A batch's estimated error, and the harm of each column that drifted."""

from typing import Any, Self

import numpy as np

from sklearn_wuq._fitting._contract import check_count
from sklearn_wuq.inspection._drift._report import drift_report
from sklearn_wuq.inspection._drift._result import DriftReport
from sklearn_wuq.plot._style import VERMILION, axes_or_new, plain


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
        cls, estimator: Any, X: Any, reference: Any, *, max_columns: int = 10, ax: Any = None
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
