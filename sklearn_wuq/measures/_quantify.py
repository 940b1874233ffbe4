"""Applying a measure to a distribution, and choosing the label that goes with it.

`quantify` takes a measure as a name, as a `Measure` or as the user's own function.
`build_assessment` adds each row's label. That is the Bayes decision, which has the least expected
cost under the measure, unless a wrapped model's own label is kept.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from sklearn_wuq._utils.labels import probability_shortfall
from sklearn_wuq.distributions import Distribution, Empirical
from sklearn_wuq.measures._alternatives import Entropy, PairwiseEntropy, Variance, ZeroOne
from sklearn_wuq.measures._base import KINDS, BoundMeasure, Measure, Uncertainty
from sklearn_wuq.measures._wasserstein import Wasserstein

#: What a `measure` argument may be: a name in `MEASURES`, a `Measure`, or the user's own function.
MeasureLike = str | Callable[[Distribution], Uncertainty]

# The built-in measures, by the names that users give.
MEASURES: dict[str, type[Measure]] = {
    "wasserstein": Wasserstein,
    "entropy": Entropy,
    "pairwise_entropy": PairwiseEntropy,
    "variance": Variance,
    "zero_one": ZeroOne,
}


class Assessment(NamedTuple):
    """The labels, probabilities and uncertainty of some rows, from one pass through a model.

    Attributes
    ----------
    labels : ndarray of shape (n_samples,)
        What `predict` returns, before any rejection.
    proba : ndarray of shape (n_samples, n_classes)
        What `predict_proba` returns.
    uncertainty : Uncertainty
        What `predict_uncertainty` returns.
    doubt : ndarray of shape (n_samples,)
        The score by which to distrust each label. Under the default measure it is the total
        uncertainty: the chance that the label is wrong or, with costs, its expected cost. Other
        measures, such as entropy, ignore which label is given. Under those it is the total too,
        except where the label is not the likeliest class: such a row ranks above one at even odds.

    See Also
    --------
    assess : Return the assessment of a fitted model.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_wuq import BayesianLogisticRegression, assess
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BayesianLogisticRegression(random_state=0).fit(X, y)
    >>> labels, proba, uncertainty, doubt = assess(model, X[:2])
    >>> labels.tolist(), proba.shape, doubt.shape
    ([0, 0], (2, 3), (2,))
    """

    labels: np.ndarray
    proba: np.ndarray
    uncertainty: Uncertainty
    doubt: np.ndarray

    def ranking(self, kind: str) -> np.ndarray:
        """Return the score by which to reject rows for one kind of uncertainty.

        Parameters
        ----------
        kind : {"total", "aleatoric", "epistemic"}
            The kind of uncertainty.

        Returns
        -------
        ndarray of shape (n_samples,)
            `doubt` for "total", and otherwise that part of `uncertainty`. Rows with higher scores
            are rejected first.
        """
        return self.doubt if kind == "total" else getattr(self.uncertainty, kind)


def quantify(distribution: Distribution, measure: MeasureLike = "wasserstein") -> Uncertainty:
    """Return the total, aleatoric and epistemic uncertainty of each row.

    Parameters
    ----------
    distribution : Empirical or Dirichlet
        A second-order distribution for each row.
    measure : str or callable, default="wasserstein"
        One of "wasserstein", "entropy", "pairwise_entropy", "variance" and "zero_one", an
        object from :mod:`sklearn_wuq.measures`, or a function from a distribution to an
        :class:`Uncertainty`.

    Returns
    -------
    Uncertainty
        Three arrays of shape (n_samples,).

    See Also
    --------
    predict_uncertainty : The uncertainty of a fitted model's predictions.
    sklearn_wuq.measures.Wasserstein : The default measure, and its options.

    References
    ----------
    Y. Sale, V. Bengs, M. Caprio and E. Hüllermeier, "Second-Order Uncertainty Quantification:
    A Distance-Based Approach", 2024.

    Examples
    --------
    Both rows are a toss-up: the first because the members agree that it is, the second
    because they contradict each other.

    >>> from sklearn_wuq import Empirical, quantify
    >>> quantify(Empirical([[[0.5, 0.5], [0.5, 0.5]], [[1, 0], [0, 1]]])).to_frame()
       total  aleatoric  epistemic
    0    0.5        0.5        0.0
    1    0.5        0.0        0.5
    """
    resolved = resolve_measure(measure)
    if isinstance(resolved, Measure):
        return resolved(distribution)
    return _call_user_measure(resolved, distribution)


def resolve_measure(measure: Any) -> Callable[[Distribution], Uncertainty]:
    """Return the callable that a `measure` argument stands for."""
    if isinstance(measure, str) and measure in MEASURES:
        return MEASURES[measure]()
    if isinstance(measure, type) or not callable(measure):
        raise ValueError(
            f"measure must be one of {list(MEASURES)}, an instance such as Wasserstein(), or "
            f"a function from a distribution to an Uncertainty; got {measure!r}."
        )
    return measure


def _call_user_measure(
    measure: Callable[[Distribution], Any], distribution: Distribution
) -> Uncertainty:
    """Call the user's own measure, and refuse a result that is not three numbers for each row."""
    result = measure(distribution)
    parts = [np.asarray(part, float) for part in result] if isinstance(result, Sequence) else []
    if [part.shape for part in parts] != [(len(distribution),)] * 3 or np.isnan(parts).any():
        raise ValueError(
            f"The measure {measure!r} must return Uncertainty(total, aleatoric, epistemic), "
            "each with one number per row and no NaN."
        )
    return Uncertainty(*parts)


def bind_measure(
    measure: MeasureLike, classes: np.ndarray, kinds: Collection[str] = KINDS
) -> BoundMeasure:
    """Check a measure against the labels, and return it as a function of one block.

    The parts that are not among `kinds` may come back as NaN. The total is always there.
    """
    resolved = resolve_measure(measure)
    if isinstance(resolved, Measure):
        return resolved._bind(classes, kinds)
    return lambda block: _call_user_measure(resolved, block)


def build_assessment(
    measure: MeasureLike,
    classes: np.ndarray,
    proba: np.ndarray,
    uncertainty: Uncertainty,
    chosen: np.ndarray | None,
) -> Assessment:
    """Label the rows, and return the labels with their probabilities, uncertainty and doubt.

    `chosen` holds the positions of a model's own labels, if those are kept. With None, each row
    gets the label of least expected cost. A kept label is disputed where another class is likelier,
    and is then wrong more often than the measure of the distribution alone would say.
    """
    if chosen is None:
        labels = classes[cheapest_labels(proba, label_costs(measure, classes))]
        return Assessment(labels, proba, uncertainty, uncertainty.total)
    shortfall = probability_shortfall(proba, chosen)
    disputed = shortfall > 0
    resolved = resolve_measure(measure)
    error_cost = resolved._error_cost(classes) if isinstance(resolved, Measure) else None
    doubt = uncertainty.total
    if error_cost is not None:
        # TU is the expected loss of the likeliest label, and becomes that of the label given.
        doubt = uncertainty.total + error_cost * shortfall
        uncertainty = uncertainty._replace(total=doubt)
    elif disputed.any():
        # Any other TU stays as it is, and disputed rows rank above a row at even odds.
        even = Empirical(np.full((1, 1, len(classes)), 1 / len(classes)), classes=classes)
        at_even_odds = quantify(even, measure).total
        doubt = np.where(disputed, np.maximum(doubt, at_even_odds) + shortfall, doubt)
    return Assessment(classes[chosen], proba, uncertainty, doubt)


def cheapest_labels(proba: np.ndarray, costs: np.ndarray | None) -> np.ndarray:
    """Return the position of each row's label of least expected cost: by default the likeliest."""
    if costs is None:
        return proba.argmax(axis=1)
    return np.einsum("rk,ky->ry", proba, costs).argmin(axis=1)


def label_costs(measure: MeasureLike, classes: np.ndarray) -> np.ndarray | None:
    """Return the measure's cost matrix as (truth, label), or None if it has no cost or order."""
    resolved = resolve_measure(measure)
    return resolved.costs(classes) if isinstance(resolved, Measure) else None
