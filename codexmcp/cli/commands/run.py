"""`codexmcp run`: a snippet with no chat, fit for cron."""

from typing import Any

import click

from codexmcp.cli.options import agent_option, json_option, runtime_options
from codexmcp.cli.output import clean, say, write, write_json, write_value
from codexmcp.cli.project import Project
from codexmcp.cli.run_request import RunRequest, run_options
from codexmcp.cli.running import invoke, lend_files_server, show_notices
from codexmcp.core.errors import EXIT_CODES, CodexError, UsageError
from codexmcp.core.events import Event, Printed, RunStarted
from codexmcp.gate.caller import Session
from codexmcp.runs.journal import is_batch
from codexmcp.runs.result import RunResult
from codexmcp.runtime import Invocation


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
@click.option("--each", metavar="FILE", help="Run it once for each JSON line or CSV row; - is stdin.")
@click.option(
    "--jobs", metavar="N", type=click.IntRange(1), help="How many items run at once.  [default: 1, or on Ray its CPUs]"
)
@click.option("--ray", metavar="ADDRESS", help="Run the items on this Ray cluster; local starts one.")
@json_option
@agent_option()
@runtime_options
def run(
    each: str | None,
    jobs: int | None,
    ray: str | None,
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
        if each is not None or is_batch(asked["resume"]):
            from codexmcp.cli.batch import run_batch

            click.get_current_context().exit(run_batch(project, agent, each, jobs, ray, **asked))
        if jobs or ray is not None:
            raise UsageError(
                f"{'--jobs' if jobs else '--ray'} goes with --each, or with --resume and the id of a batch."
            )
        request = RunRequest(project.library, project.settings.home, **asked, has_stdin=True)
        calls = request.history.calls.values() if request.history else ()
        lend_files_server(project, request.name, request.code, (c["server"][1] for c in calls if c.get("server")))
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
