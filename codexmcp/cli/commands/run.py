"""`codexmcp run`: a snippet with no chat, fit for cron."""

from dataclasses import replace
from typing import Any

import click

from codexmcp.cli.options import agent_option, json_option, runtime_options
from codexmcp.cli.output import clean, say, write, write_json, write_value
from codexmcp.cli.project import Project
from codexmcp.cli.run_request import RunRequest, run_options
from codexmcp.cli.running import invoke, show_notices
from codexmcp.core.errors import EXIT_CODES, CodexError, UsageError
from codexmcp.core.events import Event, Printed, RunStarted
from codexmcp.files_server.default import files_server
from codexmcp.gate.caller import Session
from codexmcp.runs.result import RunResult
from codexmcp.runtime import Invocation
from codexmcp.store.library import is_bundled


class _Run(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        as_json = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if as_json:
                write_json(RunResult.refused(UsageError(error.format_message())).to_json())
            raise


@click.command(cls=_Run)
@run_options
@json_option
@agent_option()
@runtime_options
def run(
    as_json: bool,
    agent: str | None,
    config: str | None,
    allow: tuple[str, ...],
    no_confirmations: bool,
    limits: tuple[str, ...],
    **asked: Any,
) -> None:
    """Run a stored snippet, a .py file, or code from stdin. KEY=VALUE arguments go to its `main`.

    Exit codes: 0 completed, 1 failed, 2 usage or configuration, 3 limit, 4 declined, 130 cancelled.
    """
    result, request = RunResult(None), None
    line_is_open = False

    def emit(event: Event) -> None:
        nonlocal line_is_open
        if isinstance(event, Printed) and not as_json and event.parent in own_runs:
            write(event.text, event.stream)
            line_is_open = not event.text.endswith("\n") if event.stream == "stdout" else line_is_open
        elif isinstance(event, RunStarted) and (event.parent is None or event.parent in own_runs):
            own_runs.add(event.id)
        show_notices(event)

    async def job(invocation: Invocation) -> RunResult:
        assert request
        context = invocation.context(agent or request.agent, Session(is_job=not request.dry_run))
        return await request.run(invocation.runner, context, into=result)

    own_runs: set[str] = set()  # What another agent's snippets print is not this one's output.
    try:
        project = Project(config, allow, no_confirmations, limits)
        request = RunRequest(project.library, project.settings.home, **asked, has_stdin=True)
        _lend_files_server(project, request)
        result = invoke(project, job, emit)
    except CodexError as error:
        result = RunResult.refused(error)
    except click.Abort:
        result.status, result.error = "cancelled", "The run was cancelled."
    result.mask(clean.secrets)
    if as_json:
        write_json(result.to_json())
    elif result.result is not None:
        write("\n" if line_is_open else "")
        write_value(result.result)
    for line in request.report(result) if request else [f"Error: {result.error}"]:
        say(line)
    click.get_current_context().exit(result.exception.exit_code if result.exception else EXIT_CODES[result.status])


def _lend_files_server(project: Project, request: RunRequest) -> None:
    """A bundled snippet that the user runs by name works beside any other servers. So does a run that began with it."""
    settings, history, name = project.settings, request.history, request.name
    files = files_server(settings)
    servers = (call["server"] for call in history.calls.values() if call.get("server")) if history else ()
    was_used = any(files.has_fingerprint(fingerprint) for _, fingerprint in servers)
    if "files" not in settings.servers and (was_used or (name and is_bundled(name, request.code))):
        project.settings = replace(settings, servers={**settings.servers, "files": files})
