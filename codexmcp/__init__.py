"""An agent that uses MCP tools by writing Python and running it in a sandbox."""

__version__ = "0.1.0"

# The public names, by module. They load on first use, so that `import codexmcp` costs nothing. See also __init__.pyi.
_PUBLIC = {
    "agent.actions": "ActionResult",
    "agent.chat": "TurnResult",
    "agent.decorators": "command tool",
    "api.asynchronous": "AsyncChat AsyncCodexMCP AsyncToolkit",
    "api.batches": "BatchResult",
    "api.blocking": "Chat CodexMCP Toolkit",
    "core.errors": "CodexError DeclinedError LimitError ModelError OutcomeUnknownError StoreError ToolError UsageError",
    "core.events": "ActionEnded ActionStarted CallEnded CallStarted Event Notice Printed "
    "Progress RequestEnded RequestStarted RunEnded RunStarted Text TurnEnded TurnStarted Usage",
    "gate.approver": "Answer Question",
    "gate.proposal": "Review Write",
    "models.messages": "Attachment ToolDefinition",
    "runs.batches.engine": "ItemEnded",
    "runs.result": "RunResult",
    "sandbox.requests": "SnippetError",
    "servers.tool": "Elicitation",
}
_MODULES = {name: module for module, names in _PUBLIC.items() for name in names.split()}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name not in _MODULES:
        raise AttributeError(f"module 'codexmcp' has no attribute {name!r}")
    return getattr(import_module(f"codexmcp.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]
