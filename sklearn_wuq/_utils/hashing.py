"""64-bit hashes of rows that depend on their values alone, and not on the container or dtype.

They recognise repeated rows and a model's training rows without keeping the rows themselves. The
hash of a row x is multilinear in the hashes h of its cells, modulo 2**64:

    mix(start + sum_j weight_j * h(x_j))

The odd weights come from the SplitMix64 generator, which `start` seeds, and `mix` is its output
function. Since h(0) = 0, a sparse row has the same hash as its dense form. The hash is not
cryptographic.

Stored models hold these hashes and break ties with them, so the arithmetic here must never change.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_wuq._utils.containers import (
    SMALL_FRAME_ROWS,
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

# The number of cells that are hashed at once: 256 KiB, which stays in the processor's cache.
_BLOCK_CELLS = 2**15
# The one bit pattern that stands for every NaN.
_NAN_BITS = np.uint64(0x7FF8000000000000)
# The constants of the SplitMix64 generator (Steele, Lea and Flood, 2014; Vigna's variant).
_INCREMENT, _FIRST_MULTIPLIER, _SECOND_MULTIPLIER = np.array(
    [0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], dtype=np.uint64
)


def hash_rows(X: Table, seed: int, *, names: Sequence[Any] | None = None) -> np.ndarray:
    """Return a uint64 hash of each row, which is the same in any container and dtype.

    Columns count by position. With `names`, a frame that has all those columns is read in their
    order, and its other columns are ignored. Numbers below 2**24 count as their float32 form, in
    which whole numbers are exact. Larger ones, such as timestamps and identifiers, are never
    rounded.
    """
    table = as_table(X)
    if isinstance(table, np.ndarray) and table.ndim == 1:
        table = table[:, None]

    # Choose the columns to read, and their order.
    order = np.arange(np.prod(table.shape[1:], dtype=np.intp))
    own_names = None if names is None else column_names(X)
    if names is not None and own_names is not None and own_names != list(names):
        position_of = {name: position for position, name in enumerate(own_names)}
        if all(name in position_of for name in names):
            order = np.array([position_of[name] for name in names], dtype=np.intp)

    # Draw a weight for each column. An odd one loses no bits in a product modulo 2**64.
    start = _mix(np.array([int(seed) % 2**64], dtype=np.uint64) + _INCREMENT)
    states = start + np.arange(1, len(order) + 1, dtype=np.uint64) * _INCREMENT
    weights = _mix(states) | np.uint64(1)

    # Add up each row's terms. A zero adds nothing, so a sparse matrix needs only its stored cells.
    sums = np.zeros(table.shape[0], dtype=np.uint64)
    if sparse.issparse(table):
        for rows in _row_blocks(table.shape[0], table.nnz // (8 * table.shape[0] + 1)):
            block = table[rows]
            block.sum_duplicates()
            terms = hash_cells(block.data) * weights[block.indices]
            sums[rows] = np.diff(np.r_[np.uint64(0), terms.cumsum()][block.indptr])
    elif (array := _as_array(table, order)) is not None:
        for rows in _row_blocks(len(array), len(order)):
            cells = hash_cells(array[rows].ravel())
            sums[rows] = cells.reshape(len(sums[rows]), -1) @ weights
    else:
        for position, weight in zip(order.tolist(), weights, strict=True):
            sums += hash_cells(column_at(table, position)) * weight
    return _mix(sums + start)


def hash_cells(cells: np.ndarray) -> np.ndarray:
    """Return a uint64 hash of each cell of a flat array. Zero gets 0, and all missing cells agree.

    It is the hash of the cell as a float, plus a hash of whatever a float cannot hold of it.
    """
    position: Any = slice(None)
    if not is_plain(cells):
        cells, position = factorize(cells)
    numbers = to_numbers(cells)
    hashes = _hash_numbers(numbers)
    if cells.dtype.kind not in "bfmM" and (has_remainder := ~(np.abs(numbers) < 2**53)).any():
        hashes[has_remainder] += _hash_remainders(cells[has_remainder])
    return hashes[position]


def find_rows(
    known: np.ndarray, X: Table, names: Sequence[Any] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Look up the rows of `X` among the sorted hashes `known`, which were made with the seed 0.

    Return a mask of the rows that were found, and for each of those its position in `known`.
    `names` is as in `hash_rows`.
    """
    hashes = hash_rows(X, 0, names=names)
    places = known[:-1].searchsorted(hashes)
    is_known = known[places] == hashes
    return is_known, places[is_known]


def tally_hashes(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sorted distinct hashes, the position of each one's first row, and their counts.

    The counts are divided by their greatest common divisor, so a table that is repeated as a whole
    has the same counts as one copy of it.
    """
    distinct, first, counts = np.unique(hashes, return_index=True, return_counts=True)
    return distinct, first, (counts // np.gcd.reduce(counts)).astype(np.uint32)


def _row_blocks(n_rows: int, width: int) -> Iterator[slice]:
    """Return slices that cut rows of `width` cells into blocks that fit in the cache."""
    size = max(1, _BLOCK_CELLS // max(1, width))
    return (slice(start, start + size) for start in range(0, n_rows, size))


def _as_array(table: Table, order: np.ndarray) -> np.ndarray | None:
    """Return the cells as one array, or None if reading each column is quicker or more exact.

    The columns of a frame are put in the given `order`.
    """
    if isinstance(table, np.ndarray):
        is_mixed = table.dtype == object and table.ndim == 2
        return None if is_mixed and len(table) > SMALL_FRAME_ROWS else table
    kinds = dtype_kinds(table)
    if kinds == {"number"} and len(table) <= _BLOCK_CELLS // 8:
        with suppress(TypeError, ValueError):  # pandas' NA
            array = np.asarray(table.to_native(), dtype=np.float64)[:, order]
            if not (np.abs(array) >= 2**53).any():
                return array
    return (
        to_objects(table)[:, order]
        if len(table) <= SMALL_FRAME_ROWS and "time" not in kinds
        else None
    )


def _hash_numbers(numbers: np.ndarray) -> np.ndarray:
    """Hash the bits of floats, rounded to float32 below 2**24. Zero gets the hash 0."""
    with np.errstate(over="ignore"):
        numbers = np.where(np.abs(numbers) < 2**24, numbers.astype(np.float32), numbers)
    bits = (numbers + 0.0).view(np.uint64)  # Adding zero turns -0.0 into 0.0.
    bits[np.isnan(numbers)] = _NAN_BITS
    bits ^= bits >> np.uint64(32)
    bits *= _FIRST_MULTIPLIER
    bits ^= bits >> np.uint64(32)
    return bits


def _hash_remainders(cells: np.ndarray) -> np.ndarray:
    """Return `_hash_remainder` of each cell. An array of integers needs no loop for that."""
    if cells.dtype.kind not in "iu":
        return map_cells(_hash_remainder, cells, np.uint64)
    # This is each integer less its nearest float. That float is taken in two halves, since it may
    # have been rounded up beyond the range of the dtype.
    halves = (cells / 2).astype(cells.dtype)
    return np.asarray(cells - halves - halves).astype(np.uint64)


def _hash_remainder(cell: Any) -> int:
    """Hash what a float cannot hold of a cell: text, a collection, or an integer's last digits.

    The result is 0 if the cell is missing or is a number that a float holds in full. Text and
    collections are hashed with BLAKE2b; the order within a set or a dict does not matter.
    """
    if isinstance(cell, COLLECTIONS):
        if isinstance(cell, Mapping):
            parts = sorted(f"{to_text(key)}={_item_text(value)}" for key, value in cell.items())
        else:
            parts = [_item_text(part) for part in cell]
        text = repr(sorted(parts) if isinstance(cell, set | frozenset) else parts)
    elif not (text := to_text(cell)):
        return 0
    elif not np.isnan(number := to_number(cell)):
        is_whole = text.lstrip("-").isdigit() and np.isfinite(number)
        return (int(text) - int(number)) % 2**64 if is_whole else 0
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def _item_text(part: Any) -> str:
    """Return the text that stands for one item of a collection, which may be a collection too."""
    return str(_hash_remainder(part)) if isinstance(part, COLLECTIONS) else to_text(part)


def _mix(values: np.ndarray) -> np.ndarray:
    """Scramble uint64 values with the output function of SplitMix64, which is a bijection."""
    values = (values ^ (values >> np.uint64(30))) * _FIRST_MULTIPLIER
    values = (values ^ (values >> np.uint64(27))) * _SECOND_MULTIPLIER
    return np.asarray(values ^ (values >> np.uint64(31)))
