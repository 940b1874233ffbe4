"""A cached property that takes no lock."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class lazy(Generic[T]):
    """A decorator for a property that is computed on first use and then kept on the instance.

    It replaces `functools.cached_property`, which on Python 3.11 holds one lock for all instances.
    That lock makes threads wait for each other, and deadlocks Dask's workers. Here two threads may
    both compute the value, and both then get the one that was stored first.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self.compute.__name__, self.compute(instance))
