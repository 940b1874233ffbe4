"""Format 2, written by 0.2.0: where its classes were, and how their state becomes today's."""

from collections.abc import Callable
from typing import Any

from sklearn_wuq._fitting._bootstrap import Bootstrap
from sklearn_wuq._stored import _format2_rejector
from sklearn_wuq._stored._format2_record import UncountedRecord
from sklearn_wuq._tables._schema import Schema
from sklearn_wuq.rejection._classifier import RejectionClassifier

State = dict[str, Any]

MIGRATIONS: dict[type, Callable[[State], State]] = {
    RejectionClassifier: _format2_rejector.migrate,
}

PATHS: dict[str, type] = {
    **_format2_rejector.PATHS,
    "_data._bootstrap.Bootstrap": Bootstrap,
    "_data._schema.Schema": Schema,
    "audit._seen.RowRecord": UncountedRecord,
}
