"""The result of every measure.

What the built-in measures share.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from sklearn_wuq._utils.blocks import map_blocks
from sklearn_wuq._utils.containers import distinct_rows
from sklearn_wuq._utils.validation import check_choice
from sklearn_wuq.distributions import Distribution
from sklearn_wuq.distributions._concentrations import Concentrations
from sklearn_wuq.distributions._members import Members

if TYPE_CHECKING:
    import pandas as pd

Rows = Members | Concentrations
Formula = Callable[[Rows], Sequence[np.ndarray]]
BoundMeasure = Callable[[Distribution], Sequence[np.ndarray]]


class Uncertainty(NamedTuple):
    """Total, aleatoric and epistemic uncertainty: arrays of shape (n_samples,).

    Under the default measure each lies between 0 and ``1 - 1 / n_classes``. Neither part
    exceeds the total, and the parts do not add up to it.

    Examples
    --------
    >>> from sklearn_wuq import Empirical, quantify
    >>> quantify(Empirical([[[0.8, 0.2], [0.4, 0.6]]])).to_frame()
       total  aleatoric  epistemic
    0    0.4        0.3        0.2
    """

    #: How unsure the prediction is. By default, the chance that it is wrong.
    total: np.ndarray
    #: Noise in the labels, which more training rows would not remove.
    aleatoric: np.ndarray
    #: The model's lack of knowledge, which more training rows may remove.
    epistemic: np.ndarray

    def to_frame(self, index: Any = None) -> "pd.DataFrame":
        """Return the three kinds as columns. Needs pandas.

        Parameters
        ----------
        index : array-like of shape (n_samples,), default=None
            Row labels, such as ``X.index``.

        Returns
        -------
        pandas.DataFrame of shape (n_samples, 3)
            Columns "total", "aleatoric" and "epistemic".
        """
        import pandas as pd

        return pd.DataFrame(self._asdict(), index=index)


KINDS = Uncertainty._fields


def check_kind(kind: Any) -> str:
    """Return `kind` if it names a field of `Uncertainty`."""
    return check_choice(kind, "kind", KINDS)


class Measure(ABC):
    """A measure is a formula for one block of rows; this class applies it to any number."""

    @abstractmethod
    def _formula(self, classes: np.ndarray) -> Formula:
        """Check the options against the labels, and return the formula for them."""

    def _partial_formula(self, classes: np.ndarray, kinds: Collection[str]) -> Formula:
        """Return a formula that may give NaN for AU or EU, if they are not among `kinds`."""
        return self._formula(classes)

    def _bind(self, classes: np.ndarray, kinds: Collection[str] = KINDS) -> BoundMeasure:
        """Return the measure as a function of one block of a distribution."""
        return partial(_apply, self._partial_formula(classes, kinds))

    def costs(self, classes: np.ndarray) -> np.ndarray | None:
        """Return the cost of each (truth, label) of `classes`; None if all errors cost alike."""
        return None

    def _error_cost(self, classes: np.ndarray) -> float | None:
        """Return what one error adds to TU, if TU is the expected loss of a given label."""
        return None

    def __call__(self, distribution: Distribution) -> Uncertainty:
        """Return the uncertainty of each row of `distribution`."""
        if not isinstance(distribution, Distribution):
            raise TypeError(
                f"Expected a distribution, got {type(distribution).__name__}. Wrap members' "
                "probabilities in Empirical(...), or concentrations in Dirichlet(...)."
            )
        bound = self._bind(distribution.classes)
        return Uncertainty(
            *map_blocks(bound, distribution, values_per_row=distribution._values_per_row)
        )

    def __repr__(self) -> str:
        given = {k: v for k, v in vars(self).items() if v is not None and v is not False}
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in given.items())})"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the options, so that a search can reach them as ``measure__<option>``."""
        return dict(vars(self))

    def set_params(self, **params: Any) -> Self:
        """Set options by name."""
        if unknown := params.keys() - vars(self).keys():
            raise ValueError(f"{self!r} has no option {min(unknown)!r}; it has {list(vars(self))}.")
        vars(self).update(params)
        return self


def _apply(formula: Formula, block: Distribution) -> Sequence[np.ndarray]:
    rows = block._summary()
    position: np.ndarray | slice = slice(None)
    if isinstance(rows, Concentrations):
        # Concentrations built from counts repeat often, and each row is costly.
        first, position = distinct_rows(rows.alpha)
        rows = Concentrations(rows.alpha[first])
    total, aleatoric, epistemic = formula(rows)
    # These bounds hold for every measure here, but for rounding.
    total = np.maximum(total, 0)
    parts = (np.minimum(np.maximum(part, 0), total) for part in (aleatoric, epistemic))
    return [values[position] for values in (total, *parts)]
