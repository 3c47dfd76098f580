"""One config file, ours or another host's: where its servers are, which dialect they speak, and its other settings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codexmcp.config import jsonc
from codexmcp.config.fields import Field, Warn, is_comment
from codexmcp.config.paths import HOME_FILE, OPENCODE_FILES, PROJECT_FILES, Locations
from codexmcp.config.servers import Origin
from codexmcp.config.settings import TOP_LEVEL_KEYS
from codexmcp.config.switches import SWITCH_KEYS, claude_project, read_switches
from codexmcp.config.translate import CONNECTION_SIGNS, Dialect
from codexmcp.config.variables import Require

SERVER_KEYS = ("mcpServers", "servers", "mcp_servers", "context_servers")
_KEYS = (*SERVER_KEYS, *TOP_LEVEL_KEYS, "agents")
_LOCAL_MODEL_KEYS = ("model", "base_url", "baseURL", "baseUrl", "api_key", "apiKey")
_IGNORED = ("inputs", "mcp", "sandbox", "globalShortcut", "preferences", "name", "description", "version")
_HOSTS_APPROVALS = ("enabledMcpjsonServers", "enableAllProjectMcpServers")
_HOSTS_OWN = ("allowedTools", "excludeTools", "read_only_files")
_CALLBACKS = {"codex": "http://127.0.0.1:{port}/callback", "opencode": "http://127.0.0.1:{port}/mcp/oauth/callback"}


@dataclass(frozen=True)
class Document:
    path: Path
    servers: dict[str, Field]
    settings: dict[str, Field]
    dialect: Dialect
    locations: Locations

    @property
    def host_workspace(self) -> Path | None:
        return self.locations.host_workspace(self.path)

    @property
    def base(self) -> Path:
        return self.host_workspace or self.path.parent

    def origin(self, folder: Path, variables: Mapping[str, str], warn: Warn, require: Require) -> Origin:
        is_project_file = self.path.name != HOME_FILE and self.base.resolve() == folder
        cwd = folder if is_project_file else self.host_workspace
        return Origin(
            self.base, self.host_workspace or folder, cwd, self.locations, variables, warn, require, self.dialect
        )


def read_document(path: Path, folder: Path, locations: Locations, warn: Warn) -> Document:
    root = Field(jsonc.read_json_or_toml(path), path)
    members = root.members()
    servers = server_entries(root) | _claude_project_entries(root, folder, locations.user_home)
    host = _host(path, root, servers)
    if host:
        # Its other keys are its own business, and its `model` and `agents` mean something else.
        settings = {key: members[key] for key in TOP_LEVEL_KEYS if key in members}
        for key in members.keys() - {*settings, *_HOSTS_OWN, *SWITCH_KEYS}:
            members[key].refuse_misplaced_restriction()
    else:
        bare = [name for name, entry in servers.items() if len(entry.keys) == 1]
        rest = root.holding({key: value for key, value in root.value.items() if key.strip() not in bare})
        settings = rest.settings((*_KEYS, *_LOCAL_MODEL_KEYS), warn, (*_IGNORED, *_HOSTS_APPROVALS, *SWITCH_KEYS))
    needs_no_server = settings.keys() - SERVER_KEYS or _is_left_empty(path, members)
    if not servers and (host or "mcp" in members or not needs_no_server):
        warn(f"No server could be read from {path}. Servers go under a key such as mcpServers.")
    is_literal = host in ("codex", "claude-desktop", "opencode", "zed")
    dialect = Dialect(
        variables="none" if is_literal else "bare too" if host == "gemini" else "braces",
        has_placeholders=has_opencode_form(root),
        timeout_in_ms=host in ("gemini", "opencode") or path.parent.name == ".copilot",
        callback=_CALLBACKS.get(host or "", Dialect.callback),
        input_defaults=_input_defaults(members),
        switches=read_switches(root, path, host, _own_project(path, locations) or folder, locations),
    )
    return Document(path, servers, settings, dialect, locations)


def _is_left_empty(path: Path, members: Mapping[str, Field]) -> bool:
    """Ours may only mark a project's folder, or have had its last server removed."""
    return path.name in (*PROJECT_FILES, HOME_FILE) and all(key in SERVER_KEYS or is_comment(key) for key in members)


def _own_project(path: Path, locations: Locations) -> Path | None:
    return path.parent.resolve() if path.name in PROJECT_FILES else locations.host_workspace(path)


def server_entries(root: Field) -> dict[str, Field]:
    members = root.members()
    groups = [members[key] for key in SERVER_KEYS if key in members]
    if (section := root.at("mcp", "servers")) and isinstance(section.value, dict):  # VS Code's, and OpenCode 2's
        groups.append(section)
    if direct := _opencode_entries(root):
        groups.append(root.child("mcp").holding(direct))
    if not groups:
        bare = {key: entry for key, entry in root.value.items() if key not in _KEYS and _is_entry(entry)}
        if bare:  # Beside those, one that has lost its command is a server too.
            bare |= {key: entry for key, entry in root.value.items() if key not in _KEYS and _is_entry(entry, ["args"])}
        is_general_settings = Path(root.source).name in ("settings.json", "config.toml") or _is_opencodes(root)
        return {} if is_general_settings else root.holding(bare).named_entries()
    entries: dict[str, Field] = {}
    for group in groups:
        for name, entry in group.named_entries().items():
            if entries.setdefault(name, entry) is not entry:
                raise entry.error("is defined twice; keep one.")
    return entries


def has_opencode_form(root: Field) -> bool:
    return _is_opencodes(root) or bool(_opencode_entries(root))


def _opencode_entries(root: Field) -> dict[str, Any]:
    """OpenCode 1 has its servers straight under `mcp`, where other hosts have settings."""
    section = root.value.get("mcp")
    if not isinstance(section, dict):
        return {}
    found = {key: each for key, each in section.items() if key not in ("servers", "timeout") or _is_entry(each)}
    return found if _is_opencodes(root) or any(map(_is_entry, found.values())) else {}


def _is_opencodes(root: Field) -> bool:
    return Path(root.source).name in OPENCODE_FILES or "//opencode.ai/" in str(root.value.get("$schema"))


def _is_entry(value: Any, signs: Iterable[str] = CONNECTION_SIGNS) -> bool:
    return isinstance(value, dict) and not value.keys().isdisjoint(signs)


def _claude_project_entries(root: Field, folder: Path, user_home: Path) -> dict[str, Field]:
    project = claude_project(root, folder, user_home)
    own = project.members().get("mcpServers") if project else None
    return own.named_entries() if own else {}


def _host(path: Path, root: Field, servers: dict[str, Field]) -> str | None:
    """The application whose general settings file this is, if any."""
    members = root.members()
    if path.suffix.lower() == ".toml":
        return "codex"
    if _is_opencodes(root) and path.name not in PROJECT_FILES:
        return "opencode"
    if path.name in (*PROJECT_FILES, HOME_FILE) or not members.keys().isdisjoint(TOP_LEVEL_KEYS):
        return None
    if _opencode_entries(root):
        return "opencode"
    if "context_servers" in members:
        return "zed"
    if path.name == "claude_desktop_config.json":
        return "claude-desktop"
    if path.name == ".claude.json" or "projects" in members:
        return "claude-code"
    if path.name == "settings.json" and "mcpServers" not in members:
        return "vscode"
    keys = {key for entry in servers.values() if isinstance(entry.value, dict) for key in entry.value}
    is_gemini = path.name == "settings.json" or "gemini" in path.name.lower() or keys & {"httpUrl", "trust"}
    return "gemini" if is_gemini else None


def _input_defaults(members: dict[str, Field]) -> dict[str, str]:
    inputs = [entry.members() for entry in members["inputs"].items()] if "inputs" in members else []
    defaults = {each["id"].word(): each["default"].scalar() for each in inputs if {"id", "default"} <= each.keys()}
    return {name: default for name, default in defaults.items() if "}" not in default}
