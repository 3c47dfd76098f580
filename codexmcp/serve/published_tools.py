"""The tools that clients see, and their results in MCP's form."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mcp import types

from codexmcp.agent.actions import Action, Effect, Observation
from codexmcp.agent.direct import function_name
from codexmcp.agent.run_report import report
from codexmcp.api.embedding import dispatch, with_manual
from codexmcp.core.errors import UsageError
from codexmcp.core.text import as_text, encodable
from codexmcp.gate.urls import hosts_in_code
from codexmcp.models.messages import Attachment, ToolDefinition
from codexmcp.runs.context import Context
from codexmcp.runs.parameters import schema_of
from codexmcp.runs.report import unfinished_writes
from codexmcp.runtime import Invocation
from codexmcp.sandbox.language.program import prepare
from codexmcp.store.library import Snippet

_HINTS: dict[Effect, dict[str, bool]] = {
    "reads servers": {"read_only_hint": True, "open_world_hint": True},
    "reads the store": {"read_only_hint": True, "open_world_hint": False},
    "adds to the store": {"read_only_hint": False, "destructive_hint": False, "open_world_hint": False},
    "changes the store": {"read_only_hint": False, "destructive_hint": True, "open_world_hint": False},
    "runs code": {"read_only_hint": False, "destructive_hint": True, "idempotent_hint": False, "open_world_hint": True},
}


class Tools:
    def __init__(self, invocation: Invocation, manual: str, expose: Sequence[str]) -> None:
        self._invocation = invocation
        self._actions = dict(invocation.meta_tools.actions)
        references = list(dict.fromkeys(expose))
        snippets = [invocation.library.get(reference) for reference in references]
        for snippet in snippets:
            self._expose(snippet)
        for snippet in snippets:  # Only once all are known to be fit.
            invocation.library.mark_in_use(snippet)
        self._manual = manual

    def listing(self, first_page: str = "") -> list[types.Tool]:
        manual = f"{self._manual}\n\n{self._invocation.secrets.mask(first_page)}".strip()
        return [self._published(action, manual) for action in self._actions.values()]

    async def call(self, context: Context, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        outcome = await dispatch(self._invocation, context, self._actions, name, arguments)
        if outcome.is_error or name in self._invocation.meta_tools.actions:
            return tool_result(outcome.text, outcome.attachments, is_error=outcome.is_error)
        value = self._invocation.secrets.mask_data(outcome.value)
        text = as_text(value)
        result = tool_result(text, context.session.media.named_in(text))
        if encodable(text) == text:
            result.structured_content = value if isinstance(value, dict) else {"result": value}
        return result

    def _published(self, action: Action, manual: str) -> types.Tool:
        shown = self._invocation.secrets.mask_data(vars(action.definition))
        return types.Tool(
            name=action.definition.name,
            description=encodable(with_manual(ToolDefinition(**shown), manual).description),
            input_schema=shown["parameters"],
            annotations=types.ToolAnnotations.model_validate(_HINTS[action.effect], by_name=True),
        )

    def _expose(self, snippet: Snippet) -> None:
        name, program = function_name(snippet.name), prepare(snippet.code)
        if name in self._actions:
            raise UsageError(f"Cannot expose {snippet.name!r}: there is already a tool of that name.")
        for problem in program.problems:
            raise UsageError(f"Cannot expose {snippet.name!r}: line {problem.line}: {problem.message}")
        description = snippet.description or f"Runs the snippet {snippet.name}."
        definition = ToolDefinition(name, description, schema_of(program))
        self._actions[name] = Action(definition, partial(self._run, replace(snippet, in_use=True)))

    async def _run(self, snippet: Snippet, context: Context, arguments: dict[str, Any]) -> Observation:
        context.session.exposure.name(hosts_in_code(snippet.code))  # A person chose to expose it.
        job = replace(context, session=replace(context.session, is_job=True))
        result = await self._invocation.runner.run(job, snippet, arguments)
        if result.status != "completed":
            return await report(context, self._invocation.discovery, result)
        for line in unfinished_writes(result):
            context.span.notify(line)
        return Observation(value=(result.stdout or None) if result.result is None else result.result)


def tool_result(text: str, media: Sequence[Attachment] = (), *, is_error: bool = False) -> types.CallToolResult:
    # A lone surrogate would end the connection.
    content = [types.TextContent(text=encodable(text)), *map(_block, media)]
    return types.CallToolResult(content=content, is_error=is_error)


def _block(media: Attachment) -> types.ContentBlock:
    if media.mime_type.startswith("image/"):
        return types.ImageContent(data=media.data, mime_type=media.mime_type)
    if media.mime_type.startswith("audio/"):
        return types.AudioContent(data=media.data, mime_type=media.mime_type)
    blob = types.BlobResourceContents(uri="codexmcp://media", mime_type=media.mime_type, blob=media.data)
    return types.EmbeddedResource(resource=blob)
