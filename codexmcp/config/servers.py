"""Makes ServerConfigs of server entries, once translate.py has put them into our dialect.

An entry that is wrongly written, or lacks a variable or a file, gets a `problem` and leaves the other servers alone.
One that leaves a restriction in doubt is an error.
"""

import os
import re
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from codexmcp.config.fields import Field, Warn, ignore, misspelling_of
from codexmcp.config.globs import in_both
from codexmcp.config.oauth import is_loopback_redirect, spaced
from codexmcp.config.paths import Locations, expand_user
from codexmcp.config.settings import TOP_LEVEL_KEYS, ServerConfig
from codexmcp.config.switches import Switches
from codexmcp.config.translate import CONNECTION_SIGNS, Dialect, translate
from codexmcp.config.variables import Expander, Require, read_env_file
from codexmcp.core.errors import UsageError

HEADER_NAME = r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"
_RESTRICTIONS = ("include_tools", "exclude_tools", "requires_confirmation")
_TOOL_LISTS = (*_RESTRICTIONS, "read_only")
_CONNECTION_KEYS = ("command", "args", "env", "cwd", "url", "headers", "oauth")
# Any other key of a translated entry goes as it is into the ServerConfig field of its name.
_PLAIN_OPTIONS = {each.name for each in fields(ServerConfig)} - {*_TOOL_LISTS, *_CONNECTION_KEYS, "roots", "problem"}


@dataclass(frozen=True)
class Origin:
    """What the entries of one file are read against."""

    base: Path
    """Where relative paths start."""
    workspace: Path
    cwd: Path | None
    """For a server that names none."""
    locations: Locations
    variables: Mapping[str, str]
    warn: Warn
    require: Require
    """Is given each envFile before it is read."""
    dialect: Dialect = field(default_factory=Dialect)
    is_strict: bool = False
    """Every mistake is an error, as suits entries that a program has just passed."""

    def expander(self, *, may_ask: bool = True) -> Expander:
        """A disabled server never starts, so nobody need be asked to trust a .env for it."""
        return Expander(self.variables if may_ask else dict(self.variables), self.workspace, self.locations)


def parse_servers(
    entries: Any,
    *,
    source: Path,
    folder: Path,
    locations: Locations,
    variables: Mapping[str, str],
    warn: Warn,
    require: Require = ignore,
) -> dict[str, ServerConfig]:
    """Reads the value of an `mcpServers` key. `folder` is where paths start and where the servers run."""
    named = Field({} if entries is None else entries, source, ("mcpServers",)).named_entries()
    return read_servers(named, Origin(folder, folder, folder, locations, variables, warn, require), {})


def read_servers(
    entries: Mapping[str, Field], origin: Origin, beneath: Mapping[str, ServerConfig]
) -> dict[str, ServerConfig]:
    """The entries over the servers `beneath`. One with a command or URL replaces its namesake; any other amends it."""
    denies = origin.dialect.switches.denies
    servers = {name: replace(server, enabled=False) if denies(name) else server for name, server in beneath.items()}
    for name, entry in entries.items():
        ours, earlier = translate(name, entry, origin.dialect, origin.warn), beneath.get(name)
        options = {key: ours[key] for key in _PLAIN_OPTIONS if key in ours}
        options |= {key: _tool_list(entry.holding(ours[key]), origin) for key in _TOOL_LISTS if key in ours}
        if "command" in ours or "url" in ours:
            server = _server(name, ours, origin, entry.source)
        elif earlier and ours.keys().isdisjoint((*_CONNECTION_KEYS, "env_vars", "envFile")):
            server = earlier
        else:
            if ours.get("enabled", True):
                ours.setdefault("problem", str(_lacks_program(name, entry, origin, has_namesake=bool(earlier))))
            server = _server(name, ours, origin, entry.source)  # Its secrets are still secrets.
        if "problem" in ours:
            if origin.is_strict:
                raise UsageError(ours["problem"])
            options["problem"] = _not_used(name, ours["problem"])
        if earlier:
            if earlier.problem and earlier.include_tools == ():
                options.setdefault("problem", earlier.problem)  # It says why there would be no tools.
            bounds = {"concurrency": earlier.concurrency, "calls_per_minute": earlier.calls_per_minute}
            options = bounds | options | _narrowed(earlier, options)
        server = replace(server, **options)
        servers[name] = _with_roots(server, ours["roots"], origin, entry.source) if "roots" in ours else server
    return servers


def _lacks_program(name: str, entry: Field, origin: Origin, *, has_namesake: bool) -> UsageError:
    """The error of an entry with no command or URL. It is raised if that may be a restriction which went astray."""
    error = entry.error("needs a command or a url.")
    if has_namesake or not isinstance(entry.value, Mapping):
        return error
    if any(misspelling_of(key, CONNECTION_SIGNS) for key in entry.value):
        return error
    own = translate(name, entry, replace(origin.dialect, switches=Switches()), ignore)
    if name in TOP_LEVEL_KEYS or not own.keys().isdisjoint(
        (*_RESTRICTIONS, "concurrency", "calls_per_minute", "roots")
    ):
        raise entry.error("needs a command or a url. If it is meant to restrict another server, give it that name.")
    if "settings" in entry.value and entry.keys[0] == "context_servers":
        return entry.error("is a Zed extension, which only Zed can start. Give it a command or a url.")
    return error


def _not_used(name: str, problem: str) -> str:
    return f"The server {name!r} is not used. {problem}"


def restricted(server: ServerConfig, entry: Field | None, origin: Origin) -> ServerConfig:
    """The server without what another file's entry of that name takes away. Nothing that the entry grants is read."""
    ours = translate(server.name, entry, origin.dialect, origin.warn) if entry else {}
    lists: dict[str, Any] = {
        key: _tool_list(entry.holding(ours[key]), origin) for key in _RESTRICTIONS if entry and key in ours
    }
    enabled = server.enabled and ours.get("enabled", True) and not origin.dialect.switches.denies(server.name)
    if "problem" in ours and ours.get("include_tools") == []:
        server = replace(server, problem=_not_used(server.name, ours["problem"]))
    return replace(server, **lists | _narrowed(server, lists), enabled=enabled)


def kept_out_of(folder: Path, server: ServerConfig, home: Path) -> ServerConfig:
    """`npx x` and `python -m x` prefer an x in the folder where they start, which may not be trusted."""
    words = [server.command, *(arg.rpartition("=")[2] for arg in server.args)]
    if relative := next((word for word in words if word.partition("/")[0] in (".", "..")), None):
        problem = f"{relative!r} points into {folder}, which is not trusted yet. Run `codexmcp trust` there."
        return replace(server, problem=server.problem or problem)
    return replace(server, empty_folder=home / "empty")


def _with_roots(server: ServerConfig, roots: list[str], origin: Origin, source: Path | str) -> ServerConfig:
    expand = origin.expander(may_ask=server.enabled)
    # One that comes out empty would otherwise stand for the config's own folder.
    paths = tuple(origin.locations.absolute(path, origin.base) for root in roots if (path := expand(root).strip()))
    problem = server.problem or expand.problem(f"The server {server.name!r} in {source}")
    return replace(server, roots=paths, problem=problem)


def _tool_list(given: Field, origin: Origin) -> tuple[str, ...]:
    expand = origin.expander()
    expanded = given.holding([expand(word) for word in given.value])
    if problem := expand.problem("has a list of tools that"):
        raise given.error(problem)
    return tuple(expanded.words())


def _narrowed(earlier: ServerConfig, options: Mapping[str, Any]) -> dict[str, Any]:
    """A later file can take tools away and ask for more consent, and never the reverse."""
    joined: dict[str, Any] = {
        key: tuple(dict.fromkeys((*getattr(earlier, key), *options.get(key, ()))))
        for key in ("requires_confirmation", "exclude_tools")
    }
    if (old := earlier.include_tools) is not None:
        joined["include_tools"] = tuple(in_both(old, options.get("include_tools", old)))
    return joined


def _server(name: str, ours: dict[str, Any], origin: Origin, source: Path | str) -> ServerConfig:
    is_enabled = ours.get("enabled", True)
    expand, from_file, problem = origin.expander(may_ask=is_enabled), {}, None
    if "envFile" in ours and is_enabled:
        path = origin.locations.absolute(expand(ours["envFile"]), origin.base)
        origin.require([path])
        try:
            from_file = read_env_file(path, origin.locations.environment, origin.warn)
        except UsageError as error:
            problem = f"The server {name!r} needs its envFile: {error}"
        expand.variables = ChainMap(from_file, expand.variables)  # type: ignore[arg-type]
    is_remote = not ours.keys().isdisjoint(("url", "headers", "oauth"))
    server = _remote(name, ours, expand) if is_remote else _local(name, ours, origin, expand, from_file)
    subject = f"The server {name!r} in {source}"
    flaw = _flaw(server, ours.get("type")) if "command" in ours or "url" in ours else None
    problem = expand.problem(subject) or problem or (flaw and f"{subject} {flaw}")
    return replace(server, problem=problem, expanded=frozenset(expand.expanded))


def _local(name: str, ours: dict[str, Any], origin: Origin, expand: Expander, env: dict[str, str]) -> ServerConfig:
    passed_on = {key: value for key in ours.get("env_vars", ()) if (value := expand.variables.get(key)) is not None}
    own = {key: expand(value) for key, value in ours.get("env", {}).items()}
    cwd = origin.locations.absolute(expand(ours["cwd"]), origin.base) if "cwd" in ours else origin.cwd
    # Programs such as mcp-remote expand the entry's own variables in their arguments, which keeps keys out of `ps`.
    expand.left_alone = own.keys()
    written = ours.get("command", "")
    words = [written, *ours["args"]] if "args" in ours else _words(written, expand, origin, cwd)
    command, *args = (
        expand_user(word, origin.locations.user_home) if word.startswith("~/") else word for word in map(expand, words)
    )
    return ServerConfig(name, "stdio", command, tuple(args), env | passed_on | own, cwd)


def _words(command: str, expand: Expander, origin: Origin, cwd: Path | None) -> list[str]:
    """Cursor takes a whole command line as the command, but a program's path may have spaces too."""
    if " " not in command or os.path.lexists(origin.locations.absolute(expand(command), cwd)):
        return [command]
    import shlex

    try:
        words = shlex.split(command)
    except ValueError:
        return [command]
    program = expand(words[0])
    return words if "/" not in program or os.path.isfile(origin.locations.absolute(program, cwd)) else [command]  # noqa: PTH113


def _remote(name: str, ours: dict[str, Any], expand: Expander) -> ServerConfig:
    def filled(key: str) -> dict[str, str]:
        return {each: value for each, text in ours.get(key, {}).items() if (value := expand(text).strip())}

    transport = ours["type"] if ours.get("type") in ("http", "sse") else "http-or-sse"
    url, oauth = expand(ours.get("url", "")).strip(), filled("oauth")
    if "scopes" in ours.get("oauth", {}):
        oauth["scopes"] = spaced(oauth.get("scopes", ""))
    return ServerConfig(name, transport, url=url, headers=filled("headers"), oauth=oauth)  # type: ignore[arg-type]


def _flaw(server: ServerConfig, transport: str | None) -> str | None:
    if server.transport == "stdio":
        return None if server.command else "has an empty command; name its program."
    if transport == "ws" or not is_web_url(server.url):
        return "is not reached by HTTP; give it a url that starts with http:// or https://."
    for header, value in server.headers.items():
        if not (re.fullmatch(HEADER_NAME, header) and value.isascii() and value.isprintable()):
            return f"has a header, {header!r}, that HTTP cannot carry; use one line of ASCII."
    if "redirect_uri" in server.oauth and not is_loopback_redirect(server.oauth["redirect_uri"]):
        return "needs an oauth.redirect_uri on this machine and with a port, such as http://localhost:8080/callback."
    return None


def is_web_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False
