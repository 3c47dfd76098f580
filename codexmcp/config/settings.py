"""The typed values that configuration settles into."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

from codexmcp.config import version_1
from codexmcp.config.allow import Allowance
from codexmcp.config.credentials import Pair, digest_without, named_arguments, secrets_among
from codexmcp.config.paths import Locations
from codexmcp.core.secrets import Secrets

DEFAULT_MODEL = "gpt-6.2-sol"
DEFAULT_SEARCH_MODEL = "Xenova/all-MiniLM-L6-v2"
DEFAULT_SERVER = "files"
OPENAI_URL = "https://api.openai.com/v1"
TOP_LEVEL_KEYS = ("llm", "systemPrompt", "agentsDir", "toolAllowlist", "allow", "limits", "auditLog", "searchModel")
"""`load_settings` turns each into a field of Settings. They also help to tell a file that is meant for us."""


@dataclass(frozen=True)
class Limits:
    """Each field is a key under `limits` and a CODEXMCP_ variable, with no more to write."""

    MAY_BE_ZERO: ClassVar = ("max_tool_calls", "max_llm_calls", "max_depth", "preview_chars")

    max_steps: int = 30
    cpu_seconds: float = 30
    memory_mb: int = 1024
    run_seconds: float = 1800
    tool_seconds: float = 120
    llm_seconds: float = 300
    rate_calls: int = 300
    rate_seconds: float = 60
    max_tool_calls: int = 10_000
    max_llm_calls: int = 200
    max_depth: int = 4
    concurrency: int = 16
    max_workers: int = 32
    output_chars: int = 8000
    preview_chars: int = 12_000
    max_result_mb: int = 100
    context_chars: int = 400_000
    max_tokens: int | None = None
    max_cost: float | None = None

    @property
    def has_cap(self) -> bool:
        return bool(self.max_tokens or self.max_cost)


@dataclass(frozen=True)
class ServerConfig:
    """A new option is a field here, and a row of the same name among the readers in translate.py."""

    name: str
    transport: Literal["stdio", "http", "sse", "http-or-sse", "in-process"]
    command: str = ""
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: Path | None = None
    default_cwd: Path | None = None
    """Where it starts if it has no `cwd`. It is the same server wherever that is."""
    empty_folder: Path | None = None
    """Where it starts instead of the project folder, while that is not trusted."""
    url: str = ""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    oauth: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Any of client_id, client_secret, client_metadata_url, redirect_uri and scopes, which spaces separate."""
    build: Callable[[], Any] | None = None
    """Makes the MCP server object of an in-process server. Only servers whose `build` is equal may share one."""
    mode: Literal["auto", "stateless", "legacy"] = "auto"
    prefix: str | None = None
    include_tools: tuple[str, ...] | None = None
    exclude_tools: tuple[str, ...] = ()
    requires_confirmation: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    parallel_writes: bool = False
    concurrency: int | None = None
    """None is limits.concurrency."""
    calls_per_minute: float | None = None
    roots: tuple[Path, ...] | None = None
    """The folders that it is told it may work in. None leaves the choice to us."""
    enabled: bool = True
    startup_seconds: float = 30
    tool_seconds: float | None = None
    problem: str | None = None
    """Why this server cannot start, such as an unset variable. It fails only this server, when it is needed."""
    expanded: frozenset[Pair] = field(default=frozenset(), repr=False)
    """The variables that went into the fields above, whose names tell which parts of those are secret."""

    @property
    def tool_prefix(self) -> str:
        return f"{self.name}__" if self.prefix is None else self.prefix

    @property
    def named_values(self) -> list[Pair]:
        """Every value that may hold a secret."""
        named = (*self.env.items(), *self.headers.items(), *self.oauth.items(), *self.expanded)
        return [*named, ("", self.url), *named_arguments(self.args)]

    @cached_property
    def secrets(self) -> frozenset[str]:
        return frozenset(secrets_among(self.named_values))

    @cached_property
    def fingerprint(self) -> str:
        """Identifies what the server is. A rotated credential or another PATH leaves it the same server."""
        # The 2 keeps it apart from any version 1 fingerprint, in which an ordinary value may be blank.
        return digest_without(self.secrets, [2, *self._definition()])

    @cached_property
    def version_1_fingerprint(self) -> str:
        """What version 1 filed consent and journals under. Nothing new is stored under it."""
        return version_1.fingerprint(self._definition(), self.named_values)

    def has_fingerprint(self, stored: str) -> bool:
        return stored == self.fingerprint or stored == self.version_1_fingerprint

    def _definition(self) -> list[object]:
        env = {name: value for name, value in self.env.items() if name != "PATH"}
        return [self.name, self.transport, self.command, self.args, str(self.cwd), self.url, env, dict(self.headers)]


@dataclass(frozen=True)
class Price:
    """US dollars for a million tokens."""

    input: float
    output: float
    cached: float


@dataclass(frozen=True)
class ModelConfig:
    """A new key under `llm` is a field here, and a reader of the same name in _PLAIN_READERS of llm.py."""

    model: str = DEFAULT_MODEL
    code_model: str | None = None
    provider: str | None = None
    """Whose server it is, by its address or by `llm.provider`."""
    base_url: str | None = None
    """None is OpenAI itself."""
    api_key: str | None = field(default=None, repr=False)
    api: Literal["responses", "chat"] = "responses"
    temperature: float | None = None
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    """Fields for the body of every request. None takes one out."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    prices: Mapping[str, Price] = field(default_factory=dict, hash=False)
    """By model, or "*" for any."""
    connection_variables: tuple[Pair, ...] = field(default=(), repr=False)
    """Those of the environment that choose a proxy, certificates or an OpenAI account."""
    problem: str | None = None
    """Why no request can be made, such as a missing key. It is raised only when a model is needed."""
    lacks_key: bool = False
    """The problem is that no key is set, which is no fault for those who only run snippets."""


@dataclass(frozen=True)
class FilesConfig:
    """All that the bundled files server knows of its invocation. Every path is absolute."""

    root: Path
    folder: Path
    """Where codexmcp was started, which may be a project too."""
    user_home: Path
    xdg_config: Path
    protected: tuple[Path, ...] = ()
    """Files and folders that are neither read nor written."""
    unwritable: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Settings:
    home: Path
    folder: Path
    """Where codexmcp was started. The default files server serves it, and chats and journals are filed under it."""
    project: Path
    """Where the project file, .env, agents, snippets and prompts are, and what is trusted. Often `folder` itself."""
    locations: Locations = field(repr=False, compare=False)
    servers: Mapping[str, ServerConfig] = field(default_factory=dict)
    """Disabled ones too."""
    llm: ModelConfig = ModelConfig()
    limits: Limits = Limits()
    system_prompt: str = ""
    inline_agents: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    agents_dir: Path | None = None
    agents_dir_needs_trust: bool = False
    """The project file named it. The home config and a file named by --config speak for the user."""
    allowlists: tuple[tuple[str, ...], ...] = ()
    """A tool must match every list, which is how two files' lists intersect."""
    allow: tuple[Allowance, ...] = ()
    no_confirmations: bool = False
    audit_log: Path | None = None
    """None turns the audit log off."""
    search_model: str | None = None
    """A name on the Hugging Face hub, or a folder's absolute path. None turns embeddings off."""
    files: tuple[Path, ...] = ()
    """The configuration files that were read: the one that wins first, and those that only restrict last."""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """What ${VAR} expands from: the environment over the .env file."""
    secrets: frozenset[str] = field(default=frozenset(), repr=False)
    untrusted_secrets: frozenset[str] = field(default=frozenset(), repr=False)
    """From .env files that are not trusted. Anyone may have chosen them, so no consent prompt may hide them."""
    named_values: tuple[Pair, ...] = field(default=(), repr=False)
    """Where the secrets were looked for, besides the servers."""
    warnings: tuple[str, ...] = ()

    @property
    def environment(self) -> Mapping[str, str]:
        return self.locations.environment

    @cached_property
    def masker(self) -> Secrets:
        """An agent's own secrets are added to it when that agent is first used."""
        return Secrets(self.secrets, self.untrusted_secrets)

    @cached_property
    def sealed_values(self) -> set[str]:
        """What a stored journal may hold sealed. `Agents.sealed_values` has those of the agents' own servers."""
        of_servers = (pair for server in self.servers.values() for pair in server.named_values)
        return version_1.sealed_values([*self.named_values, *of_servers])
