"""Plots of uncertainty, as display classes in scikit-learn's manner.

A display holds the numbers that it draws. `from_estimator` computes them from a fitted model and
plots them, `from_predictions` does so from results that you already have, and `plot` draws them
again. Displays need matplotlib, which is imported only when one is drawn.
"""

from sklearn_wuq._utils.storage import publish
from sklearn_wuq.plot._curves import ReliabilityDisplay, RiskCoverageDisplay
from sklearn_wuq.plot._inspection import DriftDisplay, ExplanationDisplay, LearningForecastDisplay
from sklearn_wuq.plot._uncertainty import (
    DistributionDisplay,
    UncertaintyMapDisplay,
    UncertaintyScatterDisplay,
)

__all__ = [
    "DistributionDisplay",
    "DriftDisplay",
    "ExplanationDisplay",
    "LearningForecastDisplay",
    "ReliabilityDisplay",
    "RiskCoverageDisplay",
    "UncertaintyMapDisplay",
    "UncertaintyScatterDisplay",
]

publish(__name__)
