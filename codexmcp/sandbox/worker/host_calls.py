"""The functions that a snippet calls the host with, and their blocking style."""

import ast
from binascii import a2b_base64
from collections import deque
from collections.abc import Callable
from itertools import count
from types import FunctionType, MethodType
from typing import Any

from codexmcp.sandbox import protocol
from codexmcp.sandbox.language.annotations import takes_bytes
from codexmcp.sandbox.language.functions import AWAITED, SIGNATURES
from codexmcp.sandbox.worker import channel, convert, determinism, skipped, tracebacks
from codexmcp.sandbox.worker.parsing import parsed

Frame = tuple[int, int, Any]


class ToolError(Exception):
    """A call failed."""

    __module__ = "builtins"
    kind = "tool"
    data: Any = None


def call_with(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Calls it with arguments by name, even those that it takes only by position."""
    definition = _definition(function)
    if definition:
        code = definition.__code__
        arguments = with_bytes(tracebacks.state.sources[code.co_filename], arguments, code.co_name, code.co_firstlineno)
    if definition is None or not definition.__code__.co_posonlyargcount:
        return function(**arguments)
    code, keywords = definition.__code__, dict(arguments)
    defaults = dict(
        zip(code.co_varnames[code.co_argcount - 1 :: -1], (definition.__defaults__ or ())[::-1], strict=False)
    )
    positional = code.co_varnames[type(function) is MethodType : code.co_posonlyargcount]
    given = [name for name in positional if name in keywords or name in defaults]
    return function(*[keywords.pop(name, defaults.get(name)) for name in given], **keywords)


def with_bytes(source: str, arguments: dict[str, Any], name: str, line: int | None = None) -> dict[str, Any]:
    """Decodes the base64 for the def at that line, or else the last one of that name at the top level.

    It goes by the syntax, as does the schema that the arguments were checked against.
    """
    if not (arguments and "bytes" in source):
        return arguments
    tree = ast.parse(source)
    for node in ast.walk(tree) if line else reversed(tree.body):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and (
            node.name == name and line in (None, min(part.lineno for part in (node, *node.decorator_list)))
        ):
            parameters = (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)
            keys = [each.arg for each in parameters if takes_bytes(each.annotation)]
            return arguments | {
                key: a2b_base64(text, strict_mode=True) for key in keys if type(text := arguments.get(key)) is str
            }
    return arguments


def _definition(function: Any) -> FunctionType | None:
    """The snippet's own def behind a function, method or decorator."""
    for _ in range(50):
        inner = function.__func__ if type(function) is MethodType else getattr(function, "__wrapped__", None)
        if inner is None:
            break
        function = inner
    if type(function) is not FunctionType or function.__code__.co_filename not in tracebacks.state.sources:
        return None
    return function if function.__code__.co_name.isidentifier() else None


class Calls:
    """Sends calls and waits for each reply, running callbacks meanwhile."""

    def __init__(self, *, is_resumed: bool) -> None:
        self._is_resumed = is_resumed
        self._taken = 0
        """Answers and callbacks. The replies to look-ups have no place in that order."""
        self._inbox: deque[Frame] = deque()
        self._numbers = count(1)
        self._replies: dict[int, tuple[int, Any]] = {}
        self._callbacks: dict[int, list[tuple[int, int, dict[str, Any]]]] = {}
        self._functions: dict[int, Callable[..., Any]] = {}
        self._refs: dict[int, int] = {}
        self._to_parse: set[int] = set()

    def request(self, function: str, arguments: dict[str, Any]) -> Any:
        if function == "call_llm":
            self._offer_tools(arguments)
        line = tracebacks.current_line()
        payload = convert.encode_call(function, line, arguments)
        _check_for_skipped(payload)
        make = self._make if function in AWAITED else self._look_up
        number = next(self._numbers)
        if function == "call_mcp_tool" and arguments["parse"]:
            self._to_parse.add(number)
        return make(function, number, line, payload)

    def send(self, kind: int, number: int, payload: bytes) -> None:
        channel.send(kind, number, payload, after=self.seen())

    def seen(self) -> bytes:
        readings = convert.encode(found) if (found := determinism.new_readings()) else b""
        return protocol.HEADER.pack(protocol.SEEN, self._taken, len(readings)) + readings

    def _look_up(self, function: str, number: int, line: int, payload: bytes) -> Any:
        channel.send(protocol.CALL, number, payload)
        while (frame := channel.receive())[1] != number or frame[0] == protocol.CALLBACK:
            self._inbox.append(frame)
        return self._unwrap(number, frame[0], frame[2], line)

    def _make(self, function: str, number: int, line: int, payload: bytes) -> Any:
        self.send(protocol.CALL, number, payload)
        while number not in self._replies:
            # Only this call's callbacks run here, so that parallel ones take turns rather than pile up on the stack.
            if waiting := self._callbacks.get(number):
                self._run_callback(*waiting.pop(0))
            else:
                self.receive()
        self._callbacks.pop(number, None)
        return self._unwrap(number, *self._replies.pop(number), line)

    def _unwrap(self, number: int, kind: int, value: Any, line: int) -> Any:
        if number in self._to_parse:
            self._to_parse.remove(number)
            value = parsed(value) if kind == protocol.REPLY else value
        if kind == protocol.REPLY_ERROR:
            error = ToolError(value["error"])
            error.kind, error.data = value["kind"], value["data"]
            vars(error)["_line"] = line  # In a task of its own, a call has no frame of the snippet's above it.
            raise error
        return skipped.placeholder(line) if kind == protocol.REPLY_SKIPPED else value

    def receive(self) -> None:
        if not self._inbox:
            self._say_idle()
        kind, number, value = self._inbox.popleft() if self._inbox else channel.receive()
        self._taken += 1
        if kind == protocol.CALLBACK:
            self._on_callback(number, *value)
        else:
            self._on_reply(number, kind, value)

    def _say_idle(self) -> None:
        if self._is_resumed:
            channel.send(protocol.IDLE, self._taken)

    def _on_reply(self, number: int, kind: int, value: Any) -> None:
        self._replies[number] = kind, value

    def _on_callback(self, number: int, call: int, ref: int, arguments: dict[str, Any]) -> None:
        self._callbacks.setdefault(call, []).append((number, ref, arguments))

    def _run_callback(self, number: int, ref: int, arguments: dict[str, Any]) -> None:
        try:
            self._callback_returned(number, call_with(self._functions[ref], arguments))
        except (Exception, tracebacks.Answered) as error:
            self._callback_raised(number, error)

    def _callback_returned(self, number: int, value: Any) -> None:
        payload = convert.encode_result(value)
        _check_for_skipped(payload)
        self.send(protocol.RETURNED, number, payload)

    def _callback_raised(self, number: int, error: BaseException) -> None:
        tracebacks.end_if_fatal(error)
        if tracebacks.is_answer(error):
            tracebacks.state.answer, error = None, RuntimeError("A function that a model calls cannot use answer().")
        self.send(protocol.RAISED, number, channel.as_bytes(tracebacks.summary(error)))

    def _offer_tools(self, arguments: dict[str, Any]) -> None:
        if (tools := arguments["tools"]) is not None:
            arguments["tools"] = [
                self._offer(tool) for tool in ([tools] if isinstance(tools, str) or callable(tools) else tools)
            ]
        if callable(arguments["stop_on"]):
            arguments["stop_on"] = self._offer(arguments["stop_on"])["name"]

    def _offer(self, tool: Any) -> Any:
        """An entry of tools= as the host takes it."""
        if isinstance(tool, str):
            return tool
        definition = _definition(tool)
        if definition is None:
            raise TypeError(f"call_llm() takes tool names and the snippet's own def functions as tools, not {tool!r}.")
        code, files = definition.__code__, list(tracebacks.state.sources)
        back = len(files) - 1 - files.index(code.co_filename)
        ref = self._refs.setdefault(id(tool), len(self._refs) + 1)
        self._functions[ref] = tool
        return {
            "ref": ref,
            "name": tool.__name__,
            "description": str(tool.__doc__ or ""),
            "at": f"{code.co_name}:{code.co_firstlineno}{'-' * back}",
            "bound": type(tool) is MethodType,
        }

    def complete(self, value: Any) -> Any:
        """What calling the snippet's body or its main() comes to."""
        return value

    def finish(self) -> str | None:
        """Tidies up after the snippet's last statement, and says what it left undone."""
        return None

    def unawaited(self) -> str | None:
        """A message about the first call that nothing has awaited."""
        return None


def _check_for_skipped(payload: bytes) -> None:
    if tracebacks.state.has_skipped and protocol.SKIPPED_MARK.encode() in payload:
        tracebacks.need_skipped_value()


def injected(request: Callable[[str, dict[str, Any]], Any]) -> dict[str, Any]:
    def bound(name: str, arguments_of: Callable[..., dict[str, Any]]) -> Callable[..., Any]:
        def function(*arguments: Any, **keywords: Any) -> Any:
            return request(name, arguments_of(*arguments, **keywords))

        function.__name__ = function.__qualname__ = name
        return function

    return {name: bound(name, function) for name, function in SIGNATURES.items()} | {"ToolError": ToolError}
