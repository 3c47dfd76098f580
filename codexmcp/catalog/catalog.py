"""The tools that a scope can see. Discovery and calls both look here, so they cannot disagree."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import anyio

from codexmcp.catalog.cache import ToolCache, ToolList
from codexmcp.catalog.restrictions import (
    is_misspelt,
    is_optional,
    names_of,
    near_misses,
    permitted_tools,
    refusal,
    server_refusal,
)
from codexmcp.catalog.scope import Scope
from codexmcp.config.settings import ServerConfig, Settings
from codexmcp.core.concurrency import cancel_after_waiting, concurrently
from codexmcp.core.errors import ToolError
from codexmcp.core.text import matches, nearest, shorten
from codexmcp.files_server.default import servers_or_default
from codexmcp.servers.pool import Connections
from codexmcp.servers.process import stamp_of
from codexmcp.servers.prompts import Prompt
from codexmcp.servers.tool import Tool, ToolEntries


class UnknownToolError(ToolError):
    """No tool in scope has this name, or two have it."""


@dataclass(frozen=True)
class Listing:
    tools: dict[str, Sequence[Tool]]
    """By server."""
    problems: dict[str, str]
    """The servers that could not be listed, and why."""

    def flat(self) -> list[Tool]:
        return [tool for tools in self.tools.values() for tool in tools]


@dataclass(frozen=True)
class _Visible:
    """The tools of one server that one scope sees."""

    source: ToolEntries
    tools: list[Tool]
    by_name: dict[str, Tool]


class Catalog:
    def __init__(
        self, connections: Connections, cache: ToolCache, settings: Settings, warn: Callable[[str], None]
    ) -> None:
        self._connections = connections
        self._cache = cache
        self._settings = settings
        self._warn = warn
        self._visible: WeakKeyDictionary[Scope, dict[str, _Visible]] = WeakKeyDictionary()
        self._checked: set[str] = set()
        """The agents whose lists were searched for idle entries, which is too slow to do on every search."""
        self._confirmed: set[tuple[str, str]] = set()
        """Each agent's exclusions for every server that were found to match a tool."""

    async def listing(self, scope: Scope, names: Iterable[str] | None = None, *, refresh: bool = False) -> Listing:
        """The tools of the named servers, or of all. One that fails costs only its own tools."""
        servers = [scope.servers[name] for name in (scope.servers if names is None else names)]
        found = await self._load_all(servers, refresh=refresh)
        listing = Listing({}, {})
        for server in servers:
            try:
                if isinstance(tool_list := found[server.name], ToolError):
                    raise tool_list
                listing.tools[server.name] = (await self._visible_in(scope, server, tool_list)).tools
            except ToolError as error:
                listing.problems[server.name] = str(error)
        if names is None and not listing.problems and scope.agent not in self._checked:
            self._checked.add(scope.agent)
            self._warn_of_idle_entries(scope)
        return listing

    async def quick_listing(self, scope: Scope, seconds: float) -> Listing:
        """What is cached, however old, and what other servers list in time. A slow one is left out, and goes on."""
        listing = Listing(dict.fromkeys(scope.servers, ()), {})
        pending = dict(scope.servers)

        async def add(server: ServerConfig) -> None:
            try:
                if not ((tool_list := self._tool_list(server)).entries or tool_list.is_known()):
                    await self._update(tool_list)
                listing.tools[server.name] = (await self._visible_in(scope, server, tool_list)).tools
            except ToolError as error:
                listing.problems[server.name] = str(error)
            del pending[server.name]

        async with anyio.create_task_group() as clock:
            clock.start_soon(cancel_after_waiting, clock.cancel_scope, seconds)
            await concurrently(add, scope.servers.values())
            clock.cancel_scope.cancel()
        for name in (*pending, *listing.problems):
            del listing.tools[name]
        return listing

    def instructions(self, server: ServerConfig) -> str:
        """What it said about its use when it was last listed."""
        return self._tool_list(server).instructions

    async def tools(
        self, scope: Scope, server: ServerConfig, *, live: bool = False, refresh: bool = False
    ) -> Sequence[Tool]:
        """One server's tools: the identical object while nothing has changed. If `live`, from the running server."""
        tool_list = self._tool_list(server)
        if refresh or not tool_list.is_known(live=live):
            await self._update(tool_list, live=live, retry=refresh)
        return (await self._visible_in(scope, server, tool_list)).tools

    async def find(self, scope: Scope, name: str, *, live: bool = False) -> Tool:
        """The tool of this name. Only a new list decides that there is none: a call may have added it unannounced."""
        found: list[Tool] = []
        unasked: list[ToolList] = []
        failure = None
        for server in scope.owners(name):
            try:
                tool_list = self._tool_list(server)
                if not tool_list.is_known(live=live):
                    await self._update(tool_list, live=live)
                elif live and name.removeprefix(server.tool_prefix) not in tool_list.entries:
                    unasked.append(tool_list)
                if tool := (await self._visible_in(scope, server, tool_list)).by_name.get(name):
                    found.append(tool)
            except ToolError as error:
                failure = error
        if len(found) == 1:
            return found[0]
        if unasked and not found and await self._is_added(name, unasked):
            return await self.find(scope, name, live=True)
        if not live and not failure:
            return await self.find(scope, name, live=True)
        if found:
            owners = " and ".join(repr(tool.server) for tool in found)
            raise UnknownToolError(f"Servers {owners} both have a tool named {name!r}. Give one another `prefix`.")
        raise failure or UnknownToolError(f"There is no tool {shorten(name, 80)!r}.{await self._advice(scope, name)}")

    async def _is_added(self, name: str, tool_lists: list[ToolList]) -> bool:
        async def has_it(tool_list: ToolList) -> bool:
            await tool_list.server.finish_listing()
            await self._update(tool_list, live=True)
            return name.removeprefix(tool_list.server.config.tool_prefix) in tool_list.entries

        return any(await concurrently(has_it, tool_lists))

    def could_gain(self, scope: Scope, server: ServerConfig, name: str) -> bool:
        """Whether the server has no tool of this name, and the scope would see one if it came."""
        bare = name.removeprefix(server.tool_prefix)
        entry: dict[str, Any] = {"name": bare, "description": "", "input": {}, "output": None, "read_only": None}
        permitted = permitted_tools(server, {bare: entry}, lambda _: None)
        return bare not in self._tool_list(server).entries and any(map(scope.shows, permitted))

    async def prompts(self, server: ServerConfig) -> list[Prompt]:
        """Starts the server, unless it is known to offer none."""
        if not (tool_list := self._tool_list(server)).is_known():
            await self._update(tool_list)
        return await self._connections.prompts(server) if tool_list.may_have_prompts else []

    def prestart(self, server: ServerConfig) -> None:
        self._connections.prestart(server)

    def forget(self, server: ServerConfig) -> None:
        """Has the server listed again when its tools are next needed, by this process or another."""
        self._tool_list(server).changed()

    def _tool_list(self, server: ServerConfig) -> ToolList:
        return self._cache.of(self._connections.server(server))

    def _names(self, server: ServerConfig) -> list[str]:
        return names_of(server, self._tool_list(server).entries)

    async def _update(self, tool_list: ToolList, *, live: bool = False, retry: bool = False) -> None:
        await tool_list.update(live=live, retry=retry)
        for warning in tool_list.warnings:
            self._warn(warning)

    async def _load_all(self, servers: list[ServerConfig], *, refresh: bool = False) -> dict[str, ToolList | ToolError]:
        found: dict[str, ToolList | ToolError] = {}
        stale: dict[str, ToolList] = {}
        stamps = cache(stamp_of)  # Many servers share a program, such as npx.
        for server in servers:
            try:
                found[server.name] = tool_list = self._tool_list(server)
            except ToolError as error:
                found[server.name] = error
            else:
                if refresh or not tool_list.is_known(stamp_of=stamps):
                    stale[server.name] = tool_list

        async def update(name: str) -> None:
            try:
                await self._update(stale[name], retry=refresh)
            except ToolError as error:
                found[name] = error

        # A task for each of hundreds of servers would cost more than a search, so only those to be asked get one.
        if stale:
            await concurrently(update, stale)
        return found

    async def _advice(self, scope: Scope, name: str) -> str:
        if name.startswith("files__") and self._settings.servers and "files" not in self._settings.servers:
            return " To have the files server beside others: `codexmcp servers add files -- codexmcp serve-files .`"
        tools = (await self.listing(scope, [server.name for server in scope.owners(name)] or None)).flat()
        close = [tool.name for tool in tools if name.endswith(tool.bare_name)][:3]
        close = close or nearest(name, (tool.name for tool in tools))
        if close:
            return f" Did you mean {' or '.join(map(repr, close))}?"
        return f" Search with list_mcp_tools or `codexmcp tools search`; the servers are {server_names(scope)}."

    async def _visible_in(self, scope: Scope, server: ServerConfig, tool_list: ToolList) -> _Visible:
        """Raises ToolError if a restriction on the server is misspelt."""
        by_server = self._visible.get(scope)
        if by_server is None:
            by_server = self._visible[scope] = {}
        visible = by_server.get(server.name)
        if visible is None or visible.source is not tool_list.entries:
            entries = tool_list.entries
            problem = await self._refusal(scope, server, entries)
            if problem and not tool_list.server.current_listing(for_call=False):
                await self._update(tool_list)  # The cache may be what is wrong.
                entries = tool_list.entries
                problem = await self._refusal(scope, server, entries)
            if problem:
                raise ToolError(problem)
            for warning in tool_list.warnings:  # Another invocation may have been the one that listed.
                self._warn(warning)
            permitted = permitted_tools(server, entries, self._warn)
            shown = [tool for tool in permitted if scope.shows(tool) and "app_only" not in entries[tool.bare_name]]
            visible = by_server[server.name] = _Visible(entries, shown, {tool.name: tool for tool in shown})
        return visible

    async def _refusal(self, scope: Scope, server: ServerConfig, entries: ToolEntries) -> str | None:
        if problem := server_refusal(server, entries):
            return problem
        if (chosen := scope.filters.get(server.name)) and chosen.exclude:
            names = names_of(server, entries)
            for entry in chosen.exclude:
                if is_misspelt(entry, names, server.name) and not (
                    entry in chosen.shared and await self._fits_another(scope, entry, server, names)
                ):
                    return refusal(entry, f"the exclude_tools of agent {scope.agent!r}", server.name, names)
        return None

    async def _fits_another(self, scope: Scope, entry: str, server: ServerConfig, names: list[str]) -> bool:
        """Whether an entry that is for every server, and matches none of this one's names, is meant for another."""
        if (scope.agent, entry) in self._confirmed:
            return True
        found = await self._load_all(list(scope.servers.values()))
        listed = [scope.servers[name] for name, tools in found.items() if not isinstance(tools, ToolError)]
        if any(matches([entry], *self._names(other)) for other in listed):
            self._confirmed.add((scope.agent, entry))
            return True
        is_any_unlisted = len(listed) < len(found) or not all(each.enabled for each in self._settings.servers.values())
        return is_any_unlisted and not near_misses(entry, names, server.name)

    def _warn_of_idle_entries(self, scope: Scope) -> None:
        lists = [
            (f"agent {scope.agent!r}", (*(chosen.include or ()), *chosen.exclude)) for chosen in scope.filters.values()
        ]
        if all(name in scope.servers for name, server in servers_or_default(self._settings).items() if server.enabled):
            lists += [("toolAllowlist", globs) for globs in scope.allowlists]
            lists.append(("allow", tuple(each.tool for each in self._settings.allow if each.is_for_a_server)))
        for owner, glob in dict.fromkeys((owner, glob) for owner, globs in lists for glob in globs):
            names = map(self._names, scope.servers.values())
            if not (is_optional(glob) or any(matches([glob], *each) for each in names)):
                self._warn(f"{glob!r} in {owner} matches no tool.")


def server_names(scope: Scope, width: int = 400) -> str:
    names = ", ".join(scope.servers) or "none"
    return names if len(names) <= width else f"{names[:width].rpartition(', ')[0]}… ({len(scope.servers)} in all)"
