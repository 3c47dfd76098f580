"""The awaited style of calls."""

import asyncio
import warnings
from collections import deque
from collections.abc import Awaitable, Coroutine, Generator
from contextvars import Context, ContextVar
from typing import Any

from codexmcp.sandbox import names, wire
from codexmcp.sandbox.worker import channel, failures
from codexmcp.sandbox.worker.calls import Calls, call_with
from codexmcp.sandbox.worker.loop import Loop


class _Window:
    """The calls that the snippet's body, or one callback, has in the host, and those that wait for a place.

    A callback has its own, or its calls could queue for ever behind the very call that is waiting for it.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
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
            channel.send(wire.CANCEL, number)
        return self._payloads.pop(number, None) is not None

    def answered(self, number: int) -> None:
        self._bytes -= self._sizes.pop(number)
        while self._queue:
            first = self._queue[0]
            if first in self._payloads and not self._send_if_it_fits(first, self._payloads[first]):
                break
            self._payloads.pop(self._queue.popleft(), None)

    def _send_if_it_fits(self, number: int, payload: bytes) -> bool:
        if self._sizes and (len(self._sizes) >= wire.WINDOW or self._bytes + len(payload) > self._max_bytes):
            return False
        channel.send(wire.CALL, number, payload)
        self._sizes[number] = len(payload)
        self._bytes += len(payload)
        return True


_window: ContextVar[_Window] = ContextVar("window")
_unawaited: dict[int, tuple[int, str]] = {}
"""The line and function of each call that nothing has awaited yet."""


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
    def __init__(self, max_bytes: int) -> None:
        super().__init__()
        self._max_bytes = max_bytes
        self._body_window = _Window(max_bytes)
        self._pending: dict[int, tuple[asyncio.Future[Any], _Window]] = {}
        self._tasks: dict[int, set[asyncio.Task[None]]] = {}
        """The running callbacks of each call."""
        self._loop = Loop(self.receive, lambda: bool(self._pending))  # type: ignore[abstract]
        asyncio._set_running_loop(self._loop)
        warnings.simplefilter("always", RuntimeWarning)
        warnings.showwarning = self._on_warning

    def _on_warning(self, message: Warning | str, *details: Any, **keywords: Any) -> None:
        """Python notices when one of the snippet's own coroutines is dropped, with all the calls inside it."""
        text = str(message)
        if text.endswith("was never awaited") and "AwaitedCalls" not in text:
            _unawaited[next(self._numbers)] = failures.current_line(), text.split("'")[1].rpartition(".")[2]

    def _make(self, function: str, number: int, line: int, payload: bytes) -> Any:
        if function in names.BLOCKING_CALLS:
            return super()._make(function, number, line, payload)
        _unawaited[number] = line, function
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
        return self._unwrap(kind, value, line)

    def _on_reply(self, number: int, kind: int, value: Any) -> None:
        if number not in self._pending:
            super()._on_reply(number, kind, value)
            return
        future, window = self._pending.pop(number)
        if not future.done():
            future.set_result((kind, value))
        for task in self._tasks.pop(number, ()):
            task.cancel()
        window.answered(number)

    def _on_callback(self, number: int, call: int, ref: int, arguments: dict[str, Any]) -> None:
        task = self._loop.create_task(self._await_callback(number, ref, arguments), context=Context())
        self._tasks.setdefault(call, set()).add(task)

    async def _await_callback(self, number: int, ref: int, arguments: dict[str, Any]) -> None:
        _window.set(_Window(self._max_bytes))
        try:
            value = call_with(self._functions[ref], arguments)
            while issubclass(type(value), Awaitable):
                value = await value
            self._callback_returned(number, value)
        except (Exception, asyncio.CancelledError) as error:
            self._callback_raised(number, error)

    def complete(self, value: Any) -> Any:
        return self._loop.run_until_complete(value) if issubclass(type(value), Coroutine) else value

    def finish(self) -> str | None:
        _cancel(asyncio.all_tasks(self._loop))
        return self.unawaited()

    def unawaited(self) -> str | None:
        for line, function in _unawaited.values():
            return f"Line {line}: {names.never_awaited(function)}\n{failures.quote(line)}"
        return None


def _cancel(tasks: set[asyncio.Task[Any]]) -> None:
    """Ends the tasks that were left running. A call that they had yet to start still counts as never awaited."""
    if tasks:
        unawaited = dict(_unawaited)
        for task in tasks:
            task.cancel()
        asyncio.get_running_loop().run_until_complete(asyncio.wait(tasks))
        _unawaited.update(unawaited)


def run(main: Any, *, debug: bool | None = None) -> Any:
    before = asyncio.all_tasks()
    try:
        return asyncio.get_running_loop().run_until_complete(main)
    finally:
        _cancel(asyncio.all_tasks() - before)


def as_completed(awaitables: Any, *, timeout: float | None = None) -> Any:
    """The library would start them in the order of a set."""
    return asyncio.as_completed([asyncio.ensure_future(one) for one in dict.fromkeys(awaitables)], timeout=timeout)


async def to_thread(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """There are no threads, but a call that is wrapped like this still runs alongside others."""
    value = function(*arguments, **keywords)
    return await value if type(value) is UnawaitedCall else value


REPLACEMENTS = {
    "run": run,
    "as_completed": as_completed,
    "to_thread": to_thread,
    "get_event_loop": asyncio.get_running_loop,
    "new_event_loop": asyncio.get_running_loop,
    "set_event_loop": lambda loop: None,
}
