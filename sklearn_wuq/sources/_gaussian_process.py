"""Gaussian process classifiers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit, log_expit, ndtri
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.utils.validation import validate_data

from sklearn_wuq.distributions import Empirical
from sklearn_wuq.distributions._draws import sobol
from sklearn_wuq.sources._base import AUDITED_DRAWS, Options, Source, from_logits

DEFAULT_DRAWS, N_NODES = 256, 64


@dataclass
class GaussianProcessSource(Source):
    """Quantiles of each latent function's normal posterior; one function per class beyond two."""

    #: Shape (latent function, member).
    quantiles: np.ndarray

    answers_with_mean = False

    @classmethod
    def fit(cls, model: Any, options: Options) -> "GaussianProcessSource":
        if len(model.classes_) > 2 and model.multi_class == "one_vs_one":
            raise ValueError("one_vs_one gives no probabilities; set multi_class='one_vs_rest'.")
        n_members = AUDITED_DRAWS if options.is_audited else options.n_members or DEFAULT_DRAWS
        # Ranking Sobol points pairs the functions evenly and gives each the same exact grid.
        points = sobol(n_members, len(_latents(model)), options.rng.randint(2**31))
        quantiles = ndtri((points.argsort(axis=0).argsort(axis=0).T + 0.5) / n_members)
        family = AuditedProcessSource if options.is_audited else cls
        return family(model, model.classes_, quantiles / quantiles.std(), n_members=n_members)

    @staticmethod
    def accepts(model: Any) -> bool:
        return isinstance(model, GaussianProcessClassifier)

    @staticmethod
    def working_size(model: Any) -> int:
        return len(_latents(model)[0].X_train_)  # A kernel value for each training row.

    @property
    def code_size(self) -> int:
        return 2 * len(self.quantiles)

    def encode(self, X: Any) -> np.ndarray:
        vectors = self.model.kernel is None or self.model.kernel.requires_vector_input
        dtype = "numeric" if vectors else None
        X = validate_data(self.model, X, reset=False, ensure_2d=vectors, dtype=dtype)
        return np.array([latent.latent_mean_and_variance(X) for latent in _latents(self.model)]).T

    def expand(self, codes: np.ndarray) -> Empirical:
        mean, variance = codes.transpose(1, 2, 0)[..., None]
        latent = mean + np.sqrt(np.maximum(variance, 0)) * self.quantiles[:, None]
        # One-vs-rest divides the sigmoids by their sum.
        return from_logits(latent if len(latent) == 1 else log_expit(latent), self.classes)


class AuditedProcessSource(GaussianProcessSource):
    """An audit reads few draws, so the probabilities are computed without them."""

    def proba(self, X: Any, codes: np.ndarray) -> np.ndarray:
        """Average each sigmoid by Gauss-Hermite quadrature, and divide them by their sum."""
        nodes, weights = hermegauss(N_NODES)
        mean, variance = codes.transpose(1, 0, 2)[..., None]
        each = expit(mean + np.sqrt(np.maximum(variance, 0)) * nodes) @ (weights / weights.sum())
        each = np.c_[1 - each, each].clip(0) if each.shape[1] == 1 else each + 1e-300
        return np.asarray(each / each.sum(axis=1, keepdims=True))


def _latents(model: Any) -> list[Any]:
    return getattr(model.base_estimator_, "estimators_", [model.base_estimator_])
