"""Settles flags, environment, project file, home file and defaults, in that order of precedence, into Settings."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from codexmcp.config.allow import Allow, Allowance, allowed, allowed_in
from codexmcp.config.credentials import Pair, plain_credentials, secrets_among
from codexmcp.config.document import Document, read_document
from codexmcp.config.fields import Field, ignore, misspelling_of
from codexmcp.config.llm import KEY_VARIABLES, choose_model
from codexmcp.config.paths import HOME_FILE, PROJECT_FILES, Locations, project_file
from codexmcp.config.servers import Origin, kept_out_of, read_servers, restricted
from codexmcp.config.settings import DEFAULT_SEARCH_MODEL, Limits, ModelConfig, ServerConfig, Settings
from codexmcp.config.trust import AskTrust, Trust
from codexmcp.config.variables import Expander, Variables, env_files_in, sets_ours, values_in_env_file
from codexmcp.core.disk import read_text
from codexmcp.core.errors import UsageError

_LLM_SECRET_KEYS = ("api_key", "apiKey")


def load_settings(
    *,
    config: Path | None = None,
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
    servers: Mapping[str, Any] | None = None,
    model: str | None = None,
    allow: Allow = (),
    no_confirmations: bool = False,
    limits: Field | None = None,
    ask_trust: AskTrust | None = None,
) -> Settings:
    """Settles the configuration of one invocation, which by default has this process's folder and environment.

    `servers` holds mcpServers entries that replace the configured ones; the project's files are then left unread.
    `limits` holds those that win over all others, and says where they were given.
    """
    locations = Locations(environment, folder)
    loader = _Loader(locations, config, ask_trust, reads_project=servers is None)
    found_servers = loader.servers() if servers is None else loader.given_servers(servers)
    llm = choose_model(model, loader.variables, loader.documents, loader.expand, loader.warn)
    agents_dir, named_by = loader.path("agentsDir")
    configured, (trusted, untrusted) = loader.configured_values(llm), loader.env_file_values()
    secrets = secrets_among([*configured, *trusted]) | plain_credentials(locations.environment)
    secrets = secrets.union(*(server.secrets for server in found_servers.values()))
    return Settings(
        home=loader.home,
        folder=locations.folder,
        project=loader.project,
        locations=locations,
        servers=found_servers,
        llm=llm,
        limits=loader.limits(limits),
        system_prompt=loader.system_prompt(),
        inline_agents=loader.inline_agents(),
        agents_dir=agents_dir,
        agents_dir_needs_trust=agents_dir is not None and loader.needs_trust(agents_dir, named_by),
        allowlists=loader.allowlists(),
        allow=tuple(dict.fromkeys([*allowed(allow), *loader.allowances()])),
        no_confirmations=no_confirmations,
        audit_log=loader.audit_log(),
        search_model=loader.search_model(),
        files=tuple(document.path for document in (*loader.documents, *(each for each, _ in loader.enclosing))),
        variables=loader.variables,
        secrets=frozenset(secrets),
        untrusted_secrets=frozenset(secrets_among(untrusted) - secrets),
        named_values=(*configured, *trusted, *untrusted, *locations.environment.items()),
        warnings=tuple(dict.fromkeys(loader.warnings)),
    )


class _Loader:
    def __init__(self, locations: Locations, config: Path | None, ask: AskTrust | None, *, reads_project: bool) -> None:
        self._locations = locations
        self.home = locations.home
        self.warnings: list[str] = []
        self.warn = self.warnings.append
        self._folder = folder = locations.folder
        self._named = named = locations.named_file(config)
        self.project = project = locations.project(named) if reads_project else folder
        self._trust = Trust(locations, project, ask)
        self._project_file = project_file(project) if reads_project and not named else None
        env_file = project / ".env" if reads_project else None
        self.variables = Variables(locations.environment, env_file, self._trust.require, self.warn)
        self.expand = Expander(self.variables, project, locations)
        if folder != project and sets_ours(folder / ".env"):
            self.warn(f"{folder / '.env'} is ignored, because the project is {project}. Move its settings there.")

        own = [self._project_file] if self._project_file else []
        self._trust.require([*own, *self.variables.files_that_set_ours])  # One question for both.
        if self.variables.files_that_set_ours:
            self.variables.use_file()
        for name in ("CODEXMCP_HOME", "CODEXMCP_CONFIG"):
            # They choose the files that are obeyed without trust, so no project may set them.
            if self.variables.from_file.get(name):
                self.warn(f"{project / '.env'}: {name} is ignored here; export it in the shell instead.")
        home = [self.home / HOME_FILE] if os.path.lexists(self.home / HOME_FILE) else []
        paths = [named] if named else own + home
        self.documents = [read_document(path, folder, locations, self.warn) for path in paths]
        """The one that wins comes first."""
        above = locations.enclosing_files(self._project_file) if self._project_file else ()
        self.enclosing = [self._read_enclosing(path, ask) for path in above]
        """Only their restrictions are read. Those can start nothing and grant nothing, so they need no trust."""
        for document in (*self.documents, *(each for each, _ in self.enclosing)):
            if not (document.servers or document.settings or read_text(document.path).strip()):
                least = "a comment" if document.path.suffix.lower() == ".toml" else "{}"
                raise UsageError(
                    f"{document.path} is empty, as a failed save leaves it. Restore it, or write {least} in it."
                )
        hidden = [name for name in PROJECT_FILES if own and name != own[0].name and (project / name).exists()]
        if hidden and not self.documents[0].servers:
            self.warn(
                f"{own[0].name} has no servers and hides {hidden[0]}. To use those, `servers import --project` it."
            )

    def _read_enclosing(self, path: Path, ask: AskTrust | None) -> tuple[Document, Origin]:
        folder, locations = path.parent, self._locations
        variables = Variables(locations.environment, folder / ".env", Trust(locations, folder, ask).require, ignore)
        document = read_document(path, folder, locations, ignore)
        return document, document.origin(folder, variables, ignore, ignore)

    def all(self, key: str) -> list[Field]:
        return [document.settings[key] for document in self.documents if key in document.settings]

    def path(self, key: str) -> tuple[Path | None, Document | None]:
        for document in self.documents:
            if key in document.settings and (text := self.expand.text(document.settings[key])):
                return self._locations.absolute(text, document.base), document
        return None, None

    def needs_trust(self, path: Path, named_by: Document | None) -> bool:
        """The home config needs no trust, but it does not vouch for what ${workspaceFolder} finds in a project."""
        if self._named or named_by is None:
            return False
        is_in_project = path.is_relative_to(self.project) and not self._locations.user_home.is_relative_to(self.project)
        return named_by.path == self._project_file or (is_in_project and not path.is_relative_to(self.home))

    def servers(self) -> dict[str, ServerConfig]:
        servers: dict[str, ServerConfig] = {}
        for document in reversed(self.documents):

            def require(paths: Iterable[Path], named_by: Document = document) -> None:
                self._trust.require(path for path in paths if self.needs_trust(path, named_by))

            origin = document.origin(self.project, self.variables, self.warn, require)
            if self._named and document.base.resolve() != self._folder:
                # Stored fingerprints of such a file's servers have no cwd. They get the project as their default.
                origin = replace(origin, cwd=document.host_workspace)
            servers = read_servers(document.servers, origin, servers)
        for document, origin in self.enclosing:
            servers = {name: restricted(each, document.servers.get(name), origin) for name, each in servers.items()}
        return {name: self._placed(server) for name, server in servers.items()}

    def _placed(self, server: ServerConfig) -> ServerConfig:
        if server.cwd or not server.command:
            return server
        if self._may_start_in_project:
            return replace(server, default_cwd=self.project)
        return (
            replace(server, default_cwd=self._folder) if self._named else kept_out_of(self.project, server, self.home)
        )

    @cached_property
    def _may_start_in_project(self) -> bool:
        return bool(self._named and self._locations.project_of(self._named)) or self._trust.servers_may_start

    def given_servers(self, entries: Mapping[str, Any]) -> dict[str, ServerConfig]:
        origin = Origin(self._folder, self._folder, self._folder, self._locations, self.variables, self.warn, ignore)
        named = Field(entries, "the servers argument", ("servers",)).named_entries()
        return read_servers(named, replace(origin, is_strict=True), {})

    def limits(self, chosen: Field | None) -> Limits:
        is_whole = {limit.name: limit.type in (int, int | None) for limit in fields(Limits)}
        given: list[tuple[str, Field]] = []
        for block in reversed(self.all("limits")):
            for name, field in block.settings(is_whole, self.warn, may_restrict=lambda _: True).items():
                given.append((name, field.holding(self.expand.text(field)) if isinstance(field.value, str) else field))
        by_variable = {f"CODEXMCP_{name.upper()}": name for name in is_whole}
        for variable in [name for name in self.variables if name.startswith("CODEXMCP_")]:
            source = "The environment" if variable in self.variables.environment else str(self.project / ".env")
            if variable in by_variable and self.variables[variable].strip():
                given.append((by_variable[variable], Field(self.variables[variable], source, (variable,))))
            elif variable not in by_variable and (meant := misspelling_of(variable[9:], is_whole)):
                self.warn(f"{source}: {variable} is not a setting. Did you mean CODEXMCP_{meant.upper()}?")
        given += chosen.only(is_whole).items() if chosen else ()
        values: dict[str, Any] = {
            name: field.number(whole=is_whole[name], zero=name in Limits.MAY_BE_ZERO) for name, field in given
        }
        return Limits(**values)

    def system_prompt(self) -> str:
        # Prose may hold ${...} for its own reasons, so an unset one stays.
        return next((self.expand(field.text()) for field in self.all("systemPrompt")), "")

    def inline_agents(self) -> dict[str, dict[str, Any]]:
        agents = {}
        for block in reversed(self.all("agents")):
            for name, entry in block.named_entries().items():
                agents[name] = {key: member.value for key, member in entry.members().items() if key != "name"}
        return agents

    def allowlists(self) -> tuple[tuple[str, ...], ...]:
        lists = [(field, self.expand.words(field)) for field in self.all("toolAllowlist")]
        for document, origin in self.enclosing:
            if field := document.settings.get("toolAllowlist"):
                lists.append((field, origin.expander().words(field)))
        for field, tools in lists:
            if not tools:
                self.warn(field.says("is empty, so every tool is hidden; remove it to show them all."))
        return tuple(tools for _, tools in lists)

    def allowances(self) -> list[Allowance]:
        return [each for field in self.all("allow") for each in allowed_in(field, self.expand.text)]

    def audit_log(self) -> Path | None:
        choices = [(each.settings["auditLog"], each.base) for each in self.documents if "auditLog" in each.settings]
        if text := self.variables.get("AUDIT_LOG_PATH"):
            base = self._folder if "AUDIT_LOG_PATH" in self.variables.environment else self.project
            choices.insert(0, (Field(text, "The environment", ("AUDIT_LOG_PATH",)), base))
        for field, base in choices:
            if field.is_flag:
                return self.home / "audit.jsonl" if field.flag() else None
            if not isinstance(field.value, str):
                raise field.error("must be a path, or false.")
            if text := self.expand.text(field):
                return self._locations.absolute(text, base)
        return self.home / "audit.jsonl"

    def search_model(self) -> str | None:
        choices = [(self.variables.get("CODEXMCP_SEARCH_MODEL", "").strip(), self._folder)]
        for document in self.documents:
            if (field := document.settings.get("searchModel")) and field.is_flag:
                choices.append((str(field.flag()), document.base))
            elif field:
                choices.append((self.expand.text(field), document.base))
        text, base = next((choice for choice in choices if choice[0]), ("true", self._folder))
        if text.lower() in ("true", "false"):
            return DEFAULT_SEARCH_MODEL if text.lower() == "true" else None
        return str(self._locations.absolute(text, base)) if text.startswith((".", "/", "~")) else text

    def configured_values(self, llm: ModelConfig) -> list[Pair]:
        """Those that may be secret, outside the servers. Keys that lost to another are still secrets."""
        pairs = [(name, self.variables.environment.get(name, "")) for name in KEY_VARIABLES]
        pairs += [("api_key", llm.api_key or ""), ("", llm.base_url or ""), *self.variables.from_file.items()]
        blocks = [document.settings for document in self.documents] + [block.members() for block in self.all("llm")]
        pairs += [(key, each.value) for block in blocks for key, each in block.items() if key in _LLM_SECRET_KEYS]
        return [pair for pair in (*pairs, *self.expand.expanded) if pair[1] and isinstance(pair[1], str)]

    def env_file_values(self) -> tuple[list[Pair], list[Pair]]:
        """Those in the trusted .env files and in the others. Any server may read one, whether or not we obey it."""
        trusted: list[Pair] = []
        untrusted: list[Pair] = []
        inside = (each for each in self._folder.parents if each.is_relative_to(self.project))
        for path in (path for each in {self._folder, *inside, self.project} for path in env_files_in(each)):
            with suppress(UsageError):
                (trusted if self._trust.is_trusted(path) else untrusted).extend(values_in_env_file(path))
        return trusted, untrusted
