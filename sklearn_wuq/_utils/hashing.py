"""Hashes of rows that depend on their values alone.

Stored models hold these hashes and break ties with them, so the arithmetic here must never change.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_wuq._utils.containers import (
    FEW_ROWS,
    as_table,
    column_at,
    column_names,
    dtype_kinds,
    to_objects,
)
from sklearn_wuq._utils.typing import Table
from sklearn_wuq._utils.values import (
    COLLECTIONS,
    factorize,
    is_plain,
    map_cells,
    to_number,
    to_numbers,
    to_text,
)

# A block of this many cells stays in the processor's cache.
_BLOCK = 2**15
_NAN = np.uint64(0x7FF8000000000000)
# The constants of the SplitMix64 generator (Steele, Lea and Flood, 2014; Vigna's variant).
_STEP, _FIRST, _SECOND = np.array(
    [0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], dtype=np.uint64
)


def hash_rows(X: Table, seed: int, *, names: Sequence[Any] | None = None) -> np.ndarray:
    """Return a uint64 for each row, the same in any container and dtype.

    Columns count by position. With `names`, a frame that has all those columns is read in their
    order. Numbers below 2**24 count as their float32 form, in which whole numbers are exact;
    larger ones, such as timestamps and identifiers, are never rounded.
    """
    table = as_table(X)
    if isinstance(table, np.ndarray) and table.ndim == 1:
        table = table[:, None]
    order = np.arange(np.prod(table.shape[1:], dtype=np.intp))
    if names is not None and (own := column_names(X)) is not None and own != list(names):
        found = {name: position for position, name in enumerate(own)}
        if all(name in found for name in names):
            order = np.array([found[name] for name in names], dtype=np.intp)
    start = _mix(np.array([int(seed) % 2**64], dtype=np.uint64) + _STEP)
    weights = _mix(start + np.arange(1, len(order) + 1, dtype=np.uint64) * _STEP) | np.uint64(1)
    # A zero adds nothing to its row's sum, so a sparse row matches its dense form.
    sums = np.zeros(table.shape[0], dtype=np.uint64)
    if sparse.issparse(table):
        for rows in _blocks(table.shape[0], table.nnz // (8 * table.shape[0] + 1)):
            block = table[rows]
            block.sum_duplicates()
            terms = hash_cells(block.data) * weights[block.indices]
            sums[rows] = np.diff(np.r_[np.uint64(0), terms.cumsum()][block.indptr])
    elif (array := _as_array(table, order)) is not None:
        for rows in _blocks(len(array), len(order)):
            cells = hash_cells(array[rows].ravel())
            sums[rows] = cells.reshape(len(sums[rows]), -1) @ weights
    else:
        for position, weight in zip(order.tolist(), weights, strict=True):
            sums += hash_cells(column_at(table, position)) * weight
    return _mix(sums + start)


def hash_cells(cells: np.ndarray) -> np.ndarray:
    """Return a uint64 for each cell of a flat array: 0 for zero, and one value for all missing."""
    position: Any = slice(None)
    if not is_plain(cells):
        cells, position = factorize(cells)
    numbers = to_numbers(cells)
    hashes = _hash_numbers(numbers)
    if cells.dtype.kind not in "bfmM" and (others := ~(np.abs(numbers) < 2**53)).any():
        hashes[others] += _hash_rests(cells[others])
    return hashes[position]


def find_rows(
    known: np.ndarray, X: Table, names: Sequence[Any] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Tell which rows of `X` have one of these sorted hashes, and where those are among them."""
    hashes = hash_rows(X, 0, names=names)
    places = known[:-1].searchsorted(hashes)
    is_known = known[places] == hashes
    return is_known, places[is_known]


def tally_hashes(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct hashes, where each first is, and their counts without any tiling."""
    distinct, first, counts = np.unique(hashes, return_index=True, return_counts=True)
    return distinct, first, (counts // np.gcd.reduce(counts)).astype(np.uint32)


def _blocks(n_rows: int, width: int) -> Iterator[slice]:
    size = max(1, _BLOCK // max(1, width))
    return (slice(start, start + size) for start in range(0, n_rows, size))


def _as_array(table: Table, order: np.ndarray) -> np.ndarray | None:
    """Return the cells as one array, unless reading each column is quicker or more exact."""
    if isinstance(table, np.ndarray):
        is_mixed = table.dtype == object and table.ndim == 2
        return None if is_mixed and len(table) > FEW_ROWS else table
    kinds = dtype_kinds(table)
    if kinds == {"number"} and len(table) <= _BLOCK // 8:
        with suppress(TypeError, ValueError):  # pandas' NA
            array = np.asarray(table.to_native(), dtype=np.float64)[:, order]
            if not (np.abs(array) >= 2**53).any():
                return array
    return to_objects(table)[:, order] if len(table) <= FEW_ROWS and "time" not in kinds else None


def _hash_numbers(numbers: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        numbers = np.where(np.abs(numbers) < 2**24, numbers.astype(np.float32), numbers)
    bits = (numbers + 0.0).view(np.uint64)  # Adding zero turns -0.0 into 0.0.
    bits[np.isnan(numbers)] = _NAN
    bits ^= bits >> np.uint64(32)
    bits *= _FIRST
    bits ^= bits >> np.uint64(32)
    return bits


def _hash_rests(cells: np.ndarray) -> np.ndarray:
    """Return each cell's `_hash_rest`. An array of integers, such as identifiers, needs no loop."""
    if cells.dtype.kind not in "iu":
        return map_cells(_hash_rest, cells, np.uint64)
    halves = (cells / 2).astype(cells.dtype)  # The whole may be rounded up beyond the dtype.
    return np.asarray(cells - halves - halves).astype(np.uint64)


def _hash_rest(cell: Any) -> int:
    """Hash what a float cannot hold: text, a collection, or the last digits of an integer."""
    if isinstance(cell, COLLECTIONS):
        if isinstance(cell, Mapping):
            parts = sorted(f"{to_text(key)}={_hash_part(value)}" for key, value in cell.items())
        else:
            parts = [_hash_part(part) for part in cell]
        text = repr(sorted(parts) if isinstance(cell, set | frozenset) else parts)
    elif not (text := to_text(cell)):
        return 0
    elif not np.isnan(number := to_number(cell)):
        is_whole = text.lstrip("-").isdigit() and np.isfinite(number)
        return (int(text) - int(number)) % 2**64 if is_whole else 0
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def _hash_part(part: Any) -> str:
    return str(_hash_rest(part)) if isinstance(part, COLLECTIONS) else to_text(part)


def _mix(values: np.ndarray) -> np.ndarray:
    values = (values ^ (values >> np.uint64(30))) * _FIRST
    values = (values ^ (values >> np.uint64(27))) * _SECOND
    return np.asarray(values ^ (values >> np.uint64(31)))
