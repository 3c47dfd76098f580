"""The functions that a snippet is given, as it calls them. agent/snippet_functions.py does what each asks.

Each signature serves editors, through codexmcp.snippet, the check before a run, and the host's check of what arrives.
A body runs in the worker, and gives the arguments to send. A call that may be blocking or awaited is typed as Any.
"""

# mypy: disable-error-code="no-any-return"

from binascii import b2a_base64
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from io import BytesIO
from types import NoneType, UnionType
from typing import Any, NoReturn, cast, get_origin

# What codexmcp.snippet offers.
__all__ = [
    "answer",
    "attach",
    "bytes_of",
    "call_agent",
    "call_llm",
    "call_mcp_tool",
    "get_mcp_tool_details",
    "job_state",
    "list_mcp_tools",
    "result_of",
    "run_snippet",
]

Arguments = dict[str, object]

SIGNATURES: dict[str, Callable[..., Arguments]] = {}
FUNCTIONS: dict[str, Callable[..., Arguments]] = {}
"""Those that ask the host."""
AWAITED: set[str] = set()
"""In a snippet that uses asyncio, these are awaited. They are journalled, so a resume does not repeat them.

The others only look something up. They always block, and a resume asks again.
"""


def _given[Function: Callable[..., Any]](function: Function) -> Function:
    SIGNATURES[function.__name__] = function

    @wraps(function)
    def outside(*arguments: object, **keywords: object) -> NoReturn:
        raise RuntimeError(f"{function.__name__}() works only in a snippet. Run this file with `codexmcp run`.")

    return cast(Function, outside)


def _look_up[Function: Callable[..., Any]](function: Function) -> Function:
    FUNCTIONS[function.__name__] = function
    return _given(function)


def _awaited[Function: Callable[..., Any]](function: Function) -> Function:
    AWAITED.add(function.__name__)
    return _look_up(function)


def _send(arguments: Arguments) -> Any:
    """The worker sends what a body returns, and the snippet gets the reply, whose type the signature gives."""
    return arguments


@_awaited
def call_mcp_tool(name: str, arguments: object = None, *, raw: object = False, parse: object = False) -> Any:
    """The tool's structured content, or else its text. `parse` reads text that is JSON; `raw` gives the whole."""
    return _send({"name": name, "arguments": {} if arguments is None else arguments, "raw": raw, "parse": parse})


@_awaited
def call_llm(  # type: ignore[no-untyped-def]
    prompt: str | Sequence[Mapping[str, Any]] = None,  # type: ignore[assignment]  # noqa: RUF013
    *,
    system: str | None = None,
    schema: Mapping[str, Any] | bool | None = None,
    tools: Iterable[str | Callable[..., Any]] | Callable[..., Any] | None = None,
    model: str | None = None,
    max_steps: int | None = None,
    stop_on: str | Callable[..., Any] | None = None,
    options: Mapping[str, Any] | None = None,
    messages=None,
    prompt_or_messages=None,
) -> Any:
    """A model's text, or data that is valid against `schema`. `options` are fields for its requests."""
    prompts = [given for given in (prompt, messages, prompt_or_messages) if given is not None]
    if len(prompts) != 1:
        raise TypeError("call_llm() takes one prompt: a string or a list of messages.")
    settings = {"system": system, "schema": schema, "tools": tools, "model": model, "max_steps": max_steps}
    return _send({"prompt": prompts[0], **settings, "stop_on": stop_on, "options": options})


@_awaited
def call_agent(name: str, task: str) -> Any:
    """Another agent's answer, as text."""
    return _send(locals())


@_awaited
def run_snippet(name: str, args: Mapping[str, Any] | None = None) -> Any:
    """Another snippet's result."""
    return _send(locals())


@_look_up
def result_of(run_id: str) -> Any:
    """The whole result of an earlier run of this chat, or with "input" all that was piped into it."""
    return _send(locals())


@_look_up
def attach(data: bytes | bytearray | memoryview | BytesIO | str, mime_type: str) -> str:
    """A media marker for the data. A string is taken as base64."""
    given: Any = data.getvalue() if hasattr(data, "getvalue") else data
    text = given if type(data) is str else b2a_base64(given, newline=False).decode()
    return _send({"data": text, "mime_type": mime_type})


@_look_up
def bytes_of(marker: str) -> bytes:
    """The bytes behind a media marker."""
    return _send(locals())


@_look_up
def list_mcp_tools(
    query: str | None = None, server: str | None = None, limit: int | None = 8, offset: int | None = 0
) -> list[dict[str, Any]]:
    """The tools that match, best first. With no query or server, the servers."""
    return _send(locals())


@_look_up
def get_mcp_tool_details(names: Sequence[str] | str) -> list[dict[str, Any]]:
    """The tools of these names, with their schemas."""
    return _send(locals())


@_look_up
def job_state() -> dict[str, Any]:
    """A dict of JSON data that belongs to this snippet's name and folder. It is saved when a real run completes."""
    return _send({})


@_given
def answer(text: object) -> NoReturn:
    """Ends the snippet. In a chat the text is the turn's answer, and elsewhere it is the result."""
    return _send(locals())  # type: ignore[misc]


def _types(annotation: Any) -> tuple[type, ...]:
    members = annotation.__args__ if isinstance(annotation, UnionType) else (annotation,)
    return tuple(get_origin(member) or member for member in members)


ACCEPTED = {
    name: {key: _types(kind) for key, kind in function.__annotations__.items() if key != "return"}
    for name, function in SIGNATURES.items()
}
"""For each function, the annotated parameters, which are the ones that it sends, with the types that each may have."""

_AS_JSON = {Sequence: list, Iterable: list, Mapping: dict} | {kind: kind for kind in (str, int, bool, NoneType, object)}
PARAMETERS = {
    name: {key: tuple(_AS_JSON[kind] for kind in kinds if kind in _AS_JSON) for key, kinds in ACCEPTED[name].items()}
    for name in FUNCTIONS
}
"""The same, as they reach the host."""
BLOCKING = FUNCTIONS.keys() - AWAITED


def wrong_type(function: str, parameter: str, given: type) -> str:
    wanted = " or ".join(kind.__name__ for kind in PARAMETERS[function][parameter] if kind is not NoneType)
    return f"{function}: {parameter} must be {wanted}, not {given.__name__}."
