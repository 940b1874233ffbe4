"""How a rejector's promises fare on some rows, by their labels or by what is believed of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sklearn_wuq._tables._frames import get_column
from sklearn_wuq._tables._rows import count_rows
from sklearn_wuq._tables._segments import as_columns, find_segments, segment_key
from sklearn_wuq.metrics._rates import chance_of_error


class Promised(NamedTuple):
    """One promise in one segment, and the rows that bear on it."""

    #: The line of the certificate.
    line: Any
    #: Whether the rejector has no segments.
    is_overall: bool
    in_segment: np.ndarray
    #: Which class the promise names, and where the row is answered with it.
    is_label: np.ndarray
    has_label: np.ndarray
    accepted: np.ndarray

    @property
    def allowed(self) -> float:
        """The largest rate of failures that keeps the promise."""
        return float(self.line.target if self.line.promise == "risk" else 1 - self.line.target)

    def expect(self, proba: np.ndarray, said: np.ndarray) -> np.ndarray:
        """Return the tally that these chances of the classes lead one to expect."""
        return self.tally(chance_of_error(proba, said), lambda _: proba @ self.is_label)

    def tally(self, wrong: np.ndarray, chance_of: Callable[[Any], np.ndarray]) -> np.ndarray:
        """Return the numbers of rows that fail and that pass, from each row's chances."""
        if self.line.promise == "recall":
            counted, fails = chance_of(self.line.label), self.accepted & ~self.has_label
        else:
            counted, fails = self.accepted if self.line.promise == "risk" else self.has_label, wrong
        counted = counted * self.in_segment.astype(float)
        return np.array([counted @ fails, counted @ (1 - fails)])


def find_promises(rejector: Any, X: Any, said: np.ndarray, accepted: np.ndarray) -> list[Promised]:
    """Return the promises of a fitted rejector. `said` holds the positions of its labels."""
    if rejector.certificate_ is None:
        return []
    names, segment = read_segments(X, rejector.by)
    segments = {segment_key(name): index for index, name in enumerate(names)}
    labels = {label: index for index, label in enumerate(rejector.classes_.tolist())}
    return [
        Promised(
            line,
            rejector.by is None,
            segment == (0 if rejector.by is None else segments.get(segment_key(line.segment), -1)),
            np.arange(len(labels)) == labels.get(line.label, -1),
            accepted & (said == labels.get(line.label, -1)),
            accepted,
        )
        for line in rejector.certificate_.lines
    ]


def read_segments(X: Any, by: Any) -> tuple[list[Any], np.ndarray]:
    """Return the segments and each row's, from columns of X, a function of X or the values."""
    n_rows = count_rows(X)
    if by is None:
        return [], np.zeros(n_rows, dtype=np.intp)
    keys = by if isinstance(by, list | tuple) else [by]
    are_keys = all(isinstance(key, str | int | np.integer) for key in keys)
    if are_keys and (len(keys) < n_rows or len(keys) == 1):
        return find_segments([get_column(X, key) for key in keys], n_rows)
    return find_segments(as_columns(by(X) if callable(by) else by), n_rows)
