"""A confined worker's life: take a job, do it, report, and exit, unless it is to keep its variables for another."""

import builtins
import marshal
import sys
import warnings
from collections.abc import Callable, Mapping
from types import CodeType, FrameType, MappingProxyType
from typing import Any, NoReturn

from codexmcp.core.helper_names import helper_file
from codexmcp.sandbox import protocol
from codexmcp.sandbox.language import names
from codexmcp.sandbox.worker import channel, convert, determinism, facades, guards, helpers, stand_ins, tracebacks
from codexmcp.sandbox.worker.fingerprints import fingerprints
from codexmcp.sandbox.worker.generated_code import adapt_annotations
from codexmcp.sandbox.worker.guards import NAMESPACE
from codexmcp.sandbox.worker.host_calls import Calls, ToolError, call_with, injected, with_bytes

_IS_FUNCTION = 1  # CO_OPTIMIZED, which a class body lacks.


def _variables(frame: FrameType) -> Mapping[str, Any]:
    """What locals() gives, without the guards."""
    code = frame.f_code
    if code.co_filename not in tracebacks.state.sources:
        raise PermissionError("locals() works only when the snippet calls it directly.")
    if not code.co_flags & _IS_FUNCTION:
        return frame.f_locals
    is_top_level = code.co_name == names.BODY
    scope = frame.f_globals if is_top_level else frame.f_locals
    found = {name: held for name, held in scope.items() if name.isidentifier() and name not in names.RESERVED_VARIABLES}
    return MappingProxyType(found) if is_top_level else found  # A write to a copy of the globals would be lost.


def _vars(*value: Any) -> Any:
    if not value:
        return _variables(sys._getframe(1))
    vars(*value)  # For its errors.
    return guards.read(value[0], "__dict__")


def _answer(text: object) -> NoReturn:
    tracebacks.state.answer = tracebacks.state.answer or convert.encode_result(text)
    raise tracebacks.Answered


_BUILTINS: dict[str, Any] = {
    **{name: getattr(builtins, name) for name in names.PLAIN_BUILTINS},
    "__build_class__": builtins.__build_class__,
    "__import__": facades.import_facade,
    "getattr": guards.safe_getattr,
    "setattr": guards.safe_setattr,
    "delattr": guards.safe_delattr,
    "vars": _vars,
    "locals": lambda: _variables(sys._getframe(1)),
    "dir": lambda *value: dir(*value) if value else sorted(_variables(sys._getframe(1))),
    "print": stand_ins.safe_print,
    "exit": sys.exit,
    "quit": sys.exit,
}


def set_up(*, guards_libraries: bool) -> None:
    """Builds the snippet's world once, in the parent. Each worker gets its own copy by forking."""
    sys.modules["__main__"] = guards.MAIN  # Where dataclasses, enum and typing look for a class's globals.
    sys.stdout, sys.stderr = stand_ins.Output("stdout"), stand_ins.Output("stderr")
    sys.unraisablehook = lambda report: tracebacks.end_if_fatal(report.exc_value)
    warnings.simplefilter("ignore")
    if guards_libraries:
        adapt_annotations(_BUILTINS)
    NAMESPACE.clear()
    NAMESPACE.update(
        {
            "__name__": "__main__",
            "__builtins__": _BUILTINS,
            names.READ: guards.read,
            names.WRITABLE: guards.writable,
            names.OWNED: guards.owned,
            names.TYPE: type,
            names.PLAIN_TYPES: guards.PLAIN_TYPES,
            names.IS_PLAIN: guards.is_plain,
            names.MATCHABLE: guards.matchable,
            names.CHECK_LIMITS: tracebacks.check_limits,
            names.ANSWER_OR: lambda named: named if callable(named) else _BUILTINS["answer"],
            names.IMPORT_ALL: facades.import_all,
        }
    )
    if not guards_libraries:  # A column may be named _merge or _id, and guards would hold nothing back here.
        NAMESPACE[names.READ] = _BUILTINS["getattr"] = getattr
        NAMESPACE[names.WRITABLE] = NAMESPACE[names.OWNED] = lambda value, name: value


class Jobs:
    def __init__(self, max_bytes: int, restart_cpu_timer: Callable[[], object]) -> None:
        self._max_bytes = max_bytes
        self._restart_cpu_timer = restart_cpu_timer
        self._blocking: set[str] = set()
        """The names of the files whose calls block, even when awaited code calls their functions."""
        self._has_loop = self._makes_calls = False
        self._job_state: dict[str, Any] | None = None
        _BUILTINS.update(injected(self._request))

    def serve(self, job: dict[str, Any]) -> NoReturn:
        while True:
            code = self._load(job)
            result, is_answer = _run(code, self._calls), tracebacks.state.answer is not None
            last_words = self._calls.seen() + _fingerprints_of(code) + self._state_frame()
            (channel.send if job["lasts"] else channel.end)(protocol.DONE, is_answer, result, after=last_words)
            del result
            while (frame := channel.receive())[0] != protocol.RUN:  # Late replies to calls that were cancelled.
                pass
            job = frame[2]
            self._restart_cpu_timer()

    def _load(self, job: dict[str, Any]) -> CodeType:
        state = tracebacks.state
        determinism.start(job["seed"], job["readings"], is_first=not state.sources)
        state.answer = self._job_state = None
        for name, helper in job["helpers"].items():
            helpers.offer(name, helper["source"], self._add_file(helper_file(name), **helper))
        code = self._add_file(names.FILENAME, **job["snippet"])
        state.filename = code.co_filename
        self._makes_calls |= job["makes_calls"]
        self._calls = calls = self._new_calls(is_resumed=job["is_resumed"])
        # A decorator may hide main from call_with.
        job["args"] = with_bytes(job["snippet"]["source"], job["args"], "main")
        NAMESPACE[names.CALL_MAIN] = lambda main: calls.complete(call_with(main, job["args"]))
        tracebacks.set_recursion_limit(state.recursion_limit)
        return code

    def _add_file(self, filename: str, code: bytes, source: str, awaited: bool) -> CodeType:
        sources = tracebacks.state.sources
        if filename in sources:
            filename = f"{filename} {len(sources)}"
        sources[filename] = source
        if not awaited:
            self._blocking.add(filename)
        self._has_loop |= awaited
        loaded: CodeType = marshal.loads(code)
        return loaded if filename == loaded.co_filename else _renamed(loaded, filename)

    def _state_frame(self) -> bytes:
        if self._job_state is None:
            return b""
        try:
            payload = convert.encode_state(self._job_state)
        except TypeError as error:
            _fail(str(error))
        return protocol.HEADER.pack(protocol.JOB_STATE, 0, len(payload)) + payload

    def _new_calls(self, *, is_resumed: bool) -> Calls:
        if not self._has_loop:
            return Calls(is_resumed=is_resumed)
        from codexmcp.sandbox.worker.awaited import AwaitedCalls

        return AwaitedCalls(self._max_bytes, is_resumed=is_resumed, makes_calls=self._makes_calls)

    def _request(self, function: str, arguments: dict[str, Any]) -> Any:
        if function == "answer":
            _answer(arguments["text"])
        if function == "job_state":
            if self._job_state is None:
                self._job_state = self._calls.request(function, arguments)
            return self._job_state
        value = self._calls.request(function, arguments)
        must_block = self._has_loop and self._blocking and tracebacks.calling_file() in self._blocking
        return self._calls.complete(value) if must_block else value


def _renamed(code: CodeType, filename: str) -> CodeType:
    constants = (_renamed(each, filename) if type(each) is CodeType else each for each in code.co_consts)
    return code.replace(co_filename=filename, co_consts=tuple(constants))


def _fail(message: str, error: BaseException | None = None) -> NoReturn:
    channel.end(protocol.FAILED, isinstance(error, ToolError), channel.as_bytes(message))


def _run(code: CodeType, calls: Calls) -> bytes:
    """The snippet's result. A failure ends the worker."""
    try:
        result = _outcome(code, calls)
        if undone := calls.finish():
            _fail(undone)
    except BaseException as error:
        tracebacks.end_if_fatal(error)
        message = tracebacks.describe(error)
        is_about_await = "UnawaitedCall" in message or "never awaited" in message
        _fail(f"{message}\n{undone}" if is_about_await and (undone := calls.unawaited()) else message, error)
    return tracebacks.state.answer or result


def _outcome(code: CodeType, calls: Calls) -> bytes:
    try:
        exec(code, NAMESPACE)
        return convert.encode_result(calls.complete(NAMESPACE.pop(names.BODY)()))
    except BaseException as error:
        if tracebacks.is_answer(error) or (isinstance(error, SystemExit) and error.code in (None, 0)):
            return b"null"
        raise


def _fingerprints_of(code: CodeType) -> bytes:
    """A frame that lets the host tell whether a replay has left the same variables."""
    body = next(each for each in code.co_consts if type(each) is CodeType)
    used = {name: NAMESPACE[name] for name in body.co_names if name in NAMESPACE and name.isidentifier()}
    payload = convert.encode(fingerprints(used))
    return protocol.HEADER.pack(protocol.VARIABLES, 0, len(payload)) + payload
