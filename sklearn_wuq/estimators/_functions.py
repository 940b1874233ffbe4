"""Our methods, reached through pipelines, searches and frozen estimators."""

from collections.abc import Collection
from typing import Any

import numpy as np
from sklearn.multioutput import MultiOutputClassifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from sklearn_wuq._fitting._blocks import BATCH_VALUES, map_blocks
from sklearn_wuq._fitting._nesting import reach
from sklearn_wuq._fitting._outputs import reach_method
from sklearn_wuq._held_out import _seen
from sklearn_wuq._labels._checks import check_labels
from sklearn_wuq.distributions import Distribution
from sklearn_wuq.measures._assessment import Assessment, assessment
from sklearn_wuq.measures._quantify import quantify
from sklearn_wuq.measures._uncertainty import KINDS, Uncertainty
from sklearn_wuq.sources._labels import own_labels
from sklearn_wuq.sources._own import own_distribution


def predict_uncertainty(model: Any, X: Any) -> Any:
    """Return each row's uncertainty from the model at the end of a pipeline or search.

    Parameters
    ----------
    model : fitted estimator
        An estimator with `predict_uncertainty` or `predict_distribution`, inside any nesting
        of pipelines, searches and frozen estimators.
    X : array-like, frame, sparse matrix or list of texts
        Rows, as `model.predict` takes them.

    Returns
    -------
    Uncertainty
        Three arrays of shape (n_samples,). A ``MultiOutputClassifier`` of such estimators gives a
        list, with one for each output.

    See Also
    --------
    predict_distribution : The belief that these numbers summarise.
    cross_val_uncertainty : The same for training rows, out of fold.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_wuq import UncertaintyClassifier, predict_uncertainty
    >>> X, y = load_iris(return_X_y=True)
    >>> pipeline = make_pipeline(StandardScaler(), UncertaintyClassifier(GaussianNB()))
    >>> predict_uncertainty(pipeline.fit(X, y), X).total.shape
    (150,)
    """
    last, features = reach(model, X)
    if isinstance(last, MultiOutputClassifier):
        check_is_fitted(last)
        return [predict_uncertainty(each, features) for each in last.estimators_]
    if not hasattr(last, "predict_uncertainty"):
        return assess(last, features).uncertainty
    return Uncertainty(*last.predict_uncertainty(features))


def predict_distribution(model: Any, X: Any) -> Distribution:
    """Return each row's distribution from the model at the end of a pipeline or search.

    Parameters
    ----------
    model : fitted estimator
        An estimator with `predict_distribution`, inside any nesting of pipelines, searches
        and frozen estimators.
    X : array-like, frame, sparse matrix or list of texts
        Rows, as `model.predict` takes them.

    Returns
    -------
    Empirical or Dirichlet
        One row per row of X.
    """
    return own_distribution(*reach_method(model, X, "predict_distribution"))


def novelty_score(model: Any, X: Any) -> np.ndarray:
    """Return the share of ordinary rows that look more familiar than each of these.

    Parameters
    ----------
    model : fitted estimator
        An estimator with `novelty_score`, inside any nesting of pipelines, searches and frozen
        estimators.
    X : array-like, frame, sparse matrix or list of texts
        Rows, as `model.predict` takes them.

    Returns
    -------
    ndarray of shape (n_samples,)
        From 0 to 1. About one ordinary row in a hundred scores above 0.99.
    """
    last, features = reach_method(model, X, "novelty_score")
    return np.asarray(last.novelty_score(features))


def assess(model: Any, X: Any, kinds: Collection[str] = KINDS) -> Assessment:
    """Return labels, probabilities and uncertainty from one pass through a pipeline or search.

    Parameters
    ----------
    model : fitted estimator
        An estimator with `predict_distribution`, inside any nesting of pipelines, searches
        and frozen estimators.
    X : array-like, frame, sparse matrix or list of texts
        Rows, as `model.predict` takes them.
    kinds : collection of str, default=("total", "aleatoric", "epistemic")
        The kinds of uncertainty that are needed. The total is always there; the others may be
        skipped and come back as NaN, which saves time.

    Returns
    -------
    Assessment
        A named tuple with `labels` (before any rejection), `proba`, `uncertainty` and `doubt`.
    """
    last, features = reach_method(model, X, "predict_distribution")
    if hasattr(last, "assess"):
        return last.assess(features, kinds)

    def batch(rows: Any) -> list[np.ndarray]:
        distribution = own_distribution(last, rows)
        proba = distribution.mean()
        has_measure = hasattr(last, "predict_uncertainty")
        parts = last.predict_uncertainty(rows) if has_measure else quantify(distribution)
        chosen = own_labels(last, rows) if hasattr(last, "predict") else None
        found = assessment("wasserstein", distribution.classes, proba, Uncertainty(*parts), chosen)
        return [found.labels, proba, found.doubt, *(parts if has_measure else found.uncertainty)]

    labels, proba, doubt, *parts = map_blocks(
        batch, features, values_per_row=1000, block_values=BATCH_VALUES
    )
    return Assessment(labels, proba, Uncertainty(*parts), doubt)


def has_seen(model: Any, X: Any, y: Any, *, random_state: Any = 0) -> bool | None:
    """Tell whether a fitted model was trained on some of these rows, as ``seen="auto"`` does.

    Parameters
    ----------
    model : fitted classifier
        Any classifier, inside any nesting of pipelines, searches and frozen estimators.
    X : array-like, frame, sparse matrix or list of texts
        Rows, as `model.predict` takes them.
    y : array-like of shape (n_samples,)
        Their labels.
    random_state : int, RandomState or None, default=0
        Seed of the test, for a model that keeps no record of its rows.

    Returns
    -------
    bool or None
        True if it was. False if it keeps a record of its rows, which lacks these, and shows no
        sign of them either. None means only that no sign was found, which does not prove them new.
    """
    return _seen.has_seen(model, X, check_labels(X, y), check_random_state(random_state))
