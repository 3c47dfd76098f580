"""What a model is told ahead of its first message, so that it need not spend a request on searching."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from codexmcp.agent.actions import Executor
from codexmcp.agent.conversation import Conversation
from codexmcp.agent.discovery import PAGE, Discovery
from codexmcp.agent.untrusted import FENCE, fence
from codexmcp.catalog.catalog import Catalog, Listing
from codexmcp.catalog.recent import RecentTools
from codexmcp.catalog.scope import Scope
from codexmcp.catalog.signature import summary
from codexmcp.core.errors import CodexError
from codexmcp.core.text import shorten
from codexmcp.runs.context import Context
from codexmcp.servers.tool import Tool

_WAIT_SECONDS = 1.8
_LATE_WAIT_SECONDS = 0.1
_SIGNATURE_CHARS = 1000
_LEAST_ROW_CHARS = 30
_QUERY_CHARS = 1000
_FILLER = {"creates", "finds", "from", "gets", "given", "list", "retrieve", "returns", "that", "this", "with"}
_COMMON = 4
_WHOLE = "These are all the tools, so do not search:"
_LATE = "These servers have started since:"
_STARTING = "(still starting)"
_PARTIAL = "This is only part of the tools. Search for any other that you need:"


class Preview:
    def __init__(
        self, catalog: Catalog, discovery: Discovery, recent: RecentTools, executor: Executor, room: int
    ) -> None:
        self._catalog = catalog
        self._discovery = discovery
        self._recent = recent
        self._executor = executor
        self._room = room

    async def preface(self, context: Context, conversation: Conversation, prompt: str) -> str:
        """For the user's next message: whatever the conversation does not hold yet."""
        if not self._room:
            return ""
        said, today = [message.preface for message in conversation.messages], time.strftime("System date: %A %Y-%m-%d")
        parts = [] if any(today in text for text in said) else [f"{today} ({time.strftime('%Z')})."]
        if not (pages := [text for text in said if FENCE in text]):
            parts.append(await self.first_page(context, prompt[:_QUERY_CHARS]))
        elif late := {
            name: each for name, each in context.scope.servers.items() if f" {name} {_STARTING}" in pages[-1]
        }:
            parts.append(await self._late_page(replace(context, scope=replace(context.scope, servers=late)), prompt))
        return "\n".join(filter(None, parts))

    async def _late_page(self, context: Context, prompt: str) -> str:
        """For the servers that were too slow for an earlier page, once any has been listed."""
        listing = await self._catalog.quick_listing(context.scope, _LATE_WAIT_SECONDS)
        return self._page_of(context, listing, prompt[:_QUERY_CHARS], [], _LATE) if listing.tools else ""

    async def first_page(self, context: Context, query: str = "") -> str:
        if not self._room:
            return ""
        listing = await self._catalog.quick_listing(context.scope, _WAIT_SECONDS)
        for problem in listing.problems.values():
            context.span.notify(problem)
        return self._page_of(context, listing, query, self._snippets(context, query), _WHOLE)

    def _page_of(self, context: Context, listing: Listing, query: str, snippets: list[str], heading: str) -> str:
        """`heading` is for a page that holds every tool of the scope."""
        scope = context.scope
        notes = _fitting([*snippets, *self._instructions(scope, listing)], self._room // 3)
        room, tools = self._room - len(fence(_PARTIAL)) - _size(notes), listing.flat()
        rows = self._rows(scope, tools, room) if len(tools) * _LEAST_ROW_CHARS <= room else []
        if len(rows) == len(tools) and len(listing.tools) == len(scope.servers):
            return self._page(context, heading, rows + notes)
        servers = [shorten(_servers(scope, listing), room // 6)] if room > 60 else []
        chosen = tools if len(rows) == len(tools) else self._likeliest(scope, listing, query)
        return self._page(context, _PARTIAL, servers + self._rows(scope, chosen, room - _size(servers)) + notes)

    def _page(self, context: Context, heading: str, rows: list[str]) -> str:
        return "\n".join([heading, self._executor.as_data(context, "list_mcp_tools", "\n".join(rows) or "(none)")])

    def _rows(self, scope: Scope, tools: Sequence[Tool], room: int) -> list[str]:
        signatures = self._discovery.signatures(scope, tools, _SIGNATURE_CHARS)
        return _fitting(map(str.__add__, signatures, _remarks(tools), strict=True), room)

    def _likeliest(self, scope: Scope, listing: Listing, query: str) -> list[Tool]:
        """Few, as a message often lacks the words for what it needs, and each row is paid for in every request."""
        by_name = {tool.name: tool for tool in listing.flat()}
        recent = [by_name[name] for name in self._recent.names() if name in by_name][: PAGE // 2 if query else 2 * PAGE]
        best = self._discovery.best_matches(scope, listing, query) if query else []
        return list(dict.fromkeys(tool for pair in zip_longest(best, recent) for tool in pair if tool))

    def _snippets(self, context: Context, query: str) -> list[str]:
        try:
            return self._discovery.snippet_notes(context, query)
        except CodexError as error:  # A damaged store must not stop a chat that may never use it.
            context.span.notify(str(error))
            return []

    def _instructions(self, scope: Scope, listing: Listing) -> list[str]:
        said = {name: text for name in listing.tools if (text := self._catalog.instructions(scope.servers[name]))}
        share = max(200, self._room // 4 // max(1, len(said)))
        return [f"Server {name} says: {shorten(text, share)}" for name, text in said.items()]


def _remarks(tools: Sequence[Tool]) -> Iterator[str]:
    """Each description's first sentence, unless it adds little to the tool's names and to what its neighbours say."""
    summaries = [summary(tool, 130) for tool in tools]
    words = [set(re.findall("[a-z]{4,}", said.lower())) for said in summaries]
    uses = Counter(word for each in words for word in each)
    for tool, said, own in zip(tools, summaries, words, strict=True):
        names = f"{tool.name} {_parameter_names(tool)}".lower()
        news = [word for word in own - _FILLER if word[:4] not in names and uses[word] < _COMMON]
        yield f"  # {said}" if news else ""


def _parameter_names(tool: Tool) -> str:
    return " ".join(given) if isinstance(given := tool.input_schema.get("properties"), dict) else ""


def _servers(scope: Scope, listing: Listing) -> str:
    def state(name: str) -> str:
        if name in listing.tools:
            return str(len(listing.tools[name]))
        return "failed" if name in listing.problems else _STARTING

    return "Tools by server: " + ", ".join(f"{name} {state(name)}" for name in scope.servers)


def _fitting(rows: Iterable[str], room: int) -> list[str]:
    fitting = []
    for row in rows:
        if (room := room - len(row) - 1) < 0:
            break
        fitting.append(row)
    return fitting


def _size(rows: list[str]) -> int:
    return sum(len(row) + 1 for row in rows)
