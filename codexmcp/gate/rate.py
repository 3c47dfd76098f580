"""A sliding-window rate limit that makes callers wait, in the order that they came."""

import asyncio
from collections import deque
from collections.abc import Callable
from time import monotonic


class RateLimit:
    def __init__(self, calls: int, seconds: float) -> None:
        self._seconds = seconds
        self._recent: deque[float] = deque(maxlen=calls)
        self._queue = asyncio.Lock()

    async def wait(self, on_wait: Callable[[float], None]) -> None:
        async with self._queue:
            full = len(self._recent) == self._recent.maxlen
            if full and (delay := self._recent[0] + self._seconds - monotonic()) > 0:
                on_wait(delay)
                await asyncio.sleep(delay)
            self._recent.append(monotonic())
