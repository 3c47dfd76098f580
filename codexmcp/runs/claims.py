"""Keeps a run from writing beside another of the same job, and holds a job's state from its reading to its saving."""

from typing import Any

import anyio

from codexmcp.core.errors import CodexError
from codexmcp.gate.caller import Span
from codexmcp.runs.replay import Replay
from codexmcp.store.jobs import JobLock, Jobs, SavedState

State = dict[str, Any]
_POLL_SECONDS = 0.02


class OverlapError(CodexError):
    """Another run does the work, or has done it, so this one is not to be resumed."""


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

    async def state_of(self, name: str, span: Span, *, dry_run: bool) -> SavedState:
        if not dry_run:
            self.require_alone()
            lock, has_said = self._locks.setdefault(name, self._jobs.lock(name)), False
            while other := lock.try_for(self._run):
                if not (has_said or self._is_own(other)):
                    span.notify(f"Waiting for run {other}, which has the state of {name!r}.")
                has_said = True
                await anyio.sleep(_POLL_SECONDS)
            if (other := lock.abandoned_by) and not self._is_own(other):
                show = f"`codexmcp runs show {other}`"
                span.notify(f"Run {other} ended before it saved the state, so its writes may be repeated. See {show}.")
        return self._jobs.load(name)

    def resumed_state(self, name: str, saved: SavedState, began_with: State, replay: Replay) -> State:
        """The state for a run that has read it before."""
        if saved.run == self._run or saved.state == began_with:
            return began_with
        # The items of a batch do different work, and a run that has written nothing has done none.
        if not replay.resume.follows_plan and (self._is_own(saved.run or "") or not replay.effects):
            return saved.state
        how = f"saved by run {saved.run}" if saved.run else "reset"
        raise OverlapError(f"The state of {name!r} was {how} after this run read it. Start a new run.")

    def save(self, states: dict[str, State]) -> None:
        for name, state in states.items():
            self._jobs.save(name, state, self._run)

    def release(self, *, is_unfinished: bool = False) -> None:
        """`is_unfinished` is for a run that wrote and saved no state, of which the next run is then told."""
        for name, lock in self._locks.items():
            lock.close(is_unfinished=is_unfinished and name is not None)

    def _is_own(self, run: str) -> bool:
        """Whether it is this run, or another item of its batch."""
        return run.partition("-")[0] == self._run.partition("-")[0]
