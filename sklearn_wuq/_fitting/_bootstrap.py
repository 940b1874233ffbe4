"""Fitting copies of a model on resampled rows."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metadata_routing import MetadataRouter

from sklearn_wuq._fitting._blocks import map_fits
from sklearn_wuq._fitting._cloning import seed, unfitted_copy
from sklearn_wuq._fitting._nesting import parts
from sklearn_wuq._fitting._routing import router_to, row_weights
from sklearn_wuq._fitting._splitting import Sample, fitted_classes

# Every resample keeps this many rows of a rare class: enough for a five-fold split inside it.
ROWS_PER_CLASS = 5


class Bootstrap(ClassifierMixin, BaseEstimator):
    """Stands in for a pipeline's last step. Unlike bagging, it passes frames and text on."""

    def __init__(
        self, estimator: Any, n_members: int, n_jobs: int | None, random_state: int, verbose: int
    ) -> None:
        self.estimator = estimator
        self.n_members = n_members
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: np.ndarray, **params: Any) -> Self:
        rng, y = np.random.RandomState(self.random_state), np.asarray(y)
        sample = Sample(X, y, row_weights(len(y), params), None, rng, params)
        jobs = (
            (seed(unfitted_copy(self.estimator), rng, replace=True), rows)
            for rows in self.resamples(y, sample.weights)
        )
        label = "Fitting members" if self.verbose else None
        self.estimators_ = map_fits(sample.fit, jobs, self.n_members, self.n_jobs, label)
        self.classes_ = fitted_classes(self.estimators_[0], y)
        return self

    def resamples(self, y: np.ndarray, weights: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each member's rows: a draw with replacement, with rare classes topped up.

        Stratifying would keep the classes too, but would hide the doubt about their frequencies.
        A model that splits its rows would find copies of a row on both sides, so it gets half of
        the rows without replacement, which varies its fit as much.
        """
        rng, pool = np.random.default_rng(self.random_state), np.flatnonzero(weights)
        _, labels, sizes = np.unique(y, return_inverse=True, return_counts=True)
        in_halves = any(map(_splits_its_rows, parts(self.estimator)))
        for _ in range(self.n_members):
            drawn = [rng.permutation(pool)[::2] if in_halves else rng.choice(pool, len(pool))]
            found = np.bincount(labels[drawn[0]], minlength=len(sizes))
            short = np.minimum(sizes, ROWS_PER_CLASS) - found
            for label in np.flatnonzero(short > 0):
                others = np.setdiff1d(np.flatnonzero(labels == label), drawn[0])
                drawn.append(rng.choice(others, short[label], replace=False))
            yield np.concatenate(drawn)

    def get_metadata_routing(self) -> MetadataRouter:
        return router_to(self, self.estimator)


def _splits_its_rows(model: Any) -> bool:
    options = vars(model)
    return "cv" in options or any(
        options.get(name) in (True, "auto") for name in ("early_stopping", "probability")
    )
