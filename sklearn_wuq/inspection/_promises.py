"""How a rejector's promises fare on some rows, by their labels or by what is believed of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sklearn_wuq._tables._segments import locate_segments


def tally_promises(
    rejector: Any, X: Any, found: Any, wrong: np.ndarray, chance_of: Callable[[Any], np.ndarray]
) -> np.ndarray:
    """Return, for each line of the certificate, the numbers of rows that fail and that pass.

    `found` is the rejector's assessment of `X`, `wrong` each row's chance of a wrong label, and
    `chance_of(label)` its chance of being of that class.
    """
    lines, accepted = rejector.certificate_.lines, rejector.accept(X, found)
    names = list(dict.fromkeys(line.segment for line in lines))
    segment = 0 if rejector.by is None else locate_segments(X, rejector.by, names)
    tallies = []
    for line in lines:
        counted, fails = line.observe(found.labels, accepted, wrong, chance_of)
        counted = counted.astype(float) * (segment == names.index(line.segment))
        tallies.append([counted @ fails, counted @ (1 - fails)])
    return np.array(tallies)
