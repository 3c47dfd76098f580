"""What models were sent and what they said, in a run's journal. No resume or replay matches by any of it.

A `message` record names the one before it, and is written once however many requests begin that way. So a journal grows
with what is new in a conversation, and a `request` record needs to name only its last message.
"""

from dataclasses import asdict
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from codexmcp.core.events import Usage
from codexmcp.core.storage import Record, encode
from codexmcp.models.messages import Message
from codexmcp.runs.history import History

if TYPE_CHECKING:  # `runs show` starts without them.
    from codexmcp.models.request import ModelRequest
    from codexmcp.runs.attempt import Attempt
    from codexmcp.runs.steps import Step


def log_request(
    step: Step, request: ModelRequest, reply: Message, usage: Usage, error: str | None, seconds: float
) -> None:
    """The runs around this one get a copy, as they do of its calls, so that each journal holds all that it spent."""
    setting = {"text": request.system, "tools": [vars(tool) for tool in request.tools], "schema": request.schema}
    messages = [_filled({"role": "system", **setting}), *map(_plain, (*request.messages, reply))]
    facts = {"model": request.model, "usage": asdict(usage), "error": error, "seconds": round(seconds, 4)}
    place: Step | None = step
    while place:
        last = _add_messages(place.attempt, messages)
        place.attempt.journal.add({"type": "request", "call": place.number, **facts, "reply": last})
        place.attempt.journal.flush()
        place = place.outer_step


def messages_of(history: History, request: Record) -> list[dict[str, Any]]:
    """The whole prompt, and last the reply."""
    chain: dict[str, dict[str, Any]] = {}
    name = request["reply"]
    while name not in chain and (record := history.messages.get(name)):
        chain[name], name = record["message"], record["after"]
    return list(reversed(chain.values()))


def _add_messages(attempt: Attempt, messages: list[dict[str, Any]]) -> str | None:
    after = None
    for message in messages:
        name = sha256(encode([after, message]).encode(errors="surrogatepass")).hexdigest()[:20]
        if name not in attempt.logged_messages:
            attempt.logged_messages.add(name)
            attempt.journal.add({"type": "message", "id": name, "after": after, "message": message})
        after = name
    return after


def _plain(message: Message) -> dict[str, Any]:
    calls, media = [vars(call) for call in message.calls], [each.mime_type for each in message.attachments]
    return _filled(
        {"role": message.role, "text": message.text, "calls": calls, "call_id": message.call_id, "attachments": media}
    )


def _filled(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}
