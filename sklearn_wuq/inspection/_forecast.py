"""Extrapolation of a model's learning curve by a power law, to forecast its error with more rows.

Today's expected error is the mean total uncertainty. More rows can remove only the part of it above
the mean aleatoric uncertainty, which is the floor. That gap shrinks as a power of the number of
rows, so with m times as many,

    error = floor + (total - floor) * m^-exponent.

The exponent comes from the model's `audit_.curve`. A model that keeps its own labels also keeps the
errors of its form, and the curve then raises the floor. The interval is log-normal.
"""

import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from sklearn_wuq._utils.containers import count_rows
from sklearn_wuq._utils.hidden_columns import with_columns_hidden
from sklearn_wuq._utils.nesting import last_step, last_step_and_features, wrappers
from sklearn_wuq._utils.printing import (
    ALL_LABEL,
    Section,
    format_rate,
    format_segment,
    format_share,
    long_table_section,
    printable,
)
from sklearn_wuq._utils.sampling import REPORT_CONFIDENCE
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.inspection._inputs import named_columns, novelty_of, segments_of
from sklearn_wuq.measures import Wasserstein

if TYPE_CHECKING:
    import pandas as pd

# Today's error is known to this multiple of the binomial standard error of the audit's labels. This
# and the next set the width of the intervals; see `_error_interval`.
TODAY_DEVIATION = 1.3
# The forecast fall of the error's logarithm has a standard deviation of this share of itself.
FALL_DEVIATION = 0.5
# The advice says that more rows would help if they remove the first share of the error, and that
# they would help a little if they remove the second.
LARGE_GAIN, SMALL_GAIN = 0.25, 0.1
# A row is unfamiliar if it is beyond all the audit's held-out rows. Fewer of those are counted as
# this many, so that at most about one ordinary row in a hundred is called unfamiliar.
MIN_REFERENCE_ROWS = 99
# The advice is to label unfamiliar rows if they are more than this share.
MANY_UNFAMILIAR = 0.05


@printable()
@dataclass
class LearningForecast:
    """A forecast of a model's error rate with more training rows.

    :func:`learning_forecast` returns it. It prints as a table, with advice. Under a measure with
    costs or an order, each error is a mean cost.

    Parameters
    ----------
    factors : ndarray of shape (n_factors,)
        Multiples of today's training rows.
    error : ndarray of shape (n_factors,)
        The error rate to expect with each of the factors.
    error_interval : ndarray of shape (n_factors, 2)
        A 90% interval for the error rate that the larger model would have on the given rows.
    floor : float
        The error rate that no number of rows would take this model below.
    error_now : float
        The error rate to expect today.
    n_rows : int
        The number of rows that were asked about.
    unfamiliar : float
        The share of those that are unlike the training rows. They are expected to gain nothing.
    curve : object
        The measured learning curve: the model's `audit_.curve`.
    costs : ndarray of shape (n_classes, n_classes) or None
        The costs of the measure, if it has any.
    segments : dict, default={}
        A forecast of its own for each segment of `by`.
    """

    factors: np.ndarray
    error: np.ndarray
    error_interval: np.ndarray
    floor: float
    error_now: float
    n_rows: int
    unfamiliar: float
    curve: Any
    costs: np.ndarray | None
    segments: dict[Any, "LearningForecast"] = field(default_factory=dict)

    @property
    def quantity(self) -> str:
        """What the figures are: "error" or "mean cost"."""
        return "error" if self.costs is None else "mean cost"

    @property
    def advice(self) -> str:
        """One sentence on whether the largest of the factors would be worth it."""
        factor, later = self.factors.max(), self.error.min()
        change = (
            f"{factor:g} times as many should take the {self.quantity} from "
            f"{_format_error(self, self.error_now)} to {_format_error(self, later)}"
        )
        if self.unfamiliar > MANY_UNFAMILIAR:
            return (
                f"{self.unfamiliar:.0%} of these rows are unlike the training rows, so label some "
                f"of them: more of the same will not reach them, and {change}."
            )
        if later < (1 - LARGE_GAIN) * self.error_now:
            return f"More rows would help: {change}."
        verdict = "help a little" if later < (1 - SMALL_GAIN) * self.error_now else "hardly help"
        return (
            f"More rows would {verdict}: {change}; going below {_format_error(self, self.floor)} "
            "needs better features or another model."
        )

    def to_frame(self) -> "pd.DataFrame":
        """Return the forecast as a data frame. Needs pandas.

        Returns
        -------
        pandas.DataFrame
            A row for each segment and factor. The segment "(all)", of all rows, comes first.
        """
        import pandas as pd

        lines = [
            {
                "segment": name,
                "rows": each.n_rows,
                "factor": factor,
                "training_rows": round(factor * self.curve.n_rows),
                "error": error,
                "error_low": low,
                "error_high": high,
                "error_now": each.error_now,
                "floor": each.floor,
                "unfamiliar": each.unfamiliar,
            }
            for name, each in [(ALL_LABEL, self), *self.segments.items()]
            for factor, error, (low, high) in zip(
                each.factors, each.error, each.error_interval, strict=True
            )
        ]
        return pd.DataFrame(lines)

    def _page(self) -> list[Section]:
        """Return the sections to print: the advice, the error at each size, and the segments."""
        n_rows = self.curve.n_rows
        sizes = [f"{round(factor * n_rows):,} ({factor:g}x)" for factor in self.factors]
        row_names = [f"{n_rows:,} (today)", *sizes, "unlimited rows (floor)"]
        header = ["training rows", f"{self.quantity} ({REPORT_CONFIDENCE:.0%} interval)"]
        table = [header, *zip(row_names, _error_cells(self), strict=True)]
        note = (
            f"The intervals include the uncertainty of today's {self.quantity}: a high upper end "
            "does not mean that more rows could raise it."
        )
        page: list[Section] = [(self.advice, table), (note, [])]
        if self.segments:
            header = ["segment", "rows", "today", *(f"{m:g}x" for m in self.factors), "floor"]
            lines = (
                [format_segment(name), f"{each.n_rows:,}", *_error_cells(each)]
                for name, each in self.segments.items()
            )
            page += long_table_section("By segment", header, lines, len(self.segments))
        return page


def learning_forecast(
    model: Estimator, X: Table, *, factors: ArrayLike = (2, 5, 10), by: Any = None
) -> LearningForecast:
    """Forecast a model's error rate with more training rows, from its learning curve.

    The error falls as a power of the number of rows, from the mean total uncertainty towards a
    floor. The function fits nothing and needs no labels: `UncertaintyClassifier.fit` has measured
    the learning curve.

    The forecast is for the same kind of model with the same settings, trained on more rows like its
    own. A linear model on a curved problem is not promised what only another model could reach.

    Parameters
    ----------
    model : fitted estimator
        An :class:`~sklearn_wuq.UncertaintyClassifier`, inside any nesting of pipelines, searches,
        frozen estimators and rejectors. The forecast is for all rows, before any rejection and
        without stakes. A frozen model must have been given its training rows.
    X : array-like, frame, sparse matrix or list of texts
        Rows like those that the model will be used on, and not its training rows.
    factors : sequence of float, default=(2, 5, 10)
        Multiples of today's training rows, each at least 1.
    by : str, int, list of them, callable or array-like, default=None
        Each row's segment: columns of X by name or position, a function of X, or the values.

    Returns
    -------
    LearningForecast
        `factors`, and for each an `error` and an `error_interval`; the `floor`; `to_frame()`.

    See Also
    --------
    sklearn_wuq.plot.LearningForecastDisplay : Draw the curve, the forecast and the floor.
    select_to_label : Choose which rows to label.
    sklearn.model_selection.learning_curve : Measure the curve up to today's size, by refitting.

    Examples
    --------
    Handwritten digits have next to no noise, so more of them help:

    >>> from sklearn.datasets import load_digits
    >>> from sklearn.model_selection import train_test_split
    >>> from sklearn_wuq import UncertaintyClassifier
    >>> from sklearn_wuq.inspection import learning_forecast
    >>> X, y = load_digits(return_X_y=True)
    >>> X, X_new, y, _ = train_test_split(X, y, train_size=300, random_state=0)
    >>> forecast = learning_forecast(UncertaintyClassifier(random_state=0).fit(X, y), X_new)
    >>> forecast.advice.split(":")[0]
    'More rows would help'
    """
    multiples = _checked_factors(factors)
    audit = _audit_with_curve(model)
    n_rows = count_rows(X)
    if not n_rows:
        raise ValueError("X has no rows. Give rows like those that the model will be used on.")
    if by_columns := named_columns(by, n_rows):
        model = with_columns_hidden(model, X, by_columns)
    by_row, costs = _expected_losses(model, X, audit.n_rows)

    def forecast(means: np.ndarray, n_asked: int) -> LearningForecast:
        # A segment is taken to have the same share of the audit's labels as of these rows.
        n_labels = min(audit.n_rows, audit.n_effective) * n_asked / n_rows
        return _extrapolate(audit.curve, multiples, means, costs, n_labels, n_asked)

    overall = forecast(by_row.mean(axis=1), n_rows)
    if by is not None:
        names, segment = segments_of(X, by)
        sizes = np.bincount(segment)
        means = np.transpose([np.bincount(segment, values) / sizes for values in by_row])
        overall.segments = dict(zip(names, map(forecast, means, sizes.tolist()), strict=True))
    return overall


def _checked_factors(factors: ArrayLike) -> np.ndarray:
    """Return the factors as an array of their own, if all are finite numbers of at least 1."""
    values = np.atleast_1d(factors)
    is_numbers = values.ndim == 1 and values.size and values.dtype.kind in "iuf"
    if not (is_numbers and np.isfinite(values).all() and values.min() >= 1):
        raise ValueError(
            "factors must be multiples of today's training rows, each finite and at least 1, such "
            f"as (2, 5, 10); got {factors!r}."
        )
    return values.copy()


def _audit_with_curve(model: Estimator) -> Any:
    """Return the model's `audit_`, or refuse a model whose learning curve is unknown."""
    audits = [each.audit_ for each in wrappers(model) if getattr(each, "audit_", None) is not None]
    if not audits:
        raise ValueError(
            f"This {type(last_step(model)).__name__} has no learning curve. Pass a fitted "
            "UncertaintyClassifier(model) with smoothing='auto', which measures one."
        )
    for audit in audits:
        if getattr(audit, "curve", None) is not None:
            return audit
    remedy = getattr(audits[-1], "remedy", "") or "Fit it again."
    raise ValueError(f"This model's learning curve was not measured. {remedy}")


def _expected_losses(
    model: Estimator, X: Table, n_held_out: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a (3, row) array of the rows' losses, and the measure's cost matrix if it has one.

    The array holds each row's expected loss today, the part of it that more rows would leave, and
    whether the row is unfamiliar. The first two are its TU and AU, but an unfamiliar row gains
    nothing, and keeps all of its TU. That is a row beyond all the `n_held_out` rows of the audit,
    which more of the same are unlikely to reach. A row that is merely among the rarest is not: for
    an accurate model, those are the ordinary rows at the decision boundary.
    """
    # Look inside any rejectors.
    last, features = last_step_and_features(model, X)
    while hasattr(last, "decide"):
        last, features = last_step_and_features(last.estimator_, features)

    # TU and AU are expected losses only under the Wasserstein measure, when it is not normalised.
    # So a shallow copy of the model gets that measure, with the model's own costs or order.
    measure = last.measure
    last = copy.copy(last)
    if isinstance(measure, Wasserstein):
        last.measure = Wasserstein(cost=measure.cost, order=measure.order)
    else:
        last.measure = Wasserstein()

    total, aleatoric, _ = last.assess(features, ("aleatoric",)).uncertainty
    novelty, is_novelty_score = novelty_of(last, features)
    is_unfamiliar = is_novelty_score & (novelty > 1 - 1 / (max(n_held_out, MIN_REFERENCE_ROWS) + 1))
    by_row = np.array([total, np.where(is_unfamiliar, total, aleatoric), is_unfamiliar])
    return by_row, last.measure.costs(last.classes_)


def _extrapolate(
    curve: Any,
    factors: np.ndarray,
    means: np.ndarray,
    costs: np.ndarray | None,
    n_labels: float,
    n_asked: int,
) -> LearningForecast:
    """Apply the power law to some rows.

    `means` are the three means of `_expected_losses` over those `n_asked` rows. The audit had about
    `n_labels` labelled rows like them.
    """
    total, irreducible, unfamiliar = means.tolist()
    # A model that keeps its own labels can lose only a share of its errors. That does not hold
    # under costs, where the labels follow the audit's probabilities.
    most_share = curve.reducible_share if costs is None else 1
    reducible = np.clip(total - irreducible, 0, most_share * total)
    error = total - reducible * (1 - factors.astype(float) ** -curve.exponent)
    worst = 1.0 if costs is None else costs.max()
    return LearningForecast(
        factors=factors,
        error=error,
        error_interval=_error_interval(total, error, worst, n_labels, n_asked),
        floor=float(total - reducible),
        error_now=total,
        n_rows=n_asked,
        unfamiliar=unfamiliar,
        curve=curve,
        costs=costs,
    )


def _error_interval(
    error_now: float, error: np.ndarray, worst: float, n_labels: float, n_asked: int
) -> np.ndarray:
    """Return a log-normal interval around each forecast error, with shape (factor, 2).

    The variance of the logarithm has three parts: that of the fall from today's error, that of
    today's error, and the binomial noise of the rows that are asked about. `worst` is the largest
    loss that a row can have. One such loss is added to each mean, so that a mean of 0 has a finite
    logarithm.
    """

    def relative_variance(mean: Any, n: float) -> Any:
        """Return the variance of a mean of n losses over its square: that of its logarithm."""
        return (mean * np.maximum(worst - mean, 0) / n + (worst / n) ** 2) / (mean + worst / n) ** 2

    one_loss = worst / n_asked
    variance = (FALL_DEVIATION * np.log((error_now + one_loss) / (error + one_loss))) ** 2
    variance += TODAY_DEVIATION**2 * relative_variance(error_now, n_labels)
    variance += relative_variance(error, n_asked)
    half_width = ndtri((1 + REPORT_CONFIDENCE) / 2) * np.sqrt(variance)
    ends = (error + one_loss)[:, None] * np.exp(np.outer(half_width, [-1, 1])) - one_loss
    return np.asarray(ends.clip(0, worst))


def _error_cells(forecast: LearningForecast) -> list[str]:
    """Return as text today's error, each later one with its interval, and the floor."""
    as_text = format_rate if forecast.costs is None else "{:.3g} ({:.3g} to {:.3g})".format
    later = [as_text(*cells) for cells in np.c_[forecast.error, forecast.error_interval]]
    today = _format_error(forecast, forecast.error_now)
    return [today, *later, _format_error(forecast, forecast.floor)]


def _format_error(forecast: LearningForecast, error: float) -> str:
    """Return an error rate as a percentage, or a mean cost with three digits."""
    return format_share(error) if forecast.costs is None else f"{error:.3g}"
