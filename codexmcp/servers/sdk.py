"""Imports the MCP SDK's client, which is most of a short run's time."""

from codexmcp.core.imports import import_quickly

# The client imports the SDK's whole server and its HTTP stack, for targets that we seldom give it.
_UNUSED_BY_STDIO = (
    "httpx2",
    "mcp.client._memory",
    "mcp.client.stdio",
    "mcp.client.streamable_http",
    "mcp.server",
    "mcp.server.mcpserver",
    "mcp.server.runner",
    "mcp.shared._httpx_utils",
)


def import_client() -> None:
    import_quickly("mcp.client.client", postponing=("mcp", "mcp.client"), without=_UNUSED_BY_STDIO)
