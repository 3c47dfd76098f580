"""Everything that happens, as one typed stream. An event that ends something has the id of the one that began it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import count
from typing import Any, ClassVar, Literal

from codexmcp.core.errors import Status

Outcome = Literal["ok", "error", "unknown", "declined", "blocked", "replayed", "skipped", "cancelled"]
_ids = count(1)


def new_id() -> str:
    return f"e{next(_ids)}"


@dataclass(frozen=True)
class Usage:
    requests: int = 0
    input_tokens: int = 0
    """Cached ones included."""
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    """In US dollars. None if that of any request is not known."""
    estimated: int = 0
    """The requests that ended before the server had counted their tokens, which are then reckoned from their size."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return self._with(other, 1)

    def __sub__(self, other: Usage) -> Usage:
        return self._with(other, -1)

    def _with(self, other: Usage, sign: int) -> Usage:
        return Usage(
            self.requests + sign * other.requests,
            self.input_tokens + sign * other.input_tokens,
            self.cached_tokens + sign * other.cached_tokens,
            self.output_tokens + sign * other.output_tokens,
            None if self.cost is None or other.cost is None else round(self.cost + sign * other.cost, 12),
            self.estimated + sign * other.estimated,
        )


@dataclass(slots=True)
class Event:
    type: ClassVar[str]
    id: str
    parent: str | None

    def to_json(self) -> dict[str, Any]:
        return {"type": self.type, **asdict(self)}


Emit = Callable[[Event], None]


@dataclass(slots=True)
class TurnStarted(Event):
    """An agent takes a prompt: from the user, from call_agent, or from call_llm (whose agent is "llm")."""

    type = "turn_started"
    agent: str
    prompt: str


@dataclass(slots=True)
class TurnEnded(Event):
    type = "turn_ended"
    status: Status
    answer: str
    error: str | None
    usage: Usage
    """Of this turn and all that it started."""
    seconds: float


@dataclass(slots=True)
class RequestStarted(Event):
    """A request is sent to a model. Each new try is another, and a reply that a journal gives is none."""

    type = "request_started"
    model: str
    provider: str | None


@dataclass(slots=True)
class RequestEnded(Event):
    type = "request_ended"
    model: str
    usage: Usage
    error: str | None
    seconds: float


@dataclass(slots=True)
class Text(Event):
    """A piece of a model's reply. The pieces of one reply share an id."""

    type = "text"
    text: str


@dataclass(slots=True)
class ActionStarted(Event):
    """A model uses one of the tools that it was offered."""

    type = "action_started"
    name: str
    arguments: dict[str, Any]


@dataclass(slots=True)
class ActionEnded(Event):
    type = "action_ended"
    name: str
    is_error: bool
    output: str
    seconds: float
    was_stopped: bool = False
    """It has no result, as its turn was cancelled or ended by a limit or a "no"."""


@dataclass(slots=True)
class RunStarted(Event):
    type = "run_started"
    run: str
    name: str | None
    code: str
    args: dict[str, Any]


@dataclass(slots=True)
class Printed(Event):
    type = "printed"
    text: str
    stream: str = "stdout"


@dataclass(slots=True)
class RunEnded(Event):
    type = "run_ended"
    run: str
    status: Status
    error: str | None
    seconds: float


@dataclass(slots=True)
class CallStarted(Event):
    """A call to an MCP tool reaches the gate."""

    type = "call_started"
    tool: str
    arguments: Any


@dataclass(slots=True)
class Progress(Event):
    type = "progress"
    done: float
    total: float | None
    message: str | None


@dataclass(slots=True)
class CallEnded(Event):
    type = "call_ended"
    tool: str
    outcome: Outcome
    error: str | None
    seconds: float


@dataclass(slots=True)
class Notice(Event):
    """Something that the user should know, and that stops nothing."""

    type = "notice"
    text: str
