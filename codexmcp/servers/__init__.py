"""MCP connections and the catalog of their tools."""
