"""What a snippet asks of the host, and the checks that make a worker's message into one."""

import ast
import json
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from inspect import cleandoc
from typing import Any, NoReturn

from codexmcp.core.errors import BadCallError, CodexError
from codexmcp.sandbox.language.annotations import parameters_schema
from codexmcp.sandbox.language.functions import PARAMETERS, wrong_type

_MAX_FUNCTIONS = 256


class _Skipped:
    def __repr__(self) -> str:
        return "SKIPPED"


SKIPPED: Any = _Skipped()
"""What a handler returns for a call that a dry run does not make."""


@dataclass(frozen=True)
class FinalAnswer:
    """What a snippet that ended by calling answer() comes to."""

    value: Any


class SnippetError(CodexError):
    """The snippet raised an exception, or its worker crashed."""


class UncaughtToolError(SnippetError):
    """What the snippet raised was the failure of one of its calls."""


class NeedsSkippedValue(CodexError):
    """A dry run cannot go on without the result of a call that it skipped."""


@dataclass(slots=True)
class Request:
    function: str
    arguments: dict[str, Any]
    line: int
    call_back: Callable[..., Awaitable[Any]]
    """Takes a function's `ref`, its arguments and a tag. Gives its result; raises ToolError if the function raises."""
    tag: Any = None
    """The handler's name for the answer, by which the recorder hears that the snippet has seen it."""

    def checked_arguments(self) -> dict[str, Any]:
        """They came from the worker, and may be of any type."""
        for name, kinds in PARAMETERS[self.function].items():
            if type(value := self.arguments[name]) not in kinds and object not in kinds:
                raise BadCallError(wrong_type(self.function, name, type(value)))
        return self.arguments


class Recorder:
    """Keeps what a resume needs of one worker. This one keeps nothing."""

    is_resumed = False

    def earlier(self) -> tuple[bytes, list[Any]]:
        """The seed of the snippet's randomness, and its clocks' readings in earlier attempts."""
        return os.urandom(32), []

    def took(self, tags: list[Any], readings: dict[str, Any] | None) -> None:
        """What the snippet has taken in, in order, before whatever it does next."""

    def left(self, fingerprints: dict[str, int]) -> None:
        """Of its variables, when the snippet has completed."""

    def left_job_state(self, state: dict[str, Any]) -> None:
        """When a snippet that called job_state() has completed."""

    def idle(self) -> None:
        """On a resume: the snippet has taken all that it was sent, and waits."""


Handler = Callable[[Request], Awaitable[Any]]
OnPrint = Callable[[str, str], None]
"""Takes the text, and "stdout" or "stderr"."""


def broken_protocol() -> SnippetError:
    return SnippetError("The snippet's worker sent a message that makes no sense, so it was stopped.")


def _refuse_constant(name: str) -> NoReturn:
    raise broken_protocol()


_decode = json.JSONDecoder(parse_constant=_refuse_constant).raw_decode


def decode(payload: bytearray) -> Any:
    try:
        text = payload.decode("utf-8", "surrogatepass")
        payload.clear()
        return _decode(text)[0]
    except RecursionError:
        raise SnippetError("The snippet sent out data that is nested too deeply. Flatten it.") from None
    except json.JSONDecodeError, UnicodeDecodeError:
        raise broken_protocol() from None
    except ValueError:
        raise SnippetError("The snippet sent out an integer too long for JSON. Convert it with str().") from None


def decode_readings(payload: bytearray) -> dict[str, Any]:
    readings = decode(payload)
    if not are_readings(readings):
        raise broken_protocol()
    return dict(readings)


def decode_fingerprints(payload: bytearray) -> dict[str, int]:
    found = decode(payload)
    if not (isinstance(found, dict) and all(type(value) is int for value in found.values())):
        raise broken_protocol()
    return found


def are_readings(value: Any) -> bool:
    return isinstance(value, dict) and all(map(_is_tape, value.values()))


def _is_tape(tape: Any) -> bool:
    match tape:
        case [int(), list(samples)]:
            return all(type(sample) is list and list(map(type, sample)) == [int, int] for sample in samples)
    return False


def decode_call(payload: bytearray, trees: list[ast.Module | None]) -> tuple[str, dict[str, Any], int]:
    match decode(payload):
        case [str(function), int(line), dict(arguments)] if (
            function in PARAMETERS and arguments.keys() == PARAMETERS[function].keys()
        ):
            if function == "call_llm" and isinstance(tools := arguments["tools"], list):
                functions = sum(isinstance(tool, dict) for tool in tools)
                if functions > _MAX_FUNCTIONS:
                    raise SnippetError(f"Line {line} gives call_llm() over {_MAX_FUNCTIONS} functions. Give it fewer.")
                definitions = _definitions(trees) if functions else {}
                arguments["tools"] = [_describe(t, definitions) if isinstance(t, dict) else t for t in tools]
            return function, arguments, line
    raise broken_protocol()


_Definition = ast.FunctionDef | ast.AsyncFunctionDef


def _definitions(trees: list[ast.Module | None]) -> dict[str, _Definition]:
    """Each function by the name and first line that its code object has, and a dash for each file back."""
    found: dict[str, _Definition] = {}
    for back, tree in enumerate(trees):
        for node in ast.walk(tree) if tree else ():
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                found[f"{node.name}:{min(part.lineno for part in (node, *node.decorator_list))}{'-' * back}"] = node
    return found


def _describe(tool: dict[str, Any], definitions: dict[str, _Definition]) -> dict[str, Any]:
    match tool:
        case {"ref": int(ref), "name": str(name), "description": str(text), "at": str(at)} if at in definitions:
            schema = parameters_schema(definitions[at])
            if tool.get("bound") and schema["properties"]:
                del schema["properties"][next(iter(schema["properties"]))], schema["required"][:1]
            return {"ref": ref, "name": name, "description": cleandoc(text), "parameters": schema}
    raise broken_protocol()
