"""Goes through the tools that a server leaves unmarked, so that those that only read are never asked about."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import click

from codexmcp.catalog.scope import Scope
from codexmcp.catalog.signature import summary
from codexmcp.cli.output import clean, say
from codexmcp.cli.project import Project, warn
from codexmcp.cli.running import invoke
from codexmcp.config.settings import ServerConfig
from codexmcp.core.concurrency import concurrently
from codexmcp.core.errors import ToolError, UsageError
from codexmcp.gate.consent import Consent
from codexmcp.runs.decisions import numbers_typed
from codexmcp.runtime import Invocation
from codexmcp.servers.tool import Tool


def mark_read_only_tools(project: Project, servers: Sequence[ServerConfig]) -> bool:
    """False if a server could not be listed."""
    consent, listings = Consent(project.settings), invoke(project, partial(_list, servers))
    for server, tools in zip(servers, listings, strict=True):
        if isinstance(tools, ToolError):
            warn(str(tools))
        elif unmarked := [tool for tool in tools if consent.is_unmarked(server, tool)]:
            if chosen := _choose(server, unmarked):
                consent.mark_read_only(server, chosen)
            say(f"Marked as read-only: {clean.line(', '.join(tool.bare_name for tool in chosen), 2000) or 'none'}.")
        else:
            say(f"{server.name} has no unmarked tools.")
    return not any(isinstance(tools, ToolError) for tools in listings)


async def _list(servers: Sequence[ServerConfig], invocation: Invocation) -> list[Sequence[Tool] | ToolError]:
    scope = Scope("", {server.name: server for server in servers})

    async def tools_of(server: ServerConfig) -> Sequence[Tool] | ToolError:
        try:
            return await invocation.catalog.tools(scope, server, live=True)
        except ToolError as error:
            return error

    return await concurrently(tools_of, servers)


def _choose(server: ServerConfig, tools: list[Tool]) -> list[Tool]:
    say(f"{server.name} does not say whether these tools change anything, so each needs consent:")
    width = shutil.get_terminal_size().columns - 6
    for number, tool in enumerate(tools, 1):
        name = clean.line(tool.bare_name)
        say(f"{number:3}  {name}  {clean.line(summary(tool, 200), max(width - len(name) - 2, 20))}".rstrip())
    say("Those you pick run unasked, even in a dry run. Leave out any that can write.")
    question = "Which only read? Give numbers (1 3-5) or all, or Enter for none"
    numbers = click.prompt(question, "", show_default=False, value_proc=partial(_numbers, len(tools)), err=True)
    return [tool for number, tool in enumerate(tools, 1) if number in numbers]


def _numbers(count: int, text: str) -> set[int]:
    with suppress(UsageError):
        numbers = numbers_typed({"all": f"1-{count}", "none": ""}.get(text.strip().lower(), text))
        if all(1 <= number <= count for number in numbers):
            return numbers
    raise click.BadParameter(f"Give numbers or ranges within 1-{count}.")
