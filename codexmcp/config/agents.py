"""Finds and reads agent definitions: inline, the project's, the home folder's, then the bundled ones."""

import sys
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from codexmcp.config import jsonc, version_1
from codexmcp.config.credentials import Pair
from codexmcp.config.fields import Field
from codexmcp.config.servers import kept_out_of, parse_servers
from codexmcp.config.settings import DEFAULT_SERVER, ServerConfig, Settings
from codexmcp.config.trust import Trust
from codexmcp.core.disk import BUNDLED, read_text
from codexmcp.core.errors import UsageError
from codexmcp.core.text import did_you_mean, shorten

DEFAULT_AGENT = "codex-mcp"
ORCHESTRATOR = "orchestrator"
EVERY = "*"
DEFINITION_FILE, PROMPT_FILE, CODE_FILE = "agent.jsonc", "system.md", "agent.py"
_TEXT_KEYS = ("name", "description", "systemPrompt", "model", "tools", "$schema")
_KEYS = (*_TEXT_KEYS, "servers", "allowedAgents", "mcpServers")
_ORCHESTRATOR = {"description": "Hands each task to another agent.", "tools": "direct", "allowedAgents": [EVERY]}


@dataclass(frozen=True)
class ToolFilter:
    include: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()
    """Those of `exclude` that were written for every server, and so need not match a tool of this one."""


@dataclass(frozen=True)
class AgentConfig:
    name: str
    source: Path | None = None
    """None for one that is written inline in a config file."""
    description: str = ""
    system_prompt: str = ""
    model: str | None = None
    tools: Literal["meta", "direct"] = "meta"
    servers: Mapping[str, ToolFilter] = field(default_factory=dict)
    allowed_agents: tuple[str, ...] = ()
    own_servers: Mapping[str, ServerConfig] = field(default_factory=dict)
    code: Path | None = None
    """The Python file with its tools, commands, state and hook."""
    code_text: str = field(default="", repr=False)
    """That file as it was when its trust was checked."""

    def filter_of(self, server: str) -> ToolFilter:
        """What "*" excludes stays excluded on a server that is also named."""
        general, own = self.servers.get(EVERY, ToolFilter()), self.servers.get(server, ToolFilter())
        include = general.include if own.include is None else own.include
        shared = tuple(entry for entry in general.exclude if entry not in own.exclude)
        return ToolFilter(include, shared + own.exclude, shared)


def definitions_in(folder: Path) -> dict[str, Path]:
    files = {path.stem: path for path in sorted(folder.glob("[!.]*.jsonc"))}
    for path in sorted(folder.glob(f"[!.]*/{DEFINITION_FILE}")):
        if path.parent.name in files:
            raise UsageError(f"Both {files[path.parent.name]} and {path} define one agent. Remove one of them.")
        files[path.parent.name] = path
    return files


def read_agent_names(path: Path) -> list[str]:
    """The names in a list of agents: one a line or separated by commas, with # comments."""
    lines = (line.partition("#")[0] for line in read_text(path).splitlines())
    return split_names(",".join(lines))


def split_names(text: str) -> list[str]:
    return list(dict.fromkeys(name.strip() for name in text.split(",") if name.strip()))


class Agents:
    def __init__(self, settings: Settings, trust: Trust, warn: Callable[[str], None]) -> None:
        self.project_folder = settings.agents_dir or settings.project / "agents"
        self.home = settings.home
        self._needs_trust = settings.agents_dir is None or settings.agents_dir_needs_trust
        self._settings = settings
        self._trust = trust
        self._warn = warn
        self._loaded: dict[str, AgentConfig] = {}

    @cached_property
    def sources(self) -> dict[str, Path | None]:
        """Where each agent is defined. The first of a name wins."""
        sources: dict[str, Path | None] = dict.fromkeys(self._settings.inline_agents)
        here = self._settings.folder
        is_subfolder = here not in (self._settings.project, BUNDLED)
        if not self._settings.agents_dir and is_subfolder and self._settings.locations.has_agents(here):
            raise UsageError(  # Ignoring them could drop a restriction.
                f"{here / 'agents'} would be ignored, because the project is {self._settings.project}. "
                f"Move the agents there, or give {here} a config file of its own."
            )
        project = definitions_in(self.project_folder)
        if project and self._needs_trust:
            self._trust.require([self.project_folder])
        for found in (project, definitions_in(self._settings.home / "agents"), definitions_in(BUNDLED / "agents")):
            sources |= {name: path for name, path in found.items() if name not in sources}
        return sources

    def get(self, name: str) -> AgentConfig:
        if name not in self._loaded:
            self._require_trust_still([name])
        return self._load(name)

    def _load(self, name: str) -> AgentConfig:
        if name not in self._loaded:
            self._loaded[name] = self.parse(name, self.definition(name), self.sources.get(name))
        return self._loaded[name]

    def _require_trust_still(self, names: Iterable[str]) -> None:
        """An agent may be read hours into a chat, after a tool has changed its files."""
        unread = (self.sources.get(name) for name in names if name not in self._loaded)
        if self._needs_trust and any(path and path.is_relative_to(self.project_folder) for path in unread):
            self._trust.require([self.project_folder])

    def is_sample(self, name: str) -> bool:
        """Whether it is one of the bundled agents that exist to be copied."""
        source = self.sources.get(name)
        return name != DEFAULT_AGENT and source is not None and source.is_relative_to(BUNDLED / "agents")

    def definition(self, name: str) -> Mapping[str, Any]:
        if name in self.sources:
            source = self.sources[name]
            return jsonc.read(source) if source else self._settings.inline_agents[name]
        if name == ORCHESTRATOR:
            return _ORCHESTRATOR
        advice = did_you_mean(name, self.sources) or f" The agents are {shorten(', '.join(self.sources), 300)}."
        raise UsageError(f"There is no agent {shorten(name, 80)!r}.{advice}")

    def all(self, names: Iterable[str] | None = None) -> list[AgentConfig]:
        """One that cannot be read is a warning, and costs no other."""
        agents, wanted = [], list(self.sources if names is None else names)
        self._require_trust_still(wanted)
        for name in wanted:
            try:
                agents.append(self._load(name))
            except UsageError as error:
                self._warn(str(error))
        return agents

    def sealed_values(self) -> set[str]:
        """What a stored journal may hold sealed because it is in an agent's own server."""
        pairs: list[Pair] = []
        for name in self.sources:
            with suppress(UsageError):  # One that cannot be read fails when it is used.
                pairs += [pair for server in self.get(name).own_servers.values() for pair in server.named_values]
        return version_1.sealed_values(pairs)

    def parse(self, name: str, definition: Mapping[str, Any], source: Path | None) -> AgentConfig:
        where = str(source or f"Agent {name!r}")
        given = Field(definition, where).only(_KEYS)
        texts = {key: given[key].prose() if key in given else "" for key in _TEXT_KEYS}
        tools = texts["tools"].strip() or "meta"
        if tools not in ("meta", "direct"):
            raise given["tools"].error('must be "meta" or "direct". Choose tools under `servers`.')
        folder = source.parent if source and source.name == DEFINITION_FILE else None
        prompts = [texts["systemPrompt"]]
        if folder and (folder / PROMPT_FILE).is_file():
            prompts.append(read_text(folder / PROMPT_FILE))
        code = folder / CODE_FILE if folder and (folder / CODE_FILE).is_file() else None
        filters, own_servers = _filters(given.get("servers")), self._own_servers(definition, source, folder)
        known = [*self._settings.servers, *own_servers, name, DEFAULT_SERVER]
        for server in filters.keys() - {EVERY, *known} if EVERY in filters else ():
            if filters[server] != ToolFilter():  # "*" would give all of the server that was meant.
                advice = did_you_mean(server, known) or ' Correct it, or exclude its tools under "*" with a glob.'
                raise UsageError(f"{where}: servers.{server} restricts a server that is not configured.{advice}")
        return AgentConfig(
            name,
            source,
            description=texts["description"].strip(),
            system_prompt="\n\n".join(prompts).strip(),
            model=texts["model"].strip() or None,
            tools="direct" if tools == "direct" else "meta",
            servers=filters,
            allowed_agents=_names(given.get("allowedAgents")) or (),
            own_servers=own_servers,
            code=code,
            code_text=read_text(code) if code else "",
        )

    def _own_servers(
        self, definition: Mapping[str, Any], source: Path | None, folder: Path | None
    ) -> dict[str, ServerConfig]:
        if not definition.get("mcpServers"):
            return {}
        project, places = self._settings.project, {"python": sys.executable}
        places["agentFolder"] = str(folder or project)
        servers = parse_servers(
            definition["mcpServers"],
            source=source or project,
            folder=project,
            locations=self._settings.locations,
            variables=ChainMap(places, self._settings.variables),  # type: ignore[arg-type]
            warn=self._warn,
            require=lambda paths: self._trust.require(path for path in paths if path.is_relative_to(project)),
        )
        if source and source.is_relative_to(self.home) and not self._trust.servers_may_start:
            in_project = (server for server in servers.values() if server.cwd == project)
            servers |= {server.name: kept_out_of(project, server, self.home) for server in in_project}
        return servers


def _names(given: Field | None) -> tuple[str, ...] | None:
    return (
        tuple(given.without_negation(split_names(",".join(each.text() for each in given.items())))) if given else None
    )


def _filters(servers: Field | None) -> dict[str, ToolFilter]:
    if not (servers and isinstance(servers.value, dict)):
        return dict.fromkeys(_names(servers) or (), ToolFilter())
    filters = {}
    for name in servers.value:
        if not isinstance((entry := servers.child(name)).value, dict):
            raise entry.error("must be an object; {} gives all of the server's tools.")
        lists = entry.only(("include_tools", "exclude_tools"))
        filters[name.strip()] = ToolFilter(_names(lists.get("include_tools")), _names(lists.get("exclude_tools")) or ())
    return filters
