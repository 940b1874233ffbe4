"""`UncertaintyClassifier`: a calibrated second-order distribution for each row, from any model.

The mean of a row's distribution is the model's probability vector, calibrated on held-out
predictions. Its width comes from the model's posterior or its learning curve, and grows on rows
that are unlike the known ones.

`UncertaintyClassifier._fit` lists the steps of fitting. The prediction methods are in `base.py`.
"""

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
    record_learnt_rows,
    sample_for_stages,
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
    """Calibrate a classifier on held-out predictions, and estimate its uncertainty.

    This meta-estimator turns a bagging ensemble, a Bayesian classifier or any other model into a
    *second-order distribution* for each row: a distribution over the row's class probabilities.
    It is usually represented by *members*, each of which is one probability vector. The mean of
    the distribution is `predict_proba`. :meth:`predict_uncertainty` summarises it as total
    uncertainty, aleatoric uncertainty (noise in the labels) and epistemic uncertainty (ignorance,
    which more training rows would remove).

    By default, `fit` adds two stages to the model. The *audit* calibrates its probabilities, as
    far as held-out labels support that, and estimates how far the true probabilities may lie from
    them. *Novelty* detection raises the epistemic uncertainty of rows that are unlike those given
    to `fit`, and treats a cell that is unlike any in its column as unknown.

    An **unfrozen** `estimator` is cloned and fitted on all rows. The audit's held-out predictions
    are out-of-bag predictions for a forest or bagging, where those are sound. Otherwise they come
    from cross-validation, which fits three more copies of the model, or five on up to 500 rows.

    An already fitted model is passed in a :class:`~sklearn.frozen.FrozenEstimator`, and is never
    refitted or changed. Such a **frozen** model is best given rows that it was not trained on,
    which are then all used for the audit. If it is given its own training rows, copies of it are
    cross-validated instead; see `seen`. Its training rows may also be passed to `fit` as `X_train`
    and `y_train`, without which its learning curve cannot be measured.

    Of an ensemble or a posterior, the defaults **keep** the mean prediction, as the starting point
    of the calibration, and the members' disagreement, which tells which rows get more epistemic
    uncertainty than others. Fully grown trees each say 0 or 1, so their disagreement tells no more
    than their mean and is not used. The defaults **replace** the members themselves, by quantiles
    of a logit-normal distribution around the calibrated mean. The overall width of that
    distribution is the members' own only for a posterior, bagged linear models, or members that
    are given as scores, and only as far as the data do not contradict it. Otherwise it is measured
    from the learning curve of small copies of the model or, failing that, assumed. `audit_` says
    which.

    To get the members **as they are**, with neither stage, set ``smoothing=None, novelty=None``.

    Under the defaults, the parameters that matter are `estimator`, `measure` and, for a frozen
    model, `seen`. `method` can be left alone, and `n_members` only sets how finely the
    distribution is represented.

    Read more in :doc:`/how-it-works` and :doc:`/models`.

    Parameters
    ----------
    estimator : classifier, default=None
        Any classifier with `predict_proba`, `decision_function` or `predict_distribution`, or a
        pipeline or search that ends in one. It may be frozen. The default is a random forest that
        reads tables with categories, dates, text and missing values.
    measure : str or callable, default="wasserstein"
        How a distribution is summarised as total, aleatoric and epistemic uncertainty; see
        :func:`quantify`. A measure with a cost or an order also decides the label that `predict`
        returns.
    method : {"auto", "bootstrap"}, default="auto"
        Where the model's members come from. "auto" takes an ensemble's own members, or a Bayesian
        model's posterior. The audit needs no members, so a model that has none is refitted on
        resamples only if the audit is off.

        "bootstrap" always refits the model's last step on `n_members` resamples of the rows, which
        a frozen model refuses. The audit then treats the refits as any other bagging ensemble:

        - Their mean takes the place of the model's own probabilities, and is calibrated.
        - Their disagreement tells which rows get more epistemic uncertainty, unless they are fully
          grown trees.
        - They set its overall level only if the model is linear. For any other model, even a
          Bayesian one, the learning curve sets it.
        - They give out-of-bag predictions, if a row is left out of seven resamples on average. That
          takes about 20 resamples, and more with `groups`. Otherwise the whole ensemble is
          cross-validated.

        The copies for cross-validation and for the learning curve are whole ensembles too, so
        fitting takes many times as long as with "auto".
    n_members : int, default=None
        With the audit, the number of quantiles that represent each row's distribution, 16 by
        default. More of them approximate the same distribution more finely, and predict more
        slowly. The model's own members and posterior draws are not affected.

        Without the audit, the number of posterior draws, whose default depends on the model. An
        ensemble keeps the members that it has.

        Wherever the model is refitted on resamples, it is also their number, 20 by default.
    smoothing : "auto", float or None, default="auto"
        Whether the model is audited.

        - "auto" runs the audit.
        - None turns the audit off, and takes the members as they are.
        - A number also turns the audit off, but applies hierarchical shrinkage to a forest or to
          bagged trees: each node's class fractions are pulled towards its parent's, with a
          strength of that many training rows. Any other model refuses a number.
    novelty : "auto", outlier detector or None, default="auto"
        How unfamiliar rows are detected.

        - "auto" measures a row's distance to the known rows of its predicted class, and looks for
          unknown words and odd cells. A very remote row gets even odds and the largest epistemic
          uncertainty. For a row with an odd cell, the model is asked with ordinary values in its
          place. If a frozen model may know that cell, its answer for the row as it is counts too,
          and its likeliest class is kept.
        - A detector, such as :class:`~sklearn.ensemble.IsolationForest`, takes the place of the
          distance. Copies of it are cross-fitted on the standardised columns. A pipeline gets the
          features of the model's last step instead. The steps that make those have seen all the
          rows, so its scores are only as true as they are free of overfitting.
        - None turns novelty detection off.
    seen : bool or "auto", default="auto"
        Whether a frozen model was trained on the rows given to `fit`. If so, its predictions for
        them are too good, and the audit cross-validates copies of it instead. "auto" finds out as
        :func:`has_seen` does, which can miss training rows, so state it if you know. It has no
        effect on an unfrozen model.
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
        The wrapped model: a clone that was fitted on all rows, or the frozen model. XGBoost is
        fitted on the labels' positions in `classes_`.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    audit_ : object or None
        What the audit found and did, or None if it is off. It prints as a table, and has these
        attributes:

        - `held_out` and `n_rows`: where the held-out predictions came from, and their number.
          `n_effective` is the number of independent labels that they are worth.
        - `log_loss_before` and `log_loss_after`: the log loss on them, without and with the
          calibration.
        - `weight`: the weight of the calibration, from 0, where the model's probabilities are
          kept, to 1.
        - `spread`: where the width of the distribution came from, and so the split between
          aleatoric and epistemic uncertainty. It is "posterior", "members", "learning curve",
          "votes" or "assumption".
        - `curve`: the learning curve. If that is None, `remedy` says how to get one.
        - `columns`: how each column was read.
        - `n_repeated`, `scarce_classes` and `n_out_of_scope`: the number of rows that occur more
          than once, the classes with too few rows to check, and the number of rows with a label
          that the model does not know.
    smoothing_ : float or None
        The strength of the shrinkage, if `smoothing` is a number.
    seen_ : bool
        Whether the model was trained on the rows given to `fit`. It is True for an unfrozen model.
    n_features_in_ : int
        Number of features, if the wrapped model reports it.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features, if the wrapped model reports them.

    See Also
    --------
    RejectionClassifier : Abstain on uncertain rows, with promises about the others.
    sklearn.calibration.CalibratedClassifierCV : Calibrate the probabilities alone.

    References
    ----------
    Y. Sale, V. Bengs, M. Caprio and E. Hüllermeier, "Second-Order Uncertainty Quantification:
    A Distance-Based Approach", 2024.

    Examples
    --------
    The default model, on a typical iris, one between two species, and one unlike any:

    >>> from sklearn.datasets import load_iris
    >>> from sklearn_wuq import UncertaintyClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = UncertaintyClassifier(random_state=0).fit(X, y)
    >>> flowers = [[5.0, 3.4, 1.5, 0.2], [6.1, 2.8, 4.9, 1.65], [30, 20, 25, 10]]
    >>> total, aleatoric, epistemic = model.predict_uncertainty(flowers)
    >>> total > 0.1
    array([False,  True,  True])
    >>> epistemic > 0.5
    array([False, False,  True])

    A forest that is already trained, audited on rows that it has not seen:

    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from sklearn.frozen import FrozenEstimator
    >>> forest = RandomForestClassifier(20, random_state=0).fit(X[::2], y[::2])
    >>> model = UncertaintyClassifier(FrozenEstimator(forest)).fit(X[1::2], y[1::2])
    >>> model.audit_.held_out
    'taken as new to the frozen model'

    Its 20 trees as they are, with the axes (row, member, class):

    >>> model = UncertaintyClassifier(FrozenEstimator(forest), smoothing=None, novelty=None).fit()
    >>> model.predict_distribution(flowers).probabilities.shape
    (3, 20, 3)
    """

    # Under metadata routing, these are requested by default, because the audit reads them itself.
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
        """Fit the wrapped model unless it is frozen, and then the audit and novelty detection.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts, default=None
            The rows, in any form that the wrapped model accepts. For a frozen model, give a few
            hundred or more, best ones that it was not trained on. A frozen model needs no rows if
            the audit and novelty detection are both off.
        y : array-like of shape (n_samples,), default=None
            The labels. A frozen model needs them only for the audit. For a semi-supervised model,
            -1 means unlabelled.
        votes : frame or array of shape (n_samples, n_classes), default=None
            If each row has labels from several annotators, their counts. They take the place of
            `y`, which then only serves splitters. A frame has a column named for each class, and
            an array follows `classes_`. An unfrozen model gets the counts as `sample_weight`.
        X_train : array-like, frame, sparse matrix or list of texts, default=None
            All the rows that a frozen model was trained on. Small copies of the model are fitted
            on them, to measure its learning curve. Novelty detection counts them as known, and
            ``seen="auto"`` looks for the rows of `X` among them. They need not have the score
            columns of a :class:`PrecomputedClassifier`.
        y_train : array-like of shape (n_training_samples,), default=None
            The labels of `X_train`.
        **params : dict
            Passed to the wrapped model's `fit`. `sample_weight` reaches a pipeline's last step,
            and weights the audit. `groups` reaches a search that splits by group, and keeps the
            rows of a group on one side of every split in the audit. Pass it if rows are related,
            as the visits of one patient are.

        Returns
        -------
        self : UncertaintyClassifier
            The fitted estimator.
        """
        options = resolve_options(self.get_params(deep=False))
        check_params(self, params)
        # The default model is given its fit parameters by step name, which routing would refuse.
        # None leaves the user's setting as it is.
        with config_context(enable_metadata_routing=False if self.estimator is None else None):
            self._fit(options, X, y, votes, X_train, y_train, params)

        self.smoothing_ = options.shrinkage
        copy_input_description(self, self.estimator_)
        if X is not None and getattr(self.measure, "cost", None) is not None:
            # A cost matrix may need a linear programme for each row. Measure one row, so that a
            # programme beyond the size limit fails here and not at the first prediction.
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
        """Run the steps of fitting, and set the fitted attributes as they are found.

        The steps draw from one random generator, so a seeded fit depends on their order.
        """
        # 1. Seed an unfitted copy of the model, and check the rows. `sample` holds X and y with
        # their weights and groups, and `training` holds X_train and y_train. Either may be None.
        rng = check_random_state(self.random_state)
        estimator = default_model(options.n_jobs) if self.estimator is None else self.estimator
        template = seeded_template(options, estimator, rng)
        sample = given_sample(template, X, y, votes, params, rng)
        if sample is not None and self.estimator is None:
            sample.params = default_params(sample.params)
        training = training_sample(template, X, X_train, y_train, rng)

        # 2. Fit the model unless it is frozen, and find its members.
        fitted = fit_model(options, template, X, sample, rng)
        if sample is not None:
            # This comes after the fit, so that a model can refuse empty input in its own words.
            check_not_empty(sample.y)
        self.estimator_ = fitted.estimator
        self.classes_ = fitted.predictor.source.classes
        self._predictor = fitted.predictor
        self.audit_ = None
        bind_measure(options.measure, self.classes_)  # Refuses a measure for other classes.
        if self.random_state is None:
            # The remaining draws, such as folds, must not make a seeded model vary between fits.
            rng = np.random.RandomState(0)

        # 3. Find out whether the model was trained on these rows, as an unfrozen one just was.
        has_frozen = contains_frozen(template)
        self.seen_ = not has_frozen
        if has_frozen and X is not None:
            check_column_order(self.estimator_, X)
        if has_frozen and sample is not None:
            verdict = were_seen(options.seen, self.estimator_, replace(sample, rng=rng), training)
            self.seen_ = bool(verdict)  # None, for no sign of the rows, counts as False.

        # 4. Fit the stages behind the model: the audit and novelty detection.
        if options.has_stages:
            stage_sample = sample_for_stages(fitted.predictor, X, sample, options.is_audited, rng)
            self._predictor, self.audit_ = fit_stages(
                options, fitted, stage_sample, self.seen_, training
            )

        # 5. Keep hashes of the rows that the model or the stages have learnt from, so that
        # `has_seen` can recognise them, and a rejector can refuse to be calibrated on them.
        self._row_record = None
        if sample is not None and (self.seen_ or options.has_stages):
            self._row_record = record_learnt_rows(sample, training)

    def novelty_score(self, X: Table) -> np.ndarray:
        """Return how unfamiliar each row is, as the share of ordinary rows that look more familiar.

        The score combines the row's distance from the known rows with the entropy of its
        probabilities, and ranks the result among the held-out rows. So rejecting rows above
        0.99 raises about one false alarm in a hundred. An odd cell raises the score the more, the
        rarer its kind is among ordinary rows. If they have none of its kind, the score is 1.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            Rows, in any form that `fit` accepted.

        Returns
        -------
        ndarray of shape (n_samples,)
            Scores from 0 to 1. Higher is less familiar.
        """
        self._check_fitted()
        return self._in_batches(lambda rows: [self._predictor.novelty_score(rows)], X)[0]

    def _check_fitted(self) -> None:
        """Raise NotFittedError before `fit`, with a hint if `fit` would need no rows."""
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
