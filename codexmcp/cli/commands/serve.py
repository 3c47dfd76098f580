"""`codexmcp serve`."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any

import anyio
import click

from codexmcp.cli.collector import collect_regularly
from codexmcp.cli.options import agent_option, complete_snippet, runtime_options
from codexmcp.cli.output import Cleaner, say
from codexmcp.cli.project import Project
from codexmcp.cli.running import cancel_on_signals, hide_request_logs, show_notices
from codexmcp.config.settings import Settings
from codexmcp.core.imports import import_quickly
from codexmcp.serve.recursion import refuse_to_nest, without_itself


@click.command()
@click.option("--http", "port", metavar="PORT", type=click.IntRange(0, 65535), help="Serve on 127.0.0.1, not stdio.")
@click.option("--no-token", is_flag=True, help="With --http, let every program on this machine connect.")
@click.option(
    "--expose",
    metavar="NAME",
    multiple=True,
    shell_complete=complete_snippet,
    help="Publish this snippet as a tool of its own. Repeatable.",
)
@agent_option()
@runtime_options
def serve(port: int | None, no_token: bool, expose: tuple[str, ...], agent: str | None, **access: Any) -> None:
    """Give an MCP client code mode over all of your servers.

    Over HTTP, clients send a bearer token: CODEXMCP_SERVE_TOKEN, or else the one that is kept in the home folder.
    """
    if no_token and port is None:
        raise click.UsageError("--no-token goes with --http.")
    refuse_to_nest()
    settings = without_itself(Project(**access, may_ask=False).settings, port)
    import_quickly("mcp")
    hide_request_logs()
    serving = _stdio(settings, agent, expose) if port is None else _http(settings, agent, expose, port, no_token)
    with suppress(asyncio.CancelledError):
        anyio.run(_until_signalled, serving)


async def _stdio(settings: Settings, agent: str | None, expose: tuple[str, ...]) -> None:
    from codexmcp.serve.over_stdio import Pipes
    from codexmcp.serve.server import open_server

    pipes = Pipes(settings.limits.max_result_mb * 2**20)
    Cleaner.hide(settings.masker)
    async with open_server(settings, show_notices, agent, expose, has_many_clients=False) as server:
        collect_regularly()
        await pipes.serve(server)


async def _http(settings: Settings, agent: str | None, expose: tuple[str, ...], port: int, no_token: bool) -> None:
    from codexmcp.serve import over_http
    from codexmcp.serve.server import open_server

    token, access = None, "Every program on this machine can use it."
    if not no_token:
        token, source = over_http.find_token(settings)
        settings, access = replace(settings, secrets=settings.secrets | {token}), f"Its bearer token is in {source}"
    with over_http.listen(port) as listener:
        Cleaner.hide(settings.masker)
        async with open_server(settings, show_notices, agent, expose, has_many_clients=True) as server:
            collect_regularly()
            say(f"Serving http://127.0.0.1:{listener.getsockname()[1]}/mcp\n{access}")
            await over_http.serve(server, listener, token)


async def _until_signalled(serving: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(serving)
    cancel_on_signals(task)
    await task
