"""What a source may use while it is being built."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.pipeline import make_pipeline

from sklearn_wuq._nesting import transform, unfitted_copy
from sklearn_wuq._tables import fingerprints


class RowsNeededError(ValueError):
    """A frozen model was given no rows, and an option needs some."""


@dataclass
class Training:
    """The options and rows given to `fit`. Nothing here is kept in the fitted model."""

    n_members: int | None
    smoothing: str | float | None
    rng: np.random.RandomState
    frozen: bool
    front: list[Any]
    X: Any
    y: np.ndarray | None
    weights: np.ndarray

    @cached_property
    def features(self) -> Any:
        """The rows as the last step sees them when it predicts."""
        if self.X is None:
            raise RowsNeededError(
                "smoothing='auto' and novelty are tuned on rows. Call fit(X, y) with held-out or "
                "training rows, or set novelty=None and smoothing to a number or None."
            )
        return transform(self.front, self.X)

    def features_for_fitting(self) -> Any:
        """Return the rows as a last step should see them while it learns.

        A cross-fitted step such as TargetEncoder writes each training row's own label into
        its `transform`, so it has to go through `fit_transform` again.
        """
        names = [name for step in self.front for name in step.get_params()]
        if not any(name.split("__")[-1] == "cv" for name in names):
            return self.features
        return make_pipeline(*map(unfitted_copy, self.front)).fit_transform(self.X, self.y)

    def class_indices(self, classes: np.ndarray) -> np.ndarray:
        """Return the labels as positions in `classes`."""
        labels, inverse = np.unique(np.asarray(self.y), return_inverse=True)
        place = {label: index for index, label in enumerate(classes.tolist())}
        if unknown := [label for label in labels.tolist() if label not in place]:
            raise ValueError(
                f"y holds the labels {unknown}, but the frozen model knows only {list(place)}. "
                "Spell the labels as it was trained on them, or leave those rows out."
            )
        return np.array([place[label] for label in labels.tolist()])[inverse]

    @cached_property
    def originals(self) -> np.ndarray:
        """Positions of the rows without their copies, if the data was oversampled; else of all.

        A copy of a training row is no test of a model. Rows that repeat because features are
        discrete do not count as copies: their labels disagree, or there are few distinct ones.
        """
        y = np.asarray(self.y)
        _, first, twin = np.unique(fingerprints(self.X), return_index=True, return_inverse=True)
        n_copies = len(y) - len(first)
        n_conflicts = np.count_nonzero(y != y[first][twin])
        if len(first) >= 50 and n_copies > 0.2 * len(y) and n_conflicts < 0.01 * n_copies:
            return np.sort(first)
        return np.arange(len(y))
