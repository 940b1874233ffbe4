"""Second-order distributions: for each row, a distribution over its class probabilities.

The mean of such a distribution is the prediction, and its spread is the model's lack of knowledge.
:class:`Empirical` holds it as weighted members, and :class:`Dirichlet` as concentrations.
"""

# `_base` has the common interface. Each public class checks its input and cuts its rows into
# blocks. The formulas for a block are in `_members` for `Empirical`, and in `_concentrations` for
# `Dirichlet`.

from sklearn_wuq._utils.storage import publish
from sklearn_wuq.distributions._base import Distribution
from sklearn_wuq.distributions._dirichlet import Dirichlet
from sklearn_wuq.distributions._empirical import Empirical

__all__ = ["Dirichlet", "Distribution", "Empirical"]

publish(__name__)
