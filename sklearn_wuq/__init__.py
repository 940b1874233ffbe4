"""Total, aleatoric and epistemic uncertainty for scikit-learn classifiers.

A classifier gives each row one vector of class probabilities. This package gives each row a
*second-order distribution*, which is a distribution over such vectors, and summarises it in three
numbers. Under the default measure, **total** uncertainty is the chance that the predicted label is
wrong. **Aleatoric** uncertainty is noise in the labels, which more data hardly lowers.
**Epistemic** uncertainty is the model's ignorance, which more data removes.

Start with :class:`UncertaintyClassifier`, which wraps any classifier and adds
`predict_uncertainty` and `predict_distribution`. The other main names are:

- :class:`RejectionClassifier`, which abstains on uncertain rows and makes a statistical promise
  about the others, and :class:`PromiseMonitor`, which checks that promise on later rows.
- :class:`BayesianLogisticRegression`, a classifier whose posterior is its distribution.
- :class:`FunctionClassifier` and :class:`PrecomputedClassifier`, which adapt a model that was
  trained outside scikit-learn.
- :func:`cross_val_uncertainty` and :class:`UncertaintyTransformer`, which give the uncertainty of
  training rows, out of fold.
- :func:`predict_uncertainty`, :func:`predict_distribution`, :func:`assess` and
  :func:`novelty_score`, which call the methods of those names through a pipeline or a search.
- :class:`Empirical` and :class:`Dirichlet`, the second-order distributions, and :func:`quantify`,
  which measures one without any estimator.

:mod:`sklearn_wuq.measures` holds the measures of uncertainty, :mod:`sklearn_wuq.metrics` scores
them against labels, :mod:`sklearn_wuq.inspection` writes reports on a fitted model, and
:mod:`sklearn_wuq.plot` draws the results.
"""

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

__version__ = "0.4.0"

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
