"""Keeps a run from writing beside another of the same job, and holds a job's state from its reading to its saving."""

from typing import Any

import anyio

from codexmcp.core.errors import CodexError
from codexmcp.gate.caller import Span
from codexmcp.store.jobs import JobLock, Jobs

State = dict[str, Any]
_POLL_SECONDS = 0.02


class OverlapError(CodexError):
    """The other run is doing the work, so this one is not to be resumed."""


class Claims:
    """Those of one run, through all its attempts. Release them when it ends."""

    def __init__(self, jobs: Jobs, run: str) -> None:
        self._jobs = jobs
        self._run = run
        self._locks: dict[str | None, JobLock] = {}
        """On each state by name, and under None on the job."""
        self._overlap: OverlapError | None = None

    def claim_job(self, name: str, arguments: str) -> None:
        """If it is taken, this run may read and never write: what it reads may be from before the other's writes."""
        lock = self._locks[None] = self._jobs.lock(name, arguments)
        if other := lock.try_for(self._run):
            self._overlap = OverlapError(
                f"Run {other} of {name!r} was under way, in this folder and with the same arguments, when this one "
                f"began. So this one has made no write. See `codexmcp runs show {other}`."
            )

    def require_alone(self) -> None:
        if self._overlap:
            raise self._overlap

    async def state_of(self, name: str, began_with: State | None, span: Span, *, dry_run: bool) -> State:
        """`began_with` is what an earlier attempt of this run read."""
        if not dry_run:
            self.require_alone()
            lock, has_said = self._locks.setdefault(name, self._jobs.lock(name)), False
            while other := lock.try_for(self._run):
                if not has_said and other.partition("-")[0] != self._run.partition("-")[0]:  # Not within a batch.
                    span.notify(f"Waiting for run {other}, which has the state of {name!r}.")
                has_said = True
                await anyio.sleep(_POLL_SECONDS)
        saved = self._jobs.load(name)
        if began_with is None:
            return saved.state
        if saved.run != self._run and saved.state != began_with:
            how = f"saved by run {saved.run}" if saved.run else "reset"
            raise CodexError(f"The state of {name!r} was {how} after this run read it. Start a new run.")
        return began_with

    def save(self, states: dict[str, State]) -> None:
        for name, state in states.items():
            self._jobs.save(name, state, self._run)

    def release(self) -> None:
        for lock in self._locks.values():
            lock.close()
