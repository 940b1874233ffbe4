"""Format 3, written by 0.3.0: its validation report."""

from typing import Any

import numpy as np

from sklearn_wuq.inspection._validation._calibration import verdict_of
from sklearn_wuq.inspection._validation._findings import ValidationReport


class Format3ValidationReport(tuple[Any, ...]):
    """Opens as today's report. A tuple has no state to migrate, so this is done as it is made."""

    _fields = ValidationReport._fields  # By this, skops knows a named tuple.

    def __new__(cls, *fields: Any) -> Any:
        report = ValidationReport(*fields)
        # The limits were not kept. Each group's outcome was, and it stands.
        groups = [line | {"limit": np.nan, "verdict": verdict_of(line)} for line in report.groups]
        return report._replace(groups=groups)


PATHS: dict[str, type] = {
    "inspection._validation._result.ValidationReport": Format3ValidationReport
}
