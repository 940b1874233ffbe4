"""What a drift report holds, and how it prints."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sklearn_wuq._printing._cells import format_share
from sklearn_wuq._printing._pages import Section, first_lines, printable

if TYPE_CHECKING:
    import pandas as pd

# Classes whose shares are printed.
MOST_SHIFTS = 3
# On fewer rows, a column that has moved by a whole standard deviation is often missed.
FEW_ROWS = 30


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
