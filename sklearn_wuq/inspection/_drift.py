"""The drift report: detection of dataset shift, and estimation of the error rate without labels.

`_drift_columns` tests which columns have changed. `_drift_scenarios` measures their harm, and finds
the kinds of shift that fit the batch, each with its own probabilities for the true classes. This
file runs those steps, and turns the probabilities into the report: the expected error is the mean
chance that the predicted label is wrong, and the expected failures of a rejector's promises are
counted in the same way.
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
from sklearn_wuq._utils.printing import Section, format_share, long_table_section, printable
from sklearn_wuq._utils.sampling import rate_interval
from sklearn_wuq._utils.typing import Estimator, Seed, Table
from sklearn_wuq.inspection._drift_columns import PooledColumns, pool_columns
from sklearn_wuq.inspection._drift_scenarios import (
    ALPHA,
    Predictions,
    count_audit_rows,
    find_scenarios,
    map_to_reference,
    measure_harm,
    predictions_of,
)
from sklearn_wuq.inspection._inputs import check_comparable, pool_rows, reported_name, tied_columns

if TYPE_CHECKING:
    import pandas as pd

# At most this many rows of each side are tested, which bounds the cost on large inputs.
MOST_TESTED_ROWS = 10_000
# At most this many of those are mapped back. They are fewer, as each column predicts them again.
MOST_MAPPED_ROWS = 2000
# The search for rows on which the model raises an error stops once it has found this many, as each
# takes several calls to find.
MOST_REFUSED_ROWS = 200
# A model's own estimate of its error is taken to be at best as good as a count of errors on this
# many rows. That keeps the interval of a large batch from shrinking to nothing.
MOST_TRUSTED_ROWS = 1000
# A promise is in danger if its failures may be this many times what it allows. That leaves room
# for the error of the estimate, between a promise that is just kept and twice its risk.
DANGER_FACTOR = 1.25

# A report prints the shares of this many classes, those that moved most, to keep to one line.
MOST_PRINTED_CLASSES = 3
# A report that finds no drift on fewer rows than this says that they are too few. A column that has
# moved by a whole standard deviation is then often missed.
FEW_ROWS = 30


@printable()
class DriftReport(NamedTuple):
    """Which columns of a batch have drifted, and what that does to the model's error.

    :func:`drift_report` returns it. It prints as a summary and a table of the columns.

    Attributes
    ----------
    drifted : bool
        Whether a column that reaches the model has changed, or the rows have become less familiar.
    columns : list
        The names or positions of the columns that changed, the most harmful first.
    error : float
        The estimated share of rows whose label is wrong, before any rejection.
    error_interval : tuple of two floats
        A 95% interval for that share, which allows for every explanation of the batch.
    harm : ndarray of shape (n_drifted,)
        For each of `columns`, the share of labels that its drift changes. NaN beyond 50 columns.
    changes : list of str
        For each of `columns`, the clearest sign of its drift, in words.
    shares : ndarray of shape (n_drifted, 2)
        For each of `columns`, the share of rows with that sign in the reference and in the batch.
    reference_error : float
        The same estimate as `error`, for the reference. It is too low on the model's training rows.
    predicted_shares : dict
        For each class, the share of rows that get its label in the reference and in the batch.
    coverage : float or None
        The share of rows that a rejector answers. None for other models.
    promise_applies : bool or None
        False if some explanation of the batch would clearly break a promised risk, precision or
        recall. None without such a promise.
    class_shares : dict or None
        For each class, its estimated true share of the reference and of the batch.
    confusion : ndarray of shape (n_classes, n_classes) or None
        The estimated shares of the batch by true class and predicted class, before any rejection.
    unknown_share : float
        The share of rows that may be of no known class, to judge by how unfamiliar the batch is.
    refused_share : float
        The share of rows on which the model raises an error. The estimates are for the other rows.
    n_compared : int or None
        The number of rows that were compared, on the smaller side.
    """

    drifted: bool
    columns: list[Any]
    error: float
    error_interval: tuple[float, float]
    harm: np.ndarray
    changes: list[str]
    shares: np.ndarray
    reference_error: float
    predicted_shares: dict[Any, tuple[float, float]]
    coverage: float | None = None
    promise_applies: bool | None = None
    class_shares: dict[Any, tuple[float, float]] | None = None
    confusion: np.ndarray | None = None
    unknown_share: float = 0.0
    refused_share: float = 0.0
    n_compared: int | None = None

    def to_frame(self) -> "pd.DataFrame":
        """Return the columns that drifted as a data frame. Needs pandas.

        Returns
        -------
        pandas.DataFrame
            A row for each of `columns`, with its "harm", the clearest sign of its "change", and the
            shares of the "reference" and of the "batch" that have that sign.
        """
        import pandas as pd

        reference, batch = self.shares.T
        table = {"harm": self.harm, "change": self.changes, "reference": reference, "batch": batch}
        return pd.DataFrame(table, index=pd.Index(self.columns, name="column", tupleize_cols=False))

    def _page(self) -> list[Section]:
        """Return the sections to print: the summary, above a table of any drifted columns."""
        summary = "\n".join([self._headline(), *self._estimate_lines(), *self._class_lines()])
        if not self.columns:
            return [(summary, [])]
        rows = (
            [column, format_share(harm), change, *map(format_share, shares)]
            for column, harm, change, shares in zip(
                self.columns, self.harm, self.changes, self.shares, strict=True
            )
        )
        header = ["column", "labels changed", "clearest sign", "reference", "batch"]
        return long_table_section(summary, header, rows, len(self.columns))

    def _headline(self) -> str:
        """Return the first line: the verdict, and any warning that must not be missed."""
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

    def _estimate_lines(self) -> list[str]:
        """Return the lines on the error, the coverage and the share of unknown classes."""
        error, low, high, reference_error = map(
            format_share, (self.error, *self.error_interval, self.reference_error)
        )
        name = "error" if self.coverage is None else "error before rejection"
        lines = [
            f"Estimated {name}: {error} ({low} to {high}), against {reference_error} in the "
            "reference."
        ]
        if self.coverage is not None:
            lines.append(f"The rejector answers {format_share(self.coverage)} of the rows.")
        if self.promise_applies is False:
            lines[-1] += " Fix the input, or label a sample and call recertify."
        if self.unknown_share:
            lines.append(f"About {self.unknown_share:.0%} of the rows may be of no known class.")
        return lines

    def _class_lines(self) -> list[str]:
        """Return the lines on the predicted and the estimated class shares that moved most."""
        lines = []
        for name, pairs in [("Predicted", self.predicted_shares), ("Estimated", self.class_shares)]:
            if not pairs:
                continue
            by_movement = sorted(pairs.items(), key=lambda item: -abs(item[1][1] - item[1][0]))
            shifts = [
                f"{label} from {format_share(reference)} to {format_share(batch)}"
                for label, (reference, batch) in by_movement[:MOST_PRINTED_CLASSES]
            ]
            lines.append(f"{name} class shares that moved most: {', '.join(shifts)}.")
        return lines


def drift_report(
    model: Estimator, X: Table, reference: Table, *, random_state: Seed = 0
) -> DriftReport:
    """Detect drift in a batch, and estimate the model's error rate on it, without labels.

    Each column is tested against the reference, so that at most 5% of clean batches raise an
    alarm, however many columns there are. To measure the harm, a copy of each drifted column is
    mapped back onto the reference's quantiles or categories, and predicted again.

    The same cells may be real rows (covariate shift), new shares of the classes (label shift), a
    fault or unknown classes. The estimates follow the explanation that fits best. The interval, and
    the verdict on a rejector's promise, allow for each that the batch shows signs of. A batch that
    looks like reference rows selected by one column, with the other columns moving along, is taken
    for real rows.

    Labels that change their meaning (concept drift) cannot be seen. A column that keeps its own
    distribution, but lands in the wrong rows, is found only if it is numeric and correlated with
    others.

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
    names = check_comparable(X, reference)
    rng = check_random_state(random_state)

    # 1. Test the columns. This comes first, so that it also sees the cells that the model refuses.
    reference = take_rows(reference, subsample_rows(count_rows(reference), MOST_TESTED_ROWS, rng))
    tested, columns = _pool_sample(X, reference, rng)
    changes = columns.find_changes(ALPHA, rng)

    # 2. Predict the batch and the reference. Rows on which the model raises an error are set aside.
    predict = partial(assess, model, kinds=("total",))
    refused_share = 0.0
    try:
        assessment = predict(X)
    except Exception:
        predict(reference)  # If this fails too, the batch is not to blame.
        X, refused_share = _without_refused_rows(predict, X, reference, rng)
        if X is None:
            raise
        assessment = predict(X)
        tested, columns = _pool_sample(X, reference, rng)
    classes = classes_of(model)
    on_batch = Predictions(assessment.proba, positions_in(classes, assessment.labels))
    reference = columns.reference_rows()
    on_reference = predictions_of(model, reference)

    # 3. Map a sample of the batch back onto the reference, and rank the changes by their harm.
    sample = subsample_rows(len(tested), MOST_MAPPED_ROWS, rng)
    on_sample = Predictions(on_batch.proba[tested[sample]], on_batch.predicted[tested[sample]])
    mapping = map_to_reference(columns, changes, sample, tied_columns(model, X), rng)
    harm = measure_harm(model, mapping)
    # Columns that the model does not read are dropped. If it refused some rows, all are kept: the
    # cells that are to blame have left with those rows, so their column may show no harm.
    changes = {j: changes[j] for j in [*harm, *(mapping.donors if refused_share else ())]}

    # 4. Find the explanations that fit, and estimate the error under each.
    scenarios = find_scenarios(
        model, columns, changes, mapping, on_sample.proba, on_reference.proba, rng
    )
    n_labelled = count_audit_rows(model) or columns.n_reference
    confusion, interval = _estimate_errors(on_batch, on_sample, scenarios.probas, n_labelled)

    # 5. For a rejector, find its coverage and judge its promises.
    coverage = promise_applies = None
    if hasattr(last_step(model), "decide"):
        rejector, features = last_step_and_features(model, X)
        coverage = float(rejector.accept(features, assessment).mean())
        if rejector.certificate_ is not None:
            # If nothing shows that the rows are unlike the reference, the certificate stands.
            has_changed = bool(changes) or len(scenarios.probas) > 1
            promise_applies = not (
                has_changed
                and _promise_in_danger(model, mapping.original_rows(), scenarios.probas, reference)
            )

    return DriftReport(
        drifted=bool(changes or scenarios.unknown_share),
        columns=[reported_name(names, mapping.tied, j) for j in changes],
        error=float(1 - confusion.trace()),
        error_interval=interval,
        harm=np.array([harm.get(j, 0.0) for j in changes]),
        changes=[change.event for change in changes.values()],
        shares=np.reshape([[c.reference_share, c.batch_share] for c in changes.values()], (-1, 2)),
        reference_error=on_reference.error(),
        predicted_shares=_pairs_by_class(
            classes, on_reference.predicted_shares(), on_batch.predicted_shares()
        ),
        coverage=coverage,
        promise_applies=promise_applies,
        class_shares=_pairs_by_class(
            classes, on_reference.proba.mean(axis=0), confusion.sum(axis=1)
        ),
        confusion=confusion,
        unknown_share=scenarios.unknown_share,
        refused_share=refused_share,
        n_compared=min(columns.n_batch, columns.n_reference),
    )


def _pool_sample(
    X: Table, reference: Table, rng: np.random.RandomState
) -> tuple[np.ndarray, PooledColumns]:
    """Return which rows of the batch are tested, and those rows pooled with the reference."""
    tested = subsample_rows(count_rows(X), MOST_TESTED_ROWS, rng)
    pool = pool_rows(take_rows(X, tested), reference)
    return tested, pool_columns(pool, len(tested), rng)


def _without_refused_rows(
    predict: Callable[[Table], Any], X: Table, reference: Table, rng: np.random.RandomState
) -> tuple[Table | None, float]:
    """Return the rows on which `predict` raises no error, or None, and the share of the others.

    The rows are shuffled, and bisected until each part passes or is a single row. Where many fail
    the search stops early, and both results are those of the random sample that was tried.
    """

    def in_reference_types(rows: np.ndarray) -> Table:
        """Return these rows in the reference's dtypes: XGBoost refuses even an unused category."""
        pool = pool_rows(take_rows(reference, slice(1)), take_rows(X, rows))
        return take_rows(pool, slice(1, None))

    def attempt(rows: np.ndarray) -> Any:
        try:
            return predict(in_reference_types(rows))
        except Exception:  # Libraries have errors of their own for a cell that they cannot read.
            return None

    passed: list[int] = []
    n_refused = 0
    for rows, result in bisect_failures(attempt, rng.permutation(count_rows(X))):
        if result is not None:
            passed.extend(rows)
            continue
        n_refused += 1
        if n_refused == MOST_REFUSED_ROWS:
            break
    kept = in_reference_types(np.sort(passed)) if passed else None
    return kept, n_refused / (n_refused + len(passed))


def _estimate_errors(
    on_batch: Predictions, on_sample: Predictions, probas: list[np.ndarray], n_labelled: int
) -> tuple[np.ndarray, tuple[float, float]]:
    """Return the confusion matrix under the first scenario, and an interval of the error under any.

    The scenarios' `probas` are for the sample only. So the estimates are difference estimators: the
    model's own figure for the whole batch, plus what a scenario changes of it on the sample.
    """
    scenarios = [Predictions(proba, on_sample.predicted) for proba in probas]
    confusion = on_batch.confusion() + scenarios[0].confusion() - on_sample.confusion()
    confusion = np.maximum(confusion, 0)
    errors = [on_batch.error() + each.error() - on_sample.error() for each in scenarios]

    # The binomial noise of the batch adds to that of the labels behind the model's probabilities.
    # The result spans the Clopper-Pearson intervals of the lowest and of the highest estimate.
    n_effective = 1 / (1 / len(on_batch.predicted) + 1 / min(n_labelled, MOST_TRUSTED_ROWS))
    extremes = np.clip([min(errors), max(errors)], 0, 1)
    (low, _), (_, high) = rate_interval(n_effective * np.array([extremes, 1 - extremes]), 0.95)
    return confusion / confusion.sum(), (float(low), float(high))


def _promise_in_danger(
    model: Estimator, X: Table, probas: list[np.ndarray], reference: Table
) -> bool:
    """Tell whether a promise would clearly fail on the rows `X`, under any scenario's `probas`."""
    in_batch = _expected_outcomes(model, X, probas)
    (in_reference,) = _expected_outcomes(model, reference)
    # Labels certified each promise on rows like the reference. If the model expects more failures
    # there than the promise allows, it is too pessimistic, and only a rise from that rate counts.
    reference_rates = in_reference[:, 0] / np.maximum(in_reference.sum(axis=1), 1)
    allowed_rates = [line.allowed for line in last_step(model).certificate_.lines]
    limits = DANGER_FACTOR * np.maximum(allowed_rates, reference_rates)
    # One failure more is allowed, so that a promise which counts few rows raises no alarm.
    return bool((in_batch[..., 0] > limits * in_batch.sum(axis=2) + 1).any())


def _expected_outcomes(
    model: Estimator, X: Table, probas: list[np.ndarray] | None = None
) -> np.ndarray:
    """Return how many rows are expected to fail and to pass, with shape (scenario, promise, 2).

    `probas` are the probabilities of the true classes under each scenario. The default is a single
    scenario, with the rejector's own.
    """
    rejector, features = last_step_and_features(model, X)
    assessment = rejector.assess(features, ())
    predicted = positions_in(rejector.classes_, assessment.labels)
    segment = rejector.read_segments(features)
    accepted = rejector.accept(features, assessment)

    def outcomes_under(proba: np.ndarray) -> list[list[float]]:
        def chance_of(label: Any) -> np.ndarray:
            return np.asarray(proba @ (rejector.classes_ == label))

        wrong = chance_of_error(proba, predicted)
        by_promise = rejector.certificate_.observe(
            segment, assessment.labels, accepted, wrong, chance_of
        )
        outcomes = []
        for counted, fails in by_promise:
            counted = counted.astype(float)  # A product of two masks would not be a count.
            outcomes.append([counted @ fails, counted @ (1 - fails)])
        return outcomes

    return np.array([outcomes_under(proba) for proba in probas or [assessment.proba]])


def _pairs_by_class(
    classes: np.ndarray, in_reference: np.ndarray, in_batch: np.ndarray
) -> dict[Any, tuple[float, float]]:
    """Return each class's share of the reference and of the batch, by its label."""
    pairs = zip(in_reference.tolist(), in_batch.tolist(), strict=True)
    return dict(zip(classes.tolist(), pairs, strict=True))
