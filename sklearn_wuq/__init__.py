"""How unsure a scikit-learn classifier is, and why."""

from sklearn_wuq import _stored as _stored
from sklearn_wuq import inspection, measures, metrics, plot
from sklearn_wuq._stored._trusted import trusted_types
from sklearn_wuq.distributions import Dirichlet, Empirical
from sklearn_wuq.estimators._classifier import UncertaintyClassifier
from sklearn_wuq.estimators._cross_fitting import cross_val_uncertainty
from sklearn_wuq.estimators._functions import (
    assess,
    has_seen,
    novelty_score,
    predict_distribution,
    predict_uncertainty,
)
from sklearn_wuq.estimators._transformer import UncertaintyTransformer
from sklearn_wuq.measures._assessment import Assessment
from sklearn_wuq.measures._quantify import quantify
from sklearn_wuq.measures._uncertainty import Uncertainty
from sklearn_wuq.models._bayesian_logistic import BayesianLogisticRegression
from sklearn_wuq.models._scores import FunctionClassifier, PrecomputedClassifier
from sklearn_wuq.rejection._classifier import RejectionClassifier
from sklearn_wuq.rejection._decision import Decision, decide
from sklearn_wuq.rejection._monitor import PromiseMonitor

__version__ = "0.4.0.dev0"

__all__ = [
    "Assessment",
    "BayesianLogisticRegression",
    "Decision",
    "Dirichlet",
    "Empirical",
    "FunctionClassifier",
    "PrecomputedClassifier",
    "PromiseMonitor",
    "RejectionClassifier",
    "Uncertainty",
    "UncertaintyClassifier",
    "UncertaintyTransformer",
    "assess",
    "cross_val_uncertainty",
    "decide",
    "has_seen",
    "inspection",
    "measures",
    "metrics",
    "novelty_score",
    "plot",
    "predict_distribution",
    "predict_uncertainty",
    "quantify",
    "trusted_types",
]
