"""An agent that uses MCP tools by writing Python and running it in a sandbox."""
