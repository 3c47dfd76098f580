"""Runs programs, each in a confined worker that can do nothing but send requests."""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import anyio

from codexmcp.config.settings import Limits
from codexmcp.core.concurrency import FairSemaphore
from codexmcp.sandbox import protocol
from codexmcp.sandbox.execution import Execution
from codexmcp.sandbox.language.functions import AWAITED
from codexmcp.sandbox.language.libraries import needs_libraries
from codexmcp.sandbox.language.program import Program, prepare
from codexmcp.sandbox.processes import ParentProcess, Worker
from codexmcp.sandbox.requests import (
    SKIPPED,
    FinalAnswer,
    Handler,
    NeedsSkippedValue,
    OnPrint,
    Recorder,
    Request,
    SnippetError,
)

__all__ = [
    "SKIPPED",
    "FinalAnswer",
    "Handler",
    "NeedsSkippedValue",
    "Recorder",
    "Request",
    "Sandbox",
    "SnippetError",
    "Worker",
]

_GRACE_SECONDS = 0.05
_MOST_KEPT = 8
_LANGUAGE_PROBE = """
try:
    getattr(lambda: 0, "__globals__")
except PermissionError:
    return True
return False
"""


def _for_worker(file: Program) -> dict[str, Any]:
    return {"code": file.code, "source": file.source, "awaited": file.awaited}


class Sandbox:
    def __init__(
        self, limits: Limits, environment: Mapping[str, str] = os.environ, *, layers: Collection[str] | None = None
    ) -> None:
        """`layers` narrows the operating system's layers to those named, so that each can be proved alone."""
        self._limits = limits
        self._layers = layers
        self._environment = environment
        self._parents: dict[bool, ParentProcess] = {}
        """By whether it holds the data libraries, whose size would slow every fork."""
        self._kept: dict[str, Worker] = {}
        self.missing_layers: list[str] = []
        self.places: defaultdict[int, FairSemaphore] = defaultdict(lambda: FairSemaphore(limits.max_workers))
        """For workers, by depth: in one pool, snippets that run others could take every place and wait for ever."""

    def warm(self, modules: frozenset[str] = frozenset()) -> None:
        """Starts the clean parent and a first worker, without waiting for either."""
        if (has_libraries := needs_libraries(modules)) not in self._parents:
            parent = self._live_parent(modules)
            parent.keep_spare(modules if has_libraries else ())
            parent.preload(["asyncio"])  # After the fork, so that a blocking snippet does not wait for it.

    async def run(
        self,
        program: Program,
        args: dict[str, Any],
        handle: Handler,
        on_print: OnPrint,
        recorder: Recorder | None = None,
        worker: Worker | None = None,
    ) -> Any:
        """The snippet's result as JSON data. However it ends, no handler is left running and no print is lost.

        It runs in a fresh worker, or in the lasting one that is given.
        """
        if program.problems:
            raise SnippetError("\n".join(f"Line{str(each).removeprefix('line')}" for each in program.problems))
        recorder = recorder or Recorder()
        seed, readings = recorder.earlier()
        job = {
            "snippet": _for_worker(program),
            "helpers": {name: _for_worker(helper) for name, helper in program.helpers.items()},
            "makes_calls": not program.names_read.isdisjoint(AWAITED),
            "args": args,
            "seed": seed,
            "readings": readings,
            "is_resumed": recorder.is_resumed,
            "lasts": worker is not None,
        }
        worker, began = worker or self.take_worker(program.modules), time.monotonic()
        value = await self._converse(protocol.RUN, job, worker, program, handle, on_print, recorder)
        worker.spent_seconds += min(time.monotonic() - began, self._limits.cpu_seconds)
        worker.trees += [file.tree for file in program.files]
        return value

    def take_worker(self, modules: frozenset[str] = frozenset(), *, lasts: bool = False) -> Worker:
        return self._live_parent(modules).take(modules, lasts=lasts)

    def keep(self, key: str, worker: Worker) -> None:
        """Holds on to a lasting worker, for as long as it is one of the latest few."""
        self._kept[key] = worker
        if len(self._kept) > _MOST_KEPT:
            self._kept.pop(next(iter(self._kept))).close()

    def take_kept(self, key: str, modules: frozenset[str] = frozenset()) -> Worker | None:
        """None unless it can run another snippet in full. A confined worker cannot load more modules."""
        if worker := self._kept.pop(key, None):
            has_time = worker.spent_seconds <= (protocol.LASTING_CPU_FACTOR - 1) * self._limits.cpu_seconds
            if has_time and modules <= worker.modules and worker.is_alive():
                return worker
            worker.close()
        return None

    async def probe(self) -> dict[str, bool]:
        """Each layer, and whether a worker that tried to get past it was stopped."""

        async def no_calls(request: Request) -> None:
            raise SnippetError("The probe made a call.")

        language = await self.run(prepare(_LANGUAGE_PROBE), {}, no_calls, lambda *printed: None)
        worker = self.take_worker()
        system = await self._converse(
            protocol.PROBE, None, worker, Program(""), no_calls, lambda *printed: None, Recorder()
        )
        return {"language": language, **system}

    async def aclose(self) -> None:
        parents, self._parents = self._parents.values(), {}
        while self._kept:
            self._kept.popitem()[1].close()
        for parent in parents:
            parent.dismiss()
        deadline = time.monotonic() + _GRACE_SECONDS
        try:
            while any(parent.is_alive() for parent in parents) and time.monotonic() < deadline:
                await anyio.sleep(0.001)
        finally:
            for parent in parents:
                parent.close()

    def _live_parent(self, modules: frozenset[str]) -> ParentProcess:
        parent = self._parents.get(has_libraries := needs_libraries(modules))
        if not (parent and parent.is_alive()):
            if parent:
                parent.close()
            parent = ParentProcess(self._limits, self._environment, self._layers, has_libraries=has_libraries)
            self._parents[has_libraries] = parent
        return parent

    async def _converse(
        self,
        kind: int,
        job: Any,
        worker: Worker,
        program: Program,
        handle: Handler,
        on_print: OnPrint,
        recorder: Recorder,
    ) -> Any:
        execution = Execution(worker, self._limits, program, handle, on_print, recorder)
        try:
            execution.start(kind, job)
            self._live_parent(worker.modules).keep_spare(worker.modules, lasts=worker.lasts)
            return await execution.result()
        finally:
            reported = execution.missing_layers or ()
            self.missing_layers += [layer for layer in reported if layer not in self.missing_layers]
            await execution.close()
