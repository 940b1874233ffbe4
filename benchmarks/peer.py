"""probly 0.9.1, the fastest other implementation of these measures. It needs Python 3.13."""

from typing import Any

import numpy as np
from probly.quantification import SecondOrderWassersteinDecomposition
from probly.representation.distribution.array_categorical import (
    ArrayCategoricalDistributionSample,
    ArrayProbabilityCategoricalDistribution,
)
from probly.representation.distribution.array_dirichlet import ArrayDirichletDistribution


def of_members(probabilities: np.ndarray) -> tuple[np.ndarray, ...]:
    members = ArrayProbabilityCategoricalDistribution(probabilities)
    return _decompose(ArrayCategoricalDistributionSample(array=members, sample_axis=1))


def of_dirichlet(alpha: np.ndarray) -> tuple[np.ndarray, ...]:
    return _decompose(ArrayDirichletDistribution(alpha))


def of_forest(forest: Any, X: np.ndarray) -> tuple[np.ndarray, ...]:
    return of_members(np.stack([tree.predict_proba(X) for tree in forest.estimators_], axis=1))


def _decompose(distribution: Any) -> tuple[np.ndarray, ...]:
    parts = SecondOrderWassersteinDecomposition(distribution)
    return parts.total, parts.aleatoric, parts.epistemic
