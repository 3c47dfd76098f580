"""An MCP server that belongs to this agent alone."""

import random

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("dice")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def roll(sides: int = 6, count: int = 1) -> dict[str, list[int]]:
    """Roll dice."""
    return {"rolls": [random.randint(1, sides) for _ in range(count)]}


if __name__ == "__main__":
    server.run()
