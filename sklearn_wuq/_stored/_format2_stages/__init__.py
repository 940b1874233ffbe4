"""The predicting halves of format 2's audit and novelty. Their arithmetic must never change."""

from typing import TYPE_CHECKING, Any


class State:
    """An object whose attributes all come from a pickle."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
