"""The tree of what a run does. Each step journals itself, and on a resume first asks the replay.

A worker's step holds its calls. A call_llm or call_agent holds the model's requests and the tools that it used.
"""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from hashlib import sha256
from math import inf
from time import perf_counter
from typing import Any, Self

from codexmcp.core.errors import BadCallError, CodexError, ModelError, ToolError
from codexmcp.core.text import shorten
from codexmcp.runs.attempt import Attempt
from codexmcp.runs.claims import State
from codexmcp.runs.decisions import brief
from codexmcp.runs.exact_replay import DifferenceError
from codexmcp.runs.history import MODEL_REQUEST, ROOT, Entry, key_of
from codexmcp.runs.replay import Verdict, Wanted
from codexmcp.sandbox.host import Recorder


class Step:
    """Enter it for as long as it takes. By itself it holds other steps, and is made again on a resume."""

    is_listed = False
    """Whether it is one of the run's calls, with a number that people see."""
    is_replayed_whole = False
    is_worker = False

    def __init__(self, attempt: Attempt, parent: Step | None, name: str, arguments: Any) -> None:
        self.attempt = attempt
        self.parent = parent
        self.name = name
        self.arguments = arguments
        key = key_of(arguments)
        self._key = key if self.is_listed else sha256(key.encode()).hexdigest()[:32]
        self._begun: dict[int, int] = {}
        self._nth = parent._count(hash((name, key))) if parent else 0
        self.agent: str | None = parent.agent if parent else None
        """Whose scope it is in, if that is not the run's own."""
        self.outer_step: Step | None = parent.outer_step if parent else None
        """The step of another run, in which an agent began this one."""
        self.number: int | None = None
        self.past: Entry | None = None
        """What an earlier attempt did in its place."""
        self.asked = attempt.answers_seen
        self.seen = inf
        self._lockstep = attempt.replay and attempt.replay.lockstep
        self._open_children = 0
        self._is_open = True
        self._unseen: list[Step] = []

    @classmethod
    def under(cls, parent: Step, name: str, arguments: Any) -> Self:
        return cls(parent.attempt, parent, name, arguments)

    def _count(self, child: int) -> int:
        nth = self._begun[child] = self._begun.get(child, -1) + 1
        return nth

    async def __aenter__(self) -> Self:
        self.open()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if self._lockstep and self.parent and self.parent.is_worker and isinstance(error, ToolError | None):
                await self._take_turn()
        finally:
            self.close()

    def open(self) -> None:
        if self.is_listed and self.attempt.pauses:
            self.attempt.pauses.call_began()
        if self._lockstep:
            self._lockstep.busy(self)
            if self.parent and not self.parent.is_worker:
                self.parent._open_children += 1
                self._lockstep.at_rest(self.parent)

    def close(self) -> None:
        self._is_open, parent = False, self.parent
        if self.is_listed and self.attempt.pauses:
            self.attempt.pauses.call_ended()
        if parent and not parent.is_worker:
            parent._unseen.append(self)
        if self._lockstep:
            if parent and not parent.is_worker:
                parent._open_children -= 1
            if parent and parent._is_open and not parent._open_children:
                self._lockstep.busy(parent)
            self._lockstep.at_rest(self)

    async def _take_turn(self) -> None:
        if self._lockstep:
            await self._lockstep.turn(self, (self.past.seen, self.past.ended) if self.past else (inf, 0))

    @contextmanager
    def resting(self) -> Iterator[None]:
        """For a wait that only other steps can end."""
        if self._lockstep:
            self._lockstep.at_rest(self)
        yield
        if self._lockstep:
            self._lockstep.busy(self)

    def was_seen(self) -> None:
        if self.number is not None:
            self.seen = self.attempt.answers_seen
            self.attempt.saw(self.number)
            if self.past and self.attempt.replay:
                self.attempt.replay.saw(self.past)

    async def perform(self, make: Callable[[], Awaitable[Any]]) -> Any:
        """What `make` gives, or what it gave in an earlier attempt."""
        verdict = await self._consult() if self.attempt.replay else Verdict("make")
        self.past = verdict.entry
        if verdict.action == "replay":
            return self._replayed()
        self._begin()
        started = perf_counter()
        try:
            result = await make()
        except BaseException as error:
            # Only a failure that its caller can go on from is ever replayed.
            said = {"error": str(error)} if isinstance(error, ModelError) else {}
            said = error.fields if isinstance(error, ToolError) else said
            self._end("error" if isinstance(error, Exception) else "cancelled", perf_counter() - started, **said)
            raise
        self._end("ok", perf_counter() - started, result=result if self.is_replayed_whole else None)
        return result

    async def _consult(self) -> Verdict:
        assert self.attempt.replay
        return self.attempt.replay.enter(self._wanted(), whole=self.is_replayed_whole)

    def _wanted(self, *, is_tool: bool = False) -> Wanted:
        return Wanted(self._under, self.name, self._key, self._nth, self.arguments, is_tool)

    @property
    def _under(self) -> int:
        return (self.parent and self.parent.number) or ROOT

    def _replayed(self) -> Any:
        assert self.past and self.attempt.replay
        self._keep_past()
        self.claim_inner()
        if self.past.outcome != "ok":
            record = self.past.record
            raise ModelError(record["error"]) if self.name == MODEL_REQUEST else ToolError.from_fields(record)
        return self.past.record.get("result")

    def claim_inner(self) -> None:
        assert self.past and self.attempt.replay
        for entry in self.attempt.replay.claim_inner(self.past):
            self._list_past(entry)

    def _keep_past(self, **fields: Any) -> None:
        assert self.past
        self.number = self.past.number
        self._add(under=self._under, nth=self._nth, at=self.asked, **fields)
        self._list_past(self.past)

    def _list_past(self, entry: Entry) -> None:
        assert self.attempt.replay
        if entry.number > ROOT and entry.outcome != "started":
            outcome = "replayed" if entry.outcome == "ok" else entry.outcome
            self._list(entry.number, entry.name, outcome, entry.arguments if entry.writes else None)
            if entry.failed and entry.seen != inf and self.attempt.replay.can_retry(entry):
                self.attempt.replayed_failures.append(entry.number)

    def _list(self, number: int, name: str, outcome: str, written: Any = None) -> None:
        call = self.attempt.calls[number] = {"call": number, "tool": name, "outcome": outcome}
        if written is not None:
            call["arguments"] = written

    def _begin(self, **fields: Any) -> None:
        if self.past:
            self.number = self.past.number
        elif self.number is None:
            self.number = self.attempt.next_call() if self.is_listed else self.attempt.next_step()
        identity = {"arguments": self.arguments, "server": None} if self.is_listed else {"key": self._key}
        fields |= {} if self.past else {"outcome": "started"}
        self._add(tool=self.name, **identity, under=self._under, nth=self._nth, at=self.asked, **fields)

    def _end(self, outcome: str, seconds: float, **fields: Any) -> None:
        assert self.number is not None
        self._add(outcome=outcome, seconds=round(seconds, 4), **{"error": None, "result": None, **fields})
        if self.is_listed:
            self._list(self.number, self.name, outcome)
        if self.is_replayed_whole:
            self.attempt.journal.flush()

    async def look_up(self, name: str, arguments: Any, ask: Callable[[], Awaitable[Any]]) -> Any:
        """A resume asks again. Only the repeat of a completed run gets what was found then."""
        identity = key_of([name, arguments])
        key = f"{sha256(identity.encode()).hexdigest()[:16]} {self._count(hash(identity))}"
        if self.past and self.attempt.is_repeat and key in (found := self.past.record.get("found", {})):
            return found[key]
        if self.attempt.is_test:
            raise DifferenceError(f"it now asks for {name} {brief(arguments)}.")
        self._add(found={key: (value := await ask())})
        return value

    def _add(self, **fields: Any) -> None:
        self.attempt.note(self.number, **fields)


class TaskStep(Step):
    """A task for another agent, or a change to the stored snippets."""

    is_listed = is_replayed_whole = True


class ActionStep(Step):
    """An agent's use of a meta-tool. A run that it begins has a journal of its own, and is resumed from that."""

    is_replayed_whole = True

    @property
    def inner_run(self) -> str | None:
        return self.past.record.get("inner") if self.past else None

    def begins_run(self, run: str) -> None:
        self._add(inner=run)
        self.attempt.journal.flush()


class ModelStep(Step):
    is_listed = is_replayed_whole = True

    def open(self) -> None:
        """The model is sent every answer that its conversation has had so far."""
        assert self.parent
        for step in self.parent._unseen:
            step.was_seen()
        self.parent._unseen.clear()
        self.asked = self.attempt.answers_seen
        super().open()

    async def _consult(self) -> Verdict:
        assert self.attempt.replay
        return await self.attempt.replay.decide(self, self._wanted())

    def _begin(self, **fields: Any) -> None:
        past, self.past = self.past, None
        super()._begin(**{"retries": past.number} if past else {})


class CallbackStep(Step):
    """A model calls one of the snippet's own functions, which takes its turn among the worker's answers."""

    @asynccontextmanager
    async def in_worker(self) -> AsyncIterator[None]:
        await self._take_turn()
        if self._lockstep and self.parent:
            self._lockstep.busy(self.parent.parent)
        with self.resting():
            yield

    def close(self) -> None:
        super().close()
        assert self.parent
        self.parent._unseen.remove(self)  # Its place in the order is where the worker saw it.


class WorkerStep(Step, Recorder):
    """The run's own snippet, or one that it runs."""

    is_worker = True
    job_name = ""
    _began_with: State | None = None
    """The job state that it was given, until it hands that back."""

    @classmethod
    def root(cls, attempt: Attempt, outer_step: Step | None) -> Self:
        step = cls(attempt, None, "run", None)
        step.number, step.past = ROOT, attempt.replay.entries.get(ROOT) if attempt.replay else None
        step.outer_step = outer_step
        step._begin()
        return step

    @property
    def is_resumed(self) -> bool:  # type: ignore[override]
        return self._lockstep is not None

    def earlier(self) -> tuple[bytes, list[Any]]:
        seed = (self.past and self.past.record.get("seed")) or os.urandom(32).hex()
        self._add(seed=seed)
        return bytes.fromhex(seed), self.past.readings if self.past else []

    def took(self, tags: list[Any], readings: dict[str, Any] | None) -> None:
        for step in tags:
            if step:
                step.was_seen()
        if readings:
            self._add(readings=readings)

    def left(self, fingerprints: dict[str, int]) -> None:
        if self.parent:
            return
        then = (
            self.past.record.get("variables", {})
            if self.past and self.attempt.is_repeat and not self.attempt.is_test
            else {}
        )
        for name in (name for name in then if fingerprints.get(name) != then[name]):
            raise CodexError(f"{shorten(name, 80)} now comes out different.")
        self._add(variables=fingerprints)

    async def job_state(self) -> State:
        name, attempt = self.job_name, self.attempt
        if not name:
            raise BadCallError("job_state: only a stored snippet or a file has a state, and this code has no name.")
        if name in attempt.job_states and attempt.job_states[name] is None:
            raise BadCallError(f"job_state: {name!r} is running twice at once in this run. Run it once at a time.")
        state, attempt.job_states[name] = attempt.job_states.get(name), None
        earlier = self.past.record.get("state") if self.past else None
        if state is None and attempt.claims:
            saved = await attempt.claims.state_of(name, attempt.caller.span, dry_run=attempt.dry_run)
            state = saved.state
            if attempt.replay and earlier is not None:
                state = attempt.claims.resumed_state(name, saved, earlier, attempt.replay)
            self._add(state=state)
        self._began_with = state if state is not None else earlier or {}
        return self._began_with

    def left_job_state(self, state: State) -> None:
        if self._began_with is not None:
            self.attempt.job_states[self.job_name], self._began_with = state, None

    def close(self) -> None:
        super().close()
        if self._began_with is not None:  # It failed, and its caller may go on.
            self.left_job_state(self._began_with)

    def idle(self) -> None:
        if self._lockstep:
            self._lockstep.at_rest(self)
