"""A progress bar for long operations. It appears only on a terminal, and only after a second."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator

from tqdm import tqdm

BATCH_SIZE = 1 << 17  # table rows; amortizes the overhead of a call, and bounds memory use


def use_thread_lock() -> None:
    """Replace tqdm's process lock, which is reported as a leaked semaphore after `os._exit`."""
    tqdm.set_lock(threading.RLock())


def show_progress[Item](items: Iterable[Item], description: str) -> Iterable[Item]:
    bar_format = "{l_bar}{bar}| {remaining} left"
    return tqdm(items, description, leave=False, disable=None, delay=1, bar_format=bar_format)


def iterate_batches(count: int, description: str) -> Iterator[slice]:
    for start in show_progress(range(0, count, BATCH_SIZE), description):
        yield slice(start, min(start + BATCH_SIZE, count))
