"""Puts a run's questions, and those of the servers that it calls, to the client's user as forms."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mcp import types

from codexmcp.core.errors import UsageError
from codexmcp.core.secrets import Secrets
from codexmcp.core.text import printable, shorten
from codexmcp.gate.approver import Answer, Choice, Question
from codexmcp.gate.presentation import Presented, grouped
from codexmcp.gate.proposal import Review, Write
from codexmcp.runs.decisions import numbers_typed
from codexmcp.servers.tool import Elicitation

Form = types.ElicitRequestFormParams
Page = types.ElicitRequestURLParams
_MEANINGS: dict[Choice, str] = {
    "once": "make this call",
    "review": "see all the writes that are left, and answer once",
    "run": "allow {0.subject} until the snippet ends",
    "chat": "allow {0.subject} until codexmcp stops",
    "always": "always allow {0.subject}",
    "rule": "always allow this tool where {0.rule}",
    "read_only": "it only reads: remember that",
    "retry": "make the call",
    "skip": "go on without it",
    "anyway": "go on from what was read before, which may undo that change",
    "no": "stop",
}
_REASON = {"type": "string", "title": "If not, why", "description": "The model reads this."}
_VALUE_CHARS = 4000
_DETAIL_CHARS = 20_000


def can_show_forms(capabilities: types.ClientCapabilities | None) -> bool:
    offered = capabilities.elicitation if capabilities else None
    return offered is not None and (offered.form is not None or offered.url is None)  # An empty one means forms.


def can_show_pages(capabilities: types.ClientCapabilities | None) -> bool:
    return bool(capabilities and capabilities.elicitation and capabilities.elicitation.url is not None)


@dataclass(frozen=True)
class FormAsker:
    show: Callable[[Form | Page], Awaitable[types.ElicitResult | None]]
    """Gives None if the form cannot be shown."""
    secrets: Secrets
    has_many_clients: bool
    shows_forms: bool
    shows_pages: bool

    async def ask(self, question: Question) -> Answer | None:
        # Modern HTTP cannot tell clients apart, so one's "until codexmcp stops" would speak for all of them.
        choices = [choice for choice in question.choices if not (choice == "chat" and self.has_many_clients)]
        default = {"default": "once"} if "once" in choices else {}
        meanings = "; ".join(f"{choice}: {_MEANINGS[choice].format(question)}" for choice in choices)
        fields = {
            "choice": {
                "type": "string",
                "title": "Go ahead?",
                "description": self._clean(meanings),
                "enum": choices,
                **default,
            },
            "reason": _REASON,
        }
        write = Presented(Write(0, question.tool, question.arguments, question.find_originals()), self.secrets)
        message = "\n".join([self._clean(question.why), *_within_limits(write)])
        reply = await self.show(Form(message=message, requested_schema={"type": "object", "properties": fields}))
        if reply is None:
            return None
        given = reply.content or {}
        wanted = given.get("choice") or default.get("default") if reply.action == "accept" else "no"
        choice = next((choice for choice in choices if choice == wanted), None)
        return Answer(choice or "no", _reason(given))

    async def review(self, review: Review) -> set[int] | Answer | None:
        writes = [Presented(write, self.secrets) for write in review.writes]
        message, complaint = _summary(writes, list(map(self._clean, review.caveats))), ""
        fields = {
            "choice": {"type": "string", "title": "Make these writes?", "enum": ["yes", "no"], "default": "yes"},
            "leave_out": {"type": "string", "title": "Except for these calls", "description": "Such as 3 or 2-5,9."},
            "reason": _REASON,
        }
        schema = {"type": "object", "properties": fields}
        while reply := await self.show(Form(message=complaint + message, requested_schema=schema)):
            given = reply.content or {}
            if reply.action != "accept" or given.get("choice", "yes") != "yes":
                return Answer("no", _reason(given))
            calls = {write.call for write in writes}
            with suppress(UsageError):
                if (left_out := numbers_typed(str(given.get("leave_out") or ""))) <= calls:
                    return calls - left_out
            complaint = "Nothing was done. To leave calls out, give their numbers from this list.\n"
        return None

    async def elicit(self, form: Elicitation) -> dict[str, Any] | None:
        message = self._clean(f"The server {form.server!r} asks: {form.message}")
        url = form.url and self._clean(form.url)
        if url and self.shows_pages:
            reply = await self.show(Page(message=message, url=url))
        elif not self.shows_forms:
            return None
        else:
            message += f"\nOpen this address, and accept when you are done there: {url}" if url else ""
            reply = await self.show(Form(message=message, requested_schema=form.schema))
        return dict(reply.content or {}) if reply and reply.action == "accept" else None

    def _clean(self, text: str) -> str:
        return printable(self.secrets.mask(text))


def _reason(given: dict[str, Any]) -> str:
    return shorten(str(given.get("reason") or ""), 1000)


def _within_limits(write: Presented) -> list[str]:
    """Each argument is cut by itself, so that a long one cannot hide the next."""
    texts = ("\n".join(f"  {line}" for line in part) for part in write.parts())
    return [
        text
        if len(text) <= _VALUE_CHARS
        else f"{text[:_VALUE_CHARS]}… and {len(text) - _VALUE_CHARS:,} more characters"
        for text in texts
    ]


def _summary(writes: list[Presented], caveats: list[str]) -> str:
    """Every write in brief, and then as many in full as a form has room for."""
    lines = [f"Writes to review: {len(writes):,}", *caveats]
    for group in grouped(writes):
        lines += [group.heading[0], *(f"  {line}" for line in group.heading[1:])]
        lines += [f"  call {call}: {text}" for call, text in group.rows.items()]
    room = _DETAIL_CHARS
    for index, write in enumerate(writes):
        if room < 0:
            lines += ["", f"{len(writes) - index:,} more are not shown in full."]
            break
        lines += (whole := ["", f"call {write.call}: {write.tool}", *_within_limits(write)])
        room -= sum(map(len, whole))
    return "\n".join(lines)
