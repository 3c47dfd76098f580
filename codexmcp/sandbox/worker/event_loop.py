"""An event loop that has timers and the host's replies, and nothing else.

With no sockets, threads or subprocesses it is safe for a snippet to hold. It can be entered again from inside a task,
so asyncio.run() works in a snippet that also awaits at the top level. It takes one answer at a time and
runs until it rests before it takes the next, so the order of the answers settles the order of everything.
"""

import asyncio
import heapq
import sys
from collections import deque
from itertools import count
from typing import Any, Protocol

from codexmcp.sandbox.worker import determinism, tracebacks

_TURNS_BETWEEN_POLLS = 256
_LONGEST_WAIT = 3600


class Host(Protocol):
    @property
    def is_waiting(self) -> bool: ...
    def flush(self) -> None: ...
    def wait(self, seconds: float | None) -> bool: ...
    def receive(self) -> None: ...


class Task(asyncio.Task[Any]):
    __module__ = "_asyncio"

    def __init__(self, coro: Any, **options: Any) -> None:
        loop: Any = options.pop("loop", None) or asyncio.get_running_loop()
        self.number: int = next(loop.task_numbers)
        self.place = tracebacks.current_place()
        self.is_watched = False
        """Somebody knows that it may be left unfinished."""
        self.outlives_gather = False
        """Another task of its gather failed. It goes on, and the snippet's end waits for it."""
        super().__init__(coro, loop=loop, **options)
        loop.tasks[self] = None
        self.add_done_callback(_on_task_done)

    def __hash__(self) -> int:
        """Not its address, so that a set of tasks has the same order in every attempt."""
        return self.number

    @property
    def waits_for_another(self) -> bool:
        """Whether it rests on a queue, an event or a lock, as a worker does that has nothing left to do."""
        inner: Any = self.get_coro()
        while hasattr(getattr(inner, "cr_await", None), "cr_code"):
            inner = inner.cr_await
        files = (asyncio.queues.__file__, asyncio.locks.__file__)
        waiter = self._fut_waiter  # type: ignore[attr-defined]
        return bool(waiter and not waiter.done() and hasattr(inner, "cr_code") and inner.cr_code.co_filename in files)


class EventLoop(asyncio.AbstractEventLoop):
    def begin(self, host: Host, *, minds_leftovers: bool) -> None:
        """For each snippet."""
        self.minds_leftovers = minds_leftovers
        """Whether a task that is left behind may cost a call."""
        self.tasks: dict[Task, None] = {}
        """Those that are running, or that failed."""
        self.task_numbers = count()
        self._host = host
        self._ready: deque[asyncio.Handle] = deque()
        self._timers: list[tuple[float, int, asyncio.TimerHandle]] = []
        self._timers_made = 0
        self._turns = 0

    def time(self) -> float:
        return determinism.loop_clock.seconds()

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

    @property
    def has_timers(self) -> bool:
        return any(not timer.cancelled() for _, _, timer in self._timers)

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        """A cancelled timer is dropped when it reaches the front."""

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, **options: Any) -> Task:
        return Task(coro, loop=self, **options)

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

    def run_while_possible(self, future: asyncio.Future[Any]) -> bool:
        """Whether it got done."""
        while not future.done() and (self._ready or self._host.is_waiting or self.has_timers):
            self._turn()
        return future.done()

    def _turn(self) -> None:
        ready = self._ready
        self._turns += 1
        if not ready or self._turns >= _TURNS_BETWEEN_POLLS:
            self._turns = 0
            self._poll()
        for _ in range(len(ready)):
            if ready and not (handle := ready.popleft()).cancelled():  # A nested run may have emptied the queue.
                handle._run()

    def _poll(self) -> None:
        """Fires the timers that are due, or else takes one answer."""
        host, timers = self._host, self._timers
        host.flush()
        while timers and timers[0][2].cancelled():
            heapq.heappop(timers)
        seconds = 0.0
        if timers:
            now = self.time()
            if timers[0][0] <= now:
                while timers and timers[0][0] <= now:
                    self._ready.append(heapq.heappop(timers)[2])
                return
            seconds = 0 if self._ready else min(timers[0][0] - now, _LONGEST_WAIT)
        elif not self._ready and not host.is_waiting:
            raise RuntimeError("Every task is waiting for another, so the snippet can never finish.")
        is_a_race = timers or self._ready
        if is_a_race and not (determinism.loop_polls.read(lambda: int(host.wait(seconds))) and host.is_waiting):
            return
        if host.wait(None):
            host.receive()

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        tracebacks.end_if_fatal(error)
        if error:
            sys.stderr.write(f"{context['message'].partition('(')[0]}\n{tracebacks.describe(error)}\n")

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def close(self) -> None:
        """The loop lasts as long as the run."""


def _on_task_done(task: Any) -> None:
    # A task holds its exception rather than raising it, which would be a way to swallow a limit.
    tracebacks.end_if_fatal(task._exception)
    if task._exception is None or not task.get_loop().minds_leftovers:
        del task.get_loop().tasks[task]
