"""The ordering of the page's events."""

from collections.abc import Callable, Coroutine
from typing import Any


def in_order(handler: Callable[[Any], None]) -> Callable[[Any], Coroutine[None, None, None]]:
    """Wrap a handler of user events. viser runs coroutines in order, and functions in a pool."""

    async def handle_event(event: Any) -> None:
        if event.client:
            handler(event)

    return handle_event
