"""The base class of the built-in measures, and `Uncertainty`, the result of every measure.

A measure maps a second-order distribution to total, aleatoric and epistemic uncertainty (TU, AU and
EU). A subclass supplies only a formula for one block of rows. `Measure` applies it to any number of
rows, and keeps rounding from breaking 0 <= AU <= TU and 0 <= EU <= TU.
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

#: A block of rows with the formulas of its family, as `Distribution._summary` gives it.
BlockSummary = Members | Concentrations
#: Gives TU, AU and EU for such a summary.
Formula = Callable[[BlockSummary], Sequence[np.ndarray]]
#: Gives TU, AU and EU for a block of a distribution. Its options have already been checked.
BoundMeasure = Callable[[Distribution], Sequence[np.ndarray]]


class Uncertainty(NamedTuple):
    """Total, aleatoric and epistemic uncertainty of each row.

    Under the default measure each lies between 0 and ``1 - 1 / n_classes``. Neither part exceeds
    the total, and the parts do not add up to it.

    Attributes
    ----------
    total : ndarray of shape (n_samples,)
        How unsure the prediction is. By default, the chance that it is wrong.
    aleatoric : ndarray of shape (n_samples,)
        Noise in the labels, which more training rows would not remove.
    epistemic : ndarray of shape (n_samples,)
        The model's lack of knowledge, which more training rows may remove.

    Examples
    --------
    >>> from sklearn_wuq import Empirical, quantify
    >>> quantify(Empirical([[[0.8, 0.2], [0.4, 0.6]]])).to_frame()
       total  aleatoric  epistemic
    0    0.4        0.3        0.2
    """

    total: np.ndarray
    aleatoric: np.ndarray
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


# The names of the kinds of uncertainty, in the order in which every formula returns them.
KINDS = Uncertainty._fields


class Measure(ABC):
    """Base class of the built-in measures of uncertainty.

    Call a measure on a distribution to get its :class:`~sklearn_wuq.Uncertainty`, or pass it as an
    estimator's `measure`. A measure of your own need not derive from this class: any function from
    a distribution to an `Uncertainty` will do.

    Examples
    --------
    >>> from sklearn_wuq import Empirical
    >>> from sklearn_wuq.measures import Wasserstein
    >>> measure = Wasserstein().set_params(normalize=True)
    >>> measure(Empirical([[[0.5, 0.5]]])).total
    array([1.])
    """

    @abstractmethod
    def _formula(self, classes: np.ndarray) -> Formula:
        """Check the options against the classes, and return the formula for one block of rows."""

    def _partial_formula(self, classes: np.ndarray, kinds: Collection[str]) -> Formula:
        """Return a formula that may give NaN for AU or EU, if they are not among `kinds`."""
        return self._formula(classes)

    def _bind(self, classes: np.ndarray, kinds: Collection[str] = KINDS) -> BoundMeasure:
        """Return the measure as a function of one block of a distribution."""
        return partial(_apply, self._partial_formula(classes, kinds))

    def costs(self, classes: np.ndarray) -> np.ndarray | None:
        """Return the cost matrix by which labels are chosen under this measure.

        Parameters
        ----------
        classes : ndarray of shape (n_classes,)
            The labels, in the order of the result.

        Returns
        -------
        ndarray of shape (n_classes, n_classes), or None
            The cost of each predicted label (column) for each true class (row). None if the measure
            has no costs, so that all errors count alike.
        """
        return None

    def _error_cost(self, classes: np.ndarray) -> float | None:
        """Return the cost of one error if TU is an expected loss, and None if it is not.

        With it, TU can be restated for a label that is not the likeliest; see `build_assessment`.
        """
        return None

    def __call__(self, distribution: Distribution) -> Uncertainty:
        """Return the uncertainty of each row.

        Parameters
        ----------
        distribution : Empirical or Dirichlet
            A second-order distribution for each row.

        Returns
        -------
        Uncertainty
            Three arrays of shape (n_samples,).
        """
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
        """Return the options, so that a search can reach them as ``measure__<option>``.

        Parameters
        ----------
        deep : bool, default=True
            Ignored, since a measure holds no estimators.

        Returns
        -------
        dict
            The options by name.
        """
        return dict(vars(self))

    def set_params(self, **params: Any) -> Self:
        """Set options by name.

        Parameters
        ----------
        **params : dict
            New values of the options.

        Returns
        -------
        self : Measure
            The same measure.
        """
        if unknown := params.keys() - vars(self).keys():
            raise ValueError(f"{self!r} has no option {min(unknown)!r}; it has {list(vars(self))}.")
        vars(self).update(params)
        return self


def _apply(formula: Formula, block: Distribution) -> Sequence[np.ndarray]:
    """Return TU, AU and EU of one block of a distribution, each within its bounds."""
    rows = block._summary()
    position: np.ndarray | slice = slice(None)
    if isinstance(rows, Concentrations):
        # Concentrations built from counts repeat often and are costly, so each is done once.
        first, position = distinct_rows(rows.alpha)
        rows = Concentrations(rows.alpha[first])
    total, aleatoric, epistemic = formula(rows)
    # These bounds hold for every measure here, but for rounding.
    total = np.maximum(total, 0)
    parts = (np.minimum(np.maximum(part, 0), total) for part in (aleatoric, epistemic))
    return [values[position] for values in (total, *parts)]


def check_kind(kind: Any) -> str:
    """Return `kind` if it names a field of `Uncertainty`."""
    return check_choice(kind, "kind", KINDS)
