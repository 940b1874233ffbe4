"""The steps of fitting an `UncertaintyClassifier`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier
from sklearn.utils.validation import check_is_fitted

from sklearn_wuq._fitting._bootstrap import Bootstrap
from sklearn_wuq._fitting._cloning import (
    refittable_copy,
    seed,
    settled_copy,
    unfitted_copy,
    with_last_step,
)
from sklearn_wuq._fitting._nesting import ignores_fit, is_frozen, is_wrapper, last_step, unwrap
from sklearn_wuq._fitting._routing import usable_params
from sklearn_wuq._fitting._splitting import Sample, fitted_classes, is_pairwise, shuffled_clusters
from sklearn_wuq._held_out._predictions import (
    N_FOLDS,
    HeldOut,
    cross_fitted,
    out_of_bag,
    predict_moments,
)
from sklearn_wuq._held_out._record import RowRecord, record_rows
from sklearn_wuq._held_out._seen import has_seen, is_prefitted
from sklearn_wuq._tables._frames import column_names
from sklearn_wuq.audit._audit import Audit
from sklearn_wuq.audit._distance import Distance
from sklearn_wuq.audit._evidence import choose_evidence
from sklearn_wuq.audit._temperature import fit_temperature
from sklearn_wuq.audit._view import View
from sklearn_wuq.estimators._chain import Chain
from sklearn_wuq.estimators._checks import check_fitted_step, check_not_empty, label_positions
from sklearn_wuq.measures._assessment import label_costs
from sklearn_wuq.measures._quantify import bind_measure
from sklearn_wuq.novelty._novelty import Novelty
from sklearn_wuq.sources import find_source
from sklearn_wuq.sources._base import Options
from sklearn_wuq.sources._labels import carries_rule, predicts_likeliest
from sklearn_wuq.sources._plain import PlainSource

DEFAULT_RESAMPLES = 20


class Fitter:
    """Fits the wrapped model when it is made; `build` then adds members, audit and novelty."""

    def __init__(
        self,
        wrapper: Any,
        estimator: Any,
        X: Any,
        y: Any,
        params: dict[str, Any],
        rng: np.random.RandomState,
    ) -> None:
        self.wrapper, self.rng, self.X = wrapper, rng, X
        self.is_audited = wrapper.smoothing == "auto"
        self.template = seed(unfitted_copy(estimator), rng)
        self.seen = not is_prefitted(self.template)
        last = last_step(self.template)
        draws_its_own = hasattr(last, "predict_distribution") and hasattr(last, "n_members")
        is_taken_as_it_is = wrapper.method == "auto" and not self.is_audited
        if wrapper.n_members and is_taken_as_it_is and draws_its_own and self.seen:
            last.set_params(n_members=wrapper.n_members)

        self.model, self.sample = unfitted_copy(self.template), None
        if y is None and ignores_fit(self.model):
            check_is_fitted(self.model)
        else:
            self.sample = Sample.checked(self.model, X, y, params, rng)
            self.sample.fit(self.model)
        check_fitted_step(unwrap(self.model)[1])
        self.classes = fitted_classes(self.model, None if self.sample is None else self.sample.y)
        bind_measure(wrapper.measure, self.classes)

    def build(self) -> Chain:
        chain = self._members()
        if self.wrapper.random_state is None:
            # The audit's choices only add noise, which must not make a seeded model vary.
            self.rng = np.random.RandomState(0)
            self.sample = self.sample and replace(self.sample, rng=self.rng)
        if self.is_audited or self.wrapper.novelty is not None:
            self._add_audit_and_novelty(chain)
        return chain

    def record(self) -> RowRecord | None:
        """Return hashes of the rows that have shaped the fitted wrapper."""
        is_shaped = self.seen or self.is_audited or self.wrapper.novelty is not None
        sample = self.sample
        return record_rows(sample.X, sample.weights) if is_shaped and sample is not None else None

    def _members(self) -> Chain:
        """Find the model's members, or refit it to make some, and settle whose labels to give."""
        wrapper, (preprocessing, last) = self.wrapper, unwrap(self.model)
        shrinkage = 0.0 if wrapper.smoothing in ("auto", None) else float(wrapper.smoothing)
        options = Options(wrapper.n_members, self.rng, shrinkage, self.is_audited)
        source = find_source(last, options)
        has_members = not isinstance(source, PlainSource)
        self.audited_model, self.audited_template = self.model, None
        if wrapper.method == "bootstrap" or not (has_members or self.is_audited):
            self.audited_template = self._resampling_template()
            self.audited_model = self.sample.fit(unfitted_copy(self.audited_template))  # type: ignore[union-attr]
            preprocessing, resampled = unwrap(self.audited_model)
            source = find_source(resampled, options)
        source.classes = self.classes
        chain = Chain(preprocessing, source, names=column_names(self.X))
        chain.labels_are_likeliest = predicts_likeliest(source)
        if hasattr(last, "predict") and not (has_members and self._gives_likeliest_class(last)):
            chain.label_model = self.model
        return chain

    def _gives_likeliest_class(self, last: Any) -> bool:
        """Tell whether the user has left the choice of labels to the probabilities."""
        if is_prefitted(self.template) or is_wrapper(last) or carries_rule(self.model):
            return False
        return not hasattr(last, "assess") or label_costs(last.measure, self.classes) is None

    def _resampling_template(self) -> Any:
        """Return the model with its last step refitted on resamples, behind one fit of the rest.

        Refitting the rest too would lose rare categories, and put copies of a row on both sides
        of every split inside a search or a TargetEncoder.
        """
        wrapper, name = self.wrapper, type(last_step(self.model)).__name__
        if is_prefitted(self.template):
            raise ValueError(
                f"This {name} would have to be refitted on resamples to get members, but it is "
                "frozen. Keep smoothing='auto' and method='auto', which audit it as it is; or pass "
                "it without FrozenEstimator, with its training rows."
            )
        if is_pairwise(self.model):
            raise ValueError(
                f"{name} takes a precomputed kernel or distances, which cannot be resampled by "
                "row. Keep smoothing='auto' and method='auto', or pass it the features."
            )
        n_members, state = wrapper.n_members or DEFAULT_RESAMPLES, self.rng.randint(2**31 - 1)
        return with_last_step(
            settled_copy(self.template, self.model),
            lambda last: Bootstrap(last, n_members, wrapper.n_jobs, state, wrapper.verbose),
        )

    def _add_audit_and_novelty(self, chain: Chain) -> None:
        """Add the audit and novelty to the chain, both from the same rows."""
        sample, wrapper, rng = self._labelled_sample(chain), self.wrapper, self.rng
        check_not_empty(sample.y)
        if sample.clusters.max() + 1 < N_FOLDS:  # So few groups can only be kinds of row.
            sample = replace(sample, groups=None)
        labels = label_positions(sample.y, self.classes)
        evidence = choose_evidence(sample, labels, len(self.classes))
        if not self.seen and self.sample is not None:
            is_open = isinstance(wrapper.seen, str)
            self.seen = bool(
                has_seen(self.model, sample.X, sample.y, rng) if is_open else wrapper.seen
            )

        chain.view, X = View(), sample.take(evidence.rows)
        description = chain.view.fit(
            self.audited_model, chain.source, X, evidence.labels, self.seen, rng
        )
        proba = np.eye(len(self.classes))[evidence.labels]
        if self.is_audited:
            held_out = self._held_out(chain, sample, evidence.rows)
            options = Options(wrapper.n_members, rng)
            chain.audit = Audit(held_out, description, evidence, self.classes, options)
            places = evidence.rows.searchsorted(held_out.rows)
            audited = chain.audit.encode(
                held_out.moments, description.points[places], description.unknown[places]
            )
            proba[places] = audited[:, :-1]

        folds, distances = shuffled_clusters(evidence.clusters, rng), None
        points = chain.view.points.without_unused(description.points)
        detector = None if isinstance(wrapper.novelty, str) else wrapper.novelty
        # Bags of words are all far apart.
        has_distance = points.shape[1] and description.reading.counts is None
        if has_distance and (self.is_audited or detector is None):
            chain.distance, guesses = Distance(), proba.argmax(axis=1)
            distances = chain.distance.fit(
                points, evidence.labels, guesses, folds, len(self.classes), rng
            )
        if self.is_audited:
            chain.temperature = fit_temperature(proba, distances, description, evidence, places)
        if wrapper.novelty is not None:
            chain.novelty = Novelty(
                self.audited_model,
                chain.view,
                description,
                evidence,
                folds,
                distances,
                detector,
                rng,
            )

    def _labelled_sample(self, chain: Chain) -> Sample:
        """Return the sample. Novelty alone can make do with a frozen model's own predictions."""
        if self.sample is not None:
            return self.sample
        if self.X is None:
            raise ValueError(
                "The audit and novelty are fitted on rows. Call fit(X, y), best with rows that the "
                "model was not trained on; or set novelty=None and smoothing to a number or None."
            )
        if self.is_audited:
            raise ValueError("smoothing='auto' needs labels. Call fit(X, y), or set a number.")
        proba = predict_moments(chain.preprocessing, chain.source, self.X).proba
        return Sample(
            self.X, self.classes[proba.argmax(axis=1)], np.ones(len(proba)), None, self.rng
        )

    def _held_out(self, chain: Chain, sample: Sample, rows: np.ndarray) -> HeldOut:
        """Take the cheapest sound predictions for rows that the model did not see."""
        if not self.seen and is_frozen(self.model):
            moments = predict_moments(chain.preprocessing, chain.source, sample.take(rows))
            return HeldOut(rows, moments)
        refit = partial(
            cross_fitted,
            classes=self.classes,
            rows=rows,
            n_jobs=self.wrapper.n_jobs,
            verbose=self.wrapper.verbose,
        )
        if self.seen and is_prefitted(self.template):
            self._check_refittable()
            # What the frozen model was fitted with is unknown, but weights are likely the same.
            template = seed(refittable_copy(self.model), self.rng)
            params, is_square = usable_params(template, sample.params), is_pairwise(template)
            return refit(template, sample=replace(sample, params=params, is_pairwise=is_square))
        if (found := out_of_bag(self.audited_model, chain.source, sample, rows)) is not None:
            return found
        if self.audited_template is None:
            return refit(settled_copy(self.template, self.model), sample=sample)
        return refit(self.audited_template, sample=sample)

    def _check_refittable(self) -> None:
        """Refuse a model that has learnt from a frozen one's answers on its own training rows."""
        last = last_step(self.model)
        if not is_frozen(self.model) and isinstance(
            last, CalibratedClassifierCV | StackingClassifier
        ):
            raise ValueError(
                "These include rows that the frozen model was trained on, which mislead the "
                f"{type(last).__name__} around it. Give held-out rows, or leave that out: "
                "the audit calibrates by itself."
            )
