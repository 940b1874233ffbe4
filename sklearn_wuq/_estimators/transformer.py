"""`UncertaintyTransformer`: a classifier's uncertainty as cross-fitted features for a later model.

As in stacking and in scikit-learn's `TargetEncoder`, the training rows get their features from
copies of the model that were fitted on other folds, so that no row's label leaks into them.
"""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.validation import check_is_fitted

from sklearn_wuq._estimators.functions import (
    columns_out_of_fold,
    seeded_copy_with_uncertainty,
    uncertainty_columns,
    with_uncertainty,
)
from sklearn_wuq._utils.nesting import classes_of, measure_of
from sklearn_wuq._utils.routing import check_params, router_to
from sklearn_wuq._utils.splitting import Sample
from sklearn_wuq._utils.storage import FormatStampMixin
from sklearn_wuq._utils.typing import Estimator, Labels, Seed, Table
from sklearn_wuq._utils.validation import (
    all_or_nothing,
    copy_input_description,
    inherit_tags,
)
from sklearn_wuq.distributions import Empirical
from sklearn_wuq.measures._base import Uncertainty
from sklearn_wuq.measures._quantify import MeasureLike, quantify


class UncertaintyTransformer(FormatStampMixin, MetaEstimatorMixin, TransformerMixin, BaseEstimator):
    """Transform rows into their total, aleatoric and epistemic uncertainty under a classifier.

    The columns can serve as features for a later step of a pipeline. `transform` takes them from a
    model that was fitted on all training rows. `fit_transform` is cross-fitted: each training row
    gets its columns from a copy of the model that was fitted on the other folds, so that its own
    label does not reach them. ``fit_transform(X, y)`` therefore differs from
    ``fit(X, y).transform(X)``, as it does for :class:`~sklearn.preprocessing.TargetEncoder`.

    A frozen model cannot be cross-fitted, so it must be given rows that it was not trained on.

    Parameters
    ----------
    estimator : classifier, default=None
        A model with uncertainty, or a plain classifier, which is wrapped in
        :class:`UncertaintyClassifier`. None is that class's default model.
    cv : int, splitter or iterable of splits, default=5
        Splits for `fit_transform`; see :func:`cross_val_uncertainty`. Rows that no split tests,
        such as the earliest under ``TimeSeriesSplit``, get the columns of a model that knows
        nothing yet: equal probabilities, and uncertainty that is all epistemic.
    include_proba : bool, default=False
        Append the probability of each class, in a column named ``proba_<label>``.
    include_novelty : bool, default=False
        Append the :func:`novelty_score`, in a column named "novelty".
    measure : str or callable, default=None
        How a distribution is summarised in the three columns; see :func:`quantify`. None keeps the
        estimator's own measure.
    n_jobs : int, default=None
        Number of folds to fit at once.
    random_state : int, RandomState or None, default=None
        Seeds any part of `estimator` that has no seed.

    Attributes
    ----------
    estimator_ : classifier
        The model with uncertainty, fitted on all rows.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_features_in_ : int
        Number of features, if the model reports it.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features, if the model reports them.

    See Also
    --------
    cross_val_uncertainty : The out-of-fold values alone.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_wuq import UncertaintyTransformer
    >>> transformer = UncertaintyTransformer(GaussianNB()).set_output(transform="pandas")
    >>> list(transformer.fit_transform(*load_iris(return_X_y=True)).columns)
    ['total', 'aleatoric', 'epistemic']
    """

    # Under metadata routing, groups are requested by default, because the folds depend on them.
    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        estimator: Estimator = None,
        *,
        cv: Any = 5,
        include_proba: bool = False,
        include_novelty: bool = False,
        measure: MeasureLike | None = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.include_proba = include_proba
        self.include_novelty = include_novelty
        self.measure = measure
        self.n_jobs = n_jobs
        self.random_state = random_state

    @all_or_nothing
    def fit(self, X: Table, y: Labels, **params: Any) -> Self:
        """Fit the model on all rows, for `transform` to use on new ones.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            Rows, in any form that the model accepts.
        y : array-like of shape (n_samples,)
            The labels.
        **params : dict
            Passed to the model's `fit`.

        Returns
        -------
        self : UncertaintyTransformer
            The fitted transformer.
        """
        model = seeded_copy_with_uncertainty(self.estimator, self.measure, self.random_state)
        check_params(self, params)
        self._sample(model, X, y, params).fit(model)
        self.estimator_, self.classes_ = model, classes_of(model)
        copy_input_description(self, model)
        return self

    @all_or_nothing
    def fit_transform(self, X: Table, y: Labels, **params: Any) -> np.ndarray:
        """Fit on all rows, and return each row's columns from a model that did not see it.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            Rows, in any form that the model accepts.
        y : array-like of shape (n_samples,)
            The labels.
        **params : dict
            Passed to the model's `fit`. `groups` also keeps a group's rows in one fold.

        Returns
        -------
        ndarray of shape (n_samples, n_columns)
            The columns named by :meth:`get_feature_names_out`.
        """
        self.fit(X, y, **params)
        model = seeded_copy_with_uncertainty(self.estimator, self.measure, self.random_state)
        sample = self._sample(model, X, y, params)
        folds = sample.folds(self.cv)
        columns = columns_out_of_fold(
            model, sample, folds, self.n_jobs, self._proba_classes(), self.include_novelty
        )
        is_untested = np.isnan(columns[:, 0])
        if is_untested.any():
            columns[is_untested] = self._columns_of_ignorance()
        return columns

    def transform(self, X: Table) -> np.ndarray:
        """Return the columns for new rows, from the model that was fitted on all training rows.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            Rows, in any form that `fit` accepted.

        Returns
        -------
        ndarray of shape (n_samples, n_columns)
            The columns named by :meth:`get_feature_names_out`.
        """
        check_is_fitted(self)
        return uncertainty_columns(self.estimator_, X, self._proba_classes(), self.include_novelty)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the output columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only checked against the features seen during `fit`.

        Returns
        -------
        ndarray of str
            "total", "aleatoric", "epistemic" and, on request, "novelty" and ``proba_<label>``.
        """
        check_is_fitted(self)
        if input_features is not None:
            given = list(input_features)
            if given != list(getattr(self, "feature_names_in_", given)):
                raise ValueError("input_features is not equal to feature_names_in_.")
            if len(given) != getattr(self, "n_features_in_", len(given)):
                raise ValueError("input_features should have length equal to n_features_in_.")
        novelty = ["novelty"] if self.include_novelty else []
        proba = [f"proba_{label}" for label in self.classes_] if self.include_proba else []
        return np.array([*Uncertainty._fields, *novelty, *proba], dtype=object)

    def _sample(self, model: Estimator, X: Table, y: Labels, params: dict[str, Any]) -> Sample:
        """Check the arguments of `fit`, and gather them into a sample."""
        return Sample.checked(model, X, y, params, check_random_state(self.random_state))

    def _proba_classes(self) -> np.ndarray | None:
        """Return the classes whose probabilities become columns, or None if none do."""
        return self.classes_ if self.include_proba else None

    def _columns_of_ignorance(self) -> np.ndarray:
        """Return one row of columns for a model that knows nothing.

        Its distribution has equal weight on each vertex of the simplex: some class is certain, but
        it may be any. All classes are then equally likely, and the novelty score is 1.
        """
        n_classes = len(self.classes_)
        vertices = Empirical(np.eye(n_classes)[None], classes=self.classes_)
        uncertainty = np.ravel(quantify(vertices, measure_of(self.estimator_)))
        novelty = [1] if self.include_novelty else []
        proba = [1 / n_classes] * n_classes if self.include_proba else []
        return np.r_[uncertainty, novelty, proba]

    def get_metadata_routing(self) -> MetadataRouter:
        """Return how fit parameters reach the model."""
        return router_to(self, with_uncertainty(self.estimator, self.measure))

    def __sklearn_tags__(self) -> Tags:
        return inherit_tags(super().__sklearn_tags__(), with_uncertainty(self.estimator))
