"""What a drift report holds, and how it prints.

The steps that make a drift report.

Setting aside the rows of a batch on which the model raises an error.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from sklearn_wuq._estimators.functions import assess
from sklearn_wuq._utils.blocks import bisect_failures
from sklearn_wuq._utils.containers import count_rows, subsample_rows, take_rows
from sklearn_wuq._utils.labels import chance_of_error, positions_in
from sklearn_wuq._utils.nesting import classes_of, last_step, last_step_and_features
from sklearn_wuq._utils.printing import Section, first_lines, format_share, printable
from sklearn_wuq._utils.sampling import rate_interval
from sklearn_wuq._utils.typing import Estimator, Seed, Table
from sklearn_wuq.inspection._drift_columns import PooledColumns, pool_columns
from sklearn_wuq.inspection._drift_scenarios import (
    LEVEL,
    find_scenarios,
    map_to_reference,
    measure_harm,
)
from sklearn_wuq.inspection._inputs import (
    Predictions,
    check_rows,
    count_labelled,
    name_tied,
    pool_rows,
    predictions_of,
    tally_promises,
    tied_columns,
)

if TYPE_CHECKING:
    import pandas as pd

# Classes whose shares are printed.
MOST_SHIFTS = 3
# On fewer rows, a column that has moved by a whole standard deviation is often missed.
FEW_ROWS = 30

# Rows of each side that are tested, and rows of the batch that are predicted again.
MOST_TESTED, MOST_MAPPED = 10_000, 2000
# The model's own estimate of its error is taken to be at best as good as a count on this many rows.
TRUSTED_ROWS = 1000
# A promise is in danger if its failures may be this many times what it allows. That leaves room
# for the error of the estimate, between a promise that is just kept and twice its risk.
DANGER = 1.25

# Each row that a model refuses takes several calls to find, so the search stops at this many.
MOST_REFUSED = 200


@printable()
class DriftReport(NamedTuple):
    """What changed in a batch, and what it does to the model. It prints as a table."""

    #: Whether a column that reaches the model has changed, or the rows have become less familiar.
    drifted: bool
    #: The names or positions of the columns that changed, the most harmful first.
    columns: list[Any]
    #: The estimated share of rows whose label is wrong, before any rejection.
    error: float
    #: The least and the most that this share is likely to be.
    error_interval: tuple[float, float]
    #: For each of `columns`, the share of labels that its drift changes. NaN beyond 50 columns.
    harm: np.ndarray
    #: For each of `columns`, the clearest sign of its drift, in words.
    changes: list[str]
    #: For each of `columns`, the share of rows with that sign in the reference and in the batch.
    shares: np.ndarray
    #: The same estimate as `error`, for the reference. It is too low on the model's training rows.
    reference_error: float
    #: For each class, the share of rows that get its label in the reference and in the batch.
    predicted_shares: dict[Any, tuple[float, float]]
    #: The share of rows that a rejector answers. None for other models.
    coverage: float | None = None
    #: False if some explanation of the batch would clearly break a promised risk, precision or
    #: recall. None without such a promise.
    promise_applies: bool | None = None
    #: For each class, its estimated true share of the reference and of the batch.
    class_shares: dict[Any, tuple[float, float]] | None = None
    #: The estimated shares of the batch, true classes by predicted classes, before any rejection.
    confusion: np.ndarray | None = None
    #: The share of rows that may be of no known class, to judge by how unfamiliar the batch is.
    unknown_share: float = 0.0
    #: The share of rows on which the model raises an error. The estimates are of the others.
    refused_share: float = 0.0
    #: The number of rows that were compared, on the smaller side.
    n_compared: int | None = None

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each column that drifted. Needs pandas."""
        import pandas as pd

        before, now = self.shares.T
        table = {"harm": self.harm, "change": self.changes, "reference": before, "batch": now}
        return pd.DataFrame(table, index=pd.Index(self.columns, name="column", tupleize_cols=False))

    def _headline(self) -> str:
        """Return the verdict, with everything that should not be missed beside it."""
        verdict = "Drift found" if self.drifted else "No drift found"
        if not self.drifted and self.n_compared is not None and self.n_compared < FEW_ROWS:
            verdict += f", but with {self.n_compared} on one side the rows are too few to tell"
        sentences = [f"{verdict}."]
        if self.promise_applies is False:
            sentences.append("The rejector's promise is in danger.")
        if self.refused_share:
            sentences.append(
                f"The model raises an error on {100 * self.refused_share:.2g}% of the rows."
            )
        return " ".join(sentences)

    def _page(self) -> list[Section]:
        error, low, high, usual = map(
            format_share, (self.error, *self.error_interval, self.reference_error)
        )
        name = "error" if self.coverage is None else "error before rejection"
        lines = [
            self._headline(),
            f"Estimated {name}: {error} ({low} to {high}), against {usual} in the reference.",
        ]
        if self.coverage is not None:
            lines.append(f"The rejector answers {format_share(self.coverage)} of the rows.")
        if self.promise_applies is False:
            lines[-1] += " Fix the input, or label a sample and call recertify."
        if self.unknown_share:
            lines.append(f"About {self.unknown_share:.0%} of the rows may be of no known class.")
        for name, pairs in [("Predicted", self.predicted_shares), ("Estimated", self.class_shares)]:
            moved = sorted((pairs or {}).items(), key=lambda item: -abs(np.diff(item[1])[0]))
            shifts = [
                f"{label} from {format_share(a)} to {format_share(b)}"
                for label, (a, b) in moved[:MOST_SHIFTS]
            ]
            lines += [f"{name} class shares that moved most: {', '.join(shifts)}."] * bool(shifts)
        if not self.columns:
            return [("\n".join(lines), [])]
        rows = (
            [column, format_share(harm), change, *map(format_share, shares)]
            for column, harm, change, shares in zip(
                self.columns, self.harm, self.changes, self.shares, strict=True
            )
        )
        header = ["column", "labels changed", "clearest sign", "reference", "batch"]
        return first_lines("\n".join(lines), header, rows, len(self.columns))


def drift_report(
    model: Estimator, X: Table, reference: Any, *, random_state: Seed = 0
) -> DriftReport:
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
    reference = take_rows(reference, subsample_rows(count_rows(reference), MOST_TESTED, rng))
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

    rows = subsample_rows(len(tested), MOST_MAPPED, rng)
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
        rejector, features = last_step_and_features(model, X)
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


def _pool(X: Table, reference: Any, rng: np.random.RandomState) -> tuple[np.ndarray, PooledColumns]:
    """Return the rows of the batch to test, and their columns together with the reference's."""
    tested = subsample_rows(count_rows(X), MOST_TESTED, rng)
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


def _in_danger(model: Estimator, X: Table, beliefs: list[np.ndarray], reference: Any) -> bool:
    """Tell whether a promise would clearly fail on these rows under any of these beliefs."""
    rejector = last_step(model)

    def tallies(rows: Any, beliefs: list[np.ndarray] | None = None) -> np.ndarray:
        """Return the rows that are expected to fail and to pass, for each belief and promise."""
        found = rejector.assess(features := last_step_and_features(model, rows)[1], ())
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


def without_refused(
    ask: Callable[[Any], Any], X: Table, reference: Any, rng: np.random.RandomState
) -> tuple[Any, float]:
    """Return the rows on which `ask` raises no error, and the share of the others.

    Rows are halved until each part passes or is one row. Where many fail, only a sample is tried.
    """

    def held_like_reference(rows: np.ndarray) -> Any:  # XGBoost refuses even an unused category.
        return take_rows(
            pool_rows(take_rows(reference, slice(1)), take_rows(X, rows)), slice(1, None)
        )

    def answer(rows: np.ndarray) -> Any:
        try:
            return ask(held_like_reference(rows))
        except Exception:  # Libraries have errors of their own for a cell that they cannot read.
            return None

    taken: list[int] = []
    n_refused = 0
    for rows, found in bisect_failures(answer, rng.permutation(count_rows(X))):
        if found is not None:
            taken.extend(rows)
        elif (n_refused := n_refused + 1) == MOST_REFUSED:
            break
    kept = held_like_reference(np.sort(taken)) if taken else None
    return kept, n_refused / (n_refused + len(taken))
