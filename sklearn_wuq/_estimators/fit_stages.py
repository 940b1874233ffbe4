"""Fitting the audit and novelty around a fitted model, both from the same labelled rows.

Getting held-out predictions from a fitted model, and fitting the audit to them.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier

from sklearn_wuq._calibration.audit import MEMBER_ROWS, Audit, AuditedModel, HeldOutRows, fit_audit
from sklearn_wuq._calibration.held_out import (
    HeldOutPredictions,
    cross_fitted,
    out_of_bag,
    source_answers,
    source_proba,
)
from sklearn_wuq._calibration.labels import MOST_ROWS, RowLabels, gather_labels
from sklearn_wuq._calibration.learning_curve import SmallCopies, fit_small_copies
from sklearn_wuq._calibration.report import (
    AuditReport,
    report_audit,
    warn_of_absent_classes,
    warn_of_swapped_classes,
)
from sklearn_wuq._estimators.fit_model import FittedModel
from sklearn_wuq._estimators.options import FitOptions
from sklearn_wuq._estimators.predictor import StagedPredictor
from sklearn_wuq._estimators.samples import LabelledRows
from sklearn_wuq._members.generic import ScoresSource, are_frequencies
from sklearn_wuq._members.labels import has_class_bias, is_monotone
from sklearn_wuq._novelty.encoder import KnownRows, fit_encoder
from sklearn_wuq._novelty.odd_cells import (
    InertColumns,
    Swaps,
    beside_scores,
    fit_swaps,
    probe_columns,
)
from sklearn_wuq._novelty.remoteness import Remoteness, fit_remoteness
from sklearn_wuq._novelty.score import (
    ENTROPY_WEIGHT,
    ENTROPY_WEIGHT_FOR_WORDS,
    fit_novelty,
    with_odd_cells,
)
from sklearn_wuq._utils.cloning import refittable_copy, set_seeds
from sklearn_wuq._utils.containers import subsample_rows
from sklearn_wuq._utils.editing import stack_rows
from sklearn_wuq._utils.labels import label_positions, positions_in
from sklearn_wuq._utils.nesting import (
    contains_frozen,
    is_frozen,
    is_trained_elsewhere,
    is_unlabelled,
    last_step,
    nested_estimators,
    stored_score_columns,
    transform,
)
from sklearn_wuq._utils.routing import usable_params
from sklearn_wuq._utils.splitting import Sample, is_pairwise
from sklearn_wuq._utils.typing import Estimator
from sklearn_wuq.measures._quantify import label_costs


def fit_stages(
    options: FitOptions, fitted: FittedModel, sample: Sample, seen: bool, training: Sample | None
) -> tuple[StagedPredictor, AuditReport | None]:
    """Add what the wrapper asks for. `training` holds a frozen model's own rows, if given."""
    rows = _gather_rows(options, fitted, sample, seen, training)
    remoteness, swaps, if_new = _fit_remoteness(options, rows)
    surprise = if_new if remoteness is None else remoteness.tail(if_new)
    audit, novelty, report, proba = None, None, None, rows.held_out.proba
    keeps_order = is_monotone(fitted.estimator)
    if options.is_audited:
        audit, proba, report = audit_model(options, fitted, rows, surprise, seen, training)
        # The audit learnt nothing from rows of other classes, but will correct their like too.
        if len(foreign := np.flatnonzero(rows.labels.commonest() < 0)):
            own, points = np.ascontiguousarray(proba[foreign].T), rows.encoded.points[foreign]
            proba[foreign] = audit.correction(own, points, surprise[foreign]).T
    if remoteness is not None:
        is_text = rows.encoder.reads_words(rows.known.X, rows.encoded.features)
        # The rows' doubt says something of new rows only if their probabilities are held out.
        is_held_out = audit is not None or not seen
        doubt_weight = (ENTROPY_WEIGHT_FOR_WORDS if is_text else ENTROPY_WEIGHT) * is_held_out
        novelty = fit_novelty(
            remoteness, swaps, if_new, proba, rows.labels, doubt_weight, keeps_order
        )
        novelty = with_odd_cells(novelty, rows.encoded, if_new, proba, rows.labels)
        novelty.inert = _find_inert(fitted, rows, swaps)
    predictor = StagedPredictor(
        **vars(fitted.predictor), encoder=rows.encoder, audit=audit, novelty=novelty
    )
    # A tilt, such as class weights, is to be undone on every row.
    is_corrected = report is not None and report.weight > 0 and not has_class_bias(fitted.estimator)
    may_lack_cells = rows.encoder.unaudited is not None or rows.known.may_know_more
    predictor.yields_to_model = is_corrected and may_lack_cells
    return predictor, report


def _gather_rows(
    options: FitOptions, fitted: FittedModel, sample: Sample, seen: bool, training: Sample | None
) -> LabelledRows:
    classes = fitted.predictor.source.classes
    given = gather_labels(sample, label_positions(sample.y, classes), len(classes))
    held_out = held_out_predictions(options, fitted, sample, given.rows, seen)
    labels = given.take(given.rows.searchsorted(held_out.rows))
    if options.is_audited:
        warn_of_absent_classes(classes, given)
    known = _known_rows(fitted, sample, given, labels, seen, training)
    features = transform(fitted.predictor.preprocessing, known.X)
    encoder, encoded = fit_encoder(fitted.estimator, known, features, held_out.proba)
    return LabelledRows(sample, held_out, labels, known, encoder, encoded)


def _fit_remoteness(
    options: FitOptions, rows: LabelledRows
) -> tuple[Remoteness | None, Swaps, np.ndarray]:
    """Return what novelty measures with, and how remote the held-out rows would be if new."""
    sample, held_out, labels, known, encoder, encoded = rows
    swaps: Swaps = {}
    if not options.has_novelty:
        return None, swaps, np.zeros(len(labels.rows))
    if encoder.place == "rows":
        swaps = fit_swaps(known.X, encoder.profile.schema, encoded.cells, known.labels, sample.rng)
    guesses = held_out.proba.argmax(axis=1)
    remoteness, if_new = fit_remoteness(
        encoded, known.labels, guesses, labels, options.detector, sample.rng
    )
    return remoteness, swaps, if_new


def _find_inert(fitted: FittedModel, rows: LabelledRows, swaps: Swaps) -> InertColumns | None:
    """Find the columns that cannot change the model's answer."""
    if len(stored_score_columns(fitted.estimator, rows.known.X)):
        return beside_scores(rows.encoder)
    predict = partial(source_proba, fitted.predictor.preprocessing, fitted.predictor.source)
    return probe_columns(predict, rows.known.X, rows.held_out.proba, rows.encoder, swaps)


def _known_rows(
    fitted: FittedModel,
    sample: Sample,
    given: RowLabels,
    held_out: RowLabels,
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
        rows = subsample_rows(len(training.y), MOST_ROWS, sample.rng)
        X, all_rows = stack_rows([X, training.take(rows)]), stack_rows([all_rows, training.X])
        labels = np.r_[labels, positions_in(classes, training.y[rows])]
        counts = np.r_[counts, np.ones(len(training.y))]
    may_know_more = training is None and contains_frozen(model)
    is_complete = seen or training is not None
    return KnownRows(X, labels, all_rows, counts, seen, is_complete, may_know_more)


def audit_model(
    options: FitOptions,
    fitted: FittedModel,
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
    copies, remedy = _small_copies(fitted, sample, held_out, seen, training, options.n_jobs)
    costs = label_costs(options.measure, source.classes)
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
    audit, findings = fit_audit(model, given, sample, options.n_members)
    proba[places] = findings.proba
    report = report_audit(
        audit, rows.held_out, rows.labels, proba, sample, rows.encoder.kinds(), findings, remedy
    )
    return audit, proba, report


def _is_posterior(fitted: FittedModel, sample: Sample, rows: np.ndarray) -> bool:
    """Of a function or stored scores, only the scores themselves tell what the members are."""
    source = fitted.predictor.source
    if not isinstance(source, ScoresSource):
        return source.is_posterior
    X = sample.take(rows[:: 1 + len(rows) // MEMBER_ROWS])
    return not are_frequencies(source.encode(transform(fitted.predictor.preprocessing, X)))


def _small_copies(
    fitted: FittedModel,
    sample: Sample,
    held_out: HeldOutPredictions,
    seen: bool,
    training: Sample | None,
    n_jobs: int | None,
) -> tuple[SmallCopies | None, str]:
    """Return the copies for the learning curve, or else what it would take to get some."""
    estimator, template, own_rows = fitted.estimator, fitted.template, sample
    if any(map(is_trained_elsewhere, nested_estimators(estimator, fitted=True))):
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
            template = set_seeds(refittable_copy(estimator), sample.rng)
            if seen or training is None:
                own_rows = sample = _for_refits(template, sample)
            else:
                own_rows = _for_refits(template, replace(training, rng=sample.rng))
                sample, held_out = _for_refits(template, sample), held_out._replace(share=1.0)
        classes = fitted.predictor.source.classes
        return fit_small_copies(template, classes, own_rows, sample, held_out, n_jobs), ""
    except ValueError as reason:
        return None, f"Give more rows, of every class. It cannot be measured because {reason}."


def _for_refits(template: Estimator, sample: Sample) -> Sample:
    """What a frozen model was fitted with is unknown, but weights are likely the same."""
    params = usable_params(template, sample.params)
    return replace(sample, params=params, is_pairwise=is_pairwise(template))


def held_out_predictions(
    options: FitOptions, fitted: FittedModel, sample: Sample, rows: np.ndarray, seen: bool
) -> HeldOutPredictions:
    """Take the cheapest sound predictions for rows that the model did not see."""
    model, estimator = fitted.predictor, fitted.estimator
    if not options.is_audited or (not seen and is_frozen(estimator)):
        proba = source_proba(model.preprocessing, model.source, sample.take(rows))
        return HeldOutPredictions(rows, proba, "taken as new to the frozen model")
    refit = partial(
        cross_fitted,
        classes=model.source.classes,
        rows=rows,
        n_jobs=options.n_jobs,
        verbose=options.verbose,
    )
    if seen and contains_frozen(estimator):
        _check_refittable(estimator)
        template = set_seeds(refittable_copy(estimator), sample.rng)
        return refit(template, sample=_for_refits(template, sample))
    found = out_of_bag(fitted.with_members, model.source, sample, rows)
    return found or refit(fitted.template, sample=sample)


def _check_refittable(estimator: Estimator) -> None:
    """Refuse a model that has learnt from a frozen one's answers on its own training rows."""
    last = last_step(estimator)
    if not is_frozen(estimator) and isinstance(last, CalibratedClassifierCV | StackingClassifier):
        raise ValueError(
            "These include rows that the frozen model was trained on, which mislead the "
            f"{type(last).__name__} around it. Give held-out rows, or leave that out: "
            "the audit calibrates by itself."
        )
