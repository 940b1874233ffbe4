"""Format 2, written by 0.2.0: where its classes were, and how their state becomes today's."""

from sklearn_wuq._fitting._bootstrap import Bootstrap
from sklearn_wuq._held_out._seen import RowRecord
from sklearn_wuq._tables._schema import Schema

PATHS: dict[str, type] = {
    "_data._bootstrap.Bootstrap": Bootstrap,
    "_data._schema.Schema": Schema,
    "audit._seen.RowRecord": RowRecord,
}
