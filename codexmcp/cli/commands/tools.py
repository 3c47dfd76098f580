"""`codexmcp tools`: the catalog, and single calls through the gate."""

import json
from typing import Any

import click

from codexmcp.catalog.catalog import UnknownToolError, server_names
from codexmcp.cli.options import agent_option, config_option, json_option, runtime_options
from codexmcp.cli.output import say, write, write_json, write_value
from codexmcp.cli.project import Project, warn
from codexmcp.cli.running import invoke
from codexmcp.core.errors import CodexError, ToolError, UsageError
from codexmcp.gate.arguments import ArgumentError, unknown_names
from codexmcp.gate.results import beginning, left_out, value_of
from codexmcp.runtime import Invocation

_server = click.option("--server", metavar="NAME", help="Only this server's tools.")


@click.group()
def tools() -> None:
    """List, search and call MCP tools."""


@tools.command("list")
@_server
@click.option("--refresh", is_flag=True, help="Ask the servers, not the cache, and wait for any embeddings.")
@json_option
@agent_option()
@config_option
def list_tools(**options: Any) -> None:
    """List every tool's signature."""
    _find(None, None, **options)


@tools.command()
@click.argument("words", metavar="QUERY", nargs=-1, required=True)
@_server
@click.option("--limit", default=8, show_default=True, type=click.IntRange(1), help="How many to list.")
@json_option
@agent_option()
@config_option
def search(words: tuple[str, ...], limit: int, **options: Any) -> None:
    """Rank the tools for a query."""
    _find(" ".join(words), limit, **options)


def _find(
    query: str | None,
    limit: int | None,
    server: str | None,
    as_json: bool,
    agent: str | None,
    config: str | None,
    refresh: bool = False,
) -> None:
    async def job(invocation: Invocation) -> None:
        scope = invocation.scope(agent)
        try:
            found = await invocation.discovery.find(scope, query, server, refresh=refresh)
        except ToolError as error:
            raise UsageError(str(error)) from None
        rows = [invocation.discovery.entry(scope, tool) for tool in found.tools[:limit]]
        if as_json:
            write_json(rows)
        else:
            write("".join(f"{row['signature']}\n    {row['description']}".rstrip() + "\n" for row in rows))
        if not rows and found.listing.tools:
            close = f" Nearest names: {', '.join(found.suggestions)}." if found.suggestions else ""
            say(f"No tool matches.{close} Servers: {server_names(scope)}.")
        problems = found.listing.problems.values()
        if problems and not found.listing.tools:
            raise CodexError("\n".join(problems))
        for problem in problems:
            warn(problem)

    invoke(Project(config), job)


@tools.command()
@click.argument("name")
@json_option
@agent_option()
@config_option
def show(name: str, as_json: bool, agent: str | None, config: str | None) -> None:
    """Show a tool's description and schemas."""
    try:
        found = invoke(Project(config), lambda invocation: invocation.discovery.details(invocation.scope(agent), name))
    except UnknownToolError as error:
        raise UsageError(str(error)) from None
    if as_json:
        write_json(found)
        return
    parts = [found["signature"], "Read-only." if found["read_only"] else "Needs consent.", found["description"]]
    for key in ("input_schema", "output_schema", "learned_shape"):
        if value := found[key]:
            text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
            parts.append(f"{key.replace('_', ' ').capitalize()}: {text}")
    write("\n\n".join(filter(None, parts)) + "\n")


@tools.command()
@click.argument("name")
@click.argument("pairs", metavar="[KEY=VALUE]...", nargs=-1)
@click.option("--args", "json_args", metavar="JSON", help="The arguments as a JSON object.")
@click.option("--raw", is_flag=True, help="Print the whole MCP result, media included.")
@json_option
@agent_option()
@runtime_options
def call(
    name: str, pairs: tuple[str, ...], json_args: str | None, raw: bool, as_json: bool, agent: str | None, **access: Any
) -> None:
    """Call one tool. Each KEY=VALUE takes the type that the tool's schema gives it."""

    async def job(invocation: Invocation) -> Any:
        from codexmcp.cli.run_request import given_arguments

        context = invocation.context(agent)
        schema = {}
        if pairs:
            tool = await invocation.catalog.find(context.scope, name, live=True)
            if unlisted := unknown_names(tool, {pair.partition("=")[0]: None for pair in pairs}):
                raise ArgumentError(tool, unlisted)
            schema = tool.input_schema
        result = await invocation.gate.call(context, name, given_arguments(pairs, json_args, schema), raw=True)
        if raw:
            return result
        if rest := left_out(result, context.session.media):
            context.span.notify(f"It also gave {beginning(rest)!r}. --raw prints every part.")
        return value_of(result, context.session.media)

    try:
        (write_json if as_json else write_value)(invoke(Project(**access), job))
    except (UnknownToolError, ArgumentError) as error:
        raise UsageError(str(error)) from None
