"""Format 3, written by 0.3.0: where its classes were, and how their state becomes today's."""

from sklearn_wuq._stored import (
    _format3_audit,
    _format3_novelty,
    _format3_rejection,
    _format3_reports,
)

MIGRATIONS = _format3_novelty.MIGRATIONS | _format3_rejection.MIGRATIONS
PATHS = (
    _format3_audit.PATHS
    | _format3_novelty.PATHS
    | _format3_rejection.PATHS
    | _format3_reports.PATHS
)
