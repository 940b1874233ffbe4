"""The result of every measure."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sklearn_wuq._fitting._contract import check_choice

if TYPE_CHECKING:
    import pandas as pd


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
