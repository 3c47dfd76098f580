"""An event loop that has timers and the host's replies, and nothing else.

With no sockets, threads or subprocesses it is safe for a snippet to hold. It can be entered again from inside a task,
so asyncio.run() works in a snippet that also awaits at the top level.
"""

import asyncio
import heapq
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from codexmcp.sandbox.worker import channel, failures

_TURNS_BETWEEN_POLLS = 32
_LONGEST_WAIT = 3600


class Loop(asyncio.AbstractEventLoop):
    def __init__(self, receive: Callable[[], None], is_waiting: Callable[[], bool]) -> None:
        self._receive, self._is_waiting = receive, is_waiting
        self._ready: deque[asyncio.Handle] = deque()
        self._timers: list[tuple[float, int, asyncio.TimerHandle]] = []
        self._timers_made = 0
        self._turns = 0

    def time(self) -> float:
        return time.monotonic()

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        self._timers_made += 1
        heapq.heappush(self._timers, (when, self._timers_made, timer))
        return timer

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        """A cancelled timer is dropped when it reaches the front."""

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task = asyncio.Task(coro, loop=self, **options)
        task.add_done_callback(_check_task)
        return task

    def run_until_complete(self, future: Any) -> Any:
        future = asyncio.ensure_future(future, loop=self)
        outer = asyncio.current_task(self)
        if outer:
            asyncio.tasks._leave_task(self, outer)
        try:
            while not future.done():
                self._turn()
        finally:
            if outer:
                asyncio.tasks._enter_task(self, outer)
        return future.result()

    def _turn(self) -> None:
        ready, timers = self._ready, self._timers
        while timers and timers[0][2].cancelled():
            heapq.heappop(timers)
        self._turns += 1
        if not ready:
            self._wait(max(0, min(timers[0][0] - self.time(), _LONGEST_WAIT)) if timers else None)
        elif self._turns % _TURNS_BETWEEN_POLLS == 0:
            self._wait(0)
        while timers and timers[0][0] <= self.time():
            ready.append(heapq.heappop(timers)[2])
        for _ in range(len(ready)):
            if ready and not (handle := ready.popleft()).cancelled():  # A nested run may have emptied the queue.
                handle._run()

    def _wait(self, seconds: float | None) -> None:
        if seconds is None and not self._is_waiting():
            raise RuntimeError("Every task is waiting for another, so the snippet can never finish.")
        if seconds is None or channel.is_readable(seconds):
            self._receive()
            while channel.has_buffered():
                self._receive()

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        failures.end_if_fatal(error)
        if error:
            sys.stderr.write(f"{context['message'].partition('(')[0]}\n{failures.describe(error)}\n")

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def close(self) -> None:
        """The loop lasts as long as the run."""


def _check_task(task: asyncio.Task[Any]) -> None:
    """A task holds its exception rather than raising it, which would be a way to swallow a limit."""
    failures.end_if_fatal(task._exception)
