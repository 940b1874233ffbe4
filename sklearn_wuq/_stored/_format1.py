"""Format 1, written by 0.1.0: where its classes were, and how their state becomes today's."""

from collections.abc import Callable
from typing import Any

from sklearn.frozen import FrozenEstimator

from sklearn_wuq._fitting._bootstrap import Bootstrap
from sklearn_wuq._fitting._nesting import last_step
from sklearn_wuq._stored._format1_encoder import TableEncoder
from sklearn_wuq._stored._format1_novelty import DetectorNovelty, DistanceNovelty, Format1Chain
from sklearn_wuq._stored._format1_rule import Format1Rule
from sklearn_wuq._stored._format1_sources import Blend, SmoothedTrees
from sklearn_wuq.estimators._classifier import UncertaintyClassifier
from sklearn_wuq.estimators._transformer import UncertaintyTransformer
from sklearn_wuq.models._bayesian_logistic import BayesianLogisticRegression
from sklearn_wuq.models._logistic._sources import LogisticSource
from sklearn_wuq.rejection._classifier import RejectionClassifier
from sklearn_wuq.rejection._decision import Decision
from sklearn_wuq.sources import FAMILIES

State = dict[str, Any]


def _classifier(state: State) -> State:
    """Format 1 has no audit, and always answers with the likeliest class."""
    if "_source" in state:
        chain = state["_chain"] = Format1Chain(state.pop("_front"), state.pop("_source"))
        chain.old_novelty = state.pop("_novelty")
        state |= {"_row_record": None, "seen_": True}
    elif _fitted_itself_on_first_use(state):
        options = {name: value for name, value in state.items() if not name.startswith("_")}
        state |= vars(UncertaintyClassifier(**options).fit())
        state["_predictor"].label_model = None
    return state


def _fitted_itself_on_first_use(state: State) -> bool:
    is_frozen = isinstance(state["estimator"], FrozenEstimator)
    has_members = is_frozen and any(f.accepts(last_step(state["estimator"])) for f in FAMILIES)
    is_untuned = state["novelty"] is None and state["smoothing"] != "auto"
    return has_members and is_untuned and state["method"] == "auto"


def _rejector(state: State) -> State:
    if "threshold_" in state:
        rule = Format1Rule(state.pop("threshold_"), state["kind"], state.pop("_tie_share"))
        state |= {"_rule": rule, "_columns": None, "certificate_": None}
    return state


MIGRATIONS: dict[type, Callable[[State], State]] = {
    UncertaintyClassifier: _classifier,
    BayesianLogisticRegression: dict,
    RejectionClassifier: _rejector,
    UncertaintyTransformer: dict,
}

PATHS: dict[str, type] = {
    "estimators._bayesian_logistic.BayesianLogisticRegression": BayesianLogisticRegression,
    "estimators._decision.Decision": Decision,
    "estimators._default.TableEncoder": TableEncoder,
    "estimators._rejection.RejectionClassifier": RejectionClassifier,
    "sources._blend.Blend": Blend,
    "sources._bootstrap.Bootstrap": Bootstrap,
    "sources._distance_novelty.DistanceNovelty": DistanceNovelty,
    "sources._novelty.DetectorNovelty": DetectorNovelty,
    "sources._smoothed_trees.SmoothedTrees": SmoothedTrees,
    "sources._logistic.LogisticSource": LogisticSource,
}
