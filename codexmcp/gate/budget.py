"""The calls, time, tokens and money that a run may spend, and the rate at which a session may write."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from math import inf
from time import monotonic

import anyio

from codexmcp.config.settings import Limits
from codexmcp.core.concurrency import FairSemaphore
from codexmcp.core.errors import CapError, DeclinedError, LimitError
from codexmcp.core.events import Usage
from codexmcp.core.text import dollars


@dataclass(eq=False)
class Budget:
    """Shared by a run, or a turn, and all that it starts."""

    limits: Limits
    workers: FairSemaphore | None = None
    """Where the run holds a place. A turn has none."""
    tool_calls: int = 0
    llm_calls: int = 0
    allowed: set[str] = field(default_factory=set)
    declined: DeclinedError | None = None
    """The "no" that is ending the run. Questions still queued behind it are not asked."""
    has_asked: bool = False
    _clock: anyio.CancelScope | None = None
    _waiting: int = 0
    _pause: ExitStack = field(default_factory=ExitStack)

    def decline(self, error: DeclinedError) -> None:
        """A "no" ends a run. A turn goes on, and may ask again."""
        if self.workers:
            self.declined = error

    def spend_tool_call(self) -> None:
        self.tool_calls += 1
        if self.tool_calls > self.limits.max_tool_calls:
            raise LimitError.of("The run made too many tool calls", "max_tool_calls", self.limits.max_tool_calls)

    def spend_llm_call(self) -> None:
        self.llm_calls += 1
        if self.llm_calls > self.limits.max_llm_calls:
            raise LimitError.of("The run made too many model requests", "max_llm_calls", self.limits.max_llm_calls)

    @asynccontextmanager
    async def timed(self) -> AsyncIterator[None]:
        with anyio.move_on_after(self.limits.run_seconds) as self._clock:
            yield
        if self._clock.cancelled_caught:
            raise LimitError.of("The run took too many seconds", "run_seconds", self.limits.run_seconds)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stops the run's clock, and frees its worker's place, while anything in it waits for a person."""
        self._waiting += 1
        if self._waiting == 1 and self.workers and self._clock:
            self._pause.enter_context(self.workers.lent())
            self._pause.enter_context(_stopped(self._clock))
        try:
            yield
        finally:
            self._waiting -= 1
            if not self._waiting:
                self._pause.close()


def require_room(spent: Usage, limits: Limits, spender: str) -> None:
    """Raises unless the caps leave room for another model request."""
    if limits.max_tokens and spent.tokens >= limits.max_tokens:
        raise CapError.of(f"The {spender} has used {spent.tokens:,} tokens", "max_tokens", limits.max_tokens)
    if limits.max_cost and spent.cost is None:
        raise CapError(
            f"limits.max_cost cannot be kept, as the {spender} has already made requests of unknown cost. "
            "Use limits.max_tokens instead."
        )
    if limits.max_cost and spent.cost and spent.cost >= limits.max_cost:
        raise CapError.of(f"The {spender} has cost {dollars(spent.cost)}", "max_cost", limits.max_cost)


@contextmanager
def _stopped(clock: anyio.CancelScope) -> Iterator[None]:
    left, clock.deadline = clock.deadline - anyio.current_time(), inf
    yield
    clock.deadline = anyio.current_time() + left


class RateLimit:
    """A sliding window that makes callers wait, in the order that they came."""

    def __init__(self) -> None:
        self._recent: deque[float] = deque()
        self._queue = anyio.Lock(fast_acquire=True)

    async def wait(self, calls: int, seconds: float, on_wait: Callable[[float], None]) -> None:
        async with self._queue:
            if len(self._recent) >= calls:
                if (delay := self._recent[0] + seconds - monotonic()) > 0:
                    on_wait(delay)
                    await anyio.sleep(delay)
                self._recent.popleft()
            self._recent.append(monotonic())
