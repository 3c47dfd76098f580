"""What the two APIs share: a request before it takes either form, and a reply as it is collected."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from codexmcp.core.errors import ModelError
from codexmcp.core.events import Usage
from codexmcp.core.text import as_text, compact_json, printable, shorten
from codexmcp.models.messages import Attachment, Message, ToolCall, ToolDefinition
from codexmcp.models.retries import TransientError

Json = dict[str, Any]
IMAGE_TYPES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
PDF_TYPE = "application/pdf"
# A finish reason that is in neither set fails the reply: servers keep inventing ways to say that they gave up.
_FINISHED = frozenset(
    {"stop", "stopped", "stop_sequence", "stop_token", "stop_word", "eos", "eos_token", "eot", "eog", "normal"}
    | {"end", "end_turn", "end_of_turn", "end_of_text", "endoftext", "end_of_sequence"}
    | {"complete", "completed", "done", "finish", "finished", "success"}
    | {"tool_calls", "tool_call", "tool_use", "function_call", "function_calls"}
)
_TRUNCATED = frozenset(
    {"length", "model_length", "max_length", "max_tokens", "max_output_tokens", "max_completion_tokens", "token_limit"}
    | {"model_context_window_exceeded"}
)
_FILTERED = r"content.?filter|safety|prohibited|blocklist|recitation|guardrail|refusal|sensitive|spii"
_FAILED = rf"{_FILTERED}|abort|cancel|error|fail|malformed|unexpected|insufficient|timeout"
MALFORMED_CALL = r"(?i)malformed.(function|tool).call|unexpected.tool.call"
_SHORT_OF_RESOURCES = r"insufficient.system.resource|network.error|overloaded"
# An error inside a 200 has no status, so it gets the one that its code or words stand for.
_STATUS_BY_WORDS = {
    429: r"rate.?limit|too.many.requests|resource.exhausted",
    503: r"overloaded|(service|temporarily).unavailable|no.capacity",
    500: r"server.?error|internal.error|api_error|timeout|timed.out|disconnected",
}


@dataclass(frozen=True)
class ModelRequest:
    model: str
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolDefinition]
    schema: Json | None
    temperature: float | None
    options: Mapping[str, Any]
    origin: str
    """Names the API, server and model. What one of them asked to have echoed means nothing to another."""
    omissions: frozenset[Hashable] = frozenset()
    """What to leave out or change because the server refused it: a parameter's name, an attachment, `schema_key`, or
    one of "echo", "short ids", "alternate roles" and "blank reasoning". refusals.py chooses them."""

    def echo_of(self, message: Message) -> Json:
        return message.echo if message.echo.get("origin") == self.origin and "echo" not in self.omissions else {}

    def call_id(self, original: str | None) -> str | None:
        return short_id(original) if original and "short ids" in self.omissions else original

    def attach(self, message: Message, part_for: Callable[[Attachment], Json | None]) -> tuple[str, list[Json]]:
        """The message's text and its attachments as content parts. The text notes each one that cannot be sent."""
        text, parts = message.text, []
        for attachment in message.attachments:
            if attachment not in self.omissions and (part := part_for(attachment)):
                parts.append(part)
            else:
                text += f"\n[An attachment ({attachment.mime_type}) was left out: this model does not take it.]"
        return text, parts

    def parameters(self, **optional: Any) -> Json:
        """The parameters that both APIs share: optional ones that were not refused, and the options over those."""
        optional["temperature"] = self.temperature
        # Gateways cache Anthropic's models only when asked. A write costs extra, so a lone question does not ask.
        if self.model.lstrip("~").startswith("anthropic/") and (self.tools or len(self.messages) > 1):
            optional["cache_control"] = {"type": "ephemeral"}
        wanted = {name: value for name, value in optional.items() if name not in self.omissions} | dict(self.options)
        kept = {name: value for name, value in wanted.items() if value is not None}
        return {**kept, "model": self.model, "stream": True}

    @property
    def schema_key(self) -> str:
        return f"schema {compact_json(self.schema)}"

    @property
    def wants_schema(self) -> bool:
        return self.schema is not None and self.schema_key not in self.omissions


class ServerError(Exception):
    """An error that the server reported, by status code or within its reply."""

    def __init__(self, body: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> None:
        self.body = body
        self.status = status or _implied_status(body)
        self.is_in_reply = status is None
        self.headers = headers or {}


def _implied_status(body: Any) -> int | None:
    fields = body if isinstance(body, dict) else {"message": body}
    for key in ("code", "status_code", "status"):
        if re.fullmatch("[45][0-9][0-9]", code := str(fields.get(key))):
            return int(code)
    words = " ".join(str(fields.get(key)) for key in ("code", "type", "status", "message"))
    return next((status for status, said in _STATUS_BY_WORDS.items() if re.search(said, words, re.IGNORECASE)), None)


class MalformedCallError(ModelError):
    """The server could not read a call that the model wrote. The model can mend it."""

    def __init__(self, reason: str, written: str = "") -> None:
        super().__init__(f"The model wrote a tool call that its server refused ({reason}); try again or change model.")
        self.reason = reason
        self.written = written


class ReplyReader(ABC):
    """Collects a reply. Events of a shape that neither API has raise whatever Python makes of them."""

    def __init__(self) -> None:
        self.usage = Usage(requests=1, cost=None)
        self.events = 0
        self.finished = False
        self.truncated = False

    @abstractmethod
    def feed(self, event: Json) -> str:
        """Takes one event, or a whole reply from a server that does not stream, and gives its new text."""

    @abstractmethod
    def calls(self) -> list[ToolCall]:
        """With the server's ids, which may be empty or repeated."""

    @abstractmethod
    def echo(self) -> Json: ...

    def finish(self, reason: str, native_reason: str = "") -> None:
        """A gateway may say "stop" for a reason that it does not know, and pass that on as the native one."""
        if re.search(_FAILED, native_reason, re.IGNORECASE) or native_reason.lower() in _TRUNCATED:
            reason = native_reason
        word = reason.lower().removeprefix("finish_reason_")
        if word not in _FINISHED | _TRUNCATED:
            named = printable(shorten(reason, 80))
            if re.search(MALFORMED_CALL, word):
                raise MalformedCallError(named)
            if re.search(_FILTERED, word):
                raise ModelError(f"The provider's content filter stopped the reply ({named}); reword the request.")
            kind = TransientError if re.search(_SHORT_OF_RESOURCES, word) else ModelError
            raise kind(f"The model's reply ended before it was whole ({named}); try again.")
        self.finished = True
        self.truncated = self.truncated or word in _TRUNCATED

    def count(self, usage: Json, input_name: str, output_name: str) -> None:
        details = usage.get(f"{input_name}_details") or {}
        cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
        sent, written, total = (max(0, int(usage.get(key) or 0)) for key in (input_name, output_name, "total_tokens"))
        # Some servers count the tokens of reasoning, which are billed as output, only in the total.
        written = max(written, total - sent) if sent else written
        self.usage = Usage(1, sent, min(sent, max(0, int(cached or 0))), written, None)


def arguments_text(arguments: Any) -> str:
    """Some servers send a call's arguments as an object."""
    return "" if arguments is None else as_text(arguments)


def sendable(arguments: str) -> str:
    """Servers parse past arguments for their chat template, so one malformed call would fail every later request."""
    return arguments if is_json_object(arguments) else compact_json({"malformed_arguments": arguments})


def is_json_object(text: str, *, strict: bool = True) -> bool:
    try:
        return isinstance(json.loads(text, strict=strict), dict)
    except ValueError, RecursionError:
        return False


def data_url(attachment: Attachment) -> str:
    return f"data:{attachment.mime_type};base64,{attachment.data}"


def short_id(seed: str) -> str:
    """Nine letters and digits: the only form of call id that every chat template takes."""
    return sha256(seed.encode(errors="replace")).hexdigest()[:9]
