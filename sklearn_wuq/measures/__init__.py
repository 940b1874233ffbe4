"""Measures: functions from a second-order distribution to its uncertainty."""

from sklearn_wuq._utils.storage import publish
from sklearn_wuq.measures._alternatives import Entropy, PairwiseEntropy, Variance, ZeroOne
from sklearn_wuq.measures._base import Measure
from sklearn_wuq.measures._wasserstein import Wasserstein

__all__ = ["Entropy", "Measure", "PairwiseEntropy", "Variance", "Wasserstein", "ZeroOne"]

publish(__name__)
