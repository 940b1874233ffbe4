"""The steps that make a drift report."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from sklearn_wuq._fitting._nesting import classes_of, last_step, reach
from sklearn_wuq._labels._comparing import chance_of_error, positions_in
from sklearn_wuq._labels._intervals import rate_interval
from sklearn_wuq._tables._rows import count_rows, some_rows, take_rows
from sklearn_wuq.estimators._functions import assess
from sklearn_wuq.inspection._drift._columns import PooledColumns, pool_columns
from sklearn_wuq.inspection._drift._mapping import map_to_reference, measure_harm
from sklearn_wuq.inspection._drift._refused import without_refused
from sklearn_wuq.inspection._drift._result import DriftReport
from sklearn_wuq.inspection._drift._scenarios import LEVEL, find_scenarios
from sklearn_wuq.inspection._pool import check_rows, name_tied, pool_rows, tied_columns
from sklearn_wuq.inspection._predictions import (
    Predictions,
    count_labelled,
    predictions_of,
    tally_promises,
)

# Rows of each side that are tested, and rows of the batch that are predicted again.
MOST_TESTED, MOST_MAPPED = 10_000, 2000
# The model's own estimate of its error is taken to be at best as good as a count on this many rows.
TRUSTED_ROWS = 1000
# A promise is in danger if its failures may be this many times what it allows. That leaves room
# for the error of the estimate, between a promise that is just kept and twice its risk.
DANGER = 1.25


def drift_report(model: Any, X: Any, reference: Any, *, random_state: Any = 0) -> DriftReport:
    """Tell, without labels, whether a batch has changed, where, and how often the model errs now.

    Each column is tested against the reference, so that at most 5% of clean batches raise an
    alarm, however many columns there are. To measure the harm, a copy of each drifted column is
    mapped back onto the reference's quantiles or categories, and predicted again.

    The same cells may be real rows, a fault, new shares of the classes or unknown classes. The
    estimates follow the explanation that fits best. The interval, and the verdict on a promise,
    allow for each that the batch shows signs of. A batch that looks like reference rows selected by
    one column, with the other columns moving along, is taken for real rows.

    Labels that change their meaning cannot be seen. A column that keeps its own distribution, but
    lands in the wrong rows, is found only if it is numeric and correlated with others.

    Parameters
    ----------
    model : fitted estimator
        A model with uncertainty or a rejector, inside any nesting of pipelines, searches and
        frozen estimators.
    X : array-like, frame, sparse matrix or list of texts
        The batch, as `model.predict` takes it.
    reference : array-like, frame, sparse matrix or list of texts
        Ordinary rows, without labels: a few hundred or more. The training rows will do, unless
        the columns were themselves fitted to those rows, as TF-IDF weights are.
    random_state : int, RandomState or None, default=0
        Seed of the rows that are sampled from large inputs, and of the mapping.

    Returns
    -------
    DriftReport
        `drifted`, `columns`, `error`, `error_interval`, `class_shares`, `confusion` and more, and
        for a rejector `coverage` and `promise_applies`.

    See Also
    --------
    explain_uncertainty : Find the columns that make one row uncertain.
    sklearn_wuq.plot.DriftDisplay : Draw the report.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_wuq import UncertaintyClassifier
    >>> from sklearn_wuq.inspection import drift_report
    >>> X, y = load_iris(return_X_y=True)
    >>> model = UncertaintyClassifier(random_state=0).fit(X[::2], y[::2])
    >>> drift_report(model, X[1::2], X[::2]).drifted
    False
    >>> drift_report(model, X[1::2] / [1, 1, 2.54, 1], X[::2]).columns
    [2]
    """
    names, rng = check_rows(X, reference), check_random_state(random_state)
    ask = partial(assess, model, kinds=("total",))
    reference = take_rows(reference, some_rows(count_rows(reference), MOST_TESTED, rng))
    tested, columns = _pool(X, reference, rng)
    changes, refused = columns.changes(LEVEL, rng), 0.0
    try:
        found = ask(X)
    except Exception:
        ask(reference)  # If this fails too, the batch is not to blame.
        X, refused = without_refused(ask, X, reference, rng)
        if X is None:
            raise
        found, (tested, columns) = ask(X), _pool(X, reference, rng)
    classes = classes_of(model)
    whole = Predictions(found.proba, positions_in(classes, found.labels))
    usual_rows = take_rows(columns.pool, slice(len(tested), None))
    usual = predictions_of(model, usual_rows)

    rows = some_rows(len(tested), MOST_MAPPED, rng)
    mapping = map_to_reference(columns, changes, rows, tied_columns(model, X), rng)
    harm = measure_harm(model, mapping)
    # A column that the model drops changes nothing, and one that it refuses was left out above.
    changes = {j: changes[j] for j in [*harm, *(mapping.donors if refused else ())]}
    sample = Predictions(*(part[tested[rows]] for part in whole))
    scenarios = find_scenarios(model, columns, changes, mapping, sample, usual, rng)

    n_labelled = count_labelled(model) or columns.n_reference
    confusion, interval = _estimate(whole, sample, scenarios.beliefs, n_labelled)

    coverage = promise_applies = None
    if hasattr(last_step(model), "decide"):
        rejector, features = reach(model, X)
        coverage = float(rejector.accept(features, found).mean())
        if rejector.certificate_ is not None:
            sample_rows = mapping.apply([])
            # If nothing shows that the rows are unlike the reference, the certificate stands.
            has_changed = bool(changes) or len(scenarios.beliefs) > 1
            promise_applies = not (
                has_changed and _in_danger(model, sample_rows, scenarios.beliefs, usual_rows)
            )

    return DriftReport(
        drifted=bool(changes or scenarios.unknown_share),
        columns=[name_tied(names, mapping.tied, j) for j in changes],
        error=float(1 - confusion.trace()),
        error_interval=interval,
        harm=np.array([harm.get(j, 0.0) for j in changes]),
        changes=[change.event for change in changes.values()],
        shares=np.reshape([[c.reference_share, c.batch_share] for c in changes.values()], (-1, 2)),
        reference_error=usual.error(),
        predicted_shares=_by_class(classes, usual.predicted_shares(), whole.predicted_shares()),
        coverage=coverage,
        promise_applies=promise_applies,
        class_shares=_by_class(classes, usual.proba.mean(axis=0), confusion.sum(axis=1)),
        confusion=confusion,
        unknown_share=scenarios.unknown_share,
        refused_share=refused,
        n_compared=min(columns.n_batch, columns.n_reference),
    )


def _pool(X: Any, reference: Any, rng: np.random.RandomState) -> tuple[np.ndarray, PooledColumns]:
    """Return the rows of the batch to test, and their columns together with the reference's."""
    tested = some_rows(count_rows(X), MOST_TESTED, rng)
    return tested, pool_columns(pool_rows(take_rows(X, tested), reference), len(tested), rng)


def _estimate(
    whole: Predictions, sample: Predictions, beliefs: list[np.ndarray], n_labelled: int
) -> tuple[np.ndarray, tuple[float, float]]:
    """Return the confusion matrix under the first belief, and an interval of the error under any.

    The beliefs are about the sample. What they change there carries over to the whole batch.
    """
    believed = [Predictions(belief, sample.said) for belief in beliefs]
    confusion = np.maximum(whole.confusion() + believed[0].confusion() - sample.confusion(), 0)
    errors = [whole.error() + each.error() - sample.error() for each in believed]
    n_rows = 1 / (1 / len(whole.said) + 1 / min(n_labelled, TRUSTED_ROWS))
    least_and_most = np.clip([min(errors), max(errors)], 0, 1)
    ends = rate_interval(n_rows * np.array([least_and_most, 1 - least_and_most]), 0.95)
    return confusion / confusion.sum(), (float(ends[0, 0]), float(ends[1, 1]))


def _by_class(classes: np.ndarray, before: np.ndarray, now: np.ndarray) -> dict[Any, Any]:
    return dict(zip(classes.tolist(), zip(before.tolist(), now.tolist(), strict=True), strict=True))


def _in_danger(model: Any, X: Any, beliefs: list[np.ndarray], reference: Any) -> bool:
    """Tell whether a promise would clearly fail on these rows under any of these beliefs."""
    rejector = last_step(model)

    def tallies(rows: Any, beliefs: list[np.ndarray] | None = None) -> np.ndarray:
        """Return the rows that are expected to fail and to pass, for each belief and promise."""
        found = rejector.assess(features := reach(model, rows)[1], ())
        said, expected = positions_in(rejector.classes_, found.labels), []
        for belief in beliefs or [found.proba]:
            chance_of = partial(_chance_of, belief, rejector.classes_)
            wrong = chance_of_error(belief, said)
            expected.append(tally_promises(rejector, features, found, wrong, chance_of))
        return np.array(expected)

    now, (before,) = tallies(X, beliefs), tallies(reference)
    # Labels certified the promise on rows like the reference, whatever the model expects of them.
    usual = before[:, 0] / np.maximum(before.sum(axis=1), 1)
    limits = DANGER * np.maximum([line.allowed for line in rejector.certificate_.lines], usual)
    return bool((now[..., 0] > limits * now.sum(axis=2) + 1).any())


def _chance_of(belief: np.ndarray, classes: np.ndarray, label: Any) -> np.ndarray:
    return np.asarray(belief @ (classes == label))
