"""Options that several commands share. This is on the path of --help, so it imports almost nothing."""

from collections.abc import Callable
from typing import Any

import click

config_option = click.option("--config", metavar="FILE", type=click.Path(), help="The only config file to read.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
model_option = click.option("--model", metavar="NAME", help="The model to use.")


def with_options[Command](command: Command, *options: Callable[[Command], Command]) -> Command:
    """As if they were written above it as decorators, which is their order in --help."""
    for option in reversed(options):
        command = option(command)
    return command


def display_options[Command: Callable[..., Any]](command: Command) -> Command:
    """For wherever a chat is shown."""
    quiet = click.option("--no-intermediates", is_flag=True, help="Show only the final answer.")
    plain = click.option("--text-only", is_flag=True, help="Plain text: no Markdown rendering, colour or animation.")
    return with_options(command, quiet, plain)


def runtime_options[Command: Callable[..., Any]](command: Command) -> Command:
    """For wherever tools run."""
    allow = click.option(
        "--allow",
        metavar="RULE",
        multiple=True,
        help="Consent ahead: to tools (GLOB), to calls (GLOB:KEY=PATTERN) or to URLs (host=HOST). Repeatable.",
    )
    everything = click.option("--no-confirmations", is_flag=True, help="Consent to every tool in scope.")
    limit = click.option(
        "--limit", "limits", metavar="KEY=VALUE", multiple=True, help="Set a limit, such as max_cost=2. Repeatable."
    )
    return with_options(command, config_option, allow, everything, limit)


def agent_option[Command: Callable[..., Any]](
    about: str = "Use this agent's scope.  [default: codex-mcp]",
) -> Callable[[Command], Command]:
    return click.option("-a", "--agent", metavar="NAME", help=about, shell_complete=complete_agent)


def complete_agent(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    from codexmcp.cli.project import names_for_completion

    return names_for_completion(ctx, start, lambda project: project.agents.sources)


def complete_snippet(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    from codexmcp.cli.project import names_for_completion

    return names_for_completion(ctx, start, lambda project: project.library.names())
