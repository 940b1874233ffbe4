"""Sources turn a fitted model into second-order distributions."""

import numpy as np

from sklearn_wuq._members.base import MemberOptions, Source
from sklearn_wuq._members.bayesian import (
    GaussianProcessSource,
    NaiveBayesSource,
    NeighborsSource,
    SingleTreeSource,
)
from sklearn_wuq._members.ensembles import CatBoostSource, EnsembleSource
from sklearn_wuq._members.generic import OwnSource, PlainSource, RecentredSource, ScoresSource
from sklearn_wuq._members.trees import ForestSource, as_trees
from sklearn_wuq._utils.nesting import defined_in
from sklearn_wuq._utils.typing import Estimator

# The first family that accepts a model gets it.
FAMILIES: tuple[type[Source], ...] = (
    ScoresSource,
    OwnSource,
    ForestSource,
    EnsembleSource,
    GaussianProcessSource,
    NaiveBayesSource,
    NeighborsSource,
    SingleTreeSource,
    CatBoostSource,
)
# A subclass from elsewhere that has its own predict_proba is not what its members say.
LIBRARIES = ("sklearn", "imblearn", "catboost", "")


def has_members(model: Estimator, is_audited: bool) -> bool:
    """Tell whether a fitted last step is an ensemble or a Bayesian model that we can read."""
    family = _family(model)
    return family is not PlainSource and not (is_audited and _is_overridden(model, family))


def find_source(model: Estimator, options: MemberOptions) -> Source:
    """Return the source for a fitted last step: a plain one if no members are had or needed."""
    family = _family(model)
    is_overridden = _is_overridden(model, family)
    if options.is_audited and (is_overridden or not family.suits_audit(model)):
        return PlainSource(model, np.asarray(model.classes_), family.working_size(model))
    source = family.fit(model, options)
    if isinstance(source, EnsembleSource):
        source = as_trees(source, options.shrinkage) or source
    if is_overridden:
        return RecentredSource(model, source.classes, source)
    return source


def _family(model: Estimator) -> type[Source]:
    return next((family for family in FAMILIES if family.accepts(model)), PlainSource)


def _is_overridden(model: Estimator, family: type[Source]) -> bool:
    library = defined_in(model, "predict_proba").split(".")[0]
    return library not in LIBRARIES and family not in (ScoresSource, OwnSource, PlainSource)
