"""Uncertainty of each row from a model that never saw it."""

from functools import partial
from typing import Any

import numpy as np

from sklearn_wuq._fitting._nesting import classes_of, contains_frozen, is_frozen, last_step
from sklearn_wuq._fitting._out_of_fold import out_of_fold
from sklearn_wuq._fitting._splitting import Sample, Split
from sklearn_wuq.estimators._functions import assess, has_seen, novelty_score
from sklearn_wuq.estimators._samples import votes_for
from sklearn_wuq.estimators._wrapping import with_uncertainty
from sklearn_wuq.measures._uncertainty import Uncertainty


def cross_val_uncertainty(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    votes: Any = None,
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
    y : array-like of shape (n_samples,), default=None
        The labels. A fold may lack a class.
    votes : frame or array of shape (n_samples, n_classes), default=None
        Counts of several labels for each row, in place of `y`; see `UncertaintyClassifier.fit`.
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
    if votes is not None:
        counts, classes = votes_for(model, X, y, votes)
        y, params["votes"] = classes[counts.argmax(axis=1)] if y is None else y, votes
    sample = Sample.checked(model, X, y, params, np.random.RandomState(0))
    return Uncertainty(*columns_out_of_fold(model, sample, sample.folds(cv), n_jobs).T.copy())


def columns_out_of_fold(
    model: Any,
    sample: Sample,
    folds: list[Split],
    n_jobs: int | None,
    classes: np.ndarray | None = None,
    with_novelty: bool = False,
) -> np.ndarray:
    """Return `uncertainty_columns` out of fold."""
    return out_of_fold(partial(_assess_fold, classes, with_novelty), model, sample, folds, n_jobs)


def uncertainty_columns(
    model: Any, X: Any, classes: np.ndarray | None, with_novelty: bool
) -> np.ndarray:
    """Return the three kinds, then on request the novelty score and each class's probability."""
    found, known = assess(model, X), classes_of(model)
    novelty = [novelty_score(model, X)] if with_novelty else []
    proba = [] if classes is None else [found.proba @ (known[:, None] == classes)]
    return np.column_stack([*found.uncertainty, *novelty, *proba])


def _assess_fold(
    classes: np.ndarray | None, with_novelty: bool, model: Any, X: Any, y: np.ndarray
) -> np.ndarray:
    if contains_frozen(model) and _has_seen(model, X, y):
        raise ValueError(
            "These include rows that the frozen model was trained on, where it looks better than "
            "it is. Give held-out rows only, or pass the model unfrozen."
        )
    return uncertainty_columns(model, X, classes, with_novelty)


def _has_seen(model: Any, X: Any, y: np.ndarray) -> bool:
    """A wrapper around the frozen model has just found that out, or was told."""
    wrapper = last_step(model)
    if not is_frozen(model) and hasattr(wrapper, "seen_"):
        return bool(wrapper.seen_)
    return bool(has_seen(model, X, y))
