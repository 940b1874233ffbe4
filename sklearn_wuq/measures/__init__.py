"""Measures of total, aleatoric and epistemic uncertainty, from a second-order distribution.

:class:`Wasserstein` is the default. :class:`Entropy`, :class:`PairwiseEntropy`, :class:`Variance`
and :class:`ZeroOne` are the usual alternatives, whose two parts add up to the total.
"""

# `_quantify` is the entry point, and `_base` applies a measure's formula to blocks of rows. The
# formulas are in `_wasserstein` and `_alternatives`. Under a cost matrix, `_wasserstein` calls on
# `_transport`, whose linear programmes `_interior_point` solves.

from sklearn_wuq._utils.storage import publish
from sklearn_wuq.measures._alternatives import Entropy, PairwiseEntropy, Variance, ZeroOne
from sklearn_wuq.measures._base import Measure
from sklearn_wuq.measures._wasserstein import Wasserstein

__all__ = ["Entropy", "Measure", "PairwiseEntropy", "Variance", "Wasserstein", "ZeroOne"]

publish(__name__)
