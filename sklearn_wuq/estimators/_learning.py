"""Fitting the audit and novelty around a fitted model, both from the same labelled rows."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier

from sklearn_wuq._fitting._cloning import refittable_copy, seed
from sklearn_wuq._fitting._nesting import is_frozen, is_prefitted, last_step, transform
from sklearn_wuq._fitting._routing import usable_params
from sklearn_wuq._fitting._splitting import Sample, is_pairwise
from sklearn_wuq._held_out._predictions import HeldOut, cross_fitted, out_of_bag, source_proba
from sklearn_wuq._tables._frames import stack_rows
from sklearn_wuq._tables._rows import positions_in, some_rows
from sklearn_wuq.audit._labels import MOST_ROWS, Labels, gather_labels
from sklearn_wuq.audit._model import fit_audit
from sklearn_wuq.audit._repeats import fit_repeats
from sklearn_wuq.audit._report import SCARCE, AuditReport, report_audit
from sklearn_wuq.estimators._checks import label_positions
from sklearn_wuq.estimators._model import Fitted
from sklearn_wuq.estimators._stages import Stages
from sklearn_wuq.novelty._reader import KnownRows, fit_reader
from sklearn_wuq.novelty._remoteness import fit_remoteness
from sklearn_wuq.novelty._score import fit_novelty
from sklearn_wuq.sources._base import Options
from sklearn_wuq.sources._labels import is_monotone


def learn_stages(
    wrapper: Any, fitted: Fitted, sample: Sample, seen: bool, training: Sample | None
) -> tuple[Stages, AuditReport | None]:
    """Add what the wrapper asks for. `training` holds a frozen model's own rows, if given."""
    stages, classes, rng = Stages(fitted.model), fitted.model.source.classes, sample.rng
    given = gather_labels(sample, label_positions(sample.y, classes), len(classes))
    held_out = _held_out(wrapper, fitted, sample, given.rows, seen)
    labels = given.take(given.rows.searchsorted(held_out.rows))

    known = _known_rows(sample, given, labels, classes, seen, training)
    features = transform(fitted.model.preprocessing, known.X)
    stages.reader, signs = fit_reader(fitted.estimator, known, features, held_out.proba, rng)
    remoteness = surprise = np.zeros(len(labels.rows))
    if wrapper.novelty is not None:
        detector = None if isinstance(wrapper.novelty, str) else wrapper.novelty
        guesses = held_out.proba.argmax(axis=1)
        stages.remoteness, remoteness = fit_remoteness(
            signs, known.labels, guesses, labels, detector, rng
        )
        surprise = stages.remoteness.tail(remoteness)

    proba, report, keeps_order = held_out.proba.copy(), None, is_monotone(fitted.estimator)
    if wrapper.smoothing == "auto":
        rows, in_scope = labels.known()
        stages.audit, proba[rows] = fit_audit(
            proba[rows],
            signs.points[rows],
            surprise[rows],
            in_scope,
            classes,
            Options(wrapper.n_members, rng),
            has_votes=sample.votes is not None,
            reads_columns=not keeps_order,
        )
        stages.repeats = fit_repeats(sample, in_scope, proba[rows])
        report = report_audit(stages.audit, held_out, labels, proba, sample, stages.reader.kinds())
        _warn_of_absent_classes(classes, given)
        if is_frozen(fitted.estimator):
            _warn_of_swapped_classes(classes, in_scope, held_out.proba[rows])
    if wrapper.novelty is not None:
        is_held_out = wrapper.smoothing == "auto" or not seen
        stages.novelty = fit_novelty(remoteness, surprise, proba, labels, is_held_out, keeps_order)
    return stages, report


def _held_out(
    wrapper: Any, fitted: Fitted, sample: Sample, rows: np.ndarray, seen: bool
) -> HeldOut:
    """Take the cheapest sound predictions for rows that the model did not see."""
    model, estimator = fitted.model, fitted.estimator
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


def _warn_of_absent_classes(classes: np.ndarray, labels: Labels) -> None:
    if len(absent := classes[~labels.shares[:, :-1].any(axis=0)]):
        warnings.warn(
            f"No row has the label {', '.join(map(repr, absent[:5].tolist()))}"
            f"{f' or {len(absent) - 5} others' if len(absent) > 5 else ''}, so the model's "
            "probability for it is kept unchecked. Give some rows of every class.",
            UserWarning,
            stacklevel=5,
        )


def _warn_of_swapped_classes(classes: np.ndarray, labels: Labels, proba: np.ndarray) -> None:
    """Say so if the model's columns, in another order, would be right far more often."""
    confusion = np.zeros((len(classes),) * 2)
    np.add.at(confusion, proba.argmax(axis=1), labels.shares)
    recall = confusion / (confusion.sum(axis=0) + SCARCE)
    said, meant = linear_sum_assignment(recall, maximize=True)
    gains = recall[said, meant] - recall[meant, meant]
    if gains.mean() > 1 / 4:
        wrong, right = classes[[said[gains.argmax()], meant[gains.argmax()]]].tolist()
        warnings.warn(
            f"The model's classes seem to be in another order: it mostly says {wrong!r} where the "
            f"label is {right!r}. List them in the order of its scores, or recode the labels.",
            UserWarning,
            stacklevel=5,
        )
