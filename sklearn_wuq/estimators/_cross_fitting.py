"""Uncertainty of each row from a model that never saw it."""

import warnings
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from sklearn_wuq._fitting._cloning import unfitted_copy
from sklearn_wuq._fitting._nesting import is_frozen, last_step
from sklearn_wuq._fitting._splitting import Sample, Split
from sklearn_wuq._held_out._seen import has_seen, is_prefitted
from sklearn_wuq.estimators._functions import assess
from sklearn_wuq.estimators._wrapping import with_uncertainty
from sklearn_wuq.measures._assessment import Assessment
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
    return cross_fit(model, sample, sample.folds(cv), n_jobs).uncertainty


def cross_fit(
    model: Any,
    sample: Sample,
    folds: list[Split],
    n_jobs: int | None,
    classes: np.ndarray | None = None,
) -> Assessment:
    """Assess each fold with a copy fitted on the rest. Probabilities follow `classes`.

    A row's numbers are the mean over the folds that test it, and its label is from the last of
    them. If none does, its numbers are NaN and its label means nothing.
    """
    if not any(len(test) for _, test in folds):
        raise ValueError("cv tests no rows. Give a number of folds, or a splitter such as KFold.")
    with warnings.catch_warnings(record=True) as caught:
        results = Parallel(n_jobs=n_jobs)(
            delayed(_assess_fold)(model, sample, train, test, classes) for train, test in folds
        )
    for each in {str(each.message): each for each in caught}.values():  # Every fold says the same.
        warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    every_row = np.arange(len(sample.y))
    tested = np.concatenate([every_row[test] for _, test in folds])
    said, *numbers = (np.concatenate(pieces) for pieces in zip(*results, strict=True))
    labels, values = np.full(len(every_row), said[0], said.dtype), np.column_stack(numbers)
    labels[tested], sums = said, np.zeros((len(every_row), values.shape[1]))
    np.add.at(sums, tested, values)
    with np.errstate(invalid="ignore"):
        means = sums / np.bincount(tested, minlength=len(every_row))[:, None]
    doubt, *parts = means[:, -4:].T.copy()
    return Assessment(labels, means[:, :-4], Uncertainty(*parts), doubt)


def _assess_fold(
    model: Any, sample: Sample, train: np.ndarray, test: np.ndarray, classes: np.ndarray | None
) -> tuple[np.ndarray, ...]:
    model = sample.fit(unfitted_copy(model), train)
    X = sample.take(test, train)
    if is_prefitted(model) and _has_seen(model, X, sample.y[test], sample.rng):
        raise ValueError(
            "These include rows that the frozen model was trained on, where it looks better than "
            "it is. Give held-out rows only, or pass the model unfrozen."
        )
    labels, proba, uncertainty, doubt = assess(model, X)
    known = np.asarray(last_step(model).classes_)
    return (
        labels,
        proba[:, :0] if classes is None else proba @ (known[:, None] == classes),
        doubt,
        *uncertainty,
    )


def _has_seen(model: Any, X: Any, y: np.ndarray, rng: np.random.RandomState) -> bool:
    """A wrapper around the frozen model has just found that out, or was told."""
    wrapper = last_step(model)
    if not is_frozen(model) and hasattr(wrapper, "seen_"):
        return bool(wrapper.seen_)
    return has_seen(model, X, y, rng)
