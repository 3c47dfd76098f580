"""A call to an MCP tool as a step of a run: what is journalled before and after it, and what a resume does with it."""

import asyncio
from collections.abc import Awaitable, Callable
from math import inf
from typing import Any

from codexmcp.core.errors import ToolError
from codexmcp.core.secrets import holds_seal
from codexmcp.core.storage import Record
from codexmcp.gate.call import Call, Journal
from codexmcp.gate.caller import Span
from codexmcp.gate.verbs import verb_of
from codexmcp.runs.replay import Verdict
from codexmcp.runs.steps import Step


class ToolStep(Step, Journal):
    """A call to an MCP tool, as the gate's journal. The run around an agent's run keeps a copy of it."""

    is_listed = True
    server: str | None = None
    _is_settled = _is_described = False
    _is_held = True
    _retries: int | None = None
    _pause = 0.0
    _copy: ToolStep | None = None

    async def replay(self, call: Call) -> bool:
        attempt = self.attempt
        attempt.raise_late_failure()
        if attempt.replay:
            verdict = await attempt.replay.decide(self, self._wanted(is_tool=True))
            self.past = verdict.entry
            if verdict.action != "make":
                self._is_held = False
                self._settle(call, verdict)
                return True
        self._number(call)
        if attempt.pauses:
            await self._keep_pace(attempt.pauses.take())
        if self.outer_step:
            copy = self._copy = ToolStep.under(self.outer_step, self.name, self.arguments)
            copy.number, copy._retries = self.number, self._retries
            copy.open()
        is_answered = bool(self._copy and await self._copy.replay(call))
        self._is_held = False
        return is_answered

    async def _keep_pace(self, idle: float) -> None:
        pause = self.past.record.get("pause", 0) if self.past and not self.past.record.get("sent") else 0
        if self.attempt.dry_run:
            self._pause = idle if self.attempt.skipped_on and not self.attempt.outer else 0
        elif pause > idle:
            await asyncio.sleep(pause - idle)

    def _number(self, call: Call) -> None:
        """A call that is sent again gets a new number, so that a decision on the old one is not used twice."""
        past = self.past
        call.is_repeat |= bool(past and not past.writes and past.seen != inf)
        if past and not (past.record.get("sent") or past.outcome in ("ok", "error")):
            self.number = past.number
        elif self.number is None:
            self.number, self._retries = self.attempt.next_call(), past.number if past else None

    def _settle(self, call: Call, verdict: Verdict) -> None:
        record = verdict.entry.record if verdict.entry else {}
        # A result whose secret can no longer be restored becomes a placeholder.
        call.result = None if holds_seal(record.get("result")) else record.get("result")
        call.writes, call.canonical = bool(record.get("writes")), self._key
        self.server = verdict.entry.server if verdict.entry else None
        if verdict.action == "replace":
            call.outcome = "skipped"
            return
        assert self.past
        if verdict.action == "skip":
            record |= (skipped := {"outcome": "skipped", "refused": self.past.outcome == "error"})
            self._keep_past(**skipped)
        else:
            self._keep_past()
        call.outcome, self._is_settled = "replayed" if record["outcome"] == "ok" else record["outcome"], True
        call.error = ToolError.from_fields(record) if self.past.failed else None
        self.attempt.correct_copies(self.past)

    async def permits_write(self, call: Call) -> bool:
        attempt, replay = self.attempt, self.attempt.replay
        attempt.wanted_tools.add(call.tool)
        if attempt.claims:
            attempt.claims.require_alone()
        if replay and not (replay.resume.continues and attempt.dry_run):  # What follows the review checks them.
            await replay.stale_reads.require_fresh(call)
        if attempt.loops:
            attempt.loops.note_write(call)
        if (self._copy and not await self._copy.permits_write(call)) or attempt.dry_run:
            return False
        if attempt.approvals:
            await attempt.approvals.grant(attempt.caller, call)
        return True

    def warn(self, span: Span, problem: str) -> None:
        self.attempt.warn(problem)

    def sending(self, call: Call) -> None:
        if self._copy:  # First, so that any doubt can be named in the run that is resumed.
            self._copy.sending(call)
        self.attempt.add({**self._describe(call), "sent": True, "outcome": "unknown"})
        self.attempt.journal.flush(durable=True)
        if self.attempt.replay:
            self.attempt.replay.has_written = True

    def outlast(self, write: Awaitable[Any]) -> Awaitable[Any]:
        task = asyncio.ensure_future(write)
        self.attempt.in_flight.add(task)
        task.add_done_callback(self.attempt.in_flight.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # It is in the journal.
        return asyncio.shield(task)

    def wrap_up(self, call: Call, bookkeeping: Callable[[], None]) -> None:
        if call.writes or self._lockstep or not (self.parent and self.parent.is_worker):
            bookkeeping()
        else:  # The answer goes first, and this is done while the worker takes it in: a fifth of a quick call's time.
            asyncio.get_running_loop().call_soon(self.attempt.catching, bookkeeping)

    def ended(self, call: Call) -> None:
        attempt = self.attempt
        if not self._is_settled:
            self._record_end(call)
            if call.writes and call.canonical:
                attempt.writes[self] = call.outcome
        if attempt.replay and call.writes and call.outcome != "skipped":
            attempt.replay.has_left_plan |= bool(call.error) or verb_of(call.tool, call.arguments) == "reads"
        if attempt.loops and call.result and not call.writes:
            attempt.loops.note_read(call, self.server)
        if call.result:
            attempt.output.note_result(self.name, call.result, is_whole=call.is_raw)
        if call.outcome == "skipped":
            attempt.skipped_on.add(self.server)
        elif self.server and not call.writes and call.canonical and (call.result or call.outcome == "error"):
            attempt.reads[self.name, call.canonical, self.past.attempt if self.past and self._is_settled else 0] = self
            if attempt.dry_run and self.server in attempt.skipped_on:
                attempt.warn(f"{self.name} read from {self.server!r} after a skipped write, so a real run may differ.")
        if self._copy:
            self._copy.ended(call)
            self._copy.close()

    def _record_end(self, call: Call) -> None:
        self.number = self.number or self.attempt.next_call()
        record = {"type": "call", "call": self.number} if self._is_described else self._describe(call)
        record["outcome"] = "ok" if call.outcome == "replayed" else call.outcome
        record["seconds"] = round(call.seconds, 4)
        if call.error:
            record |= call.error.fields if isinstance(call.error, ToolError) else {"error": str(call.error)}
        else:
            record["result"] = call.result
        self._list(self.number, self.name, call.outcome, call.arguments if call.writes and call.canonical else None)
        self.attempt.add(record)
        if call.writes:  # A read is cheap to make again.
            self.attempt.journal.flush()

    def _describe(self, call: Call) -> Record:
        self._is_described = True
        record: Record = {"type": "call", "call": self.number, "tool": self.name, "server": None, "at": self.asked}
        if server := call.server:
            self.server, record["server"] = server.name, (server.name, server.fingerprint)
        if self._key.startswith("{"):
            record["arguments"] = call.arguments
        if call.writes:
            record["writes"] = True
        if under := self._under:
            record["under"] = under
        if self._nth:
            record["nth"] = self._nth
        if self.agent:
            record["agent"] = self.agent
        if self._pause:
            record["pause"] = self._pause
        if self._is_held:
            record["held"] = True
        elif self.past and self.past.number == self.number:
            record |= {"error": None, "under": under, "nth": self._nth}
        elif self._retries and call.outcome != "skipped":
            record["retries"] = self._retries
            self.attempt.calls.pop(self._retries, None)
            self.attempt.retried.add(self._retries)
        return record
