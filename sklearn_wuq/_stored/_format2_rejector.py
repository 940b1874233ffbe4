"""A rejector that 0.2.0 fitted. It knows no stakes, and calls no label disputed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_wuq._fitting._hidden_columns import behind, keep_only
from sklearn_wuq._tables._segments import Segments
from sklearn_wuq.measures._assessment import Assessment

State = dict[str, Any]


@dataclass
class NoveltyGuard:
    """Finds the rows of which the model knows next to nothing."""

    #: How far the likeliest class may be on the way from an equal share to certainty.
    most_preference: float = 0.1
    #: The highest share of the total uncertainty that may be aleatoric.
    most_aleatoric: float = 0.25
    #: The same two for a row whose doubt novelty has turned wholly into ignorance.
    most_preference_if_novel: float = 0.6
    most_aleatoric_if_novel: float = 0.02

    def finds(self, assessment: Assessment) -> np.ndarray:
        """Return a mask of those rows. It reads the total and the aleatoric uncertainty."""
        equal, (total, aleatoric, _) = 1 / assessment.proba.shape[1], assessment.uncertainty
        preference = (assessment.proba.max(axis=1) - equal) / (1 - equal)
        is_even = (preference <= self.most_preference) & (aleatoric < self.most_aleatoric * total)
        # Members that only vote have no aleatoric part on any row, which says nothing.
        is_novel = (aleatoric > 1e-12) & (aleatoric < self.most_aleatoric_if_novel * total)
        return np.asarray(is_even | (is_novel & (preference <= self.most_preference_if_novel)))


class TrainingColumns:
    """In a precomputed kernel or distances, the columns of the model's training rows."""


def migrate(state: State) -> State:
    if "_rule" in state:
        state["_rule"].__dict__.pop("keeps_labels", None)
        if (columns := state.pop("_columns")) is not None:
            hider = keep_only(columns.positions, columns.n_columns)
            state["estimator_"] = behind(hider, state["estimator_"])
    return state


PATHS: dict[str, type] = {
    "rejection._calibration_rows.TrainingColumns": TrainingColumns,
    "rejection._segments.Segments": Segments,
    "rejection._rule.NoveltyGuard": NoveltyGuard,
}
