"""Reads a server's lists, keeping every good item whatever its neighbours or its cursors are like."""

from collections.abc import Awaitable, Callable, Container
from contextlib import suppress
from typing import Any

import anyio
from mcp.client import Client
from mcp.shared.exceptions import MCPError
from mcp.types import METHOD_NOT_FOUND

from codexmcp.core.concurrency import concurrently
from codexmcp.servers.tool import ToolEntries
from codexmcp.servers.wire import Exchange, mirrors_headers

Fetch = Callable[[Awaitable[Any], Exchange], Awaitable[tuple[dict[str, Any], Any]]]
Items = list[dict[str, Any]]

LIST_RESOURCES, READ_RESOURCE = "resources/list", "resources/read"
_MEDIA = ("image", "audio")
_MAX_PAGES = 5000
_MAX_BARREN_PAGES = 10
_RESOURCE_SECONDS = 5
_IDENTITY = {"tools": "name", "resources": "uri", "resourceTemplates": "uriTemplate", "prompts": "name"}


class Lister:
    def __init__(self, name: str, client: Client, fetch: Fetch, warn: Callable[[str], None]) -> None:
        self._name = name
        self._fetch = fetch
        self._warn = warn
        self._requests: dict[str, Callable[..., Awaitable[Any]]] = {
            "tools": client.list_tools,
            "resources": client.list_resources,
            "resourceTemplates": client.list_resource_templates,
            "prompts": client.list_prompts,
        }

    async def tools(self, exchange: Exchange, *, may_have_resources: bool) -> ToolEntries:
        requests: list[Callable[[], Awaitable[Any]]] = [lambda: self.items("tools", exchange)]
        if may_have_resources:
            requests += [lambda: self._has_any("resources"), lambda: self._has_any("resourceTemplates")]
        tools, *has_resources = await concurrently(lambda request: request(), requests)
        entries = {tool["name"]: _entry_of(tool) for tool in tools}
        return entries | _resource_tools(entries) if any(has_resources) else entries

    async def _has_any(self, key: str) -> bool:
        """Many servers declare resources and have none. One whose resources are broken still has its tools."""
        with suppress(Exception), anyio.move_on_after(_RESOURCE_SECONDS):
            page, _ = await self._fetch(self._requests[key](), Exchange())
            return bool(page.get(key) or page.get("nextCursor"))
        return False

    async def items(self, key: str, exchange: Exchange) -> Items:
        found: dict[str, dict[str, Any]] = {}
        cursor: str | None = None
        seen: set[str] = set()
        barren = 0
        while True:
            try:
                page, parsed = await self._fetch(self._requests[key](cursor=cursor), exchange)
            except MCPError as error:
                # The SDK gives the same code to a bare HTTP 404, which is a wrong URL.
                if error.code == METHOD_NOT_FOUND and cursor is None and exchange.answered:
                    return []
                raise
            count = len(found)
            for item in page[key] if isinstance(page.get(key), list) else ():
                if self._is_usable(key, item, parsed):
                    found.setdefault(item[_IDENTITY[key]], item)
            barren = 0 if len(found) > count else barren + 1
            cursor = page.get("nextCursor")
            if not (cursor and isinstance(cursor, str)):
                return list(found.values())
            if cursor in seen or barren >= _MAX_BARREN_PAGES or len(seen) >= _MAX_PAGES:
                self._warn(f"Server {self._name!r} never ends its list of {key}; kept the {len(found):,} that it gave.")
                return list(found.values())
            seen.add(cursor)

    def _is_usable(self, key: str, item: Any, parsed: Any) -> bool:
        name = item.get(_IDENTITY[key]) if isinstance(item, dict) else None
        if not (name and isinstance(name, str)):
            self._warn(f"Server {self._name!r} lists one of its {key} with no {_IDENTITY[key]}; skipped it.")
            return False
        if key == "tools" and mirrors_headers(item) and all(kept.name != name for kept in parsed.tools):
            self._warn(f"Tool {name!r} of server {self._name!r} has an invalid x-mcp-header; skipped it.")
            return False
        return True


def _entry_of(listed: dict[str, Any]) -> dict[str, Any]:
    """A tool as its server listed it, with whatever is malformed left out."""
    schema, output, hints = (_object(listed.get(key)) for key in ("inputSchema", "outputSchema", "annotations"))
    read_only = hints.get("readOnlyHint")
    if not isinstance(read_only, bool):
        read_only = False if hints.get("destructiveHint") is True else None
    texts = (listed.get("description"), listed.get("title"))
    marks = {
        "task": _object(listed.get("execution")).get("taskSupport") == "required",
        "app_only": _is_app_only(listed),
    }
    return {
        "name": listed["name"],
        "description": next((text for text in texts if text and isinstance(text, str)), ""),
        "input": schema if "type" in schema else {"type": "object", **schema},
        "output": output or None,
        "read_only": read_only,
        **{mark: True for mark, holds in marks.items() if holds},
    }


def _is_app_only(listed: dict[str, Any]) -> bool:
    """Whether it is meant for the buttons of the server's own interface, and not for a model."""
    meta = _object(listed.get("_meta"))
    if isinstance(audience := _object(meta.get("ui")).get("visibility"), list):
        return "model" not in audience
    return meta.get("openai/visibility") == "private"


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _resource_tools(taken: Container[str]) -> ToolEntries:
    """A server's resources, as two more of its tools. `method` is the request that stands in for tools/call."""
    tools: list[dict[str, Any]] = [
        {
            "name": "list_resources",
            "method": LIST_RESOURCES,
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
            "method": READ_RESOURCE,
            "description": "Reads one of this server's resources by its URI.",
            "input": {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
            "output": None,
        },
    ]
    for tool in tools:
        tool["read_only"] = True
        while tool["name"] in taken:
            tool["name"] = f"mcp_{tool['name']}"
    return {tool["name"]: tool for tool in tools}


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
