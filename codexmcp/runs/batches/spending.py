"""What a batch has spent on models, over all its attempts."""

from typing import Protocol

from codexmcp.core.events import Usage


class Account(Protocol):
    """A batch's spending as an item reaches it, which may be across a cluster."""

    def note(self, item: int, usage: Usage) -> None: ...

    async def so_far(self) -> Usage: ...


class Spending:
    """Items report their own totals and not what they add, so nothing that is reported twice is counted twice."""

    def __init__(self) -> None:
        self.total = Usage()
        self._unfinished: dict[int, Usage] = {}

    def note(self, item: int, usage: Usage, *, is_completed: bool = False) -> None:
        known = self._unfinished.get(item, Usage())
        if usage.requests > known.requests:
            self.total += usage - known
            self._unfinished[item] = usage
        if is_completed:
            self._unfinished.pop(item, None)

    async def so_far(self) -> Usage:
        return self.total
