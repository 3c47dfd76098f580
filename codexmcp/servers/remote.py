"""The SDK's two HTTP transports, on a client that bounds a reply and reports what the SDK would hide."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import PARSE_ERROR
from pydantic_core import to_json

from codexmcp.config.settings import ServerConfig
from codexmcp.servers.wire import TURNED_AWAY, UNUSABLE, current_exchange, oversized

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.UnsupportedProtocol)


class _Client(httpx2.AsyncClient):
    def __init__(self, server: ServerConfig, auth: httpx2.Auth | None, max_bytes: int) -> None:
        super().__init__(
            headers=dict(server.headers),
            auth=auth,
            # Only connecting is timed here: every request has its own deadline, and an idle stream is no fault.
            timeout=httpx2.Timeout(None, connect=server.startup_seconds),
            limits=httpx2.Limits(max_connections=None),
        )
        self._max_bytes = max_bytes
        self.on_failed_post: Callable[[], None] = lambda: None

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        exchange = current_exchange.get()
        if request.method != "POST" or exchange is None:
            return await super().send(request, **options)
        try:
            response = await super().send(request, **options)
        except httpx2.RequestError as error:
            exchange.sent = not isinstance(error, _NEVER_SENT)
            self.on_failed_post()
            raise
        if response.is_error:
            # A probe that was turned away is followed by a handshake, whose failure says less.
            if exchange.http_status not in TURNED_AWAY:
                exchange.http_status = response.status_code
            self.on_failed_post()
        else:
            exchange.http_status = None
        if response.is_redirect or "text/event-stream" in response.headers.get("content-type", "").lower():
            return response
        return await self._bounded(response, exchange.id)

    async def _bounded(self, response: httpx2.Response, request_id: int | str | None) -> httpx2.Response:
        chunks, size = [], 0
        try:
            async for chunk in response.aiter_bytes():
                chunks.append(chunk)
                size += len(chunk)
                if size > self._max_bytes:
                    error = {"code": PARSE_ERROR, "message": UNUSABLE + oversized(self._max_bytes)}
                    chunks = [to_json({"jsonrpc": "2.0", "id": request_id, "error": error})]
                    break
        finally:
            await response.aclose()
        headers = response.headers.copy()
        for name in ("content-encoding", "content-length", "transfer-encoding"):
            headers.pop(name, None)
        return httpx2.Response(
            response.status_code, headers=headers, content=b"".join(chunks), request=response.request
        )


class _Outbox:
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
    server: ServerConfig, auth: httpx2.Auth | None, max_bytes: int, *, sse: bool, on_end: Callable[[], None]
) -> AsyncIterator[tuple[Any, Any]]:
    client = _Client(server, auth, max_bytes)
    if not sse:
        transport = streamable_http_client(
            server.url, http_client=client, max_sse_event_size=max_bytes, keep_open_on_network_error=True
        )
        async with client, transport as (reader, writer):
            yield reader, _Outbox(writer)
        return
    # After one failed POST the SDK's SSE transport sends nothing more, and tells nobody.
    client.on_failed_post = on_end
    opened = sse_client(server.url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=max_bytes)
    async with opened as (reader, writer):
        yield _until_unreadable(reader), _Outbox(writer)


async def _until_unreadable(reader: Any) -> AsyncIterator[Any]:
    """Nobody can tell which call an unreadable event answers, so all of them fail now and not at their timeouts."""
    async for item in reader:
        if isinstance(item, Exception):
            return
        yield item
