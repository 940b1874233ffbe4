"""The steps that make a validation report."""

from typing import Any

import numpy as np

from sklearn_wuq._estimators.functions import has_seen
from sklearn_wuq._utils.containers import column_names, count_rows, select_columns
from sklearn_wuq._utils.hidden_columns import with_columns_hidden
from sklearn_wuq._utils.labels import check_labels, find_errors, positions_in, read_votes
from sklearn_wuq._utils.nesting import check_all_labelled, last_step, last_step_and_features
from sklearn_wuq._utils.printing import ALL
from sklearn_wuq._utils.sampling import read_sampling
from sklearn_wuq._utils.typing import Estimator, Labels, Table
from sklearn_wuq._utils.validation import check_seen
from sklearn_wuq.inspection._inputs import measured_by, named_columns, segments_of
from sklearn_wuq.inspection._validation_figures import (
    Answers,
    LabelledRows,
    aleatoric_bounds,
    assessed_answers,
    bare_answers,
    baseline_answers,
    calibration_tables,
    compare,
    count_outcomes,
    judge_promises,
    spread_ratio,
)
from sklearn_wuq.inspection._validation_report import Records, ValidationReport


def validation_report(
    model: Estimator,
    X: Table,
    y: Labels = None,
    *,
    votes: Any = None,
    by: Any = None,
    baseline: Estimator = None,
    label_probability: Any = 1,
    groups: Any = None,
    seen: bool | str = "auto",
) -> ValidationReport:
    """Check a model's uncertainty, its gain over another model and its promises on new rows.

    Under another measure than the default, what is checked is still the chance that the label is
    wrong, by `predict_proba`.

    A group of rows fails when its calibration error clearly exceeds a twentieth of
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
    if not (n_rows := count_rows(X)) or (y is None and votes is None):
        raise ValueError("Give rows with their labels as y, or with counts of labels as votes.")
    check_seen(seen)
    sampling, keys = read_sampling(n_rows, label_probability, groups), named_columns(by, n_rows)
    segments = None if by is None else segments_of(X, by)

    if baseline is not None:
        baseline, X_baseline = _with_own_columns(baseline, X, keys)
        model, X = _with_own_columns(model, X, keys)
    elif keys:
        model = with_columns_hidden(model, X, keys)
    ours = assessed_answers(model, X)
    other = (
        bare_answers(model, X, ours) if baseline is None else baseline_answers(baseline, X_baseline)
    )

    classes = ours.classes if other is None else _all_classes(ours, other)
    y, counts = _read_labels(X, y, votes, ours, classes)
    check_all_labelled(model, y)
    _refuse_seen("model", model, X, y, seen)
    if baseline is not None:
        _refuse_seen("baseline", baseline, X_baseline, y, seen)
    n_votes = np.maximum(np.einsum("rk->r", counts), 1)
    shares = counts / n_votes[:, None]
    rows = LabelledRows(classes, shares, n_votes, sampling.weights(), sampling.group)

    def chance_of(label: Any) -> np.ndarray:
        return np.asarray(y == label if votes is None else shares @ (classes == label))

    promises = []
    if (certificate := getattr(last_step(model), "certificate_", None)) is not None:
        rejector, features = last_step_and_features(model, X)
        given = rejector.read_segments(features), ours, rows, chance_of, sampling
        promises = list(judge_promises(certificate, *given, has_groups=groups is not None))
    return ValidationReport(
        **_check_calibration(ours, rows, segments),
        **_compare(ours, other, rows, is_baseline=baseline is not None),
        **_check_split(model, X, counts[:, : len(ours.classes)], rows.weights),
        promises=promises,
        is_weighted=bool((sampling.chance < 1).any()),
    )


def _with_own_columns(model: Estimator, X: Table, keys: list[Any]) -> tuple[Any, Any]:
    """Return a model and its rows, from a table that may hold another model's columns too."""
    own, given = list(getattr(model, "feature_names_in_", [])), column_names(X) or []
    if own and set(own) <= set(given):
        return model, select_columns(X, own)
    return with_columns_hidden(model, X, keys) if keys else model, X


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
    X: Table, y: Labels, votes: Any, ours: Answers, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return one label for each row, and its counts of labels in each of the `classes`."""
    if votes is None:
        y = check_labels(X, y)
        find_errors(y, ours.labels)  # It refuses text against numbers.
        return y, np.eye(len(classes) + 1, len(classes))[positions_in(classes, y)]
    counts, _ = read_votes(votes, len(ours.labels), ours.classes)
    padding = [(0, 0), (0, len(classes) - len(ours.classes))]
    return classes[counts.argmax(axis=1)], np.pad(counts, padding)


def _refuse_seen(name: str, model: Estimator, X: Table, y: np.ndarray, seen: bool | str) -> None:
    if has_seen(model, X, y) if seen == "auto" else seen:
        raise ValueError(
            f"The {name} was trained on some of these rows, where it looks better than it is. Give "
            "rows that played no part in fitting it; if these are such rows, set seen=False."
        )


def _check_calibration(
    ours: Answers, rows: LabelledRows, segments: tuple[list[Any], np.ndarray] | None
) -> dict[str, Any]:
    said, by_class = np.unique(positions_in(ours.classes, ours.labels), return_inverse=True)
    partitions = [0 * by_class, by_class]
    keys = [(ALL, ALL), *((ALL, label) for label in ours.classes[said].tolist())]
    if segments is not None:
        partitions.append(segments[1])
        keys += [(name, ALL) for name in segments[0]]
    wrong, stated = rows.wrong(ours.labels), ours.stated_error()
    levels, groups = calibration_tables(wrong, stated, rows, partitions, keys)
    return {
        "calibrated": all(line["calibrated"] for line in groups if line["class"] == ALL),
        "calibration_error": groups[0]["calibration_error"],
        "levels": levels,
        "groups": groups,
    }


def _compare(
    ours: Answers, other: Answers | None, rows: LabelledRows, *, is_baseline: bool
) -> dict[str, Any]:
    if other is None:
        return {"helped": None, "comparison": []}
    rejects = is_baseline and (ours.accepted is not None or other.accepted is not None)
    comparison: Records = compare(ours, other, rows, as_deciders=rejects)
    verdicts = {line["verdict"] for line in comparison if line["figure"] in ("log loss", "AURC")}
    found = {"helped": "better" in verdicts and "worse" not in verdicts, "comparison": comparison}
    if is_baseline:
        right, _, rejected = outcomes = count_outcomes(ours, other, rows)
        found |= {"outcomes": outcomes, "regressions": right["wrong"] + rejected["wrong"]}
    return found


def _check_split(
    model: Estimator, X: Table, counts: np.ndarray, weights: np.ndarray
) -> dict[str, Any]:
    if not (used := np.einsum("rk->r", counts) > 1).any():
        return {}
    proba, default, by_variance = measured_by(("wasserstein", "variance"), model, X)
    counts, weights = counts[used], weights[used]
    return {
        "spread_ratio": spread_ratio(by_variance.epistemic[used], proba[used], counts, weights),
        "aleatoric": float(np.average(default.aleatoric[used], weights=weights)),
        "aleatoric_bounds": aleatoric_bounds(counts, weights),
    }
