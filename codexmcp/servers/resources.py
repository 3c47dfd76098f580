"""A server's resources, offered as two more of its tools."""

from typing import Any

LIST, READ = "resources/list", "resources/read"
_MEDIA = ("image", "audio")


def resource_tools(taken: set[str]) -> list[dict[str, Any]]:
    """Their catalog entries. `method` is the request that stands in for tools/call."""
    tools: list[dict[str, Any]] = [
        {
            "name": "list_resources",
            "method": LIST,
            "description": "Lists this server's resources (documents and data with a URI) and its URI templates.",
            "input": {"type": "object", "properties": {}},
            "output": {
                "type": "object",
                "properties": {"resources": _rows("uri"), "templates": _rows("uriTemplate")},
                "required": ["resources", "templates"],
            },
        },
        {
            "name": "read_resource",
            "method": READ,
            "description": "Reads one of this server's resources by its URI.",
            "input": {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
            "output": None,
        },
    ]
    for tool in tools:
        tool["read_only"] = True
        while tool["name"] in taken:
            tool["name"] = f"mcp_{tool['name']}"
    return tools


def _rows(key: str) -> dict[str, Any]:
    properties = {name: {"type": "string"} for name in (key, "name", "description", "mimeType")}
    return {"type": "array", "items": {"type": "object", "properties": properties, "required": [key, "name"]}}


def as_block(contents: dict[str, Any]) -> dict[str, Any]:
    """A resource's contents, as the block that a tool would have given."""
    if isinstance(contents.get("text"), str):
        return {"type": "text", "text": contents["text"]}
    kind = str(contents.get("mimeType")).partition("/")[0]
    if kind in _MEDIA and isinstance(contents.get("blob"), str):
        return {"type": kind, "data": contents["blob"], "mimeType": contents["mimeType"]}
    return {"type": "resource", "resource": contents}
