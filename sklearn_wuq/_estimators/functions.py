"""The public functions that take a model: predictions through pipelines, and cross-validated ones.

A `Pipeline`, a search or a `FrozenEstimator` does not pass on methods that scikit-learn does not
know, such as `predict_uncertainty`. The first four functions transform the rows and call the last
step themselves. `has_seen` is a test of membership in the training set. `cross_val_uncertainty`
gives out-of-fold values, as `cross_val_predict` does for labels.

The helpers at the end also serve the transformer and the rejector. They wrap a plain classifier in
an `UncertaintyClassifier` wherever a model with uncertainty is needed.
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
from sklearn_wuq._estimators.samples import vote_counts_and_classes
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
from sklearn_wuq.measures._quantify import Assessment, MeasureLike, build_assessment, quantify


def predict_uncertainty(model: Estimator, X: Table) -> Any:
    """Return each row's uncertainty from the model at the end of a pipeline or search.

    A pipeline has no `predict_uncertainty` method, even if its last step has one. This function
    passes the rows through the steps in front, and calls that method. A last step that has only
    `predict_distribution` is measured with the default measure.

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
        A named tuple of three arrays of shape (n_samples,): `total`, `aleatoric` and `epistemic`.
        A ``MultiOutputClassifier`` of such estimators gives a list, with one for each output.

    See Also
    --------
    predict_distribution : The second-order distribution that these numbers summarise.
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
        return [predict_uncertainty(output_model, features) for output_model in last.estimators_]
    if not hasattr(last, "predict_uncertainty"):
        return assess(last, features).uncertainty
    return Uncertainty(*last.predict_uncertainty(features))


def predict_distribution(model: Estimator, X: Table) -> Distribution:
    """Return each row's second-order distribution from the model at the end of a pipeline.

    The rows pass through the steps in front, and the last step's `predict_distribution` is called.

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
        For each row of X, a distribution over its class probabilities.

    See Also
    --------
    quantify : Summarise a distribution as total, aleatoric and epistemic uncertainty.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_wuq import UncertaintyClassifier, predict_distribution
    >>> X, y = load_iris(return_X_y=True)
    >>> pipeline = make_pipeline(StandardScaler(), UncertaintyClassifier(GaussianNB())).fit(X, y)
    >>> predict_distribution(pipeline, X).mean().shape
    (150, 3)
    """
    return own_distribution(*last_step_with_method(model, X, "predict_distribution"))


def novelty_score(model: Estimator, X: Table) -> np.ndarray:
    """Return how unfamiliar each row is to the model at the end of a pipeline or search.

    The score is the share of ordinary rows that look more familiar; see
    :meth:`UncertaintyClassifier.novelty_score`.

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
        Scores from 0 to 1. About one ordinary row in a hundred scores above 0.99.

    Examples
    --------
    A typical iris, and one unlike any:

    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_wuq import UncertaintyClassifier, novelty_score
    >>> X, y = load_iris(return_X_y=True)
    >>> pipeline = make_pipeline(StandardScaler(), UncertaintyClassifier(GaussianNB())).fit(X, y)
    >>> novelty_score(pipeline, [[5.0, 3.4, 1.5, 0.2], [30, 20, 25, 10]]) > 0.99
    array([False,  True])
    """
    last, features = last_step_with_method(model, X, "novelty_score")
    return np.asarray(last.novelty_score(features))


def assess(model: Estimator, X: Table, kinds: Collection[str] = KINDS) -> Assessment:
    """Return labels, probabilities and uncertainty from one pass through a pipeline or search.

    This is faster than calling `predict`, `predict_proba` and :func:`predict_uncertainty` in turn.
    A last step that has only `predict_distribution` is measured with the default measure.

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

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_wuq import UncertaintyClassifier, assess
    >>> X, y = load_iris(return_X_y=True)
    >>> pipeline = make_pipeline(StandardScaler(), UncertaintyClassifier(GaussianNB())).fit(X, y)
    >>> labels, proba, uncertainty, doubt = assess(pipeline, X[[0, 100]])
    >>> labels
    array([0, 2])
    """
    last, features = last_step_with_method(model, X, "predict_distribution")
    if hasattr(last, "assess"):
        return last.assess(features, kinds)

    # The last step is a user's own estimator. Its methods are used where it has them, and the rest
    # is derived from its distribution.
    def arrays_of(rows: Table) -> list[np.ndarray]:
        distribution = own_distribution(last, rows)
        proba = distribution.mean()
        has_measure = hasattr(last, "predict_uncertainty")
        uncertainty = last.predict_uncertainty(rows) if has_measure else quantify(distribution)
        chosen = own_labels(last, rows) if hasattr(last, "predict") else None
        result = build_assessment(
            "wasserstein", distribution.classes, proba, Uncertainty(*uncertainty), chosen
        )
        # `build_assessment` raises the total of a disputed label. A model's own total is left as it
        # is.
        reported = uncertainty if has_measure else result.uncertainty
        return [result.labels, proba, result.doubt, *reported]

    # The size of the model's distributions is unknown, so a row is taken for 1,000 values.
    labels, proba, doubt, *uncertainty = map_blocks(
        arrays_of, features, values_per_row=1000, block_values=BATCH_VALUES
    )
    return Assessment(labels, proba, Uncertainty(*uncertainty), doubt)


def has_seen(model: Estimator, X: Table, y: Labels, *, random_state: Seed = 0) -> bool | None:
    """Tell whether a fitted model was trained on some of these rows, as ``seen="auto"`` does.

    An :class:`UncertaintyClassifier` keeps hashes of the rows that it has learnt from, and the rows
    are looked up among those. If that finds nothing, or the model keeps no such record, a
    membership inference test asks whether the model does better on the rows than on made-up rows
    close by. That test can miss a model that does not overfit.

    Parameters
    ----------
    model : fitted classifier
        Any classifier, inside any nesting of pipelines, searches and frozen estimators.
    X : array-like, frame, sparse matrix or list of texts
        Rows, as `model.predict` takes them.
    y : array-like of shape (n_samples,)
        Their labels.
    random_state : int, RandomState or None, default=0
        Seed of the membership inference test.

    Returns
    -------
    bool or None
        True if the model was trained on some of the rows. False if it keeps a record of its rows
        that lacks these, and the test finds no sign of them either. None means only that no sign
        was found, which does not prove that the rows are new.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_wuq import UncertaintyClassifier, has_seen
    >>> X, y = make_classification(200, random_state=0)
    >>> model = UncertaintyClassifier(GaussianNB()).fit(X[:100], y[:100])
    >>> has_seen(model, X[:100], y[:100]), has_seen(model, X[100:], y[100:])
    (True, False)
    """
    return was_trained_on(model, X, check_labels(X, y), check_random_state(random_state))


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
    """Return cross-validated estimates of each row's uncertainty.

    A model is too sure of the rows that it was trained on. So, as in
    :func:`~sklearn.model_selection.cross_val_predict`, each row is assessed by a copy of the model
    that was fitted on the other folds. A frozen model is not refitted, only its audit is, and so it
    must be given rows that it was not trained on.

    Parameters
    ----------
    estimator : classifier
        A model with uncertainty, or a plain classifier, which is wrapped in
        :class:`UncertaintyClassifier`.
    X : array-like, frame, sparse matrix or list of texts
        The rows, in any form that the model accepts.
    y : array-like of shape (n_samples,), default=None
        The labels. A fold may lack a class.
    votes : frame or array of shape (n_samples, n_classes), default=None
        Counts of several labels for each row, in place of `y`; see `UncertaintyClassifier.fit`.
    groups : array-like of shape (n_samples,), default=None
        A group label for each row. The rows of one group stay in one fold.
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
        A named tuple of three arrays of shape (n_samples,), in the order of the rows: `total`,
        `aleatoric` and `epistemic`.

    See Also
    --------
    UncertaintyTransformer : The same values as features in a pipeline.

    Examples
    --------
    Rows 0 to 49 of the iris data are of the one species that is easy to tell apart:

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
        counts, classes = vote_counts_and_classes(model, X, y, votes)
        if y is None:  # The folds are stratified by each row's commonest label.
            y = classes[counts.argmax(axis=1)]
        params["votes"] = votes
    sample = Sample.checked(model, X, y, params, np.random.RandomState(0))
    columns = columns_out_of_fold(model, sample, sample.folds(cv), n_jobs)
    return Uncertainty(*columns.T.copy())


def with_uncertainty(
    estimator: Estimator, measure: MeasureLike | None = None, seen: bool | str = "auto"
) -> Estimator:
    """Return a model that gives uncertainty under `measure`, wrapping `estimator` only if need be.

    A `measure` of None keeps the estimator's own. An `estimator` of None stands for the default
    model. The result may be `estimator` itself, so copy it before fitting it.
    """
    # A plain classifier gets the default stages.
    if estimator is None or not gives_uncertainty(estimator):
        measure = "wasserstein" if measure is None else measure
        return UncertaintyClassifier(estimator, measure=measure, seen=seen)
    if measure is None:
        return estimator

    # The measure of one of this package's classifiers can be set on a copy, unless the classifier
    # is frozen, or is inside a search that may choose a measure of its own.
    is_fixed = is_frozen(estimator) or any(map(is_search, layers(estimator)))
    if isinstance(last_step(estimator), DistributionClassifier) and not is_fixed:
        return with_last_step(
            unfitted_copy(estimator), lambda last: last.set_params(measure=measure)
        )
    # A wrapper without stages passes the model's distribution on, and only measures it anew.
    return UncertaintyClassifier(
        estimator, measure=measure, smoothing=None, novelty=None, seen=seen
    )


def seeded_copy_with_uncertainty(
    estimator: Estimator, measure: MeasureLike | None, random_state: Seed, seen: bool | str = "auto"
) -> Estimator:
    """Return an unfitted copy of `with_uncertainty(estimator)`, seeded if a seed is given."""
    model = unfitted_copy(with_uncertainty(estimator, measure, seen))
    return model if random_state is None else set_seeds(model, check_random_state(random_state))


def columns_out_of_fold(
    model: Estimator,
    sample: Sample,
    folds: list[Split],
    n_jobs: int | None,
    classes: np.ndarray | None = None,
    with_novelty: bool = False,
) -> np.ndarray:
    """Return each row's `uncertainty_columns` from a copy of the model fitted on the other folds.

    A row that several folds test gets their mean, and a row that none tests gets NaN.
    """
    return out_of_fold(partial(_assess_fold, classes, with_novelty), model, sample, folds, n_jobs)


def _assess_fold(
    classes: np.ndarray | None, with_novelty: bool, model: Estimator, X: Table, y: np.ndarray
) -> np.ndarray:
    """Return `uncertainty_columns` for a fold's test rows, which must be new to a frozen model."""
    if contains_frozen(model) and _frozen_has_seen(model, X, y):
        raise ValueError(
            "These include rows that the frozen model was trained on, where it looks better than "
            "it is. Give held-out rows only, or pass the model unfrozen."
        )
    return uncertainty_columns(model, X, classes, with_novelty)


def _frozen_has_seen(model: Estimator, X: Table, y: np.ndarray) -> bool:
    """Tell whether the frozen model inside `model` was trained on these rows.

    An unfrozen wrapper around it has just been fitted on the other folds. What it found out there,
    or was told, is taken to hold for this fold too.
    """
    wrapper = last_step(model)
    if not is_frozen(model) and hasattr(wrapper, "seen_"):
        return bool(wrapper.seen_)
    return bool(has_seen(model, X, y))


def uncertainty_columns(
    model: Estimator, X: Table, classes: np.ndarray | None, with_novelty: bool
) -> np.ndarray:
    """Return a (row, column) array of a fitted model's total, aleatoric and epistemic uncertainty.

    The novelty score follows if `with_novelty` is set, and then a probability for each of `classes`
    unless that is None. A class that the model lacks, as a fold's copy may, has probability 0.
    """
    result = assess(model, X)
    model_classes = classes_of(model)
    novelty = [novelty_score(model, X)] if with_novelty else []
    proba = [] if classes is None else [result.proba @ (model_classes[:, None] == classes)]
    return np.column_stack([*result.uncertainty, *novelty, *proba])
