"""CatBoost's virtual ensembles. CatBoost itself is never imported."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import log_expit

from sklearn_wuq._fitting._outputs import probabilities
from sklearn_wuq.distributions import Empirical
from sklearn_wuq.sources._base import Options, Source, from_logits


@dataclass
class CatBoostSource(Source):
    """Truncations of one model, which are posterior draws only under posterior_sampling=True."""

    is_one_vs_all: bool

    answers_with_mean = False

    @classmethod
    def fit(cls, model: Any, options: Options) -> Self:
        # Each member needs two trees, and a model that stopped early may have few.
        wanted = None if options.is_audited else options.n_members
        n_members = wanted or min(10, (model.tree_count_ - 1) // 2)
        if model.tree_count_ <= 2 * n_members:
            raise ValueError(
                f"{n_members} virtual members need more than {2 * n_members} trees, and "
                f"the model has {model.tree_count_}. Train more iterations or lower n_members."
            )
        is_one_vs_all = model.get_all_params()["loss_function"] == "MultiClassOneVsAll"
        return cls(model, np.asarray(model.classes_), is_one_vs_all, n_members=n_members)

    @staticmethod
    def accepts(model: Any) -> bool:
        options = model.get_all_params() if hasattr(model, "virtual_ensembles_predict") else {}
        # With classes_count, the virtual ensemble leaves out classes without saying which.
        is_sampled = options.get("posterior_sampling") and not options.get("classes_count")
        return bool(is_sampled and model.tree_count_ > 4)  # Or there would be one member.

    def encode(self, X: Any) -> np.ndarray:
        logits = self.model.virtual_ensembles_predict(
            X, prediction_type="VirtEnsembles", virtual_ensembles_count=self.n_members
        )
        return log_expit(logits) if self.is_one_vs_all else np.asarray(logits, dtype=np.float64)

    def expand(self, codes: np.ndarray) -> Empirical:
        return from_logits(codes.transpose(2, 0, 1).copy(), self.classes)

    def proba(self, X: Any, codes: np.ndarray) -> np.ndarray:
        return probabilities(self.model, X)
