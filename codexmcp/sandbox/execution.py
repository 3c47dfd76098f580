"""One run, as the host sees it. Nothing that the worker sends is trusted, and all of it is bounded.

Every call crosses this, so it uses asyncio's own tasks and callbacks: anyio's cost several times as much to start.
"""

import asyncio
import json
import marshal
import signal
from collections import deque
from contextlib import closing, suppress
from functools import partial
from itertools import count
from typing import Any, cast

import anyio

from codexmcp.config.settings import Limits
from codexmcp.core.errors import LimitError, ToolError
from codexmcp.sandbox import protocol
from codexmcp.sandbox.framing import Frames
from codexmcp.sandbox.language.functions import BLOCKING
from codexmcp.sandbox.language.program import Program
from codexmcp.sandbox.processes import Worker
from codexmcp.sandbox.requests import (
    SKIPPED,
    FinalAnswer,
    Handler,
    NeedsSkippedValue,
    OnPrint,
    Recorder,
    Request,
    SnippetError,
    UncaughtToolError,
    broken_protocol,
    decode,
    decode_call,
    decode_fingerprints,
    decode_readings,
)

_MAX_MESSAGE = 20_000
_CANCELLED = ToolError("The call was cancelled.", kind="unknown").fields
_LAST_READS = 32  # More than a socket's buffer holds, yet an end for a worker that keeps printing.


def _pack(value: Any) -> bytes:
    try:
        return marshal.dumps(value)
    except ValueError:  # Subclasses of str, dict and the like.
        return marshal.dumps(json.loads(json.dumps(value)))


class Execution:
    def __init__(
        self,
        worker: Worker,
        limits: Limits,
        program: Program,
        handle: Handler,
        on_print: OnPrint,
        recorder: Recorder,
    ) -> None:
        self._recorder = recorder
        self._unseen: deque[Any] = deque()
        """The tag of each answer and callback that the worker has yet to say that it took."""
        self._seen = 0
        self._lookups: set[int] = set()
        self._recorded = 0
        self._worker, self._limits = worker, limits
        self._handle, self._on_print = handle, on_print
        self._trees = [*worker.trees, *(file.tree for file in program.files)][::-1]
        self._loop = asyncio.get_running_loop()
        self._outcome: asyncio.Future[Any] = self._loop.create_future()
        self._frames = Frames(worker.channel, limits.max_result_mb, self._on_readable)
        self._handlers: dict[int, tuple[asyncio.Task[None], int]] = {}
        """Each unanswered call's task, and the size of its message."""
        self._held = 0
        self._withdrawn: set[int] = set()
        self._callbacks: dict[int, asyncio.Future[Any]] = {}
        self._callback_numbers = count(1)
        self._fingerprints = bytearray(b"{}")
        self._windows = 1
        self._printed = 0
        self.missing_layers: list[str] | None = None

    def start(self, kind: int, job: Any) -> None:
        self._frames.send(kind, 0, _pack(job))

    async def result(self) -> Any:
        return await self._outcome

    async def close(self) -> None:
        """Ends the worker, unless it lasts and is ready for another snippet."""
        self._outcome.cancel()
        has_completed = not (self._outcome.cancelled() or self._outcome.exception())
        try:
            if self._worker.lasts and has_completed and not self._frames.unsent:
                self._frames.stop()
                self._loop.remove_reader(self._worker.lifeline.fileno())
            else:
                with closing(self._worker):
                    self._stop_worker()
                    self._read_last_prints()
        finally:
            with anyio.CancelScope(shield=True):
                await self._stop_handlers()

    def _stop_worker(self) -> None:
        self._frames.stop()
        if self._worker.lifeline.fileno() >= 0:
            self._loop.remove_reader(self._worker.lifeline.fileno())
            self._worker.kill()

    def _fail(self, error: BaseException) -> None:
        if not self._outcome.done():
            self._outcome.set_exception(error)
            self._stop_worker()
            self._cancel_handlers()

    def _read_last_prints(self) -> None:
        with suppress(EOFError, LimitError):
            for _ in range(_LAST_READS):
                self._take_frames()
                if not self._frames.fill():
                    break

    def _cancel_handlers(self) -> None:
        for number in list(self._handlers):
            self._withdraw(number)

    async def _stop_handlers(self) -> None:
        self._cancel_handlers()
        interruption = None
        while running := [task for task, _ in self._handlers.values() if not task.done()]:
            try:
                await asyncio.wait(running)
            except asyncio.CancelledError as error:
                interruption = error
        for future in self._callbacks.values():
            future.cancel()
        if interruption:
            raise interruption

    # From the worker

    def _on_readable(self) -> None:
        try:
            if self._frames.fill():
                self._take_frames()
        except EOFError:
            self._frames.stop()
            self._loop.add_reader(self._worker.lifeline.fileno(), self._on_ending)
        except Exception as error:
            self._fail(error)

    def _take_frames(self) -> None:
        printed, stream = bytearray(), False
        try:
            while frame := self._frames.next_frame():
                kind, number, payload = frame
                if printed and (kind != protocol.PRINT or bool(number) != stream):
                    self._pass_on(printed, stream)
                if kind == protocol.PRINT:
                    self._count_printed(len(payload))
                    printed += payload
                    stream = bool(number)
                elif not self._outcome.done():
                    self._take(kind, number, payload)
        finally:
            if printed:
                self._pass_on(printed, stream)

    def _pass_on(self, printed: bytearray, stream: int) -> None:
        text = printed.decode(errors="replace")
        printed.clear()
        self._on_print(text, protocol.STREAMS[stream])

    def _count_printed(self, size: int) -> None:
        self._printed += size
        if self._printed > self._limits.max_result_mb * protocol.MEGABYTE:
            raise LimitError.of("The snippet printed too many megabytes", "max_result_mb", self._limits.max_result_mb)

    def _take(self, kind: int, number: int, payload: bytearray) -> None:
        if kind == protocol.CALL:
            self._start_call(number, payload)
        elif kind == protocol.SEEN:
            self._on_seen(number, payload)
        elif kind == protocol.IDLE:
            if number == self._seen + len(self._unseen):
                self._recorder.idle()
        elif kind == protocol.CANCEL:  # After its handler has begun, so that calls are counted alike in every attempt.
            self._loop.call_soon(self._withdraw, number)
        elif kind == protocol.READY and self.missing_layers is None:  # Sent before any of the snippet has run.
            self.missing_layers = payload.decode().split()
        elif kind == protocol.VARIABLES:
            self._fingerprints = payload
        elif kind == protocol.JOB_STATE:
            if not isinstance(state := decode(payload), dict):
                raise broken_protocol()
            self._recorder.left_job_state(state)
        elif kind == protocol.DONE:
            self._recorder.left(decode_fingerprints(self._fingerprints))
            self._outcome.set_result(FinalAnswer(decode(payload)) if number else decode(payload))
        elif kind in (protocol.RETURNED, protocol.RAISED):
            future = self._callbacks.pop(number, None)
            if future and not future.done():
                if kind == protocol.RETURNED:
                    future.set_result(decode(payload))
                else:
                    future.set_exception(ToolError(payload[:_MAX_MESSAGE].decode(errors="replace")))
        else:
            raise self._reported_failure(kind, number, payload[:_MAX_MESSAGE].decode(errors="replace"))

    def _on_seen(self, total: int, readings: bytearray) -> None:
        count, self._seen = total - self._seen, total
        self._recorded += len(readings)
        if not 0 <= count <= len(self._unseen):
            raise broken_protocol()
        if self._recorded > self._limits.max_result_mb * protocol.MEGABYTE:
            raise LimitError.of(
                "The clock's readings took too many megabytes", "max_result_mb", self._limits.max_result_mb
            )
        tags = [self._unseen.popleft() for _ in range(count)]
        self._recorder.took(tags, decode_readings(readings) if readings else None)

    def _reported_failure(self, kind: int, number: int, text: str) -> Exception:
        match kind:
            case protocol.FAILED:
                return (UncaughtToolError if number else SnippetError)(text)
            case protocol.NEEDS_SKIPPED:
                return NeedsSkippedValue(text)
            case protocol.OUT_OF_MEMORY:
                return self._out_of_memory()
            case protocol.TOO_DEEP:
                return LimitError(
                    f"The snippet's recursion went too deep{text} (the limit is {number:,}). "
                    "To allow more, call sys.setrecursionlimit() in the snippet."
                )
        return broken_protocol()

    def _out_of_memory(self) -> LimitError:
        return LimitError.of("The snippet needed too many megabytes of memory", "memory_mb", self._limits.memory_mb)

    def _on_ending(self) -> None:
        ending = b""
        with suppress(OSError):
            ending = self._worker.lifeline.recv(protocol.ENDING.size)
        if len(ending) < protocol.ENDING.size:
            self._fail(self._worker.parent.failure())
            return
        code, cpu_seconds, memory_ran_out = protocol.ENDING.unpack(ending)
        if (
            -code in (signal.SIGPROF, signal.SIGXCPU)
            or cpu_seconds - self._worker.spent_seconds >= self._limits.cpu_seconds
        ):
            self._fail(LimitError.of("The snippet used too many CPU seconds", "cpu_seconds", self._limits.cpu_seconds))
        elif memory_ran_out:
            self._fail(self._out_of_memory())
        elif -code in (signal.SIGSEGV, signal.SIGBUS):
            self._fail(SnippetError("The snippet crashed Python (segmentation fault). Nest its data and calls less."))
        else:
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            self._fail(SnippetError(f"The snippet's worker ended unexpectedly ({cause})."))

    # Calls

    def _start_call(self, number: int, payload: bytearray) -> None:
        size = len(payload)
        self._held += size
        # An honest worker holds calls back. Beyond a full window it may have one blocking call.
        too_many = len(self._handlers) >= (protocol.WINDOW + 1) * self._windows
        too_large = self._held > 2 * self._limits.max_result_mb * protocol.MEGABYTE * self._windows
        if too_many or too_large or number in self._handlers:
            raise broken_protocol()
        request = Request(*decode_call(payload, self._trees), partial(self._call_back, number))
        if request.function in BLOCKING:
            self._lookups.add(number)
        # Begun at once, which gets a quick call to its server a turn of the loop sooner.
        asyncio.Task(self._answer(number, request, size), loop=self._loop, eager_start=True)

    async def _answer(self, number: int, request: Request, size: int) -> None:
        self._handlers[number] = cast("asyncio.Task[None]", asyncio.current_task()), size
        try:
            try:
                value = await self._handle(request)
                kind, payload = (
                    (protocol.REPLY_SKIPPED, _pack(None)) if value is SKIPPED else (protocol.REPLY, _pack(value))
                )
            except ToolError as error:
                kind, payload = protocol.REPLY_ERROR, _pack(error.fields)
        except BaseException as error:
            if not (isinstance(error, asyncio.CancelledError) and number in self._withdrawn):
                self._fail(error)
        else:
            if number not in self._withdrawn:
                self._reply(number, kind, payload, request.tag)

    def _reply(self, number: int, kind: int, payload: bytes, tag: Any = None) -> None:
        self._held -= self._handlers.pop(number)[1]
        if number in self._lookups:
            self._lookups.remove(number)
        else:
            self._unseen.append(tag)
        self._withdrawn.discard(number)
        if not self._outcome.done():
            self._frames.send(kind, number, payload)
            if self._frames.unsent > self._limits.memory_mb * protocol.MEGABYTE:
                self._fail(self._out_of_memory())

    def _withdraw(self, number: int) -> None:
        """Cancels a handler, once only so that it can clean up. The reply frees the call's place in the window."""
        if number in self._handlers and number not in self._withdrawn:
            self._withdrawn.add(number)
            task = self._handlers[number][0]
            task.add_done_callback(lambda _: self._reply(number, protocol.REPLY_ERROR, _pack(_CANCELLED)))
            task.cancel()

    async def _call_back(self, call: int, ref: int, arguments: dict[str, Any], tag: Any = None) -> Any:
        if self._outcome.done() or call not in self._handlers:
            raise ToolError("The call that offered this function has ended.")
        number = next(self._callback_numbers)
        future = self._callbacks[number] = self._loop.create_future()
        self._windows = max(self._windows, 1 + len(self._callbacks))
        self._unseen.append(tag)
        self._frames.send(protocol.CALLBACK, number, _pack((call, ref, arguments)))
        return await future
