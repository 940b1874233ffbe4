"""How unsure a scikit-learn classifier is, and why."""

from sklearn_wuq import inspection, measures, metrics, plot
from sklearn_wuq._estimators.bayesian_logistic import BayesianLogisticRegression
from sklearn_wuq._estimators.classifier import UncertaintyClassifier
from sklearn_wuq._estimators.functions import (
    assess,
    cross_val_uncertainty,
    has_seen,
    novelty_score,
    predict_distribution,
    predict_uncertainty,
)
from sklearn_wuq._estimators.trained_elsewhere import FunctionClassifier, PrecomputedClassifier
from sklearn_wuq._estimators.transformer import UncertaintyTransformer
from sklearn_wuq._rejection.classifier import RejectionClassifier
from sklearn_wuq._rejection.monitor import PromiseMonitor
from sklearn_wuq._rejection.rule import Decision, decide
from sklearn_wuq._stored import restore_old_paths, trusted_types
from sklearn_wuq._utils.storage import publish
from sklearn_wuq.distributions import Dirichlet, Empirical
from sklearn_wuq.measures._base import Uncertainty
from sklearn_wuq.measures._quantify import Assessment, quantify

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

publish(__name__)
restore_old_paths()
