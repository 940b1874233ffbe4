"""What a validation report holds.

How a validation report prints: its verdicts first, and then the tables behind them.
"""

from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sklearn_wuq._utils.printing import (
    ALL,
    Section,
    first_lines,
    format_rate,
    format_segment,
    format_share,
    printable,
)
from sklearn_wuq._utils.validation import check_choice

if TYPE_CHECKING:
    import pandas as pd

Records = list[dict[str, Any]]

OUTCOMES = ("right", "wrong", "rejected")

# The verdicts as they print, the worst first. Text cuts a long table short, so it is in this order.
CALIBRATED = {"failed": "NO", "unclear": "unclear", "passed": "yes"}
PROMISED = ["broken", "not certified", "needs groups", "one-sided sample", "unclear", "kept"]
REMEDIES = {
    "needs groups": "They are about a random row of a new group, so give groups.",
    "one-sided sample": "Recall takes answered and rejected rows, with their label_probability.",
}


@printable()
class ValidationReport(NamedTuple):
    """What held-out labels say of a model's numbers. It prints as one page, with 90% intervals."""

    #: False if the labels show that TU is off by enough to matter, overall or in a segment of `by`.
    #: True is no proof of the opposite: the "verdict" in `groups` says if the rows were enough.
    calibrated: bool
    #: That of all rows. See :func:`~sklearn_wuq.metrics.calibration_error`.
    calibration_error: float
    #: TU and the error rate at each level of TU: overall, by predicted class and by segment.
    levels: Records
    #: The same over all levels, with each group's calibration error, the "limit" above which that
    #: fails, and the "verdict": "passed", "failed" or "unclear".
    groups: Records
    #: Whether log loss or AURC is clearly better than the other model's, and neither clearly worse.
    #: The other is the baseline, or else the bare model. None if there is neither.
    helped: bool | None
    #: The figures of the model ("wrapped") and of the other ("bare"), with paired intervals.
    comparison: Records
    #: Each promise of a rejector against what was observed. The intervals hold together. The
    #: "verdict" is "kept", "broken" or "unclear", or names why there is none.
    promises: Records
    #: With votes: how far the model says that its probabilities are from the truth, over how far
    #: they are. Below 1, EU is too small. Infinite if the votes show no distance. Otherwise None.
    spread_ratio: float | None = None
    #: With votes: the mean AU that the model states, under the default measure.
    aleatoric: float | None = None
    #: With votes: the least and the most that the real mean AU can be, but for sampling noise.
    aleatoric_bounds: tuple[float, float] | None = None
    #: With a baseline: a line for its right, wrong and rejected rows, with the numbers of those
    #: that the model gets right, gets wrong and rejects. Otherwise None.
    outcomes: Records | None = None
    #: With a baseline: the number of rows that the model answers wrongly, where the baseline was
    #: right or passed them on. Otherwise None.
    regressions: float | None = None
    #: Whether some rows had a chance of a label below 1. Rates and `outcomes` are then estimates
    #: for all rows, labelled or not; "rows" still counts the labelled ones.
    is_weighted: bool = False

    def to_frame(self, table: str = "levels") -> "pd.DataFrame":
        """Return "levels", "groups", "comparison", "promises" or "outcomes". Needs pandas."""
        import pandas as pd

        check_choice(table, "table", ("levels", "groups", "comparison", "promises", "outcomes"))
        return pd.DataFrame(getattr(self, table))

    def _page(self) -> list[Section]:
        return page_of(self)


def page_of(report: "ValidationReport") -> list[Section]:
    """Return the sections of the page."""
    summary = [_calibration_verdict(report.groups)]
    if report.promises:
        counts = Counter(line["verdict"] for line in report.promises)
        parts = [f"{counts[verdict]} {verdict}" for verdict in PROMISED if counts[verdict]]
        remedies = [remedy for verdict, remedy in REMEDIES.items() if counts[verdict]]
        summary.append(" ".join([f"Promises: {', '.join(parts)}.", *remedies]))
    summary += _comparison_verdict(report)
    if report.is_weighted:
        summary.append("Rows are weighted by their chance of a label, to stand for all rows.")
    return [
        ("\n".join(summary), []),
        *_calibration(report),
        *_promises(report.promises),
        *_comparison(report),
        _split(report),
    ]


def _calibration_verdict(groups: "Records") -> str:
    whole, *parts = groups
    segments = [line["verdict"] for line in parts if line["class"] == ALL]
    classes = [line["verdict"] for line in parts if line["class"] != ALL]
    places = ["overall"] * (whole["verdict"] == "failed") + [
        f"in {verdicts.count('failed')} of {len(verdicts)} {name}"
        for name, verdicts in [("segments", segments), ("predicted classes", classes)]
        if "failed" in verdicts
    ]
    if places:
        verdict = f"Total uncertainty is NOT calibrated {' and '.join(places)}."
    elif whole["verdict"] == "unclear":
        verdict = "The rows are too few to tell whether total uncertainty is calibrated."
    else:
        verdict = "Total uncertainty shows no gap that matters."
    if "unclear" in segments:
        verdict += f" It is unclear in {segments.count('unclear')} of {len(segments)} segments."
    return verdict


def _comparison_verdict(report: "ValidationReport") -> list[str]:
    if report.helped is None:
        return ["There is no bare model that takes these rows, to compare with."]
    worse = ", ".join(line["figure"] for line in report.comparison if line["verdict"] == "worse")
    if report.outcomes is None:
        verdict = "Wrapping helped." if report.helped else "Wrapping did not clearly help."
        return [verdict + f" It made these worse: {worse}." * bool(worse)]
    better = ", ".join(line["figure"] for line in report.comparison if line["verdict"] == "better")
    verdicts = [f"Worse than the baseline: {worse}."] * bool(worse)
    verdicts += [f"Better than the baseline: {better}."] * bool(better)
    right, wrong, rejected = report.outcomes
    new, gone = right["wrong"] + rejected["wrong"], wrong["right"] + wrong["rejected"]
    about = "about " * report.is_weighted
    return [
        *(verdicts or ["No figure clearly differs from the baseline's."]),
        f"New errors: {about}{_count(new)} where the baseline was "
        f"right or passed the row on. Errors gone: {about}{_count(gone)}.",
    ]


def _calibration(report: "ValidationReport") -> list[Section]:
    def cells(line: dict[str, Any]) -> list[str]:
        return [f"{line['rows']:,}", format_share(line["total"]), _with_ends(line, "error")]

    def name(line: dict[str, Any]) -> str:
        if line["class"] != ALL:
            return f"predicted {line['class']}"
        return "all rows" if line is whole else f"segment {format_segment(line['segment'])}"

    whole, *parts = report.groups
    parts.sort(key=lambda line: (list(CALIBRATED).index(line["verdict"]), line["class"] != ALL))
    by_group = (
        [name(line), *cells(line), *_error_and_limit(line), CALIBRATED[line["verdict"]]]
        for line in [whole, *parts]
    )
    levels = [line for line in report.levels if line["segment"] == line["class"] == ALL]
    header = ["rows", "mean TU", "error (90% interval)"]
    return [
        *first_lines(
            "A group fails if its calibration error, over the levels of TU, is above the limit.",
            ["group", *header, "calibration error", "limit", "calibrated"],
            by_group,
            len(report.groups),
        ),
        ("", [["TU", *header], *([line["level"], *cells(line)] for line in levels)]),
    ]


def _error_and_limit(line: dict[str, Any]) -> list[str]:
    """Take as many digits as it needs to show that a failing error is above its limit."""
    error, limit = line["calibration_error"], line["limit"]
    differs = (n for n in range(3, 8) if round(error, n) != round(limit, n))
    digits = 3 if line["calibrated"] else next(differs, 8)
    return ["-" if np.isnan(figure) else f"{figure:.{digits}f}" for figure in (error, limit)]


def _promises(promises: "Records") -> list[Section]:
    rows = (
        [
            format_segment(line["segment"]),
            *(line[name] for name in ("promise", "class")),
            format_share(line["target"]),
            f"{line['rows']:,}",
            _with_ends(line, "observed"),
            line["verdict"],
        ]
        for line in sorted(promises, key=lambda line: PROMISED.index(line["verdict"]))
    )
    header = ["segment", "promise", "class", "target", "rows", "observed", "verdict"]
    return first_lines("", header, rows, len(promises)) if promises else []


def _comparison(report: "ValidationReport") -> list[Section]:
    def figure(value: float, style: str) -> str:
        return "-" if np.isnan(value) else format(value, style)

    if not report.comparison:
        return []
    names = ["wrapped", "bare"] if report.outcomes is None else ["model", "baseline"]
    rows = [
        [
            line["figure"],
            *(figure(line[name], ".4f") for name in ("wrapped", "bare")),
            " to ".join(figure(line[name], "+.4f") for name in ("change_low", "change_high")),
            line["verdict"],
        ]
        for line in report.comparison
    ]
    sections: list[Section] = [("", [["figure", *names, "change", "verdict"], *rows])]
    if report.outcomes is not None:
        outcomes = [line["baseline"] for line in report.outcomes]
        counts = [
            [f"baseline {line['baseline']}", *(_count(line[name]) for name in outcomes)]
            for line in report.outcomes
        ]
        sections.append(("", [["rows", *(f"model {name}" for name in outcomes)], *counts]))
    return sections


def _split(report: "ValidationReport") -> Section:
    if report.aleatoric_bounds is None:
        return "One label a row cannot check the split into AU and EU; that takes votes.", []
    low, high = report.aleatoric_bounds
    return (
        f"Mean AU is {report.aleatoric:.1%}; the votes put the real one at {low:.1%} to "
        f"{high:.1%}.\nThe spread ratio is {report.spread_ratio:.2f}: EU is too small below 1, "
        "and too large above.",
        [],
    )


def _count(rows: float) -> str:
    """Votes and weights give fractions of a row."""
    return f"{round(rows, 1):,}".removesuffix(".0")


def _with_ends(line: dict[str, Any], name: str) -> str:
    return format_rate(line[name], line[f"{name}_low"], line[f"{name}_high"])
