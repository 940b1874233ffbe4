"""One row's second-order distribution."""

from typing import Any, Self, cast

import numpy as np
from scipy import stats

from sklearn_wuq._fitting._nesting import reach
from sklearn_wuq._tables._rows import take_rows
from sklearn_wuq.distributions import Dirichlet, Distribution, Empirical
from sklearn_wuq.estimators._functions import predict_distribution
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
        estimator: Any,
        X: Any,
        *,
        row: int = 0,
        prior: bool = False,
        level: float = 0.95,
        ax: Any = None,
    ) -> Self:
        """Plot a fitted model's belief about the row of `X` at position `row`.

        `prior=True` adds the prior of a model that has `predict_prior_distribution`.
        """
        last, features = reach(estimator, take_rows(X, np.array([row])))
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
