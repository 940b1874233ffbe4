"""Hold-out validation of a model's uncertainty: the steps that make a validation report.

This file asks the model, and the one that it is compared with, about the rows. It reads the labels
and how they were sampled, and refuses training rows. The statistics are in `_validation_checks`
(calibration, promises and the split) and in `_validation_comparison` (the paired bootstrap). The
result and its printing are in `_validation_report`.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sklearn_wuq._estimators.functions import assess, has_seen
from sklearn_wuq._utils.containers import column_names, count_rows, select_columns
from sklearn_wuq._utils.hidden_columns import with_columns_hidden
from sklearn_wuq._utils.labels import check_labels, find_errors, positions_in, read_votes
from sklearn_wuq._utils.nesting import (
    check_all_labelled,
    has_several_outputs,
    is_wrapper,
    last_step,
    last_step_and_features,
    transform,
    unwrap,
)
from sklearn_wuq._utils.printing import ALL_LABEL
from sklearn_wuq._utils.sampling import read_sampling
from sklearn_wuq._utils.typing import Estimator, Labels, Table
from sklearn_wuq._utils.validation import check_seen
from sklearn_wuq.inspection._inputs import (
    named_columns,
    plain_probabilities,
    probabilities_and_uncertainty,
    segments_of,
)
from sklearn_wuq.inspection._validation_checks import (
    Answers,
    LabelledRows,
    aleatoric_bounds,
    calibration_tables,
    judge_promises,
    spread_ratio,
)
from sklearn_wuq.inspection._validation_comparison import compare_models, count_outcomes
from sklearn_wuq.inspection._validation_report import ValidationReport


def validation_report(
    model: Estimator,
    X: Table,
    y: Labels = None,
    *,
    votes: ArrayLike | None = None,
    by: Any = None,
    baseline: Estimator = None,
    label_probability: ArrayLike = 1,
    groups: ArrayLike | None = None,
    seen: bool | str = "auto",
) -> ValidationReport:
    """Validate a model's uncertainty on held-out labelled rows.

    The report tests whether total uncertainty (TU) is calibrated, and compares the model with the
    bare one inside it, or with a `baseline`. For a rejector, it also checks each promise. With
    `votes`, it also checks the split into aleatoric and epistemic uncertainty (AU and EU). Under
    another measure than the default, what is checked is still the chance that the label is wrong,
    by `predict_proba`.

    Calibration is tested on all rows, on each predicted class and on each segment of `by`. Such a
    group of rows fails when its calibration error clearly exceeds a twentieth of
    ``sqrt(t * (1 - t))``, where t is its mean TU. Of the models that are within this tolerance, at
    most a tenth fail anywhere, however many classes and segments there are. A group passes only if
    its rows rule out a gap of five times the tolerance, and is otherwise "unclear". `calibrated` is
    False if all rows together fail, or a segment of `by` does.

    Parameters
    ----------
    model : fitted estimator
        A model with uncertainty or a rejector, inside any nesting of pipelines, searches and
        frozen estimators.
    X : array-like, frame, sparse matrix or list of texts
        Rows that played no part in fitting it, as `model.predict` takes them.
    y : array-like of shape (n_samples,), default=None
        Their labels. One that the model does not know counts as an error.
    votes : array-like or frame of shape (n_samples, n_classes), default=None
        In place of `y`, several labels for each row: a frame of counts with a column for each
        class, or an array in the order of `classes_`. An error is then that of one random vote.
        Rows with two votes or more also check AU and EU.
    by : str, int, list of them, callable or array-like, default=None
        Each row's segment: columns of X by name or position, a function of X, or the values.
        A model that was trained without those columns is not given them.
    baseline : fitted classifier, default=None
        The model to compare with, in place of the bare one: a rejector, a model with uncertainty
        or any other classifier. The rows must be new to it too. If the two were fitted on
        different named columns, give a frame with the columns of both.
    label_probability : float or array-like of shape (n_samples,), default=1
        The chance with which each of these rows was chosen for labelling, such as 1 for a rejected
        row and 0.1 for a spot check. It may depend on the row or on its true label. All figures
        are then estimates for all rows, labelled or not.
    groups : array-like of shape (n_samples,), default=None
        Rows that share a value depend on each other, as one patient's visits do. Intervals and
        verdicts count each group as one observation. A promise that was certified with groups
        is judged only if they are given.
    seen : bool or "auto", default="auto"
        Whether either model was trained on some of these rows, which is refused. "auto" finds out.

    Returns
    -------
    ValidationReport
        `calibrated`, `calibration_error`, `helped`, `regressions`, `spread_ratio` and the
        tables behind them.

    See Also
    --------
    drift_report : Estimate the error rate of a batch that has no labels.
    sklearn_wuq.plot.ReliabilityDisplay : Draw the error rate at each level of TU.

    Examples
    --------
    Naive Bayes is far too sure of itself, until it is wrapped:

    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_wuq import UncertaintyClassifier
    >>> from sklearn_wuq.inspection import validation_report
    >>> X, y = load_digits(return_X_y=True)
    >>> model = UncertaintyClassifier(GaussianNB(), random_state=0).fit(X[::2], y[::2])
    >>> validation_report(model, X[1::2], y[1::2]).helped
    True

    The same against an earlier model, which had a sixth of the rows:

    >>> old = GaussianNB().fit(X[:300:2], y[:300:2])
    >>> validation_report(model, X[1::2], y[1::2], baseline=old).helped
    True
    """
    n_rows = count_rows(X)
    if not n_rows or (y is None and votes is None):
        raise ValueError("Give rows with their labels as y, or with counts of labels as votes.")
    check_seen(seen)
    sampling = read_sampling(n_rows, label_probability, groups)
    by_columns = named_columns(by, n_rows)
    segments = None if by is None else segments_of(X, by)

    # 1. Ask the model and the other one, each with the columns that it was fitted on.
    if baseline is None:
        model = with_columns_hidden(model, X, by_columns) if by_columns else model
        ours = _ask_model(model, X)
        other = _ask_bare_model(model, X, ours)
    else:
        baseline, X_baseline = _with_own_columns(baseline, X, by_columns)
        model, X = _with_own_columns(model, X, by_columns)
        ours = _ask_model(model, X)
        other = _ask_baseline(baseline, X_baseline)

    # 2. Read the labels, and refuse rows that either model was trained on.
    classes = ours.classes if other is None else _all_classes(ours, other)
    y, counts = _read_labels(X, y, votes, ours, classes)
    check_all_labelled(model, y)
    _refuse_seen("model", model, X, y, seen)
    if baseline is not None:
        _refuse_seen("baseline", baseline, X_baseline, y, seen)
    n_votes = np.maximum(np.einsum("rk->r", counts), 1)  # An unknown label is in no column.
    shares = counts / n_votes[:, None]
    rows = LabelledRows(classes, shares, n_votes, sampling.weights(), sampling.group)

    def chance_of(label: Any) -> np.ndarray:
        """Return the share of each row's labels that are this one."""
        return np.asarray(y == label if votes is None else shares @ (classes == label))

    # 3. Make the checks.
    promises = []
    certificate = getattr(last_step(model), "certificate_", None)
    if certificate is not None:
        rejector, features = last_step_and_features(model, X)
        segment = rejector.read_segments(features)
        promises = list(
            judge_promises(
                certificate, segment, ours, rows, chance_of, sampling, has_groups=groups is not None
            )
        )
    return ValidationReport(
        **_calibration_fields(ours, rows, segments),
        **_comparison_fields(ours, other, rows, is_baseline=baseline is not None),
        **_split_fields(model, X, counts[:, : len(ours.classes)], rows.weights),
        promises=promises,
        is_weighted=bool((sampling.chance < 1).any()),
    )


def _with_own_columns(model: Estimator, X: Table, by_columns: list[Any]) -> tuple[Estimator, Table]:
    """Return a model and its rows, from a table that may hold another model's columns too."""
    own = list(getattr(model, "feature_names_in_", []))
    given = column_names(X) or []
    if own and set(own) <= set(given):
        return model, select_columns(X, own)
    if by_columns:
        return with_columns_hidden(model, X, by_columns), X
    return model, X


def _ask_model(model: Estimator, X: Table) -> Answers:
    """Return the answers of a model with uncertainty, or of a rejector."""
    last, features = last_step_and_features(model, X)
    assessment = assess(last, features, ("total",))
    accepted = last.accept(features, assessment) if hasattr(last, "decide") else None
    classes = np.asarray(last.classes_)
    return Answers(classes, assessment.labels, assessment.proba, accepted=accepted)


def _ask_bare_model(model: Estimator, X: Table, ours: Answers) -> Answers | None:
    """Return the answers of the model inside all of this package's wrappers.

    The result is None if there is no such model, or if it cannot take the rows as they are.
    """
    # Go inwards. A wrapper may hold a pipeline that ends in another wrapper.
    last, X = last_step_and_features(model, X)
    bare = None
    while is_wrapper(last):
        if bare is not None:
            X = transform(unwrap(bare)[0], X)
        bare = last.estimator_
        last = unwrap(bare)[1]
    if bare is None:
        return None
    try:
        proba = plain_probabilities(bare, X)
    except ValueError:  # The wrappers adapt some input, such as the columns of a kernel.
        return None
    # If our labels are not the likeliest ones, they follow a rule or a cost. That is the user's
    # choice, and holds for both models.
    are_likeliest = (ours.labels == ours.classes[ours.proba.argmax(axis=1)]).all()
    labels = ours.classes[proba.argmax(axis=1)] if are_likeliest else ours.labels
    return Answers(ours.classes, labels, proba, has_probabilities=hasattr(bare, "predict_proba"))


def _ask_baseline(model: Estimator, X: Table) -> Answers:
    """Return the answers of any fitted classifier. One without scores is sure of its labels."""
    last = last_step(model)
    if hasattr(last, "predict_distribution"):
        return _ask_model(model, X)
    if isinstance(last, BaseEstimator) and not hasattr(last, "classes_"):
        check_is_fitted(last)
    if not hasattr(last, "classes_") or not hasattr(last, "predict") or has_several_outputs(last):
        raise TypeError(
            "baseline must be a fitted classifier of one output, with predict and classes_; got "
            f"{type(last).__name__}. For a function or for stored scores, pass a "
            "FunctionClassifier or a PrecomputedClassifier."
        )
    classes = np.asarray(last.classes_)
    labels = np.ravel(model.predict(X))
    if hasattr(model, "predict_proba") or hasattr(model, "decision_function"):
        proba = plain_probabilities(model, X)
    else:
        proba = np.eye(len(classes))[positions_in(classes, labels)]
    return Answers(classes, labels, proba, has_probabilities=hasattr(model, "predict_proba"))


def _all_classes(ours: Answers, other: Answers) -> np.ndarray:
    """Return our classes, followed by those that only the other model has."""
    extra = other.classes[positions_in(ours.classes, other.classes) < 0]
    if len(extra) == len(other.classes):
        raise ValueError(
            f"The baseline's classes, such as {other.classes[:3].tolist()}, are none of the "
            f"model's, such as {ours.classes[:3].tolist()}. Fit both on the same labels."
        )
    return np.concatenate([ours.classes, extra]) if len(extra) else ours.classes


def _read_labels(
    X: Table, y: Labels, votes: ArrayLike | None, ours: Answers, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return one label for each row, and the (row, class) counts of its labels in `classes`.

    With votes, the one label is the majority's.
    """
    if votes is None:
        y = check_labels(X, y)
        find_errors(y, ours.labels)  # Called for its check, which refuses text against numbers.
        # An unknown label has the position -1, which picks the last row: all zeros.
        one_hot = np.eye(len(classes) + 1, len(classes))
        return y, one_hot[positions_in(classes, y)]
    counts, _ = read_votes(votes, len(ours.labels), ours.classes)
    padding = [(0, 0), (0, len(classes) - len(ours.classes))]
    return classes[counts.argmax(axis=1)], np.pad(counts, padding)


def _refuse_seen(name: str, model: Estimator, X: Table, y: np.ndarray, seen: bool | str) -> None:
    """Refuse rows that a model was trained on. `name` says in the message which model it is."""
    is_seen = has_seen(model, X, y) if seen == "auto" else seen
    if is_seen:
        raise ValueError(
            f"Some of these rows appear to equal rows that the {name} was trained on, where it "
            "looks better than it is. Give held-out rows only. Even a proper split can put "
            "duplicates on both sides: if they are accidental, drop them. If such repeats will "
            "also occur in use, or this is a false alarm, pass seen=False."
        )


def _calibration_fields(
    ours: Answers, rows: LabelledRows, segments: tuple[list[Any], np.ndarray] | None
) -> dict[str, Any]:
    """Return the report's fields on calibration: overall, by predicted class and by segment.

    `segments` holds their names, and the position of each row's segment among those.
    """
    predicted, by_class = np.unique(positions_in(ours.classes, ours.labels), return_inverse=True)
    partitions = [np.zeros_like(by_class), by_class]
    subsets = [
        (ALL_LABEL, ALL_LABEL),
        *((ALL_LABEL, label) for label in ours.classes[predicted].tolist()),
    ]
    if segments is not None:
        names, by_segment = segments
        partitions.append(by_segment)
        subsets += [(name, ALL_LABEL) for name in names]
    wrong = rows.wrong(ours.labels)
    levels, groups = calibration_tables(wrong, ours.stated_error(), rows, partitions, subsets)
    return {
        "calibrated": all(line["calibrated"] for line in groups if line["class"] == ALL_LABEL),
        "calibration_error": groups[0]["calibration_error"],
        "levels": levels,
        "groups": groups,
    }


def _comparison_fields(
    ours: Answers, other: Answers | None, rows: LabelledRows, *, is_baseline: bool
) -> dict[str, Any]:
    """Return the report's fields on the comparison with the baseline, or with the bare model."""
    if other is None:
        return {"helped": None, "comparison": []}
    with_rejections = is_baseline and (ours.accepted is not None or other.accepted is not None)
    comparison = compare_models(ours, other, rows, with_rejections=with_rejections)
    verdicts = {line["verdict"] for line in comparison if line["figure"] in ("log loss", "AURC")}
    fields = {"helped": "better" in verdicts and "worse" not in verdicts, "comparison": comparison}
    if is_baseline:
        outcomes = count_outcomes(ours, other, rows)
        was_right, _, was_rejected = outcomes
        fields |= {"outcomes": outcomes, "regressions": was_right["wrong"] + was_rejected["wrong"]}
    return fields


def _split_fields(
    model: Estimator, X: Table, counts: np.ndarray, weights: np.ndarray
) -> dict[str, Any]:
    """Return the report's fields on AU and EU, from the rows that have at least two votes."""
    used = np.einsum("rk->r", counts) > 1
    if not used.any():
        return {}
    measures = ("wasserstein", "variance")
    proba, (by_default, by_variance) = probabilities_and_uncertainty(model, X, measures)
    counts, weights = counts[used], weights[used]
    return {
        "spread_ratio": spread_ratio(by_variance.epistemic[used], proba[used], counts, weights),
        "aleatoric": float(np.average(by_default.aleatoric[used], weights=weights)),
        "aleatoric_bounds": aleatoric_bounds(counts, weights),
    }
