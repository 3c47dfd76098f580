"""Whoever answers questions: a person at a terminal, an MCP client's user, a program's callback, or nobody."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import anyio

from codexmcp.core.errors import DeclinedError, UnansweredError
from codexmcp.gate.budget import Budget
from codexmcp.servers.tool import Elicit, Elicitation

Choice = Literal["once", "run", "chat", "always", "rule", "read_only", "retry", "skip", "no"]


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


@dataclass(frozen=True)
class Answer:
    choice: Choice
    reason: str = ""
    """Goes to the model with a "no"."""


Ask = Callable[[Question], Awaitable[Answer | None]]
"""Gives None if it turns out that nobody can be asked."""


@dataclass(frozen=True)
class Approver:
    ask: Ask | None = None
    elicit: Elicit | None = None
    is_program: bool = False
    """Remedies are then worded as Python arguments, and not as flags."""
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
        reason = f" They said: {answer.reason}" if answer and answer.reason else ""
        error = DeclinedError(f"The user declined {question.tool}.{reason}") if answer else unanswered
        budget.decline(error)
        raise error

    async def fill_in(self, budget: Budget, form: Elicitation) -> dict[str, Any] | None:
        async with self.turn(budget):
            return await self.elicit(form) if self.elicit else None
