"""One connection to one server. Its owner task enters and leaves the SDK's client; any task may make calls."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from functools import cache, partial
from pathlib import Path
from typing import Any

import anyio
import mcp.types as types
from mcp.client import Client
from mcp.client.extension import advertise
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types.version import LATEST_MODERN_VERSION, MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel

from codexmcp import __version__
from codexmcp.config.settings import ServerConfig
from codexmcp.core.errors import ToolError, unwrap
from codexmcp.core.text import encodable
from codexmcp.servers.connector import ConnectOptions, Route
from codexmcp.servers.failures import Failures, is_oauth, is_servers_own, no_answer, required_visits, status_of
from codexmcp.servers.listing import Lister
from codexmcp.servers.oauth import OAuthLogin
from codexmcp.servers.operations import Operations
from codexmcp.servers.pending_call import PendingCall, answer, as_question
from codexmcp.servers.process import ServerProcess
from codexmcp.servers.roots import roots_of
from codexmcp.servers.stdio import StdioTransport
from codexmcp.servers.tool import CallOptions, ToolEntries
from codexmcp.servers.wire import TURNED_AWAY, Exchange, Wire, as_received, current_exchange

_GOODBYE_SECONDS = 1
_ALIVE_CHECK_SECONDS = 5
_RELISTEN_SECONDS = 1, 2, 4, 8, 16, 32
_ROOTS_SECONDS = 0.1
_TASKS_EXTENSION = "io.modelcontextprotocol/tasks"

type Work[Result] = Callable[[PendingCall], Awaitable[Result]]


class Connection:
    def __init__(
        self,
        server: ServerConfig,
        options: ConnectOptions,
        route: Route,
        process: ServerProcess | None,
        login: OAuthLogin | None,
        on_change: Callable[[], None],
    ) -> None:
        self._server = server
        self._transport, self._mode = route
        self._process = process
        self._login = login
        self._max_bytes = options.max_bytes
        self._shows_forms = options.shows_forms
        self._roots = partial(roots_of, server, options.folder, options.environment)
        self._has_new_roots = False
        self._on_change = on_change
        self.failures = Failures(server, process)
        self.operations = Operations(self, server.name, options.max_bytes if server.build else None)
        self._calls: dict[PendingCall, None] = {}
        self._wire: Wire | None = None
        self._opening = Exchange()
        self._crash: BaseException | None = None
        self._ready = anyio.Event()
        self._leave = anyio.Event()
        self._closing: asyncio.Task[None] | None = None
        self._hung_up = False
        self.alive = False
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        # It outlives whichever caller happened to come first, so it is in no task group and has a fresh context.
        self._owner = asyncio.create_task(self._own(), context=Context())

    @property
    def is_modern(self) -> bool:
        return self.client.protocol_version in MODERN_PROTOCOL_VERSIONS

    @property
    def instructions(self) -> str:
        return self.client.instructions or ""

    @property
    def may_have_prompts(self) -> bool:
        return self._mode == "stateless" or self.client.server_capabilities.prompts is not None

    @property
    def worth_another_route(self) -> bool:
        """After a failure to open: whether another mode or transport might have fared better."""
        if self._crash is None or is_oauth(self._crash):
            return False
        if self._transport == "stdio":
            return True
        return self._opening.sent and status_of(self._crash, self._opening) not in TURNED_AWAY

    async def opened(self) -> None:
        await self._ready.wait()
        if not self.alive:
            await self.close()
            raise self.failures.of_start(self._crash or _lost(), self._opening)

    def timed_out(self, seconds: float) -> ToolError:
        why = no_answer(seconds, "its startup_seconds")
        return self.failures.of_start(TimeoutError(why), Exchange(), "list its tools" if self.alive else "start")

    async def _own(self) -> None:
        current_exchange.set(self._opening)
        try:
            async with self._new_client() as self.client, anyio.create_task_group() as listener:
                current_exchange.set(None)
                self.alive = self._closing is None
                listener.start_soon(self._listen)
                self._ready.set()
                await self._leave.wait()
                listener.cancel_scope.cancel()
        except Exception as error:
            self._crash = self._noted(error)
        finally:
            self._ready.set()
            self.end()

    def _new_client(self) -> Client:
        _quieten_sdk()
        server = self._server
        if server.build:
            target = _build_quietly(server.build)
        else:
            self._wire = wire = Wire(shows_forms=self._shows_forms, on_end=self._on_hang_up)
            transport: Any
            if self._process:
                transport = StdioTransport(self._process, wire, self._max_bytes)
            else:
                from codexmcp.servers.remote import remote

                auth = self._login.auth() if self._login else None
                transport = remote(server, wire, auth, self._max_bytes, sse=self._transport == "sse")
            target = wire.open(transport)
        roots = self._roots()
        return Client(
            target,
            mode=LATEST_MODERN_VERSION if self._mode == "stateless" else self._mode,
            client_info=_identity(),
            message_handler=self._on_message,
            elicitation_callback=self._on_question,
            list_roots_callback=partial(self._on_roots, roots) if roots else None,
            extensions=[advertise(_TASKS_EXTENSION)] if self._wire else None,
            validate_tool_results=False,
            cache=None,
        )

    def _noted(self, raised: Exception) -> BaseException:
        error = unwrap(raised)
        if self._login:
            self._login.note_refusal(error)
        return error

    def _on_hang_up(self) -> None:
        self._hung_up = True
        self.end()

    def end(self) -> None:
        """Starts closing."""
        self.alive = False
        if self._closing is None:
            self._closing = asyncio.create_task(self._close(), context=Context())
            self._closing.add_done_callback(lambda _: self.closed.set_result(None))

    async def close(self) -> None:
        self.end()
        await asyncio.shield(self.closed)

    def kill(self) -> None:
        self.end()
        if self._process:
            self._process.kill()

    async def _close(self) -> None:
        # When it is the transport that ended, the owner is about to learn why.
        patient = self._ready.is_set() or self._hung_up
        try:
            self._leave.set()
            if patient:
                await asyncio.wait([self._owner], timeout=_GOODBYE_SECONDS)
            # The first cancellation may only get as far as the SDK's farewell to a server that never answers.
            for _ in range(2):
                if self._owner.cancel():
                    await asyncio.wait([self._owner], timeout=_GOODBYE_SECONDS)
        finally:
            if self._process:
                await self._process.stop(gently=patient)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._on_change()

    async def _listen(self) -> None:
        """A modern server tells only those who listen that its tools have changed."""
        offered = self.client.server_capabilities.tools
        if not (self.is_modern and (self._mode == "stateless" or (offered and offered.list_changed))):
            return
        pauses = iter(_RELISTEN_SECONDS)
        missed = False
        while True:
            with suppress(Exception):
                async with self.client.listen(tools_list_changed=True) as changes:
                    if missed:
                        self._on_change()
                    async for _ in changes:
                        pauses = iter(_RELISTEN_SECONDS)
                        self._on_change()
                    return
            if (pause := next(pauses, None)) is None:
                return
            missed = True
            await anyio.sleep(pause)

    async def _on_question(self, context: Any, params: Any) -> types.ElicitResult:
        known = current_exchange.get()
        calls = [known] if isinstance(known, PendingCall) and known in self._calls else self._calls
        return await answer(as_question(self._server.name, params), calls)

    async def _on_roots(self, roots: list[Path], context: Any) -> types.ListRootsResult:
        self._has_new_roots = not self.is_modern
        listed = [{"uri": root.as_uri(), "name": encodable(root.name)} for root in roots]
        return types.ListRootsResult.model_validate({"roots": listed})

    async def _let_roots_apply(self) -> None:
        """A server that asks for roots as it starts never says when it has applied them, and takes calls meanwhile."""
        self._has_new_roots = False
        with suppress(MCPError), anyio.move_on_after(_ALIVE_CHECK_SECONDS):
            await anyio.sleep(_ROOTS_SECONDS / 2)
            await self.client.session.send_ping()  # A busy server has read our answer by the time that it answers this.
        await anyio.sleep(_ROOTS_SECONDS / 2)

    async def fetch(self, request: Awaitable[BaseModel], exchange: Exchange) -> tuple[dict[str, Any], Any]:
        """The result in its wire form, and the SDK's view of it."""
        token = current_exchange.set(exchange)
        exchange.sent = exchange.answered = self._wire is None  # In process, nothing comes between us and the server.
        try:
            parsed = await request
        finally:
            current_exchange.reset(token)
            if self._wire:
                self._wire.pending.pop(exchange.id, None)
        result, exchange.result = exchange.result, None
        if result is None:
            result = parsed.model_dump(by_alias=True, mode="json", exclude_none=True, exclude={"structured_content"})
            result["structuredContent"] = getattr(parsed, "structured_content", None)
        return result, parsed

    async def list_tools(self, warn: Callable[[str], None]) -> ToolEntries:
        lister = Lister(self._server.name, self.client, self.fetch, warn)
        exchange = Exchange()
        # In stateless mode nothing is known of its capabilities.
        resourceful = self._mode == "stateless" or self.client.server_capabilities.resources is not None
        try:
            entries = await lister.tools(exchange, may_have_resources=resourceful)
            if self._has_new_roots:
                await self._let_roots_apply()
            return entries if self._wire else as_received(entries)[0]
        except Exception as raised:
            error = await self._settled(raised)
            raise self.failures.of_start(error, exchange, "list its tools") from None

    async def _settled(self, raised: Exception) -> BaseException:
        """The real error, once a connection that it ended is closed and its server's last words are in."""
        error = self._noted(raised)
        if isinstance(error, SessionNotFoundError):
            self.alive = False
            self._end_if_drained()
        elif self._closing or (self._process and isinstance(error, ConnectionClosedError)):
            await self.close()
        return self._crash or error if isinstance(error, ConnectionClosedError) else error

    def _end_if_drained(self) -> None:
        """A lost session stays open until each of its calls has heard for itself that it did not run."""
        if not (self.alive or self._calls):
            self.end()

    def new_call(self, options: CallOptions) -> PendingCall:
        return PendingCall(options, self._process.printed if self._process else 0)

    async def perform[Result](self, what: str, call: PendingCall, work: Work[Result]) -> Result:
        """Does the work on the call's clock, and turns its failure into one of ours."""
        self._calls[call] = None
        try:
            async with call.clock:
                if not self.alive:
                    raise _lost()
                try:
                    return await work(call)
                except MCPError as refusal:
                    if not await self._has_visited(refusal, call):
                        raise
                call.sent = call.accepted = False
                return await work(call)
        except Exception as raised:
            call.end()
            if call.clock.expired():
                raise self.failures.unknown(what, no_answer(call.options.seconds, call.options.setting)) from None
            if await self._was_interrupted(raised, call):
                raise self.failures.unknown(what, "it shut down during the call") from None
            raise self.failures.of_call(what, await self._settled(raised), call) from None
        finally:
            call.end()
            del self._calls[call]
            self._end_if_drained()

    async def _has_visited(self, refusal: MCPError, call: PendingCall) -> bool:
        """Whether the server turned the call away until the user has visited an address, and now they have."""
        if call.is_task or not (call.options.elicit and is_servers_own(refusal, call)):
            return False
        visits = required_visits(refusal)
        for visit in visits:
            if (await answer(as_question(self._server.name, visit), [call])).action != "accept":
                return False
        return bool(visits)

    async def _was_interrupted(self, error: Exception, call: PendingCall) -> bool:
        """A server on the SDK that shuts down in mid-call answers with the code that others use for any refusal.

        Only one that refused is still there to answer another request.
        """
        if not (isinstance(error, MCPError) and error.code == types.CONNECTION_CLOSED and is_servers_own(error, call)):
            return False
        if call.http_status or self._wire is None:  # It refused by its status, or it is ours and cannot shut down.
            return False
        with suppress(Exception), anyio.move_on_after(_ALIVE_CHECK_SECONDS):
            await self.fetch(self.client.list_tools(), Exchange())
            return False
        return True


def _lost() -> ConnectionClosedError:
    return ConnectionClosedError(types.CONNECTION_CLOSED, "Connection closed")


@cache
def _identity() -> types.Implementation:
    return types.Implementation(name="codexmcp", version=__version__)


def _quieten_sdk() -> None:
    """With no handler at all, Python prints a logger's warnings. An application's own handlers still get them."""
    for name in ("mcp", "client"):
        if not (logger := logging.getLogger(name)).handlers:
            logger.addHandler(logging.NullHandler())


def _build_quietly(build: Callable[[], Any]) -> Any:
    """A new MCPServer points every logger of the process at stderr, unless the root logger has a handler."""
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        return build()
    finally:
        logging.root.removeHandler(placeholder)
