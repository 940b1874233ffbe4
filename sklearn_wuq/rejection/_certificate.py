"""What was certified, as a table, and what to tell the user about the rest."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sklearn_wuq._tables._printing import format_segment, format_share, format_table
from sklearn_wuq.rejection._bounds import fewest_rows, p_value
from sklearn_wuq.rejection._certification import Outcome, Segment
from sklearn_wuq.rejection._promises import Promise, tally_path

if TYPE_CHECKING:
    import pandas as pd

# A warning lists this many cases; the certificate has them all.
MOST_LISTED = 5


@dataclass
class Line:
    """One promise in one segment."""

    segment: Any
    promise: str
    #: None for a risk.
    label: Any
    target: float
    #: If False, the promise is kept by rejecting every row that could break it.
    certified: bool
    #: The rate on the rows that tested it, under the final rule; NaN if there are none.
    observed: float
    #: The number of rows behind that rate.
    rows: int
    #: The share of the segment's calibration rows that are answered.
    coverage: float
    #: If not certified: about how many calibration rows of this segment would do, or NaN if
    #: the rates seen would not pass with any number.
    rows_needed: float


@dataclass(repr=False)
class Certificate:
    """The promises that hold together with probability `confidence`. It prints as a table."""

    confidence: float
    lines: list[Line]
    has_segments: bool

    def __repr__(self) -> str:
        rows = [["segment", "promise", "class", "target", "observed", "rows", "coverage", "status"]]
        for line in self.lines:
            status = "certified" if line.certified else "rejecting"
            if not np.isnan(line.rows_needed):
                status += f", needs about {line.rows_needed:,.0f} rows"
            label = "(all)" if line.promise == "risk" else line.label
            target, observed, coverage = map(
                format_share, (line.target, line.observed, line.coverage)
            )
            cells = [line.promise, label, target, observed, f"{line.rows:,}", coverage, status]
            rows.append([format_segment(line.segment), *cells])
        table = format_table([row[0 if self.has_segments else 1 :] for row in rows])
        return f"These hold together at confidence {self.confidence:g}:\n{table}"

    def to_frame(self) -> "pd.DataFrame":
        """Return one row for each promise in each segment. Needs pandas."""
        import pandas as pd

        frame = pd.DataFrame([asdict(line) for line in self.lines])
        # Left to itself, pandas would turn whole numbers beside None into floats.
        for name in ("segment", "label"):
            frame[name] = pd.Series([getattr(line, name) for line in self.lines], dtype=object)
        frame = frame.rename(columns={"label": "class"})
        return frame if self.has_segments else frame.drop(columns="segment")


def describe(outcome: Outcome, segment: Segment, name: Any, classes: list[Any]) -> Line:
    """Return the certificate's line for one promise."""
    promise = outcome.promise
    errors, rows = promise.tally(outcome.rows, outcome.rows.answered(segment.thresholds))
    rate = errors / rows if rows else np.nan
    return Line(
        segment=name,
        promise=promise.name,
        label=None if promise.name == "risk" else classes[promise.label],
        target=promise.target,
        certified=outcome.is_certified,
        observed=rate if promise.name == "risk" else 1 - rate,
        rows=rows,
        coverage=float(segment.rows.answered(segment.thresholds).sum() / max(len(segment.rows), 1)),
        rows_needed=np.nan if outcome.is_certified else _rows_needed(outcome, len(segment.rows)),
    )


def _rows_needed(outcome: Outcome, n_rows: int) -> float:
    """Return the number of rows with which the error rates seen would pass with some margin."""
    errors, rows = tally_path(outcome.promise, outcome.rows, outcome.path.scales)
    useful = rows >= max(rows.max(initial=0) / 10, 1)
    for factor in np.unique(np.ceil(1.3 ** np.arange(1, 36))).astype(int):
        chances = p_value(factor * errors[useful], factor * rows[useful], outcome.promise.rate)
        # At the level itself, new rows with the same rates would pass only half of the time.
        if (chances <= outcome.level / 10).any():
            step = 10 ** max(len(str(factor * n_rows)) - 2, 0)  # Two digits are all it is good for.
            return float(np.ceil(factor * n_rows / step) * step)
    return np.nan


def explain_failure(
    line: Line, outcome: Outcome, n_rows: int, confidence: float, has_segments: bool
) -> str:
    """Say what is rejected because a promise could not be certified, and what would do."""
    subject, lost, counted = {
        "risk": ("", "every row", "accepted calibration rows"),
        "precision": (
            f" for class {line.label!r}",
            "every row with that label",
            "accepted calibration rows with that label",
        ),
        "recall": (
            f" for class {line.label!r}",
            "every row with another label",
            "calibration rows of that class",
        ),
    }[line.promise]
    if has_segments:
        subject, lost = f"{subject} in segment {line.segment!r}", f"{lost} in that segment"
    message = (
        f"{line.promise}={line.target:g}{subject} cannot be certified at confidence={confidence:g} "
        f"from {n_rows:,} calibration rows, so {lost} will be rejected. Even with no errors, that "
        f"takes {fewest_rows(outcome.promise.rate, outcome.level):,} {counted}."
    )
    if not np.isnan(line.rows_needed):
        message += f" At the error rates seen, about {line.rows_needed:,.0f} rows would do."
    if line.promise == "recall":
        message += " To promise nothing for this class, give recall as a dict without it."
    return message


def summarize(messages: list[str]) -> str:
    """Join the first few messages."""
    rest = len(messages) - MOST_LISTED
    more = [f"The same goes for {rest} more promises; see certificate_."] if rest > 0 else []
    return "\n".join([*messages[:MOST_LISTED], *more])


def explain_neglect(segments: list[Segment], classes: list[Any], promises: list[Promise]) -> str:
    """Name the classes that mostly get a wrong answer although the risk is kept, if any do."""
    missed, sizes = np.zeros((2, len(classes)), dtype=int)
    for segment in segments:
        rows = segment.rows
        is_missed = rows.answered(segment.thresholds) & (rows.said != rows.truth)
        missed += np.bincount(rows.truth[is_missed], minlength=len(classes))
        sizes += np.bincount(rows.truth, minlength=len(classes))
    # A majority must be beyond chance, or any class of one or two rows would be named.
    neglected = set(np.flatnonzero(p_value(sizes - missed, sizes, 0.5) <= 0.05).tolist())
    neglected -= {promise.label for promise in promises if promise.name == "recall"}
    listed = sorted(neglected, key=lambda label: -missed[label])[:MOST_LISTED]
    if not listed:
        return ""
    cases = ", ".join(f"{missed[k]:,} of {sizes[k]:,} of class {classes[k]!r}" for k in listed)
    return (
        f"The risk is kept by giving up on a class. Of the calibration rows, {cases} get a wrong "
        f"label and are not rejected. Add a promise such as recall={{{classes[listed[0]]!r}: 0.8}}."
    )
