"""One attempt at a run, and what it comes to. It journals each call made beneath it."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any

from codexmcp.errors import CodexError, Status
from codexmcp.gate.context import Call, Context
from codexmcp.runs.journal import History, Journal
from codexmcp.runs.replay import Replay, Resume
from codexmcp.text import shorten

_LANDING_SECONDS = 10


@dataclass
class RunResult:
    run: str | None
    """The run's id; None if it was refused before it began."""
    status: Status = "completed"
    result: Any = None
    stdout: str = ""
    error: str | None = None
    calls: list[dict[str, Any]] = field(default_factory=list)
    """Each with `call`, `tool` and `outcome`. A write also has `arguments`."""
    warnings: list[str] = field(default_factory=list)
    exception: CodexError | None = field(default=None, repr=False)

    @classmethod
    def refused(cls, error: CodexError) -> "RunResult":
        return cls(None, error.status, error=str(error), exception=error)

    def writes(self, *outcomes: str) -> list[dict[str, Any]]:
        return [call for call in self.calls if "arguments" in call and call["outcome"] in outcomes]

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("run", "status", "result", "stdout", "error", "calls")}


class Attempt:
    def __init__(self, journal: Journal, resumed: tuple[History, Resume] | None = None) -> None:
        self.id = journal.id
        self.journal = journal
        self.in_flight: set[asyncio.Task[Any]] = set()
        self.warnings: list[str] = []
        self.is_resumed = resumed is not None
        self.has_skipped = False
        self.calls: dict[int, dict[str, Any]] = {}
        self._replay = Replay(journal, *resumed) if resumed else None
        self._last_number = max(resumed[0].calls, default=0) if resumed else 0

    def begin(self, context: Context, name: str | None, code: str, args: dict[str, Any]) -> None:
        setting = {"agent": context.scope.agent, "dry_run": context.dry_run}
        self.journal.add({"type": "attempt", "time": time.time(), "name": name, "code": code, "args": args, **setting})
        self.journal.file.flush()

    async def recall(self, call: Call, context: Context) -> bool:
        return self._replay is not None and await self._replay.recall(call, context)

    def sending(self, call: Call) -> None:
        outcome = "unknown" if call.writes else "started"
        self.journal.add({**self._describe(call), **self._notes(call), "sent": True, "outcome": outcome})
        self.journal.file.flush(durable=call.writes)

    def ended(self, call: Call) -> None:
        known = self.id in call.numbers
        record: dict[str, Any] = {"type": "call", "call": call.numbers[self.id]} if known else self._describe(call)
        summary = {"call": record["call"], "tool": call.tool, "outcome": call.outcome}
        if call.writes and call.canonical:
            summary["arguments"] = call.arguments
        self.calls[record["call"]] = summary
        self.has_skipped |= call.outcome == "skipped"
        if known and call.outcome == "replayed":
            return
        if call.outcome == "ok":
            record |= self._notes(call)
        record["outcome"] = "ok" if call.outcome == "replayed" else call.outcome
        record["seconds"] = round(call.seconds, 4)
        record.update({"error": call.error} if call.error else {"result": call.result})
        self.journal.add(record)
        if call.writes or call.server is None:  # A read is cheap to make again; a write or a model's answer is not.
            self.journal.file.flush()

    def _notes(self, call: Call) -> dict[str, Any]:
        return self._replay.notes.pop(call, {}) if self._replay else {}

    async def land(self, *, at_once: bool) -> None:
        """Gives the writes still under way time to answer, so that a resume knows how they ended."""
        try:
            if self.in_flight and not at_once:
                await asyncio.wait(self.in_flight, timeout=_LANDING_SECONDS)
        finally:
            for task in self.in_flight:
                task.cancel()
            await asyncio.gather(*self.in_flight, return_exceptions=True)

    def end(self, result: RunResult) -> None:
        error = result.error and (result.error if len(result.error) < 1000 else shorten(result.error, 1000))
        self.journal.add({"type": "output", "result": result.result, "stdout": result.stdout})
        self.journal.add({"type": "end", "status": result.status, "error": error, "calls": len(self.calls)})
        self.journal.file.flush()

    def _describe(self, call: Call) -> dict[str, Any]:
        self._last_number = call.numbers[self.id] = self._last_number + 1
        record = {"type": "call", "call": self._last_number, "tool": call.tool, "server": call.server}
        if call.canonical:
            record["arguments"] = call.arguments
        if call.writes:
            record["writes"] = True
            record["cleared"] = call.cleared
        if call.under:
            record["under"] = call.under.numbers.get(self.id)
        return record
