"""The measure built on variance."""

import numpy as np

from sklearn_wuq.distributions._members import Members
from sklearn_wuq.measures._base import Formula, Measure, Rows


class Variance(Measure):
    """Gini impurity of the mean, mean impurity, and the variance summed over classes.

    The two parts add up to the total.

    Examples
    --------
    >>> from sklearn_wuq import Dirichlet
    >>> from sklearn_wuq.measures import Variance
    >>> Variance()(Dirichlet([[2, 2]]))
    Uncertainty(total=array([0.5]), aleatoric=array([0.4]), epistemic=array([0.1]))
    """

    def _formula(self, classes: np.ndarray) -> Formula:
        return _variance


def _variance(rows: Rows) -> tuple[np.ndarray, ...]:
    mean = rows.mean()
    total = 1 - (mean * mean).sum(axis=1)
    if isinstance(rows, Members):
        epistemic = rows.variance()
    else:
        with np.errstate(over="ignore"):
            epistemic = total / (rows.alpha.sum(axis=1) + 1)
    return total, total - epistemic, epistemic
