"""Numbers and actions in a few words."""

from typing import Any

from codexmcp.core.events import Usage
from codexmcp.core.text import dollars

# Each meta-tool's heading, and the argument that goes beside it.
_HEADINGS = {
    "list_mcp_tools": ("Search tools", "query"),
    "get_mcp_tool_details": ("Read about", "names"),
    "new_mcp_snippet": ("Store snippet", "name"),
    "read_mcp_snippet": ("Read snippet", "name"),
    "edit_mcp_snippet": ("Edit snippet", "name"),
    "delete_mcp_snippet": ("Delete snippet", "name"),
    "preview_all_mcp_snippets": ("List snippets", "query"),
}


def describe_action(name: str, arguments: dict[str, Any]) -> tuple[str, Any] | None:
    """A heading and its detail, or None for an action that shows as the run or the call that it makes."""
    if name == "call_agent":
        return f"Ask {arguments.get('name', 'an agent')}", arguments.get("task", "")
    if name not in _HEADINGS:
        return None
    heading, key = _HEADINGS[name]
    detail = arguments.get(key) or arguments.get("server") or ""
    return heading, ", ".join(map(str, detail)) if isinstance(detail, list) else detail


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 60 else f"{seconds // 60:.0f} min {int(seconds % 60)} s"


def usage_line(usage: Usage) -> str:
    requests = counted(usage.requests, "request")
    if not usage.tokens:  # Some servers report none.
        return requests
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    tokens = (
        f"{'about ' if usage.estimated else ''}{usage.input_tokens:,} tokens in{cached} · {usage.output_tokens:,} out"
    )
    return f"{tokens} · {requests}{'' if usage.cost is None else f' · {dollars(usage.cost)}'}"
