"""What a preview leaves for the run that makes its writes: which of them are approved, and how far apart they were."""

import json
from collections import Counter
from collections.abc import Iterable
from time import monotonic
from typing import Any

from codexmcp.gate.approver import Question
from codexmcp.gate.call import Call
from codexmcp.gate.caller import Caller
from codexmcp.runs.decisions import UndecidedError, brief
from codexmcp.runs.history import key_of

_LEAST_PAUSE_SECONDS = 0.02


class Approvals:
    """Each is for one call with exactly these arguments."""

    def __init__(self, calls: Iterable[tuple[str, Any]], *, is_exclusive: bool = False) -> None:
        """With `is_exclusive`, consent that was given ahead covers no other write."""
        self._left = Counter((tool, key_of(arguments)) for tool, arguments in calls)
        self._is_exclusive = is_exclusive

    async def grant(self, caller: Caller, call: Call) -> None:
        """Approves the call if it is one of them."""
        if self._left[key := (call.tool, key_of(call.arguments))]:
            self._left[key] -= 1
        elif self._is_exclusive:
            await _ask(caller, call)
        else:
            return
        call.is_approved = True


async def _ask(caller: Caller, call: Call) -> None:
    run, why = caller.span.run, "is not among the writes that the dry run showed"
    how = f"resume={json.dumps(run)}" if caller.approver.is_program else f"`codexmcp run --resume {run}`"
    unanswered = UndecidedError(
        f"{call.tool} {brief(call.arguments)} {why}.", f"To go on, asking for consent as any run does, use {how}."
    )
    async with caller.approver.turn(caller.budget):
        question = Question(call.tool, call.arguments, f"This call to {call.tool} {why}.", ("once", "no"), run)
        await caller.approver.decide(caller.budget, question, unanswered)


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
