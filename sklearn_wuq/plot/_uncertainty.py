"""One row's second-order distribution.

The three kinds of uncertainty over two features.

Aleatoric against epistemic uncertainty.
"""

from collections.abc import Mapping, Sequence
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
from sklearn_wuq.plot._style import BLUE, GREY, VERMILION, axes_or_new, plain

CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(0.75)]])
MOST_CLASSES = 20


class DistributionDisplay:
    """What the model believes about one row's class probabilities.

    Two classes give a density, three a simplex, and more an interval for each of the 20
    likeliest classes.

    Parameters
    ----------
    distribution : Empirical or Dirichlet
        One row.
    prior : Empirical or Dirichlet, default=None
        One row to compare with. Beyond two classes, its mean is marked.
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
    """

    def __init__(
        self, distribution: Distribution, *, prior: Distribution | None = None, level: float = 0.95
    ) -> None:
        self.distribution, self.prior, self.level = distribution, prior, level

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Table,
        *,
        row: int = 0,
        prior: bool = False,
        level: float = 0.95,
        ax: Any = None,
    ) -> Self:
        """Plot a fitted model's belief about the row of `X` at position `row`.

        `prior=True` adds the prior of a model that has `predict_prior_distribution`.
        """
        last, features = last_step_and_features(estimator, take_rows(X, np.array([row])))
        if prior and not hasattr(last, "predict_prior_distribution"):
            raise ValueError(f"{type(last).__name__} has no prior to show; set prior=False.")
        before = last.predict_prior_distribution(features) if prior else None
        return cls(predict_distribution(last, features), prior=before, level=level).plot(ax=ax)

    @classmethod
    def from_predictions(
        cls,
        distribution: Distribution,
        *,
        prior: Distribution | None = None,
        level: float = 0.95,
        ax: Any = None,
    ) -> Self:
        """Plot a distribution of one row, such as ``distribution[3]``."""
        return cls(distribution, prior=prior, level=level).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        n_classes = len(self.distribution.classes)
        for belief in (self.distribution, self.prior):
            if belief is not None and (len(belief), len(belief.classes)) != (1, n_classes):
                raise ValueError(
                    f"Expected one row with {n_classes} classes, got {belief!r}. "
                    "Pick a row, as in distribution[0]."
                )
        ax = axes_or_new(ax)
        {2: self._density, 3: self._simplex}.get(n_classes, self._intervals)(ax)
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _density(self, ax: Any) -> None:
        name = "belief" if self.prior is None else "posterior"
        for belief, label, colour, dashes in [
            (self.prior, "prior", GREY, "--"),
            (self.distribution, name, BLUE, "-"),
        ]:
            if belief is None:
                continue
            x, height = _binary_density(belief)
            ax.plot(
                x, height, dashes, color=colour, label=f"{label}, mean {belief.mean()[0, 1]:.2f}"
            )
            ax.fill_between(x, height, color=colour, alpha=0.2, linewidth=0)
        label = f"Probability of {plain(self.distribution.classes[1])}"
        ax.set(xlabel=label, ylabel="Density", xlim=(0, 1), ylim=(0, None))
        ax.legend()

    def _simplex(self, ax: Any) -> None:
        belief = self.distribution
        if isinstance(belief, Empirical):
            weights = _member_weights(belief)
            sizes = (2000 * weights).clip(8, 200) * (weights > 0)
            points = belief.probabilities[0] @ CORNERS
            ax.scatter(*points.T, s=sizes, color=BLUE, alpha=0.35, linewidths=0, label="members")
        elif isinstance(belief, Dirichlet):
            _shade_dirichlet(ax, belief.alpha[0])
        ax.fill(*CORNERS.T, fill=False, edgecolor="k", linewidth=0.8)
        self._mark_means(ax, lambda mean: mean @ CORNERS)
        for label, corner, rise in zip(belief.classes, CORNERS, (-13, -13, 6), strict=True):
            ax.annotate(plain(label), corner, (0, rise), textcoords="offset points", ha="center")
        ax.set(aspect="equal", xlim=(-0.1, 1.1), ylim=(-0.1, 0.97))
        ax.set_axis_off()
        ax.legend(loc="upper right", frameon=False, handletextpad=0.1)

    def _intervals(self, ax: Any) -> None:
        belief = self.distribution
        shown = np.sort(np.argsort(-belief.mean()[0], kind="stable")[:MOST_CLASSES])
        places = np.arange(len(shown))
        lower, upper = (end[0, shown] for end in belief.interval(self.level))
        ax.hlines(places, lower, upper, color=BLUE, linewidth=4, label=f"{self.level:.0%} interval")
        self._mark_means(ax, lambda mean: (mean[shown], places))
        ax.set_yticks(places, [plain(label) for label in belief.classes[shown]])
        ax.set(
            xlabel="Probability", ylabel="Class", xlim=(-0.02, 1.02), ylim=(len(shown) - 0.5, -0.5)
        )
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)

    def _mark_means(self, ax: Any, place: Any) -> None:
        ax.plot(
            *place(self.distribution.mean()[0]), "D", color=VERMILION, mec="white", label="mean"
        )
        if self.prior is not None:
            ax.plot(*place(self.prior.mean()[0]), "x", color="k", label="prior mean")


def _member_weights(belief: Empirical) -> np.ndarray:
    """Return the weights of the members of a one-row distribution. They sum to 1."""
    n_members = belief.probabilities.shape[1]
    return np.full(n_members, 1 / n_members) if belief.weights is None else belief.weights.ravel()


def _binary_density(belief: Distribution) -> tuple[np.ndarray, np.ndarray]:
    """Return a curve over the second class's probability: exact, or a histogram's outline."""
    if isinstance(belief, Empirical):
        p = belief.probabilities[0, :, 1]
        n_bins = int(np.clip(2 * np.sqrt(len(p)), 20, 50))
        heights, edges = np.histogram(p, n_bins, (0, 1), True, _member_weights(belief))
        return edges.repeat(2)[1:-1], heights.repeat(2)
    beta = stats.beta(*cast(Dirichlet, belief).alpha[0, ::-1].astype(np.float64))
    # The quantiles resolve a peak that is narrower than the grid.
    x = np.union1d(np.linspace(0.002, 0.998, 499), beta.ppf(np.linspace(1e-4, 1 - 1e-4, 99)))
    x = x if min(beta.args) >= 1 else x.clip(0.002, 0.998)
    return x, beta.pdf(x)


def _shade_dirichlet(ax: Any, alpha: np.ndarray) -> None:
    """Shade by density, darker where it is higher."""
    steps = 120
    counts = np.array(
        [(i, j, steps - i - j) for i in range(steps + 1) for j in range(steps + 1 - i)]
    )
    logs = np.log((counts + 0.5) / (steps + 1.5)) @ (alpha - 1.0)
    # The density is unbounded where alpha is below 1, which would leave all else blank.
    top = logs.max() if alpha.min() >= 1 else np.quantile(logs, 0.98)
    shade = np.exp(np.minimum(logs - top, 0))
    ax.tripcolor(
        *(counts / steps @ CORNERS).T, shade, shading="gouraud", cmap="Blues", vmin=0, vmax=1.2
    )


class UncertaintyMapDisplay:
    """Total, aleatoric and epistemic uncertainty over a plane, on one colour scale.

    Parameters
    ----------
    xx, yy : ndarray of shape (n_rows, n_columns)
        The grid, as from :func:`numpy.meshgrid`.
    uncertainty : Uncertainty
        The values at the flattened grid.
    names : pair of str, default=("x0", "x1")
        The two features.
    points : ndarray of shape (n_samples, 2), default=None
        Rows to draw on top.
    labels : array-like of shape (n_samples,), default=None
        Their classes.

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
    ) -> None:
        self.xx, self.yy, self.uncertainty = xx, yy, uncertainty
        self.names, self.points, self.labels = names, points, labels

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Table,
        y: ArrayLike | None = None,
        *,
        features: Sequence[int | str] = (0, 1),
        grid_resolution: int = 120,
        margin: float = 0.5,
        ax: Any = None,
    ) -> Self:
        """Map a fitted model around the rows `X`, and draw them, by class if `y` is given.

        `features` picks two numeric columns by name or position; any others are held at their
        median or commonest value. `margin` extends each side by that share of the range.
        """
        X = X.toarray() if sparse.issparse(X) else X
        schema = fit_schema(X)
        names = schema.names or [f"x{index}" for index in range(schema.n_columns)]
        pair = [names.index(f) if f in names else f for f in features]
        if len(set(pair)) != 2 or any(f not in range(len(names)) for f in pair):
            raise ValueError(f"features must pick two of the columns {names}, got {features!r}.")
        columns = np.array(pair)
        if len(others := np.setdiff1d(columns, schema.numeric)):
            raise ValueError(
                f"The {schema.name(others[0])} does not hold numbers. features must pick two of "
                f"{[names[index] for index in schema.numeric]}."
            )
        cells = schema.read(X)
        points = cells.numbers[:, np.searchsorted(schema.numeric, columns)]
        low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
        ends = low - margin * (high - low), high + margin * (high - low)
        xx, yy = np.meshgrid(*np.linspace(*ends, grid_resolution).T)

        index = np.tile(_typical_rows(schema, cells), (xx.size, 1))
        # Periods and the like cannot be made from a number, so the grid needs some to choose from.
        index[:, columns] = np.linspace(0, len(points) - 1, xx.size, dtype=np.intp)[:, None]
        grid = with_numbers(
            gather_cells(X, index), {columns[0]: xx.ravel(), columns[1]: yy.ravel()}
        )
        uncertainty = predict_uncertainty(estimator, grid)
        shown = [names[index] for index in columns]
        return cls(xx, yy, uncertainty, names=shown, points=points, labels=y).plot(ax=ax)

    @classmethod
    def from_predictions(
        cls, xx: np.ndarray, yy: np.ndarray, uncertainty: Uncertainty, *, ax: Any = None
    ) -> Self:
        """Map uncertainty that was computed at the flattened grid `xx`, `yy`."""
        return cls(xx, yy, uncertainty).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, a sequence of three axes, or on a new figure."""
        axes = np.ravel(axes_or_new(ax, 3, figsize=(11, 3.9), sharex=True, sharey=True))
        if len(axes) != 3:
            raise ValueError(f"ax must hold three axes, one per kind; got {len(axes)}.")
        values = np.array(self.uncertainty)
        top = values[np.isfinite(values)].max(initial=0) or 1
        self.meshes_ = []
        for axis, kind, surface in zip(axes, Uncertainty._fields, values, strict=True):
            surface = np.minimum(surface, top).reshape(self.xx.shape)
            self.meshes_.append(
                axis.pcolormesh(self.xx, self.yy, surface, vmin=0, vmax=top, cmap="cividis")
            )
            self._draw_points(axis)
            axis.set(title=kind.capitalize(), xlabel=plain(self.names[0]))
        axes[0].set_ylabel(plain(self.names[1]))
        if self.points is not None and self.labels is not None:
            axes[0].legend(loc="upper left", fontsize="small", markerscale=1.4)
        self.ax_, self.figure_ = axes, axes[0].figure
        self.figure_.colorbar(self.meshes_[0], ax=list(axes), label="Uncertainty")
        return self

    def _draw_points(self, axis: Any) -> None:
        if self.points is None:
            return
        labels = np.zeros(len(self.points)) if self.labels is None else np.asarray(self.labels)
        looks = zip(cycle("o^sDvP*"), cycle(["white", "#D55E00", "#56B4E9"]))
        for label, (marker, colour) in zip(np.unique(labels), looks, strict=False):
            style = {"marker": marker, "c": colour, "s": 12, "edgecolors": "k", "linewidths": 0.3}
            # A legend drops labels that start with an underscore.
            axis.scatter(*self.points[labels == label].T, label=f" {plain(label)}", **style)


def _typical_rows(schema: Schema, cells: Cells) -> np.ndarray:
    """Return, for each column, a row that holds its median, commonest level or a middling text."""
    rows = np.zeros(schema.n_columns, dtype=np.intp)
    for position, numbers in zip(schema.numeric, cells.numbers.T, strict=True):
        rows[position] = np.argsort(numbers)[np.count_nonzero(~np.isnan(numbers)) // 2]
    for position, codes in zip(schema.categorical, cells.codes.T, strict=True):
        commonest = np.bincount(codes[codes >= 0], minlength=1).argmax()
        rows[position] = np.argmax(codes == commonest)
    for position, texts in zip(schema.text, cells.texts, strict=True):
        rows[position] = np.argsort([len(text) for text in texts])[len(texts) // 2]
    return rows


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
    def from_estimator(
        cls, estimator: Estimator, X: Table, y: ArrayLike, *, ax: Any = None
    ) -> Self:
        """Plot held-out rows `X` with labels `y`. A rejector brings its own decisions.

        Its region is shaded only if one threshold holds for all labels and segments.
        """
        last, X = last_step_and_features(estimator, X)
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
