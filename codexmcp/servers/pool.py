"""Every MCP server of a process, each started when it is first needed, and the way that an invocation reaches them."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from codexmcp.config.settings import ServerConfig, Settings
from codexmcp.core.concurrency import FairSemaphore, Pace, PacedSemaphore
from codexmcp.core.errors import ToolError, UsageError
from codexmcp.servers.connector import ConnectOptions
from codexmcp.servers.managed import Capacity, ManagedServer
from codexmcp.servers.oauth import OAuthLogin, can_log_in
from codexmcp.servers.process import inherited, working_folder
from codexmcp.servers.prompts import Prompt
from codexmcp.servers.roots import default_root
from codexmcp.servers.sdk import import_client
from codexmcp.servers.tool import CallOptions, Elicit, NotDeliveredError, OnProgress, Tool, ToolResult

if TYPE_CHECKING:
    from codexmcp.servers.connection import Connection


class ServerPool:
    """Two invocations share a running server if they would have started it in the same way."""

    def __init__(self) -> None:
        self._capacity = Capacity()
        self._servers: dict[Hashable, ManagedServer] = {}
        self._queues: dict[Hashable, tuple[FairSemaphore, FairSemaphore]] = {}
        self._write_queues: dict[str, FairSemaphore] = {}
        self._paces: dict[str, Pace] = {}

    def server(self, config: ServerConfig, options: ConnectOptions, owner: object) -> ManagedServer:
        """An in-process server is made of its owner's objects, so nobody else gets it."""
        # The fingerprint leaves credentials out, but two sets of them must not share a connection.
        given = *config.env.values(), *config.headers.values(), *config.oauth.values()
        key: tuple[Hashable, ...] = (config.fingerprint, config.mode, config.args, config.url, given)
        key += (config.startup_seconds, options.home, options.max_bytes, options.shows_forms)
        key += (config.roots and tuple(options.folder / root for root in config.roots),)
        if config.transport == "stdio":
            key += (working_folder(config, options.folder), default_root(config, options.folder), options.environment)
        elif config.build:
            key += (owner,)
        if (server := self._servers.get(key)) is None:
            server = self._servers[key] = ManagedServer(config, options, self._capacity)
        return server

    def queues(self, config: ServerConfig, concurrency: int) -> tuple[FairSemaphore, FairSemaphore]:
        """One for all of a server's calls, and one for its writes: many servers lose data when two writes overlap."""
        key = (
            config.fingerprint,
            config.concurrency,
            config.calls_per_minute,
            config.concurrency is None and concurrency,
        )
        if (queues := self._queues.get(key)) is None:
            writes = self._write_queues.setdefault(config.fingerprint, FairSemaphore(1))
            queues = self._queues[key] = self._call_queue(config, concurrency), writes
        return queues

    def _call_queue(self, config: ServerConfig, concurrency: int) -> FairSemaphore:
        places, strict = config.concurrency or concurrency, config.concurrency is not None
        if not config.calls_per_minute:
            return FairSemaphore(places, strict=strict)
        # Evenly spaced, as a service that allows 60 calls in a minute often means one in a second.
        pace = self._paces.setdefault(config.fingerprint, Pace())
        return PacedSemaphore(places, pace, 60 / config.calls_per_minute, strict=strict)

    async def release(self, servers: set[ManagedServer]) -> None:
        """Stops these servers and forgets them."""
        self._servers = {key: server for key, server in self._servers.items() if server not in servers}
        await _stop(servers)

    async def aclose(self) -> None:
        self._capacity.closed = True
        await _stop(set(self._servers.values()))


async def _stop(servers: set[ManagedServer]) -> None:
    """If it is cancelled, the servers are killed at once, and their tasks still clean up."""
    if stopping := [task for server in servers for task in server.shut_down()]:
        try:
            await asyncio.wait(stopping)
        except asyncio.CancelledError:
            for server in servers:
                server.connector.kill()
            raise


class Connections:
    """The pool as one invocation uses it: with its folder, environment, limits and warnings."""

    def __init__(self, pool: ServerPool, settings: Settings, warn: Callable[[str], None], *, shows_forms: bool) -> None:
        self._pool = pool
        self._limits = settings.limits
        self._warn = warn
        max_bytes = settings.limits.max_result_mb * 2**20
        environment = inherited(settings.environment)
        self._options = ConnectOptions(settings.home, settings.folder, environment, max_bytes, shows_forms)
        self._servers: dict[int, tuple[ServerConfig, ManagedServer]] = {}
        """By the config's id, as it cannot be hashed. Holding the config keeps that id its own."""

    def server(self, config: ServerConfig) -> ManagedServer:
        if known := self._servers.get(id(config)):
            return known[1]
        if config.problem:
            named = repr(config.name) in config.problem
            raise ToolError(config.problem if named else f"Server {config.name!r} cannot start: {config.problem}")
        server = self._pool.server(config, self._options, self)
        self._servers[id(config)] = config, server
        return server

    def queues(self, config: ServerConfig) -> tuple[FairSemaphore, FairSemaphore]:
        return self._pool.queues(config, self._limits.concurrency)

    def prestart(self, config: ServerConfig) -> None:
        """Spawns a stdio server now, and imports the SDK while that and a worker get ready. A failure shows at use."""
        with suppress(ToolError):
            self.server(config).prestart()
            asyncio.get_running_loop().call_soon(import_client)

    async def call(
        self,
        config: ServerConfig,
        tool: Tool,
        arguments: dict[str, Any],
        *,
        on_progress: OnProgress | None = None,
        elicit: Elicit | None = None,
    ) -> ToolResult:
        """Raises OutcomeUnknownError if the call was sent and no usable answer came, and otherwise ToolError."""
        server, may_retry = self.server(config), True
        options = self._call_options(config, on_progress, elicit)
        while True:
            listing = server.current_listing(for_call=True) or await server.list_tools(for_call=True)
            entry = listing.entries.get(tool.bare_name)
            if entry and tool.read_only and not Tool.is_read_only(config, entry):
                raise ToolError(f"{tool.name} was not called: its server no longer marks it read-only. Call it again.")
            try:
                return await listing.connection.operations.call(tool, entry or {}, arguments, options)
            except NotDeliveredError:
                if not may_retry:
                    raise
                may_retry = False

    def _call_options(self, config: ServerConfig, on_progress: OnProgress | None, elicit: Elicit | None) -> CallOptions:
        if config.tool_seconds is None:
            seconds, setting = self._limits.tool_seconds, "limits.tool_seconds or CODEXMCP_TOOL_SECONDS"
        else:
            seconds, setting = config.tool_seconds, "this server's tool_seconds"
        return CallOptions(seconds, setting, on_progress, elicit, self._warn, self)

    async def prompts(self, config: ServerConfig) -> list[Prompt]:
        connection = await self._connection(config)
        listed = await connection.operations.list_prompts(self._call_options(config, None, None))
        return [Prompt.from_listed(config, each) for each in listed]

    async def fill(self, prompt: Prompt, arguments: dict[str, str], elicit: Elicit | None = None) -> str:
        connection, options = await self._connection(prompt.server), self._call_options(prompt.server, None, elicit)
        return prompt.text_of(await connection.operations.get_prompt(prompt.bare_name, arguments, options), self._warn)

    async def _connection(self, config: ServerConfig) -> Connection:
        server = self.server(config)
        return (server.current_listing(for_call=True) or await server.list_tools(for_call=True)).connection

    async def login(self, config: ServerConfig, open_url: Callable[[str], Awaitable[None]]) -> None:
        """Has the user authorize us in a browser, and stores the tokens."""
        server, login = self._remote(config)
        if not can_log_in(config):
            raise UsageError(f"Server {config.name!r} has an Authorization header. Remove it to log in instead.")
        if not login.has_challenge:
            # Connecting draws out the server's challenge, which says where to log in and for which scopes.
            login.create()
            await server.reset()
            with suppress(ToolError):
                await server.list_tools(for_call=False)
        await login.authorize(open_url)
        await server.reset()

    async def logout(self, config: ServerConfig) -> None:
        """Revokes the server's tokens if it allows that, and deletes them."""
        server, login = self._remote(config)
        await server.reset()
        if login.exists:
            await login.delete()

    def _remote(self, config: ServerConfig) -> tuple[ManagedServer, OAuthLogin]:
        if not config.url and not config.problem:
            raise UsageError(f"Server {config.name!r} has no URL, so it has no login. Give it its key in `env`.")
        return self.server(config), OAuthLogin(self._options.home, config)

    async def aclose(self) -> None:
        """Stops this invocation's in-process servers. The others keep running for the next invocation."""
        await self._pool.release({server for config, server in self._servers.values() if config.build})
