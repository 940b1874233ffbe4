"""Aleatoric against epistemic uncertainty."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sklearn_wuq._fitting._contract import check_choice
from sklearn_wuq._fitting._nesting import reach
from sklearn_wuq._labels._comparing import find_errors
from sklearn_wuq.estimators._functions import assess
from sklearn_wuq.measures._uncertainty import Uncertainty
from sklearn_wuq.plot._style import BLUE, GREY, VERMILION, axes_or_new


class UncertaintyScatterDisplay:
    """Each row by its aleatoric and epistemic uncertainty, with errors and rejections marked.

    The shaded region is rejected. A threshold on the total rejects rows outside it too,
    because the total exceeds both parts; those show as rings like all rejected rows.

    Parameters
    ----------
    uncertainty : Uncertainty
        The rows' uncertainty.
    wrong : ndarray of bool, of shape (n_samples,)
        Where the model's label is wrong.
    thresholds : dict, default=None
        A rejection threshold by kind.
    accepted : ndarray of bool, of shape (n_samples,), default=None
        The rows answered. By default, those within `thresholds`.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.

    See Also
    --------
    UncertaintyMapDisplay : Uncertainty over the plane of two features.
    DistributionDisplay : The whole belief about one row.
    """

    def __init__(
        self,
        uncertainty: Uncertainty,
        wrong: np.ndarray,
        *,
        thresholds: Mapping[str, float] | None = None,
        accepted: np.ndarray | None = None,
    ) -> None:
        self.uncertainty, self.wrong = uncertainty, wrong
        self.thresholds, self.accepted = thresholds, accepted

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, y: ArrayLike, *, ax: Any = None) -> Self:
        """Plot held-out rows `X` with labels `y`. A rejector brings its own decisions.

        Its region is shaded only if one threshold holds for all labels and segments.
        """
        last, X = reach(estimator, X)
        result, thresholds, accepted = assess(last, X), None, None
        if hasattr(last, "accept"):
            accepted = last.accept(X, result)
            if not isinstance(last.threshold_, Mapping):
                thresholds = {last.kind: last.threshold_}
            elif last.threshold is not None:  # The user's own are by kind, and not by label.
                thresholds = dict(last.threshold_)
        wrong = find_errors(y, result.labels)
        return cls(result.uncertainty, wrong, thresholds=thresholds, accepted=accepted).plot(ax=ax)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        uncertainty: Uncertainty,
        *,
        thresholds: Mapping[str, float] | None = None,
        ax: Any = None,
    ) -> Self:
        """Plot rows from their labels before any rejection, and their uncertainty."""
        return cls(uncertainty, find_errors(y_true, y_pred), thresholds=thresholds).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        # No axis shows the novelty score, so its threshold has no region.
        limits = {kind: t for kind, t in (self.thresholds or {}).items() if kind != "novelty"}
        for kind in limits:
            check_choice(kind, "kind", Uncertainty._fields)
        ax = axes_or_new(ax)
        _, x, y = self.uncertainty
        for rows, style in [
            (~self.wrong, {"label": "right", "color": BLUE, "s": 9, "alpha": 0.6, "linewidths": 0}),
            (self.wrong, {"label": "wrong", "color": VERMILION, "s": 22, "marker": "x"}),
        ]:
            ax.scatter(x[rows], y[rows], **style)
        if limits or self.accepted is not None:
            crossed = [getattr(self.uncertainty, kind) > limit for kind, limit in limits.items()]
            rows = np.any(crossed, axis=0) if self.accepted is None else ~self.accepted
            ring = {"facecolors": "none", "edgecolors": GREY, "linewidths": 0.6, "s": 60}
            ax.scatter(x[rows], y[rows], label="rejected", zorder=0.5, **ring)
        if limits:
            _shade(ax, limits)
        ax.set(
            xlabel="Aleatoric uncertainty (ambiguous)", ylabel="Epistemic uncertainty (unfamiliar)"
        )
        ax.legend(
            loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False, columnspacing=1
        )
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _shade(ax: Any, limits: Mapping[str, float]) -> None:
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    total = limits.get("total", np.inf)
    x = np.clip(min(limits.get("aleatoric", np.inf), total), left, right)
    y = np.clip(min(limits.get("epistemic", np.inf), total), bottom, top)
    outline = [left, x, x, right, right, left], [y, y, bottom, bottom, top, top]
    ax.fill(*outline, color="0.9", zorder=0, label="rejected region")
    ax.set(xlim=(left, right), ylim=(bottom, top))
