"""What travels down a tree of turns and runs: the caller, and its place in that tree."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

from codexmcp.config.settings import Limits
from codexmcp.core.errors import LimitError, UnansweredError
from codexmcp.core.events import Usage
from codexmcp.gate.budget import require_room
from codexmcp.gate.caller import Caller
from codexmcp.runs.decisions import UndecidedError
from codexmcp.runs.steps import Step
from codexmcp.sandbox.host import Request


@dataclass(eq=False)
class Tally:
    """What happened in one turn or run, and everything beneath it."""

    outer: Tally | None = None
    usage: Usage = field(default_factory=Usage)
    limits: Limits | None = None
    """Those whose caps bound it. A whole chat has none."""
    name: str = "turn"
    unanswered: UnansweredError | None = None

    async def require_room(self) -> None:
        """Raises unless it, and all around it, may make another model request. A cluster has to be asked."""
        if self.outer:
            await self.outer.require_room()
        if self.limits:
            require_room(self.usage, self.limits, self.name)

    def use(self, usage: Usage) -> None:
        self.usage += usage
        if self.outer:
            self.outer.use(usage)

    def note(self, error: BaseException | None) -> None:
        """Takes how a call or a run ended. A resume that stopped is made good by a run that then completes."""
        is_undecided = isinstance(self.unanswered, UndecidedError | None)
        if is_undecided and (error is None or isinstance(error, UnansweredError)):
            self.unanswered = error
        if self.outer:
            self.outer.note(error)


@dataclass(frozen=True, slots=True)
class Context(Caller):
    answer: Callable[[Context, Request], Awaitable[Any]]
    """Does what a snippet asks when it calls one of its functions."""
    tally: Tally = field(default_factory=Tally)
    step: Step | None = None
    """None outside a run."""
    depth: int = 0

    def deeper(self) -> Self:
        """For a snippet or an agent that is started from here."""
        if self.depth >= self.budget.limits.max_depth:
            raise LimitError.of("Agents and snippets are nested too deeply", "max_depth", self.budget.limits.max_depth)
        return replace(self, depth=self.depth + 1)

    async def once(self, kind: type[Step], name: str, arguments: Any, make: Callable[[Self], Awaitable[Any]]) -> Any:
        """Does something as a step of the run, if there is one, so that a resume does not repeat it."""
        if self.step is None:
            return await make(self)
        async with kind.under(self.step, name, arguments) as step:
            return await self.at(step, make)

    def at(self, step: Step, make: Callable[[Self], Awaitable[Any]]) -> Awaitable[Any]:
        return step.perform(lambda: make(replace(self, step=step)))
