"""Turns an agent's definition into what it may reach: servers, tools and other agents."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from codexmcp.agent.extension import Extension
from codexmcp.catalog.scope import Scope
from codexmcp.config.agents import EVERY, ORCHESTRATOR, AgentConfig, Agents
from codexmcp.config.settings import ServerConfig, Settings
from codexmcp.core.errors import UsageError
from codexmcp.core.secrets import Secrets
from codexmcp.core.text import did_you_mean, matches

if TYPE_CHECKING:
    from codexmcp.runs.context import Context


class Scopes:
    def __init__(
        self,
        settings: Settings,
        servers: Mapping[str, ServerConfig],
        agents: Agents,
        secrets: Secrets,
        warn: Callable[[str], None],
    ) -> None:
        self._settings = settings
        self._servers = servers
        self._agents = agents
        self._secrets = secrets
        self._warn = warn
        self._scopes: dict[str, Scope] = {}
        self._extensions: dict[str, Extension] = {}

    def of(self, name: str, only_agents: Sequence[str] | None = None) -> Scope:
        """What the agent reaches. `only_agents` narrows whom it may call, and never widens it."""
        if name not in self._scopes:
            self._scopes[name] = self._scope(self._agents.get(name))
        scope = self._scopes[name]
        if only_agents is None:
            return scope
        self._warn_of_unknown(only_agents, "the list of agents")
        return replace(scope, agents=tuple(other for other in scope.agents if matches(only_agents, other)))

    def _scope(self, agent: AgentConfig) -> Scope:
        own = dict(agent.own_servers)
        if extension := self.extension(agent.name):
            if agent.name in own:
                raise UsageError(f"{agent.source}: the server name {agent.name!r} is kept for the agent's own tools.")
            own[agent.name] = extension.server
        for server in own.values():
            self._secrets.add(server.secrets)
        for name in agent.servers.keys() - {EVERY, *self._servers, *own}:
            self._warn(f"Agent {agent.name!r} names the server {name!r}, which is not configured.")
        named = {name: each for name, each in self._servers.items() if {name, EVERY} & agent.servers.keys()}
        servers = {name: server for name, server in (named | own).items() if server.enabled}
        filters = {name: agent.filter_of(name) for name in servers}
        self._warn_of_unknown(agent.allowed_agents, f"the allowedAgents of {agent.name!r}")
        # An agent calls itself, or the orchestrator, only if it says so by name.
        others = [
            other
            for other in self._agents.sources
            if other in agent.allowed_agents
            or (other not in (agent.name, ORCHESTRATOR) and matches(agent.allowed_agents, other))
        ]
        return Scope(agent.name, servers, filters, self._settings.allowlists, tuple(others))

    def _warn_of_unknown(self, names: Sequence[str], where: str) -> None:
        for name in names:
            if not any(matches([name], known) for known in self._agents.sources):
                self._warn(
                    f"There is no agent {name!r}, which is in {where}.{did_you_mean(name, self._agents.sources)}"
                )

    def extension(self, name: str) -> Extension | None:
        agent = self._agents.get(name)
        if agent.code and name not in self._extensions:
            self._extensions[name] = Extension(name, agent.code, agent.code_text)
        return self._extensions.get(name)

    def hooked(self, context: Context) -> Context:
        """The context with its agent's hook on the event stream."""
        extension = self.extension(context.scope.agent)
        return context.emitting_to(extension.hook(context)) if extension else context
