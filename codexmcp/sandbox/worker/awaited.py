"""The awaited style of calls."""

import asyncio
import gc
import warnings
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator
from contextvars import Context, ContextVar
from types import CoroutineType
from typing import Any, cast

from codexmcp.sandbox import protocol
from codexmcp.sandbox.language import names
from codexmcp.sandbox.worker import channel, tracebacks
from codexmcp.sandbox.worker.event_loop import EventLoop, Task
from codexmcp.sandbox.worker.host_calls import Calls, Frame, call_with


class _Window:
    """The calls that the snippet's body, or one callback, has in the host, and those that wait for a place.

    A callback has its own, or its calls could queue for ever behind the very call that is waiting for it.
    """

    def __init__(self, max_bytes: int, send: Callable[[int, int, bytes], None]) -> None:
        self._max_bytes = max_bytes
        self._send = send
        self._sizes: dict[int, int] = {}
        self._bytes = 0
        self._queue: deque[int] = deque()
        self._payloads: dict[int, bytes] = {}

    def submit(self, number: int, payload: bytes) -> None:
        if self._queue or not self._send_if_it_fits(number, payload):
            self._queue.append(number)
            self._payloads[number] = payload

    def withdraw(self, number: int) -> bool:
        """Whether the call was still here, so that no reply will come."""
        if number in self._sizes:
            self._send(protocol.CANCEL, number, b"")
        return self._payloads.pop(number, None) is not None

    def answered(self, number: int) -> None:
        self._bytes -= self._sizes.pop(number)
        while self._queue:
            first = self._queue[0]
            if first in self._payloads and not self._send_if_it_fits(first, self._payloads[first]):
                break
            self._payloads.pop(self._queue.popleft(), None)

    def _send_if_it_fits(self, number: int, payload: bytes) -> bool:
        if self._sizes and (len(self._sizes) >= protocol.WINDOW or self._bytes + len(payload) > self._max_bytes):
            return False
        self._send(protocol.CALL, number, payload)
        self._sizes[number] = len(payload)
        self._bytes += len(payload)
        return True


_window: ContextVar[_Window] = ContextVar("window")
_unawaited: dict[int, tuple[tracebacks.Place, str]] = {}
"""The place and function of each call that nothing has awaited yet."""
_dropped_tasks: list[str] = []


class UnawaitedCall(Coroutine[Any, Any, Any]):
    """A coroutine that knows whether it was ever started. Its name explains Python's errors about misusing it."""

    __slots__ = ("_coroutine", "_number")

    def __init__(self, number: int, coroutine: Coroutine[Any, Any, Any]) -> None:
        self._number, self._coroutine = number, coroutine

    def _started(self) -> Coroutine[Any, Any, Any]:
        _unawaited.pop(self._number, None)
        return self._coroutine

    def __await__(self) -> Generator[Any, None, Any]:
        return self._started().__await__()

    def send(self, value: Any) -> Any:
        return self._started().send(value)

    def throw(self, *error: Any) -> Any:
        return self._started().throw(*error)

    def close(self) -> None:
        self._started().close()

    def __repr__(self) -> str:
        return "<UnawaitedCall>"


class AwaitedCalls(Calls):
    def __init__(self, max_bytes: int, *, is_resumed: bool, makes_calls: bool) -> None:
        super().__init__(is_resumed=is_resumed)
        self._max_bytes = max_bytes
        self._outbox: list[Frame] = []
        self._body_window = _Window(max_bytes, self.send)
        self._pending: dict[int, tuple[asyncio.Future[Any], _Window]] = {}
        self._tasks: dict[int, set[asyncio.Task[None]]] = {}
        """The running callbacks of each call."""
        # An earlier snippet's locks and queues belong to the loop that it had.
        self._loop = cast(EventLoop, asyncio._get_running_loop() or EventLoop())  # type: ignore[abstract]
        self._loop.begin(self, minds_leftovers=makes_calls)
        asyncio._set_running_loop(self._loop)
        warnings.simplefilter("always", RuntimeWarning)
        warnings.showwarning = self._on_warning

    def _on_warning(self, message: Warning | str, *details: Any, **keywords: Any) -> None:
        """Python notices when one of the snippet's own coroutines is dropped, with all the calls inside it."""
        text = str(message)
        if text.endswith("was never awaited") and "AwaitedCalls" not in text:
            _unawaited[next(self._numbers)] = tracebacks.current_place(), text.split("'")[1].rpartition(".")[2]

    def _make(self, function: str, number: int, line: int, payload: bytes) -> Any:
        _unawaited[number] = tracebacks.current_place(), function
        return UnawaitedCall(number, self._exchange(number, line, payload))

    async def _exchange(self, number: int, line: int, payload: bytes) -> Any:
        future, window = self._pending[number] = self._loop.create_future(), _window.get(self._body_window)
        window.submit(number, payload)
        try:
            kind, value = await future
        except asyncio.CancelledError:
            if window.withdraw(number):
                del self._pending[number]
            raise
        return self._unwrap(number, kind, value, line)

    def send(self, kind: int, number: int, payload: bytes) -> None:
        """Held until the loop rests, so that nothing is sent by the last steps of a snippet that is failing."""
        self._outbox.append((kind, number, payload))

    def flush(self) -> None:
        seen = self.seen() if self._outbox else b""
        for kind, number, payload in self._outbox:
            channel.send(kind, number, payload, after=seen)
            seen = b""
        self._outbox.clear()

    @property
    def is_waiting(self) -> bool:
        return any(not future.done() for future, _ in self._pending.values())

    def wait(self, seconds: float | None) -> bool:
        """Whether there is something to receive. When a cancelled call's reply comes is chance, so it never counts."""
        while True:
            self.flush()
            if not self._inbox:
                if seconds != 0:
                    self._say_idle()
                if seconds is not None and not channel.is_readable(seconds):
                    return False
                self._inbox.append(channel.receive())
            kind, number, _ = self._inbox[0]
            if kind == protocol.CALLBACK or not self._pending[number][0].done():
                return True
            self.receive()
            if seconds is None and not self.is_waiting:
                return False
            seconds = seconds and 0

    def _on_reply(self, number: int, kind: int, value: Any) -> None:
        future, window = self._pending.pop(number)
        if not future.done():
            future.set_result((kind, value))
        for task in self._tasks.pop(number, ()):
            task.cancel()
        window.answered(number)

    def _on_callback(self, number: int, call: int, ref: int, arguments: dict[str, Any]) -> None:
        task = self._loop.create_task(self._await_callback(number, ref, arguments), context=Context())
        task.is_watched = True
        self._tasks.setdefault(call, set()).add(task)

    async def _await_callback(self, number: int, ref: int, arguments: dict[str, Any]) -> None:
        _window.set(_Window(self._max_bytes, self.send))
        try:
            value = call_with(self._functions[ref], arguments)
            while issubclass(type(value), Awaitable):
                value = await value
            self._callback_returned(number, value)
        except (Exception, asyncio.CancelledError, tracebacks.Answered) as error:
            self._callback_raised(number, error)

    def complete(self, value: Any) -> Any:
        return self._loop.run_until_complete(value) if issubclass(type(value), Coroutine) else value

    def finish(self) -> str | None:
        loop = self._loop
        if loop.minds_leftovers:
            _drain(loop)
        _end_tasks(loop, [*loop.tasks])
        if loop.minds_leftovers:
            _note_unstarted_coroutines(self._numbers)
        if loop.minds_leftovers and loop.has_timers:
            _dropped_tasks.append("A callback of call_later() or call_at() had not run when the snippet ended.")
        return self.unawaited()

    def unawaited(self) -> str | None:
        for place, function in _unawaited.values():
            return tracebacks.about(place, f": {names.never_awaited(function)}")
        return next(iter(_dropped_tasks), None)


def _drain(loop: EventLoop) -> None:
    """A snippet that catches a gather's first failure does not mean to lose the calls of its other tasks."""
    while going := [task for task in loop.tasks if task.outlives_gather and not task.done()]:
        if not loop.run_while_possible(asyncio.gather(*going, return_exceptions=True)):
            return  # They wait on a queue or a lock that nothing will open.


def _end_tasks(loop: EventLoop, tasks: list[Task]) -> None:
    """Cancels the tasks that were left running, and notes any whose calls would silently never be made."""
    if loop.minds_leftovers:
        _dropped_tasks.extend(filter(None, map(_loss, tasks)))
    if running := [task for task in tasks if not task.done()]:
        unawaited = dict(_unawaited)
        for task in running:
            task.cancel()
        loop.run_until_complete(asyncio.wait(running))
        _unawaited.update(unawaited)  # A call that they had yet to start still counts as never awaited.


def _loss(task: Task) -> str | None:
    if task.is_watched or task.outlives_gather or task.cancelling():
        return None
    if task.done():
        unseen = task._exception if task._log_traceback and not _ends_the_snippet(task._exception) else None
        return f"A task that was never awaited failed.\n{tracebacks.describe(unseen)}" if unseen is not None else None
    if task.waits_for_another:
        return None
    loss = "this task had not finished when the snippet ended, so its calls may not have been made."
    return tracebacks.about(task.place, f": {loss} Await it, or cancel it.")


def _ends_the_snippet(error: BaseException | None) -> bool:
    return isinstance(error, SystemExit) or tracebacks.is_answer(error)


def _note_unstarted_coroutines(numbers: Iterator[int]) -> None:
    """Python warns only of one that is dropped, and a variable may still hold it."""
    if any("async def" in source for source in tracebacks.state.sources.values()):
        for each in [each for each in gc.get_objects() if type(each) is CoroutineType]:
            code = each.cr_code
            if each.cr_frame and not each.cr_suspended and code.co_filename in tracebacks.state.sources:
                _unawaited[next(numbers)] = (code.co_firstlineno, code.co_filename), code.co_name


def run(main: Any, *, debug: bool | None = None) -> Any:
    loop: Any = asyncio.get_running_loop()
    since = next(loop.task_numbers)
    try:
        return loop.run_until_complete(main)
    finally:
        _end_tasks(loop, [task for task in loop.tasks if task.number >= since and not task.outlives_gather])


def _watched(awaitables: Any) -> list[Any]:
    """Whoever races tasks means to drop those that lose."""
    futures = [asyncio.ensure_future(one) for one in dict.fromkeys(awaitables)]
    for future in futures:
        if isinstance(future, Task):
            future.is_watched = True
    return futures


def gather(*awaitables: Any, return_exceptions: bool = False) -> Any:
    outer: Any = asyncio.gather(*awaitables, return_exceptions=return_exceptions)
    outer.add_done_callback(_on_gathered)
    return outer


def _on_gathered(outer: Any) -> None:
    for child in getattr(outer, "_children", ()):
        if isinstance(child, Task):
            child.outlives_gather = True


async def wait(awaitables: Any, **options: Any) -> Any:
    return await asyncio.wait(_watched(awaitables), **options)


def as_completed(awaitables: Any, *, timeout: float | None = None) -> Any:
    return asyncio.as_completed(_watched(awaitables), timeout=timeout)


async def to_thread(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """There are no threads, but a call that is wrapped like this still runs alongside others."""
    value = function(*arguments, **keywords)
    return await value if type(value) is UnawaitedCall else value


REPLACEMENTS = {
    "run": run,
    "gather": gather,
    "wait": wait,
    "Task": Task,
    "as_completed": as_completed,
    "to_thread": to_thread,
    "get_event_loop": asyncio.get_running_loop,
    "new_event_loop": asyncio.get_running_loop,
    "set_event_loop": lambda loop: None,
}
