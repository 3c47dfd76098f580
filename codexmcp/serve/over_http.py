"""Streamable HTTP, on loopback only and behind a bearer token."""

import asyncio
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from hmac import compare_digest
from secrets import token_urlsafe
from typing import Any

import uvicorn
from mcp.server import Server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from codexmcp.config.settings import Settings
from codexmcp.core.disk import locked, read_text, write_atomically
from codexmcp.core.errors import UsageError

TOKEN_VARIABLE = "CODEXMCP_SERVE_TOKEN"
_LEAST_TOKEN_CHARS = 16


def find_token(settings: Settings) -> tuple[str, str]:
    """The token, and where the user can find it."""
    token, source = settings.variables.get(TOKEN_VARIABLE, "").strip(), TOKEN_VARIABLE
    if not token:
        path = settings.home / "serve-token"
        with locked(path):
            if not path.exists():
                write_atomically(path, f"codexmcp_v1_{token_urlsafe(32)}\n".encode())
        token, source = read_text(path).strip(), str(path)
    if len(token) < _LEAST_TOKEN_CHARS or not (token.isascii() and token.isprintable()):
        raise UsageError(f"The token in {source} must be {_LEAST_TOKEN_CHARS} or more ASCII characters. Replace it.")
    return token, source


def listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UsageError(f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each reply waits for a delayed ACK.
    return listener


async def serve(server: Server[Any], listener: socket.socket, token: str | None) -> None:
    """Until it is cancelled."""
    hosts = [f"{name}:{listener.getsockname()[1]}" for name in ("127.0.0.1", "localhost")]
    # A page that another local program serves is no more ours than one from the web.
    security = TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=[f"http://{host}" for host in hosts])
    app = server.streamable_http_app(transport_security=security)
    config = uvicorn.Config(
        _requiring_token(token, app) if token else app, lifespan="off", ws="none", log_config=None, proxy_headers=False
    )
    web = _Uvicorn(config)
    async with server.session_manager.run():
        serving = asyncio.create_task(web.serve([listener]))
        try:
            await asyncio.shield(serving)
        finally:
            # A client's stream may stay open for ever. Hanging up ends its request in the ordinary way.
            web.should_exit = web.force_exit = True
            for connection in list(web.server_state.connections):
                connection.transport.abort()
            await serving


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the command's to handle."""
        yield


def _requiring_token(token: str, app: ASGIApp) -> ASGIApp:
    refusal = PlainTextResponse("Send the header Authorization: Bearer TOKEN.", 401, {"WWW-Authenticate": "Bearer"})

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        is_allowed = compare_digest(given.strip(), token.encode()) and scheme.lower() == b"bearer"
        await (app if is_allowed else refusal)(scope, receive, send)

    return guarded
