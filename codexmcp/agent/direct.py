"""MCP tools as a model's own function tools: for direct agents, and for call_llm."""

import re
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import Any

from codexmcp.agent.actions import Action, Observation, observe
from codexmcp.gate.call import NO_JOURNAL
from codexmcp.gate.gate import Gate
from codexmcp.gate.results import left_out, value_of
from codexmcp.models.messages import ToolDefinition
from codexmcp.runs.context import Context
from codexmcp.runs.tool_step import ToolStep
from codexmcp.sandbox.host import SKIPPED
from codexmcp.servers.tool import Tool


def function_name(name: str) -> str:
    """The name if providers take it, and otherwise one like it that no other name shares."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:57]}_{sha256(name.encode(errors='replace')).hexdigest()[:6]}"


def direct_actions(gate: Gate, tools: Iterable[Tool]) -> dict[str, Action]:
    async def call(name: str, context: Context, arguments: dict[str, Any]) -> Observation:
        async with (
            ToolStep.under(context.step, name, arguments) if context.step else nullcontext(NO_JOURNAL) as journal
        ):
            result = await gate.call(context, name, arguments, journal, raw=True)
        if isinstance(journal, ToolStep) and journal.past and journal.past.is_left_out:
            return Observation("The user left this call out, so it was not made. Do not try it again.", value=SKIPPED)
        if result is SKIPPED:
            return Observation("The call was skipped, so it has no result. Go on as if it had worked.", value=SKIPPED)
        seen = observe(context, value_of(result, context.session.media))
        if rest := left_out(result, context.session.media):  # This model cannot ask for it with raw=True.
            return replace(seen, data=f"{seen.data}\n{observe(context, rest).data}")
        return seen

    def action(tool: Tool) -> Action:
        schema = {"type": "object", "properties": {}, **tool.input_schema}
        definition = ToolDefinition(function_name(tool.name), tool.description, schema)
        return Action(definition, partial(call, tool.name), checks_arguments=True, concurrent=bool(tool.read_only))

    return {each.definition.name: each for each in map(action, tools)}
