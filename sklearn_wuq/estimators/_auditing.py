"""Getting held-out predictions from a fitted model, and fitting the audit to them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier

from sklearn_wuq._fitting._cloning import refittable_copy, seed
from sklearn_wuq._fitting._nesting import contains_frozen, is_frozen, last_step
from sklearn_wuq._fitting._routing import usable_params
from sklearn_wuq._fitting._splitting import Sample, is_pairwise
from sklearn_wuq._held_out._cross_fitted import cross_fitted
from sklearn_wuq._held_out._out_of_bag import out_of_bag
from sklearn_wuq._held_out._predictions import HeldOut, source_proba
from sklearn_wuq.audit._model import Audit, fit_audit
from sklearn_wuq.audit._report import (
    AuditReport,
    report_audit,
    warn_of_swapped_classes,
)
from sklearn_wuq.estimators._model_fitting import Fitted
from sklearn_wuq.estimators._samples import LabelledRows
from sklearn_wuq.sources._labels import is_monotone


def audit_model(
    wrapper: Any,
    fitted: Fitted,
    rows: LabelledRows,
    surprise: np.ndarray,
    seen: bool,
    training: Sample | None,
) -> tuple[Audit, np.ndarray, AuditReport]:
    """Return the audit, its cross-validated probabilities for the held-out rows, and its report."""
    sample, held_out, labels = rows.sample, rows.held_out, rows.labels
    classes, proba = fitted.predictor.source.classes, held_out.proba.copy()
    places, in_scope = labels.known()
    if is_frozen(fitted.estimator):
        warn_of_swapped_classes(classes, in_scope, proba[places])
    given = proba[places], rows.encoded.points[places], surprise[places], in_scope
    audit, proba[places] = fit_audit(
        *given, sample, classes, wrapper.n_members, not is_monotone(fitted.estimator)
    )
    return audit, proba, report_audit(audit, held_out, labels, proba, sample, rows.encoder.kinds())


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
        # What the frozen model was fitted with is unknown, but weights are likely the same.
        template = seed(refittable_copy(estimator), sample.rng)
        params, is_square = usable_params(template, sample.params), is_pairwise(template)
        return refit(template, sample=replace(sample, params=params, is_pairwise=is_square))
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
