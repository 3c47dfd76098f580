"""One call to a tool, and the little that the gate needs of a run's journal."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from codexmcp.config.settings import ServerConfig
from codexmcp.core.errors import CodexError
from codexmcp.core.events import Outcome, new_id
from codexmcp.gate.caller import Span
from codexmcp.gate.exposure import Source


@dataclass(slots=True, eq=False)
class Call:
    """Filled in as it goes."""

    tool: str
    arguments: Any
    is_raw: bool = False
    to_send: Any = None
    """The arguments with the data of their media, and without those that are None only to be left out."""
    canonical: str | None = None
    """The arguments as JSON with sorted keys, once they are known to be fit to send."""
    server: ServerConfig | None = None
    writes: bool = False
    is_repeat: bool = False
    """It reads again what a run has read, so it spends no budget."""
    is_approved: bool = False
    """A person has seen this very call, in a review or a dry run, and asked for it."""
    source: Source | None = None
    """Where its result comes from, if a model has a part in it."""
    sent: bool = False
    outcome: Outcome = "ok"
    result: dict[str, Any] | None = None
    error: CodexError | None = None
    event: str = field(default_factory=new_id)
    started: float = field(default_factory=perf_counter)
    seconds: float = 0


class Journal:
    """A call's place in a run, in the order that the gate uses it. This one is for a call that is part of none."""

    __slots__ = ()

    async def replay(self, call: Call) -> bool:
        """Settles the call from an earlier attempt, if that is right. It may wait, or stop the run."""
        return False

    async def permits_write(self, call: Call) -> bool:
        """False skips the write, as a dry run does."""
        return True

    def warn(self, span: Span, problem: str) -> None:
        span.notify(f"Warning: {problem}")

    def sending(self, call: Call) -> None:
        """A write is about to leave. If this raises, it does not."""

    def outlast(self, write: Awaitable[Any]) -> Awaitable[Any]:
        """Lets a write go on when its caller is cancelled, so that its outcome is known."""
        return write

    def wrap_up(self, call: Call, bookkeeping: Callable[[], None]) -> None:
        """Does a successful call's bookkeeping, before its caller can do anything more."""
        bookkeeping()

    def ended(self, call: Call) -> None: ...


NO_JOURNAL = Journal()
