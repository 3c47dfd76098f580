"""`codexmcp agents`: listing, writing and generating agent definitions."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from codexmcp.cli.options import complete_agent, config_option, json_option, with_options
from codexmcp.cli.output import say, write, write_json, write_listing
from codexmcp.cli.project import Project
from codexmcp.config.agent_files import AgentFiles, Changes, render
from codexmcp.config.agents import AgentConfig
from codexmcp.core.text import as_text
from codexmcp.files_server.default import servers_or_default

if TYPE_CHECKING:
    from codexmcp.runtime import Invocation

_name = click.argument("name", shell_complete=complete_agent)
_user = click.option("--user", is_flag=True, help="Write to your home folder, for use in every project.")


@click.group()
def agents() -> None:
    """List, create and generate agents."""


def _row(agent: AgentConfig) -> dict[str, Any]:
    servers = {
        name: {"include_tools": chosen.include, "exclude_tools": chosen.exclude}
        for name, chosen in agent.servers.items()
    }
    return {
        "name": agent.name,
        "description": agent.description,
        "source": str(agent.source or "the config file"),
        "model": agent.model,
        "tools": agent.tools,
        "servers": {name: {key: list(globs) for key, globs in each.items() if globs} for name, each in servers.items()},
        "mcpServers": list(agent.own_servers),
        "allowedAgents": list(agent.allowed_agents),
        "code": agent.code and str(agent.code),
        "systemPrompt": agent.system_prompt,
    }


@agents.command("list")
@json_option
@config_option
def list_agents(as_json: bool, config: str | None) -> None:
    """List the agents."""
    write_listing(map(_row, Project(config).agents.all()), ("name", "description"), as_json, "")


@agents.command()
@_name
@json_option
@config_option
def show(name: str, as_json: bool, config: str | None) -> None:
    """Show an agent's definition."""
    row = _row(Project(config).agents.get(name))
    if as_json:
        write_json(row)
    else:
        write("".join(f"{key}: {as_text(value)}\n" for key, value in row.items() if value))


def _field_options[Command: Callable[..., Any]](command: Command) -> Command:
    return with_options(
        command,
        click.option("-d", "--description", help="When another agent should call this one."),
        click.option("--system-prompt", help="Its instructions."),
        click.option("--model", help="Its model. An empty value means the default."),
        click.option("--tools", type=click.Choice(["meta", "direct"]), help="Meta-tools, or its tools as they are."),
        click.option("--servers", metavar="A,B", help="The servers that it reaches."),
        click.option("--include", metavar="'A=t1,t2;B=t3'", help="Only these tools of these servers."),
        click.option("--exclude", metavar="'A=t1,t2;B=t3'", help="Not these tools of these servers."),
        click.option("--allowed-agents", metavar="A,B", help="The agents that it may call."),
        config_option,
    )


def _files(project: Project, user: bool = False) -> AgentFiles:
    folder = project.settings.home / "agents" if user else project.agents.project_folder
    return AgentFiles(project.agents, project.trust, folder, servers_or_default(project.settings))


@agents.command()
@click.argument("name")
@click.option("--from", "original", metavar="AGENT", shell_complete=complete_agent, help="Start from a copy of it.")
@_user
@_field_options
def create(name: str, original: str | None, user: bool, config: str | None, **fields: Any) -> None:
    """Write a new agent to agents/NAME.jsonc."""
    say(f"Wrote {_files(Project(config), user).create(name, Changes(**fields), original)}.")


@agents.command()
@_name
@_field_options
def update(name: str, config: str | None, **fields: Any) -> None:
    """Change only the given fields, keeping the file's comments."""
    say(f"Updated {_files(Project(config)).update(name, Changes(**fields))}.")


@agents.command()
@click.argument("use_case", metavar='"USE CASE"')
@click.option("--dry-run", is_flag=True, help="Print the agents and write nothing.")
@click.option("--force", is_flag=True, help="Replace agent files of the same names.")
@click.option("--add-to", metavar="FILE", type=click.Path(path_type=Path), help="Append the names to this list.")
@click.option("--model", metavar="NAME", help="The model that designs them.")
@_user
@config_option
def generate(
    use_case: str, dry_run: bool, force: bool, add_to: Path | None, model: str | None, user: bool, config: str | None
) -> None:
    """Have the model design specialists, and an orchestrator over them. No tool is executed."""
    from codexmcp.agent.generator import design_agents
    from codexmcp.cli.running import invoke

    project = Project(config, model=model)

    async def job(invocation: Invocation) -> dict[str, dict[str, Any]]:
        return await design_agents(
            invocation.context(),
            use_case,
            invocation.agents,
            invocation.settings.llm.model,
            invocation.discovery,
            invocation.loop,
        )

    designed, files = invoke(project, job), _files(project, user)
    if dry_run:
        write("".join(f"// {files.path(name)}\n{render(each)}\n" for name, each in designed.items()))
        return
    write("".join(f"{path}\n" for path in files.write_all(designed, force=force, add_to=add_to)))
    say(f"To use them: codexmcp -a {next(iter(designed))}")
