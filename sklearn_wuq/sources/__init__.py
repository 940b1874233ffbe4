"""Sources turn a fitted model into second-order distributions, one module per family."""

from typing import Any

from sklearn_wuq._fitting._nesting import defined_in
from sklearn_wuq.sources._bagging import BaggingSource
from sklearn_wuq.sources._base import Options, Source
from sklearn_wuq.sources._bootstrap import BootstrapSource
from sklearn_wuq.sources._calibrated import CalibratedSource
from sklearn_wuq.sources._catboost import CatBoostSource
from sklearn_wuq.sources._ensemble import EnsembleSource
from sklearn_wuq.sources._forest import ForestSource
from sklearn_wuq.sources._gaussian_process import GaussianProcessSource
from sklearn_wuq.sources._naive_bayes import NaiveBayesSource
from sklearn_wuq.sources._neighbors import NeighborsSource
from sklearn_wuq.sources._own import OwnSource
from sklearn_wuq.sources._plain import PlainSource
from sklearn_wuq.sources._recentred import RecentredSource
from sklearn_wuq.sources._scores import ScoresSource
from sklearn_wuq.sources._single_tree import SingleTreeSource
from sklearn_wuq.sources._trees import TreesSource, is_made_of_trees
from sklearn_wuq.sources._voting import VotingSource

# The first family that accepts a model gets it.
FAMILIES: tuple[type[Source], ...] = (
    ScoresSource,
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
# A subclass from elsewhere that has its own predict_proba is not what its members say.
LIBRARIES = ("sklearn", "imblearn", "catboost", "")


def has_members(model: Any, is_audited: bool) -> bool:
    """Tell whether a fitted last step is an ensemble or a Bayesian model that we can read."""
    family = _family(model)
    return family is not PlainSource and not (is_audited and _is_overridden(model, family))


def find_source(model: Any, options: Options) -> Source:
    """Return the source for a fitted last step: a plain one if no members are had or needed."""
    family = _family(model)
    is_overridden = _is_overridden(model, family)
    if options.is_audited and (is_overridden or family.is_drawn):
        return PlainSource(model, options)
    source = family(model, options)
    if isinstance(source, EnsembleSource) and is_made_of_trees(source):
        source = TreesSource(source, options.shrinkage)
    return RecentredSource(source) if is_overridden else source


def _family(model: Any) -> type[Source]:
    return next((family for family in FAMILIES if family.accepts(model)), PlainSource)


def _is_overridden(model: Any, family: type[Source]) -> bool:
    library = defined_in(model, "predict_proba").split(".")[0]
    return library not in LIBRARIES and family not in (ScoresSource, OwnSource, PlainSource)
