"""Fitting the audit and novelty around a fitted model, both from the same labelled rows."""

from functools import partial
from typing import Any

import numpy as np

from sklearn_wuq._encoding._encoder import KnownRows, fit_encoder
from sklearn_wuq._fitting._nesting import (
    contains_frozen,
    is_unlabelled,
    stored_score_columns,
    transform,
)
from sklearn_wuq._fitting._splitting import Sample
from sklearn_wuq._held_out._predictions import source_proba
from sklearn_wuq._labels._checks import label_positions
from sklearn_wuq._labels._comparing import positions_in
from sklearn_wuq._prediction._stages import StagedPredictor
from sklearn_wuq._tables._rows import some_rows
from sklearn_wuq._tables._stacking import stack_rows
from sklearn_wuq.audit._labels import MOST_ROWS, Labels, gather_labels
from sklearn_wuq.audit._report import (
    AuditReport,
    warn_of_absent_classes,
)
from sklearn_wuq.estimators._auditing import audit_model, held_out_predictions
from sklearn_wuq.estimators._model_fitting import Fitted
from sklearn_wuq.estimators._samples import LabelledRows
from sklearn_wuq.novelty._inert import InertColumns, beside_scores, probe_columns
from sklearn_wuq.novelty._remoteness import Remoteness, fit_remoteness
from sklearn_wuq.novelty._score import (
    DOUBT_WEIGHT,
    DOUBT_WEIGHT_FOR_WORDS,
    fit_novelty,
    with_odd_cells,
)
from sklearn_wuq.novelty._swaps import Swaps, fit_swaps
from sklearn_wuq.sources._labels import carries_rule, is_monotone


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
        audit, proba, report = audit_model(wrapper, fitted, rows, surprise, seen, training)
        # The audit learnt nothing from rows of other classes, but will correct their like too.
        if len(foreign := np.flatnonzero(rows.labels.commonest() < 0)):
            own, points = np.ascontiguousarray(proba[foreign].T), rows.encoded.points[foreign]
            proba[foreign] = audit.correction(own, points, surprise[foreign]).T
    if remoteness is not None:
        is_text = rows.encoder.reads_words(rows.known.X, rows.encoded.features)
        # The rows' doubt says something of new rows only if their probabilities are held out.
        is_held_out = audit is not None or not seen
        doubt_weight = (DOUBT_WEIGHT_FOR_WORDS if is_text else DOUBT_WEIGHT) * is_held_out
        novelty = fit_novelty(
            remoteness, swaps, if_new, proba, rows.labels, doubt_weight, keeps_order
        )
        novelty = with_odd_cells(novelty, rows.encoded, if_new, proba, rows.labels)
        novelty.inert = _find_inert(fitted, rows, swaps)
    predictor = StagedPredictor(
        **vars(fitted.predictor), encoder=rows.encoder, audit=audit, novelty=novelty
    )
    # A tilt, such as class weights, is to be undone on every row.
    is_corrected = report is not None and report.weight > 0 and not carries_rule(fitted.estimator)
    may_lack_cells = rows.encoder.unaudited is not None or rows.known.may_know_more
    predictor.yields_to_model = is_corrected and may_lack_cells
    return predictor, report


def _gather_rows(
    wrapper: Any, fitted: Fitted, sample: Sample, seen: bool, training: Sample | None
) -> LabelledRows:
    classes = fitted.predictor.source.classes
    given = gather_labels(sample, label_positions(sample.y, classes), len(classes))
    held_out = held_out_predictions(wrapper, fitted, sample, given.rows, seen)
    labels = given.take(given.rows.searchsorted(held_out.rows))
    if wrapper.smoothing == "auto":
        warn_of_absent_classes(classes, given)
    known = _known_rows(fitted, sample, given, labels, seen, training)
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


def _find_inert(fitted: Fitted, rows: LabelledRows, swaps: Swaps) -> InertColumns | None:
    """Find the columns that cannot change the model's answer."""
    if len(stored_score_columns(fitted.estimator, rows.known.X)):
        return beside_scores(rows.encoder)
    predict = partial(source_proba, fitted.predictor.preprocessing, fitted.predictor.source)
    return probe_columns(predict, rows.known.X, rows.held_out.proba, rows.encoder, swaps)


def _known_rows(
    fitted: Fitted,
    sample: Sample,
    given: Labels,
    held_out: Labels,
    seen: bool,
    training: Sample | None,
) -> KnownRows:
    """Return all rows, and a sample: the held-out rows, other given rows, and training rows."""
    model, classes = fitted.estimator, fitted.predictor.source.classes
    is_held_out = np.isin(given.rows, held_out.rows)
    given = given.take(np.argsort(~is_held_out, kind="stable"))
    X, labels = sample.take(given.rows), given.commonest()
    counts = (given.counts if sample.votes is None else np.ones(len(labels)))[labels >= 0]

    is_in_scope = (sample.weights > 0) & (positions_in(classes, sample.y) >= 0)
    usable = np.flatnonzero(is_in_scope | is_unlabelled(model, sample.y))
    _, first, sizes = np.unique(sample.units[usable], return_index=True, return_counts=True)
    all_rows = None
    if len(first) > len(counts) or training is not None:
        all_rows = sample.take(usable[first])
        counts = sizes * 1.0 if sample.votes is None else np.ones(len(first))
    if training is not None:
        rows = some_rows(len(training.y), MOST_ROWS, sample.rng)
        X, all_rows = stack_rows([X, training.take(rows)]), stack_rows([all_rows, training.X])
        labels = np.r_[labels, positions_in(classes, training.y[rows])]
        counts = np.r_[counts, np.ones(len(training.y))]
    may_know_more = training is None and contains_frozen(model)
    is_complete = seen or training is not None
    return KnownRows(X, labels, all_rows, counts, seen, is_complete, may_know_more)
