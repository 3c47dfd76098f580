"""One server across its connections. It is started on demand, again after it dies, and not again just after failing."""

import asyncio
import time
from contextvars import Context
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import anyio

from codexmcp.config.settings import ServerConfig
from codexmcp.core.errors import ToolError
from codexmcp.servers.connector import ConnectOptions, Connector
from codexmcp.servers.sdk import import_client
from codexmcp.servers.tool import ToolEntries

if TYPE_CHECKING:
    from anyio.abc import TaskStatus

    from codexmcp.servers.connection import Connection

MAX_LISTING_AGE = 24 * 3600
SEARCH_BACKOFF = 10
"""A failed start is not repeated for as long as it took; for a mere search, that many times as long."""
_MAX_STARTING = 8
_SLOT_SECONDS = 5
"""A start that takes longer is probably waiting and not working, so the next one may begin."""
_MAX_IDLE = 8
_MAX_LISTINGS = 3


@dataclass
class Capacity:
    """Bounds how many servers of a pool start at once, and how many run without having been called."""

    idle: set[ManagedServer] = field(default_factory=set)
    closed: bool = False

    @cached_property
    def _starts(self) -> anyio.Semaphore:
        """Made late, as it imports anyio's backend, which a search of cached tools can do without."""
        return anyio.Semaphore(_MAX_STARTING)

    async def hold_start_slot(self, task_status: TaskStatus[None]) -> None:
        async with self._starts:
            task_status.started()
            await anyio.sleep(_SLOT_SECONDS)


@dataclass
class LiveListing:
    """What a running server offers."""

    connection: Connection
    entries: ToolEntries
    warnings: list[str]
    listed_at: float
    """Zero once the server has said that its tools changed."""


class ListingObserver(Protocol):
    def listed(self, listing: LiveListing) -> None: ...
    def changed(self) -> None: ...
    def timed_out(self) -> None: ...


class ManagedServer:
    def __init__(self, config: ServerConfig, options: ConnectOptions, capacity: Capacity) -> None:
        self.config = config
        self.home = options.home
        self.connector = Connector(config, options, self._on_change)
        self.observer: ListingObserver | None = None
        self._capacity = capacity
        self._listing: LiveListing | None = None
        self._changes = 0
        self._in_use = False
        self._shut_down = False
        self._attempt: asyncio.Task[LiveListing | ToolError] | None = None
        self._failure: tuple[str, float, float] | None = None
        """Its message, when it ended and how long it took."""

    def prestart(self) -> None:
        if not (self._attempt or self._shut_down or self._capacity.closed):
            self.connector.prestart()

    def current_listing(self, *, for_call: bool) -> LiveListing | None:
        """None if the server has to be asked. One that is wanted for a call is never stopped for being idle."""
        if for_call and not self._in_use:
            self._in_use = True
            self._capacity.idle.discard(self)
        listing = self._listing
        if listing and listing.connection.alive and abs(time.time() - listing.listed_at) < MAX_LISTING_AGE:
            return listing
        return None

    async def list_tools(self, *, for_call: bool) -> LiveListing:
        """Connects if need be, and lists. Callers share one attempt, which none of them can cancel."""
        if self._attempt is None:
            self._back_off(1 if for_call else SEARCH_BACKOFF)
            # It outlives its first caller, so it belongs to no caller's task group or context.
            self._attempt = asyncio.create_task(self._try_to_list(), context=Context())
        attempt = self._attempt
        await asyncio.wait([attempt])
        if attempt.cancelled():
            raise self._closed_error()
        if isinstance(result := attempt.result(), ToolError):
            raise ToolError(str(result))  # Each caller gets its own, as an exit masks an error in place.
        return result

    async def finish_listing(self) -> None:
        """Waits for an attempt that is under way, so that the next one tells what is true from now on."""
        if self._attempt:
            await asyncio.wait([self._attempt])

    def forget_failure(self) -> None:
        self._failure = None

    async def reset(self) -> None:
        """Drops the connection and the listing, which may both depend on who is logged in."""
        await self.finish_listing()
        self.forget_failure()
        self._on_change()
        if self.connector.connection:
            await self.connector.connection.close()

    def shut_down(self) -> list[asyncio.Future[None]]:
        """Starts stopping it for good, and gives what to wait for."""
        self._shut_down = True
        self._capacity.idle.discard(self)
        stopping = self.connector.shut_down()
        if self._attempt:
            self._attempt.cancel()
            stopping.append(self._attempt)  # type: ignore[arg-type]
        return stopping

    def _closed_error(self) -> ToolError:
        return ToolError(f"Server {self.config.name!r} was shut down.")

    def _back_off(self, factor: int) -> None:
        if self._shut_down or self._capacity.closed:
            raise self._closed_error()
        if self._failure:
            message, ended, took = self._failure
            if time.monotonic() < ended + took * factor:
                raise ToolError(message)

    def _on_change(self) -> None:
        self._changes += 1
        if self._listing:
            self._listing.listed_at = 0
        if self.observer:
            self.observer.changed()

    async def _try_to_list(self) -> LiveListing | ToolError:
        result: LiveListing | ToolError
        try:
            async with anyio.create_task_group() as slot:
                await slot.start(self._capacity.hold_start_slot)
                began = time.monotonic()
                try:
                    result = self._listing = await self._list_in_time()
                    self._failure = None
                    if self.observer:
                        self.observer.listed(result)
                except ToolError as error:
                    result, self._failure = error, (str(error), time.monotonic(), time.monotonic() - began)
                slot.cancel_scope.cancel()
        finally:
            self._attempt = None
        idle = self._capacity.idle
        if (connection := self.connector.running) and not self._in_use and self not in idle:
            if len(idle) < _MAX_IDLE:
                idle.add(self)
            else:
                connection.end()
        return result

    async def _list_in_time(self) -> LiveListing:
        self.connector.prestart()
        await anyio.sleep(0)  # The other servers that are being started spawn now, and get ready during the import.
        import_client()
        with anyio.move_on_after(self.config.startup_seconds):
            # Some servers announce a change as they start, which would leave their listing always stale.
            for _ in range(_MAX_LISTINGS):
                if (listing := await self._list()).listed_at:
                    break
            return listing
        error = self.connector.give_up()
        if self.observer:
            self.observer.timed_out()
        raise error

    async def _list(self) -> LiveListing:
        if connection := self.connector.running:
            try:
                return await self._list_on(connection)
            except ToolError:
                if connection.alive:
                    raise
        return await self._list_on(await self.connector.connect())

    async def _list_on(self, connection: Connection) -> LiveListing:
        changes = self._changes
        warnings: list[str] = []
        entries = await connection.list_tools(warnings.append)
        return LiveListing(connection, entries, warnings, time.time() if changes == self._changes else 0)
