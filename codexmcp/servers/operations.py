"""What can be asked of a connected server: its tools, resources and prompts."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import mcp.types as types
from pydantic import BaseModel

from codexmcp.core.text import compact_json
from codexmcp.servers.listing import LIST_RESOURCES, Lister, as_block
from codexmcp.servers.pending_call import PendingCall
from codexmcp.servers.tool import CallOptions, Tool, ToolResult
from codexmcp.servers.wire import as_received, oversized

if TYPE_CHECKING:
    from codexmcp.servers.connection import Connection


class Operations:
    def __init__(self, connection: Connection, server: str, in_process_max_bytes: int | None) -> None:
        """A server in this process has no transport to bound its results."""
        self._connection = connection
        self._server = server
        self._in_process_max_bytes = in_process_max_bytes

    async def call(
        self, tool: Tool, entry: dict[str, Any], arguments: dict[str, Any], options: CallOptions
    ) -> ToolResult:
        """`entry` is the tool as it was last listed, which says how it is called."""
        if method := entry.get("method"):
            work: Callable[[PendingCall], Awaitable[dict[str, Any]]] = partial(self._use_resources, method, arguments)
        else:
            work = partial(self._call_tool, tool.bare_name, arguments, "task" in entry)
        call = self._connection.new_call(options)
        result = await self._connection.perform(tool.name, call, work)
        if self._in_process_max_bytes is not None:
            result, size = as_received(result)
            if size > self._in_process_max_bytes:
                raise self._connection.failures.unknown(tool.name, oversized(self._in_process_max_bytes))
        content, structured = result.get("content") or [], result.get("structuredContent")
        if not (isinstance(content, list) and all(isinstance(block, dict) and "type" in block for block in content)):
            raise self._connection.failures.unknown(tool.name, "the content of its reply is not a list of blocks")
        if result.get("isError"):
            return ToolResult(content, structured, True, self._connection.failures.stderr(call.printed))
        return ToolResult(content, structured)

    async def list_prompts(self, options: CallOptions) -> list[dict[str, Any]]:
        lister = Lister(self._server, self._connection.client, self._connection.fetch, options.warn)
        return await self._connection.perform(
            "prompts/list", self._connection.new_call(options), partial(lister.items, "prompts")
        )

    async def get_prompt(self, name: str, arguments: dict[str, str], options: CallOptions) -> Any:
        """Its messages, in their wire form."""

        async def get(call: PendingCall) -> Any:
            result, _ = await self._connection.fetch(self._connection.client.get_prompt(name, arguments), call)
            return result.get("messages")

        return await self._connection.perform(f"The prompt {name!r}", self._connection.new_call(options), get)

    async def _call_tool(
        self, name: str, arguments: dict[str, Any], needs_task: bool, call: PendingCall
    ) -> dict[str, Any]:
        request: Awaitable[BaseModel]
        if asks_for_task := needs_task and not self._connection.is_modern:  # A modern server decides by itself.
            params = types.CallToolRequestParams(name=name, arguments=arguments, task=types.TaskMetadata())
            request = self._connection.client.session.send_request(types.CallToolRequest(params=params), types.Result)
        else:
            request = self._connection.client.call_tool(name, arguments, progress_callback=call.progress)
        result, _ = await self._connection.fetch(request, call)
        state = result.get("task") if asks_for_task else result if result.get("resultType") == "task" else None
        if not isinstance(state, dict):
            return result
        from codexmcp.servers.tasks import Task

        return await Task(self._connection.client.session, self._connection.fetch, call, state).result(
            is_modern=self._connection.is_modern
        )

    async def _use_resources(self, method: str, arguments: dict[str, Any], call: PendingCall) -> dict[str, Any]:
        if method == LIST_RESOURCES:
            lister = Lister(self._server, self._connection.client, self._connection.fetch, call.options.warn)
            found = {"resources": await lister.items("resources", call)}
            found["templates"] = await lister.items("resourceTemplates", call)
            return {"content": [{"type": "text", "text": compact_json(found)}], "structuredContent": found}
        read, _ = await self._connection.fetch(self._connection.client.read_resource(arguments.get("uri", "")), call)
        return {"content": [as_block(contents) for contents in read.get("contents") or ()]}
