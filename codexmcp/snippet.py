"""A snippet's functions, for editors and type checkers: `from codexmcp.snippet import call_mcp_tool`.

In the sandbox that import gives the working functions. Anywhere else, calling one raises RuntimeError.
"""

from codexmcp.core.errors import ToolError as ToolError
from codexmcp.sandbox.language.functions import *  # noqa: F403
