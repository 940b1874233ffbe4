"""The real error rate against the stated one.

Error rate against the share of rows answered.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sklearn_wuq._estimators.functions import assess
from sklearn_wuq._utils.labels import chance_of_error, positions_in
from sklearn_wuq._utils.nesting import classes_of
from sklearn_wuq._utils.sampling import CONFIDENCE
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.measures._base import Uncertainty
from sklearn_wuq.metrics import aurc, risk_coverage_curve
from sklearn_wuq.metrics._calibration import checked_levels
from sklearn_wuq.plot._style import GREY, KIND_STYLES, axes_or_new, plain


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
        estimator: Estimator,
        X: Table,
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


class RiskCoverageDisplay:
    """The error rate among answered rows, when each kind of uncertainty decides who is answered.

    Parameters
    ----------
    curves : dict
        For each kind, its coverage, risk and AURC.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.
    lines_ : dict
        The line of each kind, of "random" and of "oracle".

    See Also
    --------
    sklearn_wuq.metrics.risk_coverage_curve : Compute the curve.
    sklearn_wuq.metrics.aurc : The area under it.
    """

    def __init__(self, curves: Mapping[str, tuple[np.ndarray, np.ndarray, float]]) -> None:
        self.curves = curves

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Table,
        y: ArrayLike,
        *,
        sample_weight: Any = None,
        ax: Any = None,
    ) -> Self:
        """Plot a fitted model's curves on held-out rows `X` with labels `y`."""
        result = assess(estimator, X)
        scores = Uncertainty(*map(result.ranking, Uncertainty._fields))
        return cls.from_predictions(y, result.labels, scores, sample_weight=sample_weight, ax=ax)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        uncertainty: Uncertainty | ArrayLike,
        *,
        sample_weight: Any = None,
        ax: Any = None,
    ) -> Self:
        """Plot the curves of an :class:`~sklearn_wuq.Uncertainty`, or of one array of scores."""
        is_split = isinstance(uncertainty, Uncertainty)
        kinds = uncertainty._asdict() if is_split else {"uncertainty": uncertainty}  # type: ignore[union-attr]
        curves = {}
        for kind, scores in kinds.items():
            coverage, risk, _ = risk_coverage_curve(
                y_true, y_pred, scores, sample_weight=sample_weight
            )
            curves[kind] = coverage, risk, aurc(y_true, y_pred, scores, sample_weight=sample_weight)
        return cls(curves).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        ax = axes_or_new(ax)
        grid = np.linspace(0.002, 1, 500)
        self.lines_ = {}
        for kind, (coverage, risk, area) in self.curves.items():
            # Within a tie it is the errors, not their rate, that grow linearly.
            errors = np.interp(grid, np.r_[0, coverage], np.r_[0, coverage * risk])
            colour, dashes = KIND_STYLES.get(kind, KIND_STYLES["total"])
            label = f"{kind} (AURC {area:.3f})"
            (self.lines_[kind],) = ax.plot(grid, errors / grid, dashes, color=colour, label=label)
        overall = risk[-1]
        oracle = np.maximum(grid - 1 + overall, 0) / grid
        (self.lines_["random"],) = ax.plot([0, 1], [overall] * 2, ":", color=GREY, label="random")
        (self.lines_["oracle"],) = ax.plot(grid, oracle, color=GREY, linewidth=1, label="oracle")
        ax.set(
            xlabel="Coverage: share of rows answered",
            ylabel="Risk: error rate among them",
            xlim=(0, 1),
        )
        ax.legend(title="Rejecting by")
        self.ax_, self.figure_ = ax, ax.figure
        return self
