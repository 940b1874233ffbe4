"""Rare cells that the model knows, but that none of the audit's rows has."""

from dataclasses import dataclass

import numpy as np

from sklearn_wuq._tables._profile import Survey, find_gaps
from sklearn_wuq._tables._ranges import far_sides
from sklearn_wuq._tables._schema import Cells

# Where a larger share of the audit's rows has a level of its own, it has met the like of such rows.
RARE = 0.01


@dataclass
class UnauditedCells:
    """The audit's labels say nothing of rows with such a cell."""

    #: For each numeric column, the values beyond which they lie.
    low: np.ndarray
    high: np.ndarray
    #: For each numeric and then each categorical column, whether a gap is one.
    gaps: np.ndarray
    #: For each categorical column, the codes of such levels.
    levels: list[np.ndarray]

    def are_in(self, cells: Cells) -> np.ndarray:
        """Tell which rows have any."""
        found = ((cells.numbers < self.low) | (cells.numbers > self.high)).any(axis=1)
        found |= (find_gaps(cells) & self.gaps).any(axis=1)
        for codes, levels in zip(cells.codes.T, self.levels, strict=True):
            found |= np.isin(codes, levels)
        return np.asarray(found)


def find_unaudited(survey: Survey, audited: Cells) -> UnauditedCells | None:
    """Compare the cells of the audit's rows with all that are known. None, if they lack none."""
    low, high = far_sides(survey.ranges, audited.numbers)
    assert survey.profile.had_gaps is not None
    gaps = survey.profile.had_gaps & ~find_gaps(audited).any(axis=0)
    levels = []
    for codes, names in zip(audited.codes.T, survey.profile.schema.levels, strict=True):
        counts = np.bincount(codes[codes >= 0], minlength=len(names))
        are_rare = np.count_nonzero(counts == 1) <= RARE * len(codes)
        levels.append(np.flatnonzero((counts == 0) & are_rare))
    has_any = np.isfinite([low, high]).any() or gaps.any() or any(map(len, levels))
    return UnauditedCells(low, high, gaps, levels) if has_any else None
