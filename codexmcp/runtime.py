"""Wires the parts together. A Runtime is what a process keeps, and an Invocation is what one use of it brings.

Every front door is a thin adapter over an Invocation. Making either starts nothing: servers, workers and the model's
client start when they are first needed. The parts that run code or ask a model are not even imported until then.
"""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from codexmcp.agent.discovery import Discovery
from codexmcp.agent.scopes import Scopes
from codexmcp.catalog.cache import ToolCache
from codexmcp.catalog.catalog import Catalog
from codexmcp.catalog.embeddings import Embeddings
from codexmcp.catalog.recent import RecentTools
from codexmcp.catalog.scope import Scope
from codexmcp.catalog.shapes import Shapes
from codexmcp.config.agents import DEFAULT_AGENT, ORCHESTRATOR, Agents
from codexmcp.config.settings import ServerConfig, Settings
from codexmcp.config.trust import AskTrust, Trust
from codexmcp.core.concurrency import concurrently
from codexmcp.core.events import Emit, Notice, new_id
from codexmcp.core.telemetry import traced
from codexmcp.files_server.default import servers_or_default
from codexmcp.gate.approver import Approver
from codexmcp.gate.audit import AuditLog
from codexmcp.gate.budget import Budget
from codexmcp.gate.caller import Session, Span
from codexmcp.gate.consent import Consent
from codexmcp.gate.gate import Gate
from codexmcp.runs.journal import Journals
from codexmcp.sandbox.host import Sandbox
from codexmcp.sandbox.processes import INHERITED
from codexmcp.servers.pool import Connections, ServerPool
from codexmcp.store.chats import ChatFile
from codexmcp.store.library import Library

if TYPE_CHECKING:
    from codexmcp.agent.actions import Executor
    from codexmcp.agent.call_llm import CallLlm
    from codexmcp.agent.chat import ChatSession
    from codexmcp.agent.loop import Loop
    from codexmcp.agent.meta_tools import MetaTools
    from codexmcp.agent.preview import Preview
    from codexmcp.agent.roster import Roster
    from codexmcp.agent.snippet_functions import SnippetFunctions
    from codexmcp.models.client import ModelClient
    from codexmcp.runs.context import Context
    from codexmcp.runs.runner import Runner


class Runtime:
    """What is slow to start. Invocations share each part whose settings they have in common."""

    def __init__(self) -> None:
        self.servers = ServerPool()
        self.tool_cache = ToolCache()
        self._sandboxes: dict[Hashable, Sandbox] = {}
        self._models: dict[Hashable, ModelClient] = {}
        self._embeddings: dict[Hashable, Embeddings] = {}

    def sandbox(self, settings: Settings) -> Sandbox:
        key = settings.limits, *map(settings.environment.get, INHERITED)
        return self._sandboxes.setdefault(key, Sandbox(settings.limits, settings.environment))

    def models(self, settings: Settings) -> ModelClient:
        from codexmcp.models.client import ModelClient

        return self._models.setdefault((settings.llm, settings.limits), ModelClient(settings.llm, settings.limits))

    def embeddings(self, settings: Settings) -> Embeddings:
        key = settings.home, settings.search_model
        return self._embeddings.setdefault(key, Embeddings(*key, settings.environment))

    async def aclose(self) -> None:
        parts: list[ServerPool | Sandbox | ModelClient | Embeddings] = [
            self.servers,
            *self._sandboxes.values(),
            *self._models.values(),
            *self._embeddings.values(),
        ]
        await concurrently(lambda part: part.aclose(), parts)


class Invocation:
    """One command, `serve` process or API object: its folder, settings, consent and warnings."""

    def __init__(
        self,
        settings: Settings,
        emit: Emit,
        *,
        runtime: Runtime | None = None,
        approver: Approver | None = None,
        shows_forms: bool = False,
        ask_trust: AskTrust | None = None,
    ) -> None:
        """Without a `runtime` it has one of its own. `shows_forms` tells servers that they may ask the user things."""
        self.settings = settings
        self._emit = emit
        self._approver = approver or Approver()
        self._warned: set[str] = set()
        self._own_runtime = None
        if runtime is None:
            runtime = self._own_runtime = Runtime()
        self._runtime, self.sandbox = runtime, runtime.sandbox(settings)

        self._trust = trust = Trust(settings.locations, settings.project, ask_trust)
        self.servers = servers_or_default(settings)
        self.agents = Agents(settings, trust, self.warn)
        self.library = Library(settings.home, settings.project, trust)
        self.secrets = secrets = settings.masker
        secrets.also_unseal(lambda: settings.sealed_values | self.agents.sealed_values())
        self.journals = Journals(settings.home, secrets)
        self.scopes = Scopes(settings, self.servers, self.agents, secrets, self.warn)

        self.connections = connections = Connections(runtime.servers, settings, self.warn, shows_forms=shows_forms)
        self.catalog = catalog = Catalog(connections, runtime.tool_cache, settings, self.warn)
        self.consent = Consent(settings)
        self._shapes = Shapes(settings.home)
        self._audit = audit = AuditLog(settings.audit_log, secrets)
        self.gate = Gate(connections, catalog, self.consent, audit, self._shapes, secrets, settings.limits)

        self.discovery = Discovery(
            catalog, self._shapes, self.consent, self.library, runtime.embeddings(settings), self.warn
        )
        self._recent = RecentTools(settings.home)
        for warning in settings.warnings:
            self.warn(warning)

    @cached_property
    def runner(self) -> Runner:
        from codexmcp.runs.runner import Runner

        tools = self.gate, self.catalog, self._audit
        return Runner(self.settings, self.sandbox, *tools, self.journals, self.library, self.scopes.of, self.warn)

    @cached_property
    def _functions(self) -> SnippetFunctions:
        from codexmcp.agent.snippet_functions import SnippetFunctions

        return SnippetFunctions(
            self.gate, self.runner, self.journals, self.discovery, lambda: self.roster, lambda: self._call_llm
        )

    @cached_property
    def models(self) -> ModelClient:
        return self._runtime.models(self.settings)

    @cached_property
    def meta_tools(self) -> MetaTools:
        from codexmcp.agent.meta_tools import MetaTools

        return MetaTools(self.runner, self.library, self.discovery, self.consent, self._audit, self._recent)

    @cached_property
    def executor(self) -> Executor:
        from codexmcp.agent.actions import Executor

        return Executor(self._audit, self.secrets)

    @cached_property
    def loop(self) -> Loop:
        from codexmcp.agent.loop import Loop

        return Loop(self.models, self.executor, self.secrets)

    @cached_property
    def preview(self) -> Preview:
        from codexmcp.agent.preview import Preview

        return Preview(self.catalog, self.discovery, self._recent, self.executor, self.settings.limits.preview_chars)

    @cached_property
    def roster(self) -> Roster:
        from codexmcp.agent.roster import Roster

        tools = self.gate, self.catalog, self._audit
        return Roster(
            self.settings, self.agents, self.scopes, *tools, self.loop, self.meta_tools, self.preview, self._trust
        )

    @cached_property
    def _call_llm(self) -> CallLlm:
        from codexmcp.agent.call_llm import CallLlm

        return CallLlm(self.settings, self.gate, self.catalog, self.loop, self.roster)

    def warn(self, text: str) -> None:
        """Says each thing once."""
        if text not in self._warned:
            self._warned.add(text)
            self._emit(Notice(new_id(), None, text))

    def scope(self, agent: str | None = None) -> Scope:
        return self.scopes.of(agent or DEFAULT_AGENT)

    def context(self, agent: str | None = None, session: Session | None = None) -> Context:
        """The root of a tree of work in the agent's scope, with a budget of its own."""
        from codexmcp.runs.context import Context

        scope, budget = self.scope(agent), Budget(self.settings.limits)
        span = Span(traced(self._emit, self.secrets))
        return Context(scope, session or Session(), self._approver, budget, span, self._functions.answer)

    def chat(
        self,
        agent: str | None = None,
        path: Path | None = None,
        *,
        only_agents: Sequence[str] | None = None,
        no_tools: bool = False,
    ) -> ChatSession:
        """Starts a chat, or resumes the one in the file, with its agent unless another is named. Close it after use."""
        from codexmcp.agent.chat import ChatSession

        file = ChatFile(path) if path else None
        try:
            name = (
                agent or (file and file.agent) or (self.roster.default_agent() if only_agents is None else ORCHESTRATOR)
            )
            context = replace(self.context(name), scope=self.scopes.of(name, only_agents))
            return ChatSession(self.roster, self.scopes, self.loop, self.secrets, context, file, no_tools=no_tools)
        except BaseException:
            if file:
                file.close()
            raise

    async def login(self, server: ServerConfig, open_url: Callable[[str], Awaitable[None]]) -> None:
        """A server's tools may depend on who is logged in, so they are listed again."""
        self.catalog.forget(server)
        await self.connections.login(server, open_url)

    async def logout(self, server: ServerConfig) -> None:
        self.catalog.forget(server)
        await self.connections.logout(server)

    async def aclose(self) -> None:
        try:
            await (self._own_runtime or self.connections).aclose()
        finally:
            self._shapes.save()
            self._audit.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
