"""Fitting the two stages behind a model, the audit and novelty detection, on held-out predictions.

The *audit* (`_calibration/`) calibrates the model's probabilities, by a multinomial regression on
them and on a kernel smoother of the columns. It then estimates the dispersion of the true
probabilities around them, from the model's posterior or its learning curve. *Novelty detection*
(`_novelty/`) ranks a row's Mahalanobis distance to the nearest centroid of known rows, and finds
cells that are unlike any in their column. Both learn from the same held-out predictions: a frozen
model's predictions for new rows, out-of-bag predictions, or cross-validated ones.

This module prepares what those methods learn from, and calls them in order. It chooses the rows,
has the copies of the model fitted, and says whether its members are a posterior. `fit_stages` lists
the steps, and the helpers follow in the order of use. Three terms recur:

    points       the rows' columns as numeric vectors, on which distances and kernels are computed
    remoteness   a row's log distance to known rows of its predicted class, plus its unknown words
    surprise     minus the log of the share of held-out rows that are at least as remote
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier

from sklearn_wuq._calibration.audit import MEMBER_ROWS, Audit, AuditedModel, HeldOutRows, fit_audit
from sklearn_wuq._calibration.held_out import (
    HeldOutPredictions,
    cross_fitted,
    out_of_bag,
    proba_and_disagreement,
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
from sklearn_wuq._members.generic import ScoresSource, are_frequencies
from sklearn_wuq._members.labels import has_class_bias, is_monotone
from sklearn_wuq._novelty.encoder import EncodedRows, KnownRows, RowEncoder, fit_encoder
from sklearn_wuq._novelty.odd_cells import (
    InertColumns,
    Swaps,
    find_inert_columns,
    fit_swaps,
    inert_beside_scores,
)
from sklearn_wuq._novelty.remoteness import Remoteness, fit_remoteness
from sklearn_wuq._novelty.score import (
    ENTROPY_WEIGHT,
    ENTROPY_WEIGHT_FOR_WORDS,
    Novelty,
    fit_novelty,
    with_cell_rarity,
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


class LabelledRows(NamedTuple):
    """The rows that the audit and novelty detection learn from, in each form that they need."""

    #: Everything that was given to `fit`.
    sample: Sample
    #: The model's held-out predictions for distinct rows of the sample, and those rows' labels.
    held_out: HeldOutPredictions
    labels: RowLabels
    #: The rows that count as known. The held-out rows come first, in the same order as above.
    known: KnownRows
    #: The encoder that was fitted on the known rows, and those rows as it encodes them.
    encoder: RowEncoder
    encoded: EncodedRows


def fit_stages(
    options: FitOptions, fitted: FittedModel, sample: Sample, seen: bool, training: Sample | None
) -> tuple[StagedPredictor, AuditReport | None]:
    """Return the model's predictor with the stages that the options ask for, and `audit_`.

    `seen` says whether the model was trained on `sample`. `training` holds a frozen model's own
    training rows, if the user gave them.

    The steps draw from `sample.rng`, so a seeded fit depends on their order. The warnings of steps
    1 and 4 have a fixed `stacklevel`, and must be issued by a helper that is called from here.
    """
    # 1. Get the model's probabilities for labelled rows that it has not seen.
    all_labels, held_out, labels = _predict_held_out(options, fitted, sample, seen)

    # 2. Learn what is ordinary in each column, and encode the known rows as points.
    known = _known_rows(fitted, sample, all_labels, labels, seen, training)
    features = transform(fitted.predictor.preprocessing, known.X)
    encoder, encoded = fit_encoder(fitted.estimator, known, features, held_out.proba)
    rows = LabelledRows(sample, held_out, labels, known, encoder, encoded)

    # 3. Measure how remote each held-out row would be if it were new. This half of novelty
    # detection comes before the audit, whose calibration and dispersion depend on the surprise.
    swaps: Swaps = {}
    remoteness = None
    held_out_remoteness = surprise = np.zeros(len(labels.rows))
    if options.has_novelty:
        swaps = _fit_swaps(rows)
        remoteness, held_out_remoteness = _fit_remoteness(rows, options.detector)
        surprise = remoteness.tail(held_out_remoteness)

    # 4. Audit the model: calibrate its probabilities, and estimate the dispersion around them.
    audit = report = None
    proba = held_out.proba
    if options.is_audited:
        audit, proba, report = _audit_model(options, fitted, rows, surprise, seen, training)

    # 5. Fit the novelty score, which combines remoteness with the entropy of those probabilities.
    novelty = None
    if remoteness is not None:
        is_held_out = options.is_audited or not seen
        novelty = _fit_novelty(
            fitted, rows, remoteness, swaps, held_out_remoteness, proba, is_held_out
        )

    # 6. Put the stages behind the model.
    predictor = StagedPredictor(
        **vars(fitted.predictor),
        encoder=encoder,
        audit=audit,
        novelty=novelty,
        yields_to_model=_yields_to_model(fitted, rows, report),
    )
    return predictor, report


# Step 1: held-out predictions.


def _predict_held_out(
    options: FitOptions, fitted: FittedModel, sample: Sample, seen: bool
) -> tuple[RowLabels, HeldOutPredictions, RowLabels]:
    """Return the labels of the distinct rows, the held-out predictions, and the labels of those.

    A large sample is thinned first. Some of the remaining rows may get no prediction, such as a row
    that is in every bag, so the second set of labels is a subset of the first.
    """
    classes = fitted.predictor.source.classes
    all_labels = gather_labels(sample, label_positions(sample.y, classes), len(classes))
    held_out = _cheapest_sound_predictions(options, fitted, sample, all_labels.rows, seen)
    labels = all_labels.take(all_labels.rows.searchsorted(held_out.rows))
    if options.is_audited:
        warn_of_absent_classes(classes, all_labels)
    return all_labels, held_out, labels


def _cheapest_sound_predictions(
    options: FitOptions, fitted: FittedModel, sample: Sample, rows: np.ndarray, seen: bool
) -> HeldOutPredictions:
    """Return held-out predictions for the rows at these positions, with the fewest refits."""
    predictor, estimator = fitted.predictor, fitted.estimator

    # A frozen model is simply asked about new rows. Without the audit every model is, even about
    # its training rows: novelty detection alone is not worth any refit.
    if not options.is_audited or (not seen and is_frozen(estimator)):
        proba = source_proba(predictor.preprocessing, predictor.source, sample.take(rows))
        return HeldOutPredictions(rows, proba, "taken as new to the frozen model")

    cross_validate = partial(
        cross_fitted,
        classes=predictor.source.classes,
        rows=rows,
        n_jobs=options.n_jobs,
        verbose=options.verbose,
    )
    # A frozen model that was trained on these rows is judged through unfrozen copies of it.
    if seen and contains_frozen(estimator):
        _check_refittable(estimator)
        template = set_seeds(refittable_copy(estimator), sample.rng)
        return cross_validate(template, sample=_sample_for_copies(template, sample))

    # A bagging ensemble of about 20 members or more has out-of-bag predictions for free. They are
    # None if they are unsound, as with fewer members.
    bagged = out_of_bag(fitted.member_model, predictor.source, sample, rows)
    return bagged or cross_validate(fitted.template, sample=sample)


def _check_refittable(estimator: Estimator) -> None:
    """Refuse a calibrator or a stack that was fitted on its frozen model's own training rows."""
    last = last_step(estimator)
    if not is_frozen(estimator) and isinstance(last, CalibratedClassifierCV | StackingClassifier):
        raise ValueError(
            "These include rows that the frozen model was trained on, which mislead the "
            f"{type(last).__name__} around it. Give held-out rows, or leave that out: "
            "the audit calibrates by itself."
        )


def _sample_for_copies(template: Estimator, sample: Sample) -> Sample:
    """Return the sample with the fit parameters that an unfrozen copy of a frozen model can take.

    The parameters that the frozen model was fitted with are unknown. The sample's own weights and
    groups are the best guess.
    """
    params = usable_params(template, sample.params)
    return replace(sample, params=params, is_pairwise=is_pairwise(template))


# Step 2: the known rows.


def _known_rows(
    fitted: FittedModel,
    sample: Sample,
    all_labels: RowLabels,
    held_out_labels: RowLabels,
    seen: bool,
    training: Sample | None,
) -> KnownRows:
    """Return the rows that define what is ordinary: a subsample of them, and all of them.

    Distances are learnt from the subsample, whose size is bounded. Which cells are odd is learnt
    from all rows, since a subsample would miss rare values.
    """
    estimator, classes = fitted.estimator, fitted.predictor.source.classes

    # The subsample starts with the held-out rows. The other rows of `all_labels` follow.
    is_held_out = np.isin(all_labels.rows, held_out_labels.rows)
    ordered = all_labels.take(np.argsort(~is_held_out, kind="stable"))
    X = sample.take(ordered.rows)
    labels = ordered.commonest()
    # How often each row of a known class occurred. All the votes for a row are one occurrence.
    counts = (ordered.counts if sample.votes is None else np.ones(len(labels)))[labels >= 0]

    # All distinct rows, except those of a class that the model lacks. They stay None if the
    # subsample is going to hold them all.
    is_in_scope = (sample.weights > 0) & (positions_in(classes, sample.y) >= 0)
    usable = np.flatnonzero(is_in_scope | is_unlabelled(estimator, sample.y))
    _, first, sizes = np.unique(sample.units[usable], return_index=True, return_counts=True)
    all_rows = None
    if len(first) > len(counts) or training is not None:
        all_rows = sample.take(usable[first])
        counts = sizes * 1.0 if sample.votes is None else np.ones(len(first))

    # A frozen model's training rows are known too, and go at the end of both.
    if training is not None:
        chosen = subsample_rows(len(training.y), MOST_ROWS, sample.rng)
        X = stack_rows([X, training.take(chosen)])
        all_rows = stack_rows([all_rows, training.X])
        labels = np.r_[labels, positions_in(classes, training.y[chosen])]
        counts = np.r_[counts, np.ones(len(training.y))]

    may_know_more = training is None and contains_frozen(estimator)
    has_training_rows = seen or training is not None
    return KnownRows(X, labels, all_rows, counts, seen, has_training_rows, may_know_more)


# Step 3: remoteness.


def _fit_swaps(rows: LabelledRows) -> Swaps:
    """Return, for each column, a few ordinary values that can take the place of an odd cell.

    There are none unless the user's rows are a table, since only then can a cell be replaced.
    """
    if rows.encoder.place != "rows":
        return {}
    schema = rows.encoder.profile.schema
    return fit_swaps(rows.known.X, schema, rows.encoded.cells, rows.known.labels, rows.sample.rng)


def _fit_remoteness(
    rows: LabelledRows, detector: Estimator | None
) -> tuple[Remoteness, np.ndarray]:
    """Return the fitted measure of remoteness, and its value for each held-out row as if new."""
    likeliest = rows.held_out.proba.argmax(axis=1)
    return fit_remoteness(
        rows.encoded, rows.known.labels, likeliest, rows.labels, detector, rows.sample.rng
    )


# Step 4: the audit.


def _audit_model(
    options: FitOptions,
    fitted: FittedModel,
    rows: LabelledRows,
    surprise: np.ndarray,
    seen: bool,
    training: Sample | None,
) -> tuple[Audit, np.ndarray, AuditReport]:
    """Return the audit, its (row, class) probabilities for the held-out rows, and its report.

    Those probabilities are cross-validated: the regression's coefficients were fitted without the
    row. Its tuning and the mixing weight use all rows.
    """
    sample, source = rows.sample, fitted.predictor.source
    proba = rows.held_out.proba.copy()

    # The audit learns only from the rows that are in scope: those with a label that the model has.
    in_scope, labels = rows.labels.in_scope()
    audit_rows = HeldOutRows(
        proba[in_scope], rows.encoded.points[in_scope], surprise[in_scope], labels
    )
    if is_frozen(fitted.estimator):
        warn_of_swapped_classes(source.classes, labels, audit_rows.proba)

    # Fit the small copies of the model that give its learning curve.
    held_out = rows.held_out._replace(rows=labels.rows, proba=audit_rows.proba)
    copies, remedy = _small_copies(fitted, sample, held_out, seen, training, options.n_jobs)

    def disagreement(places: np.ndarray) -> np.ndarray:
        """Return the members' Hellinger variance and its bound, as two columns, for audit rows."""
        # Members that overfit disagree differently on their training rows than on new ones. So the
        # members of the cross-validated copies are read, if there are any.
        if rows.held_out.disagreement is not None and not source.is_posterior:
            return np.asarray(rows.held_out.disagreement[in_scope[places]])
        X = sample.take(labels.rows[places])
        return proba_and_disagreement(fitted.predictor.preprocessing, source, X)[:, -2:]

    # Fit the calibration and then the dispersion.
    costs = label_costs(options.measure, source.classes)
    keeps_labels = fitted.predictor.label_model is not None and costs is None
    is_posterior = _members_are_posterior(fitted, sample, labels.rows)
    model = AuditedModel(
        source,
        disagreement,
        is_posterior,
        _design_effect(sample, labels, audit_rows.proba) if seen and is_posterior else 1.0,
        copies,
        is_monotone(fitted.estimator),
        keeps_labels,
        costs,
    )
    audit, findings = fit_audit(model, audit_rows, sample, options.n_members)
    proba[in_scope] = findings.proba
    report = report_audit(
        audit, rows.held_out, rows.labels, proba, sample, rows.encoder.kinds(), findings, remedy
    )

    # The audit learnt nothing from the out-of-scope rows, but it will calibrate rows like them.
    # Novelty detection learns from them next, so it must see them calibrated too.
    out_of_scope = np.flatnonzero(rows.labels.commonest() < 0)
    if len(out_of_scope):
        by_class = np.ascontiguousarray(proba[out_of_scope].T)
        points = rows.encoded.points[out_of_scope]
        proba[out_of_scope] = audit.correction(by_class, points, surprise[out_of_scope]).T
    return audit, proba, report


def _small_copies(
    fitted: FittedModel,
    sample: Sample,
    held_out: HeldOutPredictions,
    seen: bool,
    training: Sample | None,
    n_jobs: int | None,
) -> tuple[SmallCopies | None, str]:
    """Fit copies of the model on a small share of its training rows, for the learning curve.

    Return their predictions for held-out rows and "". If no copies can be fitted, return None and
    the advice that becomes `audit_.remedy`.
    """
    estimator = fitted.estimator
    if any(map(is_trained_elsewhere, nested_estimators(estimator, fitted=True))):
        return None, (
            "A function or stored scores cannot be refitted. Wrap the model itself, with X_train "
            "and y_train. For the split alone, several labels a row will do, as votes."
        )
    if contains_frozen(estimator) and not seen and training is None:
        return None, "Pass the frozen model's training rows to fit, as X_train and y_train."
    if seen and training is not None and len(training.y) > len(sample.y):
        # The held-out predictions are then those of copies that had only the rows of `sample`, and
        # say nothing about the model at its full size.
        return (
            None,
            "X shares rows with X_train. Leave those out of X, or give all of X_train as X.",
        )

    # The copies are fitted on parts of `copies_training`, and asked about rows of `sample`.
    template, copies_training = fitted.template, sample
    try:
        if contains_frozen(estimator):
            template = set_seeds(refittable_copy(estimator), sample.rng)
            if seen or training is None:
                copies_training = sample = _sample_for_copies(template, sample)
            else:
                copies_training = _sample_for_copies(template, replace(training, rng=sample.rng))
                sample = _sample_for_copies(template, sample)
                # The frozen model behind the held-out predictions had all its training rows.
                held_out = held_out._replace(share=1.0)
        classes = fitted.predictor.source.classes
        return fit_small_copies(template, classes, copies_training, sample, held_out, n_jobs), ""
    except ValueError as reason:
        return None, f"Give more rows, of every class. It cannot be measured because {reason}."


def _members_are_posterior(fitted: FittedModel, sample: Sample, rows: np.ndarray) -> bool:
    """Tell whether the members can be taken for draws from a posterior over the probabilities.

    A model family knows that of itself. For a function or stored scores, only the scores can tell:
    they count as a posterior unless, on some of these rows, they look like the leaves of trees.
    """
    source = fitted.predictor.source
    if not isinstance(source, ScoresSource):
        return source.is_posterior
    X = sample.take(rows[:: 1 + len(rows) // MEMBER_ROWS])
    return not are_frequencies(source.encode(transform(fitted.predictor.preprocessing, X)))


def _design_effect(sample: Sample, labels: RowLabels, proba: np.ndarray) -> float:
    """Return the sum of the rows' weights, over the independent labels that they are worth.

    It is the sum of the weights over Kish's effective sample size, times the design effect of the
    correlation within clusters, which is estimated from the held-out `proba`. The weights that
    stand for votes are true counts.
    """
    if sample.votes is not None:
        return 1.0
    unweighted = labels._replace(weights=np.ones(len(labels.rows)))
    of_clusters = labels.counts.sum() / unweighted.effective_weights(proba).sum()
    of_weights = sample.weights @ (sample.weights / sample.weights.sum())
    return float(of_weights * of_clusters)


# Step 5: the novelty score.


def _fit_novelty(
    fitted: FittedModel,
    rows: LabelledRows,
    remoteness: Remoteness,
    swaps: Swaps,
    held_out_remoteness: np.ndarray,
    proba: np.ndarray,
    is_held_out: bool,
) -> Novelty:
    """Fit the novelty score, and the share of belief that a remote row loses to even odds.

    `proba` holds the (row, class) probabilities of the rows in `rows.held_out`. `is_held_out` is
    False if they are really the model's probabilities for its own training rows. Their entropy then
    says nothing about that of new rows, and gets no weight in the score.
    """
    is_text = rows.encoder.reads_words(rows.known.X, rows.encoded.features)
    entropy_weight = (ENTROPY_WEIGHT_FOR_WORDS if is_text else ENTROPY_WEIGHT) * is_held_out
    # Moving ordinary rows towards even odds, however slightly, would break monotonic constraints.
    spares_ordinary = is_monotone(fitted.estimator)
    novelty = fit_novelty(
        remoteness, swaps, held_out_remoteness, proba, rows.labels, entropy_weight, spares_ordinary
    )
    novelty = with_cell_rarity(novelty, rows.encoded, held_out_remoteness, proba, rows.labels)
    novelty.inert = _find_inert_columns(fitted, rows, swaps)
    return novelty


def _find_inert_columns(
    fitted: FittedModel, rows: LabelledRows, swaps: Swaps
) -> InertColumns | None:
    """Find the columns that cannot change the model's answer, by perturbing each one in turn.

    A strange value in such a column must not move a row to even odds. No perturbation changes
    stored scores, so the columns beside those follow a fixed rule.
    """
    if len(stored_score_columns(fitted.estimator, rows.known.X)):
        return inert_beside_scores(rows.encoder)
    predict = partial(source_proba, fitted.predictor.preprocessing, fitted.predictor.source)
    return find_inert_columns(predict, rows.known.X, rows.held_out.proba, rows.encoder, swaps)


# Step 6: the predictor.


def _yields_to_model(fitted: FittedModel, rows: LabelledRows, report: AuditReport | None) -> bool:
    """Tell whether the audit must leave the model's class alone on cells that it never met.

    The model may know a rare value that none of the audit's rows has, and no label then supports a
    correction. The exception is a model with a bias such as class weights, which the audit is to
    undo on every row.
    """
    is_corrected = report is not None and report.weight > 0 and not has_class_bias(fitted.estimator)
    model_may_know_other_cells = rows.encoder.unaudited is not None or rows.known.may_know_more
    return is_corrected and model_may_know_other_cells
