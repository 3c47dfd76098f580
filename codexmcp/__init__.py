"""An agent that uses MCP tools by writing Python and running it in a sandbox."""

__version__ = "0.1.0"

# Each public name and its module. They load on first use, so that `import codexmcp` costs nothing.
_PUBLIC = {"tool": "agent.marks", "command": "agent.marks"}


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name not in _PUBLIC:
        raise AttributeError(f"module 'codexmcp' has no attribute {name!r}")
    return getattr(import_module(f"codexmcp.{_PUBLIC[name]}"), name)
