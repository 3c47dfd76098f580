"""`codexmcp prompts` and `codexmcp p`: prompt templates, from files and from servers."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from codexmcp.cli.options import (
    agent_option,
    config_option,
    display_options,
    json_option,
    model_option,
    runtime_options,
)
from codexmcp.cli.output import write_listing
from codexmcp.cli.project import Project, warn
from codexmcp.config.agents import DEFAULT_AGENT
from codexmcp.config.templates import Template, Templates
from codexmcp.core.errors import ToolError, UsageError
from codexmcp.core.text import did_you_mean, shorten

if TYPE_CHECKING:
    from codexmcp.config.settings import ServerConfig
    from codexmcp.runtime import Invocation
    from codexmcp.servers.prompts import Prompt


def _templates(project: Project) -> Templates:
    return Templates(project.locations.home, project.folder, project.trust)


def _server_prompts(project: Project) -> list[Prompt]:
    """A server or a config that cannot be used costs only its own prompts."""
    from codexmcp.cli.running import invoke
    from codexmcp.core.concurrency import concurrently

    async def of(invocation: Invocation, server: ServerConfig) -> list[Prompt]:
        try:
            return await invocation.catalog.prompts(server)
        except ToolError as error:
            warn(str(error))
            return []

    async def job(invocation: Invocation) -> list[list[Prompt]]:
        return await concurrently(partial(of, invocation), invocation.scope().servers.values())

    try:
        return [prompt for found in invoke(project, job) for prompt in found] if project.settings.servers else []
    except UsageError as error:
        warn(str(error))
        return []


def _from_server(project: Project, agent: str | None, name: str, values: tuple[str, ...]) -> str | None:
    """The text of a server's prompt, or None if no server that the agent reaches has it."""
    from codexmcp.cli.running import invoke

    async def job(invocation: Invocation) -> str | None:
        context = invocation.context(agent)
        offered = [each for server in context.scope.owners(name) for each in await invocation.catalog.prompts(server)]
        for prompt in offered:
            if prompt.name == name:
                elicit = context.approver.elicit
                return invocation.secrets.mask(await invocation.connections.fill(prompt, prompt.bind(values), elicit))
        if advice := did_you_mean(name, (prompt.name for prompt in offered)):
            raise UsageError(f"There is no template {shorten(name, 80)!r}.{advice}")
        return None

    return invoke(project, job)


@click.command()
@json_option
@config_option
def prompts(as_json: bool, config: str | None) -> None:
    """List the prompt templates."""
    project = Project(config)
    templates: dict[str, Template | Prompt] = {each.name: each for each in _templates(project).all(warn)}
    for prompt in _server_prompts(project):
        templates.setdefault(prompt.name, prompt)
    rows = (
        {
            "name": each.name,
            "usage": each.usage,
            "description": each.description,
            "agent": each.agent if isinstance(each, Template) else DEFAULT_AGENT,
            "arguments": each.arguments,
        }
        for each in templates.values()
    )
    write_listing(rows, ("usage", "description"), as_json, "There are none.")


@click.command("p")
@click.argument("name", metavar="TEMPLATE")
@click.argument("arguments", metavar="[ARG]...", nargs=-1)
@agent_option("The agent to send it to. By default, the one that the template names.")
@model_option
@json_option
@display_options
@runtime_options
def use_template(name: str, arguments: tuple[str, ...], agent: str | None, **options: Any) -> None:
    """Fill in a prompt template and get one answer."""
    from codexmcp.cli.commands.chat import ChatOptions, start

    project = Project(options["config"])
    try:
        template = _templates(project).get(name)
    except UsageError:
        if (text := _from_server(project, agent, name, arguments)) is None:
            raise
    else:
        agent, text = agent or template.agent, template.fill(arguments)
    start(ChatOptions(agent=agent or DEFAULT_AGENT, **options), text)
