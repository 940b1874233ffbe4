"""Fitting the audit and novelty around a fitted model, both from the same labelled rows."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier

from sklearn_wuq._encoding._encoder import Encoded, KnownRows, RowEncoder, fit_encoder
from sklearn_wuq._fitting._cloning import refittable_copy, seed
from sklearn_wuq._fitting._nesting import contains_frozen, is_frozen, last_step, transform
from sklearn_wuq._fitting._routing import usable_params
from sklearn_wuq._fitting._splitting import Sample, is_pairwise
from sklearn_wuq._held_out._cross_fitted import cross_fitted
from sklearn_wuq._held_out._out_of_bag import out_of_bag
from sklearn_wuq._held_out._predictions import HeldOut, source_proba
from sklearn_wuq._labels._checks import label_positions
from sklearn_wuq._labels._comparing import positions_in
from sklearn_wuq._prediction._stages import StagedPredictor
from sklearn_wuq._tables._rows import some_rows
from sklearn_wuq._tables._stacking import stack_rows
from sklearn_wuq.audit._labels import MOST_ROWS, Labels, gather_labels
from sklearn_wuq.audit._model import Audit, fit_audit
from sklearn_wuq.audit._report import (
    AuditReport,
    report_audit,
    warn_of_absent_classes,
    warn_of_swapped_classes,
)
from sklearn_wuq.estimators._model_fitting import Fitted
from sklearn_wuq.novelty._remoteness import Remoteness, fit_remoteness
from sklearn_wuq.novelty._score import fit_novelty
from sklearn_wuq.novelty._swaps import Swaps, fit_swaps
from sklearn_wuq.sources._labels import is_monotone


class LabelledRows(NamedTuple):
    """What the audit and novelty learn from."""

    sample: Sample
    #: The rows that have a held-out prediction, with their labels.
    held_out: HeldOut
    labels: Labels
    #: Those and all other rows that count as known, and the same as the encoder reads them.
    known: KnownRows
    encoder: RowEncoder
    encoded: Encoded


def learn_stages(
    wrapper: Any, fitted: Fitted, sample: Sample, seen: bool, training: Sample | None
) -> tuple[StagedPredictor, AuditReport | None]:
    """Add what the wrapper asks for. `training` holds a frozen model's own rows, if given."""
    rows = _gather_rows(wrapper, fitted, sample, seen, training)
    remoteness, swaps, if_new = _fit_remoteness(wrapper.novelty, rows)
    surprise = if_new if remoteness is None else remoteness.tail(if_new)
    audit, novelty, report, proba = None, None, None, rows.held_out.proba
    keeps_order = is_monotone(fitted.estimator)
    if wrapper.smoothing == "auto":
        audit, proba, report = _fit_audit(fitted, rows, surprise, wrapper.n_members, keeps_order)
    if remoteness is not None:
        is_held_out = audit is not None or not seen
        novelty = fit_novelty(
            remoteness, swaps, if_new, proba, rows.labels, is_held_out, keeps_order
        )
    model = vars(fitted.predictor)
    return StagedPredictor(**model, encoder=rows.encoder, audit=audit, novelty=novelty), report


def _gather_rows(
    wrapper: Any, fitted: Fitted, sample: Sample, seen: bool, training: Sample | None
) -> LabelledRows:
    classes = fitted.predictor.source.classes
    given = gather_labels(sample, label_positions(sample.y, classes), len(classes))
    held_out = _held_out(wrapper, fitted, sample, given.rows, seen)
    labels = given.take(given.rows.searchsorted(held_out.rows))
    if wrapper.smoothing == "auto":
        warn_of_absent_classes(classes, given)
    known = _known_rows(sample, given, labels, classes, seen, training)
    features = transform(fitted.predictor.preprocessing, known.X)
    encoder, encoded = fit_encoder(fitted.estimator, known, features, held_out.proba)
    return LabelledRows(sample, held_out, labels, known, encoder, encoded)


def _fit_remoteness(
    novelty: Any, rows: LabelledRows
) -> tuple[Remoteness | None, Swaps, np.ndarray]:
    """Return what novelty measures with, and how remote the held-out rows would be if new."""
    sample, held_out, labels, known, encoder, encoded = rows
    swaps: Swaps = {}
    if novelty is None:
        return None, swaps, np.zeros(len(labels.rows))
    if encoder.place == "rows":
        swaps = fit_swaps(known.X, encoder.profile.schema, encoded.cells, known.labels, sample.rng)
    detector, guesses = None if isinstance(novelty, str) else novelty, held_out.proba.argmax(axis=1)
    remoteness, if_new = fit_remoteness(
        encoded, known.labels, guesses, labels, detector, sample.rng
    )
    return remoteness, swaps, if_new


def _fit_audit(
    fitted: Fitted,
    rows: LabelledRows,
    surprise: np.ndarray,
    n_members: int | None,
    keeps_order: bool,
) -> tuple[Audit, np.ndarray, AuditReport]:
    """Return the audit, its cross-validated probabilities for the held-out rows, and its report."""
    sample, held_out, labels, _, encoder, encoded = rows
    classes, proba = fitted.predictor.source.classes, held_out.proba.copy()
    places, in_scope = labels.known()
    if is_frozen(fitted.estimator):
        warn_of_swapped_classes(classes, in_scope, proba[places])
    given = proba[places], encoded.points[places], surprise[places], in_scope
    audit, proba[places] = fit_audit(*given, sample, classes, n_members, not keeps_order)
    return audit, proba, report_audit(audit, held_out, labels, proba, sample, encoder.kinds())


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
