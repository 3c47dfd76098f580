"""Puts a run's questions, and those of the servers that it calls, to the client's user as forms."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from mcp import types

from codexmcp.core.secrets import Secrets
from codexmcp.core.text import compact_json, printable, shorten
from codexmcp.gate.approver import Answer, Choice, Question
from codexmcp.servers.tool import Elicitation

Form = types.ElicitRequestFormParams
Page = types.ElicitRequestURLParams
_MEANINGS: dict[Choice, str] = {
    "once": "make this call",
    "run": "allow {0.subject} until the snippet ends",
    "chat": "allow {0.subject} until codexmcp stops",
    "always": "always allow {0.subject}",
    "rule": "always allow this tool where {0.rule}",
    "read_only": "it only reads: remember that",
    "retry": "make the call",
    "skip": "go on without it",
    "no": "stop",
}
_VALUE_CHARS = 4000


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
        meanings = printable(self.secrets.mask(meanings))
        fields = {
            "choice": {"type": "string", "title": "Go ahead?", "description": meanings, "enum": choices, **default},
            "reason": {"type": "string", "title": "If not, why", "description": "The model reads this."},
        }
        mask = self.secrets.mask_data
        message = _wording(replace(question, why=mask(question.why), arguments=mask(question.arguments)))
        reply = await self.show(Form(message=message, requested_schema={"type": "object", "properties": fields}))
        if reply is None:
            return None
        given = reply.content or {}
        wanted = given.get("choice") or default.get("default") if reply.action == "accept" else "no"
        choice = next((choice for choice in choices if choice == wanted), None)
        return Answer(choice or "no", shorten(str(given.get("reason") or ""), 1000))

    async def elicit(self, form: Elicitation) -> dict[str, Any] | None:
        message = printable(self.secrets.mask(f"The server {form.server!r} asks: {form.message}"))
        url = form.url and printable(self.secrets.mask(form.url))
        if url and self.shows_pages:
            reply = await self.show(Page(message=message, url=url))
        elif not self.shows_forms:
            return None
        else:
            message += f"\nOpen this address, and accept when you are done there: {url}" if url else ""
            reply = await self.show(Form(message=message, requested_schema=form.schema))
        return dict(reply.content or {}) if reply and reply.action == "accept" else None


def _wording(question: Question) -> str:
    """The question for a person. Each value is cut by itself, so that a long one cannot hide the next."""
    lines = [question.why]
    for name, value in question.arguments.items():
        text = compact_json(value)
        hidden = f"… and {len(text) - _VALUE_CHARS:,} more characters" if len(text) > _VALUE_CHARS else ""
        lines.append(f"  {name if name.isidentifier() else compact_json(name)}: {text[:_VALUE_CHARS]}{hidden}")
    return printable("\n".join(lines))
