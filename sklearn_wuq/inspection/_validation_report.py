"""The result of `validation_report`, and how it prints.

The file computes no statistics. The printed page starts with the verdicts in sentences, and goes on
with the tables behind them: calibration, promises, the comparison, and the split into AU and EU.
"""

from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sklearn_wuq._utils.printing import (
    ALL_LABEL,
    Section,
    format_rate,
    format_segment,
    format_share,
    long_table_section,
    printable,
)
from sklearn_wuq._utils.validation import check_choice

if TYPE_CHECKING:
    import pandas as pd

#: One line of a report's table, by the names of its columns, and a whole table.
Record = dict[str, Any]
Records = list[Record]

# The verdicts on calibration, each with the word that is printed for it, and those on a promise.
# Both have the worst first. Tables are printed in this order, since text cuts a long one short.
CALIBRATION_VERDICTS = {"failed": "NO", "unclear": "unclear", "passed": "yes"}
PROMISE_VERDICTS = [
    "broken",
    "not certified",
    "needs groups",
    "one-sided sample",
    "unclear",
    "kept",
]
# What the summary advises if promises could not be judged for one of these reasons.
REMEDIES = {
    "needs groups": "They are about a random row of a new group, so give groups.",
    "one-sided sample": "Recall takes answered and rejected rows, with their label_probability.",
}
# The captions of the tables on calibration and of the comparison.
CALIBRATION_LEGEND = (
    "Calibration error: the typical gap between TU and the error rate, less sampling noise.\n"
    "NO: above the limit. Unclear: within it, but too few rows to rule out a large gap."
)
BARE_LEGEND = "Bare: your classifier without the wrapper. Unclear: the change may be chance."
COMPARISON_LEGEND = (
    "Coverage: share of rows answered. Risk: their error rate. AURC: mean risk over coverages."
)


@printable()
class ValidationReport(NamedTuple):
    """The results of checking a model's uncertainty against held-out labels.

    :func:`validation_report` returns it. It prints as one page, with 90% intervals. Each table is a
    list with a dict for each line, which :meth:`to_frame` turns into a data frame. TU, AU and EU
    stand for total, aleatoric and epistemic uncertainty.

    Attributes
    ----------
    calibrated : bool
        False if the labels show that TU is off by enough to matter, overall or in a segment of
        `by`. True is no proof of the opposite: the "verdict" in `groups` says whether the rows were
        enough.
    calibration_error : float
        The calibration error of all rows. See :func:`~sklearn_wuq.metrics.calibration_error`.
    levels : list of dict
        The mean TU and the error rate at each level of TU: overall, by predicted class and by
        segment.
    groups : list of dict
        The same over all levels together. Each line also has its "calibration_error", the "limit"
        above which that fails, and the "verdict": "passed", "failed" or "unclear".
    helped : bool or None
        Whether log loss or AURC is clearly better than the other model's, and neither is clearly
        worse. The other model is the baseline, or else the bare model. None if there is neither.
    comparison : list of dict
        The metrics of the model ("wrapped") and of the other ("bare"), with a paired interval for
        each difference.
    promises : list of dict
        Each promise of a rejector against what was observed. The intervals hold together. The
        "verdict" is "kept", "broken" or "unclear", or says why there is none.
    spread_ratio : float or None
        With votes: how far the model says that its probabilities are from the truth, over how far
        they are. Below 1, EU is too small. Infinite if the votes show no distance.
    aleatoric : float or None
        With votes: the mean AU that the model states, under the default measure.
    aleatoric_bounds : tuple of two floats or None
        With votes: the least and the most that the real mean AU can be, but for sampling noise.
    outcomes : list of dict or None
        With a baseline: a line each for its right, wrong and rejected rows, with the numbers of
        those that the model gets right, gets wrong and rejects.
    regressions : float or None
        With a baseline: the number of rows that the model answers wrongly, where the baseline was
        right or rejected them.
    is_weighted : bool
        Whether some rows had a chance of a label below 1. Rates and `outcomes` are then estimates
        for all rows, labelled or not, while "rows" still counts the labelled ones.
    """

    calibrated: bool
    calibration_error: float
    levels: Records
    groups: Records
    helped: bool | None
    comparison: Records
    promises: Records
    spread_ratio: float | None = None
    aleatoric: float | None = None
    aleatoric_bounds: tuple[float, float] | None = None
    outcomes: Records | None = None
    regressions: float | None = None
    is_weighted: bool = False

    def to_frame(self, table: str = "levels") -> "pd.DataFrame":
        """Return one of the report's tables as a data frame. Needs pandas.

        Parameters
        ----------
        table : {"levels", "groups", "comparison", "promises", "outcomes"}, default="levels"
            The attribute to convert.

        Returns
        -------
        pandas.DataFrame
            A row for each line of the table. It is empty if the report has no such lines.
        """
        import pandas as pd

        check_choice(table, "table", ("levels", "groups", "comparison", "promises", "outcomes"))
        return pd.DataFrame(getattr(self, table))

    def _page(self) -> list[Section]:
        """Return the sections to print: the summary, and then the tables behind it."""
        summary = [_calibration_summary(self.groups)]
        if self.promises:
            summary.append(_promise_summary(self.promises))
        summary += _comparison_summary(self)
        if self.is_weighted:
            summary.append("Rows are weighted by their chance of a label, to stand for all rows.")
        return [
            ("\n".join(summary), []),
            *_calibration_sections(self),
            *_promise_sections(self.promises),
            *_comparison_sections(self),
            _split_section(self),
        ]


def _calibration_summary(groups: Records) -> str:
    """Say whether TU is calibrated and, if it is not, where."""
    overall, *others = groups
    segments = [line["verdict"] for line in others if line["class"] == ALL_LABEL]
    classes = [line["verdict"] for line in others if line["class"] != ALL_LABEL]
    failures = ["overall"] if overall["verdict"] == "failed" else []
    for name, verdicts in [("segments", segments), ("predicted classes", classes)]:
        if "failed" in verdicts:
            failures.append(f"in {verdicts.count('failed')} of {len(verdicts)} {name}")

    if failures:
        summary = f"Total uncertainty is NOT calibrated {' and '.join(failures)}."
    elif overall["verdict"] == "unclear":
        summary = "The rows are too few to tell whether total uncertainty is calibrated."
    else:
        summary = "Total uncertainty (TU) matches the observed error rate, within the tolerance."
    if "unclear" in segments:
        summary += f" It is unclear in {segments.count('unclear')} of {len(segments)} segments."
    return summary


def _promise_summary(promises: Records) -> str:
    """Say how many promises got each verdict, and what it takes to judge the others."""
    counts = Counter(line["verdict"] for line in promises)
    parts = [f"{counts[verdict]} {verdict}" for verdict in PROMISE_VERDICTS if counts[verdict]]
    remedies = [remedy for verdict, remedy in REMEDIES.items() if counts[verdict]]
    return " ".join([f"Promises: {', '.join(parts)}.", *remedies])


def _comparison_summary(report: ValidationReport) -> list[str]:
    """Say, in one or more lines, how the model compares with the bare model or the baseline."""
    if report.helped is None:
        return ["There is no bare (unwrapped) model that takes these rows, to compare with."]
    worse = ", ".join(line["figure"] for line in report.comparison if line["verdict"] == "worse")
    better = ", ".join(line["figure"] for line in report.comparison if line["verdict"] == "better")
    if report.outcomes is None:  # Only a baseline gives outcomes, so the other is the bare model.
        verdict = "Wrapping helped." if report.helped else "Wrapping did not clearly help."
        return [f"{verdict} It made these worse: {worse}." if worse else verdict]

    verdicts = []
    if worse:
        verdicts.append(f"Worse than the baseline: {worse}.")
    if better:
        verdicts.append(f"Better than the baseline: {better}.")
    was_right, was_wrong, was_rejected = report.outcomes
    new_errors = was_right["wrong"] + was_rejected["wrong"]
    errors_gone = was_wrong["right"] + was_wrong["rejected"]
    about = "about " if report.is_weighted else ""
    return [
        *(verdicts or ["No figure clearly differs from the baseline's."]),
        f"New errors: {about}{_format_count(new_errors)} where the baseline was "
        f"right or passed the row on. Errors gone: {about}{_format_count(errors_gone)}.",
    ]


def _calibration_sections(report: ValidationReport) -> list[Section]:
    """Return the table of the groups, the worst first, and that of the levels of all rows."""
    overall, *others = report.groups
    worst_first = list(CALIBRATION_VERDICTS)
    others.sort(key=lambda line: (worst_first.index(line["verdict"]), line["class"] != ALL_LABEL))

    def name(line: Record) -> str:
        if line["class"] != ALL_LABEL:
            return f"predicted {line['class']}"
        return "all rows" if line is overall else f"segment {format_segment(line['segment'])}"

    def rates(line: Record) -> list[str]:
        return [f"{line['rows']:,}", format_share(line["total"]), _format_interval(line, "error")]

    by_group = (
        [name(line), *rates(line), *_error_and_limit(line), CALIBRATION_VERDICTS[line["verdict"]]]
        for line in [overall, *others]
    )
    by_level = [
        [line["level"], *rates(line)]
        for line in report.levels
        if line["segment"] == line["class"] == ALL_LABEL
    ]
    header = ["rows", "mean TU", "error (90% interval)"]
    return [
        *long_table_section(
            CALIBRATION_LEGEND,
            ["subset", *header, "calibration error", "limit", "calibrated"],
            by_group,
            len(report.groups),
        ),
        ("All rows, by their level of TU:", [["TU", *header], *by_level]),
    ]


def _error_and_limit(line: Record) -> list[str]:
    """Return a group's calibration error and its limit as text.

    They have three decimals or, if the group fails, as many as it takes to tell the two apart.
    """
    error, limit = line["calibration_error"], line["limit"]
    sufficient = (n for n in range(3, 8) if round(error, n) != round(limit, n))
    decimals = 3 if line["calibrated"] else next(sufficient, 8)
    return [_format_number(value, f".{decimals}f") for value in (error, limit)]


def _promise_sections(promises: Records) -> list[Section]:
    """Return the table of the promises, the worst first, if there are any."""
    if not promises:
        return []
    rows = (
        [
            format_segment(line["segment"]),
            line["promise"],
            line["class"],
            format_share(line["target"]),
            f"{line['rows']:,}",
            _format_interval(line, "observed"),
            line["verdict"],
        ]
        for line in sorted(promises, key=lambda line: PROMISE_VERDICTS.index(line["verdict"]))
    )
    header = ["segment", "promise", "class", "target", "rows", "observed", "verdict"]
    return long_table_section("", header, rows, len(promises))


def _comparison_sections(report: ValidationReport) -> list[Section]:
    """Return the table of both models' metrics and, with a baseline, that of the outcomes."""
    if not report.comparison:
        return []
    names = ["wrapped", "bare"] if report.outcomes is None else ["model", "baseline"]
    rows = [
        [
            line["figure"],
            *(_format_number(line[model], ".4f") for model in ("wrapped", "bare")),
            " to ".join(_format_number(line[end], "+.4f") for end in ("change_low", "change_high")),
            line["verdict"],
        ]
        for line in report.comparison
    ]
    legend = f"{BARE_LEGEND}\n{COMPARISON_LEGEND}" if report.outcomes is None else COMPARISON_LEGEND
    sections: list[Section] = [(legend, [["figure", *names, "change", "verdict"], *rows])]
    if report.outcomes is not None:
        outcomes = [line["baseline"] for line in report.outcomes]
        counts = [
            [f"baseline {line['baseline']}", *(_format_count(line[name]) for name in outcomes)]
            for line in report.outcomes
        ]
        sections.append(("", [["rows", *(f"model {name}" for name in outcomes)], *counts]))
    return sections


def _split_section(report: ValidationReport) -> Section:
    """Say what the votes show of AU and EU, or that there were none."""
    if report.aleatoric_bounds is None:
        return (
            "Aleatoric and epistemic uncertainty (AU and EU) were not checked. That needs several\n"
            "labels for each row, passed as votes.",
            [],
        )
    low, high = report.aleatoric_bounds
    return (
        f"Mean AU is {report.aleatoric:.1%}; the votes put the real one at {low:.1%} to "
        f"{high:.1%}.\nThe spread ratio is {report.spread_ratio:.2f}: EU is too small below 1, "
        "and too large above.",
        [],
    )


def _format_count(n_rows: float) -> str:
    """Return a number of rows, with one decimal if votes or weights have made it a fraction."""
    return f"{round(n_rows, 1):,}".removesuffix(".0")


def _format_interval(line: Record, name: str) -> str:
    """Return the rate of this name as a percentage, with the ends of its interval."""
    return format_rate(line[name], line[f"{name}_low"], line[f"{name}_high"])


def _format_number(value: float, style: str) -> str:
    """Return a number in this format, or a dash for NaN."""
    return "-" if np.isnan(value) else format(value, style)
