"""Running a function on blocks of rows to bound its memory, and running fits in parallel.

This is the one place that cuts rows into blocks. Two sizes are in use: a *batch* is large enough to
hide the fixed cost of calling a model, and a *block* in the narrow sense is small enough to stay in
the processor's cache. Both are counted in values, so wider rows make for fewer rows.
"""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from sklearn import get_config
from sklearn.utils.parallel import Parallel, delayed

from sklearn_wuq._utils.containers import count_rows, take_rows

T = TypeVar("T")

# The number of values in a block: 512 KiB of float64, which NumPy can pass over several times
# without leaving the processor's cache.
CACHE_VALUES = 2**16
# The number of values handed to a model in one call: 16 MiB of float64, which is enough to hide the
# fixed cost of the call.
BATCH_VALUES = 2**21


def map_blocks(
    function: Callable[[Any], Sequence[np.ndarray]],
    rows: Any,
    *,
    values_per_row: int,
    block_values: int = CACHE_VALUES,
    n_jobs: int | None = 1,
    progress: str | None = None,
) -> Sequence[np.ndarray]:
    """Apply `function` to blocks of `rows`, and concatenate each of the arrays that it returns.

    `function` must return a sequence of arrays, each with one entry for each row on its first axis.
    A block has `block_values // values_per_row` rows, or fewer if scikit-learn's `working_memory`
    is smaller. Blocks run in threads unless `n_jobs` is 1. `progress` is the label of a progress
    bar.

    Where the blocks are cut does not depend on `n_jobs`, so neither does the result.
    """
    n_rows = count_rows(rows)
    budget = min(block_values, int(get_config()["working_memory"] * 2**20) // 8)
    block_rows = max(1, budget // max(1, values_per_row))
    if n_rows <= block_rows:
        return function(rows)
    if sparse.issparse(rows):
        rows = rows.tocsr()

    def run(start: int) -> Sequence[np.ndarray]:
        return function(take_rows(rows, slice(start, start + block_rows)))

    starts = range(0, n_rows, block_rows)
    blocks: Iterable[Sequence[np.ndarray]] = map(run, starts)
    if n_jobs != 1:
        pool = Parallel(n_jobs=n_jobs, require="sharedmem", return_as="generator")
        blocks = pool(delayed(run)(start) for start in starts)

    joined: list[np.ndarray] = []
    for index, parts in enumerate(with_progress(blocks, len(starts), progress)):
        # The first block shows the shapes and dtypes of the results, which are then allocated.
        for part in parts[len(joined) :]:
            shape = (n_rows, *part.shape[1:])
            check_memory(shape, part.dtype)
            joined.append(np.empty(shape, part.dtype))
        for whole, part in zip(joined, parts, strict=True):
            whole[index * block_rows : (index + 1) * block_rows] = part
    return joined


def map_fits(
    function: Callable[..., T],
    jobs: Iterable[tuple[Any, ...]],
    n_fits: int,
    n_jobs: int | None,
    progress: str | None,
) -> list[T]:
    """Call `function` on each of `n_fits` tuples of arguments, and return the results in order.

    The calls run on joblib's backend. Their warnings are silenced: the jobs refit a model whose
    first fit has already shown them.
    """
    # Not every joblib backend can stream results, so ask only when there is a bar to feed.
    pool = Parallel(n_jobs=n_jobs, return_as="generator" if progress else "list")
    with warnings.catch_warnings(action="ignore"):
        return list(with_progress(pool(delayed(function)(*job) for job in jobs), n_fits, progress))


def bisect_failures(
    attempt: Callable[[np.ndarray], T | None], rows: np.ndarray
) -> Iterator[tuple[np.ndarray, T | None]]:
    """Isolate by bisection the rows on which `attempt` fails, which it shows by returning None.

    Yield pairs of some of the `rows` and their result. A part that fails is halved and tried again,
    so a result of None comes only with a single row.
    """
    pending = [rows]
    while pending:
        part = pending.pop()
        result = attempt(part)
        if result is None and len(part) > 1:
            pending += np.array_split(part, 2)
        else:
            yield part, result


def with_progress(items: Iterable[T], total: int, label: str | None) -> Iterable[T]:
    """Show a progress bar while `items` are consumed, unless `label` is None."""
    if label is None:
        return items
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError(
            "Progress bars need tqdm: install it (the 'progress' extra), or set verbose=0."
        ) from error
    return tqdm(items, total=total, desc=label)


def check_memory(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> None:
    """Raise a `MemoryError` if an array of this shape would exceed the machine's physical memory.

    Unix would grant such a request and kill the process later. Windows refuses it by itself.
    """
    needed = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
    if os.name == "posix" and needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise MemoryError(
            f"An array of shape {shape} needs {needed / 1e9:,.0f} GB, more memory than this "
            "machine has. Ask for fewer rows at a time or fewer members; predict_uncertainty "
            "takes any number of rows."
        )
