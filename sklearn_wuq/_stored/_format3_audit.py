"""Format 3, written by 0.3.0: its audit."""

from collections.abc import Callable
from typing import Any

State = dict[str, Any]

MIGRATIONS: dict[type, Callable[[State], State]] = {}
PATHS: dict[str, type] = {}
