"""What every second-order distribution offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sklearn_wuq._fitting._blocks import check_memory, map_blocks
from sklearn_wuq.distributions._checks import per_class


class Distribution(ABC):
    """A distribution over class probabilities for each row."""

    classes: np.ndarray

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def _values_per_row(self) -> int:
        """Size of the arrays that one row needs, which sets the size of a block."""

    @abstractmethod
    def _take(self, index: slice | np.ndarray) -> Any: ...

    @abstractmethod
    def _summary(self) -> Any:
        """Return the formulas of this family, bound to these rows."""

    @abstractmethod
    def _sample(self, size: int, rng: np.random.Generator) -> np.ndarray: ...

    def _by_blocks(self, function: Callable[[Any], np.ndarray]) -> np.ndarray:
        return map_blocks(
            lambda block: [function(block._summary())], self, values_per_row=self._values_per_row
        )[0]

    def __getitem__(self, index: Any) -> Self:
        """Select rows by position, slice or mask. One row is a distribution of length 1."""
        if isinstance(index, slice):
            return self._take(index)
        rows = np.atleast_1d(index)
        if isinstance(index, tuple) or rows.ndim != 1:
            raise IndexError("A distribution is indexed by row only, as in distribution[:5].")
        return self._take(rows if rows.size else rows.astype(np.intp))

    def mean(self) -> np.ndarray:
        """Return the expected class probabilities.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Each row sums to 1.
        """
        return self._by_blocks(lambda rows: rows.mean())

    def median(self) -> np.ndarray:
        """Return the probability vector q that attains the epistemic uncertainty.

        It minimises the expected total-variation distance to the probabilities, and lies
        at the same quantile level in every class. For more than two classes that level is
        usually not one half.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Each row sums to 1.
        """
        return self._by_blocks(lambda rows: rows.median())

    def epistemic_by_class(self) -> np.ndarray:
        """Return each class's part in the epistemic uncertainty, ``E|p_k - q_k| / 2``.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Each row sums to the default measure's EU; q is :meth:`median`.
        """
        return self._by_blocks(lambda rows: rows.deviation_by_class())

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Return an equal-tailed interval for each class's probability.

        The members that :class:`UncertaintyClassifier` makes stand for a continuous distribution.
        Their interval is read off that, so it reaches beyond them at high levels, and it is
        widened where need be to hold the mean.

        Parameters
        ----------
        level : float, default=0.95
            The interval holds at least this share of the distribution.

        Returns
        -------
        lower, upper : ndarray of shape (n_samples, n_classes)
            The ends of the intervals.
        """
        if not 0 < level <= 1:
            raise ValueError(f"level must be in (0, 1], such as 0.95; got {level!r}.")
        ends = self._by_blocks(lambda rows: np.stack(rows.interval((1 - level) / 2), axis=1))
        return ends[:, 0], ends[:, 1]

    def sample(self, size: int = 1, *, random_state: Any = None) -> np.ndarray:
        """Draw probability vectors.

        Parameters
        ----------
        size : int, default=1
            Number of draws for each row.
        random_state : int, Generator, RandomState or None, default=None
            Seed of the draws.

        Returns
        -------
        ndarray of shape (n_samples, size, n_classes)
            The draws, ready for :class:`~sklearn_wuq.Empirical`.
        """
        if not isinstance(size, int | np.integer) or size < 1:
            raise ValueError(f"size must be a positive integer, got {size!r}.")
        check_memory((len(self), size, len(self.classes)))
        if isinstance(random_state, np.random.RandomState):
            random_state = random_state.randint(2**31)
        return self._sample(size, np.random.default_rng(random_state))

    def distance_from(self, baseline: "ArrayLike | Distribution") -> np.ndarray:
        """Return how far the mean has moved from a baseline, whatever the spread.

        Parameters
        ----------
        baseline : array-like of shape (n_classes,) or (n_samples, n_classes), or distribution
            Probabilities such as the base rates, or a distribution whose mean is taken.
            A distribution, mapping or pandas object with the same labels is matched by label.

        Returns
        -------
        ndarray of shape (n_samples,)
            Total-variation distance, from 0 to 1.
        """
        values: Any = baseline
        if isinstance(baseline, Distribution):
            values = baseline.mean()
            if set(baseline.classes.tolist()) == set(self.classes.tolist()):
                values = dict(zip(baseline.classes.tolist(), values.T, strict=True))
        point = per_class(values, "baseline", len(self), self.classes)
        if not np.allclose(point.sum(axis=1), 1, rtol=0, atol=1e-3):
            raise ValueError("baseline must sum to 1 over the classes. Divide counts by their sum.")
        return np.abs(self.mean() - point).sum(axis=1) / 2
