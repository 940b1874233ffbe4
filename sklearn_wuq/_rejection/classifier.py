"""`RejectionClassifier`: selective classification, with thresholds calibrated on held-out rows.

This file holds the public interface and the order of the steps. `_rejection/__init__.py` lists the
files that carry them out, and ties the words used here to the usual ones.
"""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.validation import check_is_fitted

from sklearn_wuq._estimators.functions import (
    assess,
    novelty_score,
    predict_distribution,
    predict_uncertainty,
    seeded_copy_with_uncertainty,
    with_uncertainty,
)
from sklearn_wuq._rejection.advice import advise_on_unseen
from sklearn_wuq._rejection.certificate import Certificate
from sklearn_wuq._rejection.fit_model import (
    VoteCounts,
    check_unseen,
    draw_votes,
    fit_before_calibrating,
    fit_on_rows,
    model_input,
    undo_sampling,
)
from sklearn_wuq._rejection.renewal import (
    check_same_model,
    earlier_decisions,
    find_dropped_segments,
    model_options,
)
from sklearn_wuq._rejection.rule import (
    Decision,
    RejectionRule,
    choose_reject_label,
    find_reasons,
    mark_rejected,
)
from sklearn_wuq._rejection.sampling import EarlierDecisions
from sklearn_wuq._rejection.split import RowSplit, hold_all, split_rows
from sklearn_wuq._rejection.stakes import find_stakes, read_stake, stake_keys
from sklearn_wuq._rejection.targets import by_kind, check_targets, read_promises
from sklearn_wuq._rejection.thresholds import CalibrationRows, rule_for_coverage, rule_for_promises
from sklearn_wuq._utils.containers import check_weights, count_rows, take_rows
from sklearn_wuq._utils.hidden_columns import (
    with_columns_hidden,
    with_hider,
)
from sklearn_wuq._utils.labels import (
    check_groups,
    check_labels,
    check_not_empty,
    find_errors,
    list_labels,
)
from sklearn_wuq._utils.nesting import check_all_labelled, classes_of, is_unlabelled, measure_of
from sklearn_wuq._utils.routing import check_params, router_to
from sklearn_wuq._utils.sampling import Sampling, read_sampling
from sklearn_wuq._utils.segments import Segments, read_segments, segment_keys
from sklearn_wuq._utils.splitting import Sample
from sklearn_wuq._utils.storage import FormatStampMixin
from sklearn_wuq._utils.typing import Estimator, Labels, Seed, Table
from sklearn_wuq._utils.validation import (
    all_or_nothing,
    check_seen,
    check_share,
    copy_input_description,
    inherit_tags,
)
from sklearn_wuq.distributions import Distribution
from sklearn_wuq.measures._base import KINDS, Uncertainty, check_kind
from sklearn_wuq.measures._quantify import Assessment, MeasureLike, label_costs

# The target if the user gives none. It is a coverage, since that needs no accurate model.
DEFAULT_COVERAGE = 0.9


class RejectionClassifier(FormatStampMixin, MetaEstimatorMixin, ClassifierMixin, BaseEstimator):
    """Selective classifier that abstains on uncertain rows, with optional risk control.

    It answers the rows whose uncertainty is within a threshold, and rejects the others so that they
    can go to a person. To use it:

    1. Choose a target: a `threshold`, a `coverage`, or any of the promises `risk`, `precision` and
       `recall`. With none, coverage is 0.9.
    2. Call :meth:`fit`. It fits the model on some of the rows, and sets the thresholds on the
       others, the calibration rows.
    3. With a promise, print `certificate_` to see what was certified.
    4. Call :meth:`predict` for labels, or :meth:`decide` for labels with reasons.
    5. With a promise, give later labels to a :class:`PromiseMonitor`, and call :meth:`recertify` if
       it raises an alarm.

    With a `threshold`, there are no calibration rows, and the model is fitted on all rows.

    With a `coverage`, the threshold is a quantile of the uncertainty of the calibration rows. This
    says how many rows are answered, and nothing about their errors.

    A promise is a risk-control guarantee: with probability `confidence`, all the limits hold on new
    rows that are drawn like those given to `fit`, however badly the model is calibrated. The
    thresholds are chosen by Learn then Test, with exact binomial (Clopper-Pearson) tests in a fixed
    sequence. A promise that cannot be certified is kept by rejecting every row that could break it,
    and `fit` warns.

    Put steps that learn from the labels inside this estimator, not in front of it: they would have
    seen its calibration rows.

    Parameters
    ----------
    estimator : classifier, default=None
        A model with uncertainty, or a plain classifier, which is wrapped in
        :class:`UncertaintyClassifier`. None is that class's default model. A frozen model
        must be given rows that it was not trained on.
    kind : {"total", "aleatoric", "epistemic"}, default="total"
        The kind of uncertainty that is compared with the threshold.
    threshold : float or dict, default=None
        Reject rows whose uncertainty is greater. A dict gives a threshold per kind, and
        replaces `kind`; its key "novelty" limits :func:`novelty_score`.
        For total Wasserstein uncertainty, the best threshold is the cost of
        abstaining, where an error costs 1 (Chow's rule).
    coverage : float, default=None
        The share of new rows to answer.
    risk : float or dict, default=None
        The highest selective risk: of the answered rows, at most this share are wrong. With `by`, a
        dict gives each segment its own.
    precision : float or dict, default=None
        Of the rows answered with a label, at least this share are right. A number applies to
        every class, and a dict to the labels that it names.
    recall : float or dict, default=None
        Of a class's rows, at least this share get its label or are rejected. A number applies to
        every class, and a dict to the labels that it names.
    by : str, int, list of them, or callable, default=None
        Columns of X by name or position, or a function of X that gives each row's segment. Every
        target then holds within each segment, and rows of a new segment are rejected.
    stakes : str, int or dict, default=None
        A column of X, or a dict from true label to column, that multiplies the cost of an error
        on those labels. The label is then the cheapest for its row, and total uncertainty is its
        expected cost. A frozen model that was trained without the columns named here or in `by`
        is not given them.
    confidence : float, default=0.9
        The probability, over the draw of the calibration rows, that all promises hold together.
    calibration_size : float, default=0.3
        The share of rows held out to set the thresholds for `coverage` or a promise. The model is
        not refitted on them. It does not apply to a frozen model.
    shuffle : bool, default=True
        Whether the calibration rows are drawn at random. False takes the last rows, for data in
        time order.
    seen : bool or "auto", default="auto"
        Whether a frozen model was trained on the rows given to `fit`; "auto" finds out. Such rows
        are refused, unless the target is a `threshold`. For a kind of model whose training rows
        are hard to find, such as a network, `fit` warns if a promise rests on "auto".
    reject_label : object, default="auto"
        What `predict` returns for a rejected row. "auto" is "rejected" for text labels and -1
        for numbers, or the next free value if that is a class.
    measure : str or callable, default=None
        The measure of uncertainty; see :func:`quantify`. None keeps the estimator's own.
    random_state : int, RandomState or None, default=None
        Seeds the split, and any part of `estimator` that has no seed.
        With None, the split has a fixed seed, so a frozen or seeded model stays repeatable.

    Attributes
    ----------
    estimator_ : classifier
        The fitted model with uncertainty. Its own `predict` never abstains. If columns of `by` or
        `stakes` are kept from it, this is a pipeline that drops them and ends in it.
    threshold_ : float or dict
        The threshold in use; minus infinity where nothing is answered. With `precision` or
        `recall` it is a dict by predicted label. With `by` it is a dict by segment: of numbers
        for `coverage`, and of dicts by label for promises. A given `threshold` stays as it is.
    certificate_ : object or None
        With promises, what was certified for each class and segment. It prints as a table, and
        has a `to_frame` method.
    reject_label_ : object
        The label of rejected rows.
    classes_ : ndarray of shape (n_classes,)
        The labels, without `reject_label_`.
    n_features_in_ : int
        Number of features, if the model reports it.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features, if the model reports them.

    See Also
    --------
    decide : The decisions of a rejector inside a pipeline or search.
    PromiseMonitor : Watch the promises after deployment.
    sklearn_wuq.metrics.rejection_report : Coverage and error by class and segment.

    References
    ----------
    A. N. Angelopoulos, S. Bates, E. J. Candès and others, "Learn then Test: Calibrating
    Predictive Algorithms to Achieve Risk Control", arXiv:2110.01052.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.model_selection import train_test_split
    >>> from sklearn_wuq import RejectionClassifier
    >>> X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), random_state=0)
    >>> model = RejectionClassifier(risk=0.02, random_state=0).fit(X, y)
    >>> label, accepted, reason, uncertainty = model.decide(X_new)
    >>> print(accepted.mean() > 0.8, (label != y_new)[accepted].mean() < 0.02)
    True True
    """

    __metadata_request__fit: ClassVar = dict.fromkeys(
        ("groups", "label_probability", "min_label_probability", "sample_weight", "votes"), True
    )

    _rule: RejectionRule

    certificate_: Certificate | None

    def __init__(
        self,
        estimator: Estimator = None,
        *,
        kind: str = "total",
        threshold: float | Mapping[str, float] | None = None,
        coverage: float | None = None,
        risk: float | Mapping[Any, float] | None = None,
        precision: float | Mapping[Any, float] | None = None,
        recall: float | Mapping[Any, float] | None = None,
        by: Any = None,
        stakes: Any = None,
        confidence: float = 0.9,
        calibration_size: float = 0.3,
        shuffle: bool = True,
        seen: bool | str = "auto",
        reject_label: Any = "auto",
        measure: MeasureLike | None = None,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.kind = kind
        self.threshold = threshold
        self.coverage = coverage
        self.risk = risk
        self.precision = precision
        self.recall = recall
        self.by = by
        self.stakes = stakes
        self.confidence = confidence
        self.calibration_size = calibration_size
        self.shuffle = shuffle
        self.seen = seen
        self.reject_label = reject_label
        self.measure = measure
        self.random_state = random_state

    @all_or_nothing
    def fit(
        self,
        X: Table,
        y: Labels = None,
        *,
        label_probability: Any = 1,
        min_label_probability: float | None = None,
        votes: Table = None,
        X_train: Table = None,
        y_train: Labels = None,
        **params: Any,
    ) -> Self:
        """Fit the model, and set the thresholds on rows that it has not seen.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            Rows, in any form that the model accepts.
        y : array-like of shape (n_samples,), default=None
            The labels.
        label_probability : float or array-like of shape (n_samples,), default=1
            The inclusion probability: the chance with which each of these rows was chosen for
            labelling. It may depend on the row or on its true label, such as 1 for a rare class and
            0.05 for an undersampled one. Targets and probabilities are then those of all rows,
            labelled or not.
        min_label_probability : float, default=None
            The smallest chance that any row could have had. By default it is read from the rows
            given, so give it if the rows with that chance are few enough to be missing.
        votes : frame or array of shape (n_samples, n_classes), default=None
            If each row has labels from several annotators, their counts, in place of `y`. A row's
            votes stay on one side of the split. A promise is about one random vote of a new row.
        X_train : array-like, frame, sparse matrix or list of texts, default=None
            A frozen model's own training rows. `X` is compared with them to settle `seen`. They
            also count as familiar rows, unless the model's :class:`UncertaintyClassifier` is itself
            a step of a pipeline.
        y_train : array-like of shape (n_training_samples,), default=None
            Their labels.
        **params : dict
            Passed to the model's `fit`. `groups` also keeps a group's rows on one side of the
            split, and promises are then certified on one random row per group. Without it, they
            hold whether equal rows are popular items or accidental copies. `sample_weight` also
            weights `coverage`; with a promise it is refused.

        Returns
        -------
        self : RejectionClassifier
            The fitted estimator.
        """
        # 1. Check the options, and make an unfitted copy of the model.
        self._check_options()
        check_params(self, params)
        self._model_options = model_options(self.estimator, self.measure)
        model = seeded_copy_with_uncertainty(
            self.estimator, self.measure, self.random_state, self.seen
        )

        # 2. Read the rows, their chances of a label and their segments.
        sample, votes = self._read_sample(model, X, y, votes, params)
        sampling = self._read_sampling(sample, label_probability, min_label_probability)
        sample, usable = undo_sampling(model, sample, sampling)
        segments, segment = read_segments(X, self.by)
        given = model_input(model, sample, votes, X_train, y_train, self._column_keys())

        # The user's own threshold needs no calibration rows, so the model gets them all.
        if self.threshold is not None:
            rows = None if usable.all() else np.flatnonzero(usable)
            fit_on_rows(model, given, rows)
            self._set_model(with_hider(given.hider_after(rows), model), X, segments)
            self._set_given_thresholds(X)
            return self

        # 3. Hold out the calibration rows.
        split = split_rows(model, sample, self.calibration_size, self.shuffle, self._has_promise())
        split.fitted = split.fitted[usable[split.fitted]]

        # 4. Fit the model on the other rows, and make sure that it has not seen the held ones.
        is_known_unseen = fit_before_calibrating(model, given, split, self.seen)
        self._set_model(with_hider(given.hider_after(split.fitted), model), X, segments)

        # 5. Set the thresholds on the calibration rows.
        labels = list_labels(self.classes_, sample.y[~is_unlabelled(model, sample.y)])
        held = self._assess_held_rows(sample, sampling, split, segment)
        advice = self._calibrate(held, labels, is_known_unseen)

        # 6. Warn of whatever falls short of the target.
        _warn(advice)
        if self.certificate_ is not None and given.training is None:
            _warn(advise_on_unseen(self.certificate_, model))
        return self

    @all_or_nothing
    def recertify(
        self,
        X: Table,
        y: Labels,
        *,
        label_probability: Any,
        min_label_probability: float | None = None,
        groups: Any = None,
    ) -> Self:
        """Set new thresholds from recent labelled rows, and keep the model and its audit.

        The rows need not be a plain random sample: all rejected rows and a few spot checks of the
        others will do. Every row that arrived must have had some chance of a label, so a review
        queue without any spot check is refused.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            The labelled rows, which the model must not have been fitted on.
        y : array-like of shape (n_samples,)
            Their true labels.
        label_probability : float or array-like of shape (n_samples,)
            The chance with which each of these rows was chosen for labelling, such as 1 for a
            rejected row and 0.1 for a spot check. Give 1 for a plain random sample. It may depend
            on the row or on its true label.
        min_label_probability : float, default=None
            The smallest chance that any row could have had, as in :meth:`fit`.
        groups : array-like of shape (n_samples,), default=None
            Rows that depend on each other, as in :meth:`fit`. For a promise, groups of several
            rows must be labelled whole.

        Returns
        -------
        self : RejectionClassifier
            The same estimator, with a new `threshold_` and `certificate_`.

        See Also
        --------
        PromiseMonitor : Find out when a promise needs renewing.
        """
        # 1. Check that the options still describe the fitted model, and that there is a target.
        check_is_fitted(self)
        self._check_options()
        check_same_model(self._model_options, self)
        if self.threshold is not None:
            raise ValueError(
                "A threshold of your own has nothing to certify. Set a coverage or a promise, "
                "as in set_params(threshold=None, risk=0.05)."
            )

        # 2. Read the rows, their chances of a label and their segments. All are calibration rows.
        y = check_labels(X, y)
        check_not_empty(y)
        check_all_labelled(self.estimator_, y)
        if self._has_promise() and self.certificate_ is not None:
            self.certificate_.check_groups_given(groups)
        sample = Sample(X, y, np.ones(len(y)), check_groups(groups, y), self._rng())
        split = hold_all(sample, self._has_promise())
        sampling = self._read_sampling(sample, label_probability, min_label_probability)
        sample.weights = sampling.weights()
        segments, segment = read_segments(X, self.by)

        # 3. Start a new rule for the same model, and refuse rows that the model has seen.
        earlier_rule = self._rule
        was_per_group = self.certificate_ is not None and self.certificate_.per_group
        self._set_model(with_columns_hidden(self.estimator_, X, self._column_keys()), X, segments)
        labels = list_labels(self.classes_, y)
        is_known_unseen = check_unseen(self.estimator_, sample, self.seen)

        # 4. Refuse a sample that lacks a kind of row, such as those that the earlier rule answers.
        # A precision counts only the rows with its label, so the others need not be there.
        counts_all = self.precision is None or self.risk is not None or self.recall is not None
        earlier = earlier_decisions(earlier_rule, self.estimator_, X, sampling, counts_all)

        # 5. Set the thresholds, and record the segments of which there are no rows any more.
        held = self._assess_held_rows(sample, sampling, split, segment, earlier)
        _warn(self._calibrate(held, labels, is_known_unseen))
        if self.certificate_ is not None and was_per_group:  # Also if each group gave one row.
            self.certificate_ = replace(self.certificate_, per_group=True)
        dropped, advice = find_dropped_segments(earlier_rule, segments)
        self._rule = replace(self._rule, dropped=dropped)
        _warn(advice)
        return self

    def _has_promise(self) -> bool:
        """Tell whether the target is a risk, a precision or a recall."""
        return any(target is not None for target in (self.risk, self.precision, self.recall))

    def _column_keys(self) -> list[Any]:
        """Return the columns of X that the rejector itself reads: those of `by` and `stakes`."""
        return segment_keys(self.by) + stake_keys(self.stakes)

    def _check_options(self) -> None:
        """Refuse parameters that are invalid whatever the rows."""
        check_kind(self.kind)
        check_targets(self.threshold, self.coverage, self.risk, self.precision, self.recall)
        if hasattr(self.risk, "items") and self.by is None:
            raise ValueError("A dict gives a risk for each segment, so it needs by=<their column>.")
        check_share(self.confidence, "confidence")
        check_share(self.calibration_size, "calibration_size")
        check_seen(self.seen)
        if not isinstance(self.shuffle, bool | np.bool_):
            raise ValueError(f"shuffle must be True or False, got {self.shuffle!r}.")

    def _read_sample(
        self, model: Estimator, X: Table, y: Labels, votes: Table, params: dict[str, Any]
    ) -> tuple[Sample, VoteCounts | None]:
        """Check the rows and the fit parameters. With votes, a row's label is a random vote."""
        rng = self._rng()
        if votes is not None:
            votes, y = draw_votes(model, X, y, votes, rng)
        sample = Sample.checked(model, X, y, params, rng)
        check_not_empty(sample.y)
        for key in stake_keys(self.stakes):
            read_stake(sample.X, key)
        if self._has_promise() and (sample.weights != sample.weights[0]).any():
            raise ValueError(
                "Promises are certified on unweighted rows, so sample_weight cannot be used with "
                "them. If the weights undo a sampling, such as undersampling a class, give each "
                "row's chance of being kept as label_probability. If they are costs, fit a "
                "weighted model and pass it in a FrozenEstimator, with unsampled rows."
            )
        return sample, votes

    def _read_sampling(self, sample: Sample, chance: Any, minimum: float | None) -> Sampling:
        """Check the chances of a label. A promise also needs every group to be labelled whole."""
        sampling = read_sampling(len(sample.y), chance, sample.groups, minimum)
        if self._has_promise():
            sampling.check_whole_groups()
        return sampling

    def _set_model(self, model: Estimator, X: Table, segments: Segments | None) -> None:
        """Set the attributes that describe a fitted model, and a rule without thresholds."""
        self.estimator_ = model
        self.classes_ = classes_of(model)
        measure = measure_of(model)
        self.reject_label_ = choose_reject_label(self.reject_label, self.classes_)
        copy_input_description(self, model)
        stakes = None
        if self.stakes is not None:
            stakes = find_stakes(self.stakes, X, self.classes_, measure)
            stakes.check_size(model, take_rows(X, slice(1)))
        may_dispute = stakes is None and label_costs(measure, self.classes_) is None
        self._rule = RejectionRule(
            self.classes_, {}, segments, stakes=stakes, may_dispute=may_dispute
        )
        self.certificate_ = None

    def _set_given_thresholds(self, X: Table) -> None:
        """Put the user's own `threshold` into the rule, alike for all segments and labels."""
        given = dict(self.threshold) if isinstance(self.threshold, Mapping) else self.threshold
        limits = by_kind(given, self.kind)
        most_novel = limits.pop("novelty", None)
        if most_novel is not None:
            # A model without a novelty score should fail in `fit`, and not at the first prediction.
            novelty_score(self.estimator_, take_rows(X, slice(1)))
        segments = self._rule.segments
        shape = 1 if segments is None else len(segments.names), len(self.classes_)
        tables = {kind: np.full(shape, float(limit)) for kind, limit in limits.items()}
        self._rule = replace(self._rule, thresholds=tables, given=given, most_novel=most_novel)

    def _assess_held_rows(
        self,
        sample: Sample,
        sampling: Sampling,
        split: RowSplit,
        segment: np.ndarray,
        earlier: EarlierDecisions | None = None,
    ) -> CalibrationRows:
        """Return the calibration rows with the model's labels and uncertainty for them."""
        X = sample.take(split.held) if len(split.held) < len(sample.y) else sample.X
        # The guard against wholly unfamiliar rows reads TU and AU, whatever the kind.
        assessment = self._rule.assess(self.estimator_, X, {self.kind, "total", "aleatoric"})
        segment, sampling = segment[split.held], sampling.take(split.held)
        return CalibrationRows(
            sample, split, X, assessment, segment, self._rule, self.kind, sampling, earlier
        )

    def _calibrate(
        self, held: CalibrationRows, labels: list[Any], is_known_unseen: bool
    ) -> list[str]:
        """Set the rule's thresholds and any certificate, and return the warnings to give.

        `labels` lists the model's classes, and then any other true labels.
        """
        if not self._has_promise():
            self._rule, advice = rule_for_coverage(held, self.coverage or DEFAULT_COVERAGE)
            return advice
        targets = self.risk, self.precision, self.recall
        promises = read_promises(*targets, labels, len(self.classes_), held.segment_names)
        self._rule, certificate, advice = rule_for_promises(held, promises, labels, self.confidence)
        self.certificate_ = replace(certificate, assumes_unseen=not is_known_unseen)
        return advice

    def _rng(self) -> np.random.RandomState:
        """Return the source of the rejector's own random choices: the split, thinning and ties."""
        # Without a seed they are still fixed, so that a frozen or seeded model's rule is too.
        return check_random_state(0 if self.random_state is None else self.random_state)

    @property
    def threshold_(self) -> Any:
        """The thresholds in use."""
        check_is_fitted(self)
        return self._rule.readable_thresholds()

    def decide(self, X: Table) -> Decision:
        """Return each row's label, whether it is accepted and, if not, why.

        The reason for a rejection is the first of these that applies:

        - "uncertified": no threshold could be certified for the row's segment and label, so it is
          rejected however sure the model is.
        - "epistemic", for a wholly unfamiliar row or one of a new segment.
        - "disputed": the row is rejected for its total uncertainty, and another label is likelier
          than the model's own, by more than epistemic uncertainty explains.
        - "aleatoric" or "epistemic": the kind whose threshold was crossed. If that is the total, or
          both of them, it is the larger of the two.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            Rows, in any form that `fit` accepted.

        Returns
        -------
        Decision
            The label, acceptance, reason and uncertainty of each row.
        """
        assessment = self.assess(X)
        crossed = self._rule.crossed(self.estimator_, X, assessment)
        accepted = np.asarray(~crossed.any(axis=0))
        uncertified = self._rule.find_uncertified(X, assessment)
        reason = find_reasons(
            crossed, uncertified, assessment, self.classes_, self._rule.may_dispute
        )
        label = mark_rejected(assessment.labels, accepted, self.reject_label_)
        return Decision(label, accepted, reason, assessment.uncertainty)

    def assess(self, X: Table, kinds: Collection[str] = KINDS) -> Assessment:
        """Return the model's labels before any rejection, its probabilities and its uncertainty.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            Rows, in any form that `fit` accepted.
        kinds : collection of str, default=("total", "aleatoric", "epistemic")
            The kinds of uncertainty that are needed. Those that `accept` reads are always there;
            the others may be skipped and come back as NaN, which saves time.

        Returns
        -------
        Assessment
            A named tuple with `labels`, `proba`, `uncertainty` and `doubt`.
        """
        check_is_fitted(self)
        return self._rule.assess(self.estimator_, X, kinds)

    def accept(self, X: Table, assessment: Assessment | None = None) -> np.ndarray:
        """Tell which rows are answered.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            Rows, in any form that `fit` accepted.
        assessment : Assessment, default=None
            What :meth:`assess` gave for these rows, to spare a second pass through the model.

        Returns
        -------
        ndarray of bool, of shape (n_samples,)
            True where the row is answered.
        """
        check_is_fitted(self)
        assessment = self.assess(X, ()) if assessment is None else assessment
        return np.asarray(~self._rule.crossed(self.estimator_, X, assessment).any(axis=0))

    def predict(self, X: Table) -> np.ndarray:
        """Return a class for each accepted row, and `reject_label_` for the others.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            Rows, in any form that `fit` accepted.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels.
        """
        assessment = self.assess(X, ())
        return mark_rejected(assessment.labels, self.accept(X, assessment), self.reject_label_)

    def score(self, X: Table, y: Labels, sample_weight: Any = None) -> float:
        """Return the share of all rows that are answered correctly.

        A rejected row counts as wrong, so a search gains nothing by abstaining.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            Rows, in any form that `fit` accepted.
        y : array-like of shape (n_samples,)
            The true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.

        Returns
        -------
        float
            Accuracy, with rejected rows counted as wrong.
        """
        y, assessment = check_labels(X, y), self.assess(X, ())
        right = self.accept(X, assessment) & ~find_errors(y, assessment.labels)
        return float(np.average(right, weights=check_weights(sample_weight, len(y))))

    def predict_proba(self, X: Table) -> np.ndarray:
        """Return the model's class probabilities, for rejected rows too.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            Rows, in any form that `fit` accepted.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        check_is_fitted(self)
        has_own = hasattr(self.estimator_, "predict_proba")
        return self.estimator_.predict_proba(X) if has_own else assess(self.estimator_, X).proba

    def predict_uncertainty(self, X: Table) -> Uncertainty:
        """Return the model's uncertainty, for rejected rows too.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            Rows, in any form that `fit` accepted.

        Returns
        -------
        Uncertainty
            Total, aleatoric and epistemic uncertainty; with `stakes`, under each row's own costs.
        """
        check_is_fitted(self)
        if self._rule.stakes is not None:
            return self.assess(X).uncertainty
        return predict_uncertainty(self.estimator_, X)

    def predict_distribution(self, X: Table) -> Distribution:
        """Return the model's second-order distribution, for rejected rows too.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            Rows, in any form that `fit` accepted.

        Returns
        -------
        Distribution
            A distribution over the class probabilities of each row.
        """
        check_is_fitted(self)
        return predict_distribution(self.estimator_, X)

    def novelty_score(self, X: Table) -> np.ndarray:
        """Return how unfamiliar each row is to the model.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            Rows, in any form that `fit` accepted.

        Returns
        -------
        ndarray of shape (n_samples,)
            The share of ordinary rows that look more familiar than each row, from 0 to 1.
        """
        check_is_fitted(self)
        return novelty_score(self.estimator_, X)

    def read_stakes(self, X: Table) -> np.ndarray:
        """Return the factors by which `stakes` multiplies the cost of an error.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            Rows, in any form that `fit` accepted.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The factor for each row and true class. Without `stakes`, all are 1.
        """
        check_is_fitted(self)
        stakes = self._rule.stakes
        return np.ones((count_rows(X), len(self.classes_))) if stakes is None else stakes.read(X)

    def read_segments(self, X: Table) -> np.ndarray:
        """Return the segment of each row, as `by` defines it.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            Rows, in any form that `fit` accepted.

        Returns
        -------
        ndarray of int, of shape (n_samples,)
            The segment's position among those of `certificate_`, or -1 if it is new. Without `by`,
            all are 0.
        """
        check_is_fitted(self)
        return self._rule.locate(X)

    def get_metadata_routing(self) -> MetadataRouter:
        """Return how fit parameters reach the model."""
        return router_to(self, with_uncertainty(self.estimator, self.measure))

    def __sklearn_tags__(self) -> Tags:
        return inherit_tags(super().__sklearn_tags__(), with_uncertainty(self.estimator))


def _warn(messages: list[str]) -> None:
    """Issue warnings that point at the user's call. Call it directly from `fit` or `recertify`."""
    for message in messages:
        # The frames are this function, the method, its `all_or_nothing` wrapper, and the user's.
        warnings.warn(message, UserWarning, stacklevel=4)
