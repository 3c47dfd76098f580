"""What it takes to work inside somebody else's agent loop: an MCP client's, llm's, or a program's own."""

from dataclasses import replace
from typing import Any

from codexmcp.agent.actions import Action, ActionResult
from codexmcp.core.errors import LimitError
from codexmcp.models.messages import ToolDefinition
from codexmcp.runs.context import Context
from codexmcp.runtime import Invocation


def with_manual(definition: ToolDefinition, manual: str) -> ToolDefinition:
    """For a host that may show its model nothing but the tools."""
    if definition.name != "execute_mcp_snippet":
        return definition
    return replace(definition, description=f"{definition.description}\n\n{manual}")


async def dispatch(
    invocation: Invocation, context: Context, actions: dict[str, Action], name: str, arguments: dict[str, Any] | str
) -> ActionResult:
    """The loop is not ours to end, so a limit is an error result like any other."""
    context.session.exposure.steer_unseen()
    try:
        result = await invocation.executor.perform(context, actions, name, arguments)
    except LimitError as error:
        result = ActionResult(f"Error: {error}", is_error=True)
    return replace(result, text=invocation.secrets.mask(result.text))
