"""What a validation report holds, and how it prints."""

from typing import TYPE_CHECKING, Any, NamedTuple

from sklearn_wuq._fitting._contract import check_choice
from sklearn_wuq._printing._cells import ALL, format_rate, format_segment, format_share
from sklearn_wuq._printing._pages import Section, first_lines, printable

if TYPE_CHECKING:
    import pandas as pd

Table = list[dict[str, Any]]


@printable()
class ValidationReport(NamedTuple):
    """What held-out labels say of a model's numbers. It prints as one page, with 90% intervals."""

    #: False if the labels show that TU is off by enough to matter.
    calibrated: bool
    #: See :func:`~sklearn_wuq.metrics.calibration_error`.
    calibration_error: float
    #: TU and the error rate at each level of TU: overall, by predicted class and by segment.
    levels: Table
    #: The same over all levels, with each group's calibration error and verdict.
    groups: Table
    #: Whether log loss or AURC is clearly better than the bare model's, and neither clearly worse.
    #: None if there is no bare model to ask.
    helped: bool | None
    #: Log loss, AURC and coverages beside the bare model's, with intervals for the differences.
    comparison: Table
    #: Each promise of a rejector against what was observed. The intervals hold together.
    promises: Table
    #: With votes: how far the model says that its probabilities are from the truth, over how far
    #: they are. Below 1, EU is too small. Infinite if the votes show no distance. Otherwise None.
    spread_ratio: float | None = None
    #: With votes: the mean AU that the model states, under the default measure.
    aleatoric: float | None = None
    #: With votes: the least and the most that the real mean AU can be, but for sampling noise.
    aleatoric_bounds: tuple[float, float] | None = None

    def to_frame(self, table: str = "levels") -> "pd.DataFrame":
        """Return "levels", "groups", "comparison" or "promises" as a frame. Needs pandas."""
        import pandas as pd

        check_choice(table, "table", ("levels", "groups", "comparison", "promises"))
        return pd.DataFrame(getattr(self, table))

    def _page(self) -> list[Section]:
        return [*self._calibration(), self._comparison(), *self._promises(), self._split()]

    def _calibration(self) -> list[Section]:
        def cells(line: dict[str, Any]) -> list[str]:
            return [f"{line['rows']:,}", format_share(line["total"]), _with_ends(line, "error")]

        whole, *parts = self.groups
        verdict = "shows no gap that matters" if self.calibrated else "is NOT calibrated"
        caption = f"Total uncertainty {verdict}; calibration error {self.calibration_error:.3f}."
        levels = [line for line in self.levels if line["segment"] == line["class"] == ALL]
        header = ["rows", "mean TU", "error (90% interval)"]
        by_level = [[line.get("level", ALL), *cells(line)] for line in [*levels, whole]]
        parts.sort(key=lambda line: (line["calibrated"], line["segment"] == ALL))
        by_group = (
            [
                f"predicted {line['class']}"
                if line["segment"] == ALL
                else f"segment {format_segment(line['segment'])}",
                *cells(line),
                "yes" if line["calibrated"] else "NO",
            ]
            for line in parts
        )
        return [
            (caption, [["TU", *header], *by_level]),
            *first_lines("", ["group", *header, "calibrated"], by_group, len(parts)),
        ]

    def _comparison(self) -> Section:
        if self.helped is None:
            return "There is no bare model that takes these rows, to compare with.", []
        caption = "Wrapping helped." if self.helped else "Wrapping did not clearly help."
        if worse := [line["figure"] for line in self.comparison if line["verdict"] == "worse"]:
            caption += f" It made these worse: {', '.join(worse)}."
        rows = [
            [name, f"{ours:.4f}", f"{bare:.4f}", f"{low:+.4f} to {high:+.4f}", verdict]
            for name, ours, bare, low, high, verdict in map(dict.values, self.comparison)
        ]
        return caption, [["figure", "wrapped", "bare", "change", "verdict"], *rows]

    def _promises(self) -> list[Section]:
        if not self.promises:
            return []
        lines = sorted(self.promises, key=lambda line: line["verdict"] != "broken")
        n_broken = sum(line["verdict"] == "broken" for line in lines)
        rows = (
            [
                format_segment(line["segment"]),
                *(line[name] for name in ("promise", "class")),
                format_share(line["target"]),
                _with_ends(line, "observed"),
                line["verdict"],
            ]
            for line in lines
        )
        header = ["segment", "promise", "class", "target", "observed", "verdict"]
        return first_lines(
            f"Promises broken: {n_broken} of {len(lines)}.", header, rows, len(lines)
        )

    def _split(self) -> Section:
        if self.aleatoric_bounds is None:
            return "One label a row cannot check the split into AU and EU; that takes votes.", []
        low, high = self.aleatoric_bounds
        return (
            f"Mean AU is {self.aleatoric:.1%}; the votes put the real one at {low:.1%} to "
            f"{high:.1%}.\nThe spread ratio is {self.spread_ratio:.2f}: EU is too small below 1, "
            "and too large above.",
            [],
        )


def _with_ends(line: dict[str, Any], name: str) -> str:
    return format_rate(line[name], line[f"{name}_low"], line[f"{name}_high"])
