"""How the client accounts for each try at a request, also for one that fails or is cancelled."""

from codexmcp.core.events import Usage
from codexmcp.core.text import compact_json
from codexmcp.models.messages import Message
from codexmcp.models.request import ModelRequest

_CHARS_PER_TOKEN = 4


class Meter:
    """This one lets everything through and keeps nothing."""

    async def admit(self, request: ModelRequest) -> None:
        """Is asked last of all before each try, and raises to keep it from being sent."""

    def record(self, request: ModelRequest, reply: Message, usage: Usage, error: str | None) -> None:
        """Follows each try that was admitted. After a failure, `reply` is as much as had come."""


def estimate(request: ModelRequest, text: str, events: int) -> Usage:
    """For a reply that ended before the server gave its count. Servers stream about a token an event."""
    sent = len(request.system) + len(compact_json([vars(tool) for tool in request.tools]))
    sent += sum(len(each.text) + sum(len(call.arguments) for call in each.calls) for each in request.messages)
    return Usage(1, sent // _CHARS_PER_TOKEN + 1, 0, max(len(text) // _CHARS_PER_TOKEN, events), estimated=1)
