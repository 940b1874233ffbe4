"""The interface of a second-order distribution, and validation of the arrays that define one.

A second-order distribution is a distribution over probability vectors p, one for each row. The
public methods are written once, here. They cut the rows into blocks that fit the processor's cache,
and ask each block for its `_summary`: an object with the formulas of its family, which is `Members`
for an `Empirical` and `Concentrations` for a `Dirichlet`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sklearn_wuq._utils.blocks import check_memory, map_blocks
from sklearn_wuq._utils.typing import Seed

# Probabilities whose sum is this close to 1 are not renormalised, which would only cost time.
EXACT_SUM = 1e-12
# Chooses the advice for probabilities that do not sum to 1. Rounding may leave a sum this far from
# 1; beyond that, the last axis is probably not that of the classes.
ROUGH_SUM = 0.2


class Distribution(ABC):
    """Base class of second-order distributions: for each row, a distribution over probabilities.

    Build an :class:`~sklearn_wuq.Empirical` or a :class:`~sklearn_wuq.Dirichlet`, or get one from
    an estimator's `predict_distribution`. `len` gives the number of rows, and indexing selects
    rows.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
        The label of each column of probabilities.

    Examples
    --------
    >>> from sklearn_wuq import Dirichlet
    >>> distribution = Dirichlet([[3, 1], [1, 1], [2, 8]])
    >>> len(distribution)
    3
    >>> distribution[:2].mean()
    array([[0.75, 0.25],
           [0.5 , 0.5 ]])
    """

    classes: np.ndarray

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of rows."""

    @property
    @abstractmethod
    def _values_per_row(self) -> int:
        """The number of values that the formulas hold for one row, which sets a block's size."""

    @abstractmethod
    def _take(self, index: slice | np.ndarray) -> Any:
        """Return the distribution of some rows, given as a slice, positions or a mask."""

    @abstractmethod
    def _summary(self) -> Any:
        """Return these rows as `Members` or `Concentrations`, which have the formulas."""

    @abstractmethod
    def _sample(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return `size` random probability vectors for each row, as (row, draw, class)."""

    def _by_blocks(self, function: Callable[[Any], np.ndarray]) -> np.ndarray:
        """Apply `function` to the summary of each block of rows, and join the results."""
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
        """Return the median on the simplex: the probability vector q that is closest to p.

        It minimises the expected total-variation distance ``E|p - q| / 2``, and that minimum is the
        epistemic uncertainty. It lies at the same quantile level in every class. For more than two
        classes that level is usually not one half.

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
        """Return an equal-tailed credible interval for each class's probability.

        The members that :class:`UncertaintyClassifier` makes stand for a continuous distribution.
        Their interval is read off that distribution, so it reaches beyond them at high levels, and
        it is widened where necessary to hold the mean.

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

    def sample(self, size: int = 1, *, random_state: Seed = None) -> np.ndarray:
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
        """Return the total-variation distance of the mean from a baseline, whatever the spread.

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


def as_numbers(values: ArrayLike, name: str) -> np.ndarray:
    """Return the argument called `name` as a real-valued array, without a copy if it is one."""
    array = np.asarray(values)
    if array.dtype.kind == "O":
        array = array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}.")
    return array


def check_classes(classes: ArrayLike | None, n_classes: int) -> np.ndarray:
    """Return one distinct label per class: 0, 1, ... if none were given."""
    if n_classes < 2:
        raise ValueError(
            f"At least 2 classes are needed on the last axis, got {n_classes}. "
            "For the probability p of one class, pass np.stack([1 - p, p], axis=-1)."
        )
    if classes is None:
        return np.arange(n_classes)
    labels = np.array(classes)
    if labels.shape != (n_classes,) or len(set(labels.tolist())) < n_classes:
        raise ValueError(f"classes must list {n_classes} distinct labels, got {classes!r}.")
    return labels


def check_probabilities(probabilities: np.ndarray) -> bool:
    """Refuse an array (row, member, class) that does not hold probability vectors.

    Return whether some sums are far enough from 1, through rounding, to need renormalising.
    """
    # float32 output that was since cast to float64 is still only as good as float32.
    tolerance = 1e-2 if probabilities.dtype == np.float16 else 1e-5
    ones = np.ones(probabilities.shape[2])
    worst = 0.0

    def check(block: np.ndarray) -> tuple[()]:
        nonlocal worst
        error = np.inf  # For negative values and NaN.
        if block.min(initial=0) >= 0:
            sums = block.reshape(-1, len(ones)) @ ones
            error = max(sums.max(initial=1) - 1, 1 - sums.min(initial=1))
        if not error <= tolerance:
            raise ValueError(_diagnose(block, probabilities, tolerance))
        worst = max(worst, error)
        return ()

    map_blocks(check, probabilities, values_per_row=probabilities.shape[1] * len(ones))
    return worst > EXACT_SUM


def _diagnose(block: np.ndarray, whole: np.ndarray, tolerance: float) -> str:
    """Return the error message for a faulty `block` of the array `whole`, with a likely remedy."""
    finite = np.isfinite(block).all(axis=(0, 2))
    if not finite.all():
        return (
            f"The probabilities of member {finite.argmin()} contain NaN or infinity. "
            "Repair or drop that member."
        )
    if block.min() < 0 or block.max() > 1 + tolerance:
        return (
            f"Probabilities must lie between 0 and 1, but range from {block.min():g} to "
            f"{block.max():g}. If these are logits, apply scipy.special.softmax(logits, axis=-1)."
        )
    for axis, remedy in ((1, "transpose(0, 2, 1)"), (0, "transpose(1, 2, 0)")):
        if np.allclose(whole.sum(axis=axis, dtype=np.float64), 1, rtol=0, atol=tolerance):
            return (
                f"Probabilities sum to 1 along axis {axis}, not the last: the axes look swapped. "
                f"They must be (n_samples, n_members, n_classes); try .{remedy}."
            )
    sums = block.sum(axis=2, dtype=np.float64)
    worst = sums.flat[np.abs(sums - 1).argmax()]
    fault = (
        "Probabilities must sum to 1 along the last axis of (n_samples, n_members, n_classes), "
        f"but one sum is {worst:.6g}."
    )
    if abs(worst - 1) < ROUGH_SUM:
        return f"{fault} Divide them by their sums."
    return (
        f"{fault} Is the last axis of the shape {whole.shape} that of the classes? For draws of "
        "one class's probability as (chain, draw, row), take p = draws.reshape(-1, n_samples).T "
        "and pass np.stack([1 - p, p], axis=-1). Scores of each class need to be normalised."
    )


def normalize_weights(weights: ArrayLike, n_rows: int, n_members: int) -> np.ndarray:
    """Check members' weights, as (member,) or (row, member), and scale them to a sum of 1."""
    array = as_numbers(weights, "weights").astype(np.float64)
    if array.shape not in ((n_members,), (n_rows, n_members)):
        raise ValueError(
            f"weights has shape {array.shape}; give one per member, ({n_members},), "
            f"or one per row and member, ({n_rows}, {n_members})."
        )
    if not (np.isfinite(array) & (array >= 0)).all():
        raise ValueError("weights must be finite and non-negative. Use 0 to leave a member out.")
    largest = array.max(axis=-1, keepdims=True)
    if not largest.all():
        raise ValueError("weights are all zero for a row; give some member a positive weight.")
    array /= largest  # Their sum could overflow.
    array /= array.sum(axis=-1, keepdims=True)
    return array


def per_class(values: Any, name: str, n_rows: int, classes: np.ndarray) -> np.ndarray:
    """Check non-negative values for each class, and return them as (row, class).

    They may be given once or for each row. A mapping or pandas object whose keys are the classes is
    matched by label.
    """
    labels = list(values.keys()) if hasattr(values, "keys") else []
    if set(labels) == set(classes.tolist()):
        values = np.stack([values[label] for label in classes.tolist()], axis=-1)
    array = as_numbers(values, name).astype(np.float64)
    shape = (n_rows, len(classes))
    if array.shape not in (shape, shape[1:], (1, shape[1])):
        raise ValueError(
            f"{name} has shape {array.shape}; give one value per class, ({shape[1]},), "
            f"or one per row and class, {shape}."
        )
    if not (np.isfinite(array) & (array >= 0)).all():
        raise ValueError(f"{name} must be finite and non-negative; exponentiate logarithms.")
    return np.broadcast_to(array, shape)
