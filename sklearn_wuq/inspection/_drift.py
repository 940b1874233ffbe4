"""Whether a batch has changed, where, and what the error rate is now."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from sklearn_wuq._fitting._nesting import last_step, transform, unwrap
from sklearn_wuq._tables._printing import (
    Section,
    first_lines,
    format_share,
    page_as_html,
    page_as_text,
)
from sklearn_wuq._tables._rows import count_rows, some_rows, take_rows
from sklearn_wuq.estimators._functions import assess
from sklearn_wuq.inspection._columns import PooledColumns
from sklearn_wuq.inspection._mending import Mender
from sklearn_wuq.inspection._pool import check_rows, pool_rows
from sklearn_wuq.measures._assessment import Assessment

if TYPE_CHECKING:
    import pandas as pd

# The chance of a false alarm on independent rows. It leaves room, below the 5% that the manual
# promises, for rows that repeat or depend a little on each other.
LEVEL = 0.01
# Rows of each side that are tested.
MOST_TESTED = 10_000
# The model's own estimate of its error is taken to be as good as a count on this many rows.
TRUSTED_ROWS = 1000
# The normal quantile for an interval of 95%.
Z = 1.96
# Classes whose share of the predictions is printed.
MOST_SHIFTS = 3
PROMISES = ("risk", "precision", "recall")


class DriftReport(NamedTuple):
    """What changed in a batch, and what it does to the model. It prints as a table."""

    #: Whether any column is distributed otherwise than in the reference.
    drifted: bool
    #: The names or positions of those columns, the most harmful first.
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
    #: Whether a promised risk, precision or recall still applies: False once drift changes what
    #: the model says. None without such a promise.
    promise_applies: bool | None = None

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each column that drifted. Needs pandas."""
        import pandas as pd

        before, now = self.shares.T
        table = {"harm": self.harm, "change": self.changes, "reference": before, "batch": now}
        return pd.DataFrame(table, index=pd.Index(self.columns, name="column", tupleize_cols=False))

    def __repr__(self) -> str:
        return page_as_text(self._page())

    def _repr_html_(self) -> str:
        return page_as_html(self._page())

    def _page(self) -> list[Section]:
        low, high = self.error_interval
        lines = [
            f"{'Drift' if self.drifted else 'No drift'} found. "
            f"Estimated error: {self.error:.1%} ({low:.1%} to {high:.1%}), "
            f"against {self.reference_error:.1%} in the reference."
        ]
        if self.coverage is not None:
            lines[0] = lines[0].replace("error:", "error before rejection:")
            lines.append(f"The rejector answers {self.coverage:.1%} of the rows.")
        if self.promise_applies is False:
            lines[-1] += (
                " Its promise no longer applies: fix the input, or refit on rows like these."
            )
        moved = sorted(self.predicted_shares.items(), key=lambda item: -abs(np.diff(item[1])[0]))
        shifts = (f"{label} from {a:.1%} to {b:.1%}" for label, (a, b) in moved[:MOST_SHIFTS])
        lines.append(f"Predicted classes that moved most: {', '.join(shifts)}.")
        if not self.drifted:
            return [("\n".join(lines), [])]
        rows = (
            [column, format_share(harm), change, *map(format_share, shares)]
            for column, harm, change, shares in zip(
                self.columns, self.harm, self.changes, self.shares, strict=True
            )
        )
        header = ["column", "labels changed", "clearest sign", "reference", "batch"]
        return first_lines("\n".join(lines), header, rows, len(self.columns))


def drift_report(model: Any, X: Any, reference: Any, *, random_state: Any = 0) -> DriftReport:
    """Tell, without labels, whether a batch has changed, where, and how often the model errs now.

    Each column is tested against the reference, so that at most 5% of clean batches raise an
    alarm, however many columns there are. To measure the harm, a copy of each drifted column is
    mapped back onto the reference's quantiles or categories. The labels that this changes rank the
    columns, and widen the interval of the error.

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
        `drifted`, `columns`, `error`, `error_interval`, `reference_error` and `predicted_shares`,
        and for a rejector `coverage` and `promise_applies`.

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
    found = assess(model, X, ("total",))
    classes = np.asarray(last_step(model).classes_)
    tested = some_rows(len(found.labels), MOST_TESTED, rng)
    compared = some_rows(count_rows(reference), MOST_TESTED, rng)
    pool = pool_rows(take_rows(X, tested), take_rows(reference, compared))
    columns = PooledColumns(pool, len(tested), rng)
    changes = columns.changes(LEVEL)
    usual = assess(model, take_rows(pool, slice(len(tested), None)), ("total",))
    reference_error = _error(usual.proba, usual.labels, classes)

    error = low = high = _error(found.proba, found.labels, classes)
    order: list[int] = []
    harm, reaches_model = np.empty(0), False
    if changes:
        mender = Mender(model, pool, columns, changes, rng)
        labels, proba = found.labels[tested[mender.rows]], found.proba[tested[mender.rows]]
        mended = mender.assess(mender.drifted)
        reaches_model = not np.allclose(mended.proba, proba, rtol=0, atol=1e-9)
        order, harm = mender.rank(mended, labels)
        # Differences on the mended rows carry over to the whole batch.
        offset = error - _error(proba, labels, classes)
        if (belief := mender.belief_if_faulty(mended)) is not None:
            error = offset + _error(belief, labels, classes)
        ordinary = offset + _error(mended.proba, mended.labels, classes)
        high = max(high, error, ordinary + float(np.mean(mended.labels != labels)))
        low = min(low, error, ordinary)
        if reaches_model:  # Texts of a new kind may belong to no class, and so all be wrong.
            for foreign in map(columns.foreign_share, columns.text & changes.keys()):
                high = max(high, foreign + (1 - foreign) * ordinary)

    n_rows = 1 / (1 / len(found.labels) + 1 / min(len(compared), TRUSTED_ROWS))
    return DriftReport(
        bool(changes),
        [names[j] for j in order],
        float(np.clip(error, 0, 1)),
        (_wilson(low, n_rows, -Z), _wilson(high, n_rows, Z)),
        harm,
        [changes[j].event for j in order],
        np.reshape([[changes[j].reference_share, changes[j].batch_share] for j in order], (-1, 2)),
        reference_error,
        {
            label: (float(np.mean(usual.labels == value)), float(np.mean(found.labels == value)))
            for label, value in zip(classes.tolist(), classes, strict=True)
        },
        *_rejection(model, X, found, reaches_model),
    )


def _error(proba: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> float:
    """Return the expected share of these labels that are wrong."""
    return float(1 - proba[labels[:, None] == classes].mean())


def _wilson(share: float, n_rows: float, z: float) -> float:
    """Return one end of Wilson's interval."""
    share = min(max(share, 0), 1)
    spread = z * np.sqrt(share * (1 - share) * n_rows + z**2 / 4)
    return float(np.clip((share * n_rows + z**2 / 2 + spread) / (n_rows + z**2), 0, 1))


def _rejection(
    model: Any, X: Any, found: Assessment, reaches_model: bool
) -> tuple[float | None, bool | None]:
    preprocessing, rejector = unwrap(model)
    if not hasattr(rejector, "decide"):
        return None, None
    has_promise = any(getattr(rejector, name, None) is not None for name in PROMISES)
    accepted = rejector.accept(transform(preprocessing, X), found)
    return float(accepted.mean()), not reaches_model if has_promise else None
