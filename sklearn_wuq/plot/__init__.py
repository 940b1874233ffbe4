"""Displays in scikit-learn's manner. They need matplotlib, which is imported on use."""

from sklearn_wuq.plot._distribution import DistributionDisplay
from sklearn_wuq.plot._drift import DriftDisplay
from sklearn_wuq.plot._explanation import ExplanationDisplay
from sklearn_wuq.plot._forecast import LearningForecastDisplay
from sklearn_wuq.plot._map import UncertaintyMapDisplay
from sklearn_wuq.plot._reliability import ReliabilityDisplay
from sklearn_wuq.plot._risk_coverage import RiskCoverageDisplay
from sklearn_wuq.plot._scatter import UncertaintyScatterDisplay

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
