"""Hands a batch's items to Ray actors, and replaces those that are lost.

Ray is never let to retry anything. An item whose worker was lost goes to another, which resumes it from its journal.
"""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, redirect_stdout
from dataclasses import asdict
from math import ceil
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from codexmcp.cluster.worker import FROM_DRIVER, Setup, Shared, Worker, definitions_of, unsealed
from codexmcp.config.settings import DEFAULT_SERVER, Settings
from codexmcp.core.errors import CodexError, UsageError
from codexmcp.core.storage import Record
from codexmcp.runs.batches.engine import RunItem
from codexmcp.runs.batches.item import Item
from codexmcp.runs.batches.journal import BatchHistory
from codexmcp.runs.batches.outcome import Outcome
from codexmcp.runs.batches.spending import Spending
from codexmcp.runs.context import Context

_TRIES = 2  # An item that takes its worker down with it must not do so for ever.
_STOP_SECONDS = 15


@contextmanager
def connected(address: str) -> Iterator[int]:
    """Gives the cluster's number of CPUs. Enter it outside the event loop: it blocks, and sets signal handlers.

    Ray prints its news to sys.stdout, which meanwhile leads to stderr.
    """
    if "://" in address:
        raise UsageError("--ray takes HOST:PORT, auto or local, and is run on a machine of the cluster.")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    with redirect_stdout(sys.stderr), ExitStack() as stack:
        stack.callback(ray.shutdown)
        try:
            ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.CRITICAL)
        except (OSError, ValueError, RuntimeError, RayError) as error:
            raise UsageError(f"Cannot use the Ray cluster {address!r}: {error}") from None
        yield max(1, int(ray.cluster_resources().get("CPU", 0)))


@asynccontextmanager
async def workers_for(
    batch: BatchHistory, settings: Settings, config: Path | None, context: Context, jobs: int, cpus: int
) -> AsyncIterator[RunItem]:
    """A worker for each CPU, among which `jobs` items at a time are spread."""
    count = min(jobs, cpus, *(server.concurrency for server in context.scope.servers.values() if server.concurrency))
    files = settings.servers.get(DEFAULT_SERVER)
    setup = Setup(
        batch.id,
        settings.home,
        settings.locations.named_file(config),
        {name: getattr(settings, name) for name in FROM_DRIVER},
        lends_files_server=bool(files and files.build),
        definitions=definitions_of(settings, context.scope),
        workers=count,
    )
    pool = _Pool(setup, settings, context, batch.totals.spending, places=ceil(jobs / count))
    try:
        yield pool.run
    finally:
        await pool.aclose()


class _Pool:
    def __init__(self, setup: Setup, settings: Settings, context: Context, spending: Spending, places: int) -> None:
        self._setup = setup
        self._secrets = settings.masker
        self._notify = context.span.notify
        self._places = places
        self._spending = spending
        self._shared: Any = None
        self._workers: set[Any] = set()
        self._starting: set[asyncio.Task[None]] = set()
        self._free: asyncio.Queue[Any] = asyncio.Queue()
        """A worker is here once for each item that it has room for. One that a busy cluster has yet to start is not."""
        self._failure: CodexError | None = None

    async def run(self, _: Context, item: Item) -> Outcome:
        if self._shared is None:
            self._begin()
        message = self._secrets.seal({"type": "item", **asdict(item)})
        for _try in range(_TRIES):
            worker = await self._take()
            try:
                return Outcome(**self._read(await worker.run.remote(message))["outcome"])
            except RayError:
                self._replace(worker)
            finally:
                self._offer(worker)
        error = f"Line {item.row.line}: {_TRIES} workers were lost while they ran it. Ray's logs say why."
        return Outcome(item.number, self._setup.batch, None, "failed", error=error)

    async def aclose(self) -> None:
        for task in self._starting:
            task.cancel()
        stopping = [asyncio.ensure_future(worker.stop.remote()) for worker in self._workers]
        if stopping:
            await asyncio.wait(stopping, timeout=_STOP_SECONDS)
        for task in stopping:
            task.cancel()
        await asyncio.gather(*stopping, *self._starting, return_exceptions=True)

    def _begin(self) -> None:
        # Beside the driver, so that losing any other node does not lose it.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        self._shared = _actor(Shared, num_cpus=0, scheduling_strategy=here).remote(self._spending)
        self._notify(f"Waiting for Ray to start workers: {self._setup.workers}, with a CPU each.")
        for _ in range(self._setup.workers):
            self._add_worker()

    def _add_worker(self) -> None:
        self._starting.add(task := asyncio.create_task(self._start()))
        task.add_done_callback(self._starting.discard)

    async def _start(self) -> None:
        worker = _actor(Worker, num_cpus=1, scheduling_strategy="SPREAD").remote(self._setup, self._shared)
        try:
            self._read(await worker.start.remote())
        except (RayError, CodexError) as error:
            self._failure = UsageError(f"A worker could not start. {error}")
            self._free.shutdown(immediate=True)
            return
        self._workers.add(worker)
        for _ in range(self._places):
            self._offer(worker)

    def _offer(self, worker: Any) -> None:
        if not self._failure:
            self._free.put_nowait(worker)

    async def _take(self) -> Any:
        try:
            while (worker := await self._free.get()) not in self._workers:
                pass
        except asyncio.QueueShutDown:
            assert self._failure
            raise self._failure from None
        return worker

    def _replace(self, worker: Any) -> None:
        if worker in self._workers:
            self._workers.remove(worker)
            ray.kill(worker)  # It may only be out of reach.
            self._notify("A worker was lost. Its items go on from their journals, on another.")
            self._add_worker()

    def _read(self, message: str) -> Record:
        reply = unsealed(message, self._secrets)
        for notice in reply["notices"]:
            self._notify(notice)
        if "error" in reply:
            raise CodexError(reply["error"])
        return reply


def _actor(kind: type, **options: Any) -> Any:
    return ray.remote(max_restarts=0, max_task_retries=0, **options)(kind)
