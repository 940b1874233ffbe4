"""Everything that lets pickles from earlier releases open. Nothing else knows of them.

Importing this package gives our estimators their format stamp, and makes the module paths
that older pickles name importable again.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from sklearn.base import BaseEstimator

from sklearn_wuq._stored import _format1, _format2, _format3

FORMAT = 4
STAMP = "_sklearn_wuq_format"

State = dict[str, Any]


def _stamp(cls: Any, migrations: list[Callable[[State], State]]) -> None:
    """The first migration takes format 1's state to format 2's, and so on."""

    def __getstate__(self: BaseEstimator) -> State:
        return {**BaseEstimator.__getstate__(self), STAMP: FORMAT}

    def __setstate__(self: BaseEstimator, state: State) -> None:
        state = dict(state)
        number = state.pop(STAMP, 1)
        if number > FORMAT:
            raise ValueError(
                f"This {cls.__name__} was stored in format {number} by a later sklearn_wuq, and "
                f"this release reads formats up to {FORMAT}. Upgrade sklearn_wuq to open it."
            )
        for migrate in migrations[number - 1 :]:
            # Parameters that were added since take their defaults.
            state = cls().get_params(deep=False) | migrate(state)
        BaseEstimator.__setstate__(self, state)

    cls.__getstate__, cls.__setstate__ = __getstate__, __setstate__


def _restore_path(path: str, cls: type) -> None:
    module, name = f"sklearn_wuq.{path}".rsplit(".", 1)
    setattr(sys.modules.setdefault(module, ModuleType(module)), name, cls)


for _class, _migration in _format1.MIGRATIONS.items():
    _stamp(
        _class, [_migration, *(each.MIGRATIONS.get(_class, dict) for each in (_format2, _format3))]
    )
for _path, _class in (_format1.PATHS | _format2.PATHS | _format3.PATHS).items():
    _restore_path(_path, _class)
