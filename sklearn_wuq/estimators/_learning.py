"""Fitting the audit and novelty around a fitted model, both from the same labelled rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier

from sklearn_wuq._encoding._encoder import KnownRows, fit_encoder
from sklearn_wuq._fitting._cloning import refittable_copy, seed
from sklearn_wuq._fitting._nesting import is_frozen, is_prefitted, last_step, transform
from sklearn_wuq._fitting._routing import usable_params
from sklearn_wuq._fitting._splitting import Sample, is_pairwise
from sklearn_wuq._held_out._predictions import HeldOut, cross_fitted, out_of_bag, source_proba
from sklearn_wuq._labels._checks import label_positions
from sklearn_wuq._labels._comparing import positions_in
from sklearn_wuq._prediction._stages import StagedPredictor
from sklearn_wuq._tables._rows import some_rows
from sklearn_wuq._tables._stacking import stack_rows
from sklearn_wuq.audit._labels import MOST_ROWS, Labels, gather_labels
from sklearn_wuq.audit._model import fit_audit
from sklearn_wuq.audit._report import (
    AuditReport,
    report_audit,
    warn_of_absent_classes,
    warn_of_swapped_classes,
)
from sklearn_wuq.estimators._model_fitting import Fitted
from sklearn_wuq.novelty._remoteness import fit_remoteness
from sklearn_wuq.novelty._score import fit_novelty
from sklearn_wuq.novelty._swaps import fit_swaps
from sklearn_wuq.sources._base import Options
from sklearn_wuq.sources._labels import is_monotone


def learn_stages(
    wrapper: Any, fitted: Fitted, sample: Sample, seen: bool, training: Sample | None
) -> tuple[StagedPredictor, AuditReport | None]:
    """Add what the wrapper asks for. `training` holds a frozen model's own rows, if given."""
    classes, rng = fitted.predictor.source.classes, sample.rng
    given = gather_labels(sample, label_positions(sample.y, classes), len(classes))
    held_out = _held_out(wrapper, fitted, sample, given.rows, seen)
    labels = given.take(given.rows.searchsorted(held_out.rows))

    known = _known_rows(sample, given, labels, classes, seen, training)
    features = transform(fitted.predictor.preprocessing, known.X)
    encoder, encoded = fit_encoder(fitted.estimator, known, features, held_out.proba)
    audit = novelty = report = None
    proba, surprise = held_out.proba.copy(), np.zeros(len(labels.rows))
    is_audited, keeps_order = wrapper.smoothing == "auto", is_monotone(fitted.estimator)

    if wrapper.novelty is not None:
        swaps = {}
        if encoder.place == "rows":
            swaps = fit_swaps(known.X, encoder.profile.schema, encoded.cells, known.labels, rng)
        detector = None if isinstance(wrapper.novelty, str) else wrapper.novelty
        remoteness, if_new = fit_remoteness(
            encoded, known.labels, proba.argmax(axis=1), labels, detector, rng
        )
        surprise = remoteness.tail(if_new)

    if is_audited:
        rows, in_scope = labels.known()
        options = Options(wrapper.n_members, rng)
        evidence = proba[rows], encoded.points[rows], surprise[rows], in_scope
        audit, proba[rows] = fit_audit(*evidence, sample, classes, options, not keeps_order)
        report = report_audit(audit, held_out, labels, proba, sample, encoder.kinds())
        warn_of_absent_classes(classes, given)
        if is_frozen(fitted.estimator):
            warn_of_swapped_classes(classes, in_scope, held_out.proba[rows])

    if wrapper.novelty is not None:
        is_held_out = is_audited or not seen
        novelty = fit_novelty(remoteness, swaps, if_new, proba, labels, is_held_out, keeps_order)
    staged = StagedPredictor(
        **vars(fitted.predictor), encoder=encoder, audit=audit, novelty=novelty
    )
    return staged, report


def _held_out(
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
    if seen and is_prefitted(estimator):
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


def _known_rows(
    sample: Sample,
    given: Labels,
    held_out: Labels,
    classes: np.ndarray,
    seen: bool,
    training: Sample | None,
) -> KnownRows:
    """Return the held-out rows, then the others that were given, then the training rows."""
    is_held_out = np.isin(given.rows, held_out.rows)
    given = given.take(np.argsort(~is_held_out, kind="stable"))
    X, labels = sample.take(given.rows), given.commonest()
    counts = given.counts if sample.votes is None else np.ones(len(labels))
    is_complete = seen and len(labels) == len(np.unique(sample.units[sample.weights > 0]))
    if training is not None:
        rows = some_rows(len(training.y), MOST_ROWS, sample.rng)
        X, is_complete = stack_rows([X, training.take(rows)]), len(rows) == len(training.y)
        labels = np.r_[labels, positions_in(classes, training.y[rows])]
        counts = np.r_[counts, np.ones(len(rows))]
    return KnownRows(X, labels, counts, seen, is_complete)
