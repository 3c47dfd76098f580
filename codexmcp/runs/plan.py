"""What a preview leaves for the run that makes its writes: which of them are approved, and how far apart they were."""

import json
from collections import Counter
from collections.abc import Collection, Iterable
from time import monotonic
from typing import Any

from codexmcp.gate.approver import Choice, Question
from codexmcp.gate.call import Call
from codexmcp.gate.caller import Caller
from codexmcp.runs.decisions import UndecidedError, brief
from codexmcp.runs.history import Entry, key_of
from codexmcp.sandbox.host import NeedsSkippedValue

_LEAST_PAUSE_SECONDS = 0.02


class Approvals:
    """Each is for one call with exactly these arguments. No other consent covers a call that has changed since."""

    def __init__(self, calls: Iterable[tuple[str, Any]], entries: Collection[Entry], *, covers_all: bool) -> None:
        """Unless it `covers_all`, a tool that no preview showed gets consent as usual."""
        self._left = Counter((tool, key_of(arguments)) for tool, arguments in calls)
        self._shown = {entry.name for entry in entries if "planned" in entry.record}
        self._left_out = {entry.name for entry in entries if entry.is_left_out}
        self._covers_all = covers_all
        self._allowed: set[str] = set()

    async def grant(self, caller: Caller, call: Call) -> None:
        if self._left[key := (call.tool, key_of(call.arguments))]:
            self._left[key] -= 1
        elif self._covers_all or call.tool in self._shown:
            async with caller.approver.turn(caller.budget):
                if call.tool not in self._allowed and await self._ask(caller, call) == "run":
                    self._allowed.add(call.tool)
        else:
            return
        call.is_approved = True

    async def _ask(self, caller: Caller, call: Call) -> Choice:
        run, why = caller.span.run, "is not among the writes that were shown."
        choices: tuple[Choice, ...] = ("once", "run", "no")
        if call.tool in self._left_out:
            why, choices = f"{why} It may be in place of one that was left out.", ("once", "no")
        how = f"resume={json.dumps(run)}" if caller.approver.is_program else f"`codexmcp run --resume {run}`"
        unanswered = UndecidedError(
            f"{call.tool} {brief(call.arguments)} {why}", f"To go on, asking for consent as any run does, use {how}."
        )
        question = Question(call.tool, call.arguments, f"This call to {call.tool} {why}", choices, run)
        return await caller.approver.decide(caller.budget, question, unanswered)


class Loops:
    """Stops a preview that goes round in circles, as "close tickets until none is open" does when none gets closed."""

    def __init__(self) -> None:
        self._reads: dict[str | None, Call] = {}
        """By server, the latest since its last write."""
        self._rounds: set[int] = set()

    def note_read(self, call: Call, server: str | None) -> None:
        self._reads[server] = call

    def note_write(self, call: Call) -> None:
        if call.server and (read := self._reads.pop(call.server.name, None)):
            if (this_round := hash((read.tool, read.canonical, call.tool, call.canonical))) in self._rounds:
                raise NeedsSkippedValue(f"The snippet repeats {call.tool}, as {read.tool} cannot show its effect.")
            self._rounds.add(this_round)


class Pauses:
    """Measures the time between calls. A replay does not sleep, but writes that were spaced out must stay so."""

    def __init__(self) -> None:
        self._under_way = 0
        self._since = monotonic()
        self._seconds = 0.0

    def call_began(self) -> None:
        if not self._under_way:
            self._seconds += monotonic() - self._since
        self._under_way += 1

    def call_ended(self) -> None:
        self._under_way -= 1
        self._since = monotonic()

    def take(self) -> float:
        """For how long no call has been under way, since this was last asked."""
        seconds, self._seconds = self._seconds, 0
        return round(seconds, 3) if seconds >= _LEAST_PAUSE_SECONDS else 0
