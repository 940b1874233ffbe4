"""Gaussian process classifiers."""

from typing import Any

import numpy as np
from scipy.special import log_expit, ndtri
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.utils.validation import validate_data

from sklearn_wuq.distributions import Empirical
from sklearn_wuq.distributions._draws import sobol
from sklearn_wuq.sources._base import Options, Source, from_logits

DEFAULT_DRAWS = 256


class GaussianProcessSource(Source):
    """Quantiles of each latent function's normal posterior; one function per class beyond two."""

    keeps_likeliest, is_drawn = False, True

    def __init__(self, model: Any, options: Options) -> None:
        super().__init__(model, options)
        if len(self.classes) > 2 and model.multi_class == "one_vs_one":
            raise ValueError("one_vs_one gives no probabilities; set multi_class='one_vs_rest'.")
        self.n_members = options.n_members or DEFAULT_DRAWS
        self.latents = getattr(model.base_estimator_, "estimators_", [model.base_estimator_])
        shape = (self.n_members, len(self.latents))
        # Ranking Sobol points pairs the functions evenly and gives each the same exact grid.
        ranks = sobol(*shape, options.rng.randint(2**31)).argsort(axis=0).argsort(axis=0)
        quantiles = ndtri((ranks.T + 0.5) / self.n_members)
        self.quantiles = quantiles / quantiles.std()

    @staticmethod
    def accepts(model: Any) -> bool:
        return isinstance(model, GaussianProcessClassifier)

    @property
    def code_size(self) -> int:
        return max(len(self.latents[0].X_train_), 2 * len(self.latents))

    def encode(self, X: Any) -> np.ndarray:
        vectors = self.model.kernel is None or self.model.kernel.requires_vector_input
        dtype = "numeric" if vectors else None
        X = validate_data(self.model, X, reset=False, ensure_2d=vectors, dtype=dtype)
        return np.array([latent.latent_mean_and_variance(X) for latent in self.latents]).T

    def expand(self, codes: np.ndarray) -> Empirical:
        mean, variance = codes.transpose(1, 2, 0)[..., None]
        latent = mean + np.sqrt(np.maximum(variance, 0)) * self.quantiles[:, None]
        # One-vs-rest divides the sigmoids by their sum.
        return from_logits(latent if len(latent) == 1 else log_expit(latent), self.classes)
