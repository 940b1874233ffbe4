"""What a validation report holds."""

from typing import TYPE_CHECKING, Any, NamedTuple

from sklearn_wuq._fitting._contract import check_choice
from sklearn_wuq._printing._pages import Section, printable
from sklearn_wuq.inspection._validation._page import page_of

if TYPE_CHECKING:
    import pandas as pd

Table = list[dict[str, Any]]

OUTCOMES = ("right", "wrong", "rejected")


@printable()
class ValidationReport(NamedTuple):
    """What held-out labels say of a model's numbers. It prints as one page, with 90% intervals."""

    #: False if the labels show that TU is off by enough to matter, overall or in a segment of `by`.
    #: True is no proof of the opposite: the "verdict" in `groups` says if the rows were enough.
    calibrated: bool
    #: That of all rows. See :func:`~sklearn_wuq.metrics.calibration_error`.
    calibration_error: float
    #: TU and the error rate at each level of TU: overall, by predicted class and by segment.
    levels: Table
    #: The same over all levels, with each group's calibration error, the "limit" above which that
    #: fails, and the "verdict": "passed", "failed" or "unclear".
    groups: Table
    #: Whether log loss or AURC is clearly better than the other model's, and neither clearly worse.
    #: The other is the baseline, or else the bare model. None if there is neither.
    helped: bool | None
    #: The figures of the model ("wrapped") and of the other ("bare"), with paired intervals.
    comparison: Table
    #: Each promise of a rejector against what was observed. The intervals hold together. The
    #: "verdict" is "kept", "broken" or "unclear", or names why there is none.
    promises: Table
    #: With votes: how far the model says that its probabilities are from the truth, over how far
    #: they are. Below 1, EU is too small. Infinite if the votes show no distance. Otherwise None.
    spread_ratio: float | None = None
    #: With votes: the mean AU that the model states, under the default measure.
    aleatoric: float | None = None
    #: With votes: the least and the most that the real mean AU can be, but for sampling noise.
    aleatoric_bounds: tuple[float, float] | None = None
    #: With a baseline: a line for its right, wrong and rejected rows, with the numbers of those
    #: that the model gets right, gets wrong and rejects. Otherwise None.
    outcomes: Table | None = None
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
