"""The one place that cuts rows into blocks and runs them, in parallel if asked."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.utils.parallel import Parallel, delayed

from sklearn_wuq._utils.containers import count_rows, take_rows

T = TypeVar("T")

# Values that NumPy can pass over several times without leaving the processor's cache.
CACHE_VALUES = 2**16
# Values handed to a model in one call: enough to hide the fixed cost of the call.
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
    """Apply `function` to blocks of `rows`, and join the arrays that it returns.

    Where the blocks are cut does not depend on `n_jobs`, so neither does the result.
    """
    n_rows = count_rows(rows)
    budget = min(block_values, int(get_config()["working_memory"] * 2**20) // 8)
    size = max(1, budget // max(1, values_per_row))
    if n_rows <= size:
        return function(rows)
    if sparse.issparse(rows):
        rows = rows.tocsr()

    def run(start: int) -> Sequence[np.ndarray]:
        return function(take_rows(rows, slice(start, start + size)))

    starts = range(0, n_rows, size)
    blocks: Iterable[Sequence[np.ndarray]] = map(run, starts)
    if n_jobs != 1:
        pool = Parallel(n_jobs=n_jobs, require="sharedmem", return_as="generator")
        blocks = pool(delayed(run)(start) for start in starts)

    joined: list[np.ndarray] = []
    for index, parts in enumerate(with_progress(blocks, len(starts), progress)):
        for part in parts[len(joined) :]:
            check_memory(shape := (n_rows, *part.shape[1:]), part.dtype)
            joined.append(np.empty(shape, part.dtype))
        for whole, part in zip(joined, parts, strict=True):
            whole[index * size : (index + 1) * size] = part
    return joined


def bisect_failures(
    attempt: Callable[[np.ndarray], T | None], rows: np.ndarray
) -> Iterator[tuple[np.ndarray, T | None]]:
    """Halve the rows until `attempt` gives a result for each part, or None for a single row."""
    pending = [rows]
    while pending:
        result = attempt(part := pending.pop())
        if result is None and len(part) > 1:
            pending += np.array_split(part, 2)
        else:
            yield part, result


def map_fits(
    function: Callable[..., T],
    jobs: Iterable[tuple[Any, ...]],
    n_fits: int,
    n_jobs: int | None,
    progress: str | None,
) -> list[T]:
    """Call `function` with each job's arguments, on joblib's backend and in the jobs' order.

    The jobs refit a model that has had its say, so its warnings are not repeated.
    """
    # Not every joblib backend can stream results, so ask only when there is a bar to feed.
    pool = Parallel(n_jobs=n_jobs, return_as="generator" if progress else "list")
    with warnings.catch_warnings(action="ignore"):
        return list(with_progress(pool(delayed(function)(*job) for job in jobs), n_fits, progress))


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


def check_memory(shape: tuple[int, ...], dtype: Any = np.float64) -> None:
    """Refuse an array larger than the machine's memory.

    Unix grants such a request and kills the process later. Windows refuses it itself.
    """
    needed = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
    if os.name == "posix" and needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise MemoryError(
            f"An array of shape {shape} needs {needed / 1e9:,.0f} GB, more memory than this "
            "machine has. Ask for fewer rows at a time or fewer members; predict_uncertainty "
            "takes any number of rows."
        )
