"""Displays in scikit-learn's manner. They need matplotlib, which is imported on use."""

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
