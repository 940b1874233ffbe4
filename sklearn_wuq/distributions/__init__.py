"""Second-order distributions: a belief about each row's class probabilities."""

from sklearn_wuq._utils.storage import publish
from sklearn_wuq.distributions._base import Distribution
from sklearn_wuq.distributions._dirichlet import Dirichlet
from sklearn_wuq.distributions._empirical import Empirical

__all__ = ["Dirichlet", "Distribution", "Empirical"]

publish(__name__)
