"""A rejector that 0.2.0 fitted. It knows no stakes, and calls no label disputed."""

from typing import Any

from sklearn_wuq._stored._format1_rule import Format1Access, Format1Rule
from sklearn_wuq.rejection._model_access import ModelAccess, TrainingColumns

State = dict[str, Any]


def migrate(state: State) -> State:
    if "_rule" in state:
        state["_rule"].__dict__.pop("keeps_labels", None)
        access = Format1Access if isinstance(state["_rule"], Format1Rule) else ModelAccess
        state["_access"] = access(state.pop("_columns"))
    return state


PATHS: dict[str, type] = {"rejection._calibration_rows.TrainingColumns": TrainingColumns}
