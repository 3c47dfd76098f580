"""`codexmcp servers`: which MCP servers are configured, and logins to them."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from codexmcp.cli.options import config_option, json_option
from codexmcp.cli.output import clean, say, write_listing
from codexmcp.cli.project import Project, warn
from codexmcp.config import edit
from codexmcp.config.paths import HOME_FILE, Locations
from codexmcp.config.settings import DEFAULT_SERVER, ServerConfig
from codexmcp.core.errors import CodexError, UsageError
from codexmcp.core.text import did_you_mean
from codexmcp.files_server.default import servers_or_default

if TYPE_CHECKING:
    from codexmcp.runtime import Invocation

_user = click.option("--user", is_flag=True, help="Edit your own config, which applies in every folder.")


@click.group()
def servers() -> None:
    """List, add, import and log in to MCP servers."""


def _words(server: ServerConfig) -> list[str]:
    """Masked before they are quoted, as quoting can change a secret's spelling."""
    return [
        clean.secrets.mask(word)
        for word in ((server.command, *server.args) if server.command else server.args[:1])
        if word
    ]


@servers.command("list")
@json_option
@config_option
def list_servers(as_json: bool, config: str | None) -> None:
    """List the configured servers, without connecting to any."""
    settings = Project(config).settings
    for warning in settings.warnings:
        warn(warning)
    rows = [
        {
            "name": server.name,
            "enabled": server.enabled,
            "state": "disabled" if not server.enabled else "broken" if server.problem else "enabled",
            "transport": server.transport,
            "target": server.url or shlex.join(_words(server)),
            "problem": server.problem,
        }
        for server in servers_or_default(settings).values()
    ]
    write_listing(rows, ("name", "state", "transport", "target"), as_json, "")
    for row in rows:
        if row["state"] == "broken":
            warn(str(row["problem"]))


@servers.command()
@click.argument("name")
@click.argument("target", metavar="URL | -- COMMAND [ARG]...", nargs=-1, required=True)
@click.option("-e", "--env", metavar="NAME=VALUE", multiple=True, help="A variable for the command. ${VAR} works.")
@click.option("-H", "--header", metavar="'NAME: VALUE'", multiple=True, help="A header for the URL. ${VAR} works.")
@click.option("--transport", type=click.Choice(["http", "sse"]), help="By default, HTTP is tried and then SSE.")
@_user
@config_option
def add(
    name: str,
    target: tuple[str, ...],
    env: tuple[str, ...],
    header: tuple[str, ...],
    transport: str | None,
    user: bool,
    config: str | None,
) -> None:
    """Add a server to the project's config, keeping its comments and other keys."""
    is_url = target[0].startswith(("http://", "https://"))
    if (env or target[1:]) if is_url else (header or transport):
        raise UsageError("A URL takes --header and --transport; a command takes arguments and --env.")
    entry: dict[str, Any] = (
        {"type": transport, "url": target[0], "headers": _pairs(header, ":", "--header")}
        if is_url
        else {"command": target[0], "args": list(target[1:]), "env": _pairs(env, "=", "--env")}
    )
    with _editing(config, user) as (locations, file):
        here, base = locations.folder, file.parent.resolve()
        # Its paths were typed here, and it would otherwise start in the project folder.
        if not user and base in here.parents and any(map(_is_relative_path, target)):
            entry["cwd"] = str(here.relative_to(base))
        edit.add_server(locations, file, name, {key: value for key, value in entry.items() if value})
        say(f"Added {name} to {file}.")
    _offer_marking(config, [name])


@servers.command()
@click.argument("name")
@_user
@config_option
def remove(name: str, user: bool, config: str | None) -> None:
    """Remove a server from the project's config."""
    with _editing(config, user) as (locations, file):
        edit.remove_server(locations, file, name)
        say(f"Removed {name} from {file}.")


@servers.command("import", epilog=f"Applications: {', '.join(edit.APPLICATIONS)}.")
@click.argument("application", metavar="APPLICATION|FILE")
@click.option("--project", is_flag=True, help="Copy into the project's config. Mind keys, if it is kept in git.")
@config_option
def import_servers(application: str, project: bool, config: str | None) -> None:
    """Copy another application's servers into your own config, which applies in every folder."""
    with _editing(config, not project) as (locations, file):
        added, skipped = edit.import_servers(locations, file, application, warn)
        say(f"Added to {file}: {', '.join(added) or 'nothing'}.")
        if skipped:
            say(f"Skipped, as the name is taken: {', '.join(skipped)}.")
    _offer_marking(config, added)


@servers.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@config_option
def mark(names: tuple[str, ...], config: str | None) -> None:
    """Say which of the servers' unmarked tools only read, so that they need no consent."""
    from codexmcp.cli.marking import mark_read_only_tools

    project = Project(config)
    if not project.interactive:
        raise UsageError("This asks questions, so it needs a terminal. Or list the tools under the server's read_only.")
    known = servers_or_default(project.settings)
    chosen = [_named(project, name) for name in dict.fromkeys(names)] or [
        each for each in known.values() if each.enabled
    ]
    if not mark_read_only_tools(project, chosen):
        click.get_current_context().exit(1)


def _offer_marking(config: str | None, names: Sequence[str]) -> None:
    """The servers are added by now, so nothing that goes wrong here fails the command."""
    project = Project(config)
    if not (names and project.interactive):
        return
    question = f"Start {'it' if len(names) == 1 else 'them'} now, to see which tools can run without asking?"
    try:
        if click.confirm(question, default=True, err=True):
            from codexmcp.cli.marking import mark_read_only_tools

            known = project.settings.servers
            if mark_read_only_tools(project, [known[name] for name in names if name in known and known[name].enabled]):
                return
    except CodexError as error:
        warn(str(error))
    except click.Abort:
        say("")
    say("To do that later, run `codexmcp servers mark`.")


@servers.command()
@click.argument("name")
@config_option
def login(name: str, config: str | None) -> None:
    """Log in to a server with OAuth. Headless runs then refresh the tokens."""
    import asyncio
    import webbrowser

    from codexmcp.cli.running import invoke

    async def open_url(url: str) -> None:
        say(f"To log in, open: {url}")
        # A text browser keeps the call until it quits, and the login has to go on meanwhile.
        asyncio.get_running_loop().run_in_executor(None, webbrowser.open, url)

    invoke(Project(config), lambda invocation: invocation.login(_named(invocation, name), open_url))
    say(f"Logged in to {name}.")


@servers.command()
@click.argument("name")
@config_option
def logout(name: str, config: str | None) -> None:
    """Delete a server's stored tokens."""
    from codexmcp.cli.running import invoke

    invoke(Project(config), lambda invocation: invocation.logout(_named(invocation, name)))
    say(f"Logged out of {name}.")


def _named(place: Invocation | Project, name: str) -> ServerConfig:
    known = dict(servers_or_default(place.settings))
    if name not in known:
        known |= {key: server for agent in place.agents.all() for key, server in agent.own_servers.items()}
    if name not in known:
        raise UsageError(f"There is no server {name!r}.{did_you_mean(name, known) or ' See `codexmcp servers list`.'}")
    return known[name]


@contextmanager
def _editing(config: str | None, user: bool) -> Iterator[tuple[Locations, Path]]:
    project = Project(config)
    file = edit.target_file(project.locations, project.config, user=user)
    if not user:
        project.require_own()
    named = project.locations.named_file(project.config)
    files = [file] if named else [file, project.locations.home / HOME_FILE]
    before = edit.server_names(files)
    with project.trust.editing(file):
        yield project.locations, file
    after = edit.server_names(files)
    if after and not before and DEFAULT_SERVER not in after:
        keep = ["codexmcp", "servers", "add", DEFAULT_SERVER, *(["--config", str(named)] if named else [])]
        say(
            f"The bundled {DEFAULT_SERVER} server is now off, as it only stands in while no server is configured. "
            f"To keep it, run this in a project's folder:\n  {shlex.join(keep)} -- codexmcp serve-files ."
        )
    elif before and not after:
        say(f"Where no other server is configured, the bundled {DEFAULT_SERVER} server now serves the current folder.")


def _is_relative_path(word: str) -> bool:
    path = word.rpartition("=")[2]
    return path.startswith(("./", "../")) or (not path.startswith("/") and os.path.lexists(path))


def _pairs(texts: Sequence[str], separator: str, option: str) -> dict[str, str]:
    if not all(separator in text[1:] for text in texts):
        raise UsageError(f"{option} takes NAME{separator}VALUE.")
    return {name.strip(): value.strip() for name, value in (text.split(separator, 1) for text in texts)}
