call_mcp_tool("depot__price", {"item": "rice"})
