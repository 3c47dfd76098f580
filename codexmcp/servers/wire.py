"""Stands between the SDK's session and any transport, to see what became of each request.

Results are taken off the wire here, and the session gets an empty one in their place. It would validate them
whole, which is slow for a large result and loses all of a listing or a result over one malformed part.
The SDK's client middleware could do that part, but adds 30% to a call's CPU time and sees neither ids nor a hang-up.
"""

import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import Context, ContextVar
from dataclasses import dataclass
from typing import Any, Self

from mcp.client import Transport
from mcp.shared.message import SessionMessage
from mcp.types import CLIENT_CAPABILITIES_META_KEY, JSONRPCRequest, JSONRPCResponse
from pydantic_core import PydanticSerializationError, from_json, to_json

from codexmcp.core.imports import collector_paused

TURNED_AWAY = (401, 403, 429)
"""HTTP statuses that are about who asks, so that another mode or transport would fare no better."""
LARGE_BYTES = 2**16
_ITEMS = {
    "tools/call": "content",
    "tools/list": "tools",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "resources/read": "contents",
    "prompts/list": "prompts",
    "prompts/get": "messages",
    "tasks/get": "content",
    "tasks/result": "content",
}
# An escaped backslash and a whole pair are matched too, so that neither is taken for the start of a half.
_SURROGATE = re.compile(rb"(?i)\\(?:\\|ud[89ab][\da-f]{2}\\ud[c-f][\da-f]{2}|(ud[89a-f][\da-f]{2}))")
_COMPLETE = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


@dataclass(eq=False)
class Exchange:
    """What the wire and the transports know of a request, and the SDK does not tell."""

    sent: bool = False
    accepted: bool = False
    """The server took one of its POSTs, so the failure of a later one does not show that nothing ran."""
    answered: bool = False
    """The server itself replied. The errors that the SDK and our transports make up look just like a server's."""
    id: int | str | None = None
    result: dict[str, Any] | None = None
    http_status: int | None = None
    """Of a refusal."""


current_exchange: ContextVar[Exchange | None] = ContextVar("current_exchange", default=None)


def repaired(data: bytearray) -> bytes:
    """JSON with U+FFFD for each byte that is not UTF-8, and for each half of a pair, as when an emoji is cut."""
    valid = bytes(data) if data.isascii() else data.decode("utf-8-sig", errors="replace").encode()
    return _SURROGATE.sub(lambda found: rb"\ufffd" if found[1] else found[0], valid)


def parse(data: bytearray) -> Any:
    try:
        return _parse(data)
    except ValueError:
        if (better := repaired(data)) == data:
            raise
    return _parse(better)


def _parse(data: bytes | bytearray) -> Any:
    if len(data) < LARGE_BYTES:
        return from_json(data, cache_strings="keys")
    with collector_paused():
        return from_json(data, cache_strings="all")  # Rows repeat short values too, and the worker keeps them shared.


def as_received(value: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """What a server in this process gave, as it would have come over a wire, and its size there."""
    try:
        return value, len(to_json(value))
    except PydanticSerializationError:
        data = bytearray(json.dumps(value).encode())
        return parse(data), len(data)


def oversized(max_bytes: int) -> str:
    return f"its reply is larger than {max_bytes / 2**20:,.10g} MB (to allow more, raise limits.max_result_mb)"


class Wire:
    """Both streams of a transport."""

    def __init__(self, *, shows_forms: bool, on_end: Callable[[], None]) -> None:
        self._shows_forms = shows_forms
        self.on_end = on_end
        self.pending: dict[int | str | None, tuple[Exchange, str | None]] = {}

    @asynccontextmanager
    async def open(self, transport: Transport) -> AsyncIterator[tuple[Self, Self]]:
        async with transport as (self._reader, self._writer):
            yield self, self

    async def send(self, item: SessionMessage, /) -> None:
        request, exchange = item.message, current_exchange.get()
        if isinstance(request, JSONRPCRequest):
            if not self._shows_forms and request.params:
                _withhold_elicitation(request.params)
            if request.method == "initialize" and request.params:
                # Ours are for the stateless protocol, and some older servers refuse a key that they do not know.
                request.params["capabilities"].pop("extensions", None)
            if exchange:
                self.pending.pop(exchange.id, None)  # A call that has had to answer a question is sent again.
                exchange.id, exchange.result, exchange.answered = request.id, None, False
                self.pending[request.id] = exchange, _ITEMS.get(request.method)
        await self._writer.send(item)

    async def receive(self) -> SessionMessage | Exception:
        return await anext(self)

    async def __anext__(self) -> SessionMessage | Exception:
        try:
            item = await anext(self._reader)
        except StopAsyncIteration:
            self.on_end()
            raise
        if isinstance(item, Exception):
            return item
        reply = item.message
        if isinstance(reply, JSONRPCResponse) and (stand_in := self.take(reply.id, reply.result)):
            reply.result = stand_in
        return item

    def take(self, request_id: int | str, result: dict[str, Any]) -> dict[str, Any] | None:
        """Gives a final result to the exchange that waits for it, and returns the one to show the session."""
        if (waiting := self.pending.get(_id(request_id))) is None:
            return None
        exchange, key = waiting
        exchange.answered = True
        if key is None or result.get("resultType") not in ("complete", "task", None):
            return None
        del self.pending[exchange.id]
        exchange.result = result
        items = _with_headers(result.get(key)) if key == "tools" else []
        return {key: items, **_COMPLETE}

    def note_error(self, request_id: int | str | None) -> None:
        """A transport calls this for each error reply that it has read from the server."""
        if request_id is not None and (waiting := self.pending.get(_id(request_id))):
            waiting[0].answered = True

    @property
    def last_context(self) -> Context | None:
        """Over HTTP, this lets the SDK answer a server's question in the context of the call that caused it."""
        return getattr(self._reader, "last_context", None)

    def __aiter__(self) -> Self:
        return self

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """The transport closes its own streams."""


def _id(echoed: int | str) -> int | str:
    """Some servers echo a number as a string."""
    return int(echoed) if isinstance(echoed, str) and echoed.isdecimal() and len(echoed) < 20 else echoed


def _withhold_elicitation(params: dict[str, Any]) -> None:
    """The SDK offers it whenever there is a callback, and we need one to decline the servers that ask regardless."""
    offered = params.get("capabilities") or params.get("_meta", {}).get(CLIENT_CAPABILITIES_META_KEY, {})
    offered.pop("elicitation", None)


def mirrors_headers(tool: dict[str, Any]) -> bool:
    """Whether the tool wants some arguments copied into HTTP headers, which is the session's job."""
    return isinstance(schema := tool.get("inputSchema"), dict) and b'"x-mcp-header"' in to_json(schema)


def _with_headers(tools: Any) -> list[dict[str, Any]]:
    return [
        {"name": tool["name"], "inputSchema": {**tool["inputSchema"], "type": "object"}}
        for tool in (tools if isinstance(tools, list) else ())
        if isinstance(tool, dict) and isinstance(tool.get("name"), str) and mirrors_headers(tool)
    ]
