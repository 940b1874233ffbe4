"""Getting held-out predictions from a fitted model, and fitting the audit to them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier

from sklearn_wuq._fitting._cloning import refittable_copy, seed
from sklearn_wuq._fitting._nesting import (
    contains_frozen,
    is_frozen,
    is_trained_elsewhere,
    last_step,
    parts,
    transform,
)
from sklearn_wuq._fitting._routing import usable_params
from sklearn_wuq._fitting._splitting import Sample, is_pairwise
from sklearn_wuq._held_out._cross_fitted import cross_fitted
from sklearn_wuq._held_out._out_of_bag import out_of_bag
from sklearn_wuq._held_out._predictions import HeldOut, source_answers, source_proba
from sklearn_wuq._held_out._small_copies import SmallCopies, fit_small_copies
from sklearn_wuq.audit._model import MEMBER_ROWS, Audit, AuditedModel, HeldOutRows, fit_audit
from sklearn_wuq.audit._report import (
    AuditReport,
    report_audit,
    warn_of_swapped_classes,
)
from sklearn_wuq.estimators._model_fitting import Fitted
from sklearn_wuq.estimators._samples import LabelledRows
from sklearn_wuq.measures._assessment import label_costs
from sklearn_wuq.sources._labels import is_monotone
from sklearn_wuq.sources._scores import ScoresSource, are_frequencies


def audit_model(
    wrapper: Any,
    fitted: Fitted,
    rows: LabelledRows,
    surprise: np.ndarray,
    seen: bool,
    training: Sample | None,
) -> tuple[Audit, np.ndarray, AuditReport]:
    """Return the audit, its cross-validated probabilities for the held-out rows, and its report."""
    sample, source, proba = rows.sample, fitted.predictor.source, rows.held_out.proba.copy()
    places, labels = rows.labels.known()
    given = HeldOutRows(proba[places], rows.encoded.points[places], surprise[places], labels)
    if is_frozen(fitted.estimator):
        warn_of_swapped_classes(source.classes, labels, given.proba)

    def disagreement(some: np.ndarray) -> np.ndarray:
        # Members that overfit disagree otherwise on their training rows than on new ones.
        if rows.held_out.members is not None and not source.is_posterior:
            return np.asarray(rows.held_out.members[places[some]])
        X = sample.take(labels.rows[some])
        return source_answers(fitted.predictor.preprocessing, source, X)[:, -2:]

    held_out = rows.held_out._replace(rows=labels.rows, proba=given.proba)
    copies, remedy = _small_copies(fitted, sample, held_out, seen, training, wrapper.n_jobs)
    costs = label_costs(wrapper.measure, source.classes)
    keeps_labels = fitted.predictor.label_model is not None and costs is None
    model = AuditedModel(
        source,
        disagreement,
        _is_posterior(fitted, sample, labels.rows),
        copies,
        is_monotone(fitted.estimator),
        keeps_labels,
        costs,
    )
    audit, findings = fit_audit(model, given, sample, wrapper.n_members)
    proba[places] = findings.proba
    report = report_audit(
        audit, rows.held_out, rows.labels, proba, sample, rows.encoder.kinds(), findings, remedy
    )
    return audit, proba, report


def _is_posterior(fitted: Fitted, sample: Sample, rows: np.ndarray) -> bool:
    """Of a function or stored scores, only the scores themselves tell what the members are."""
    source = fitted.predictor.source
    if not isinstance(source, ScoresSource):
        return source.is_posterior
    X = sample.take(rows[:: 1 + len(rows) // MEMBER_ROWS])
    return not are_frequencies(source.encode(transform(fitted.predictor.preprocessing, X)))


def _small_copies(
    fitted: Fitted,
    sample: Sample,
    held_out: HeldOut,
    seen: bool,
    training: Sample | None,
    n_jobs: int | None,
) -> tuple[SmallCopies | None, str]:
    """Return the copies for the learning curve, or else what it would take to get some."""
    estimator, template, own_rows = fitted.estimator, fitted.template, sample
    if any(map(is_trained_elsewhere, parts(estimator, fitted=True))):
        return None, (
            "A function or stored scores cannot be refitted. Wrap the model itself, with X_train "
            "and y_train. For the split alone, several labels a row will do, as votes."
        )
    if contains_frozen(estimator) and not seen and training is None:
        return None, "Pass the frozen model's training rows to fit, as X_train and y_train."
    if seen and training is not None and len(training.y) > len(sample.y):
        # The held-out predictions are then those of copies that had only the rows of `sample`.
        return (
            None,
            "X shares rows with X_train. Leave those out of X, or give all of X_train as X.",
        )
    try:
        if contains_frozen(estimator):
            template = seed(refittable_copy(estimator), sample.rng)
            if seen or training is None:
                own_rows = sample = _for_refits(template, sample)
            else:
                own_rows = _for_refits(template, replace(training, rng=sample.rng))
                sample, held_out = _for_refits(template, sample), held_out._replace(share=1.0)
        classes = fitted.predictor.source.classes
        return fit_small_copies(template, classes, own_rows, sample, held_out, n_jobs), ""
    except ValueError as reason:
        return None, f"Give more rows, of every class. It cannot be measured because {reason}."


def _for_refits(template: Any, sample: Sample) -> Sample:
    """What a frozen model was fitted with is unknown, but weights are likely the same."""
    params = usable_params(template, sample.params)
    return replace(sample, params=params, is_pairwise=is_pairwise(template))


def held_out_predictions(
    wrapper: Any, fitted: Fitted, sample: Sample, rows: np.ndarray, seen: bool
) -> HeldOut:
    """Take the cheapest sound predictions for rows that the model did not see."""
    model, estimator = fitted.predictor, fitted.estimator
    if wrapper.smoothing != "auto" or (not seen and is_frozen(estimator)):
        proba = source_proba(model.preprocessing, model.source, sample.take(rows))
        return HeldOut(rows, proba, "taken as new to the frozen model")
    refit = partial(
        cross_fitted,
        classes=model.source.classes,
        rows=rows,
        n_jobs=wrapper.n_jobs,
        verbose=wrapper.verbose,
    )
    if seen and contains_frozen(estimator):
        _check_refittable(estimator)
        template = seed(refittable_copy(estimator), sample.rng)
        return refit(template, sample=_for_refits(template, sample))
    found = out_of_bag(fitted.with_members, model.source, sample, rows)
    return found or refit(fitted.template, sample=sample)


def _check_refittable(estimator: Any) -> None:
    """Refuse a model that has learnt from a frozen one's answers on its own training rows."""
    last = last_step(estimator)
    if not is_frozen(estimator) and isinstance(last, CalibratedClassifierCV | StackingClassifier):
        raise ValueError(
            "These include rows that the frozen model was trained on, which mislead the "
            f"{type(last).__name__} around it. Give held-out rows, or leave that out: "
            "the audit calibrates by itself."
        )
