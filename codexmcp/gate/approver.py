"""Whoever answers questions: a person at a terminal, an MCP client's user, a program's callback, or nobody."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import anyio

from codexmcp.core.errors import DeclinedError, UnansweredError
from codexmcp.gate.budget import Budget
from codexmcp.gate.proposal import Originals, Review
from codexmcp.servers.tool import Elicit, Elicitation

Choice = Literal["once", "review", "run", "chat", "always", "rule", "read_only", "retry", "skip", "anyway", "no"]


@dataclass(frozen=True)
class Question:
    """A call that waits for a person: for consent, or on a resume for whether to make it."""

    tool: str
    arguments: dict[str, Any]
    why: str
    choices: tuple[Choice, ...]
    run: str | None = None
    """The id of the run that makes the call, if one does."""
    subject: str = "this tool"
    """What "run", "chat" and "always" would allow."""
    rule: str | None = None
    """What "rule" would allow from now on, such as `path=out/**`."""
    find_originals: Callable[[], Originals] = field(default=dict, repr=False, compare=False)
    """Reads the run's journal for what the call would replace."""


@dataclass(frozen=True)
class Answer:
    choice: Choice
    reason: str = ""
    """Goes to the model with a "no"."""

    def as_error(self, what: str) -> DeclinedError:
        return DeclinedError(f"The user declined {what}." + (f" They said: {self.reason}" if self.reason else ""))


Ask = Callable[[Question], Awaitable[Answer | None]]
"""Gives None if it turns out that nobody can be asked."""
Reviewer = Callable[[Review], Awaitable[Collection[int] | Answer | None]]
"""Gives the numbers of the calls to make, or a "no"."""


@dataclass(frozen=True)
class Approver:
    ask: Ask | None = None
    elicit: Elicit | None = None
    is_program: bool = False
    """Remedies are then worded as Python arguments, and not as flags."""
    review: Reviewer | None = None
    _one_at_a_time: anyio.Lock = field(default_factory=anyio.Lock)

    @asynccontextmanager
    async def turn(self, budget: Budget) -> AsyncIterator[None]:
        with budget.paused():
            async with self._one_at_a_time:
                yield

    async def decide(self, budget: Budget, question: Question, unanswered: UnansweredError) -> Choice:
        """The choice, made within a `turn`. A "no" raises DeclinedError, and having nobody to ask `unanswered`."""
        if budget.declined:
            raise budget.declined
        budget.has_asked |= self.ask is not None
        answer = await self.ask(question) if self.ask else None
        if answer and answer.choice != "no" and answer.choice in question.choices:
            return answer.choice
        error = answer.as_error(question.tool) if answer else unanswered
        budget.decline(error)
        raise error

    async def fill_in(self, budget: Budget, form: Elicitation) -> dict[str, Any] | None:
        async with self.turn(budget):
            return await self.elicit(form) if self.elicit else None
