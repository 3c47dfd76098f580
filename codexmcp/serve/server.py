"""The MCP server, whichever transport carries it."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from mcp import types
from mcp.server import Server

from codexmcp import __version__
from codexmcp.config.settings import Settings
from codexmcp.core.events import Emit
from codexmcp.runtime import Invocation
from codexmcp.serve.dispatcher import Dispatcher
from codexmcp.serve.published_tools import Tools


@asynccontextmanager
async def open_server(
    settings: Settings, emit: Emit, agent: str | None, expose: Sequence[str], *, has_many_clients: bool
) -> AsyncIterator[Server[Any]]:
    """On leaving, runs are cancelled, and then their servers and workers are stopped."""
    async with Invocation(settings, emit, shows_forms=True) as invocation:
        manual = invocation.roster.manual(invocation.scope(agent))
        tools = Tools(invocation, manual, expose)
        calls = Dispatcher(invocation, agent, tools, has_many_clients=has_many_clients)
        schemas = {tool.name: tool.input_schema for tool in tools.listing()}
        first_page: list[str] = []

        async def list_tools(request: object, params: object) -> types.ListToolsResult:
            if not first_page:  # Once only, so that the client's prompt stays the same bytes.
                first_page.append(await invocation.preview.first_page(invocation.context(agent)))
            return types.ListToolsResult(tools=tools.listing(first_page[0]))

        try:
            yield Server(
                "codexmcp",
                version=__version__,
                instructions=manual,
                get_tool_input_schema=schemas.get,
                on_list_tools=list_tools,
                on_call_tool=calls.handle,
            )
        finally:
            await calls.aclose()
