"""Encoding and decoding a table in batches of rows, on every core."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from sago_ros.utils.progress import show_progress
from sago_ros.utils.threads import THREAD_COUNT

BATCH_SIZE = 1 << 15  # rows; a batch's temporary arrays stay in the processor's cache


def split_rows(row_count: int) -> list[slice]:
    starts = range(0, row_count, BATCH_SIZE)
    return [slice(start, min(start + BATCH_SIZE, row_count)) for start in starts]


def map_in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], description: str
) -> Iterator[Result]:
    """Yield `function(item)` in order, with a progress bar and without numpy's warnings."""

    def call_function(item: Item) -> Result:
        with np.errstate(all="ignore"):
            return function(item)

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        try:
            results = pool.map(call_function, items)
            for _ in show_progress(items, description):
                yield next(results)
        finally:
            pool.shutdown(cancel_futures=True)
