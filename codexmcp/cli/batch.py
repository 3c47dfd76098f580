"""`codexmcp run --each` and `--resume BATCH`: from typed words to a batch, and from its end to an exit code."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import click

from codexmcp.cli.batch_view import BatchView
from codexmcp.cli.output import say
from codexmcp.cli.project import Project
from codexmcp.cli.run_request import find_snippet, input_files, snippet_arguments
from codexmcp.cli.running import carry_out, invocation_of, lend_files_server
from codexmcp.cli.terminal.approval import TerminalAsker
from codexmcp.cli.terminal.wording import usage_line
from codexmcp.core.errors import EXIT_CODES, UsageError
from codexmcp.core.secrets import Secrets
from codexmcp.gate.caller import Session
from codexmcp.runs.batches.engine import Engine
from codexmcp.runs.batches.item import ItemRunner
from codexmcp.runs.batches.journal import Batch, BatchHistory
from codexmcp.runs.batches.opening import open_batch
from codexmcp.runs.batches.rows import read_rows
from codexmcp.runs.claims import OverlapError
from codexmcp.runs.journal import Journals, is_batch
from codexmcp.runtime import Invocation
from codexmcp.store.library import Snippet


def run_batch(
    project: Project,
    agent: str | None,
    each: str | None,
    jobs: int | None,
    ray: str | None,
    *,
    words: Sequence[str],
    json_args: str | None,
    inputs: Sequence[str],
    dry_run: bool,
    resume: str | None,
    **for_one_run: Any,
) -> int:
    """Gives the exit code."""
    _refuse(for_one_run, resume)
    snippet = _named_snippet(project, words, each, resume)
    name, code, fingerprints = (snippet.name, snippet.code, []) if snippet else (None, "", list[str]())
    if resume:
        past = BatchHistory.read(Journals(project.settings.home, Secrets()), resume)
        name, code = (name, code) if snippet else (past.job.name, past.job.code)
        agent, fingerprints = agent or past.job.agent, list(past.totals.servers.values())
    lend_files_server(project, name, code, fingerprints)
    files = input_files(inputs, has_stdin="-" not in (each, *words[:1]))
    args = snippet_arguments(code, words[bool(snippet) :], json_args, files)

    view = BatchView()
    invocation = invocation_of(project, view.emit, TerminalAsker(view.paused))
    context = invocation.context(agent, Session(is_job=not dry_run))
    read = None if each is None else partial(read_rows, None if each == "-" else each)
    journals, settings = invocation.journals, project.settings
    # All of this is outside the event loop, where Ctrl-C ends a wait for a pipe or for a cluster.
    with ExitStack() as stack:
        cpus = 1 if ray is None else stack.enter_context(_cluster().connected(ray))
        batch = open_batch(journals, settings, context.scope, snippet, args, read, resume=resume, dry_run=dry_run)
        stack.callback(batch.close)
        if snippet and not dry_run:
            invocation.library.mark_in_use(snippet)
        engine, at_once = Engine(batch, invocation.runner, context), max(1, min(jobs or cpus, batch.totals.left))
        say(f"Batch {batch.id}: {batch.totals.left:,} to {'preview' if dry_run else 'run'}.")

        async def job(_: Invocation) -> None:
            async with (
                nullcontext(ItemRunner(invocation.runner, journals, batch.id, batch.job, batch.totals.spending).run)
                if ray is None
                else _cluster().workers_for(batch, settings, project.config, context, at_once, cpus)
            ) as run_item:
                with view.progress(batch.totals):
                    await engine.run(run_item, at_once)

        with suppress(click.Abort):
            carry_out(invocation, job)
    for line in _closing_lines(batch, engine, view.warned):
        say(line)
    # For main to say if stdout turns out to have been lost.
    lost = f"Batch {batch.id} went on all the same, and its writes stand: `codexmcp runs show {batch.id}`."
    click.get_current_context().ensure_object(list).append(lost)
    return engine.stopped_by.exit_code if engine.stopped_by else EXIT_CODES[engine.status]


def _cluster() -> ModuleType:
    if not find_spec("ray"):
        raise UsageError("--ray needs the ray extra, on Python 3.14. In codexmcp's folder, run: pip install '.[ray]'")
    from codexmcp.cluster import driver

    return driver


def _refuse(for_one_run: dict[str, Any], resume: str | None) -> None:
    for option in click.get_current_context().command.params:
        if for_one_run.get(option.name or ""):
            raise UsageError(f"{option.opts[0]} is for one run, not for a batch. Use it with the run of one item.")
    if resume and not is_batch(resume):
        raise UsageError(f"With --each, --resume takes the id of a batch, not {resume!r}. See `codexmcp runs list`.")


def _named_snippet(project: Project, words: Sequence[str], each: str | None, resume: str | None) -> Snippet | None:
    if resume and (not words or "=" in words[0]):
        return None
    if not words:
        raise UsageError("Name a snippet or a .py file to run for each row.")
    if words[0] == each == "-":
        raise UsageError("Standard input cannot hold both the code and the rows. Name a file for one of them.")
    return project.library.with_helpers(find_snippet(project.library, words[0]))


def _closing_lines(batch: Batch, engine: Engine, warned: int) -> list[str]:
    lines = [f"Error: {engine.stopped_by}"] if engine.stopped_by else []
    lines.append(f"Batch {batch.id}: {batch.totals}.{f' {warned:,} had warnings.' if warned else ''}")
    if batch.totals.usage.requests:
        lines.append(f"Used: {usage_line(batch.totals.usage)}")
    if batch.job.dry_run:
        lines.append('Dry run: the calls that were not made are under "skipped" in each line.')
    elif (batch.totals.failed or batch.totals.left) and not isinstance(engine.stopped_by, OverlapError):
        lines.append(f"To do what is left without repeating anything, add: --resume {batch.id}")
    return lines
