"""Everything that lets pickles from earlier releases open. Nothing else knows of those releases.

`old_paths` lists the module paths that older pickles name. Each `format<N>` module migrates the
state of an estimator from format N to the next, and holds the predicting halves of mechanisms that
have since been replaced. This module is also where pickles find private classes; see
`_utils/storage.py`.
"""

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from sklearn_wuq._stored import format1, format2, format3
from sklearn_wuq._stored.old_paths import MOVED, RENAMED
from sklearn_wuq._utils.storage import STORED_CLASSES, State
from sklearn_wuq._utils.typing import Estimator

MIGRATIONS = (format1.MIGRATIONS, format2.MIGRATIONS, format3.MIGRATIONS)
PUBLIC_MODULES = ("", ".distributions", ".measures", ".metrics", ".inspection", ".plot")


def __getattr__(name: str) -> type:
    if name not in STORED_CLASSES:
        raise AttributeError(
            f"This release of sklearn_wuq has no stored class {name!r}. If a later release wrote "
            "the file, upgrade sklearn_wuq to open it."
        )
    return STORED_CLASSES[name]


def migrate(estimator: Estimator, state: State, number: int) -> State:
    """Return the present form of the state that an estimator had in the format of this number."""
    for migrations in MIGRATIONS[number - 1 :]:
        # Format 1 lists all the estimators. Parameters that were added since take their defaults.
        cls = next(cls for cls in format1.MIGRATIONS if isinstance(estimator, cls))
        state = cls().get_params(deep=False) | migrations.get(cls, dict)(state)
    return state


def restore_old_paths() -> None:
    """Make the modules that older pickles name importable, with the classes that they held."""
    items = _storable_items()
    for path, name in _old_paths():
        *packages, old_name = path.split(".")
        for depth in range(2, len(packages) + 1):
            module_name = ".".join(packages[:depth])
            module = sys.modules.setdefault(module_name, ModuleType(module_name))
        setattr(module, old_name, items[name])


def trusted_types() -> list[str]:
    """Return the names of this package's types, for the `trusted` option of skops.

    A file also names the types of the wrapped model. Those that skops does not trust by itself,
    such as a booster's, are for you to add.

    Returns
    -------
    list of str
        Sorted names, with those that earlier releases stored.

    Examples
    --------
    >>> from sklearn_wuq import trusted_types
    >>> any(name.endswith(".RejectionClassifier") for name in trusted_types())
    True
    """
    current = {f"{item.__module__}.{name}" for name, item in _storable_items().items()}
    return sorted(current | {path for path, _ in _old_paths()})


def _old_paths() -> Iterator[tuple[str, str]]:
    """Yield each old path in full, with the present name of what it stands for."""
    moved = {f"{module}.{name}": name for module, names in MOVED.items() for name in names}
    for path, name in (moved | RENAMED).items():
        yield f"sklearn_wuq.{path}", name


def _storable_items() -> dict[str, Any]:
    """Return the public classes and functions, and the private classes that are stored."""
    modules = (sys.modules[f"sklearn_wuq{suffix}"] for suffix in PUBLIC_MODULES)
    public = {name: getattr(module, name) for module in modules for name in module.__all__}
    return STORED_CLASSES | {name: item for name, item in public.items() if callable(item)}
