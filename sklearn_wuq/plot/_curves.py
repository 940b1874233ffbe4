"""The reliability diagram and the risk-coverage curve, which judge uncertainty against labels.

Both draw what `sklearn_wuq.metrics` computes: the first the levels behind the calibration error,
with Clopper-Pearson intervals, and the second the curve behind AURC.
"""

from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sklearn_wuq._estimators.functions import assess
from sklearn_wuq._utils.labels import chance_of_error, positions_in
from sklearn_wuq._utils.nesting import classes_of
from sklearn_wuq._utils.sampling import REPORT_CONFIDENCE
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.measures._base import Uncertainty
from sklearn_wuq.metrics import aurc, risk_coverage_curve
from sklearn_wuq.metrics._calibration import sum_by_level
from sklearn_wuq.plot._style import GREY, KIND_STYLES, Axes, axes_or_new, escaped


class ReliabilityDisplay:
    """Reliability diagram: the real error rate against the stated chance of an error.

    Each point is one level of total uncertainty, with an interval for its error rate. A calibrated
    model lies on the diagonal, and one that is too sure of itself lies above it.

    Parameters
    ----------
    stated, observed : ndarray of shape (n_levels,)
        The mean uncertainty and the error rate at each level.
    intervals : ndarray of shape (n_levels, 2)
        An interval for each error rate. The class methods give 90% intervals.
    calibration_error : float
        The calibration error, which the legend shows.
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

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_wuq import UncertaintyClassifier
    >>> from sklearn_wuq.plot import ReliabilityDisplay
    >>> X, y = load_iris(return_X_y=True)
    >>> model = UncertaintyClassifier(GaussianNB(), random_state=0).fit(X[::2], y[::2])
    >>> display = ReliabilityDisplay.from_estimator(model, X[1::2], y[1::2])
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
        self.stated = stated
        self.observed = observed
        self.intervals = intervals
        self.calibration_error = calibration_error
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Table,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        name: str = "total uncertainty",
        ax: Axes | None = None,
    ) -> Self:
        """Plot the reliability diagram of a fitted model on held-out rows.

        The stated chance of an error is one minus the probability of the predicted label, whatever
        the model's measure.

        Parameters
        ----------
        estimator : fitted estimator
            A model with uncertainty or a rejector, inside any nesting of pipelines, searches and
            frozen estimators.
        X : array-like, frame, sparse matrix or list of texts
            Rows that played no part in fitting it, as `estimator.predict` takes them.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.
        name : str, default="total uncertainty"
            The name of the curve, for axes that hold several.
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, a new figure is made.

        Returns
        -------
        ReliabilityDisplay
            The display, with the axes in `ax_`.
        """
        labels, proba, *_ = assess(estimator, X, ("total",))
        stated = chance_of_error(proba, positions_in(classes_of(estimator), labels))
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
        sample_weight: ArrayLike | None = None,
        name: str = "total uncertainty",
        ax: Axes | None = None,
    ) -> Self:
        """Plot the reliability diagram of predictions that you already have.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The true labels.
        y_pred : array-like of shape (n_samples,)
            The predicted labels, before any rejection.
        uncertainty : array-like of shape (n_samples,)
            The stated chance that each label is wrong, from 0 to 1.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.
        name : str, default="total uncertainty"
            The name of the curve, for axes that hold several.
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, a new figure is made.

        Returns
        -------
        ReliabilityDisplay
            The display, with the axes in `ax_`.
        """
        sums = sum_by_level(y_true, y_pred, uncertainty, sample_weight)
        has_rows = sums.weight > 0
        stated = sums.stated[has_rows] / sums.weight[has_rows]
        observed = sums.errors[has_rows] / sums.weight[has_rows]
        intervals = sums.error_intervals(REPORT_CONFIDENCE)[has_rows]
        return cls(stated, observed, intervals, sums.calibration_error(), name=name).plot(ax=ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the diagram.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, a new figure is made.

        Returns
        -------
        ReliabilityDisplay
            The display, with the axes in `ax_`.
        """
        ax = axes_or_new(ax)
        if not ax.lines:  # Axes that hold several curves get only one diagonal.
            ax.axline((0, 0), slope=1, color=GREY, linestyle=":", label="truthful")
        label = f"{escaped(self.name)} (calibration error {self.calibration_error:.3f})"
        (self.line_,) = ax.plot(self.stated, self.observed, "o-", markersize=4, label=label)
        ax.vlines(self.stated, *self.intervals.T, color=self.line_.get_color(), alpha=0.5)
        ax.set(xlabel="Stated chance of an error", ylabel="Real error rate")
        note = "Calibration error has sampling noise subtracted"
        ax.legend(loc="upper left", title=note, title_fontsize="small")
        self.ax_, self.figure_ = ax, ax.figure
        return self


class RiskCoverageDisplay:
    """Risk-coverage curves: the error rate among answered rows against the share answered.

    Each kind of uncertainty has a curve, for which the rows that it finds least sure are rejected
    first. Lower is better. Two more lines show a random order, and an oracle that rejects the
    errors first.

    Parameters
    ----------
    curves : dict
        For each kind, a tuple of its coverages, its risks and its AURC.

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

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_wuq import UncertaintyClassifier
    >>> from sklearn_wuq.plot import RiskCoverageDisplay
    >>> X, y = load_iris(return_X_y=True)
    >>> model = UncertaintyClassifier(GaussianNB(), random_state=0).fit(X[::2], y[::2])
    >>> display = RiskCoverageDisplay.from_estimator(model, X[1::2], y[1::2])
    >>> list(display.lines_)
    ['total', 'aleatoric', 'epistemic', 'random', 'oracle']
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
        sample_weight: ArrayLike | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Plot the risk-coverage curves of a fitted model on held-out rows.

        Parameters
        ----------
        estimator : fitted estimator
            A model with uncertainty or a rejector, inside any nesting of pipelines, searches and
            frozen estimators.
        X : array-like, frame, sparse matrix or list of texts
            Rows that played no part in fitting it, as `estimator.predict` takes them.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, a new figure is made.

        Returns
        -------
        RiskCoverageDisplay
            The display, with the axes in `ax_`.
        """
        assessment = assess(estimator, X)
        scores = Uncertainty(*map(assessment.ranking, Uncertainty._fields))
        return cls.from_predictions(
            y, assessment.labels, scores, sample_weight=sample_weight, ax=ax
        )

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        uncertainty: Uncertainty | ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Plot the risk-coverage curves of predictions that you already have.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The true labels.
        y_pred : array-like of shape (n_samples,)
            The predicted labels, before any rejection.
        uncertainty : Uncertainty or array-like of shape (n_samples,)
            An :class:`~sklearn_wuq.Uncertainty` gives a curve for each kind. An array of scores, in
            which higher means less sure, gives one curve.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, a new figure is made.

        Returns
        -------
        RiskCoverageDisplay
            The display, with the axes in `ax_`.
        """
        if isinstance(uncertainty, Uncertainty):
            kinds = uncertainty._asdict()
        else:
            kinds = {"uncertainty": uncertainty}
        curves = {}
        for kind, scores in kinds.items():
            coverage, risk, _ = risk_coverage_curve(
                y_true, y_pred, scores, sample_weight=sample_weight
            )
            area = aurc(y_true, y_pred, scores, sample_weight=sample_weight)
            curves[kind] = coverage, risk, area
        return cls(curves).plot(ax=ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the curves.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, a new figure is made.

        Returns
        -------
        RiskCoverageDisplay
            The display, with the axes in `ax_`.
        """
        ax = axes_or_new(ax)
        grid = np.linspace(0.002, 1, 500)  # The coverages that are drawn.
        self.lines_ = {}
        for kind, (coverage, risk, area) in self.curves.items():
            # Within a tie it is the errors, not their rate, that grow linearly.
            errors = np.interp(grid, np.r_[0, coverage], np.r_[0, coverage * risk])
            colour, dashes = KIND_STYLES.get(kind, KIND_STYLES["total"])
            label = f"{kind} (AURC {area:.3f})"
            (self.lines_[kind],) = ax.plot(grid, errors / grid, dashes, color=colour, label=label)

        overall = risk[-1]  # At full coverage, every curve has the error rate of all rows.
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
