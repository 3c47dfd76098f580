"""What runs on a node: one warm runtime, which takes items until the batch ends.

No secret passes through Ray. A worker reads the node's own configuration, items and outcomes travel sealed, and a
failure goes back as masked text, since Ray would write an exception to its logs.
"""

import asyncio
import logging
import os
import traceback
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ray.exceptions import RayError

from codexmcp.catalog.scope import Scope
from codexmcp.config.load import load_settings
from codexmcp.config.settings import DEFAULT_SERVER, ServerConfig, Settings
from codexmcp.core.errors import CapError, CodexError, UsageError
from codexmcp.core.events import Event, Notice, Usage
from codexmcp.core.secrets import Secrets
from codexmcp.core.storage import Record, decode
from codexmcp.files_server.default import files_server
from codexmcp.gate.budget import RateLimit
from codexmcp.gate.caller import Session
from codexmcp.runs.batches.item import Item, ItemRunner
from codexmcp.runs.batches.journal import BatchHistory
from codexmcp.runs.batches.rows import Row
from codexmcp.runs.batches.spending import Spending
from codexmcp.runs.journal import Journals
from codexmcp.runtime import Invocation

FROM_DRIVER = ("allow", "no_confirmations", "allowlists", "limits")
"""The fields of Settings in which the driver's word holds on every node."""


@dataclass(frozen=True)
class Setup:
    """All that a worker is told as it starts."""

    batch: str
    home: Path
    config: Path | None
    settings: Mapping[str, Any]
    """Those named in FROM_DRIVER."""
    lends_files_server: bool
    definitions: Mapping[str, object]
    """The driver's, which the node's must equal."""
    workers: int


def definitions_of(settings: Settings, scope: Scope) -> dict[str, object]:
    llm = settings.llm
    model = settings.masker.mask_data([llm.model, llm.code_model, llm.base_url])
    return {"the model": model, **{f"server {name!r}": server.fingerprint for name, server in scope.servers.items()}}


def unsealed(message: str, secrets: Secrets) -> Record:
    return decode(secrets.unseal(message), Path("A message of the cluster"))


class Shared:
    """An actor that holds the batch's one window of writes, and what its caps are checked against."""

    def __init__(self, spending: Spending) -> None:
        self._rate = RateLimit()
        self._spending = spending

    async def note(self, item: int, usage: Usage, is_completed: bool) -> None:
        self._spending.note(item, usage, is_completed=is_completed)

    async def so_far(self) -> Usage:
        return self._spending.total

    async def wait(self, calls: int, seconds: float) -> list[float]:
        delays: list[float] = []
        await self._rate.wait(calls, seconds, delays.append)
        return delays


class _RemoteRate(RateLimit):
    def __init__(self, actor: Any) -> None:
        self.failure: CodexError | None = None
        self._actor = actor

    async def wait(self, calls: int, seconds: float, on_wait: Callable[[float], None]) -> None:
        try:
            delays = await self._actor.wait.remote(calls, seconds)
        except RayError:
            self.failure = CodexError("The actor that keeps the rate of writes was lost, so no more can be made.")
            raise self.failure from None
        for delay in delays:
            on_wait(delay)


class _RemoteAccount:
    """An actor takes one caller's messages in order, so a total includes all that this worker has noted."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def note(self, item: int, usage: Usage, *, is_completed: bool = False) -> None:
        if usage.requests:
            self._actor.note.remote(item, usage, is_completed)

    async def so_far(self) -> Usage:
        try:
            total: Usage = await self._actor.so_far.remote()
        except RayError:
            raise CapError("The actor that keeps the batch's spending was lost, so its caps cannot be kept.") from None
        return total


class Worker:
    """An actor. Each reply is a sealed record, with `error` if the batch cannot go on here."""

    def __init__(self, setup: Setup, shared: Any) -> None:
        logging.disable()  # Libraries log what servers sent them.
        self._setup = setup
        self._rate = _RemoteRate(shared)
        self._account = _RemoteAccount(shared)
        self._secrets = Secrets()
        self._invocation: Invocation | None = None
        self._notices: list[str] = []
        self._tasks: set[asyncio.Future[Record]] = set()

    async def start(self) -> str:
        return await self._reply(self._start())

    async def run(self, item: str) -> str:
        return await self._reply(self._run(item))

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._invocation:
            await self._invocation.aclose()

    async def _reply(self, work: Awaitable[Record]) -> str:
        self._tasks.add(task := asyncio.ensure_future(work))
        try:
            reply = await task
        except Exception as error:
            said = str(error) if isinstance(error, CodexError) else traceback.format_exc()
            reply = {"error": self._secrets.mask(f"On {os.uname().nodename}: {said}")}
        finally:
            self._tasks.discard(task)
        notices, self._notices = self._notices, []
        return self._secrets.seal({"type": "reply", "notices": self._secrets.mask_data(notices), **reply})

    async def _start(self) -> Record:
        setup = self._setup
        settings = self._settings(_shared_folder(setup))
        self._invocation = invocation = Invocation(settings, self._note)
        self._secrets = invocation.secrets
        job = BatchHistory.read(invocation.journals, setup.batch).job
        self._context = invocation.context(job.agent, Session(is_job=not job.dry_run, rate=self._rate))
        if job.lacks_secret:
            raise UsageError("The batch's code or arguments hold a secret that is not configured here.")
        ours = definitions_of(settings, self._context.scope)
        for name in sorted(ours.keys() | setup.definitions.keys()):
            if ours.get(name) != setup.definitions.get(name):
                raise UsageError(
                    f"The definition of {name} is not the one where the batch was started. Start Ray with the "
                    "variables that the configuration uses."
                )
        self._items = ItemRunner(invocation.runner, invocation.journals, setup.batch, job, self._account)
        return {}

    def _settings(self, folder: Path) -> Settings:
        setup = self._setup
        environment = {**os.environ, "CODEXMCP_HOME": str(setup.home), "CODEXMCP_CONFIG": str(setup.config or "")}
        settings = load_settings(folder=folder, environment=environment)
        servers = {name: _share_of(server, setup.workers) for name, server in settings.servers.items()}
        if setup.lends_files_server:
            servers[DEFAULT_SERVER] = files_server(settings)
        return replace(settings, servers=servers, **setup.settings)

    async def _run(self, message: str) -> Record:
        if self._rate.failure:
            raise self._rate.failure
        item = unsealed(message, self._secrets)
        outcome = await self._items.run(self._context, Item(item["number"], Row(**item["row"]), item["has_run"]))
        self._account.note(outcome.item, Usage(**outcome.usage), is_completed=outcome.status == "completed")
        return {"outcome": vars(outcome)}

    def _note(self, event: Event) -> None:
        if isinstance(event, Notice):
            self._notices.append(event.text)


def _shared_folder(setup: Setup) -> Path:
    """The folder to work in. Seeing the driver's lock on the batch shows that journals and their locks are shared."""
    journals = Journals(setup.home, Secrets())
    try:
        is_shared = journals.status_without_end(setup.batch) == "running"
    except OSError:
        is_shared = False
    if not is_shared:
        raise UsageError(
            f"{setup.home} is not shared with the machine that started the batch, or its file locks are not. Without "
            "both, a write could be repeated."
        )
    if not (folder := Path(BatchHistory.read(journals, setup.batch).header["folder"])).is_dir():
        raise UsageError(f"There is no folder {folder}. Every node needs the project at the same path.")
    return folder


def _share_of(server: ServerConfig, workers: int) -> ServerConfig:
    """A server's own bounds are for the whole batch."""
    return replace(
        server,
        concurrency=server.concurrency and max(1, server.concurrency // workers),
        calls_per_minute=server.calls_per_minute and server.calls_per_minute / workers,
    )
