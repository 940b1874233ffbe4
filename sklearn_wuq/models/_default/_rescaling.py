"""Moving numbers into the range where scikit-learn's trees can tell them apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

# Trees work in float32, which has 24 bits. A column whose centre is this many spreads from zero
# would lose 4 of them; timestamps within one hour lose 20.
FAR = 16
# Trees take values less than 1e-7 apart for equal, and float32 ends at 3e38.
SMALL, LARGE = 2.0**-4, 2.0**80
N_SAMPLED = 1000
# With fewer steps of float64 than this between a column's quartiles, rounding may hide its signal.
FEWEST_STEPS = 2**12


@dataclass
class Rescaling:
    """A shift and a factor for the columns that need them. Splits depend on neither.

    Sparse trees take no NaN, so after a fit on sparse rows it becomes a value below all others.
    """

    offsets: np.ndarray
    factors: np.ndarray
    limit: float
    fills: np.ndarray | None

    def apply(self, values: Any) -> Any:
        """Return finite values or NaN as float32, clipping those that are far too large."""
        values = _shift(values, self.offsets)
        if sparse.issparse(values) and self.fills is None and np.isnan(values.data).any():
            values = values.toarray()  # The trees know where NaN goes, but only in dense rows.
        cells, columns = (values.data, values.indices) if sparse.issparse(values) else (values, ...)
        with np.errstate(over="ignore"):
            if (self.factors != 1).any():
                cells = cells * self.factors[columns]
            cells = cells.astype(np.float32).clip(-self.limit, self.limit)
        cells = cells.astype(np.float32, copy=False)
        if self.fills is not None:
            np.copyto(cells, self.fills[columns], where=np.isnan(cells))
        if not sparse.issparse(values):
            return cells
        # Trees take 32-bit indices only.
        indices, starts = values.indices.astype(np.int32), values.indptr.astype(np.int32)
        return type(values)((cells, indices, starts), shape=values.shape)


def fit_rescaling(values: Any) -> Rescaling:
    """Centre the columns that are far from zero, and scale the very small and the very large."""
    offsets, filled = np.zeros(values.shape[1]), np.arange(values.shape[1])
    sample = values[:: -(-values.shape[0] // N_SAMPLED)]
    if sparse.issparse(values):  # Shifting the other columns would fill them in.
        filled = np.flatnonzero(np.bincount(sample.indices) > sample.shape[0] / 2)
        sample = sample[:, filled].toarray()
    offsets[filled] = _far_centres(sample)
    largest = _largest(_shift(values, offsets))
    is_fine = (largest == 0) | ((largest >= SMALL) & (largest <= LARGE))
    factors = np.ldexp(1.0, np.where(is_fine, 0, -np.frexp(largest)[1].clip(-1000, 1000)))
    fills = -4 * largest * factors - 1 if sparse.issparse(values) else None
    return Rescaling(offsets, factors, LARGE * 2**10, fills)


def _shift(values: Any, offsets: np.ndarray) -> Any:
    if not offsets.any():
        return values
    if not sparse.issparse(values):
        return values - offsets
    return values - type(values)(np.ones((values.shape[0], 1))) @ type(values)(offsets[None])


def find_origins(values: Any, is_time: np.ndarray) -> list[tuple[int, int]]:
    """Return the place and the centre of each column of integers or times that float64 blurs."""
    if sparse.issparse(values):
        return []
    centres = _far_centres(values[:: -(-len(values) // N_SAMPLED)], 2**52 / FEWEST_STEPS)
    places = np.flatnonzero(np.abs(centres) >= np.where(is_time, 1, 2.0**53))
    return [(place, int(centres[place])) for place in places.tolist()]


def _far_centres(sample: np.ndarray, far: float = FAR) -> np.ndarray:
    """Return each column's median if that is far from zero for its spread, or else 0."""
    ordered = np.sort(sample.astype(np.float64), axis=0)
    last = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=0) - 1, 0)
    low, middle, high = np.take_along_axis(ordered, last * np.c_[[1, 2, 3]] // 4, axis=0)
    return np.where(np.abs(middle) / far > high - low, middle, 0)


def _largest(values: Any) -> np.ndarray:
    """Return each column's largest absolute value, leaving out NaN."""
    largest = np.zeros(values.shape[1])
    if sparse.issparse(values):
        np.fmax.at(largest, values.indices, np.abs(values.data.astype(np.float64)))
        return largest
    low, high = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
    return np.asarray(np.fmax(largest, np.fmax(-low.astype(np.float64), high)))
