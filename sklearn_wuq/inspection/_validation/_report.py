"""The steps that make a validation report."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from sklearn_wuq._fitting._contract import check_seen
from sklearn_wuq._fitting._hidden_columns import with_columns_hidden
from sklearn_wuq._fitting._nesting import is_wrapper, reach, transform, unwrap
from sklearn_wuq._labels._checks import check_labels
from sklearn_wuq._labels._comparing import chance_of_error, find_errors, positions_in
from sklearn_wuq._labels._intervals import CONFIDENCE
from sklearn_wuq._labels._votes import read_votes
from sklearn_wuq._printing._cells import ALL
from sklearn_wuq._tables._frames import are_column_keys
from sklearn_wuq._tables._rows import count_rows
from sklearn_wuq._tables._segments import as_columns, as_list, find_segments, segment_columns
from sklearn_wuq.estimators._functions import assess, has_seen
from sklearn_wuq.inspection._predictions import measured_by, plain_probabilities, tally_promises
from sklearn_wuq.inspection._validation._comparison import compare
from sklearn_wuq.inspection._validation._result import Table, ValidationReport
from sklearn_wuq.inspection._validation._votes import aleatoric_bounds, spread_ratio
from sklearn_wuq.metrics._calibration import EDGES, Levels, sum_by_level

# The nominal level of the test of calibration. Its statistic is skewed, so false alarms are more
# common than this; `benchmarks/validation.py` shows that they stay below a tenth.
LEVEL = 0.05


def validation_report(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    votes: Any = None,
    by: Any = None,
    seen: bool | str = "auto",
) -> ValidationReport:
    """Check a model's uncertainty, its gain over the bare model and its promises on new rows.

    Under another measure than the default, what is checked is still the chance that the label is
    wrong, by `predict_proba`. Intervals take the rows to be a random sample.

    `calibrated` is False when the calibration error clearly exceeds a twentieth of
    ``sqrt(t * (1 - t))``, where t is the mean TU. That happens to at most a tenth of the models
    that are within this tolerance. On few rows, True says little: see the intervals.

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
    seen : bool or "auto", default="auto"
        Whether the model was trained on some of these rows, which is refused. "auto" finds out.

    Returns
    -------
    ValidationReport
        `calibrated`, `calibration_error`, `helped`, `spread_ratio` and the tables behind them.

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
    """
    if not count_rows(X) or (y is None and votes is None):
        raise ValueError("Give rows with their labels as y, or with counts of labels as votes.")
    check_seen(seen)
    if keys := _column_keys(by, count_rows(X)):
        model = with_columns_hidden(model, X, keys)
    last, features = reach(model, X)
    found = assess(last, features, ("total",))
    classes = np.asarray(last.classes_)
    if votes is None:
        y = check_labels(X, y)
        find_errors(y, found.labels)  # It refuses text against numbers.
        counts = np.eye(len(classes) + 1, len(classes))[positions_in(classes, y)]
    else:
        counts, _ = read_votes(votes, len(found.labels), classes)
        y = classes[counts.argmax(axis=1)]
    if has_seen(model, X, y) if seen == "auto" else seen:
        raise ValueError(
            "The model was trained on some of these rows, where it looks better than it is. Give "
            "rows that played no part in fitting it; if these are such rows, set seen=False."
        )
    n_votes = np.maximum(np.einsum("rk->r", counts), 1)
    shares, said = counts / n_votes[:, None], positions_in(classes, found.labels)
    wrong, stated = chance_of_error(shares, said), chance_of_error(found.proba, said)

    labels, group = np.unique(said, return_inverse=True)
    by_class = sum_by_level(wrong, stated, group=group, n_votes=n_votes)
    parts = [Levels(*np.sum(by_class, axis=1, keepdims=True)), by_class]
    names: list[Any] = []
    if by is not None:
        columns = segment_columns(X, by) if keys or callable(by) else as_columns(by)
        names, segment = find_segments(columns, len(said))
        parts.append(sum_by_level(wrong, stated, group=segment, n_votes=n_votes))
    heads = [(ALL, ALL), *((ALL, k) for k in classes[labels].tolist()), *((s, ALL) for s in names)]
    levels, groups = _calibration_tables(heads, Levels(*np.concatenate(parts, axis=1)))

    comparison = _beside_bare(last, features, found.proba, said, shares)
    verdicts = {line["verdict"] for line in comparison if line["figure"] in ("log loss", "AURC")}
    helped = "better" in verdicts and "worse" not in verdicts if comparison else None

    def chance_of(label: Any) -> np.ndarray:
        return np.asarray(y == label if votes is None else shares @ (classes == label))

    promises = []
    if hasattr(last, "decide") and last.certificate_ is not None:
        tallies = tally_promises(last, features, found, wrong, chance_of)
        promises = list(_judge_promises(last.certificate_, tallies))
    verdict = groups[0]["calibrated"], groups[0]["calibration_error"]
    split = _check_split(last, features, counts, n_votes > 1) if (n_votes > 1).any() else ()
    return ValidationReport(*verdict, levels, groups, helped, comparison, promises, *split)


def _column_keys(by: Any, n_rows: int) -> list[Any]:
    """Return the columns that `by` names. Unlike a rejector's, it may be the values too."""
    keys = as_list(by)
    return keys if are_column_keys(keys) and (len(keys) < n_rows or len(keys) == 1) else []


def _calibration_tables(keys: list[tuple[Any, Any]], sums: Levels) -> tuple[Table, Table]:
    """Return the lines by level and by group. The first group is all rows."""

    def rates(sums: Levels) -> Iterator[tuple[Any, ...]]:
        intervals = sums.interval(CONFIDENCE)
        for cell in zip(*sums.rows.nonzero(), strict=True):
            rows, (low, high) = sums.rows[cell], intervals[cell]
            means = {"total": sums.stated[cell] / rows, "error": sums.errors[cell] / rows}
            yield *cell, {"rows": int(rows), **means, "error_low": low, "error_high": high}

    starts = [{"segment": segment, "class": label} for segment, label in keys]
    names = [f"{low:.0%} to {high:.0%}" for low, high in pairwise(EDGES)]
    levels = [starts[group] | {"level": names[level]} | line for group, level, line in rates(sums)]
    # The other groups share one chance of a false alarm.
    passed = np.r_[sums.is_calibrated(LEVEL)[0], sums.is_calibrated(LEVEL / len(keys))[1:]].tolist()
    errors = sums.calibration_error().tolist()
    return levels, [
        starts[group] | line | {"calibration_error": errors[group], "calibrated": passed[group]}
        for group, _, line in rates(Levels(*np.sum(sums, axis=2, keepdims=True)))
    ]


def _beside_bare(
    last: Any, X: Any, proba: np.ndarray, said: np.ndarray, shares: np.ndarray
) -> Table:
    """Compare with the model inside all of our wrappers, if there is one."""
    bare = None
    while is_wrapper(last):
        if bare is not None:
            X = transform(unwrap(bare)[0], X)
        bare = last.estimator_
        last = unwrap(bare)[1]
    if bare is None:
        return []
    try:
        comparison = compare(proba, plain_probabilities(bare, X), said, shares)
    except ValueError:  # The wrappers adapt some input, such as the columns of a kernel.
        return []
    return comparison if hasattr(bare, "predict_proba") else comparison[1:]  # Scores have no loss.


def _judge_promises(certificate: Any, tallies: np.ndarray) -> Iterator[dict[str, Any]]:
    for line, sums in zip(certificate.lines, tallies, strict=True):
        rate, low, high = line.observed_rate(sums, 1 - (1 - CONFIDENCE) / len(tallies))
        # How far the two ends of the interval are beyond the target, on its wrong side.
        excess = np.subtract([low, high], line.target) * (1 if line.promise == "risk" else -1)
        verdict = "broken" if excess.min() > 0 else "kept" if excess.max() <= 0 else "unclear"
        yield {
            "segment": line.segment if certificate.has_segments else ALL,
            "promise": line.promise,
            "class": ALL if line.promise == "risk" else line.label,
            "target": line.target,
            "rows": round(sums.sum()),
            "observed": rate,
            "observed_low": low,
            "observed_high": high,
            "verdict": verdict,
        }


def _check_split(model: Any, X: Any, counts: np.ndarray, used: np.ndarray) -> tuple[Any, ...]:
    proba, default, by_variance = measured_by(("wasserstein", "variance"), model, X)
    ratio = spread_ratio(by_variance.epistemic[used], proba[used], counts[used])
    return ratio, float(default.aleatoric[used].mean()), aleatoric_bounds(counts[used])
