"""Our methods, reached through pipelines, searches and frozen estimators.

Accepting a plain classifier wherever a model with uncertainty is needed.

Uncertainty of each row from a model that never saw it.
"""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
from sklearn.multioutput import MultiOutputClassifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from sklearn_wuq._calibration.training_rows import was_trained_on
from sklearn_wuq._estimators.base import DistributionClassifier
from sklearn_wuq._estimators.classifier import UncertaintyClassifier
from sklearn_wuq._estimators.samples import votes_for
from sklearn_wuq._members.generic import own_distribution
from sklearn_wuq._members.labels import own_labels
from sklearn_wuq._utils.blocks import BATCH_VALUES, map_blocks
from sklearn_wuq._utils.cloning import set_seeds, unfitted_copy, with_last_step
from sklearn_wuq._utils.labels import check_labels
from sklearn_wuq._utils.nesting import (
    classes_of,
    contains_frozen,
    gives_uncertainty,
    is_frozen,
    is_search,
    last_step,
    last_step_and_features,
    last_step_with_method,
    layers,
)
from sklearn_wuq._utils.splitting import Sample, Split, out_of_fold
from sklearn_wuq._utils.typing import Estimator, Labels, Seed, Table
from sklearn_wuq.distributions import Distribution
from sklearn_wuq.measures._base import KINDS, Uncertainty
from sklearn_wuq.measures._quantify import Assessment, MeasureLike, assessment, quantify


def predict_uncertainty(model: Estimator, X: Table) -> Any:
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
    last, features = last_step_and_features(model, X)
    if isinstance(last, MultiOutputClassifier):
        check_is_fitted(last)
        return [predict_uncertainty(each, features) for each in last.estimators_]
    if not hasattr(last, "predict_uncertainty"):
        return assess(last, features).uncertainty
    return Uncertainty(*last.predict_uncertainty(features))


def predict_distribution(model: Estimator, X: Table) -> Distribution:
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
    return own_distribution(*last_step_with_method(model, X, "predict_distribution"))


def novelty_score(model: Estimator, X: Table) -> np.ndarray:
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
    last, features = last_step_with_method(model, X, "novelty_score")
    return np.asarray(last.novelty_score(features))


def assess(model: Estimator, X: Table, kinds: Collection[str] = KINDS) -> Assessment:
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
    last, features = last_step_with_method(model, X, "predict_distribution")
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


def has_seen(model: Estimator, X: Table, y: Labels, *, random_state: Seed = 0) -> bool | None:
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
    return was_trained_on(model, X, check_labels(X, y), check_random_state(random_state))


def with_uncertainty(
    estimator: Estimator, measure: MeasureLike | None = None, seen: bool | str = "auto"
) -> Any:
    """Return a model that gives uncertainty under the measure wanted, wrapped only if need be."""
    if estimator is None or not gives_uncertainty(estimator):
        measure = "wasserstein" if measure is None else measure
        return UncertaintyClassifier(estimator, measure=measure, seen=seen)
    if measure is None:
        return estimator
    # A frozen model is never changed, and a search may choose a measure of its own.
    is_settled = is_frozen(estimator) or any(map(is_search, layers(estimator)))
    if isinstance(last_step(estimator), DistributionClassifier) and not is_settled:
        return with_last_step(
            unfitted_copy(estimator), lambda last: last.set_params(measure=measure)
        )
    return UncertaintyClassifier(
        estimator, measure=measure, smoothing=None, novelty=None, seen=seen
    )


def ready_to_fit(
    estimator: Estimator, measure: MeasureLike | None, random_state: Seed, seen: bool | str = "auto"
) -> Any:
    """Return an unfitted, seeded copy of `with_uncertainty(estimator)`."""
    model = unfitted_copy(with_uncertainty(estimator, measure, seen))
    return model if random_state is None else set_seeds(model, check_random_state(random_state))


def cross_val_uncertainty(
    estimator: Estimator,
    X: Table,
    y: Labels = None,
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
    model: Estimator,
    sample: Sample,
    folds: list[Split],
    n_jobs: int | None,
    classes: np.ndarray | None = None,
    with_novelty: bool = False,
) -> np.ndarray:
    """Return `uncertainty_columns` out of fold."""
    return out_of_fold(partial(_assess_fold, classes, with_novelty), model, sample, folds, n_jobs)


def uncertainty_columns(
    model: Estimator, X: Table, classes: np.ndarray | None, with_novelty: bool
) -> np.ndarray:
    """Return the three kinds, then on request the novelty score and each class's probability."""
    found, known = assess(model, X), classes_of(model)
    novelty = [novelty_score(model, X)] if with_novelty else []
    proba = [] if classes is None else [found.proba @ (known[:, None] == classes)]
    return np.column_stack([*found.uncertainty, *novelty, *proba])


def _assess_fold(
    classes: np.ndarray | None, with_novelty: bool, model: Estimator, X: Table, y: np.ndarray
) -> np.ndarray:
    if contains_frozen(model) and _has_seen(model, X, y):
        raise ValueError(
            "These include rows that the frozen model was trained on, where it looks better than "
            "it is. Give held-out rows only, or pass the model unfrozen."
        )
    return uncertainty_columns(model, X, classes, with_novelty)


def _has_seen(model: Estimator, X: Table, y: np.ndarray) -> bool:
    """A wrapper around the frozen model has just found that out, or was told."""
    wrapper = last_step(model)
    if not is_frozen(model) and hasattr(wrapper, "seen_"):
        return bool(wrapper.seen_)
    return bool(has_seen(model, X, y))
