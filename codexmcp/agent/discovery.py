"""Finding tools and snippets: as data for a snippet or the terminal, and as few characters for a model."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from codexmcp.catalog.catalog import Catalog, Listing, server_names
from codexmcp.catalog.embeddings import Embeddings
from codexmcp.catalog.scope import Scope
from codexmcp.catalog.search import PAGE as PAGE
from codexmcp.catalog.search import Index, queries_in
from codexmcp.catalog.shapes import Shapes
from codexmcp.catalog.signature import name_repeats, signature, summary
from codexmcp.catalog.type_text import type_text
from codexmcp.core.errors import ToolError
from codexmcp.core.text import did_you_mean, nearest, shorten
from codexmcp.gate.consent import Consent
from codexmcp.servers.tool import Tool
from codexmcp.store.library import Library, Snippet, parameters_of

if TYPE_CHECKING:
    from codexmcp.runs.context import Context

_CHARS_A_TOOL = 350
_MOST_DESCRIBED = 3
_MOST_SNIPPETS = 2
_MOST_PROBLEMS = 3


@dataclass(frozen=True)
class Found:
    tools: list[Tool]
    """All that match, best first."""
    listing: Listing
    suggestions: list[str] = field(default_factory=list)
    """The nearest names, if nothing matched."""


class Discovery:
    def __init__(
        self,
        catalog: Catalog,
        shapes: Shapes,
        consent: Consent,
        library: Library,
        embeddings: Embeddings,
        warn: Callable[[str], None],
    ) -> None:
        self._catalog = catalog
        self._shapes = shapes
        self._consent = consent
        self._library = library
        self._embeddings = embeddings
        self._warn = warn
        self._indexes: WeakKeyDictionary[Scope, tuple[list[Sequence[Tool]], Index]] = WeakKeyDictionary()
        self._snippet_index: tuple[list[Snippet], Index] | None = None

    async def find(self, scope: Scope, query: str | None, server: str | None = None, *, refresh: bool = False) -> Found:
        if server and server not in scope.servers:
            advice = did_you_mean(server, scope.servers) or f" The servers are {server_names(scope)}."
            raise ToolError(f"There is no server {shorten(server, 80)!r}.{advice}")
        listing = await self._catalog.listing(scope, [server] if server else None, refresh=refresh)
        if refresh and self._embeddings.is_wanted:
            await self._embeddings.prepare(Index(listing.flat()), self._warn)
        if not (query and query.strip()):
            return Found(listing.flat(), listing)
        index = Index(listing.flat()) if server else self._index(scope, listing)
        if tools := index.search(query, await self._embeddings.nearest(index, queries_in(query), self._warn)):
            page = sorted(tools[:PAGE], key=lambda tool: _is_deprecated(tool) and query.strip() not in tool.name)
            return Found(page + tools[PAGE:], listing)
        names = {tool.bare_name: tool.name for tool in listing.flat()}
        return Found([], listing, [names[name] for name in nearest(query, names, 5, 0.3)])

    def _index(self, scope: Scope, listing: Listing) -> Index:
        parts, known = list(listing.tools.values()), self._indexes.get(scope)
        if known is None or known[0] != parts:
            known = self._indexes[scope] = parts, Index(listing.flat())
        return known[1]

    def signature(self, scope: Scope, tool: Tool, budget: int = 300) -> str:
        return self._signature(scope, tool, self._shapes.shape(scope.servers[tool.server].fingerprint, tool), budget)

    def signatures(self, scope: Scope, tools: Sequence[Tool], budget: int = 300) -> list[str]:
        """To be shown together and in this order: a record that several of them return is spelt out only once."""
        from codexmcp.catalog.shapes_infer import with_records_merged

        shapes = {tool: self._shapes.shape(scope.servers[tool.server].fingerprint, tool) for tool in tools}
        for server in {tool.server for tool in tools}:
            own = [tool for tool in tools if tool.server == server]
            shapes.update(zip(own, with_records_merged([shapes[tool] for tool in own]), strict=True))
        return name_repeats([self._signature(scope, tool, shapes[tool], budget) for tool in tools])

    def _signature(self, scope: Scope, tool: Tool, shape: dict[str, Any], budget: int) -> str:
        only_reads = self._consent.only_reads(scope.servers[tool.server], tool)
        return signature(tool, shape, budget, needs_consent=not only_reads)

    async def returns(self, scope: Scope, name: str) -> str | None:
        tool = await self._catalog.find(scope, name)
        declared = type_text(tool.output_schema, 400) if tool.output_schema else None
        return self.learned_shape(scope, tool, 400) or declared

    def learned_shape(self, scope: Scope, tool: Tool, budget: int = 200) -> str | None:
        return self._shapes.describe(scope.servers[tool.server].fingerprint, tool, budget)

    def entry(self, scope: Scope, tool: Tool) -> dict[str, Any]:
        return {
            "name": tool.name,
            "server": tool.server,
            "signature": self.signature(scope, tool),
            "description": summary(tool),
            "read_only": self._consent.only_reads(scope.servers[tool.server], tool),
        }

    async def details(self, scope: Scope, name: str) -> dict[str, Any]:
        tool = await self._catalog.find(scope, name)
        return self.entry(scope, tool) | {
            "description": tool.description,
            "input_schema": tool.input_schema,
            "output_schema": tool.output_schema,
            "learned_shape": self.learned_shape(scope, tool, 1500),
        }

    def snippets(self, context: Context, query: str | None) -> list[Snippet]:
        snippets = self._library.all(context.span.notify)
        if not (query and query.strip()):
            return snippets
        if self._snippet_index is None or self._snippet_index[0] != snippets:
            as_tools = [Tool(str(at), "", each.name, each.description) for at, each in enumerate(snippets)]
            self._snippet_index = snippets, Index(as_tools)
        return [snippets[int(tool.name)] for tool in self._snippet_index[1].search(query)]

    async def page(self, context: Context, query: str | None, server: str | None, limit: int, offset: int) -> str:
        """The reply to list_mcp_tools."""
        scope, query = context.scope, (query or "").strip()
        found = await self.find(scope, query, server)
        notes = self.snippet_notes(context, query) if query and not offset else []
        for problem in found.listing.problems.values():
            context.span.notify(problem)
        notes += [shorten(problem, 250) for problem in list(found.listing.problems.values())[:_MOST_PROBLEMS]]
        if not query and not server and len(found.tools) > limit:
            rows = [f"{name}: {len(tools)} tools" for name, tools in found.listing.tools.items()]
            lines = rows[offset : offset + limit * 10] + _more(list(found.listing.tools), offset + limit * 10)
        elif shown := found.tools[offset : offset + limit]:
            notes = _more([tool.name for tool in found.tools], offset + limit) + notes
            lines = self._rows(scope, shown, _CHARS_A_TOOL * max(len(shown), PAGE) - len("\n".join(notes)))
        elif found.tools:
            lines = [f"There are only {len(found.tools)} tools."]
        else:
            close = f" Nearest names: {', '.join(found.suggestions)}." if found.suggestions else ""
            lines = [f"No tool matches.{close} Servers: {server_names(scope)}."]
        return "\n".join(lines + notes)

    def snippet_notes(self, context: Context, query: str) -> list[str]:
        # The bundled ones are examples, and would be noise in most searches.
        own = [each for each in self.snippets(context, query) if each.source != "bundled" or each.name in query]
        return [f"Stored snippet {snippet_line(each, 150)}" for each in own[:_MOST_SNIPPETS]]

    def best_matches(self, scope: Scope, listing: Listing, query: str) -> list[Tool]:
        return self._index(scope, listing).search(query)[:PAGE]

    def _rows(self, scope: Scope, tools: list[Tool], room: int) -> list[str]:
        """Later matches give up detail first, until the page fits."""
        rows = []
        for index, tool in enumerate(tools):
            share = min(room - 190 * (len(tools) - index - 1), 600)
            # A second sentence often tells the best matches apart, or gives the format of a result.
            roomy = index < _MOST_DESCRIBED and share > 500
            said = _sentences(tool, 260) if roomy else summary(tool, 110 if share > 300 else 60)
            if _is_deprecated(tool) and "deprecated" not in said.lower():
                said = f"(deprecated) {said}"
            rows.append(f"{self.signature(scope, tool, share - len(said) - 4)}\n  {said}".rstrip())
            room -= len(rows[-1]) + 1
        return rows


def _is_deprecated(tool: Tool) -> bool:
    return re.search(r"DEPRECATED|\bDeprecated[:.)\]]|\bis deprecated", tool.description[:400]) is not None


def _sentences(tool: Tool, width: int) -> str:
    """As many whole sentences of the description as fit."""
    text = shorten(tool.description, width)
    return text if not text.endswith("…") else max(text[: text.rfind(". ") + 1], summary(tool), key=len)


def snippet_line(snippet: Snippet, width: int = 300) -> str:
    return shorten(f"{snippet.name}({parameters_of(snippet.code)}): {snippet.description}", width)


def _more(names: list[str], end: int) -> list[str]:
    rest = names[end:]
    return (
        [f"({len(rest)} more at offset={end}: {', '.join(name for name in rest[:5] if len(name) < 60)})"]
        if rest
        else []
    )
