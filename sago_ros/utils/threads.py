"""Running kernels that release the GIL on every core.

These threads sleep between jobs. numba's own pools busy-wait, and would contend with torch's.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import numba

# Read when torch loads. Its threads would busy-wait, which doubles SAM2's time under load.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

THREAD_COUNT: int = numba.config.NUMBA_NUM_THREADS
_FAST_MATH = {"contract", "arcp", "afn", "nsz"}  # NaN and infinity keep their meaning


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile with numba, and cache the machine code on disk."""
    compile_function = numba.njit(nogil=True, cache=True, fastmath=_FAST_MATH, error_model="numpy")
    return cast(Function, compile_function(function))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile with numba into each kernel that calls it."""
    return cast(Function, numba.njit(inline="always")(function))


@inlined
def get_chunk_range(chunk_index: int, chunk_count: int, count: int) -> tuple[int, int]:
    """Return the start and stop of one of `chunk_count` equal chunks of `count` items."""
    return chunk_index * count // chunk_count, (chunk_index + 1) * count // chunk_count


def run_in_parallel(job: Callable[..., None], chunk_count: int, *arguments: object) -> None:
    """Call `job(chunk_index, chunk_count, *arguments)` for each chunk, and wait for all calls."""
    pending_chunks = iter(range(chunk_count))

    def run_pending_chunks() -> None:
        for chunk_index in pending_chunks:
            job(chunk_index, chunk_count, *arguments)

    futures = [_pool.submit(run_pending_chunks) for _ in range(min(chunk_count, THREAD_COUNT) - 1)]
    try:
        run_pending_chunks()
    finally:
        for future in futures:
            if not future.cancel():  # a task that has not started is not awaited
                future.result()


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(THREAD_COUNT, "sago")


_pool: ThreadPoolExecutor
_start_pool()
os.register_at_fork(after_in_child=_start_pool)  # a forked child inherits no threads
