"""Displays of the uncertainty itself: for one row, over a plane, and for many rows.

One row's second-order distribution is drawn as a density, a ternary plot or credible intervals. The
map is a slice through the space of features, at the typical values of all other columns. The
scatter plot places each row by its aleatoric and epistemic uncertainty.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, stats

from sklearn_wuq._estimators.functions import assess, predict_distribution, predict_uncertainty
from sklearn_wuq._utils.containers import take_rows
from sklearn_wuq._utils.editing import gather_cells, with_numbers
from sklearn_wuq._utils.labels import find_errors
from sklearn_wuq._utils.nesting import last_step_and_features
from sklearn_wuq._utils.schema import Cells, Schema, fit_schema
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq._utils.validation import check_choice
from sklearn_wuq.distributions import Dirichlet, Distribution, Empirical
from sklearn_wuq.measures._base import Uncertainty
from sklearn_wuq.plot._style import BLUE, GREY, SKY_BLUE, VERMILION, Axes, axes_or_new, escaped

# The corners of the ternary plot, one for each class: an equilateral triangle with sides of 1.
# Three probabilities times this matrix are a point in it.
CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(0.75)]])
# Intervals are drawn for at most this many classes, so that their names stay legible.
MOST_CLASSES = 20
# The histogram of the members spans at least this much probability, so that a spike is visible.
LEAST_SPAN = 0.01


class DistributionDisplay:
    """Plot of one row's second-order distribution over the class probabilities.

    Two classes give a density of the second class's probability, and three a ternary plot. More
    give a credible interval for each of the 20 likeliest classes.

    Parameters
    ----------
    distribution : Empirical or Dirichlet
        The distribution of one row.
    prior : Empirical or Dirichlet, default=None
        A distribution of one row to compare with. Beyond two classes, only its mean is marked.
    level : float, default=0.95
        The share of the distribution inside each interval.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.

    See Also
    --------
    sklearn_wuq.predict_distribution : The distribution of each row.
    UncertaintyScatterDisplay : The uncertainty of many rows at once.

    Examples
    --------
    >>> from sklearn_wuq import Dirichlet
    >>> from sklearn_wuq.plot import DistributionDisplay
    >>> display = DistributionDisplay.from_predictions(Dirichlet([[8, 3, 2]]))
    """

    def __init__(
        self, distribution: Distribution, *, prior: Distribution | None = None, level: float = 0.95
    ) -> None:
        self.distribution = distribution
        self.prior = prior
        self.level = level

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Table,
        *,
        row: int = 0,
        prior: bool = False,
        level: float = 0.95,
        ax: Axes | None = None,
    ) -> Self:
        """Plot the distribution that a fitted model predicts for one row.

        Parameters
        ----------
        estimator : fitted estimator
            A model with uncertainty or a rejector, inside any nesting of pipelines, searches and
            frozen estimators.
        X : array-like, frame, sparse matrix or list of texts
            Rows, as `estimator.predict` takes them.
        row : int, default=0
            The position in `X` of the row to plot.
        prior : bool, default=False
            Whether to add the prior. The model must have `predict_prior_distribution`.
        level : float, default=0.95
            The share of the distribution inside each interval.
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, a new figure is made.

        Returns
        -------
        DistributionDisplay
            The display, with the axes in `ax_`.
        """
        last, features = last_step_and_features(estimator, take_rows(X, np.array([row])))
        if prior and not hasattr(last, "predict_prior_distribution"):
            raise ValueError(f"{type(last).__name__} has no prior to show; set prior=False.")
        prior_distribution = last.predict_prior_distribution(features) if prior else None
        distribution = predict_distribution(last, features)
        display = cls(distribution, prior=prior_distribution, level=level).plot(ax=ax)
        # With more than three classes, the legend is above the axes, and the title must clear it.
        pad = 28 if len(distribution.classes) > 3 else None
        display.ax_.set_title(f"Row at position {row}", pad=pad)
        return display

    @classmethod
    def from_predictions(
        cls,
        distribution: Distribution,
        *,
        prior: Distribution | None = None,
        level: float = 0.95,
        ax: Axes | None = None,
    ) -> Self:
        """Plot a distribution that you already have.

        Parameters
        ----------
        distribution : Empirical or Dirichlet
            The distribution of one row, such as ``distribution[3]``.
        prior : Empirical or Dirichlet, default=None
            A distribution of one row to compare with.
        level : float, default=0.95
            The share of the distribution inside each interval.
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, a new figure is made.

        Returns
        -------
        DistributionDisplay
            The display, with the axes in `ax_`.
        """
        return cls(distribution, prior=prior, level=level).plot(ax=ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the distribution.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, a new figure is made.

        Returns
        -------
        DistributionDisplay
            The display, with the axes in `ax_`.
        """
        n_classes = len(self.distribution.classes)
        for distribution in (self.distribution, self.prior):
            if distribution is None:
                continue
            if len(distribution) != 1 or len(distribution.classes) != n_classes:
                raise ValueError(
                    f"Expected one row with {n_classes} classes, got {distribution!r}. "
                    "Pick a row, as in distribution[0]."
                )
        ax = axes_or_new(ax)
        if n_classes == 2:
            self._draw_density(ax)
        elif n_classes == 3:
            self._draw_ternary(ax)
        else:
            self._draw_intervals(ax)
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _draw_density(self, ax: Axes) -> None:
        """Draw the density of the second class's probability, and that of any prior."""
        name = "belief" if self.prior is None else "posterior"
        for distribution, label, colour, dashes in [
            (self.prior, "prior", GREY, "--"),
            (self.distribution, name, BLUE, "-"),
        ]:
            if distribution is None:
                continue
            x, height = _binary_density(distribution)
            mean = distribution.mean()[0, 1]
            ax.plot(x, height, dashes, color=colour, label=f"{label}, mean {mean:.2f}")
            ax.fill_between(x, height, color=colour, alpha=0.2, linewidth=0)
        label = f"Probability of {escaped(self.distribution.classes[1])}"
        ax.set(xlabel=label, ylabel="Density", xlim=(-0.02, 1.02), ylim=(0, None))
        ax.legend()

    def _draw_ternary(self, ax: Axes) -> None:
        """Draw the simplex of three classes, with the members as dots or the density as shading."""
        distribution = self.distribution
        if isinstance(distribution, Empirical):
            weights = _member_weights(distribution)
            sizes = (2000 * weights).clip(8, 200) * (weights > 0)
            points = distribution.probabilities[0] @ CORNERS
            ax.scatter(*points.T, s=sizes, color=BLUE, alpha=0.35, linewidths=0, label="members")
        elif isinstance(distribution, Dirichlet):
            _shade_dirichlet(ax, distribution.alpha[0])
        ax.fill(*CORNERS.T, fill=False, edgecolor="k", linewidth=0.8)
        self._mark_means(ax, lambda mean: mean @ CORNERS)
        # The names go below the two lower corners and above the top one, by this many points.
        for label, corner, rise in zip(distribution.classes, CORNERS, (-13, -13, 6), strict=True):
            ax.annotate(escaped(label), corner, (0, rise), textcoords="offset points", ha="center")
        ax.set(aspect="equal", xlim=(-0.1, 1.1), ylim=(-0.1, 0.97))
        ax.set_axis_off()
        ax.legend(loc="upper right", frameon=False, handletextpad=0.1)

    def _draw_intervals(self, ax: Axes) -> None:
        """Draw an interval and a mean for each of the likeliest classes, in the classes' order."""
        distribution = self.distribution
        shown = np.sort(np.argsort(-distribution.mean()[0], kind="stable")[:MOST_CLASSES])
        places = np.arange(len(shown))
        lower, upper = (end[0, shown] for end in distribution.interval(self.level))
        ax.hlines(places, lower, upper, color=BLUE, linewidth=4, label=f"{self.level:.0%} interval")
        self._mark_means(ax, lambda mean: (mean[shown], places))
        ax.set_yticks(places, [escaped(label) for label in distribution.classes[shown]])
        ax.set(
            xlabel="Probability", ylabel="Class", xlim=(-0.02, 1.02), ylim=(len(shown) - 0.5, -0.5)
        )
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)

    def _mark_means(self, ax: Axes, locate: Callable[[np.ndarray], Any]) -> None:
        """Mark the mean, and that of any prior. `locate` turns probabilities into x and y."""
        x, y = locate(self.distribution.mean()[0])
        ax.plot(x, y, "D", color=VERMILION, mec="white", label="mean")
        if self.prior is not None:
            x, y = locate(self.prior.mean()[0])
            ax.plot(x, y, "x", color="k", label="prior mean")


class UncertaintyMapDisplay:
    """Heat maps of total, aleatoric and epistemic uncertainty over the plane of two features.

    The three maps stand side by side and share one colour scale. Rows can be drawn on top, by
    class.

    Parameters
    ----------
    xx, yy : ndarray of shape (n_rows, n_columns)
        The grid, as from :func:`numpy.meshgrid`.
    uncertainty : Uncertainty
        The values at the flattened grid.
    names : pair of str, default=("x0", "x1")
        The names of the two features.
    points : ndarray of shape (n_samples, 2), default=None
        Rows to draw on top.
    labels : array-like of shape (n_samples,), default=None
        Their classes.
    note : str, default=""
        A line to print below the maps, such as how other columns were held fixed.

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

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_wuq import UncertaintyClassifier
    >>> from sklearn_wuq.plot import UncertaintyMapDisplay
    >>> X, y = load_iris(return_X_y=True)
    >>> model = UncertaintyClassifier(GaussianNB(), random_state=0).fit(X, y)
    >>> display = UncertaintyMapDisplay.from_estimator(
    ...     model, X, y, features=(2, 3), grid_resolution=30
    ... )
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
        note: str = "",
    ) -> None:
        self.xx = xx
        self.yy = yy
        self.uncertainty = uncertainty
        self.names = names
        self.points = points
        self.labels = labels
        self.note = note

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Table,
        y: ArrayLike | None = None,
        *,
        features: Sequence[int | str] = (0, 1),
        grid_resolution: int = 120,
        margin: float = 0.1,
        ax: Axes | None = None,
    ) -> Self:
        """Map a fitted model's uncertainty around some rows, and draw those rows on top.

        Parameters
        ----------
        estimator : fitted estimator
            A model with uncertainty or a rejector, inside any nesting of pipelines, searches and
            frozen estimators.
        X : array-like, frame or sparse matrix
            Rows, as `estimator.predict` takes them. They set the range of the grid.
        y : array-like of shape (n_samples,), default=None
            Their labels, to draw each class with a marker of its own.
        features : pair of int or str, default=(0, 1)
            Two numeric columns, by name or position. Any others are held at their median or
            commonest value.
        grid_resolution : int, default=120
            The number of grid points along each side.
        margin : float, default=0.1
            How far the grid extends beyond the rows on each side, as a share of their range.
        ax : sequence of three matplotlib Axes, default=None
            The axes to draw on, one for each kind. By default, a new figure is made.

        Returns
        -------
        UncertaintyMapDisplay
            The display, with the axes in `ax_`.
        """
        X = X.toarray() if sparse.issparse(X) else X
        schema = fit_schema(X)
        columns, names = _checked_features(schema, features)

        # Lay a grid over the range of the two columns, and the margin around it.
        cells = schema.read(X)
        points = cells.numbers[:, np.searchsorted(schema.numeric, columns)]
        low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
        extension = margin * (high - low)
        xx, yy = np.meshgrid(*np.linspace(low - extension, high + extension, grid_resolution).T)

        # Build the grid's rows from cells of X, so that they keep its container and its dtypes.
        source_rows = np.tile(_typical_rows(schema, cells), (xx.size, 1))
        # Periods and the like cannot be made from a number, so the two columns get cells from all
        # over X, among which the nearest can be chosen.
        source_rows[:, columns] = np.linspace(0, len(points) - 1, xx.size, dtype=np.intp)[:, None]
        numbers = {columns[0]: xx.ravel(), columns[1]: yy.ravel()}
        grid = with_numbers(gather_cells(X, source_rows), numbers)

        uncertainty = predict_uncertainty(estimator, grid)
        note = ""
        if schema.n_columns > 2:
            note = "Other columns are held at their median or commonest value."
        display = cls(xx, yy, uncertainty, names=names, points=points, labels=y, note=note)
        return display.plot(ax=ax)

    @classmethod
    def from_predictions(
        cls, xx: np.ndarray, yy: np.ndarray, uncertainty: Uncertainty, *, ax: Axes | None = None
    ) -> Self:
        """Map uncertainty that you have already computed on a grid.

        Parameters
        ----------
        xx, yy : ndarray of shape (n_rows, n_columns)
            The grid, as from :func:`numpy.meshgrid`.
        uncertainty : Uncertainty
            The values at the flattened grid.
        ax : sequence of three matplotlib Axes, default=None
            The axes to draw on, one for each kind. By default, a new figure is made.

        Returns
        -------
        UncertaintyMapDisplay
            The display, with the axes in `ax_`.
        """
        return cls(xx, yy, uncertainty).plot(ax=ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the three maps.

        Parameters
        ----------
        ax : sequence of three matplotlib Axes, default=None
            The axes to draw on, one for each kind. By default, a new figure is made.

        Returns
        -------
        UncertaintyMapDisplay
            The display, with the axes in `ax_`.
        """
        axes = np.ravel(axes_or_new(ax, 3, figsize=(11, 3.9), sharex=True, sharey=True))
        if len(axes) != 3:
            raise ValueError(f"ax must hold three axes, one per kind; got {len(axes)}.")
        values = np.array(self.uncertainty)
        # The scale ends at the largest finite value. Some measures give infinite ones too.
        top = values[np.isfinite(values)].max(initial=0) or 1
        self.meshes_ = []
        for axis, kind, surface in zip(axes, Uncertainty._fields, values, strict=True):
            surface = np.minimum(surface, top).reshape(self.xx.shape)
            self.meshes_.append(
                axis.pcolormesh(self.xx, self.yy, surface, vmin=0, vmax=top, cmap="cividis")
            )
            self._draw_points(axis)
            axis.set(title=kind.capitalize(), xlabel=escaped(self.names[0]))
        axes[0].set_ylabel(escaped(self.names[1]))
        if self.note:
            # As a second line of the middle label, it needs no room on a figure of the user's.
            axes[1].set_xlabel(f"{escaped(self.names[0])}\n{escaped(self.note)}")
        if self.points is not None and self.labels is not None:
            axes[0].legend(loc="upper left", fontsize="small", markerscale=1.4)
        self.ax_, self.figure_ = axes, axes[0].figure
        self.figure_.colorbar(self.meshes_[0], ax=list(axes), label="Uncertainty")
        return self

    def _draw_points(self, axis: Axes) -> None:
        """Draw any rows on one map, with a marker and a colour for each class."""
        if self.points is None:
            return
        labels = np.zeros(len(self.points)) if self.labels is None else np.asarray(self.labels)
        looks = zip(cycle("o^sDvP*"), cycle(["white", VERMILION, SKY_BLUE]))
        for label, (marker, colour) in zip(np.unique(labels), looks, strict=False):
            style = {"marker": marker, "c": colour, "s": 12, "edgecolors": "k", "linewidths": 0.3}
            # The leading space keeps a name that starts with an underscore in the legend.
            axis.scatter(*self.points[labels == label].T, label=f" {escaped(label)}", **style)


class UncertaintyScatterDisplay:
    """Scatter plot of epistemic against aleatoric uncertainty, with errors and rejections marked.

    Wrong labels are crosses, and rejected rows have a ring. The region that the thresholds reject
    is shaded. A threshold on the total rejects some rows outside that region too, because the total
    exceeds both parts.

    Parameters
    ----------
    uncertainty : Uncertainty
        The rows' uncertainty.
    wrong : ndarray of bool, of shape (n_samples,)
        Where the model's label is wrong.
    thresholds : dict, default=None
        A rejection threshold by kind.
    accepted : ndarray of bool, of shape (n_samples,), default=None
        The rows that are answered. By default, those within `thresholds`.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.

    See Also
    --------
    UncertaintyMapDisplay : Uncertainty over the plane of two features.
    DistributionDisplay : The whole distribution of one row.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_wuq import UncertaintyClassifier
    >>> from sklearn_wuq.plot import UncertaintyScatterDisplay
    >>> X, y = load_iris(return_X_y=True)
    >>> model = UncertaintyClassifier(GaussianNB(), random_state=0).fit(X[::2], y[::2])
    >>> display = UncertaintyScatterDisplay.from_estimator(model, X[1::2], y[1::2])
    """

    def __init__(
        self,
        uncertainty: Uncertainty,
        wrong: np.ndarray,
        *,
        thresholds: Mapping[str, float] | None = None,
        accepted: np.ndarray | None = None,
    ) -> None:
        self.uncertainty = uncertainty
        self.wrong = wrong
        self.thresholds = thresholds
        self.accepted = accepted

    @classmethod
    def from_estimator(
        cls, estimator: Estimator, X: Table, y: ArrayLike, *, ax: Axes | None = None
    ) -> Self:
        """Plot a fitted model's uncertainty on held-out rows.

        A rejector's own decisions are marked. Its region is shaded only if the same thresholds hold
        for all labels and segments.

        Parameters
        ----------
        estimator : fitted estimator
            A model with uncertainty or a rejector, inside any nesting of pipelines, searches and
            frozen estimators.
        X : array-like, frame, sparse matrix or list of texts
            Rows that played no part in fitting it, as `estimator.predict` takes them.
        y : array-like of shape (n_samples,)
            Their labels.
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, a new figure is made.

        Returns
        -------
        UncertaintyScatterDisplay
            The display, with the axes in `ax_`.
        """
        last, features = last_step_and_features(estimator, X)
        assessment = assess(last, features)
        thresholds = accepted = None
        if hasattr(last, "accept"):
            accepted = last.accept(features, assessment)
            if not isinstance(last.threshold_, Mapping):
                thresholds = {last.kind: last.threshold_}
            elif last.threshold is not None:
                # Thresholds that the user set are by kind. Fitted ones are by label or by segment.
                thresholds = dict(last.threshold_)
        wrong = find_errors(y, assessment.labels)
        display = cls(assessment.uncertainty, wrong, thresholds=thresholds, accepted=accepted)
        return display.plot(ax=ax)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        uncertainty: Uncertainty,
        *,
        thresholds: Mapping[str, float] | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Plot predictions and uncertainty that you already have.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The true labels.
        y_pred : array-like of shape (n_samples,)
            The predicted labels, before any rejection.
        uncertainty : Uncertainty
            The rows' uncertainty.
        thresholds : dict, default=None
            A rejection threshold by kind, such as ``{"epistemic": 0.2}``.
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, a new figure is made.

        Returns
        -------
        UncertaintyScatterDisplay
            The display, with the axes in `ax_`.
        """
        return cls(uncertainty, find_errors(y_true, y_pred), thresholds=thresholds).plot(ax=ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the rows.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, a new figure is made.

        Returns
        -------
        UncertaintyScatterDisplay
            The display, with the axes in `ax_`.
        """
        # No axis shows the novelty score, so its threshold has no region.
        limits = {kind: t for kind, t in (self.thresholds or {}).items() if kind != "novelty"}
        for kind in limits:
            check_choice(kind, "kind", Uncertainty._fields)
        ax = axes_or_new(ax)
        _, aleatoric, epistemic = self.uncertainty
        for rows, style in [
            (~self.wrong, {"label": "right", "color": BLUE, "s": 9, "alpha": 0.6, "linewidths": 0}),
            (self.wrong, {"label": "wrong", "color": VERMILION, "s": 22, "marker": "x"}),
        ]:
            ax.scatter(aleatoric[rows], epistemic[rows], **style)
        if limits or self.accepted is not None:
            crossed = [getattr(self.uncertainty, kind) > limit for kind, limit in limits.items()]
            rows = np.any(crossed, axis=0) if self.accepted is None else ~self.accepted
            ring = {"facecolors": "none", "edgecolors": GREY, "linewidths": 0.6, "s": 60}
            ax.scatter(aleatoric[rows], epistemic[rows], label="rejected", zorder=0.5, **ring)
        if limits:
            _shade_rejected_region(ax, limits)
        ax.set(
            xlabel="Aleatoric uncertainty (ambiguous)", ylabel="Epistemic uncertainty (unfamiliar)"
        )
        ax.legend(
            loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False, columnspacing=1
        )
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _binary_density(distribution: Distribution) -> tuple[np.ndarray, np.ndarray]:
    """Return the x and y of the density of the second class's probability.

    Members give the outline of a weighted histogram, and a Dirichlet its exact beta density.
    """
    if isinstance(distribution, Empirical):
        return _histogram(distribution.probabilities[0, :, 1], _member_weights(distribution))
    beta = stats.beta(*cast(Dirichlet, distribution).alpha[0, ::-1].astype(np.float64))
    # The quantiles resolve a peak that is narrower than the grid.
    x = np.union1d(np.linspace(0.002, 0.998, 499), beta.ppf(np.linspace(1e-4, 1 - 1e-4, 99)))
    if min(beta.args) < 1:  # The density is then unbounded at an end.
        x = x.clip(0.002, 0.998)
    return x, beta.pdf(x)


def _histogram(p: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the outline of a histogram over the range of the probabilities that have weight."""
    p, weights = p[weights > 0].astype(np.float64).clip(0, 1), weights[weights > 0]
    low, high = _widened(p.min(), p.max())
    # With more bins than the members can fill, the outline would be a comb. With fewer than five,
    # two or three members would look like an even spread. No bin is narrower than the least span.
    n_bins = int(np.clip(min(max(np.sqrt(len(p)), 5), (high - low) / LEAST_SPAN), 1, 50))
    edges = np.linspace(low, high, n_bins + 1)

    # A few far members, such as vertices of little weight, must not make a narrow belief look
    # wide. So if the middle 80% of the weight would fill under half a bin, it gets its own.
    order = p.argsort()
    cumulative = np.cumsum(weights[order]) / weights.sum()
    start, end = _widened(*p[order][np.searchsorted(cumulative, [0.1, 0.9])])
    if end - start < (edges[1] - edges[0]) / 2:
        inner = np.array([start, np.nextafter(end, 2)])  # A bin excludes its upper edge.
        edges = np.r_[low, inner[[start > low + LEAST_SPAN, end < high - LEAST_SPAN]], high]
    heights, _ = np.histogram(p, edges, density=True, weights=weights)
    return edges.repeat(2), np.r_[0, heights.repeat(2), 0]


def _widened(low: float, high: float) -> tuple[float, float]:
    """Return a range of probabilities, widened within [0, 1] if it is under `LEAST_SPAN`."""
    start = float(np.clip((low + high - LEAST_SPAN) / 2, 0, 1 - LEAST_SPAN))
    return min(start, low), max(start + LEAST_SPAN, high)


def _member_weights(distribution: Empirical) -> np.ndarray:
    """Return the weights of the members of a one-row distribution. They sum to 1."""
    if distribution.weights is not None:
        return distribution.weights.ravel()
    n_members = distribution.probabilities.shape[1]
    return np.full(n_members, 1 / n_members)


def _shade_dirichlet(ax: Axes, alpha: np.ndarray) -> None:
    """Shade the ternary plot by the density of a Dirichlet distribution, darker where higher."""
    # A triangular lattice, whose points are the triples of whole numbers that sum to `steps`.
    steps = 120
    lattice = np.array(
        [(i, j, steps - i - j) for i in range(steps + 1) for j in range(steps + 1 - i)]
    )
    # The density is taken half a step inwards, so that its logarithm is finite on the edges.
    log_density = np.log((lattice + 0.5) / (steps + 1.5)) @ (alpha - 1.0)
    # The density is unbounded where alpha is below 1, which would leave all else blank.
    darkest = log_density.max() if alpha.min() >= 1 else np.quantile(log_density, 0.98)
    shade = np.exp(np.minimum(log_density - darkest, 0))
    x, y = (lattice / steps @ CORNERS).T
    ax.tripcolor(x, y, shade, shading="gouraud", cmap="Blues", vmin=0, vmax=1.2)


def _checked_features(
    schema: Schema, features: Sequence[int | str]
) -> tuple[np.ndarray, list[Any]]:
    """Return the positions and the names of the two columns to map, which must hold numbers."""
    names = schema.names or [f"x{index}" for index in range(schema.n_columns)]
    pair = [names.index(feature) if feature in names else feature for feature in features]
    if len(set(pair)) != 2 or any(position not in range(len(names)) for position in pair):
        raise ValueError(f"features must pick two of the columns {names}, got {features!r}.")
    columns = np.array(pair)
    not_numeric = np.setdiff1d(columns, schema.numeric)
    if len(not_numeric):
        raise ValueError(
            f"The {schema.name(not_numeric[0])} does not hold numbers. features must pick two of "
            f"{[names[index] for index in schema.numeric]}."
        )
    return columns, [names[index] for index in columns]


def _typical_rows(schema: Schema, cells: Cells) -> np.ndarray:
    """Return, for each column, the position of a row that holds a typical value of it.

    That is the median of a number, the commonest category, or a text of median length.
    """
    rows = np.zeros(schema.n_columns, dtype=np.intp)
    for position, numbers in zip(schema.numeric, cells.numbers.T, strict=True):
        rows[position] = np.argsort(numbers)[np.count_nonzero(~np.isnan(numbers)) // 2]
    for position, codes in zip(schema.categorical, cells.codes.T, strict=True):
        commonest = np.bincount(codes[codes >= 0], minlength=1).argmax()
        rows[position] = np.argmax(codes == commonest)
    for position, texts in zip(schema.text, cells.texts, strict=True):
        rows[position] = np.argsort([len(text) for text in texts])[len(texts) // 2]
    return rows


def _shade_rejected_region(ax: Axes, limits: Mapping[str, float]) -> None:
    """Shade the part of a scatter plot in which AU or EU is above its threshold.

    The total is at least as large as either part, so its threshold applies to both.
    """
    left, right = ax.get_xlim()
    bottom, top = ax.get_ylim()
    total = limits.get("total", np.inf)
    x = np.clip(min(limits.get("aleatoric", np.inf), total), left, right)
    y = np.clip(min(limits.get("epistemic", np.inf), total), bottom, top)
    outline = [left, x, x, right, right, left], [y, y, bottom, bottom, top, top]
    ax.fill(*outline, color="0.9", zorder=0, label="rejected region")
    ax.set(xlim=(left, right), ylim=(bottom, top))  # The shading must not widen the view.
