"""Uncertainty of each row from a model that never saw it."""

from functools import partial
from typing import Any

import numpy as np

from sklearn_wuq._fitting._nesting import is_frozen, last_step
from sklearn_wuq._fitting._out_of_fold import out_of_fold
from sklearn_wuq._fitting._splitting import Sample, Split
from sklearn_wuq._held_out._seen import is_prefitted
from sklearn_wuq.estimators._functions import assess, has_seen
from sklearn_wuq.estimators._wrapping import with_uncertainty
from sklearn_wuq.measures._uncertainty import Uncertainty


def cross_val_uncertainty(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    params: dict[str, Any] | None = None,
) -> Uncertainty:
    """Return each row's out-of-fold uncertainty, in row order.

    Parameters
    ----------
    estimator : classifier
        A model with uncertainty, or a plain classifier, which is wrapped in
        :class:`UncertaintyClassifier`.
    X : array-like, frame, sparse matrix or list of texts
        Rows.
    y : array-like of shape (n_samples,)
        The labels. A fold may lack a class.
    groups : array-like of shape (n_samples,), default=None
        Rows of one group stay in one fold.
    cv : int, splitter or iterable of splits, default=None
        A number, 5 by default, gives stratified folds that honour `groups`. A row that several
        splits test gets their mean. One that none tests, such as the earliest rows under
        ``TimeSeriesSplit``, gets NaN.
    n_jobs : int, default=None
        Number of folds to fit at once.
    params : dict, default=None
        Parameters for `fit`, such as `sample_weight`.

    Returns
    -------
    Uncertainty
        Three arrays of shape (n_samples,).

    See Also
    --------
    UncertaintyTransformer : The same values as features in a pipeline.

    Examples
    --------
    Iris 0 to 49 are of the one species that is easy to tell apart:

    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_wuq import cross_val_uncertainty
    >>> total = cross_val_uncertainty(GaussianNB(), *load_iris(return_X_y=True)).total
    >>> print(total[:50].mean() < 0.03 < total[50:].mean())
    True
    """
    params = dict(params or {}) | ({} if groups is None else {"groups": groups})
    model = with_uncertainty(estimator)
    sample = Sample.checked(model, X, y, params, np.random.RandomState(0))
    return Uncertainty(*cross_fit(model, sample, sample.folds(cv), n_jobs).T.copy())


def cross_fit(
    model: Any,
    sample: Sample,
    folds: list[Split],
    n_jobs: int | None,
    classes: np.ndarray | None = None,
) -> np.ndarray:
    """Return out-of-fold columns: the three kinds, then the probability of each of `classes`."""
    return out_of_fold(partial(_assess_fold, classes), model, sample, folds, n_jobs)


def _assess_fold(classes: np.ndarray | None, model: Any, X: Any, y: np.ndarray) -> np.ndarray:
    if is_prefitted(model) and _has_seen(model, X, y):
        raise ValueError(
            "These include rows that the frozen model was trained on, where it looks better than "
            "it is. Give held-out rows only, or pass the model unfrozen."
        )
    found, known = assess(model, X), np.asarray(last_step(model).classes_)
    proba = [] if classes is None else [found.proba @ (known[:, None] == classes)]
    return np.column_stack([*found.uncertainty, *proba])


def _has_seen(model: Any, X: Any, y: np.ndarray) -> bool:
    """A wrapper around the frozen model has just found that out, or was told."""
    wrapper = last_step(model)
    if not is_frozen(model) and hasattr(wrapper, "seen_"):
        return bool(wrapper.seen_)
    return bool(has_seen(model, X, y))
