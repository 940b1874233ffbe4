"""Sources turn a fitted model into second-order distributions, one module per family."""

from typing import Any

from sklearn_wuq.sources._bagging import BaggingSource
from sklearn_wuq.sources._base import Source
from sklearn_wuq.sources._bootstrap import BootstrapSource
from sklearn_wuq.sources._calibrated import CalibratedSource
from sklearn_wuq.sources._catboost import CatBoostSource
from sklearn_wuq.sources._forest import ForestSource
from sklearn_wuq.sources._gaussian_process import GaussianProcessSource
from sklearn_wuq.sources._naive_bayes import NaiveBayesSource
from sklearn_wuq.sources._neighbors import NeighborsSource
from sklearn_wuq.sources._own import OwnSource
from sklearn_wuq.sources._single_tree import SingleTreeSource
from sklearn_wuq.sources._voting import VotingSource

# The first family that accepts a model gets it.
FAMILIES: tuple[type[Source], ...] = (
    OwnSource,
    ForestSource,
    BaggingSource,
    VotingSource,
    CalibratedSource,
    BootstrapSource,
    GaussianProcessSource,
    NaiveBayesSource,
    NeighborsSource,
    SingleTreeSource,
    CatBoostSource,
)


def find_family(model: Any) -> type[Source] | None:
    """Return the source for a fitted last step, or None if it has no members to offer."""
    return next((family for family in FAMILIES if family.accepts(model)), None)
