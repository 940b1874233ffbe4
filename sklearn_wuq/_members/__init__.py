"""From a fitted model to its members, whose disagreement is epistemic uncertainty.

`predict_proba` gives one vector of class probabilities for a row. To tell noise from ignorance we
need a distribution over such vectors, a *second-order distribution*. These are the terms in which
this package gets one from a model:

member
    One of several plausible predictors, with its own vector of class probabilities for each row:
    a tree of a forest, a refit on a bootstrap sample, or a draw from a posterior. The members'
    vectors for a row make up its second-order distribution.
source
    An adapter around one fitted model that knows how to read that model's members. There is a
    subclass of `Source` for each *family* of models. It wraps the last step only, so its input is
    the features that come out of any preprocessing.
codes
    The compact intermediate result that a source keeps for each row, from which the row's members
    can be made. For a forest, it is the leaf that the row reaches in each tree.
`encode` and `expand`
    The two passes of a prediction. `encode(features)` calls the model on a large batch and returns
    the codes. `expand(codes)` turns a small block of them into a distribution.

The *audit* is the calibration on held-out predictions in `_calibration`. It takes only the model's
probabilities and two moments of its members from a source. Without an audit, the source's
distribution is the answer, unless novelty changes it.

`find_source` is the entry point. The files are:

- `base.py`: the `Source` interface, and why it has two passes.
- `trees.py`: forests and bagged trees, with hierarchical shrinkage.
- `ensembles.py`: bootstrap refits, bagging, soft voting, and CatBoost's virtual ensembles.
- `bayesian.py`: posteriors for Gaussian processes, naive Bayes, nearest neighbours and one tree.
- `generic.py`: models without members, and models that supply their own.
- `labels.py`: the labels that the wrapped model itself predicts.
"""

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

# The families, in the order in which they are tried. The first that accepts a model gets it, and
# `PlainSource` takes any model that none accepts.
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
# The libraries whose `predict_proba` is known to agree with the members that we read. A subclass
# that defines the method elsewhere may compute anything. "" stands for a model without the method.
KNOWN_LIBRARIES = ("sklearn", "imblearn", "catboost", "")


def find_source(model: Estimator, options: MemberOptions) -> Source:
    """Return the source that reads the members of a fitted last step.

    It is a `PlainSource`, with the model as its only member, if the model belongs to no family or
    if an audit is to do without its members.
    """
    family = _family(model)
    is_overridden = _is_overridden(model, family)
    # An audit needs only probabilities, so it skips members that are misleading or too costly.
    if options.is_audited and (is_overridden or not family.suits_audit(model)):
        return PlainSource(model, np.asarray(model.classes_), family.working_size(model))
    source = family.fit(model, options)
    # An ensemble of trees is read faster through tables of its leaves, which can also be shrunk.
    if isinstance(source, EnsembleSource):
        source = as_trees(source, options.shrinkage) or source
    if is_overridden:
        return RecentredSource(model, source.classes, source)
    return source


def has_members(model: Estimator, is_audited: bool) -> bool:
    """Tell whether a fitted last step has members that we can read, as an ensemble does.

    Under an audit, a subclass that overrides `predict_proba` counts as having none.
    """
    family = _family(model)
    return family is not PlainSource and not (is_audited and _is_overridden(model, family))


def _family(model: Estimator) -> type[Source]:
    """Return the first class of source that accepts a model, or else `PlainSource`."""
    return next((family for family in FAMILIES if family.accepts(model)), PlainSource)


def _is_overridden(model: Estimator, family: type[Source]) -> bool:
    """Tell whether a subclass has replaced the `predict_proba` that its family's members match."""
    library = defined_in(model, "predict_proba").split(".")[0]
    return library not in KNOWN_LIBRARIES and family not in (ScoresSource, OwnSource, PlainSource)
