"""The meta-tools as an MCP server."""
