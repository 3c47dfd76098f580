"""The stream of events as OpenTelemetry spans, under the GenAI conventions. They hold no content unless asked to."""

import os
from dataclasses import dataclass
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import SpanKind, StatusCode

from codexmcp import __version__
from codexmcp.core import events
from codexmcp.core.secrets import Secrets
from codexmcp.core.text import compact_json

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_PROVIDERS = {"azure": "azure.ai.openai", "gemini": "gcp.gemini"}


def has_sdk() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


@dataclass(frozen=True, slots=True)
class _Open:
    span: trace.Span
    within: context.Context
    is_action: bool


class Spans:
    """Passes every event on. Its outermost spans are children of the span that is current where it is made."""

    def __init__(self, emit: events.Emit, secrets: Secrets) -> None:
        self._emit = emit
        self._secrets = secrets
        self._tracer = trace.get_tracer("codexmcp", __version__)
        self._captures = os.environ.get(_CAPTURE, "").lower() in ("true", "span_only", "span_and_event")
        self._root = context.get_current()
        self._open: dict[str | None, _Open] = {}

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.TurnStarted():
                self._start(event, "invoke_agent", "gen_ai.agent.name", event.agent)
                self._content(event, "gen_ai.input.messages", [_message("user", event.prompt)])
            case events.TurnEnded():
                reply = _message("assistant", event.answer) | {"finish_reason": "error" if event.error else "stop"}
                self._content(event, "gen_ai.output.messages", [reply])
                self._end(event, None if event.status == "completed" else event.status, event.error)
            case events.RunStarted():
                self._start(event, "invoke_workflow", "gen_ai.workflow.name", event.name or "snippet")
                self._set(event, {"codexmcp.run": event.run})
            case events.RunEnded():
                self._end(event, None if event.status == "completed" else event.status, event.error)
            case events.RequestStarted():
                self._start(event, "chat", "gen_ai.request.model", event.model, SpanKind.CLIENT)
                provider = event.provider or "openai"  # Which the conventions also use for a server that imitates it.
                self._set(event, {"gen_ai.provider.name": _PROVIDERS.get(provider, provider)})
            case events.RequestEnded():
                self._set(event, _usage_attributes(event.usage))
                self._end(event, event.error and "model_error", event.error)
            case events.ActionStarted():
                self._start_tool(event, event.name, event.arguments)
            case events.ActionEnded():
                self._content(event, "gen_ai.tool.call.result", event.output)
                self._end(event, "tool_error" if event.is_error else None, None)
            # A model that uses an MCP tool directly has made one call, for which its action already stands.
            case events.CallStarted() if not ((parent := self._open.get(event.parent)) and parent.is_action):
                self._start_tool(event, event.tool, event.arguments)
            case events.CallEnded():
                self._set(event, {"codexmcp.outcome": event.outcome})
                self._end(event, None if event.outcome in ("ok", "replayed", "skipped") else event.outcome, event.error)
        self._emit(event)

    def _start_tool(self, event: events.Event, name: str, arguments: Any) -> None:
        self._start(event, "execute_tool", "gen_ai.tool.name", name)
        self._content(event, "gen_ai.tool.call.arguments", arguments)

    def _start(
        self, event: events.Event, operation: str, key: str, name: str, kind: SpanKind = SpanKind.INTERNAL
    ) -> None:
        parent, name = self._open.get(event.parent), self._secrets.mask(name)[:200]
        within = trace.set_span_in_context(parent.span, self._root) if parent else self._root
        span = self._tracer.start_span(
            f"{operation} {name}", within, kind, {"gen_ai.operation.name": operation, key: name}
        )
        self._open[event.id] = _Open(span, within, isinstance(event, events.ActionStarted))
        # Events are emitted by the task that does the work, so the MCP SDK's own spans come beneath this one.
        context.attach(trace.set_span_in_context(span, within))

    def _end(self, event: events.Event, error_type: str | None, error: str | None) -> None:
        if opened := self._open.pop(event.id, None):
            if error_type:
                opened.span.set_attribute("error.type", error_type)
                opened.span.set_status(
                    StatusCode.ERROR, self._secrets.mask(error) if error and self._captures else None
                )
            opened.span.end()
            context.attach(opened.within)  # A write ends in another task than it began in, where no token would hold.

    def _set(self, event: events.Event, attributes: dict[str, Any]) -> None:
        if opened := self._open.get(event.id):
            opened.span.set_attributes(attributes)

    def _content(self, event: events.Event, key: str, value: Any) -> None:
        if self._captures:
            try:
                masked = self._secrets.mask_data(value)
                self._set(event, {key: masked if isinstance(masked, str) else compact_json(masked)})
            except TypeError, ValueError, RecursionError:
                self._set(event, {key: "(not JSON)"})


def _message(role: str, text: str) -> dict[str, Any]:
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def _usage_attributes(usage: events.Usage) -> dict[str, Any]:
    counts = {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "codexmcp.cost": usage.cost,
        "codexmcp.estimated": bool(usage.estimated) or None,
    }
    return {key: value for key, value in counts.items() if value is not None} if usage.tokens else {}
