"""From what a person asked for to an open batch. Whatever is wrong with the whole is found before any item runs."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from codexmcp.catalog.scope import Scope
from codexmcp.config.settings import Settings
from codexmcp.core.errors import UsageError
from codexmcp.runs.batches.journal import Batch, Job
from codexmcp.runs.batches.rows import Row
from codexmcp.runs.journal import Journals
from codexmcp.runs.parameters import require_parameters, schema_of
from codexmcp.sandbox.language.program import Program, prepare
from codexmcp.store.library import Snippet

ReadRows = Callable[[Program, Collection[str]], Iterable[Row]]
"""Is given the snippet, and the names of the arguments that all items have."""


def open_batch(
    journals: Journals,
    settings: Settings,
    scope: Scope,
    snippet: Snippet | None,
    args: dict[str, Any],
    read: ReadRows | None,
    *,
    resume: str | None = None,
    dry_run: bool = False,
) -> Batch:
    """On a resume the code, the arguments and the rows are the batch's latest, where none are given. It blocks."""
    if resume is None:
        if not (snippet and read):
            raise UsageError("A batch needs a snippet and its rows, or the id of a batch to resume.")
        job = Job.of(snippet, args, scope.agent, dry_run=dry_run)
        return Batch.create(journals, settings, job, read(_program(job), args))
    if dry_run:
        raise UsageError("What is left of a batch cannot be previewed. One item can, by the id of its run.")
    batch = Batch.reopen(journals, resume)
    try:
        _require_same_world(batch, settings, scope)
        snippet = snippet or batch.job.snippet
        schema = schema_of(prepare(snippet.code))
        takes_any = schema["additionalProperties"] is not False
        kept = {key: value for key, value in batch.job.args.items() if takes_any or key in schema["properties"]}
        job = Job.of(snippet, kept | args, scope.agent, dry_run=dry_run)
        if job.lacks_secret:
            raise UsageError(f"Batch {resume} held a secret that has changed. Give its code and arguments again.")
        program = _program(job)
        batch.resume(job, read(program, job.args) if read else None)
    except BaseException:
        batch.close()
        raise
    return batch


def _program(job: Job) -> Program:
    program = prepare(job.code)
    if not program.tree:
        raise UsageError(f"Line {program.problems[0].line} of the snippet: {program.problems[0].message}")
    require_parameters(program, schema_of(program), job.args)
    return program


def _require_same_world(batch: Batch, settings: Settings, scope: Scope) -> None:
    """An item that has yet to begin has no journal of its own to hold it to the place where the others ran."""
    if batch.job.dry_run:
        raise UsageError(f"Batch {batch.id} was a dry run, which changed nothing. Start a new batch instead.")
    if batch.header["folder"] != str(settings.folder):
        raise UsageError(f"Batch {batch.id} was made in {batch.header['folder']}. Resume it from there.")
    if batch.header["project"] != str(settings.project):
        raise UsageError(f"Batch {batch.id} had {batch.header['project']} as its project. Make that the project again.")
    for name, fingerprint in batch.totals.servers.items():
        if not (name in scope.servers and scope.servers[name].has_fingerprint(fingerprint)):
            raise UsageError(
                f"The definition of server {name!r} has changed since batch {batch.id} used it. Restore the "
                "definition, or start a new batch with the rows that are left."
            )
