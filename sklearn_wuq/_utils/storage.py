"""What keeps a pickle readable when the code moves: stable names, and a format number.

Pickle and skops record a class as its `__module__` and its name. Here that module is never the file
that defines the class. It is the public module for a public name, as in NumPy, and
`sklearn_wuq._stored` for a private class. So a file can move without breaking any stored model.
"""

import sys
from inspect import ismodule
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)
State = dict[str, Any]

#: The format that this release writes, and the key of that number in an estimator's state.
FORMAT, FORMAT_KEY = 4, "_sklearn_wuq_format"
#: The private classes that a pickle may hold, by name.
STORED_CLASSES: dict[str, type] = {}


def stored(cls: Class) -> Class:
    """Mark a private class that pickles hold. Its name and its fields are part of the format."""
    cls.__module__ = "sklearn_wuq._stored"
    STORED_CLASSES[cls.__name__] = cls
    return cls


def publish(module_name: str) -> None:
    """Make a public module the home of the classes and functions in its `__all__`."""
    module = sys.modules[module_name]
    for item in (getattr(module, name) for name in module.__all__):
        if not ismodule(item) and "._" in item.__module__:
            item.__module__ = module_name


class FormatStampMixin:
    """Writes the format number into an estimator's state, and migrates older states on loading."""

    def __getstate__(self) -> State:
        return {**super().__getstate__(), FORMAT_KEY: FORMAT}  # type: ignore[dict-item]

    def __setstate__(self, state: State) -> None:
        # The migrations refer to the estimators, which are defined after this class.
        from sklearn_wuq._stored import migrate

        state = dict(state)
        number = state.pop(FORMAT_KEY, 1)
        if number > FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was stored in format {number} by a later sklearn_wuq, "
                f"and this release reads formats up to {FORMAT}. Upgrade sklearn_wuq to open it."
            )
        super().__setstate__(migrate(self, state, number))  # type: ignore[misc]
