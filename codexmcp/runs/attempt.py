"""One attempt at a run: it numbers and journals the steps beneath it, and sees its writes to their end."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from math import inf
from typing import Any

import anyio

from codexmcp.core.errors import CodexError
from codexmcp.core.events import Outcome
from codexmcp.core.storage import Record
from codexmcp.core.text import shorten
from codexmcp.gate.caller import Caller
from codexmcp.runs.claims import Claims, State
from codexmcp.runs.decisions import Decider, Resume
from codexmcp.runs.exact_replay import ExactReplay, TestReplay
from codexmcp.runs.history import Entry, History
from codexmcp.runs.journal import VERSION, JournalFile
from codexmcp.runs.output import Output
from codexmcp.runs.plan import Approvals, Loops, Pauses
from codexmcp.runs.replay import Replay
from codexmcp.runs.result import RunResult
from codexmcp.runs.stale_reads import Access, Rereader, take_snapshot
from codexmcp.sandbox.language.program import place

_GRACE_SECONDS = 10
_CANCELLED_GRACE_SECONDS = 2
_MOST_WARNINGS = 10


class Attempt:
    def __init__(
        self,
        journal: JournalFile,
        reader: Rereader,
        outer: Attempt | None,
        claims: Claims | None = None,
        *,
        dry_run: bool,
    ) -> None:
        """`outer` is the run in which an agent began this one. Only the repeat of a run has no `claims`."""
        self.claims = claims
        self.job_states: dict[str, State | None] = {}
        """By snippet: the state that it left, or None while it is running."""
        self.id = journal.id
        self.journal = journal
        self.caller = reader.caller
        self.is_by_model = self.caller.session.exposure.is_steered
        """A model wrote the code, or chose to run it."""
        self.agent = reader.caller.scope.agent
        self.outer = outer
        self.dry_run = dry_run
        self.replay: Replay | None = None
        self.approvals: Approvals | None = None
        self.pauses = Pauses() if dry_run else None
        self.loops = Loops() if dry_run else None
        self.wanted_tools: set[str] = set()
        """Those that it has come to write with."""
        self.calls: dict[int, dict[str, Any]] = {}
        self.warnings: list[str] = []
        self.output = Output(self.caller.session.media)
        self.logged_messages: set[str] = set()
        self.replayed_failures: list[int] = []
        self.retried: set[int] = set()
        self.skipped_on: set[str | None] = set()
        """The servers of the calls that were skipped."""
        self.in_flight: set[asyncio.Future[Any]] = set()
        self.reads: dict[tuple[str, str, int], Access] = {}
        """By tool, arguments and the attempt that made them."""
        self.writes: dict[Access, Outcome] = {}
        """Those that this attempt sent or meant to."""
        self.answers_seen = 0
        self._reader = reader
        self._seen: list[int] = []
        self._last_call = self._last_step = 0
        self._wanted_writes = False
        self._late_failure: Exception | None = None

    @property
    def outermost(self) -> Attempt:
        return self.outer.outermost if self.outer else self

    @property
    def is_repeat(self) -> bool:
        return isinstance(self.replay, ExactReplay)

    @property
    def is_test(self) -> bool:
        return isinstance(self.replay, TestReplay)

    @property
    def states_left(self) -> dict[str, State]:
        return {name: state for name, state in self.job_states.items() if state is not None}

    def successor(self, caller: Caller, *, dry_run: bool) -> Attempt:
        """Another attempt in the same open journal."""
        attempt = Attempt(self.journal, replace(self._reader, caller=caller), None, self.claims, dry_run=dry_run)
        attempt.is_by_model = self.is_by_model
        return attempt

    def take_over(self, earlier: Attempt) -> None:
        """After a review, what the earlier attempt said is not said again."""
        self.warnings = earlier.warnings
        self.output.take_over(earlier.output)

    def resume(self, history: History, resume: Resume, *, is_unchanged: bool) -> None:
        self._last_call, self._last_step = max(history.steps, default=0), min([0, *history.steps])
        self.logged_messages = set(history.messages)
        self._wanted_writes = any(step.get("writes") for step in history.steps.values())
        decider = Decider(self.caller, self.outermost.id, resume.decisions, "apply" if resume.applies else "resume")
        entries = history.entries()
        if any(entry.is_planned for entry in entries.values()):
            self.pauses = Pauses()
        failed_alone = history.end.get("status") == "failed" and not any(
            e.failed and e.seen == inf for e in entries.values()
        )
        self.replay = Replay(
            entries, resume, self._reader, decider, self.note, would_fail_again=is_unchanged and failed_alone
        )
        if resume.applies and not self.outer:  # After the replay has taken out what is to be skipped.
            shown = (call for call in history.calls.values() if call.get("planned") and call["outcome"] != "ok")
            self.approvals = Approvals(
                ((call["tool"], call["arguments"]) for call in shown), entries.values(), covers_all=True
            )

    def repeat(self, history: History, *, is_test: bool = False) -> None:
        """Has the journal of a completed run answer every call."""
        self._last_call, self._last_step = max(history.steps, default=0), min([0, *history.steps])
        decider = Decider(self.caller, self.id, {})
        self.replay = (TestReplay if is_test else ExactReplay)(history, self._reader, decider)

    def begin(self, name: str | None, code: Record, args: dict[str, Any], after: str | None) -> None:
        setting = {"agent": self.agent, "dry_run": self.dry_run, "version": VERSION, "after": after}
        setting |= {"by_model": True} if self.is_by_model else {}
        self.add({"type": "attempt", "time": time.time(), "name": name, **code, "args": args, **setting})
        self.journal.flush()

    def next_call(self, after: int = 0) -> int:
        """A call has the same number in this run and in those around it."""
        after = max(after, self._last_call)
        self._last_call = self.outer.next_call(after) if self.outer else after + 1
        return self._last_call

    def next_step(self) -> int:
        self._last_step -= 1
        return self._last_step

    def saw(self, number: int) -> None:
        """It goes with the next record, and so reaches the disk before any write that follows from it."""
        self._seen.append(number)
        self.answers_seen += 1

    def add(self, record: Record) -> None:
        if self._seen:
            record["seen"], self._seen = self._seen, []
        self.journal.add(record)

    def note(self, number: int | None, **fields: Any) -> None:
        self.add({"type": "call", "call": number, **fields})

    def catching(self, bookkeeping: Callable[[], None]) -> None:
        """For what is done after a call has returned. Its failure ends the run at the next call, or at the end."""
        try:
            bookkeeping()
        except Exception as error:
            self._late_failure = self._late_failure or error

    def raise_late_failure(self) -> None:
        if self._late_failure:
            raise self._late_failure

    def correct_copies(self, entry: Entry) -> None:
        """The runs around this one may still hold a call to be in doubt that has since been settled."""
        outer = self.outer
        if outer and outer.calls.get(entry.number, {}).get("outcome") == "unknown" != entry.outcome:
            outer.calls[entry.number]["outcome"] = self.calls[entry.number]["outcome"]
            outer.note(entry.number, outcome=entry.outcome, result=entry.record.get("result"))
            outer.correct_copies(entry)

    def warn(self, problem: str, line: int | None = None, file: str = "") -> None:
        """Tells the user, and through the run's result the model, of a likely mistake. Once is enough."""
        if problem not in self.warnings and len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(problem)
            self.caller.span.notify(f"Warning, {place(line, file)}: {problem}" if line else f"Warning: {problem}")

    async def finish_writes(self) -> None:
        if self.in_flight:
            await asyncio.wait(self.in_flight)

    async def settle(self, result: RunResult) -> None:
        """Readies the journal for a resume. A cancelled run does not wait for its writes."""
        try:
            if self.in_flight and result.status != "cancelled":
                await asyncio.wait(self.in_flight, timeout=_GRACE_SECONDS)
        finally:
            for write in self.in_flight:
                write.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.gather(*self.in_flight, return_exceptions=True)
        is_cancelled = result.status == "cancelled"
        # A person who ends a run at a question may have made edits meanwhile, which must not pass for its own.
        if (is_cancelled or result.status == "declined") and self.caller.budget.has_asked:
            return
        if self.writes and result.status != "completed":
            seconds = _CANCELLED_GRACE_SECONDS if is_cancelled else _GRACE_SECONDS
            with suppress(CodexError), anyio.move_on_after(seconds, shield=is_cancelled):
                await take_snapshot(self._reader, self.reads.values(), self.writes, self.note)

    def fill_in(self, result: RunResult) -> None:
        self.output.fill_in(result)
        result.calls = [self.calls[number] for number in sorted(self.calls)]
        result.warnings, result.replayed_failures = self.warnings, self.replayed_failures
        entries, effects = (self.replay.entries, self.replay.effects) if self.replay else ({}, [])
        result.left_out = sorted(n for n, entry in entries.items() if entry.is_left_out and n in self.calls)
        result.unreached_writes = [
            {"call": entry.number, "tool": entry.name, "outcome": entry.outcome, "arguments": entry.arguments}
            for entry in effects
            if entry.number not in self.calls and entry.number not in self.retried
        ]

    def end(self, result: RunResult) -> None:
        error = result.error and (result.error if len(result.error) < 1000 else shorten(result.error, 1000))
        is_unfinished = result.status != "completed" or result.writes("error", "unknown", "cancelled")
        keep = bool(is_unfinished and not self.dry_run and (self._wanted_writes or result.writes()))
        output = {"type": "output", "result": result.result, "stdout": result.stdout, "stderr": result.stderr}
        output |= {"answered": True} if result.is_answer else {}
        self.add(output | {"states": self.states_left} if self.job_states else output)
        self.add({"type": "end", "status": result.status, "error": error, "calls": len(self.calls), "keep": keep})
        self.journal.flush()
