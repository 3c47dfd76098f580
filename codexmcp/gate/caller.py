"""Who makes a call: what they may reach, and the session, approver and budget that they belong to."""

from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Self

from codexmcp.catalog.scope import Scope
from codexmcp.config.allow import Allowance
from codexmcp.core.events import Emit, Notice, new_id
from codexmcp.gate.approver import Approver
from codexmcp.gate.budget import Budget, RateLimit
from codexmcp.gate.exposure import Exposure
from codexmcp.gate.inputs import Inputs
from codexmcp.gate.media import Media


@dataclass(eq=False)
class Session:
    """What lasts as long as one chat, one `serve` process or one headless run. Queues serve sessions in turn."""

    is_job: bool = False
    """Stored snippets that it runs become ones that a job may depend on."""
    allow: tuple[Allowance, ...] = ()
    """Consent given ahead for the run or turn under way, besides that of the settings."""
    allowed: set[str] = field(default_factory=set)
    exposure: Exposure = field(default_factory=Exposure)
    runs: set[str] = field(default_factory=set)
    last_runs: dict[str, str] | None = None
    """In a chat: by agent, the run whose variables its next one-off snippet begins with."""
    media: Media = field(default_factory=Media)
    inputs: Inputs = field(default_factory=Inputs)
    states: dict[str, Any] = field(default_factory=dict)
    """Each agent's own data."""
    masks_in_data: set[str] = field(default_factory=set)
    """Text that looks like a hidden secret and that a tool really gave, so it may be written back."""
    rate: RateLimit = field(default_factory=RateLimit)

    def branch(self, *, is_job: bool = False) -> Session:
        """For one of several callers that share a session. It has a rate, and a place in queues, of its own."""
        return replace(self, is_job=is_job, rate=RateLimit())


calling_session: ContextVar[Session] = ContextVar("calling_session")
"""Lets a tool that runs in this process find the chat that called it."""


@dataclass(frozen=True, slots=True)
class Span:
    """A place in the stream of events: the turn, action or run that they are part of."""

    emit: Emit
    id: str | None = None
    run: str | None = None

    def notify(self, text: str) -> None:
        self.emit(Notice(new_id(), self.id, text))


@dataclass(frozen=True, slots=True)
class Caller:
    scope: Scope
    session: Session
    approver: Approver
    budget: Budget
    span: Span

    def within(self, event: str) -> Self:
        return replace(self, span=replace(self.span, id=event))

    def emitting_to(self, emit: Emit) -> Self:
        return replace(self, span=replace(self.span, emit=emit))
