"""What was certified, as a table."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sklearn_wuq._rejection.bounds import p_value
from sklearn_wuq._rejection.certification import Outcome, SegmentState
from sklearn_wuq._rejection.promises import Promise, sort_rows, tally_path
from sklearn_wuq._utils.printing import ALL, Section, format_segment, format_share, printable
from sklearn_wuq._utils.sampling import rate_interval
from sklearn_wuq._utils.storage import stored

if TYPE_CHECKING:
    import pandas as pd


@stored
@dataclass
class CertificateLine:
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
    #: The number of rows that the test counted. Unequal chances of a label thin them out.
    rows: int
    #: The share of the segment's calibration rows that are answered.
    coverage: float
    #: If not certified: about how many calibration rows of this segment would do, or NaN if
    #: the rates seen would not pass with any number.
    rows_needed: float

    @property
    def allowed(self) -> float:
        """The highest rate of failures that keeps the promise."""
        return Promise(self.promise, self.target).rate

    def observed_rate(self, sums: np.ndarray, confidence: float) -> tuple[float, float, float]:
        """Return the promised rate and its interval, from the rows that fail and that pass."""
        sums = sums if self.promise == "risk" else sums[::-1]
        low, high = rate_interval(sums, confidence).tolist()
        return float(sums[0] / sums.sum()) if sums.any() else np.nan, low, high


@stored
@printable(align_left=False)
@dataclass
class Certificate:
    """The promises that hold together with probability `confidence`. It prints as a table."""

    confidence: float
    lines: list[CertificateLine]
    has_segments: bool
    #: Whether only rows that are equal to one of those given are answered.
    known_rows_only: bool = False
    #: Whether nothing but a statistical test says that the model has not seen the calibration rows.
    assumes_unseen: bool = False
    #: Whether the promises are about a random row of a new group, so that all groups count alike.
    per_group: bool = False

    def check_groups_given(self, groups: Any) -> None:
        """Refuse rows without their groups, if the promises are about groups."""
        if self.per_group and groups is None:
            raise ValueError(
                "This rejector was certified with groups, so its promises are about a random row "
                "of a new group. Give these rows' groups too; if each row is of a different group, "
                "give groups=np.arange(len(y))."
            )

    def _caption(self) -> str:
        n_certified = sum(line.certified for line in self.lines)
        if not n_certified:
            return (
                f"Nothing could be certified at confidence {self.confidence:g}, so every row that "
                "could break a promise is rejected"
            )
        subject = "These" if n_certified == len(self.lines) else "Those that are certified"
        caption = f"{subject} hold together at confidence {self.confidence:g}"
        if self.per_group:
            caption += ", for a random row of a new group"
        if self.known_rows_only:
            caption += ", by answering only repeats of the rows given"
        if self.assumes_unseen:
            caption += ", unless the model has seen these rows (no sign found; X_train would tell)"
        return caption

    def _page(self) -> list[Section]:
        rows = []
        for line in self.lines:
            status = "certified" if line.certified else "rejecting"
            if not np.isnan(line.rows_needed):
                status += f", needs about {line.rows_needed:,.0f} rows"
            observed, coverage = format_share(line.observed), format_share(line.coverage)
            rows.append([observed, f"{line.rows:,}", coverage, status])
        table = promise_table(self, ["observed", "rows", "coverage", "status"], rows)
        return [(f"{self._caption()}:", table)]

    def segment_positions(self) -> list[int]:
        """Return the position of each line's segment among the segments."""
        positions: dict[Any, int] = {}
        return [positions.setdefault(line.segment, len(positions)) for line in self.lines]

    def observe(
        self,
        segment: np.ndarray,
        labels: np.ndarray,
        accepted: np.ndarray,
        wrong: np.ndarray,
        chance_of: Callable[[Any], np.ndarray],
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield for each line the chance that each row counts, and that it then fails.

        `wrong` is the chance that its label is wrong, and `chance_of(label)` that it is of that
        class. Where the true labels are known, all of these are masks.
        """
        for line, position in zip(self.lines, self.segment_positions(), strict=True):
            is_in = segment == position
            if line.promise == "recall":
                yield is_in * chance_of(line.label), accepted & (labels != line.label)
            else:
                yield is_in & accepted & (line.promise == "risk" or labels == line.label), wrong

    def to_frame(self) -> "pd.DataFrame":
        """Return one row for each promise in each segment. Needs pandas."""
        return promise_frame(self, [asdict(line) for line in self.lines])


def promise_table(
    certificate: Certificate, header: list[str], rows: list[list[str]]
) -> list[list[Any]]:
    """Return a table in which each of these rows follows the cells that name its promise."""
    table = [["segment", "promise", "class", "target", *header]]
    for line, cells in zip(certificate.lines, rows, strict=True):
        label = ALL if line.promise == "risk" else line.label
        start = [format_segment(line.segment), line.promise, label, format_share(line.target)]
        table.append(start + cells)
    return [row[0 if certificate.has_segments else 1 :] for row in table]


def promise_frame(certificate: Certificate, records: list[dict[str, Any]]) -> "pd.DataFrame":
    """Return a frame of records that each start with a segment, a promise and its label."""
    import pandas as pd

    frame = pd.DataFrame(records)
    # Left to itself, pandas would turn whole numbers beside None into floats.
    for name in ("segment", "label"):
        frame[name] = pd.Series([record[name] for record in records], dtype=object)
    frame = frame.rename(columns={"label": "class"})
    return frame if certificate.has_segments else frame.drop(columns="segment")


def describe(
    outcome: Outcome, segment: SegmentState, name: Any, classes: list[Any]
) -> CertificateLine:
    """Return the certificate's line for one promise."""
    promise = outcome.promise
    answered = outcome.rows.answered(segment.thresholds)
    counted, weights = promise.counts(outcome.rows, answered), outcome.rows.weights
    errors = promise.errors(outcome.rows) & answered
    rate = float(weights @ errors / (weights @ counted)) if counted.any() else np.nan
    return CertificateLine(
        segment=name,
        promise=promise.name,
        label=None if promise.name == "risk" else classes[promise.label],
        target=promise.target,
        certified=outcome.is_certified,
        observed=rate if promise.name == "risk" else 1 - rate,
        rows=int((counted & promise.keeps(outcome.rows)).sum()),
        coverage=segment.answered_weight / max(float(segment.rows.weights.sum()), 1),
        rows_needed=np.nan if outcome.is_certified else _rows_needed(outcome, len(segment.rows)),
    )


def _rows_needed(outcome: Outcome, n_rows: int) -> float:
    """Return the number of rows with which the error rates seen would pass with some margin."""
    promise, scales, samples = outcome.promise, outcome.path.scales, outcome.rows.readings()
    places, _ = sort_rows(promise, outcome.rows, scales)
    counts = [tally_path(promise, sample, scales, places) for sample in samples]
    errors, rows = np.swapaxes(counts, 0, 1)
    useful = rows[-1] >= max(rows[-1].max(initial=0) / 10, 1)
    for factor in np.unique(np.ceil(1.3 ** np.arange(1, 36))).astype(int):
        chances = p_value(factor * errors[:, useful], factor * rows[:, useful], promise.rate)
        # At the level itself, new rows with the same rates would pass only half of the time.
        if (chances.max(axis=0) <= outcome.level / 10).any():
            step = 10 ** max(len(str(factor * n_rows)) - 2, 0)  # Two digits are all it is good for.
            return float(np.ceil(factor * n_rows / step) * step)
    return np.nan
