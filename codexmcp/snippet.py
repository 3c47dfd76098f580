"""A snippet's functions, for editors and type checkers: `from codexmcp.snippet import call_mcp_tool`.

In the sandbox that import gives the working functions. Anywhere else, calling one raises RuntimeError.
"""

from codexmcp.core.errors import ToolError
from codexmcp.sandbox.language.functions import (
    answer,
    attach,
    bytes_of,
    call_agent,
    call_llm,
    call_mcp_tool,
    get_mcp_tool_details,
    job_state,
    list_mcp_tools,
    result_of,
    run_snippet,
)

__all__ = [
    "ToolError",
    "answer",
    "attach",
    "bytes_of",
    "call_agent",
    "call_llm",
    "call_mcp_tool",
    "get_mcp_tool_details",
    "job_state",
    "list_mcp_tools",
    "result_of",
    "run_snippet",
]
