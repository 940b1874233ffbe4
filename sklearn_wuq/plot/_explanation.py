"""The columns that add most to the uncertainty of some rows."""

from typing import Any, Self

import numpy as np

from sklearn_wuq._fitting._contract import check_count
from sklearn_wuq.inspection._explain import Explanation, explain_uncertainty
from sklearn_wuq.plot._style import BLUE, GREY, VERMILION, axes_or_new, plain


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
        estimator: Any,
        X: Any,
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
