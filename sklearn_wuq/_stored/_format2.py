"""Format 2, written by 0.2.0: where its classes were, and how their state becomes today's."""

from collections.abc import Callable
from typing import Any

from sklearn_wuq._fitting._bootstrap import Bootstrap
from sklearn_wuq._prediction._predictor import Predictor
from sklearn_wuq._stored import _format2_rejector
from sklearn_wuq._stored._format2_record import UncountedRecord
from sklearn_wuq._stored._format2_stages import _audit, _chain, _columns, _novelty, _view
from sklearn_wuq._tables._schema import Schema
from sklearn_wuq.estimators._classifier import UncertaintyClassifier
from sklearn_wuq.inspection._drift._result import DriftReport
from sklearn_wuq.models._bayesian_logistic import BayesianLogisticRegression
from sklearn_wuq.models._default._encoder import TableEncoder
from sklearn_wuq.models._default._rescaling import Rescaling
from sklearn_wuq.models._logistic._sources import LogisticSource, NormalLogitSource
from sklearn_wuq.rejection._classifier import RejectionClassifier
from sklearn_wuq.sources._counts import NeighborsSource, SingleTreeSource
from sklearn_wuq.sources._ensemble import EnsembleSource

State = dict[str, Any]


def _classifier(state: State) -> State:
    if "_chain" in state:
        state |= {"_predictor": state.pop("_chain"), "audit_": _chain.NoReport()}
    return state


def _logistic(state: State) -> State:
    if "_source" in state:
        state["_predictor"] = Predictor([], state.pop("_source"))
    return state


MIGRATIONS: dict[type, Callable[[State], State]] = {
    UncertaintyClassifier: _classifier,
    BayesianLogisticRegression: _logistic,
    RejectionClassifier: _format2_rejector.migrate,
}

PATHS: dict[str, type] = {
    **_format2_rejector.PATHS,
    "_data._bootstrap.Bootstrap": Bootstrap,
    "_data._schema.Schema": Schema,
    "sources._bagging.BaggingSource": EnsembleSource,
    "sources._bootstrap.BootstrapSource": EnsembleSource,
    "sources._calibrated.CalibratedSource": EnsembleSource,
    "sources._voting.VotingSource": EnsembleSource,
    "sources._neighbors.NeighborsSource": NeighborsSource,
    "sources._single_tree.SingleTreeSource": SingleTreeSource,
    "inspection._drift.DriftReport": DriftReport,
    "models._logistic.LogisticSource": LogisticSource,
    "models._logistic.NormalLogitSource": NormalLogitSource,
    "models._rescaling.Rescaling": Rescaling,
    "models._table_encoder.TableEncoder": TableEncoder,
    "audit._seen.RowRecord": UncountedRecord,
    "audit._audit.Audit": _audit.Audit,
    "audit._columns.Columns": _columns.Columns,
    "audit._distance.Distance": _novelty.Distance,
    "audit._distance.KnownRows": _novelty.KnownRows,
    "audit._points.Points": _columns.Points,
    "audit._spread.Spread": _audit.Spread,
    "audit._temperature.Temperature": _audit.Temperature,
    "audit._view.View": _view.View,
    "audit._vocabulary.Vocabulary": _view.Vocabulary,
    "estimators._chain.Chain": _chain.Chain,
    "novelty._cells.OddCells": _novelty.OddCells,
    "novelty._detector.Detector": _novelty.Detector,
    "novelty._novelty.Novelty": _novelty.Novelty,
    "novelty._ramp.Ramp": _novelty.Ramp,
    "novelty._words.UnknownColumns": _novelty.UnknownColumns,
    "novelty._words.UnknownWords": _novelty.UnknownWords,
}
