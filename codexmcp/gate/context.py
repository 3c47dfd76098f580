"""What travels down a tree of turns, runs and calls, and what the whole tree shares."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any, Literal, Protocol

from codexmcp.errors import DeclinedError, LimitError
from codexmcp.events import Emit, Notice, Outcome, Usage, new_id
from codexmcp.gate.arguments import canonical_json
from codexmcp.gate.budget import Budget
from codexmcp.gate.results import Media
from codexmcp.gate.scope import Scope
from codexmcp.servers.tool import Elicit

_MOST_WARNINGS = 10
Choice = Literal["once", "run", "chat", "always", "read_only", "retry", "skip", "no"]


@dataclass(frozen=True)
class Question:
    """A call that waits for a person: for consent, or on a resume for whether to make a write again."""

    tool: str
    arguments: dict[str, Any]
    why: str
    choices: tuple[Choice, ...]


@dataclass(frozen=True)
class Answer:
    choice: Choice
    reason: str = ""
    """Goes to the model with a "no"."""


Ask = Callable[[Question], Awaitable[Answer | None]]
"""Gives None if it turns out that nobody can be asked."""


@dataclass(slots=True, eq=False)
class Call:
    """One call to a tool, a model or an agent, filled in as it goes."""

    tool: str
    arguments: Any
    under: "Call | None" = None
    """The call_agent that it is part of."""
    canonical: str | None = None
    """The arguments as JSON with sorted keys, once they are known to be fit to send."""
    server: tuple[str, str] | None = None
    """Its name and fingerprint."""
    writes: bool = False
    cleared: bool = False
    """No earlier attempt stands in its way."""
    sent: bool = False
    outcome: Outcome = "ok"
    result: Any = None
    error: str | None = None
    started: float = field(default_factory=perf_counter)
    seconds: float = 0
    numbers: dict[str, int] = field(default_factory=dict)
    """Its number in each run that journals it."""


class Recorder(Protocol):
    """A run, as seen by the calls that it makes."""

    id: str
    warnings: list[str]
    is_resumed: bool
    has_skipped: bool
    in_flight: set[asyncio.Task[Any]]
    """Writes that were sent, and that the run will wait for."""

    async def recall(self, call: Call, context: "Context") -> bool:
        """Answers the call from an earlier attempt, if it can."""

    def sending(self, call: Call) -> None: ...

    def ended(self, call: Call) -> None: ...


@dataclass(eq=False)
class Session:
    """What lasts as long as one chat, one `serve` process or one headless run."""

    is_job: bool = False
    """Stored snippets that it runs become ones that a job may depend on."""
    allowed: set[str] = field(default_factory=set)
    runs: set[str] = field(default_factory=set)
    media: Media = field(default_factory=Media)
    states: dict[str, Any] = field(default_factory=dict)
    """Each agent's own data."""


calling_session: ContextVar[Session] = ContextVar("calling_session")
"""Lets a tool that runs in this process find the chat that called it."""


@dataclass(eq=False)
class Tally:
    """What happened in one turn and everything beneath it."""

    usage: Usage = field(default_factory=Usage)
    unanswered: str | None = None
    """Why a call was declined for want of anybody to ask."""


@dataclass(frozen=True)
class Context:
    scope: Scope
    session: Session
    budget: Budget
    emit: Emit
    ask: Ask | None = None
    elicit: Elicit | None = None
    from_python: bool = False
    """Remedies are then worded as arguments, and not as flags."""
    parent: str | None = None
    depth: int = 0
    dry_run: bool = False
    runs: tuple[Recorder, ...] = ()
    """The runs that enclose this point, innermost first. Each journals every call."""
    under: Call | None = None
    tallies: tuple[Tally, ...] = ()
    one_question: asyncio.Lock = field(default_factory=asyncio.Lock)

    def notify(self, text: str) -> None:
        self.emit(Notice(new_id(), self.parent, text))

    def warn(self, problem: str, line: int | None = None) -> None:
        """Tells the user, and through the run's result the model, of a likely mistake. Once a run is enough."""
        if self.runs:
            if problem in self.runs[0].warnings or len(self.runs[0].warnings) >= _MOST_WARNINGS:
                return
            self.runs[0].warnings.append(problem)
        self.notify(f"Warning, line {line}: {problem}" if line else f"Warning: {problem}")

    def deeper(self) -> int:
        """The depth of a snippet or an agent started from here."""
        if self.depth >= self.budget.limits.max_depth:
            raise LimitError.of("Agents and snippets are nested too deeply", "max_depth", self.budget.limits.max_depth)
        return self.depth + 1

    @asynccontextmanager
    async def turn_to_ask(self) -> AsyncIterator[None]:
        with self.budget.paused():
            async with self.one_question:
                yield

    async def decide(self, question: Question, *, unanswered: str) -> Choice:
        """The person's choice. A "no" raises DeclinedError, and so does having nobody to ask."""
        if self.budget.declined:
            raise self.budget.declined
        answer = await self.ask(question) if self.ask else None
        if answer is None:
            error = DeclinedError(unanswered)
            for tally in self.tallies:
                tally.unanswered = unanswered
        elif answer.choice == "no" or answer.choice not in question.choices:
            reason = f" They said: {answer.reason}" if answer.reason else ""
            error = DeclinedError(f"The user declined {question.tool}.{reason}")
        else:
            return answer.choice
        if self.runs:
            self.budget.declined = error
        raise error

    async def recall(self, call: Call) -> bool:
        for run in self.runs:
            if await run.recall(call, self):
                return True
        call.cleared = True
        return False

    async def once(self, name: str, arguments: dict[str, Any], make: Callable[["Context"], Awaitable[str]]) -> str:
        """Does something that is not a tool call, unless an earlier attempt at the run has done it."""
        call = Call(name, arguments, self.under, canonical_json(arguments))
        if not await self.recall(call):
            for run in self.runs:
                run.sending(call)
            call.result = await make(replace(self, under=call))
        self.record(call)
        return str(call.result)

    def record(self, call: Call) -> None:
        call.seconds = perf_counter() - call.started
        for run in self.runs:
            run.ended(call)
