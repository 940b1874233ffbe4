"""The certificate: a record of the risk-control guarantees that were tested, and of the results.

It has one line for each promise in each segment, and prints as a table. It also tells the monitor
and the reports which rows each promise counts. For a promise that could not be certified, a
sample-size calculation estimates how many calibration rows would do.
"""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sklearn_wuq._rejection.bounds import binomial_p_value
from sklearn_wuq._rejection.certification import PromiseResult, SegmentCertification
from sklearn_wuq._rejection.promises import Promise, count_along_path, sort_rows
from sklearn_wuq._utils.printing import ALL_LABEL, Section, format_segment, format_share, printable
from sklearn_wuq._utils.sampling import rate_interval
from sklearn_wuq._utils.storage import stored

if TYPE_CHECKING:
    import pandas as pd


@stored
@dataclass
class CertificateLine:
    """One promise in one segment, and whether it was certified."""

    #: The segment's name; None without `by`.
    segment: Any
    #: "risk", "precision" or "recall".
    promise: str
    #: The class of a precision or a recall; None for a risk.
    label: Any
    #: The highest risk, or the lowest precision or recall.
    target: float
    #: If False, the promise is kept by rejecting every row that could break it.
    certified: bool
    #: The risk, precision or recall of the final rule on the rows that tested it; NaN without rows.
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
        """The highest error rate that keeps the promise: a risk, or 1 less any other target."""
        return Promise(self.promise, self.target).rate

    def observed_rate(self, sums: np.ndarray, confidence: float) -> tuple[float, float, float]:
        """Return the observed risk, precision or recall, and its Clopper-Pearson interval.

        `sums` holds the number of counted rows that are errors, and the number that are not.
        """
        sums = sums if self.promise == "risk" else sums[::-1]
        low, high = rate_interval(sums, confidence).tolist()
        return float(sums[0] / sums.sum()) if sums.any() else np.nan, low, high


@stored
@printable(align_left=False)
@dataclass
class Certificate:
    """The promises that hold together with probability `confidence`. It prints as a table.

    This is a rejector's `certificate_`.
    """

    confidence: float
    #: One for each promise in each segment, segment by segment.
    lines: list[CertificateLine]
    #: Whether the rejector was given `by`.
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
        """Return the sentence above the table: what is guaranteed, and on which conditions."""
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
        """Return the caption and the table that `printable` shows."""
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
        """Yield two arrays for each line: the chance that each row counts, and that it then fails.

        The arrays given hold each row's segment as a position, its predicted label, whether it is
        answered, and the chance that its label is wrong. `chance_of(label)` gives the chance that
        each row is of that class. Where the true labels are known, all these chances are masks.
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


def certificate_line(
    result: PromiseResult, segment: SegmentCertification, segment_name: Any, classes: list[Any]
) -> CertificateLine:
    """Return the certificate's line for one promise, under the segment's final thresholds."""
    promise, rows = result.promise, result.rows
    answered = rows.answered(segment.thresholds)
    counted = promise.counts(rows, answered)
    errors = promise.errors(rows) & answered
    weights = rows.weights
    error_rate = float(weights @ errors / (weights @ counted)) if counted.any() else np.nan
    return CertificateLine(
        segment=segment_name,
        promise=promise.name,
        label=None if promise.name == "risk" else classes[promise.label],
        target=promise.target,
        certified=result.is_certified,
        observed=error_rate if promise.name == "risk" else 1 - error_rate,
        rows=int((counted & promise.survives_thinning(rows)).sum()),
        coverage=segment.answered_weight / max(float(segment.rows.weights.sum()), 1),
        rows_needed=np.nan if result.is_certified else _rows_needed(result, len(segment.rows)),
    )


def _rows_needed(result: PromiseResult, n_rows: int) -> float:
    """Estimate how many calibration rows would certify a promise that `n_rows` could not.

    The counts along the path are multiplied by ever larger factors, up to about 10,000, until some
    rule passes with a margin. The result is NaN if none does.
    """
    promise, scales = result.promise, result.path.scales
    candidates, _ = sort_rows(promise, result.rows, scales)
    counts = [
        count_along_path(promise, each, scales, candidates) for each in result.rows.readings()
    ]
    errors, counted = np.swapaxes(counts, 0, 1)  # Each is (reading, candidate).
    # A rule that counts under a tenth of the rows may be free of errors by luck, and is left out.
    useful = counted[-1] >= max(counted[-1].max(initial=0) / 10, 1)
    errors, counted = errors[:, useful], counted[:, useful]
    for factor in np.unique(np.ceil(1.3 ** np.arange(1, 36))).astype(int):
        p_values = binomial_p_value(factor * errors, factor * counted, promise.rate)
        # At the level itself, new rows with the same rates would pass only half of the time.
        if (p_values.max(axis=0) <= result.level / 10).any():
            step = 10 ** max(len(str(factor * n_rows)) - 2, 0)  # Round up to two digits.
            return float(np.ceil(factor * n_rows / step) * step)
    return np.nan


def promise_table(
    certificate: Certificate, header: list[str], rows: list[list[str]]
) -> list[list[Any]]:
    """Return a table to print, with one of `rows` for each line of the certificate.

    Each row is put behind the cells that name its promise: segment, promise, class and target.
    """
    table = [["segment", "promise", "class", "target", *header]]
    for line, cells in zip(certificate.lines, rows, strict=True):
        label = ALL_LABEL if line.promise == "risk" else line.label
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
