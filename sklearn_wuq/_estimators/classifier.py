"""The meta-estimator that gives any classifier its uncertainty."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import config_context
from sklearn.base import MetaEstimatorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.validation import check_is_fitted

from sklearn_wuq._calibration.training_rows import were_seen
from sklearn_wuq._estimators.base import DistributionClassifier
from sklearn_wuq._estimators.default_model import default_model, default_params
from sklearn_wuq._estimators.fit_model import fit_model, seeded_template
from sklearn_wuq._estimators.fit_stages import fit_stages
from sklearn_wuq._estimators.options import FitOptions, resolve_options
from sklearn_wuq._estimators.samples import (
    given_sample,
    labelled_sample,
    record_of,
    training_sample,
)
from sklearn_wuq._utils.boosters import check_column_order
from sklearn_wuq._utils.containers import take_rows
from sklearn_wuq._utils.labels import check_not_empty
from sklearn_wuq._utils.nesting import contains_frozen, needs_no_rows
from sklearn_wuq._utils.routing import check_params, router_to
from sklearn_wuq._utils.storage import FormatStampMixin
from sklearn_wuq._utils.typing import Estimator, Labels, Seed, Table
from sklearn_wuq._utils.validation import (
    all_or_nothing,
    copy_input_description,
    inherit_tags,
)
from sklearn_wuq.measures._quantify import MeasureLike, bind_measure, quantify


class UncertaintyClassifier(FormatStampMixin, MetaEstimatorMixin, DistributionClassifier):
    """A classifier that tells how unsure it is about each row, and why.

    It turns any classifier into a second-order distribution for each row. First an *audit*
    calibrates the probabilities, as far as held-out labels support that. Then it finds how much of
    the uncertainty more rows would remove: from the model's posterior if the data bear that out,
    and otherwise from the learning curve of small copies of the model. A row on which an ensemble's
    members disagree gets more epistemic uncertainty, and so does an unfamiliar one.

    A cell unlike any in its column is treated as unknown, and so is a very remote row. If a frozen
    model may know such a cell, its own answer counts too, and keeps its likeliest class.

    Parameters
    ----------
    estimator : classifier, default=None
        Any classifier with `predict_proba`, `decision_function` or `predict_distribution`, or a
        pipeline or search that ends in one. A :class:`~sklearn.frozen.FrozenEstimator` is never
        refitted or changed. The default is a random forest that reads tables with categories,
        dates, text and missing values.
    measure : str or callable, default="wasserstein"
        How a distribution becomes three numbers; see :func:`quantify`.
    method : {"auto", "bootstrap"}, default="auto"
        "auto" takes an ensemble's members or a Bayesian model's posterior, if there is one.
        "bootstrap" refits the model on resamples of the rows to make members.
    n_members : int, default=None
        The number of members that the audit gives (16), and of
        resamples (20). Without the audit, it is the number of posterior draws, and an ensemble
        keeps the members it has.
    smoothing : "auto", float or None, default="auto"
        "auto" audits the model. None takes its members as they are, and refits a model that has
        none. A number does the same, but shrinks the leaves of a forest or of bagged trees
        towards their roots, with that strength in training rows; any other model refuses it.
    novelty : "auto", outlier detector or None, default="auto"
        Makes rows unlike those given to `fit` epistemically uncertain. A detector, such as
        :class:`~sklearn.ensemble.IsolationForest`, takes the place of our distance.
    seen : bool or "auto", default="auto"
        Whether a frozen model was trained on the rows given to `fit`. If so, it is audited
        through copies that are fitted on part of them. "auto" finds out.
    n_jobs : int, default=None
        Number of jobs that fit copies of the model, and of threads that predict.
    random_state : int, RandomState or None, default=None
        Seeds the audit, resamples, posterior draws and any part of `estimator` that has no seed.
        With None, the audit has a fixed seed, so that a seeded `estimator` stays repeatable.
    verbose : int, default=0
        Show progress bars while fitting copies and on long predictions. Needs tqdm.

    Attributes
    ----------
    estimator_ : classifier
        The wrapped model, fitted on all rows. XGBoost gets the labels as positions in `classes_`.
    classes_ : ndarray of shape (n_classes,)
        The labels.
    audit_ : object or None
        What the audit found and did: `held_out`, `n_rows`, `log_loss_before`, `log_loss_after`,
        `weight`, `columns`, `n_repeated`, `scarce_classes` and `n_out_of_scope`. `spread` says
        where the split came from: "posterior", "members", "learning curve", "votes" or
        "assumption". `curve` is the learning curve; if that is None, `remedy` says how to get
        one. It prints as a table.
    smoothing_ : float or None
        The strength of shrinkage, if `smoothing` is a number and the members are trees.
    seen_ : bool
        Whether the model was trained on the rows given to `fit`.
    n_features_in_ : int
        Number of features, if the wrapped model reports it.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features, if the wrapped model reports them.

    See Also
    --------
    RejectionClassifier : Abstain on uncertain rows, with promises about the others.
    sklearn.calibration.CalibratedClassifierCV : Calibrate probabilities, without the split.

    References
    ----------
    Y. Sale, V. Bengs, M. Caprio and E. Hüllermeier, "Second-Order Uncertainty Quantification:
    A Distance-Based Approach", 2024.

    Examples
    --------
    A typical iris, one between two species, and one unlike any:

    >>> from sklearn.datasets import load_iris
    >>> from sklearn_wuq import UncertaintyClassifier
    >>> model = UncertaintyClassifier(random_state=0).fit(*load_iris(return_X_y=True))
    >>> flowers = [[5.0, 3.4, 1.5, 0.2], [6.1, 2.8, 4.9, 1.65], [30, 20, 25, 10]]
    >>> total, aleatoric, epistemic = model.predict_uncertainty(flowers)
    >>> total > 0.1
    array([False,  True,  True])
    >>> epistemic > 0.5
    array([False, False,  True])
    """

    # These also steer the audit.
    __metadata_request__fit: ClassVar = {"groups": True, "sample_weight": True, "votes": True}

    def __init__(
        self,
        estimator: Estimator = None,
        *,
        measure: MeasureLike = "wasserstein",
        method: str = "auto",
        n_members: int | None = None,
        smoothing: str | float | None = "auto",
        novelty: Any = "auto",
        seen: bool | str = "auto",
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.measure = measure
        self.method = method
        self.n_members = n_members
        self.smoothing = smoothing
        self.novelty = novelty
        self.seen = seen
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @all_or_nothing
    def fit(
        self,
        X: Table = None,
        y: Labels = None,
        *,
        votes: Any = None,
        X_train: Table = None,
        y_train: Labels = None,
        **params: Any,
    ) -> Self:
        """Fit the wrapped model, and build its second-order distribution.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts, default=None
            Rows, in any form that the wrapped model accepts. For a frozen model, they are
            best rows that it was not trained on, a few hundred or more. With
            ``novelty=None`` and a number or None as `smoothing`, it needs none.
        y : array-like of shape (n_samples,), default=None
            The labels. A frozen model needs them only for ``smoothing="auto"``. For a
            semi-supervised model, -1 means unlabelled.
        votes : frame or array of shape (n_samples, n_classes), default=None
            Counts of several labels for each row, in place of `y`, which then only serves
            splitters. A frame has a column named for each class; an array follows `classes_`.
            A model that is not frozen gets them as `sample_weight`.
        X_train : array-like, frame, sparse matrix or list of texts, default=None
            A frozen model's own training rows, all of them. They count as known, and `X` is
            checked against them. Small copies of the model are fitted on them, to measure its
            learning curve. They need not have the columns of stored scores.
        y_train : array-like of shape (n_training_samples,), default=None
            Their labels.
        **params : dict
            Passed to the wrapped model. `sample_weight` reaches a pipeline's last step.
            `groups` reaches a search that splits by group, and keeps the rows of a group on
            one side of every split.

        Returns
        -------
        self : UncertaintyClassifier
            The fitted estimator.
        """
        options = resolve_options(self.get_params(deep=False))
        check_params(self, params)
        with config_context(enable_metadata_routing=False if self.estimator is None else None):
            self._fit(options, X, y, votes, X_train, y_train, params)
        is_shrunk = hasattr(self._predictor.source, "shrinkage")
        self.smoothing_ = options.shrinkage if is_shrunk else None
        copy_input_description(self, self.estimator_)
        if X is not None and getattr(self.measure, "cost", None) is not None:
            # A programme beyond the size limit should fail now, not at the first prediction.
            quantify(self.predict_distribution(take_rows(X, slice(1))), self.measure)
        return self

    def _fit(
        self,
        options: FitOptions,
        X: Table,
        y: Labels,
        votes: Any,
        X_train: Table,
        y_train: Labels,
        params: dict[str, Any],
    ) -> None:
        # 1. Check the rows, and keep everything that belongs to them together.
        rng = check_random_state(self.random_state)
        estimator = default_model(options.n_jobs) if self.estimator is None else self.estimator
        template = seeded_template(options, estimator, rng)
        sample = given_sample(template, X, y, votes, params, rng)
        if sample is not None and self.estimator is None:
            sample.params = default_params(sample.params)
        training = training_sample(template, X, X_train, y_train, rng)

        # 2. Fit the model, and find its members.
        fitted = fit_model(options, template, X, sample, rng)
        if sample is not None:  # Most models have refused no rows by now, in their own words.
            check_not_empty(sample.y)
        self.estimator_, self.classes_ = fitted.estimator, fitted.predictor.source.classes
        self._predictor, self.audit_ = fitted.predictor, None
        bind_measure(options.measure, self.classes_)
        # The remaining choices only add noise, which must not make a seeded model vary.
        rng = np.random.RandomState(0) if self.random_state is None else rng

        # 3. Find out whether a frozen model was trained on these rows.
        self.seen_ = not contains_frozen(template)
        if not self.seen_ and X is not None:
            check_column_order(self.estimator_, X)
        if not self.seen_ and sample is not None:
            found = were_seen(options.seen, self.estimator_, replace(sample, rng=rng), training)
            self.seen_ = bool(found)

        # 4. Calibrate it on held-out predictions, measure the split, and learn what is unfamiliar.
        if options.has_stages:
            labelled = labelled_sample(fitted.predictor, X, sample, options.is_audited, rng)
            self._predictor, self.audit_ = fit_stages(
                options, fitted, labelled, self.seen_, training
            )

        # 5. Keep hashes of the rows that shaped it, so that a rejector can refuse them later.
        has_learnt = self.seen_ or options.has_stages
        self._row_record = record_of(sample, training) if sample and has_learnt else None

    def novelty_score(self, X: Table) -> np.ndarray:
        """Return, for each row, the share of ordinary rows that look more familiar.

        Rejecting rows above 0.99 raises about one false alarm in a hundred. An odd cell counts
        the more, the rarer its kind is among ordinary rows. If they have none, the score is 1.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            Rows, in any form that `fit` accepted.

        Returns
        -------
        ndarray of shape (n_samples,)
            From 0 to 1.
        """
        self._check_fitted()
        return self._in_batches(lambda rows: [self._predictor.novelty_score(rows)], X)[0]

    def _check_fitted(self) -> None:
        if hasattr(self, "estimator_"):
            return
        if needs_no_rows(self):
            raise NotFittedError("Call fit() first; this frozen model needs no rows for it.")
        check_is_fitted(self)

    def get_metadata_routing(self) -> MetadataRouter:
        """Return how fit parameters reach the wrapped model."""
        return router_to(self, self.estimator)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.estimator is not None:
            return inherit_tags(tags, self.estimator)
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags
