"""The SDK's two HTTP transports, on a client that bounds a reply and reports what the SDK would hide."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import PARSE_ERROR, JSONRPCError, JSONRPCResponse
from pydantic_core import to_json

from codexmcp.config.settings import ServerConfig
from codexmcp.servers.wire import LARGE_BYTES, TURNED_AWAY, Exchange, Wire, current_exchange, oversized, parse, repaired

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.UnsupportedProtocol)


class OversizedEventError(httpx2.SSEError):
    """One event of a stream is larger than a result may be."""


def network_failure(error: BaseException | None, url: str) -> str:
    """The error in words, if it is the network's."""
    if isinstance(error, OversizedEventError):
        return str(error)
    if isinstance(error, httpx2.RequestError):
        host = httpx2.URL(url).netloc.decode()  # The rest of a URL may hold a key.
        return f"the connection to {host} failed ({str(error) or type(error).__name__})"
    return ""


class _ObservingClient(httpx2.AsyncClient):
    def __init__(self, server: ServerConfig, wire: Wire, auth: httpx2.Auth | None, max_bytes: int, sse: bool) -> None:
        super().__init__(
            headers=dict(server.headers),
            auth=auth,
            # Only connecting is timed here: every request has its own deadline, and an idle stream is no fault.
            timeout=httpx2.Timeout(None, connect=server.startup_seconds),
            limits=httpx2.Limits(max_connections=None),
        )
        self._wire = wire
        self._max_bytes = max_bytes
        self._sse = sse

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        exchange = current_exchange.get() if request.method == "POST" else None
        try:
            response = await super().send(request, **options)
        except httpx2.RequestError as error:
            if exchange:
                exchange.sent = exchange.accepted or not isinstance(error, _NEVER_SENT)
            self._on_failure(request)
            raise
        # A probe that was turned away is followed by a handshake, whose failure says less.
        if exchange and not (response.is_error and exchange.http_status in TURNED_AWAY):
            exchange.http_status = response.status_code if response.is_error else None
        if exchange and response.is_success:
            exchange.accepted = True
        if response.is_error:
            self._on_failure(request)
        if response.is_redirect:
            return response
        headers = response.headers.copy()
        for name in ("content-encoding", "content-length", "transfer-encoding"):
            headers.pop(name, None)
        body = _BoundedBody(response, self._wire, self._max_bytes, exchange)
        return httpx2.Response(response.status_code, headers=headers, stream=body, request=response.request)

    def _on_failure(self, request: httpx2.Request) -> None:
        # After one failed POST the SDK's SSE transport sends nothing more, and tells nobody.
        if self._sse and request.method == "POST":
            self._wire.on_end()


class _BoundedBody(httpx2.AsyncByteStream):
    """A response, unpacked, and read a message at a time before the SDK reads it.

    That shows which errors are the server's own. And a large result goes straight to the wire: through the SDK's
    event parser, 50 MB take twice the memory and 40% more CPU time.
    """

    def __init__(self, response: httpx2.Response, wire: Wire, max_bytes: int, exchange: Exchange | None) -> None:
        self._response = response
        self._wire = wire
        self._max_bytes = max_bytes
        self._content_type = response.headers.get("content-type", "").lower()
        self._request_id = exchange.id if exchange else None

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._events() if "text/event-stream" in self._content_type else self._whole()

    async def aclose(self) -> None:
        await self._response.aclose()

    async def _whole(self) -> AsyncIterator[bytes]:
        body = bytearray()
        async for chunk in self._response.aiter_bytes():
            body += chunk
            if len(body) > self._max_bytes:
                error = {"code": PARSE_ERROR, "message": oversized(self._max_bytes)}
                yield to_json({"jsonrpc": "2.0", "id": self._request_id, "error": error})
                return
        yield self._inspected(body)

    async def _events(self) -> AsyncIterator[bytes]:
        line = bytearray()
        async for chunk in self._response.aiter_bytes():
            for piece in chunk.splitlines(keepends=True):
                line += piece
                if len(line) > self._max_bytes:
                    raise OversizedEventError(oversized(self._max_bytes))
                if not piece.endswith((b"\n", b"\r")):
                    continue
                if line.startswith(b"data:"):
                    ending = b"\r\n" if piece.endswith(b"\r\n") else piece[-1:]
                    del line[: len(b"data:")], line[-len(ending) :]
                    line = bytearray(b"data:" + self._inspected(line) + ending)
                yield bytes(line)
                line = bytearray()

    def _inspected(self, message: bytearray) -> bytes:
        """The message that the SDK is to see."""
        with suppress(ValueError):
            if len(message) >= LARGE_BYTES or b'"error"' in message:
                data = parse(message)
                if isinstance(data, dict) and data.get("error"):
                    self._note_error(JSONRPCError.model_validate(data))
                elif len(message) >= LARGE_BYTES:
                    reply = JSONRPCResponse.model_validate(data)
                    if stand_in := self._wire.take(reply.id, reply.result):
                        return to_json({"jsonrpc": "2.0", "id": reply.id, "result": stand_in})
        return repaired(message)

    def _note_error(self, reply: JSONRPCError) -> None:
        # An error in a POST's body answers that POST, even with no id. Where the SDK skips the body, it makes one up.
        readable = ("application/json", "text/event-stream") if self._response.is_success else "application/json"
        if self._content_type.startswith(readable) and self._response.status_code != HTTPStatus.ACCEPTED:
            self._wire.note_error(reply.id if self._request_id is None else self._request_id)


class _CheckedWriter:
    def __init__(self, writer: Any) -> None:
        self._writer = writer

    async def send(self, item: Any, /) -> None:
        # Text that cannot be encoded must fail here, in its own call: in the SDK's writer it ends the connection.
        item.message.model_dump_json()
        if exchange := current_exchange.get():
            exchange.sent = True
        await self._writer.send(item)


@asynccontextmanager
async def remote(
    server: ServerConfig, wire: Wire, auth: httpx2.Auth | None, max_bytes: int, *, sse: bool
) -> AsyncIterator[tuple[Any, Any]]:
    client = _ObservingClient(server, wire, auth, max_bytes, sse)
    if not sse:
        transport = streamable_http_client(
            server.url, http_client=client, max_sse_event_size=max_bytes, keep_open_on_network_error=True
        )
        async with client, transport as (reader, writer):
            yield reader, _CheckedWriter(writer)
        return
    opened = sse_client(server.url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=max_bytes)
    async with opened as (reader, writer):
        yield _until_unreadable(reader), _CheckedWriter(writer)


async def _until_unreadable(reader: Any) -> AsyncIterator[Any]:
    """Nobody can tell which call an unreadable event answers, so all of them fail now and not at their timeouts."""
    async for item in reader:
        if isinstance(item, Exception):
            return
        yield item
